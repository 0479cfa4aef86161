"""A learner's trajectory depends on only its own set, feedback and random stream."""

import numpy as np
import pytest
from support.small_games import make_mixed_players, make_random_game, make_simplex_players

import omo_agents as omo
from omo_agents.learners.registry import LEARNER_ALIASES
from omo_agents.runtime.executor import LocalExecutor

LEARNERS = [
    *(rule() for rule in LEARNER_ALIASES),
    omo.Noisy(omo.MirrorProx(), 0.3),
    omo.Delayed(omo.DualAveraging(), 3),
    omo.Delayed(omo.DualExtrapolation(), 3, random=True),
    omo.Intermittent(omo.AdaWeight(), 0.5),
    omo.Intermittent(omo.Delayed(omo.OptimisticMirrorDescent(), 2), 0.5),
    omo.Noisy(omo.PayoffOnly(omo.GradientDescent()), 0.1),
    omo.Bandit(omo.ExpWeight()),
]


def compute_trajectory(game, learner, worker_count=1, round_count=25):
    coordinator = omo.Coordinator(game, learner, seed=7, every=1)
    coordinator.attach_executor(LocalExecutor(), worker_count)
    for _ in range(round_count):
        coordinator.step()
    return coordinator.result().trajectory


@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
def test_trajectory_does_not_depend_on_worker_count(learner):
    game = make_random_game(0, make_simplex_players(7), has_payoffs=learner.reads_payoff)
    stacked = compute_trajectory(game, learner)
    assert np.ptp(stacked, axis=0).max() > 0.1
    for worker_count in (2, 3, 7):
        assert np.array_equal(compute_trajectory(game, learner, worker_count), stacked)


@pytest.mark.parametrize("learner", ["omomd", "optimistic", "undergrad"])
def test_stacking_different_sets_changes_no_bit(learner):
    game = make_random_game(1, make_mixed_players())
    assert np.array_equal(compute_trajectory(game, learner, 3), compute_trajectory(game, learner))


@pytest.mark.parametrize("learner", [omo.DualAveraging(), omo.Noisy(omo.MirrorDescent(), 0.5)])
def test_player_is_reproduced_from_its_own_feedback(learner):
    game = make_random_game(2, make_mixed_players())
    plays, player_slice = compute_trajectory(game, learner), slice(2, 5)
    scales = omo.Coordinator(game).learner_groups[0].context.scales
    scales = scales.select_players(game.space, np.array([1]))
    context = omo.Seat(["b"], make_mixed_players()["b"], scales, horizon=1000, seed=7)
    state = learner.start(context)
    for t, x in enumerate(plays, start=1):
        assert np.array_equal(state.x, x[player_slice])
        learner.update(context, state, omo.Feedback(t, game(x)[player_slice]))

"""Asynchronous play in one process, with arrivals drawn from a seed."""

from itertools import groupby

import numpy as np
import pytest
from support.small_games import make_random_game, make_simplex_players

import omo_agents as omo
from omo_agents.runtime.asynchronous import AsynchronousExecutor
from omo_agents.runtime.executor import LocalExecutor
from omo_agents.runtime.partition import select_group_players

LEARNERS = [
    "omomd",
    "mirror-prox",
    {"p0": "mirror-prox", "*": "optimistic"},
    omo.Noisy(omo.Delayed("ogd", 2), 0.1),
    omo.Bandit(omo.ExpWeight()),
]


class RandomArrivalExecutor(LocalExecutor):
    """Worker 0 rarely finishes by itself, and the others usually do."""

    def __init__(self):
        super().__init__()
        self._rng = np.random.default_rng(0)

    def wait_for_results(self, shard_indices, count, timeout):
        if timeout is None:
            return [max(shard_indices)]
        return [i for i in shard_indices if self._rng.random() < (0.6 if i else 0.02)][:count]


@pytest.fixture(scope="module")
def game():
    return make_random_game(0, make_simplex_players(3), has_payoffs=True)


def play_asynchronously(game, learner, max_staleness, round_count=60, worker_count=3):
    coordinator = omo.Coordinator(game, learner, horizon=round_count, every=1)
    executor = AsynchronousExecutor(RandomArrivalExecutor(), worker_count, max_staleness)
    coordinator.attach_executor(executor, worker_count)
    for _ in range(round_count):
        coordinator.step()
    return coordinator.result()


@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
def test_zero_staleness_is_synchronous_play(game, learner):
    run = play_asynchronously(game, learner, max_staleness=0)
    assert run.schedule.all()
    assert np.array_equal(run.trajectory, omo.play(game, learner, 60, every=1).trajectory)


@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
def test_staleness_reaches_its_bound_and_replay_changes_no_bit(game, learner):
    run = play_asynchronously(game, learner, max_staleness=4)
    stale_lengths = [
        len(list(rounds))
        for is_fresh_by_round in run.schedule[:, -1].T
        for is_fresh, rounds in groupby(is_fresh_by_round)
        if not is_fresh
    ]
    assert max(stale_lengths) == 4
    replay = omo.play(game, learner, 60, every=1, schedule=run.schedule)
    assert np.array_equal(replay.trajectory, run.trajectory)
    assert (replay.regret, replay.bound) == (run.regret, run.bound)


def test_learner_sees_the_feedback_at_its_own_plays(game):
    run = play_asynchronously(game, omo.MirrorDescent(), max_staleness=4)
    (group,) = omo.Coordinator(game, omo.MirrorDescent(), horizon=60).learner_groups
    context = select_group_players(group, np.array([0]), game.space).context
    learner, player_slice = omo.MirrorDescent(), slice(0, context.space.dimension)
    state, local_round = learner.start(context), 0
    for x, is_fresh in zip(run.trajectory, run.schedule[:, 0, 0], strict=True):
        if is_fresh:
            expected, local_round = state.x.copy(), local_round + 1
            learner.update(context, state, omo.Feedback(local_round, game(x)[player_slice]))
        assert np.array_equal(x[player_slice], expected)


@pytest.mark.parametrize("routes", [None, "grow"])
def test_road_learners_converge_with_a_slow_worker(routes):
    game = omo.load("grid-city", **({"routes": routes} if routes else {}))
    run = play_asynchronously(game, None, max_staleness=3, round_count=150, worker_count=2)
    assert not run.schedule.all()
    assert run.gap < 1e-2


@pytest.mark.parametrize("learner", ["omomd", "mirror-prox"])
def test_resumed_replay_equals_the_recorded_run(game, learner, tmp_path):
    run = play_asynchronously(game, learner, max_staleness=4)
    omo.play(game, learner, 60, every=1, schedule=run.schedule, until_gap=1e9, out=tmp_path)
    omo.resume(tmp_path, game, learner, rounds=23)
    assert np.array_equal(omo.resume(tmp_path, game, learner, rounds=60).trajectory, run.trajectory)
    replay = omo.play(game, learner, 60, every=1, schedule=tmp_path / "schedule.csv")
    assert np.array_equal(replay.trajectory, run.trajectory)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"max_staleness": 3}, "needs asynchronous=True"),
        ({"asynchronous": True, "max_staleness": -1}, "max_staleness must be"),
        ({"schedule": [[1, 0]]}, "booleans of shape"),
        ({"schedule": [[[1], [1, 0]]]}, "booleans of shape"),
        ({"schedule": np.ones((4, 1, 3))}, "schedule has 4 rounds"),
        ({"schedule": np.ones((5, 2, 3))}, "round 1 of schedule is impossible"),
        ({"schedule": np.ones((5, 1, 4))}, "round 1 of schedule is impossible"),
        ({"schedule": np.ones((5, 1, 3)), "workers": 2}, "schedule has 3 workers"),
        ({"schedule": "missing.csv"}, "cannot read the schedule"),
        ({"schedule": __file__}, "is not the schedule.csv"),
    ],
)
def test_invalid_options_are_refused(game, options, expected_message):
    with pytest.raises(omo.InputError, match=expected_message):
        omo.play(game, rounds=5, **options)


def test_tracking_all_pairs_is_refused():
    with pytest.raises(omo.InputError, match="list the pairs to track"):
        omo.play(omo.load("grid-city", track="all"), rounds=2, schedule=np.ones((2, 2, 2)))

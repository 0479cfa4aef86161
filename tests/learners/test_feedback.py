from dataclasses import dataclass, field

import numpy as np
import pytest
from support.small_games import (
    make_linear_game,
    make_mixed_players,
    make_random_game,
    make_simplex_players,
)

import omo_agents as omo


@dataclass(frozen=True)
class RecordingLearner(omo.Learner):
    """Stays where it starts, and notes what it is gradients."""

    gradients: list = field(default_factory=list)

    def start(self, context):
        return omo.State(x=context.space.centre)

    def update(self, context, state, feedback):
        self.gradients.append(feedback.gradient.copy())


def record_gradients(game, wrap, rounds, seed=0):
    recorder = RecordingLearner()
    omo.play(game, wrap(recorder), rounds, seed)
    return np.array(recorder.gradients)


def make_round_number_game():
    """Its feedback is the number of the round."""
    games = [omo.AffineGame([[0]], [t], {"a": omo.Box(0, 1)}) for t in range(1, 41)]
    return games[0].against(omo.Scheduled(games))


def test_noisy_has_given_variance_and_is_seeded():
    game, noisy = make_linear_game([1, 2, 3]), lambda learner: omo.Noisy(learner, 0.5)
    noise = record_gradients(game, noisy, 4000) - [1, 2, 3]
    assert noise.mean(axis=0) == pytest.approx(0, abs=0.03)
    assert np.cov(noise.T) == pytest.approx(0.25 * np.eye(3), abs=0.02)
    assert np.array_equal(record_gradients(game, noisy, 5), record_gradients(game, noisy, 5))
    assert not np.array_equal(
        record_gradients(game, noisy, 5), record_gradients(game, noisy, 5, seed=1)
    )


def test_delayed_delivers_gradients_in_order():
    late = record_gradients(make_round_number_game(), lambda learner: omo.Delayed(learner, 3), 10)
    assert late.ravel().tolist() == [1, 2, 3, 4, 5, 6, 7]


def test_random_delay_takes_every_value():
    stale = record_gradients(
        make_round_number_game(), lambda learner: omo.Delayed(learner, 3, random=True), 40
    ).ravel()
    assert set(np.arange(1, 41) - stale) == {0, 1, 2, 3}
    assert stale.min() >= 1


def test_intermittent_updates_with_given_probability():
    gradients = record_gradients(
        make_linear_game([1, 2]), lambda learner: omo.Intermittent(learner, 0.3), 3000
    )
    assert len(gradients) == pytest.approx(900, abs=80)


def test_payoff_only_estimate_is_unbiased_for_linear_costs():
    cost = np.array([1.0, 2.0, 6.0])
    estimates = record_gradients(make_linear_game(cost), omo.PayoffOnly, 6000)
    assert estimates.mean(axis=0) == pytest.approx(cost - cost.mean(), abs=0.15)


def test_bandit_estimate_is_unbiased_up_to_baseline():
    cost = np.array([1.0, 2.0, 6.0])
    estimates = record_gradients(make_linear_game(cost), omo.Bandit, 6000)
    assert np.count_nonzero(estimates, axis=1).max() == 1
    assert np.diff(estimates.mean(axis=0)) == pytest.approx(np.diff(cost), abs=0.3)


def test_payoff_only_play_is_feasible():
    players = {**make_mixed_players(), "d": omo.Orthant(2), "e": omo.Spectrahedron(2)}
    game = make_random_game(0, players, has_payoffs=True)
    for x in omo.play(game, omo.PayoffOnly(omo.MirrorDescent()), 200, every=1).trajectory:
        assert game.space.project(x) == pytest.approx(x, abs=1e-9)


@pytest.mark.parametrize(
    "learner",
    [
        omo.Noisy(omo.DualAveraging(), 0.5),
        omo.Delayed(omo.DualAveraging(), 5),
        omo.Delayed(omo.MirrorDescent(), 5, random=True),
        omo.Intermittent(omo.OptimisticMirrorDescent(), 0.5),
        omo.PayoffOnly(omo.GradientDescent()),
        omo.Bandit(omo.ExpWeight()),
    ],
    ids=repr,
)
def test_wrapped_learner_approaches_equilibrium(learner):
    game = make_random_game(1, make_simplex_players(), skew=0.3, has_payoffs=learner.reads_payoff)
    run = omo.play(game, learner, 5000)
    assert (
        run.analysis.dynamic_regret / 5000 < game.integral(omo.solve(game).x, game.space.centre) / 4
    )


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda: omo.Noisy(3, 1), "learner must be a learner"),
        (
            lambda: omo.play(make_random_game(0, make_mixed_players()), omo.PayoffOnly("ogd")),
            "no payoff to learn from",
        ),
        (lambda: omo.Noisy(omo.MirrorDescent(), -1), "sigma"),
        (lambda: omo.Intermittent(omo.MirrorDescent(), 2), "at most 1"),
        (lambda: omo.PayoffOnly(omo.MirrorProx()), "one gradient a round"),
        (lambda: omo.Delayed(omo.PayoffOnly(omo.MirrorDescent()), 2), "PayoffOnly.Delayed"),
        (lambda: omo.play(omo.load("rotation"), omo.Bandit(omo.MirrorDescent())), "a simplex"),
    ],
)
def test_invalid_wrapper_raises(call, expected_message):
    with pytest.raises(omo.InputError, match=expected_message):
        call()

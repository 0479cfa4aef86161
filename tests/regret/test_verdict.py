from dataclasses import dataclass

import numpy as np
import pytest
from support.small_games import make_adversarial_game, make_linear_game

import omo_agents as omo

FIRMS = {"a": omo.Orthant(1), "b": omo.Orthant(1)}
DUOPOLY = omo.AffineGame([[2, 1], [1, 2]], [-9, -12], FIRMS)


@dataclass(frozen=True)
class StoppingLearner(omo.Learner):
    last_round: int = 0

    def start(self, context):
        return omo.State(x=context.space.centre)

    def update(self, context, state, feedback):
        if feedback.round <= self.last_round:
            state.x = context.space.project(state.x - 0.1 * feedback.gradient)


def test_main_experiment_holds():
    run = omo.play(omo.load("mln"))
    assert run.verdict == "holds"
    assert run.regret <= run.analysis.linearised <= run.bound
    assert "Every map played is monotone." in run.verdict.reasons


def test_best_response_against_adversary_is_violated():
    run = omo.play(make_adversarial_game(), "best-response")
    assert run.verdict == "violated"
    assert run.regret == pytest.approx(500, abs=1)
    assert run.verdict.growth.exponent == pytest.approx(1, abs=0.02)
    assert omo.play(make_adversarial_game()).verdict == "holds"


@pytest.mark.parametrize("name", ["mln-paper", "paper-counterexample"])
def test_refuted_map_is_not_monotone(name):
    assert omo.play(omo.load(name), rounds=50).verdict == "not-monotone"


def test_short_run_is_inconclusive():
    assert omo.play(omo.load("mln"), rounds=10).verdict == "inconclusive"


def test_constant_step_in_changing_game_is_inconclusive():
    verdict = omo.play(omo.load("mln"), omo.GradientDescent(0.01)).verdict
    assert verdict != "holds"
    assert "constant" in verdict.reasons[-1]


def test_negative_regret_is_reported():
    games = [make_linear_game([1, 0]), make_linear_game([0, 1])]
    run = omo.play(games[0], "ogd", nature=omo.Scheduled(games, hold=500))
    assert run.regret < -100
    assert run.verdict == "holds"
    assert "did at least as well" in " ".join(run.verdict.reasons)


@pytest.mark.parametrize("name", ["rotation", "matching-pennies", "mln-example-1"])
def test_constant_learner_is_violated(name):
    assert omo.play(omo.load(name), StoppingLearner(), 3000).verdict == "violated"


def test_linear_term_behind_transient_does_not_hold():
    verdict = omo.play(DUOPOLY, StoppingLearner(40), 3000).verdict
    assert verdict.growth.exponent < 0.1
    assert verdict == "inconclusive"
    assert "stopped falling" in verdict.reasons[-1]
    # The evidence is the steady term, and not the exponent that the transient determines.
    assert "risen steadily" in verdict.reasons[1]
    assert "grows like" not in " ".join(verdict.reasons)


def test_slow_learner_with_linear_regret_is_inconclusive():
    verdict = omo.play(DUOPOLY, omo.GradientDescent(lambda t: 1e-6 / t**0.5)).verdict
    assert verdict.growth.exponent > 0.99
    assert verdict == "inconclusive"


@pytest.mark.parametrize(
    "learner", [omo.GradientDescent(lambda t: 1 / t), omo.Extragradient(0.1), "anchored"]
)
def test_bounded_regret_in_fixed_game_holds(learner):
    assert omo.play(DUOPOLY, learner, 3000).verdict == "holds"


def test_private_noise_is_never_violated():
    game, learner = omo.load("rock-paper-scissors"), omo.Noisy(omo.DualAveraging(), sigma=10)
    assert "violated" not in [omo.play(game, learner, 500, seed).verdict for seed in range(12)]


@pytest.mark.parametrize("name", ["pigou", "braess", "grid-city"])
def test_run_that_reaches_gap_holds(name):
    run = omo.play(omo.load(name), until_gap=1e-2)
    assert run.rounds < 30
    assert run.verdict == "holds"
    assert "stopped growing" not in " ".join(run.verdict.reasons)


def test_advice_names_every_when_few_rounds_are_kept():
    verdict = omo.play(omo.load("mln"), rounds=500, every=500).verdict
    assert "every=50" in verdict.reasons[-1]
    assert omo.play(omo.load("mln"), rounds=500, every=50).verdict == "holds"


def test_advice_names_route_lists_when_they_omit_routes():
    routes = {("start", "end"): [["start", "north", "end"]]}
    verdict = omo.play(omo.RouteListGame(omo.load("braess").network, routes), rounds=200).verdict
    assert verdict == "inconclusive"
    assert "route lists" in verdict.reasons[-1]


def test_false_guarantee_is_violated():
    class FalselyBoundedLearner(StoppingLearner):
        def guarantee(self, context, state):
            return omo.Guarantee(*np.zeros((3, 1)))

    assert omo.play(DUOPOLY, FalselyBoundedLearner(5), 10).verdict == "violated"


@pytest.mark.parametrize("payoff_unit", [1e-10, 1.0])
def test_reached_is_relative_to_game_scale(payoff_unit):
    game = omo.AffineGame(
        payoff_unit * np.array([[2, 1], [1, 2]]), payoff_unit * DUOPOLY.offset, FIRMS
    )
    run = omo.play(game, "optimistic", until_gap=1e-6)
    assert run.reached
    assert run.x == pytest.approx([2, 5], rel=1e-4)
    assert not omo.play(game, StoppingLearner(), 5, until_gap=1e-6).reached

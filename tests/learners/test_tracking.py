import numpy as np
import pytest
from support.small_games import make_random_game

import omo_agents as omo


def compute_dynamic_regret(games, schedule, learner):
    nature = omo.FromFunction(lambda t, _: games[schedule[t - 1]], games)
    return omo.play(games[0], learner, len(schedule), nature=nature).analysis.dynamic_regret


@pytest.mark.parametrize("is_drifting", [False, True])
@pytest.mark.parametrize("skew", [0, 3])
def test_dynamic_regret_is_within_twice_best_constant_step(skew, is_drifting):
    players = {name: omo.Box([-5] * 2, 5) for name in "abc"}
    matrix = make_random_game(7, players, skew).matrix.toarray() + 0.1 * np.eye(6)
    first, second = np.random.default_rng(skew).normal(size=(2, 6))
    angles = np.linspace(0, 2, 60) if is_drifting else [0, 2, 4]
    games = [
        omo.AffineGame(matrix, first * np.cos(a) + second * np.sin(a), players) for a in angles
    ]
    schedule = np.tile(np.r_[0:60, 59:-1:-1], 4) if is_drifting else np.arange(480) // 80 % 3
    steps = np.array([0.05, 0.15, 0.4, 1, 1.4, 1.9]) / np.linalg.norm(matrix, 2)
    best = min(compute_dynamic_regret(games, schedule, omo.GradientDescent(s)) for s in steps)
    assert compute_dynamic_regret(games, schedule, "tracking") < 2 * best


def test_tracking_follows_switching_networks():
    game = omo.load("mln")
    nature = omo.Scheduled(game.nature.get_game_pool(game), hold=1000)
    run = omo.play(game, "tracking", 9000, nature=nature)
    assert run.analysis.dynamic_regret < 1.2e6
    assert run.verdict == "holds"


@pytest.mark.parametrize("name", ["rock-paper-scissors", "quantum-pennies", "river-basin"])
def test_tracking_converges_in_fixed_game(name):
    assert omo.play(omo.load(name), "tracking", 500, until_gap=1e-6).reached


def test_tracking_is_refused_on_implicit_routes():
    with pytest.raises(omo.InputError, match=r"Euclidean projection.*adaweight"):
        omo.Coordinator(omo.load("braess"), "tracking")

"""Default steps do not depend on the unit of any one player or shared constraint."""

import numpy as np
import pytest
from support.small_games import make_random_game

import omo_agents as omo

SIZES = [2, 3, 2]
SETS = {
    "orthants": lambda unit: [omo.Orthant(size) for size in SIZES],
    "bounded": lambda unit: [
        omo.Box([-unit[0]] * 2, unit[0]),
        omo.Simplex(3, unit[1]),
        omo.Ball(2, unit[2]),
    ],
    "mixed": lambda unit: [
        omo.Box([-np.inf] * 2, np.inf),
        omo.Product(omo.Ball(2, unit[1]), omo.Box(0, unit[1])),
        omo.Orthant(2),
    ],
}


def make_rescaled_game(set_kind, player_units, cubic_weight):
    players = dict(zip("abc", SETS[set_kind](player_units), strict=True))
    base, units = make_random_game(1, players), np.repeat(player_units, SIZES)
    matrix = (base.matrix.toarray() + 0.2 * np.eye(7)) / np.outer(units, units)
    game = omo.AffineGame(matrix, (base.offset - 1) / units, players)
    if cubic_weight:
        return omo.MapGame(lambda x: game(x) + cubic_weight * (x / units) ** 3 / units, players)
    return game


def get_trajectory(game, learner):
    return omo.play(game, learner, 20, every=1).trajectory


@pytest.mark.parametrize("learner", ["omomd", "optimistic", "anchored"])
@pytest.mark.parametrize("cubic_weight", [0, 0.5])
@pytest.mark.parametrize("set_kind", SETS)
def test_trajectory_is_invariant_to_player_units(set_kind, cubic_weight, learner):
    expected = get_trajectory(make_rescaled_game(set_kind, np.ones(3), cubic_weight), learner)
    for units in ([1e4, 1, 1], [1, 1e-4, 1e4]):
        game = make_rescaled_game(set_kind, np.array(units), cubic_weight)
        actual = get_trajectory(game, learner) / np.repeat(units, SIZES)
        assert actual == pytest.approx(expected, abs=1e-6)


def test_zero_sum_trajectory_is_invariant_to_player_units():
    def get_unscaled_trajectory(unit):
        players = {name: omo.Box(-np.inf, np.inf) for name in "ab"}
        game = omo.AffineGame([[0, 1 / unit], [-1 / unit, 0]], [1, 0], players)
        return get_trajectory(game, "optimistic") / [1, unit]

    assert get_unscaled_trajectory(1e4) == pytest.approx(get_unscaled_trajectory(1), abs=1e-9)


@pytest.mark.parametrize("factor", [1e-4, 1e4])
@pytest.mark.parametrize("learner", ["optimistic", "extragradient", omo.Delayed("ogd", 1)], ids=str)
def test_trajectory_is_invariant_to_one_constraint_unit(learner, factor):
    market = omo.AffineGame([[2, 1], [1, 2]], [-18, -15], {n: omo.Orthant(1) for n in "ab"})
    games = [
        omo.with_shared_constraints(market, [[1, 1], [scale, 0]], [8, 5 * scale])
        for scale in (1, factor)
    ]
    expected, actual = (get_trajectory(game, learner) for game in games)
    assert expected[:, 2:].max(axis=0).min() > 0.1
    assert actual * [1, 1, 1, factor] == pytest.approx(expected, abs=1e-6)
    runs = [omo.play(game, learner, 100) for game in games]
    assert runs[1].regret == pytest.approx(runs[0].regret, rel=1e-3)


def test_infinite_gradient_at_start_error_names_start():
    def make_game(start):
        return omo.MapGame(lambda x: x - 1 / x, {"a": omo.Orthant(1, start=start)})

    with np.errstate(divide="ignore"), pytest.raises(omo.PlayError, match="start="):
        omo.play(make_game(0), rounds=5)
    assert omo.play(make_game(1.5), "optimistic", 500).x == pytest.approx([1], abs=1e-3)

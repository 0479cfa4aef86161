"""`solve` and `check` at extreme scales, in single precision, and with logarithmic maps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from support.random_games import KINDS, make_random_game

import omo_agents as omo
from omo_agents.equilibrium.scaled_residual import compute_scaled_residual
from omo_agents.models import classics

FIRMS = {"a": omo.Orthant(1), "b": omo.Orthant(1)}


@pytest.mark.parametrize("scale", [1e-8, 1e-10, 1e-16])
def test_matrix_game_with_tiny_payoffs_has_zero_duality_gap(scale):
    for payoffs in np.random.default_rng(1).normal(size=(8, 4, 5)):
        row, column = np.split(omo.solve(omo.matrix_game(scale * payoffs)).x, [4])
        assert (payoffs @ column).max() - (row @ payoffs).min() < 1e-6


@pytest.mark.parametrize("total", [1e-12, 1e-6])
def test_tiny_variables_are_solved_at_their_scale(total):
    game = omo.AffineGame(np.eye(3) / total, [0, 0.5, 2], {"a": omo.Simplex(3, total)})
    assert_allclose(omo.solve(game).x / total, [0.75, 0.25, 0], atol=1e-7)


def test_one_player_with_tiny_payoffs_is_solved():
    game = omo.MapGame(lambda x: [x[0] ** 3 - 8, 1e-12 * (x[1] ** 3 + x[1] - 30)], FIRMS)
    assert_allclose(omo.solve(game).x, [2, 3], rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-12, 1e-4, 1e4])
def test_scaled_residual_is_invariant_to_units(unit):
    matrix, offset, x = np.array([[2, 1], [1, 2]]), np.array([-9, -12]), np.array([2.1, 4.9])
    expected = compute_scaled_residual(omo.AffineGame(matrix, offset, FIRMS), x)
    units = np.array([unit, 1])
    rescaled = omo.AffineGame(unit * matrix / np.outer(units, units), unit * offset / units, FIRMS)
    assert compute_scaled_residual(rescaled, x * units) == pytest.approx(expected)
    assert expected > 1e-3


def to_single_precision(game):
    def evaluate_map(x):
        return game(x.astype(np.float32).astype(float)).astype(np.float32).astype(float)

    return omo.MapGame(evaluate_map, game.players)


@pytest.mark.parametrize("seed", range(8))
def test_single_precision_game_is_checked_and_solved(seed):
    exact, _ = make_random_game(seed, KINDS[:4], nonlinear=seed % 2 == 1)
    game = to_single_precision(exact)
    assert omo.check(game).monotone
    assert exact.error(omo.solve(game).x) < 1e-4
    assert exact.precision == np.finfo(float).eps


def test_single_precision_violation_is_still_refuted():
    assert not omo.check(to_single_precision(classics.paper_counterexample())).monotone


@pytest.mark.parametrize("factor", [1, 1.1])
def test_single_precision_utilities_are_compared(factor):
    def compute_utilities(x):
        x = x.astype(np.float32)
        return x * (9 - x.sum())

    game = omo.MapGame(
        lambda x: factor * (x + x.sum() - 9).astype(np.float32), FIRMS, utilities=compute_utilities
    )
    assert omo.check(game).derivatives_agree == (factor == 1)


class ComplexGame(omo.Game):
    def __call__(self, x):
        return x + 1j


@pytest.mark.parametrize("function", [omo.solve, omo.check, omo.play])
@pytest.mark.parametrize(
    "build_game",
    [
        lambda: omo.MapGame(lambda x: x + 1j, FIRMS),
        lambda: omo.MapGame(lambda x: [x[0], 1j], FIRMS),
        lambda: omo.AffineGame(1j * np.eye(2), 0, FIRMS),
        lambda: omo.AffineGame(np.eye(2), np.array([1j, 0]), FIRMS),
        lambda: ComplexGame(FIRMS),
    ],
)
def test_complex_map_is_refused(build_game, function):
    with pytest.raises(omo.InputError, match="must be real"):
        function(build_game())


@pytest.mark.parametrize("rationality", [1, 20, 500])
@pytest.mark.parametrize("seed", range(3))
def test_logit_equilibrium_is_fixed_point_of_logit_response(seed, rationality):
    payoffs = 3 * np.random.default_rng(seed).normal(size=(4, 6))
    game = omo.MapGame(
        lambda x: np.r_[-payoffs @ x[4:], x[:4] @ payoffs] + np.log(x) / rationality,
        {"row": omo.Simplex(4), "column": omo.Simplex(6)},
    )
    row, column = np.split(omo.solve(game).x, [4])
    assert_allclose(row, softmax(rationality * payoffs @ column), atol=1e-7)
    assert_allclose(column, softmax(-rationality * row @ payoffs), atol=1e-7)


def test_logit_players_solve_beside_player_at_ordinary_bound():
    def evaluate_map(x):
        return [np.log(x[0] / (1 - x[0])) + 60 - x[1], np.log(x[1]) + x[0] - 1, x[2] + 1]

    game = omo.MapGame(evaluate_map, {"a": omo.Box(0, 1), "b": omo.Orthant(1), "c": omo.Orthant(1)})
    assert_allclose(omo.solve(game).x, [expit(np.e - 60), np.e, 0], atol=1e-9)


@pytest.mark.parametrize("unit", [1e8, 1e10])
def test_variables_in_very_different_units_are_all_solved(unit):
    units = np.array([1 / unit, unit])
    matrix, offset = np.array([[2, 1], [1, 2]]) / np.outer(units, units), [-18, -15] / units
    assert_allclose(omo.solve(omo.AffineGame(matrix, offset, FIRMS)).x / units, [7, 4])

"""Player weights, pseudo-monotonicity and variational stability of non-monotone games."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.derivatives import compute_min_eigenvalue
from support.random_games import KINDS, SHAPES, make_random_game

import omo_agents as omo
from omo_agents.games.weighted import apply_player_weights
from omo_agents.models import classics, mln, supply_chain

FIRMS = {"a": omo.Orthant(1), "b": omo.Orthant(1)}


def assert_weights_prove_monotonicity(game):
    result = omo.check(game)
    assert not result.monotone and result.weights_proved and result.weights.min() > 0
    basis = np.array(
        [game.space.project_onto_tangent_space(row) for row in np.eye(game.space.dimension)]
    )
    weighted = game.space.spread(result.weights)[:, None] * game.matrix.toarray()
    assert compute_min_eigenvalue(basis @ weighted @ basis) >= -1e-12 * np.abs(weighted).max()
    return result


@pytest.mark.parametrize(("cross", "has_weights"), [(0.1, True), (0.33, True), (0.34, False)])
def test_two_firms_have_weights_exactly_if_determinant_is_positive(cross, has_weights):
    game = omo.AffineGame([[1, 3], [cross, 1]], -1, FIRMS)
    result = assert_weights_prove_monotonicity(game) if has_weights else omo.check(game)
    assert (result.weights is not None, result.weights_proved) == (has_weights, True)


@pytest.mark.parametrize("shape", SHAPES[:4])
@pytest.mark.parametrize("seed", range(3))
def test_weights_undo_rescaled_payoffs(seed, shape):
    game, _ = make_random_game(seed, KINDS[:4], shape, max_size=5)
    rescaled = apply_player_weights(game, np.array([1e-3, 1, 1e3]))
    assert_weights_prove_monotonicity(rescaled)


def test_rescaled_zero_sum_game_has_exact_weights():
    game = apply_player_weights(omo.matrix_game([[0, 2, -1], [-1, 0, 1]]), np.array([1, 7.0]))
    assert_allclose(assert_weights_prove_monotonicity(game).weights, [1, 1 / 7], rtol=1e-12)


@pytest.mark.parametrize(
    "build_game", [lambda: supply_chain.example(1), lambda: mln.random_network(3, 3, 4)]
)
def test_rescaled_markets_have_weights(build_game):
    game = build_game()
    assert_weights_prove_monotonicity(
        apply_player_weights(game, 1000.0 ** (np.arange(len(game.names)) % 2))
    )


def test_pool_needs_common_weights():
    first, second = (
        omo.AffineGame(matrix, -1, FIRMS) for matrix in ([[1, 3], [0, 1]], [[1, 0], [3, 1]])
    )
    assert omo.check(first).weights is not None and omo.check(second).weights is not None
    result = omo.check(first.against(omo.RandomPool([first, second])))
    assert result.weights is None and result.weights_proved


def test_kelly_auction_has_searched_weights_near_inverse_values():
    auction = classics.kelly_auction()
    game = omo.MapGame(lambda x: auction.values * auction(x), auction.players)
    result = omo.check(game)
    assert not result.monotone and not result.weights_proved
    assert np.ptp(np.log(result.weights * auction.values)) < np.log(2)
    assert omo.check(apply_player_weights(game, result.weights), seed=1).monotone


@pytest.mark.parametrize(
    "game",
    [
        omo.AffineGame([[1, 3], [3, 1]], -4, FIRMS),
        omo.MapGame(lambda x: x**3 - x, {"a": omo.Box(-2, 2, start=1.5)}),
        mln.paper_network(6),
    ],
)
def test_witnesses_violate_weaker_conditions(game):
    result = omo.check(game)
    x, y = result.pseudomonotonicity_witness
    assert game(x) @ (y - x) > 0 > game(y) @ (y - x)
    equilibrium, point = result.stability_witness
    assert game.error(equilibrium) < 1e-9 and game(point) @ (point - equilibrium) < 0
    assert_allclose([game.space.project(each) for each in (x, y, point)], [x, y, point])


@pytest.mark.parametrize("seed", range(3))
def test_pseudomonotone_map_has_no_violation(seed):
    # A positive multiple of a monotone map is pseudo-monotone.
    game, _ = make_random_game(seed, KINDS[:4], "strong", max_size=3)
    result = omo.check(omo.MapGame(lambda x: game(x) / (1 + x @ x) ** 2, game.players))
    assert not result.monotone
    assert result.pseudomonotonicity_witness is None and result.stability_witness is None
    assert str(result).count("no violation was found") == 2

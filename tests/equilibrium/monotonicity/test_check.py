import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from support.derivatives import compute_min_eigenvalue
from support.random_games import (
    KINDS,
    SHAPES,
    make_badly_scaled_game,
    make_random_game,
    make_sparse_game,
)
from typer.testing import CliRunner

import omo_agents as omo
from omo_agents.cli.commands import app
from omo_agents.models import classics, mln, supply_chain

TWO_PLAYERS = {"a": omo.Orthant(1), "b": omo.Orthant(1)}


def assert_refuted(game):
    result = omo.check(game)
    assert (result.monotone, result.proved) == (False, True)
    x, y = result.witness
    assert_allclose([game.space.project(x), game.space.project(y)], [x, y], atol=1e-9)
    assert (game(y) - game(x)) @ (y - x) < 0
    assert "not monotone" in str(result)
    return result


def assert_proved(game):
    result = omo.check(game)
    assert (result.monotone, result.proved, result.witness) == (True, True, None)
    assert "semidefinite" in str(result)
    return result


def with_matrix(game, sparse_part):
    matrix = omo.FactoredMatrix(sparse_part, game.matrix.left, game.matrix.right)
    return omo.AffineGame(matrix, game.offset, game.players)


def test_paper_counterexample_is_refuted():
    assert assert_refuted(classics.paper_counterexample()).derivatives_agree


@pytest.mark.parametrize(
    ("seed", "modulus"),
    list(enumerate([0.055, -0.716, -0.199, 0.076, -0.077, 0.211, -2.109, -1.470, 0.571, 0.228])),
)
def test_paper_networks_match_known_moduli(seed, modulus):
    result = (assert_refuted if seed in (1, 2, 4, 6, 7) else assert_proved)(mln.paper_network(seed))
    assert result.modulus == pytest.approx(modulus, abs=5e-4)
    assert result.derivatives_agree


@pytest.mark.parametrize("name", sorted(set(classics.CLASSIC_GAMES) - {"paper-counterexample"}))
def test_classics_are_monotone_and_match_utilities(name):
    result = omo.check(omo.load(name))
    assert result.monotone and result.proved and result.derivatives_agree


def test_supply_chains_have_zero_modulus():
    for chain in supply_chain.paper_pool():
        result = assert_proved(chain)
        assert result.modulus == 0
        assert result.derivative_error <= 1e-5


@pytest.mark.parametrize("kind", KINDS)
def test_modulus_matches_tangent_space_eigenvalue(kind):
    for seed, shape in enumerate(SHAPES):
        game, _ = make_random_game(seed, [kind], shape, player_count=2)
        assert_proved(game)
        matrix, unit = game.matrix.toarray(), np.eye(game.space.dimension)
        values, vectors = np.linalg.eigh(
            [game.space.project_onto_tangent_space(row) for row in unit]
        )
        basis = vectors[:, values > 0.5]
        if basis.size:
            shift = compute_min_eigenvalue(basis.T @ matrix @ basis) + 1e-6
            result = assert_refuted(with_matrix(game, matrix - shift * unit))
            assert result.modulus == pytest.approx(-1e-6, rel=1e-3)


def test_normal_directions_are_ignored():
    falling_total = np.eye(3) - 5
    assert_proved(omo.AffineGame(falling_total, 0, {"a": omo.Simplex(3)}))
    assert_refuted(omo.AffineGame(falling_total, 0, {"a": omo.Orthant(3)}))
    assert_proved(omo.AffineGame([[1, 0], [0, -1]], 0, {"a": omo.Box([0, 2], [1, 2])}))


def test_small_scale_violation_is_detected():
    assert_refuted(omo.AffineGame([[1e9, 0], [0, -1e-9]], 0, TWO_PLAYERS))
    for seed in range(10):
        assert_proved(make_badly_scaled_game(seed, decades=8)[0])


@pytest.mark.parametrize("offset", [1e6, 1e12])
def test_large_offset_does_not_hide_violation(offset):
    assert_refuted(omo.AffineGame([[1, 2.000001], [0, 1]], offset, TWO_PLAYERS))


@pytest.mark.parametrize(
    "build_game",
    [
        lambda: mln.random_network(10, 10, 100),
        lambda: supply_chain.random_network(6, 6, 6, 20),
        lambda: classics.linear_cournot(30_000),
        lambda: make_sparse_game(0, 30_000, weight=1.0)[0],
    ],
)
def test_large_games_need_no_dense_matrix(build_game, monkeypatch):
    game = build_game()
    monkeypatch.delattr(omo.FactoredMatrix, "toarray")
    assert_proved(game)
    size = game.space.dimension
    perturbation = sparse.csr_array(([-1e3], ([size // 2], [size // 3])), (size, size))
    assert_refuted(with_matrix(game, game.matrix.sparse_part + perturbation))


def test_small_global_violation_is_refuted():
    size = 20_000
    chain = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(size, size))
    players = {"all": omo.Orthant(size)}
    assert_proved(omo.AffineGame(chain @ chain, 0, players))
    assert_refuted(omo.AffineGame(chain - 1e-6 * sparse.eye_array(size), 0, players))


@pytest.mark.parametrize("seed", range(6))
def test_nonlinear_monotone_map_is_not_proved(seed):
    result = omo.check(make_random_game(seed, KINDS[:6], nonlinear=True)[0])
    assert (result.monotone, result.proved, result.witness) == (True, False, None)
    assert "only searched" in str(result)


@pytest.mark.parametrize(
    ("operator", "space"),
    [
        (lambda x: x**3 - 0.01 * x, omo.Box(-1, 1)),
        (lambda x: x - 2 * np.tanh(x - 50), omo.Box(0, 100)),
        (lambda x: x * np.exp(-x / 1000), omo.Orthant(3)),
        (
            lambda x: 1 - np.array([6, 4, 3, 1]) * (0.28 + x.sum() - x) / (0.28 + x.sum()) ** 2,
            omo.Orthant(4),
        ),
        (lambda x: x**3 + x - 1.1 * x * (np.arange(200) == 77), omo.Box(-np.ones(200), 1)),
    ],
)
def test_search_finds_local_violations(operator, space):
    assert_refuted(omo.MapGame(operator, {"a": space}))


def test_false_declared_proof_is_refuted():
    game = classics.paper_counterexample()
    game.monotonicity_proof = "the paper says so"
    assert_refuted(game)


@pytest.mark.parametrize("relative_error", [0, 1e-3, -2])
def test_map_is_compared_with_utilities(relative_error):
    game = omo.MapGame(
        lambda x: (x + x.sum() - 9) * [1, 1 + relative_error],
        TWO_PLAYERS,
        utilities=lambda x: x * (9 - x.sum()),
    )
    result = omo.check(game)
    assert result.derivatives_agree == (relative_error == 0)
    assert ("disagrees with the utility of 'b'" in str(result)) == (relative_error != 0)


def test_game_without_utilities_has_no_derivative_error():
    assert omo.check(omo.MapGame(np.exp, TWO_PLAYERS)).derivative_error is None
    assert "not symmetric" in str(
        assert_proved(omo.AffineGame([[1, 1], [0, 1]], 0, {"a": omo.Ball(2)}))
    )


def test_invalid_input_raises_input_error():
    with pytest.raises(omo.InputError, match="must be a Game"):
        omo.check("mln")
    with pytest.raises(omo.InputError, match="not finite at any point"):
        omo.check(omo.MapGame(lambda x: x * np.nan, TWO_PLAYERS))


def test_command_prints_witness_for_each_nonmonotone_network():
    summary = json.loads(CliRunner().invoke(app, ["check", "mln-paper", "--json"]).stdout)
    assert (summary["monotone"], summary["proved"]) == (False, True)
    assert [index for index, game in enumerate(summary["games"]) if game["witness"]] == [
        1,
        2,
        4,
        6,
        7,
    ]


def test_pool_result_is_least_favorable_game():
    monotone_game, nonmonotone_game = (
        omo.AffineGame([[1, cross], [cross, 1]], 0, TWO_PLAYERS) for cross in (0, 3)
    )
    assert omo.check(monotone_game).monotone
    result = omo.check(monotone_game.against(omo.RandomPool([monotone_game, nonmonotone_game])))
    assert not result.monotone
    assert "game 1" in result.reasons[0]

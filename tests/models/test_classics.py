import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.derivatives import (
    compute_central_differences,
    compute_map_from_payoffs,
    compute_min_eigenvalue,
)

import omo_agents as omo
from omo_agents._support.errors import InputError
from omo_agents.equilibrium.newton.driver import solve_game
from omo_agents.games.affine import AffineGame
from omo_agents.models import classics
from omo_agents.models.classics import CLASSIC_GAMES
from omo_agents.models.matrix_games import matrix_game, polymatrix

#: Published answers and closed forms, with the accuracy to which each is known.
KNOWN_EQUILIBRIA = {
    "cournot": ([36.932511, 41.818141, 43.706578, 42.659240, 39.178952], 1e-6),
    "dafermos": ([120, 90, 0, 70, 50], 1e-8),
    "river-basin": ([21.146, 16.027, 2.724, 0.574, 0], 3e-3),
    "fukushima": ([1, 0, 0], 1e-7),
    "fukushima-cut": ([0.9168, 0.4850, 0.3303], 5e-5),
    "kelly-auction": ([112 / 75, 21 / 25, 14 / 75, 0], 1e-8),
    "murty": ([0] * 7 + [1], 1e-8),
    "matching-pennies": ([1 / 2] * 4, 1e-8),
    "rock-paper-scissors": ([1 / 3] * 6, 1e-8),
    "pennies-ring": ([1 / 2] * 8, 1e-8),
    "rotation": ([0, 0], 1e-8),
    "quantum-pennies": ([0.75, 0.15, 0.15, 0.25, 0.4, 0.3, 0.3, 0.6], 1e-8),
    "corrected-counterexample": ([0, 0], 1e-4),  # F is quadratic there
}


def sample_points(game, count):
    rng = np.random.default_rng(0)
    offsets = rng.normal(size=(count, game.space.dimension)) * rng.choice([0.3, 3, 30], (count, 1))
    return [game.space.project(game.space.centre + offset) for offset in offsets]


def compute_dense_jacobian(game, x):
    jacobian = game.jacobian(x)
    return jacobian if isinstance(jacobian, np.ndarray) else jacobian.toarray()


def read_reference(external_data_directory, name):
    return json.loads((external_data_directory / f"markets/classic_{name}.json").read_text())


@pytest.mark.parametrize("name", KNOWN_EQUILIBRIA)
def test_solve_matches_known_equilibrium(name):
    expected, accuracy = KNOWN_EQUILIBRIA[name]
    assert_allclose(solve_game(CLASSIC_GAMES[name]()).x, expected, rtol=0, atol=accuracy)


@pytest.mark.parametrize("name", CLASSIC_GAMES)
def test_jacobian_and_utilities_match_map(name):
    game = CLASSIC_GAMES[name]()
    assert game.error(game.space.centre) > 0.01
    assert CLASSIC_GAMES[name].__doc__.splitlines()[0].endswith(".")
    for x in sample_points(game, 3):
        assert_allclose(
            compute_dense_jacobian(game, x),
            compute_central_differences(game, x),
            rtol=1e-5,
            atol=1e-5,
        )
        if not name.startswith("fukushima"):  # a map that is no player's gradient
            assert_allclose(game(x), compute_map_from_payoffs(game, x), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("name", CLASSIC_GAMES)
def test_classics_are_monotone_except_paper_counterexample(name):
    game = CLASSIC_GAMES[name]()
    min_eigenvalue = min(
        compute_min_eigenvalue(compute_dense_jacobian(game, x)) for x in sample_points(game, 30)
    )
    if name == "paper-counterexample":
        assert min_eigenvalue < -0.1
        assert game.monotonicity_proof is None
    else:
        assert min_eigenvalue > -1e-12


def test_reference_solutions_have_zero_residual(external_data_directory):
    river = read_reference(external_data_directory, "river_basin")["solution"]
    for name, x in {
        "cournot": read_reference(external_data_directory, "cournot_five_firms")["solution"][
            "output"
        ],
        "dafermos": read_reference(external_data_directory, "dafermos_traffic")["solution"]["flow"],
        "river-basin": river["output"] + river["multiplier"],
        "kelly-auction": read_reference(external_data_directory, "kelly_auction")["solution"][
            "bid"
        ],
        "murty": read_reference(external_data_directory, "murty_lcp")["solution"]["x"],
    }.items():
        assert CLASSIC_GAMES[name]().error(np.array(x)) < 1e-12
    cut = read_reference(external_data_directory, "fukushima")["two_ellipsoids_and_halfspace"][
        "solution"
    ]
    assert classics.fukushima_cut().error(np.array(cut)) < 1e-8


def test_parameters_match_reference_data(external_data_directory):
    for name, file, key in (
        ("murty", "murty_lcp", "matrix"),
        ("dafermos", "dafermos_traffic", "cost_matrix"),
    ):
        assert_allclose(
            CLASSIC_GAMES[name]().matrix.toarray(),
            read_reference(external_data_directory, file)["data"][key],
        )
    known = read_reference(external_data_directory, "cournot_five_firms")["solution"]
    profits = classics.five_firm_cournot().utilities(np.array(known["output"]))
    assert_allclose(profits, known["profit"])


def test_solve_harker_pang_matches_reference(external_data_directory):
    record = read_reference(external_data_directory, "harker_pang_lcp")
    data, players = record["data"], classics.harker_pang().players
    game = AffineGame(data["matrix"], data["constant"], players)
    assert_allclose(solve_game(game).x, record["solution"]["x"], atol=1e-9)


def test_linear_cournot_large_matches_closed_form():
    game = classics.linear_cournot(100_000, intercept=50, slope=2, costs=10)
    firm_output = 40 / (2 * 100_001)
    assert game.error(np.full(100_000, firm_output)) < 1e-9
    assert_allclose(game.utilities(np.full(100_000, firm_output)), 2 * firm_output**2, rtol=1e-5)
    assert len(game.matrix.rows[2]) == 300_000


def test_kelly_utilities_are_not_normalized():
    utilities = classics.kelly_auction([6, 4], reserve=1).utilities(np.array([1.0, 2.0]))
    assert_allclose(utilities, [6 / 4 - 1, 4 * 2 / 4 - 2])


def test_paper_counterexample_has_witness():
    game, x, y = classics.paper_counterexample(), np.array([1.0, 0.0]), np.array([1.0, 0.5])
    assert (game(y) - game(x)) @ (y - x) == -1 / 8


def test_corrected_counterexample_loss_is_nonconvex():
    game = classics.corrected_counterexample()
    left, middle, right = (game.integral(np.zeros(2), np.array([r, 1 - r])) for r in (0, 0.25, 0.5))
    assert_allclose([middle, (left + right) / 2], [55 / 192, 52 / 192])


def test_bimatrix_utilities_are_expected_payoffs():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2, 2, 3))
    p, q = rng.dirichlet([1, 1]), rng.dirichlet([1, 1, 1])
    game = matrix_game(first, second)
    assert_allclose(game.utilities(np.append(p, q)), [p @ first @ q, p @ second @ q])
    assert game.monotonicity_proof is None
    assert matrix_game(first).monotonicity_proof


def test_polymatrix_utilities_sum_over_opponents():
    rng = np.random.default_rng(0)
    mixed_strategies = {
        "a": rng.dirichlet([1] * 2),
        "b": rng.dirichlet([1] * 3),
        "c": rng.dirichlet([1] * 4),
    }
    payoffs = {
        (p, q): rng.normal(size=(len(mixed_strategies[p]), len(mixed_strategies[q])))
        for p, q in ("ab", "ac", "cb")
    }
    expected_payoffs = {
        p + q: mixed_strategies[p] @ table @ mixed_strategies[q]
        for (p, q), table in payoffs.items()
    }
    utilities = polymatrix(payoffs).utilities(np.concatenate(list(mixed_strategies.values())))
    assert_allclose(
        utilities, [expected_payoffs["ab"] + expected_payoffs["ac"], 0, expected_payoffs["cb"]]
    )


@pytest.mark.parametrize(
    ("build_game", "message"),
    [
        (lambda: matrix_game([[1, 2]], [[1], [2]]), "column_payoffs must have the shape"),
        (lambda: matrix_game([[1]], players=["a", "a"]), "appears 2 times"),
        (lambda: matrix_game([[1]], start={"rows": [1]}), "start names 'rows'"),
        (lambda: polymatrix({("a", "b"): [[1, 2]], ("b", "a"): [[1, 2]]}), "'b' has 2 actions"),
        (lambda: polymatrix({("a", "a"): [[1]]}), "pairs of players"),
        (lambda: classics.kelly_auction([1, 0]), "values must be positive"),
        (lambda: classics.harker_pang(10**6), "at most 5,000"),
    ],
)
def test_invalid_argument_raises_input_error(build_game, message):
    with pytest.raises(InputError, match=message):
        build_game()


@pytest.mark.parametrize("name", [*CLASSIC_GAMES, "mln", "supply-chain", "braess"])
def test_pickled_game_has_same_map(name):
    game = omo.load(name)
    x = omo.play(game, rounds=3).x
    assert np.array_equal(pickle.loads(pickle.dumps(game))(x), game(x))

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import linprog, nnls
from support.random_games import (
    KINDS,
    POLYHEDRAL,
    SHAPES,
    make_badly_scaled_game,
    make_random_game,
    make_sparse_game,
)

import omo_agents as omo
from omo_agents.equilibrium.elimination import factor_sparse
from omo_agents.models import classics, mln, supply_chain

METHODS = pytest.mark.parametrize("method", ["newton", "cvxpy"])
NAMES = [
    *(f"{model}{n}" for model in ("mln", "supply-chain") for n in ("", "-example-1", "-example-2")),
    *(name for name in classics.CLASSIC_GAMES if name != "paper-counterexample"),
]


def compute_residual(game, x):
    return np.abs(x - game.space.project(x - game(x))).max()


def solve_and_verify(game, method="auto", max_residual=1e-9, **options):
    result = omo.solve(game, method=method, **options)
    assert result.residual == compute_residual(game, result.x) <= max_residual
    assert method in ("auto", result.method)
    return result.x


def make_orthant_game(matrix, offset):
    return omo.AffineGame(matrix, offset, {"only": omo.Orthant(len(offset))})


@pytest.mark.parametrize("name", NAMES)
def test_newton_and_cvxpy_agree_on_monotone_builtins(name):
    game = omo.load(name)
    newton, convex = solve_and_verify(game, "newton"), solve_and_verify(game, "cvxpy")
    # The corrected counterexample's F is quadratic at its equilibrium.
    assert_allclose(convex, newton, atol=1e-4 if name.startswith("corrected") else 1e-7)


@METHODS
def test_mln_pool_residuals_reach_1e_10(method):
    for game in mln.monotone_pool():
        x = solve_and_verify(game, method, max_residual=1e-10)
        assert np.abs(np.minimum(x, game.matrix.toarray() @ x + game.offset)).max() <= 1e-10


@METHODS
@pytest.mark.parametrize("pool", ["monotone", "paper"])
def test_mln_equilibria_match_reference_data(external_data_directory, pool, method):
    networks = json.loads((external_data_directory / f"markets/mln_pool_{pool}.json").read_text())[
        "networks"
    ]
    for network in networks:
        game, expected = mln.paper_network(network["seed"]), network["solution"]
        blocks = np.split(game.to_model_order(solve_and_verify(game, method)), 3)
        assert_allclose(blocks, list(expected.values())[:3], atol=1e-8)


@METHODS
def test_supply_chain_demands_match_reference_table(method):
    for number, demands in ((1, [55.7057, 48.3832]), (2, [55.2868, 61.9726])):
        chain = supply_chain.example(number)
        assert_allclose(chain.compute_sales(solve_and_verify(chain, method)), demands, atol=5e-5)


def test_link_flows_agree_when_path_flows_are_not_unique():
    chain = supply_chain.random_network(3, 3, 3, 4, seed=1)
    newton, convex = (
        chain.compute_link_flows(solve_and_verify(chain, method)) for method in ("newton", "cvxpy")
    )
    assert_allclose(newton, convex, atol=1e-7)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", KINDS)
def test_random_affine_games_solve_on_every_set(kind, shape):
    for seed, method in enumerate(["newton", "newton", "cvxpy"]):
        game, known_solution = make_random_game(seed, [kind], shape, player_count=2)
        x = solve_and_verify(game, method)
        # All equilibria of a monotone affine game agree on its symmetric part.
        matrix = game.matrix.toarray()
        assert_allclose((matrix + matrix.T) @ (x - known_solution), 0, atol=1e-6)


@METHODS
@pytest.mark.parametrize("seed", range(8))
def test_random_nonlinear_games_solve(seed, method):
    game, known_solution = make_random_game(seed, KINDS[:6], nonlinear=True)
    x = solve_and_verify(game, method)
    assert (game(x) - game(known_solution)) @ (x - known_solution) == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize("seed", [1, 16])
def test_nonlinear_games_solve_on_convex_sets(seed):
    solve_and_verify(
        make_random_game(seed, ["convex", "convex", "box"], nonlinear=True, player_count=2)[0]
    )


@METHODS
def test_badly_scaled_variables_solve(method):
    for seed in (*range(8), 71, 89):
        solve_and_verify(make_badly_scaled_game(seed, decades=6)[0], method)


@METHODS
@pytest.mark.parametrize("unit", [1e-14, 1e-6, 1e6, 1e12])
def test_equilibrium_is_invariant_to_cost_unit(unit, method):
    game = classics.harker_pang()
    rescaled = omo.AffineGame(unit * game.matrix.toarray(), unit * game.offset, game.players)
    result = omo.solve(rescaled, method=method)
    assert_allclose(result.x, solve_and_verify(game), atol=1e-9)
    assert result.residual == compute_residual(rescaled, result.x)


def test_least_squares_matches_scipy():
    rng = np.random.default_rng(0)
    for rows, columns in ((30, 10), (10, 30), (150, 200)):
        design, target = rng.normal(size=(rows, columns)), rng.normal(size=rows)
        x = solve_and_verify(make_orthant_game(design.T @ design, -design.T @ target))
        assert_allclose(design @ x, design @ nnls(design, target)[0], atol=1e-7)


@METHODS
@pytest.mark.parametrize("shape", [(4, 7), (90, 70)])
def test_zero_sum_value_matches_highs(shape, method):
    payoffs = np.random.default_rng(0).integers(-2, 3, shape)
    row, column = np.split(solve_and_verify(omo.matrix_game(payoffs), method), shape[:1])
    value = 1 / linprog(np.ones(shape[0]), -(payoffs.T + 3), -np.ones(shape[1])).fun - 3
    assert row @ payoffs @ column == pytest.approx(value, abs=1e-8)


@pytest.mark.parametrize(
    "build_game",
    [
        lambda: mln.random_network(10, 10, 40),
        lambda: supply_chain.random_network(4, 5, 5, 10),
        lambda: classics.linear_cournot(20_000),
        lambda: classics.murty(200),
        lambda: classics.kelly_auction(np.linspace(1, 6, 2000)),
        lambda: make_random_game(0, POLYHEDRAL, "skew", player_count=12, max_size=30)[0],
        lambda: make_random_game(0, KINDS[:6], "low rank", player_count=16, max_size=30)[0],
        lambda: make_sparse_game(10, 2000, weight=0.0)[0],
        lambda: make_sparse_game(1, 2000, weight=1.0)[0],
    ],
)
def test_large_games_solve(build_game):
    solve_and_verify(build_game())


def test_large_map_without_jacobian_solves():
    target = np.sin(np.arange(3000))
    game = omo.MapGame(lambda x: x**3 + x + np.roll(x, 1) / 2 - target, {"all": omo.Orthant(3000)})
    solve_and_verify(game)
    with pytest.raises(omo.InputError, match="needs a jacobian"):
        omo.solve(game, method="cvxpy")


def test_factor_sparse_solves_clustered_system():
    rng = np.random.default_rng(0)
    clusters = sparse.block_diag([sparse.coo_array(rng.normal(size=(80, 80))) for _ in range(20)])
    links = sparse.random_array((1600, 1600), density=2e-5, rng=rng)
    matrix = sparse.csr_array(clusters - clusters.T + links + 2 * sparse.eye_array(1600))
    rhs = rng.normal(size=1600)
    assert_allclose(matrix @ factor_sparse(matrix)(rhs), rhs, atol=1e-9)


@METHODS
def test_shared_constraints_match_convex_set_formulation(method):
    rng, game = np.random.default_rng(0), classics.harker_pang(6)
    rows = np.tile(rng.random((2, 6)), (2, 1))  # each twice, so that prices are not unique
    lagrangian_solution = solve_and_verify(
        omo.with_shared_constraints(game, rows, [2, 3, 2, 3]), method
    )
    joint = {"all": omo.ConvexSet(6, lambda x: [x >= 0, rows[:2] @ x <= [2, 3]])}
    assert lagrangian_solution[6:].max() > 1
    assert_allclose(
        lagrangian_solution[:6],
        solve_and_verify(omo.AffineGame(game.matrix, game.offset, joint)),
        atol=1e-8,
    )


@pytest.mark.parametrize("method", ["auto", "newton", "cvxpy"])
@pytest.mark.parametrize(
    "build_game",
    [
        lambda: make_orthant_game([[0]], [-1]),
        lambda: make_orthant_game([[0, 1], [-1, 0]], [-1, -1]),
        lambda: make_orthant_game([[1, -1], [-1, 1]], [-1, 0.999]),
        lambda: make_orthant_game(sparse.diags_array(1.0 * np.arange(500)), -np.ones(500)),
        lambda: omo.AffineGame(np.zeros((2, 2)), [1, 1], {"only": omo.Box([0, -np.inf], 1)}),
        lambda: omo.MapGame(lambda x: np.arctan(x) - 2, {"only": omo.Orthant(2)}),
    ],
)
def test_unbounded_game_raises_no_solution_error(build_game, method):
    with pytest.raises(omo.NoSolutionError, match=r"no equilibrium.*'only'"):
        omo.solve(build_game(), method=method)


@METHODS
@pytest.mark.parametrize("build_game", [classics.linear_cournot, classics.five_firm_cournot])
def test_infeasible_shared_constraints_raise_no_solution_error(build_game, method):
    game = build_game()
    total = np.ones(game.space.dimension)
    with pytest.raises(omo.NoSolutionError, match="infeasible"):
        omo.solve(omo.with_shared_constraints(game, [total, -total], [20, -21]), method=method)


@pytest.mark.parametrize(
    ("game", "expected"),
    [
        (make_orthant_game([[1e-15, 0], [0, 1]], [-1, -1]), [1e15, 1]),
        (omo.AffineGame([[0]], [-1], {"a": omo.Box(0, 1e15)}), [1e15]),
        (omo.AffineGame([[0]], [-1], {"a": omo.Box(0, 1, start=1e-25)}), [1]),
        (omo.MapGame(lambda x: np.log1p(x) - 40, {"a": omo.Orthant(1)}), [np.exp(40)]),
        (omo.MapGame(lambda x: np.exp(x) - 1e5, {"a": omo.Orthant(1)}), [np.log(1e5)]),
        (omo.MapGame(lambda x: np.log(x) + 20, {"a": omo.Orthant(1)}), [np.exp(-20)]),
        (omo.MapGame(lambda x: np.sqrt(x) - 3, {"a": omo.Orthant(1)}), [9]),
    ],
)
def test_distant_or_steep_equilibrium_is_found(game, expected):
    assert_allclose(omo.solve(game).x, expected, rtol=1e-8)


def test_discontinuous_map_raises_accuracy_error():
    game = omo.MapGame(lambda x: np.where(x > 1, 1.0, -1.0), {"a": omo.Box(0, 3)})
    with pytest.raises(omo.AccuracyError, match="discontinuous") as error_info:
        omo.solve(game)
    assert error_info.value.best.residual == compute_residual(game, error_info.value.best.x) > 0.5


def test_gap_below_rounding_raises_accuracy_error():
    with pytest.raises(omo.AccuracyError, match="below rounding"):
        omo.solve(classics.harker_pang(), gap=1e-20)


def test_nonunique_equilibrium_is_near_start():
    line = make_orthant_game([[1, 1], [1, 1]], [-4, -4])
    assert_allclose(solve_and_verify(line, start=[3.2, 1.2]), [3, 1], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "simplex"}, "method must be"),
        ({"objective": "system"}, "road networks only"),
        ({"gap": 0}, "gap must be a positive number"),
        ({"start": [1, 2]}, "start must be 10 numbers"),
    ],
)
def test_invalid_arguments_raise_input_error(options, message):
    with pytest.raises(omo.InputError, match=message):
        omo.solve(classics.harker_pang(), **options)


def test_nonfinite_map_raises_input_error():
    with pytest.raises(omo.InputError, match="not finite"):
        omo.solve(omo.MapGame(lambda x: x * np.nan, {"a": omo.Box(0, 1)}))


def test_overridden_road_costs_determine_reported_gap():
    class CoupledGame(omo.RoadGame):
        def __call__(self, x):
            return super().__call__(x) + 3 * np.roll(x, 1)

    game = CoupledGame(omo.load("braess").network)
    try:
        result = omo.solve(game)
    except omo.AccuracyError as error:
        result = error.best
    expected = omo.relative_gap(game.network, result.x, game(result.x))
    assert result.residual == pytest.approx(expected, abs=1e-12)
    assert result.reached == (expected <= 1e-8)


@pytest.mark.parametrize("scenario", ["dafermos", "braess"])
def test_command_and_report_share_summary(run_cli, scenario):
    printed = json.loads(run_cli("solve", scenario, "--json").out)
    del printed["seconds"]
    assert printed == omo.report(omo.solve(omo.load(scenario))).summary

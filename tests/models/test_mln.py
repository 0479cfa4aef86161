import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.derivatives import compute_map_from_payoffs, compute_min_eigenvalue

from omo_agents._support.errors import InputError
from omo_agents.models import mln

DEFAULT_PARAMETERS = {
    "production_cost": 1,
    "demand_intercept": 100,
    "demand_slopes": np.eye(2),
    "quality_slope": 1,
    "transport_quadratic": 1,
    "transport_linear": 1,
    "opportunity_cost": 1,
}


def assert_matches_reference(game, record):
    solution = record["solution"]
    x = game.from_model_order(
        solution["volume_Q"] + solution["quality_q"] + solution["transport_price_pi"]
    )
    assert game.error(x) < 1e-10
    assert_allclose(
        game.parameters.demand_slopes.toarray(), record["data"]["demand_slope_matrix_D"]
    )
    min_eigenvalue = compute_min_eigenvalue(game.matrix.toarray())
    assert min_eigenvalue == pytest.approx(record["min_eigenvalue_of_symmetric_part"], abs=1e-9)
    tables = game.tables(x)
    assert_allclose(
        tables["providers"].profit, solution["utilities_service_then_network"], atol=1e-9
    )
    assert_allclose(tables["routes"].demand_price, solution["demand_price_rho"])
    assert_allclose(tables["routes"].volume, solution["volume_Q"])


@pytest.mark.parametrize("number", [1, 2])
def test_example_matches_reference(external_data_directory, number):
    record = json.loads(
        (external_data_directory / f"markets/mln_example_{number}.json").read_text()
    )
    assert_matches_reference(mln.example(number), record)


@pytest.mark.parametrize("name", ["paper", "monotone"])
def test_pool_and_average_match_reference(external_data_directory, name):
    record = json.loads((external_data_directory / f"markets/mln_pool_{name}.json").read_text())
    pool = getattr(mln, f"{name}_pool")()
    for game, network in zip(pool, record["networks"], strict=True):
        assert_matches_reference(game, network)
    mean = mln.average(pool)
    assert mean.error(mean.from_model_order(record["equilibrium_of_uniform_average"])) < 1e-10


def test_monotone_seeds_are_first_ten():
    min_eigenvalue = [
        compute_min_eigenvalue(mln.paper_network(seed).matrix.toarray()) for seed in range(18)
    ]
    assert tuple(np.flatnonzero(np.array(min_eigenvalue) > 0)) == mln.MONOTONE_SEEDS
    assert min_eigenvalue[6] == pytest.approx(-2.109, abs=1e-3)


def test_utilities_match_profit_formulas_and_map():
    rng = np.random.default_rng(0)
    routes = np.array([(1, 0, 2), (0, 1, 0), (1, 1, 1), (0, 0, 0), (1, 1, 0)])
    parameters = {name: rng.uniform(0, 2, 5) for name in DEFAULT_PARAMETERS}
    parameters |= {
        "production_cost": np.array([0.5, 2]),
        "demand_slopes": rng.uniform(0, 2, (5, 5)),
    }
    game = mln.MachineLearningNetwork(2, 2, 3, routes=routes, **parameters)
    volume, quality, toll = state = rng.uniform(0, 9, (3, 5))
    x = game.from_model_order(state.ravel())

    price = parameters["demand_intercept"] - parameters["demand_slopes"] @ volume
    price += parameters["quality_slope"] * quality
    total = np.bincount(routes[:, 0], volume)
    service = np.bincount(routes[:, 0], (price - toll) * volume)
    service -= parameters["production_cost"] * total**2 + total
    network_profit = toll * volume - parameters["opportunity_cost"] * toll**2
    network_profit += (
        parameters["transport_linear"] * quality - parameters["transport_quadratic"] * quality**2
    )
    assert_allclose(game.utilities(x), [*service, *np.bincount(routes[:, 1], network_profit)])
    assert_allclose(game(x), compute_map_from_payoffs(game, x), atol=1e-6)
    assert_allclose(game.to_model_order(x), state.ravel())
    assert_allclose(game.by_player(x)["service_0"], volume[[1, 3]])


@pytest.mark.parametrize("sizes", [(1, 1, 1), (1, 1, 2), (1, 3, 4), (4, 3, 2), (9, 1, 1)])
def test_random_network_has_valid_monotonicity_proof(sizes):
    for seed in range(5):
        game = mln.random_network(*sizes, seed=seed)
        assert game.monotonicity_proof
        assert compute_min_eigenvalue(game.matrix.toarray()) > 0


def test_monotonicity_proof_is_sound():
    rng = np.random.default_rng(1)
    claims = []
    for _ in range(150):
        parameters = {
            "demand_slopes": rng.uniform(0, 1, (2, 2)),
            "transport_quadratic": rng.choice([0, 0.2, 1]),
            "quality_slope": rng.choice([0, 1]),
        }
        game = mln.MachineLearningNetwork(
            2, 1, 1, **DEFAULT_PARAMETERS | parameters | {"production_cost": 0}
        )
        claims.append(game.monotonicity_proof is not None)
        assert not claims[-1] or compute_min_eigenvalue(game.matrix.toarray()) > -1e-12
    assert 20 < sum(claims) < 130


def test_large_network_storage_is_linear():
    game = mln.random_network(2, 100, 167)
    assert game.space.dimension > 100_000
    assert len(game.matrix.rows[2]) < 4 * game.space.dimension


def test_average_has_mean_map():
    pool = [mln.random_network(seed=seed) for seed in range(3)]
    x = np.random.default_rng(0).uniform(0, 9, 36)
    assert_allclose(mln.average(pool)(x), np.mean([game(x) for game in pool], axis=0))
    with pytest.raises(InputError, match="parameters alone"):
        mln.average([pool[0], mln.random_network(2, 3, 2)])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"quality_slope": [1, -1]}, "quality_slope must be zero or more, but entry 1"),
        ({"demand_intercept": [1, 2, 3]}, "demand_intercept must be 2 numbers"),
        ({"demand_slopes": np.eye(3)}, "must be 2 × 2"),
        ({"demand_slopes": -np.eye(2)}, "how far a price falls"),
        ({"routes": [(0, 0, 0), (0, 0, 0)]}, "appears 2 times among the routes"),
        ({"routes": [(0, 0, 0), (2, 0, 0)]}, "from 0 to below"),
        ({"routes": [(0, 0, 0)]}, "'b' has no route"),
    ],
)
def test_invalid_parameter_raises_input_error(overrides, message):
    with pytest.raises(InputError, match=message):
        mln.MachineLearningNetwork(["a", "b"], 1, 1, **DEFAULT_PARAMETERS | overrides)

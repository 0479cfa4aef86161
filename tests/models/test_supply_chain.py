import json
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.derivatives import compute_map_from_payoffs, compute_min_eigenvalue

from omo_agents._support.errors import InputError
from omo_agents.models import supply_chain
from omo_agents.models.supply_chain import Link, SupplyChain

FIRMS, MARKETS = ["ash", "birch", "cedar"], ["east", "west"]
QUADRATIC_PARAMETERS = ("flow_cost", "frequency_cost", "flow_emissions", "frequency_emissions")
DEFAULT_PARAMETERS = {
    "demand_intercept": 100,
    "demand_slopes": [[1]],
    "capacity": 10,
    "flow_cost": (1, 1),
    "frequency_cost": (1, 1),
}


def assert_matches_reference(game, record):
    solution = record["solution"]
    x = game.from_model_order(
        solution["path_flow_x"] + solution["frequency_gamma"] + solution["multiplier_lambda"]
    )
    assert game.error(x) < 1e-9
    assert game.error(game.from_path_flows(solution["path_flow_x"])) < 1e-9
    tables = game.tables(x)
    assert_allclose(tables["links"].flow, solution["link_flow_f"], atol=1e-9)
    assert_allclose(tables["markets"].demand, np.ravel(solution["demand_d"]))
    assert_allclose(tables["markets"].price, np.ravel(solution["demand_price_rho"]))
    for column in ("profit", "emissions", "utility"):
        assert_allclose(tables["firms"][column], solution[column])


@pytest.mark.parametrize("number", [1, 2])
def test_example_matches_reference(external_data_directory, number):
    record = json.loads(
        (external_data_directory / f"markets/supply_chain_example_{number}.json").read_text()
    )
    assert_matches_reference(supply_chain.example(number), record)


def test_pool_and_average_match_reference(external_data_directory):
    record = json.loads(
        (external_data_directory / "markets/supply_chain_pool_paper.json").read_text()
    )
    pool = supply_chain.paper_pool()
    for game, network in zip(pool, record["networks"], strict=True):
        assert_matches_reference(game, network)
    mean = supply_chain.average(pool)
    assert mean.error(mean.from_model_order(record["equilibrium_of_uniform_average"])) < 1e-9


def sample_links(rng):
    """Parallel links, shortcuts and direct shipping, in no order. `cedar` sells in one market."""
    links = []
    for firm in FIRMS:
        nodes = [firm, "a", "b", "c", "east", "west"][: 5 if firm == "cedar" else 6]
        links += [Link(firm, *ends) for ends in pairwise(nodes[:5])]
        for extra in range(5):
            start = rng.integers(4)
            end = rng.integers(start + 1, len(nodes))
            links.append(Link(firm, nodes[start], nodes[end], f"mode_{extra}"))
    return [links[index] for index in rng.permutation(len(links))]


def sample_parameters(rng, count):
    return {name: rng.uniform(0, 2, (count, 2)) for name in QUADRATIC_PARAMETERS} | {
        "emission_weight": rng.uniform(0, 3, 3) * [1, 0, 1],
        "demand_intercept": rng.uniform(50, 90, 6),
        "demand_slopes": rng.uniform(0, 1, (6, 6)),
        "capacity": rng.uniform(1, 9, count),
    }


def enumerate_paths(node, firm, links):
    if node in MARKETS:
        return [[]]
    successors = [(a, link.end) for a, link in enumerate(links) if link[:2] == (firm, node)]
    return [[a, *rest] for a, end in successors for rest in enumerate_paths(end, firm, links)]


@pytest.mark.parametrize("seed", range(6))
def test_random_topology_matches_dense_construction(seed):
    rng = np.random.default_rng(seed)
    links = sample_links(rng)
    parameters = sample_parameters(rng, len(links))
    game = SupplyChain(FIRMS, MARKETS, links, **parameters)

    paths = [path for firm in FIRMS for path in enumerate_paths(firm, firm, links)]
    link_incidence, sales_incidence = np.zeros((len(links), len(paths))), np.zeros((6, len(paths)))
    for p, path in enumerate(paths):
        last = links[path[-1]]
        link_incidence[path, p] = sales_incidence[
            2 * FIRMS.index(last.firm) + MARKETS.index(last.end), p
        ] = 1
    ownership = np.array([[link.firm == firm for link in links] for firm in FIRMS])
    flow, (frequencies, price) = rng.uniform(0, 3, len(paths)), rng.uniform(0, 3, (2, len(links)))
    load, sales = link_incidence @ flow, sales_incidence @ flow
    cost, frequency_cost_total, flow_emissions_total, frequency_emissions_total = (
        ownership @ (parameters[name][:, 0] * v**2 + parameters[name][:, 1] * v)
        for name, v in zip(
            QUADRATIC_PARAMETERS, (load, frequencies, load, frequencies), strict=True
        )
    )
    revenue = (parameters["demand_intercept"] - parameters["demand_slopes"] @ sales) * sales
    profit = revenue.reshape(3, 2).sum(axis=1) - cost - frequency_cost_total
    utility = profit - parameters["emission_weight"] * (
        flow_emissions_total + frequency_emissions_total
    )

    x = game.from_model_order([*flow, *frequencies, *price])
    assert_allclose(game.compute_link_flows(x), load)
    assert_allclose(game.utilities(x), utility)
    assert_allclose(game.tables(x)["firms"].profit, profit)
    lagrangian = utility + ownership @ (price * (parameters["capacity"] * frequencies - load))
    assert_allclose(game.compute_lagrangians(x), lagrangian)
    assert_allclose(game(x), compute_map_from_payoffs(game, x), atol=1e-4)


def test_average_with_unequal_emission_weights_has_mean_map():
    rng = np.random.default_rng(0)
    links = sample_links(rng)
    pool = [SupplyChain(FIRMS, MARKETS, links, **sample_parameters(rng, 27)) for _ in range(3)]
    x = rng.uniform(0, 3, pool[0].space.dimension)
    assert_allclose(supply_chain.average(pool)(x), np.mean([game(x) for game in pool], axis=0))


def test_from_path_flows_makes_other_variables_stationary():
    game = supply_chain.random_network(2, 3, 2, 2)
    flows = np.random.default_rng(0).uniform(0, 9, len(game.flow_index))
    x = game.from_path_flows(flows)
    assert_allclose(x[game.flow_index], flows)
    assert_allclose(np.delete(game(x), game.flow_index), 0, atol=1e-12)


@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (2, 3, 2, 3), (7, 1, 2, 2)])
def test_random_network_has_valid_monotonicity_proof(sizes):
    for seed in range(3):
        game = supply_chain.random_network(*sizes, seed=seed)
        assert game.monotonicity_proof
        assert compute_min_eigenvalue(game.matrix.toarray()) > -1e-10


def test_large_cross_slopes_have_no_monotonicity_proof():
    links = [("a", "a", "town"), ("b", "b", "town")]
    game = SupplyChain(
        ["a", "b"], ["town"], links, **DEFAULT_PARAMETERS | {"demand_slopes": [[1, 9], [9, 1]]}
    )
    assert compute_min_eigenvalue(game.matrix.toarray()) < -1
    assert game.monotonicity_proof is None


def test_large_chain_storage_is_linear():
    game = supply_chain.random_network(20, 10, 10, 40)
    assert game.space.dimension > 100_000
    assert len(game.matrix.rows[2]) < 20 * game.space.dimension


def test_path_table_includes_link_names():
    links = [("a", "a", "mill"), ("a", "mill", "town", "rail"), ("a", "a", "town", "air")]
    game = SupplyChain(["a"], ["town"], links, **DEFAULT_PARAMETERS)
    paths = game.tables(game.space.centre)["paths"]
    assert list(paths.path) == ["a → mill → town (rail)", "a → town (air)"]


def make_parallel_links(stage_count, mode_count):
    nodes = ["a", *map(str, range(stage_count - 1)), "town"]
    return [(*ends, str(mode)) for ends in pairwise(nodes) for mode in range(mode_count)]


@pytest.mark.parametrize(
    ("links", "message"),
    [
        ([("a", "mill"), ("mil", "town")], "nothing leads to the link of 'a' from 'mil'"),
        ([("a", "twon")], "to 'twon' leads nowhere"),
        ([("a", "x"), ("x", "y"), ("y", "x"), ("y", "town")], "form a cycle"),
        ([("a", "town"), ("town", "x")], "leaves a market"),
        ([("a", "town"), ("a", "town")], "parallel links need different names"),
        ([], "'a' has no link"),
        (make_parallel_links(20, 2), "more than 1,000,000 paths"),
        (make_parallel_links(2000, 3), "more than 1,000,000 paths"),
    ],
)
def test_invalid_links_raise_input_error(links, message):
    with pytest.raises(InputError, match=message):
        SupplyChain(["a"], ["town"], [("a", *link) for link in links], **DEFAULT_PARAMETERS)


def test_invalid_parameter_raises_input_error():
    for overrides in ({"capacity": 0}, {"flow_cost": 1}, {"frequency_cost": (1, -1)}):
        with pytest.raises(InputError, match=f"{next(iter(overrides))} must be"):
            SupplyChain(["a"], ["town"], [("a", "a", "town")], **DEFAULT_PARAMETERS | overrides)
    with pytest.raises(InputError, match="the limit is 1,000,000"):
        supply_chain.random_network(1000, 1000, 1000)


def test_path_slope_limit_raises_input_error():
    firms = [f"firm_{index}" for index in range(100)]
    links = [
        (f, f if a == "a" else a, *rest) for f in firms for a, *rest in make_parallel_links(12, 2)
    ]
    with pytest.raises(InputError, match="fewer cross slopes"):
        SupplyChain(
            firms, ["town"], links, **DEFAULT_PARAMETERS | {"demand_slopes": np.ones((100, 100))}
        )

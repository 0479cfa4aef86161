import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.random_roads import (
    compute_dijkstra_gap,
    compute_flow_imbalance,
    make_grid_network,
    make_random_network,
    make_two_way_network,
)

from omo_agents._support.errors import AccuracyError, InputError
from omo_agents._support.threads import set_threads
from omo_agents.equilibrium.assignment import wardrop
from omo_agents.equilibrium.assignment.beckmann import solve_beckmann_flows
from omo_agents.equilibrium.assignment.wardrop import (
    marginal_cost_tolls,
    price_of_anarchy,
    solve_network,
)
from omo_agents.roads.costs import LinkCosts
from omo_agents.roads.network import Network
from omo_agents.roads.readers import read_network

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def make_parallel_network(costs, demand=1.0):
    return Network(["a", "b"], [0] * len(costs), [1] * len(costs), costs, [0], [1], [demand])


def make_braess_network():
    costs = LinkCosts.polynomial([[0, 10], [50, 1], [50, 1], [0, 10], [10, 1]])
    return Network(list("suvt"), [0, 0, 1, 2, 1], [1, 2, 3, 3, 2], costs, [0], [3], [6])


def check_equilibrium(result, gap):
    """SciPy confirms the gap, and the routes are loop-free walks that add up to the flows."""
    network, (pair, starts, links, flow) = result.network, result.routes
    assert result.gap <= gap
    if result.total_cost > 0:
        assert compute_dijkstra_gap(network, result.x) == pytest.approx(result.gap, abs=1e-13)
    assert_allclose(np.bincount(pair, flow), network.demand, rtol=1e-12)
    loads = np.bincount(links, np.repeat(flow, np.diff(starts)), len(result.x))
    assert_allclose(loads, result.x, rtol=1e-12)
    assert flow.min() > 0 and network.open_links[links].all()
    tail, head = network.tail[links], network.head[links]
    assert_array_equal(tail[starts[:-1]], network.origin[pair])
    assert_array_equal(head[starts[1:] - 1], network.destination[pair])
    inner = np.setdiff1d(np.arange(len(links)), starts)
    assert_array_equal(tail[inner], head[inner - 1])
    assert not network.closed[tail[inner]].any()
    route = np.repeat(np.arange(len(pair)), np.diff(starts)) * len(network.nodes)
    assert len(np.unique(np.r_[route + tail, (route + head)[starts[1:] - 1]])) == len(links) + len(
        pair
    )


def test_braess():
    equilibrium, best = (
        solve_network(make_braess_network(), 1e-13, kind) for kind in ("user", "system")
    )
    assert_allclose(equilibrium.x, [4, 2, 2, 4, 2])
    assert_allclose(best.x, [3, 3, 3, 3, 0], atol=1e-10)
    assert best.objective == pytest.approx(6 * 83) == best.total_cost
    assert price_of_anarchy(make_braess_network()) == pytest.approx(92 / 83)


@pytest.mark.parametrize("power", [0.5, 1, 4, 16.83])
def test_pigou(power):
    costs = LinkCosts.custom(lambda x: np.array([1, x[1] ** power]), 2)
    expected = 1 / (1 - power * (power + 1) ** -(1 + 1 / power))
    assert price_of_anarchy(make_parallel_network(costs)) == pytest.approx(expected, rel=1e-8)


def test_solve_background_flow_adds_congestion():
    costs = LinkCosts.polynomial([[0, 1], [0, 1]], background=[2, 0])
    assert_allclose(solve_network(make_parallel_network(costs, 10), 1e-13).x, [4, 6])
    assert_allclose(solve_network(make_parallel_network(costs, 10), 1e-13, "system").x, [4.5, 5.5])


def test_marginal_cost_tolls_induce_system_optimum():
    network = make_grid_network(6, 8, 4.0)
    tolled = network.with_costs(network.costs.plus(marginal_cost_tolls(network, 1e-13)))
    best = solve_network(network, 1e-13, "system")
    assert_allclose(solve_network(tolled, 1e-13).x, best.x, atol=1e-4)
    assert best.total_cost < 0.999 * solve_network(network).total_cost


def test_random_networks():
    for seed in range(200):
        check_equilibrium(solve_network(make_random_network(seed), 1e-12), 1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_cvxpy_finds_the_same_objective(seed):
    network = make_random_network(seed, max_node_count=14)
    result = solve_network(network, 1e-12)
    cvxpy_flow = solve_beckmann_flows(network)[1].sum(axis=1)
    assert network.costs.compute_integral(cvxpy_flow).sum() == pytest.approx(
        result.objective, rel=1e-6, abs=1e-6
    )
    check_equilibrium(solve_network(network, 1e-11, method="cvxpy"), 1e-11)


def test_cvxpy_alone_solves_braess():
    result = solve_network(make_braess_network(), 1e-4, "system", "cvxpy")
    assert (result.method, result.iterations) == ("cvxpy", 0)
    assert_allclose(result.x, [3, 3, 3, 3, 0], atol=1e-3)


def compute_conical_cost(flow):
    return 2 + np.sqrt(16 * (1 - flow / 10) ** 2 + (7 / 6) ** 2) - 4 * (1 - flow / 10) - 7 / 6


def compute_piecewise_linear_cost(flow):
    return np.interp(flow, [0, 5, 10, 11, 1000], [1, 1, 2, 6, 50])


@pytest.mark.parametrize(
    "cost",
    [
        compute_conical_cost,
        compute_piecewise_linear_cost,
        lambda x: np.exp(x / 8),
        lambda x: 1 + np.log1p(x),
    ],
)
def test_custom_costs(cost):
    network = make_grid_network(6, 8, 4.0)
    custom = network.with_costs(LinkCosts.custom(cost, len(network.tail)))
    check_equilibrium(solve_network(custom, 1e-10), 1e-10)


@pytest.mark.parametrize(
    ("demand", "power"), [(1e-9, 4), (30, 4), (1e9, 4), (1e4, 16.83), (9, 0.1)]
)
def test_solve_grid_extreme_demands(demand, power):
    check_equilibrium(solve_network(make_grid_network(7, 10, demand, power=power), 1e-10), 1e-10)


@pytest.mark.parametrize("closed_hub", [False, True])
def test_solve_star_graph(closed_hub):
    leaves, hub = np.arange(1, 100_001), np.zeros(100_000, int)
    ends = (np.r_[hub, leaves], np.r_[leaves, hub]) if closed_hub else (leaves, np.roll(leaves, 1))
    network = make_two_way_network(hub, leaves, *ends, closed=[0] if closed_hub else leaves)
    assert_array_equal(solve_network(network, 1e-12).x, 1)


def test_solve_chain_of_parallel_links():
    links = np.tile(np.arange(50_000), 2)
    costs = LinkCosts.polynomial(np.repeat([[1, 1], [1, 2]], 50_000, axis=0))
    network = Network(np.arange(50_001), links, links + 1, costs, [0], [50_000], [3])
    assert_allclose(solve_network(network, 1e-10).x, np.repeat([2, 1], 50_000), rtol=1e-6)


def test_solve_zero_costs_has_zero_gap():
    result = solve_network(
        make_parallel_network(LinkCosts.polynomial([[0, 0, 0, 1], [0, 0, 0, 0]]))
    )
    assert (result.gap, result.total_cost) == (0, 0)


@pytest.mark.parametrize(
    ("name", "factors", "objective"),
    [
        ("SiouxFalls", (0, 0), 4231335.28710744),
        ("Anaheim", (0, 0), 1286032.17109603),
        ("Winnipeg", (0, 0), 827911.49462996),
        ("Chicago-Sketch", (0.02, 0.04), 17313018.73874779),
        ("Berlin-Center", (0, 0), 20817213.19861),
    ],
)
def test_best_known_objectives(external_data_directory, name, factors, objective):
    network = read_network(
        external_data_directory / "tntp" / name, toll_factor=factors[0], distance_factor=factors[1]
    )
    result = solve_network(network, 1e-12)
    assert result.objective == pytest.approx(objective, rel=1e-11)
    assert compute_flow_imbalance(network, result.x) < 1e-13


def test_solve_thread_counts_are_bit_identical():
    network, flows = make_grid_network(24, 200, 0.01), []
    try:
        for count in 1, 2, 5:
            set_threads(count)
            flows.append(solve_network(network, 1e-3).x)
    finally:
        set_threads(None)
    assert_array_equal(flows[1:], [flows[0]] * 2)


def test_warm_start_saves_iterations_and_preserves_source():
    network = make_grid_network(10, 20, 1.0)
    first = solve_network(network)
    assert solve_network(network, start=first).iterations == 0
    for changed in (
        network.with_demand(1.01 * network.demand),
        network.with_costs(network.costs.with_capacity(0.99)),
    ):
        warm = solve_network(changed, start=first)
        check_equilibrium(warm, 1e-8)
        assert warm.iterations < solve_network(changed).iterations
    check_equilibrium(first, 1e-8)


def test_warm_start_supports_changed_pairs_and_closures():
    for seed in range(60):
        network, rng = make_random_network(seed), np.random.default_rng(seed)
        is_kept = (rng.random(len(network.demand)) < 0.3) | (network.origin == network.origin[0])
        subset = replace(network.with_demand(network.demand * is_kept), costs=network.costs.plus(1))
        first = pickle.loads(pickle.dumps(solve_network(subset)))
        check_equilibrium(solve_network(network, 1e-10, start=first), 1e-10)
    city = make_grid_network(8, 12, 1.0)
    first = solve_network(city)
    with_closure = city.with_costs(city.costs.plus(np.where(first.x == first.x.max(), np.inf, 0)))
    check_equilibrium(second := solve_network(with_closure, start=first), 1e-8)
    check_equilibrium(solve_network(city, start=second), 1e-8)


def test_tables_keep_labels_and_order():
    costs = LinkCosts.polynomial([[1, 1], [np.inf, 0], [0, 0], [2, 1]])
    nodes, ids = ["Süd", "a b", "007"], ["x", "closed", "y\nz", "w"]
    network = Network(
        nodes, [0, 0, 1, 0], [1, 2, 2, 1], costs, [1, 0], [2, 2], [5, 3], link_ids=ids
    )
    tables = solve_network(network, 1e-13).tables()
    assert list(tables["links"])[:5] == ["from", "to", "flow", "cost", "link_id"]
    assert_allclose(tables["links"][["flow", "cost"]], [[2, 3], [0, np.inf], [8, 0], [1, 3]])
    assert tables["od"].to_numpy().tolist() == [["a b", "007", 5, 0], ["Süd", "007", 3, 3]]
    assert tables["routes"].round(9).to_numpy().tolist() == [
        ["a b", "007", 5, 0, "a b > 007", "y\nz"],
        ["Süd", "007", 2, 3, "Süd > a b > 007", "x > y\nz"],
        ["Süd", "007", 1, 3, "Süd > a b > 007", "w > y\nz"],
    ]
    optimum = solve_network(make_braess_network(), 1e-13, "system").od_table()
    assert_allclose(optimum[["cost", "mean_cost"]], [[70, 83]])


def test_solve_iteration_limit_raises_with_best_result():
    network, reports = make_grid_network(8, 12, 3.0), []
    with pytest.raises(AccuracyError, match="after 2 iterations; raise max_iterations") as caught:
        solve_network(network, max_iterations=2, progress=lambda *report: reports.append(report))
    check_equilibrium(caught.value.best, np.inf)
    assert len(reports) == 2 and reports[-1] == (2, caught.value.best.gap)


def test_solve_stall_raises():
    # This cost jumps past the other link's, so no flow balances the two.
    jump = LinkCosts.custom(lambda x: np.array([2, 1 + 2 * (x[1] > 0.5)]), 2)
    with pytest.raises(AccuracyError, match="stopped falling"):
        solve_network(make_parallel_network(jump))


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        (make_braess_network(), {"gap": 0}, "gap must be a positive number"),
        (make_braess_network(), {"objective": "social"}, 'objective must be "user" or "system"'),
        (make_braess_network(), {"method": "msa"}, 'method must be "auto" or "cvxpy"'),
        (make_braess_network(), {"start": np.ones(5)}, "start must be a result"),
        (make_grid_network(20, 40, 1.0), {"method": "cvxpy"}, "CVXPY is for small networks"),
        (
            make_parallel_network(LinkCosts.custom(np.exp, 2)),
            {"method": "cvxpy"},
            "custom link costs",
        ),
        (
            make_parallel_network(LinkCosts.bpr([1, 2], 1, power=400), 100),
            {},
            "from a to b costs inf",
        ),
    ],
)
def test_solve_invalid_arguments_raise(network, options, message):
    with pytest.raises(InputError, match=message):
        solve_network(network, **options)


def test_warm_start_different_links_raises():
    with pytest.raises(InputError, match="other links"):
        solve_network(make_grid_network(3, 2, 1.0), start=solve_network(make_braess_network()))


@pytest.mark.parametrize("iteration_count", [1, 2, 3])
def test_unconverged_routes_have_no_loops(iteration_count):
    for seed in range(60):
        try:
            result = solve_network(make_random_network(seed), max_iterations=iteration_count)
        except AccuracyError as error:
            result = error.best
        check_equilibrium(result, np.inf)


def test_warm_start_with_one_more_pair_saves_iterations():
    network = make_grid_network(10, 20, 1.0)
    is_kept = np.arange(len(network.demand)) > 0
    warm = solve_network(network, start=solve_network(network.with_demand(1.0 * is_kept)))
    check_equilibrium(warm, 1e-8)
    assert warm.iterations < solve_network(network).iterations


def test_segment_pairs_span_the_response_to_a_toll():
    network = make_grid_network(6, 8, 4.0)
    network = network.with_costs(network.costs.plus(np.random.default_rng(0).random(120)))
    result = solve_network(network, 1e-14)
    toll = 1e-6 * (np.arange(120) == result.x.argmax())
    change = solve_network(network.with_costs(network.costs.plus(toll)), 1e-14).x - result.x
    basis = result.segment_pairs.toarray()
    hessian = basis.T * network.costs.compute_derivative(result.x) @ basis
    predicted = -basis @ np.linalg.lstsq(hessian, basis.T @ toll, rcond=1e-10)[0]
    assert abs(change).max() > 1e-7
    assert_allclose(predicted, change, atol=1e-3 * abs(change).max())


def test_large_route_table_is_written_only_on_request(run_cli, monkeypatch, tmp_path):
    monkeypatch.setattr(wardrop, "MAX_ROUTE_TABLE_PAIRS", 0)
    assert "--route-table" in run_cli("solve", "braess", "--out", "default").err
    assert not (tmp_path / "default" / "routes.csv").exists()
    assert run_cli("solve", "braess", "--out", "full", "--route-table").status == 0
    assert len((tmp_path / "full" / "routes.csv").read_text().splitlines()) == 4

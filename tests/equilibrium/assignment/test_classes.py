import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.random_roads import compute_dijkstra_costs, make_grid_network, make_random_network

from omo_agents._support.errors import InputError
from omo_agents.equilibrium.assignment.wardrop import solve_network
from omo_agents.roads.classes import TrafficClass
from omo_agents.roads.costs import LinkCosts
from omo_agents.roads.hierarchy.shortest import relative_gap
from omo_agents.roads.network import Network


def check_class_equilibrium(result, gap):
    """Check the gap with SciPy, and that each class's routes sum to its flows and demand."""
    network = result.network
    flows = result.x.reshape(len(network.class_networks), -1)
    total_cost = shortest_cost = 0
    for part, flow, routes in zip(network.class_networks, flows, result.class_routes, strict=True):
        cost = part.costs(flows.sum(axis=0))
        total_cost += flow @ cost
        shortest_cost += compute_dijkstra_costs(part, cost) @ part.demand
        assert not flow[~part.open_links].any()
        assert_allclose(np.bincount(routes.pair, routes.flow), part.demand, rtol=1e-12)
        link_flows = routes.flow.repeat(np.diff(routes.starts))
        assert_allclose(np.bincount(routes.links, link_flows, len(flow)), flow, rtol=1e-11)
    assert total_cost - shortest_cost <= (gap + 1e-13) * shortest_cost
    assert relative_gap(network, result.x) == pytest.approx(result.gap, abs=1e-13)


def test_solve_classes_matches_closed_form():
    # Both links cost 1 + flow. Cars pay 1 and trucks pay 3 more on the first.
    costs = LinkCosts.polynomial([[1, 1], [1, 1]])
    network = Network(["a", "b"], [0, 0], [1, 1], costs, [0], [1], [1]).with_classes(
        [
            TrafficClass("car", [9], tolls=[1, 0], toll_factor=1),
            TrafficClass("truck", [1], pce=2, tolls=[1, 0], toll_factor=3),
        ]
    )
    result = solve_network(network, 1e-13)
    assert_allclose(network.compute_class_flows(result.x), [[5, 4], [0, 1]], atol=1e-9)
    assert result.total_cost == pytest.approx(70)
    assert result.objective == pytest.approx(5 + 12.5 + 6 + 18 + 5)


def test_solve_classes_random_networks():
    for seed in range(40):
        network, rng = make_random_network(seed), np.random.default_rng(seed)
        classes = [
            TrafficClass(
                f"class_{index}",
                network.demand * rng.uniform(0.1, 1, len(network.demand)),
                pce=1 + index,
                tolls=rng.random(len(network.tail)),
                toll_factor=0.05 * index,
            )
            for index in range(3)
        ]
        check_class_equilibrium(solve_network(network.with_classes(classes), 1e-11), 1e-11)


def test_solve_classes_respects_bans_from_any_start():
    grid = make_grid_network(7, 10, 2.0)
    plain = solve_network(grid)
    truck = TrafficClass("truck", demand_scale=0.2, pce=2, banned_links=[int(plain.x.argmax())])
    network = grid.with_classes([TrafficClass("car", demand_scale=0.6), truck])
    cold = solve_network(network, 1e-11)
    warm = solve_network(network, 1e-11, start=plain)
    for result in cold, warm:
        check_class_equilibrium(result, 1e-11)
    assert warm.objective == pytest.approx(cold.objective, rel=1e-10)
    assert solve_network(network, 1e-10, start=cold).iterations == 0
    assert solve_network(grid, start=cold).objective == pytest.approx(plain.objective, rel=1e-7)


def test_system_optimum_of_equal_classes_matches_one_class():
    grid = make_grid_network(6, 8, 4.0)
    network = grid.with_classes([TrafficClass(name, demand_scale=0.5) for name in "ab"])
    expected = solve_network(grid, 1e-11, "system").total_cost
    assert solve_network(network, 1e-11, "system").total_cost == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"objective": "system"}, "one pce for all classes"), ({"method": "cvxpy"}, "classes")],
)
def test_solve_classes_unsupported_options_raise(options, message):
    classes = [TrafficClass("car"), TrafficClass("truck", pce=2)]
    with pytest.raises(InputError, match=message):
        solve_network(make_grid_network(3, 2, 1.0).with_classes(classes), **options)

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.random_roads import compute_dijkstra_gap, make_grid_network

from omo_agents._support.errors import InputError
from omo_agents.equilibrium.assignment.wardrop import solve_network
from omo_agents.roads.cost_storage import deserialize_costs, serialize_costs
from omo_agents.roads.costs import LinkCosts
from omo_agents.roads.network import Network
from omo_agents.roads.readers import read_network


def make_parallel_network(matrix, constant):
    count = len(constant)
    costs = LinkCosts.custom(lambda flow: matrix @ flow + constant, count)
    return Network(["a", "b"], [0] * count, [1] * count, costs, [0], [1], [10])


def test_give_way_costs_match_formula():
    head, gives_way = [7, 7, 7, 7, 2], [True, False, False, True, False]
    costs = LinkCosts.give_way(head, gives_way, 0.75, capacity=[400, 800, 1000, 400, 500])
    flow = np.array([100.0, 400, 200, 300, 2000])
    expected = 0.75 * (1 + 0.1 * (flow / costs.capacity) ** 1.5)
    expected[[0, 3]] = 0.75 + 5 * np.log1p(np.exp(0.8 * (np.array([0.95, 1.45]) - 1)))
    assert_allclose(pickle.loads(pickle.dumps(costs))(flow), expected)
    differences = [costs(flow + step) - costs(flow - step) for step in 1e-3 * np.eye(5)]
    assert_allclose(costs.compute_derivative(flow), np.diag(differences) / 2e-3, rtol=1e-7)
    assert_allclose(costs.with_capacity(0.5)(flow / 2), expected)
    assert_allclose(deserialize_costs(serialize_costs(costs), like=costs)(flow), expected)
    assert not costs.is_separable


@pytest.mark.parametrize("demand", [1, 10])
def test_solve_give_way_grid_matches_dijkstra(demand):
    grid = make_grid_network(8, 12, demand)
    gives_way = np.random.default_rng(0).random(len(grid.tail)) < 0.3
    network = grid.with_costs(LinkCosts.give_way(grid.head, gives_way, 0.75, 10))
    result = solve_network(network, 1e-10)
    assert compute_dijkstra_gap(network, result.x) <= 1.01e-10
    assert "objective" not in result.summary()


@pytest.mark.parametrize("skew", [0.3, 2, 20])
def test_solve_skew_costs_matches_linear_system(skew):
    rotation = np.roll(np.eye(3), 1, axis=0)
    matrix, constant = np.eye(3) + skew * (rotation - rotation.T + 1), np.array([1.0, 2, 3])
    system = np.block([[matrix, -np.ones((3, 1))], [np.ones(3), 0]])
    expected = np.linalg.solve(system, [*-constant, 10])[:3]
    assert_allclose(solve_network(make_parallel_network(matrix, constant), 1e-11).x, expected)


def test_system_optimum_of_cross_link_costs_raises():
    network = make_parallel_network(np.array([[2, 1.5], [0.2, 2]]), np.array([1, 2]))
    with pytest.raises(InputError, match="own flow alone"):
        solve_network(network, objective="system")


def test_solve_winnipeg_asymmetric(external_data_directory):
    directory = external_data_directory / "tntp" / "Winnipeg-Asymmetric"
    network = read_network(directory, junction_period_hours=7, give_way_capacity=400)
    result = solve_network(network, 1e-10)
    assert compute_dijkstra_gap(network, result.x) <= 1.01e-10
    assert result.total_cost == pytest.approx(101_294_087.60, rel=1e-8)


def test_junction_options_without_give_way_links_raise(external_data_directory):
    directory = external_data_directory / "tntp" / "SiouxFalls"
    with pytest.raises(InputError, match="give-way links of type 0"):
        read_network(directory, junction_period_hours=7, give_way_capacity=400)

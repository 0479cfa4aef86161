import numpy as np
import pytest

from omo_agents._support.errors import InputError
from omo_agents.equilibrium.assignment.wardrop import price_of_anarchy, solve_network
from omo_agents.roads.examples import braess, grid_city, pigou


@pytest.mark.parametrize("power", [1, 2, 4.5])
def test_pigou_matches_closed_form(power):
    network = pigou(power)
    assert network.costs([0.3, 0.7]) == pytest.approx([1, 0.7**power])
    assert solve_network(network, 1e-12).x == pytest.approx([0, 1], abs=1e-5)
    narrow = (power + 1) ** (-1 / power)
    assert solve_network(network, 1e-12, "system").x == pytest.approx([1 - narrow, narrow])
    assert price_of_anarchy(network) == pytest.approx(1 / (1 - narrow + narrow ** (power + 1)))


@pytest.mark.parametrize(
    ("shortcut", "flows", "cost"), [(True, [4, 2, 2, 4, 2], 92), (False, [3, 3, 3, 3], 83)]
)
def test_braess_matches_closed_form(shortcut, flows, cost):
    equilibrium = solve_network(braess(shortcut), 1e-12)
    assert equilibrium.x == pytest.approx(flows)
    assert equilibrium.total_cost == pytest.approx(6 * cost)


def test_braess_price_of_anarchy():
    assert price_of_anarchy(braess()) == pytest.approx(92 / 83)


def test_grid_city_is_deterministic_given_seed():
    city, again, other = grid_city(5, seed=1), grid_city(5, seed=1), grid_city(5, seed=2)
    assert np.array_equal(city.demand, again.demand)
    assert np.array_equal(city.costs(500), again.costs(500))
    assert not np.array_equal(city.demand, other.demand)


@pytest.mark.parametrize(("size", "seed"), [(2, 0), (5, 1), (10, 0), (20, 2)])
def test_grid_city_is_a_congested_grid(size, seed):
    city = grid_city(size, seed)
    assert len(set(zip(city.tail, city.head, strict=True))) == 4 * size * (size - 1)
    km = np.linalg.norm(city.coordinates[city.tail] - city.coordinates[city.head], axis=1)
    assert km.min() > 0.25 and km.max() < 0.55
    assert set((60 * km / city.costs(0)).round(9)) == {30, 50}
    equilibrium = solve_network(city, 1e-4)
    assert 1.05 < equilibrium.total_cost / (equilibrium.x @ city.costs(0)) < 2


@pytest.mark.parametrize("arguments", [{"size": 1}, {"size": 10**6}, {"seed": -1}, {"load": 0}])
def test_grid_city_invalid_argument_raises(arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        grid_city(**arguments)

import numpy as np
import pytest

import omo_agents as omo
from omo_agents.roads.cost_probes import find_cross_dependency
from omo_agents.roads.examples import grid_city


def make_game(cost, **functions):
    costs = omo.LinkCosts.custom(cost, 2, **functions)
    return omo.RoadGame(omo.Network(["a", "b"], [0, 0], [1, 1], costs, [0], [1], [10]))


@pytest.mark.parametrize(
    ("cost", "finding"),
    [
        (lambda x: [[1, 3], [3, 1]] @ x + [1, 2], "depends on the flow"),
        (lambda x: 20 - x, "falls as its flow grows"),
        (lambda x: 9 + x + 4 * np.sin(x), "falls as its flow grows"),
    ],
)
def test_nonmonotone_costs_have_feasible_witness(cost, finding):
    game = make_game(cost)
    result = omo.check(game)
    x, y = result.witness
    assert not result.monotone and finding in str(result)
    assert (game(y) - game(x)) @ (y - x) < 0
    assert [x.sum(), y.sum()] == pytest.approx([10, 10]) and min(*x, *y) >= -1e-12


@pytest.mark.parametrize("cost", [np.sqrt, lambda x: [[2, 1.5], [0.2, 2]] @ x + 1])
def test_monotone_custom_costs_are_not_called_proved(cost):
    result = omo.check(make_game(cost))
    assert result.monotone and not result.proved


def test_search_finds_one_decreasing_link_in_a_city():
    city = grid_city(5)
    is_faulty = np.arange(len(city.tail)) == omo.solve(city).x.argmax()
    for slope, is_monotone in ((0.0, True), (-0.01, False)):
        costs = omo.LinkCosts.custom(
            lambda x, k=slope: city.costs(x) + is_faulty * (k * x + 1e3 * -k), 80
        )
        assert omo.check(omo.RoadGame(city.with_costs(costs))).monotone == is_monotone


@pytest.mark.parametrize(
    ("functions", "agrees"),
    [
        ({"slope": np.cosh, "integral": lambda x: np.cosh(x) - 1}, True),
        ({"slope": np.exp}, False),
        ({"integral": np.sinh}, False),
    ],
)
def test_given_slope_and_integral_are_compared(functions, agrees):
    assert omo.check(make_game(np.sinh, **functions)).derivatives_agree == agrees


@pytest.mark.parametrize(("link", "other"), [(0, 1), (36, 4), (17, 36)])
def test_probe_finds_dependency_above_a_threshold(link, other):
    def compute_costs(flow):
        return flow**2 + (np.arange(37) == link) * max(flow[other] - 1500, 0)

    assert find_cross_dependency(compute_costs, 37) == (link, other)
    assert find_cross_dependency(np.square, 37) is None

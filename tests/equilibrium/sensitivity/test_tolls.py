"""Road sensitivities against differences of whole solves, and toll design against known optima."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar

import omo_agents as omo
from omo_agents.roads.examples import braess, grid_city, pigou


def solve_travel_time(network, costs):
    x = omo.solve(network.with_costs(costs), 1e-13).x
    return network.compute_class_flows(x).sum(axis=0) @ costs.compute_travel_time(
        network.compute_total_flow(x)
    )


def build_city(variant):
    city = grid_city(4, seed=1)
    if variant == "tolled":
        return city.with_costs(
            city.costs.plus(np.random.default_rng(1).uniform(0, 0.2, len(city.tail)))
        )
    if variant == "classes":
        trucks = omo.TrafficClass("trucks", demand_scale=0.1, pce=2, banned_links=[5])
        return city.with_classes([omo.TrafficClass("cars", demand_scale=0.8), trucks])
    return city


@pytest.mark.parametrize("variant", ["plain", "tolled"])
def test_toll_and_capacity_gradients_match_differences(variant):
    network = build_city(variant)
    costs, equilibrium = network.costs, omo.solve(network, 1e-13)
    direction = np.random.default_rng(0).normal(size=len(costs))
    for gradient, perturb_costs in (
        (omo.compute_toll_gradient(equilibrium), costs.plus),
        (
            omo.compute_capacity_gradient(equilibrium) * costs.capacity,
            lambda change: costs.with_capacity(1 + change),
        ),
    ):
        forward, backward = (
            solve_travel_time(network, perturb_costs(h * direction)) for h in (1e-5, -1e-5)
        )
        assert gradient @ direction == pytest.approx((forward - backward) / 2e-5, rel=1e-6)


def test_toll_gradient_with_classes_matches_differences():
    network = build_city("classes")
    direction = np.random.default_rng(0).normal(size=len(network.tail))
    forward, backward = (
        solve_travel_time(network, network.costs.plus(h * direction)) for h in (1e-5, -1e-5)
    )
    gradient = omo.compute_toll_gradient(omo.solve(network, 1e-13))
    assert gradient @ direction == pytest.approx((forward - backward) / 2e-5, rel=1e-6)


def test_flow_sensitivity_to_demand_and_capacity_matches_differences():
    city = build_city("plain")

    def build_network(p):
        return city.with_demand(p[0] * city.demand).with_costs(
            city.costs.with_capacity(np.r_[p[1], np.ones(len(city.tail) - 1)])
        )

    expected = [
        (omo.solve(build_network(1 + step), 1e-13).x - omo.solve(build_network(1 - step), 1e-13).x)
        / 2e-5
        for step in 1e-5 * np.eye(2)
    ]
    actual = omo.compute_sensitivity(build_network, [1, 1])
    assert_allclose(actual.T, expected, atol=1e-6 * np.abs(expected).max())


def test_tied_unused_route_raises_sensitivity_error():
    # At Pigou's equilibrium the constant road is empty and costs the same as the other.
    with pytest.raises(omo.SensitivityError, match="unused route"):
        omo.compute_toll_gradient(omo.solve(pigou(), 1e-14))


def test_every_link_tollable_recovers_braess_optimum():
    design = omo.optimize_tolls(braess())
    assert design.objective == pytest.approx(6 * 83, rel=1e-8)
    assert design.initial_objective == pytest.approx(6 * 92) and design.converged


def test_every_link_tollable_recovers_sioux_falls_optimum(external_data_directory):
    network = omo.read_network(external_data_directory / "tntp/SiouxFalls")
    expected = omo.solve(network, 1e-12, objective="system").total_cost
    assert omo.optimize_tolls(network).objective == pytest.approx(expected, rel=1e-7)


def test_second_best_toll_matches_scalar_search():
    city = build_city("plain")
    link = int(omo.compute_toll_gradient(omo.solve(city)).argmin())
    selector = np.arange(len(city.tail)) == link
    design = omo.optimize_tolls(city, [link])
    toll = design.parameters[0]
    expected = minimize_scalar(
        lambda toll: solve_travel_time(city, city.costs.plus(toll * selector)),
        bounds=(0, 2 * toll),
        options={"xatol": 1e-9},
    )
    assert design.objective == pytest.approx(expected.fun, rel=1e-7)
    assert design.system_travel_time < design.objective < design.initial_objective
    assert omo.optimize_tolls(city, [link], max_toll=toll / 2).parameters[0] == pytest.approx(
        toll / 2
    )


def test_learners_reach_designed_equilibrium():
    design = omo.optimize_tolls(build_city("plain"), range(0, 40, 3))
    run = omo.play(omo.RoadGame(design.network), until_gap=1e-6)
    assert run.x @ design.network.costs.compute_travel_time(run.x) == pytest.approx(
        design.objective, rel=1e-4
    )
    assert run.regret <= run.bound


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"link_indices": [5]}, "from 0 to 4"),
        ({"link_indices": [1, 1]}, "distinct"),
        ({"link_indices": []}, "link_indices"),
        ({"max_toll": -1}, "max_toll"),
    ],
)
def test_invalid_arguments_raise_input_error(arguments, message):
    with pytest.raises(omo.InputError, match=message):
        omo.optimize_tolls(braess(), **arguments)


def test_gradient_needs_user_equilibrium_on_roads():
    for result in (omo.solve(braess(), objective="system"), omo.solve(omo.load("cournot"))):
        with pytest.raises(omo.InputError, match="user equilibrium"):
            omo.compute_toll_gradient(result)


def test_design_command_writes_report(run_cli, tmp_path):
    summary = json.loads(run_cli("design", "braess", "--link", 4, "--out", "tolls", "--json").out)
    assert summary["travel_time"] == pytest.approx(498)
    page = (tmp_path / "tolls/report.html").read_text()
    assert "100.0% of the possible saving" in page and "optimum is local" in page
    assert run_cli("report", "tolls").status == 0
    assert run_cli("design", "braess", "--link", "a,nowhere").status == 2
    assert run_cli("design", "mln").status == 2


def test_cross_link_costs_are_refused():
    network = braess()
    costs = omo.LinkCosts.custom(lambda x: network.costs(x) + 0.1 * np.roll(x, 1), links=5)
    with pytest.raises(omo.InputError, match="other links' flows"):
        omo.compute_toll_gradient(omo.solve(network.with_costs(costs)))


def build_two_corridors(coefficients, tolls=0):
    """Return 30 trips on the two links of `coefficients`, and 300 on two other links."""
    costs = omo.LinkCosts.polynomial([*coefficients, [0, 1], [100, 1]], tolls)
    return omo.Network(list("abcd"), [0, 0, 2, 2], [1, 1, 3, 3], costs, [0, 2], [1, 3], [30, 300])


@pytest.mark.parametrize(
    ("coefficients", "tolls"),
    [([[0, 1], [30, 1]], 0), ([[30, 0], [20, 0]], [0, 10, 0, 0])],
    ids=["unused route", "constant costs"],
)
def test_tie_in_small_part_of_network_gives_nan_there(coefficients, tolls):
    network = build_two_corridors(coefficients, tolls)
    gradient = omo.compute_toll_gradient(omo.solve(network, 1e-13))
    assert np.isnan(gradient[:2]).all()
    # A toll t on the third link gives the flows 200 − t/2 and 100 + t/2.
    assert_allclose(gradient[2:], [-50, 50], rtol=1e-6)
    with pytest.raises(omo.SensitivityError, match="not unique"):
        omo.compute_sensitivity(lambda p: network.with_demand([p[0], 300]), [30])


def test_sensitivity_raises_if_split_between_classes_is_not_unique():
    classes = [omo.TrafficClass("few", demand_scale=0.01), omo.TrafficClass("many")]
    network = build_two_corridors([[0, 1], [10, 1]]).with_classes(classes)
    with pytest.raises(omo.SensitivityError, match="not unique"):
        omo.compute_sensitivity(lambda p: network.with_demand(p * network.demand), [1])

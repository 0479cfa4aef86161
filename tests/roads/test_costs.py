import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad_vec

from omo_agents._support.errors import InputError
from omo_agents.roads.cost_storage import deserialize_costs, serialize_costs
from omo_agents.roads.costs import LinkCosts
from omo_agents.roads.network import Network

FLOW = np.array([0.7, 3.0, 11.0])
COSTS = {
    "bpr": LinkCosts.bpr([1, 2, 3], [2, 4, 5], power=[4, 1.5, 0.5], fixed=[0, 1, 2]),
    "background": LinkCosts.bpr([1, 2, 3], 4, power=[4, 0.5, 1], background=[1, 2, 0]),
    "polynomial": LinkCosts.polynomial([[1, 0, 2], [0, 1, 0], [3, 2, 1]], background=[0, 1, 2]),
    "custom": LinkCosts.custom(np.sinh, 3),
    "custom with slope": LinkCosts.custom(np.sinh, 3, slope=np.cosh),
}
for_all_costs = pytest.mark.parametrize("costs", COSTS.values(), ids=COSTS)


def test_bpr_and_polynomial_match_formulas():
    bpr = LinkCosts.bpr([10, 20], [100, 50], b=[0.15, 1], power=[4, 2], fixed=1, background=[0, 50])
    assert_allclose(bpr([200, 50]), [10 * (1 + 0.15 * 16) + 1, 20 * 5 + 1])
    assert_allclose(LinkCosts.polynomial([[1, 2, 3], [0, 0, 1]])([2, 3]), [17, 9])


@for_all_costs
def test_derivative_integral_and_marginal_match_cost(costs):
    difference = (costs(FLOW + 1e-5) - costs(FLOW - 1e-5)) / 2e-5
    assert_allclose(costs.compute_derivative(FLOW), difference, rtol=1e-7)
    expected_integral, _ = quad_vec(
        lambda fraction: costs(fraction * FLOW) * FLOW, 0, 1, epsrel=1e-12
    )
    assert_allclose(costs.compute_integral(FLOW), expected_integral, rtol=1e-9)
    assert_allclose(costs.to_marginal_costs()(FLOW), costs(FLOW) + FLOW * difference, rtol=1e-7)
    assert_allclose(
        costs.to_marginal_costs().compute_integral(FLOW), FLOW * costs(FLOW), rtol=1e-12
    )


@for_all_costs
def test_scaling_tolls_and_capacity_transform_cost(costs):
    factor = np.array([0.5, 1, 3])
    assert_allclose(costs.scale_costs(factor)(FLOW), factor * costs(FLOW))
    assert_allclose(costs.plus(factor)(FLOW), factor + costs(FLOW))
    marginal_first, capacity_first = (
        costs.to_marginal_costs().with_capacity(factor),
        costs.with_capacity(factor).to_marginal_costs(),
    )
    assert_allclose(marginal_first(FLOW), capacity_first(FLOW))


def test_with_capacity_matches_smaller_capacity():
    halved = LinkCosts.bpr([1, 2, 3], 4, background=1).with_capacity([0.5, 1, 2])
    assert_allclose(halved(FLOW), LinkCosts.bpr([1, 2, 3], [2, 4, 8], background=1)(FLOW))
    assert_allclose(COSTS["custom"].with_capacity(2)(FLOW), np.sinh(FLOW / 2))


@for_all_costs
def test_weighted_sum_is_exact_with_bounded_term_count(costs):
    rng = np.random.default_rng(0)
    total, expected = costs, costs(FLOW)
    for _ in range(200):
        round_costs = (
            costs.with_capacity(rng.choice([0.5, 1], 3))
            .scale_costs(rng.random(3))
            .plus(rng.random(3))
        )
        total, expected = (
            LinkCosts.sum_weighted_costs([total, round_costs], [1, 0.3]),
            expected + 0.3 * round_costs(FLOW),
        )
    assert_allclose(total(FLOW), expected, rtol=1e-12)
    assert len(total.terms) <= len(costs.terms) + 1


def test_weighted_sum_of_different_cost_types():
    total = LinkCosts.sum_weighted_costs(COSTS.values(), range(5))
    assert_allclose(total(FLOW), sum(k * costs(FLOW) for k, costs in enumerate(COSTS.values())))


@for_all_costs
def test_serialization_round_trip(costs):
    changed, file = costs.with_capacity([1, 2, 3]).plus([1, np.inf, 0]), io.BytesIO()
    np.savez(file, **serialize_costs(changed))
    file.seek(0)
    for copy in deserialize_costs(np.load(file), costs), pickle.loads(pickle.dumps(changed)):
        assert_array_equal(copy(FLOW), changed(FLOW))
        assert_array_equal(copy.open, [True, False, True])


@pytest.mark.parametrize("flow", [1e-20, 0.3, 7.0])
def test_bpr_integer_and_fractional_powers_match_closed_form(flow):
    power = np.arange(1, 22) / 2
    costs = LinkCosts.bpr(np.ones(len(power)), capacity=2, b=3, power=power)
    value, derivative = costs.compute_value_and_derivative(flow)
    delay = 3 * (flow / 2) ** power
    assert_allclose(value, 1 + delay, rtol=1e-14)
    assert_allclose(derivative, power * delay / flow, rtol=1e-14)
    assert_allclose(costs.compute_integral(flow), flow * (1 + delay / (power + 1)), rtol=1e-14)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("flow", [-1e-13, 0, 1e4])
def test_bpr_extreme_parameters_stay_finite(flow):
    costs = LinkCosts.bpr(
        free_flow_time=[2, 2, 1, 0, 1e-8, np.inf, 1, 3],
        capacity=[1, 1, 1, 0, 1, 0, 5, np.inf],
        b=[0, 0.5, 4.3e-71, 0.15, 1e9, 0.15, 1, 1],
        power=[0, 0, 16.83, 4, 1, 4, 0.5, 4],
    )
    x = max(flow, 0)
    expected = [2, 3, 1 + 4.3e-71 * x**16.83, 0, 1e-8 + 10 * x, 0, 1 + (x / 5) ** 0.5, 3]
    assert_allclose(costs(flow), expected, rtol=1e-13)
    assert_allclose(costs.compute_value_and_derivative(flow)[0], expected, rtol=1e-13)
    assert np.isfinite(
        [
            costs.compute_derivative(flow),
            costs.compute_integral(flow),
            costs.to_marginal_costs()(flow),
        ]
    ).all()
    assert np.flatnonzero(~costs.open).tolist() == [5]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: LinkCosts.bpr([1, -1], 1), "free_flow_time must not be negative, but entry 1"),
        (lambda: LinkCosts.bpr([1, np.nan], 1), "free_flow_time .* entry 1"),
        (lambda: LinkCosts.bpr([1, 1], [1, 0]), "capacity is 0 at entry 1"),
        (lambda: LinkCosts.bpr([1, 1], [1, 1, 1]), "capacity must be 2 numbers"),
        (lambda: LinkCosts.polynomial([[1, 2], [1]]), "one row of numbers per link"),
        (lambda: LinkCosts.polynomial([[1, -2]]), "coefficient 1 must not be negative"),
        (lambda: LinkCosts.custom(lambda x: x[:2], 3)(FLOW), "custom link cost must be 3 numbers"),
        (lambda: COSTS["bpr"].with_capacity([1, 0, 1]), "share must be positive"),
        (lambda: COSTS["bpr"]([1, 2]), "flow must be 3 numbers"),
        (lambda: deserialize_costs(serialize_costs(COSTS["custom"])), "like="),
    ],
)
def test_invalid_costs_raise(build, message):
    with pytest.raises(InputError, match=message):
        build()


def make_chain_network(**changes):
    parts = {"tail": [0, 1, 2], "head": [1, 2, 3], "origin": [0, 1], "destination": [3, 2]}
    return Network(
        **{"nodes": list("abcd"), "costs": COSTS["bpr"], "demand": [1, 2]} | parts | changes
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes": list("abca")}, "distinct labels"),
        ({"head": [1, 2, 4]}, "head must hold indices into nodes, from 0 to 3, but entry 2 is 4"),
        ({"head": ["b", "c", "d"]}, "head must be a flat list of indices"),
        ({"head": [1, 2]}, "head must have one entry per link"),
        ({"demand": [1, -2]}, "demand from b to c is -2"),
        ({"destination": [3, 1]}, "demand from b to b uses no road"),
        ({"origin": [0, 0], "destination": [3, 3]}, "from a to d is listed twice"),
        ({"origin": [], "destination": [], "demand": []}, "no trips"),
        ({"costs": COSTS["bpr"].plus([0, -9, 0])}, "the link from b to c costs -6"),
        (
            {"origin": [3, 2], "destination": [0, 1]},
            r"no route from d to a \(2 O/D pairs .* 3 trips",
        ),
        ({"closed": [0, 0, 1, 0]}, r"no route from a to d \(1 O/D pair"),
        ({"costs": COSTS["bpr"].plus([np.inf, 0, 0])}, "no route from a to d .* infinite cost"),
    ],
)
def test_invalid_network_raises(changes, message):
    with pytest.raises(InputError, match=message):
        make_chain_network(**changes)


def test_network_variants_share_hierarchy_and_are_validated():
    network = make_chain_network()
    fewer = network.with_demand([5, 0])
    assert (fewer.destination.tolist(), fewer.demand.tolist()) == ([3], [5])
    assert fewer.hierarchy is network.with_costs(COSTS["custom"]).hierarchy is network.hierarchy
    with pytest.raises(InputError, match="no route from d to a"):
        network.with_demand([1], origin=[3], destination=[0])
    with pytest.raises(InputError, match="no route from a to d"):
        network.with_costs(network.costs.plus([0, 0, np.inf]))

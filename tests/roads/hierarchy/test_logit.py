import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.random_roads import (
    compute_dijkstra_costs,
    compute_flow_imbalance,
    make_grid_network,
    make_random_network,
    make_two_way_network,
)

from omo_agents.roads.hierarchy import arc_weights, logit
from omo_agents.roads.hierarchy.arc_weights import customize_weights
from omo_agents.roads.route_set import RouteSet


@pytest.mark.parametrize("rate", [0.1, 10, 1000, 1e30])
def test_pruning_arcs_changes_no_result(monkeypatch, rate):
    for seed, network in enumerate(
        [make_grid_network(12, 30, 1.0), *map(make_random_network, range(20))]
    ):
        scores = -rate * np.random.default_rng(seed).random(len(network.tail))
        results = []
        for prune in False, True:
            monkeypatch.setattr(logit, "is_worth_pruning", lambda *_, prune=prune: prune)
            space = RouteSet(network)
            results.append([*space.mirror(scores), space.compute_log_partition(scores)])
        assert_allclose(*results, rtol=1e-12, atol=1e-11)
        assert compute_flow_imbalance(network, np.array(results[1][:-1])) < 1e-12


def test_pruning_removes_arcs_only_under_nonpositive_scores():
    network = make_grid_network(12, 30, 1.0)
    scores = -1000 * np.random.default_rng(0).random(len(network.tail))
    assert 0 < customize_weights(network.hierarchy, scores, prune=True).is_kept.mean() < 0.9
    assert not len(customize_weights(network.hierarchy, -scores, prune=True).is_kept)


@pytest.mark.parametrize("rate", np.geomspace(1, 1e9, 10))
def test_float32_exponents_change_no_bit(monkeypatch, rate):
    monkeypatch.setattr(logit, "is_worth_pruning", lambda *_: True)
    network = make_grid_network(12, 30, 1.0)
    # Many routes differ by little, so that an exponent that is rounded changes their flows.
    scores = -rate - np.random.default_rng(0).random(len(network.tail))
    exponents = customize_weights(network.hierarchy, scores, prune=True).exponents
    assert exponents.dtype == (np.float32 if rate < 5e4 else np.float64)
    space = RouteSet(network)
    results = [*space.mirror(scores), space.compute_log_partition(scores)]
    monkeypatch.setattr(arc_weights, "_MAX_FLOAT32_INTEGER", 0)
    assert results == [*space.mirror(scores), space.compute_log_partition(scores)]


def test_best_response_on_a_complete_graph_uses_shortest_routes():
    """Its steps have more terms than one bit mask holds."""
    tail, head = np.triu_indices(70, 1)
    network = make_two_way_network(tail, head, tail, head)
    cost = np.random.default_rng(0).random(len(network.tail))
    expected = compute_dijkstra_costs(network, cost) @ network.demand
    assert RouteSet(network).best_response(cost) @ cost == pytest.approx(expected, rel=1e-12)

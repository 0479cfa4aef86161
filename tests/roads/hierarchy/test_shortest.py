import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.random_roads import (
    compute_dijkstra_costs,
    compute_dijkstra_gap,
    compute_dijkstra_table,
    compute_flow_imbalance,
    make_grid_network,
    make_random_network,
    make_two_way_network,
)

from omo_agents._support.errors import InputError
from omo_agents._support.threads import map_in_threads, set_threads, split_evenly
from omo_agents.roads.hierarchy.batches import build_batches
from omo_agents.roads.hierarchy.shortest import (
    compute_shortest_costs,
    relative_gap,
    sum_products,
)
from omo_agents.roads.reachability import find_unreachable_pairs
from omo_agents.roads.routes.pool import find_shortest_routes


def assign_all_or_nothing(network, cost, pairs=slice(None)):
    batches = build_batches(network, network.origin[pairs], network.destination[pairs])
    routes = find_shortest_routes(batches, network.demand[pairs], cost)
    return np.bincount(routes.links, routes.flow.repeat(np.diff(routes.starts)), len(cost))


@pytest.fixture(autouse=True)
def default_threads():
    yield
    set_threads(None)


def test_shortest_routes_match_dijkstra():
    for seed in range(200):
        network = make_random_network(seed, max_node_count=60)
        cost = network.costs(np.full(len(network.tail), seed % 2))
        expected = compute_dijkstra_costs(network, cost)
        assert_allclose(compute_shortest_costs(network, cost), expected, rtol=1e-13)
        for pairs in np.arange(len(expected)), np.arange(len(expected))[::-3]:
            assert_allclose(
                compute_shortest_costs(network, cost, pairs), expected[pairs], rtol=1e-13
            )
            flow = assign_all_or_nothing(network, cost, pairs)
            assert flow @ cost == pytest.approx(expected[pairs] @ network.demand[pairs], rel=1e-12)
            assert compute_flow_imbalance(network, flow, pairs) < 1e-13
            assert not flow[~network.open_links].any()


def test_relative_gap_matches_dijkstra():
    network = make_grid_network(8, 20, 1.0)
    flow = assign_all_or_nothing(network, network.costs(0))
    assert relative_gap(network, flow) == pytest.approx(
        compute_dijkstra_gap(network, flow), rel=1e-12
    )


def test_unreachable_pairs_match_dijkstra():
    for seed in range(100):
        rng = np.random.default_rng(seed)
        (tail, head), closed = rng.integers(15, size=(2, 25)), rng.random(15) < seed / 99
        origin, destination = rng.permutation(np.argwhere(1 - np.eye(15))).T
        table = compute_dijkstra_table(tail, head, closed, np.ones(25))
        expected = np.flatnonzero(np.isinf(table[origin, destination]))
        assert_array_equal(
            find_unreachable_pairs(tail, head, closed, origin, destination), expected
        )


def test_hierarchy_arrays_satisfy_invariants():
    for seed in range(40):
        h = make_random_network(seed).hierarchy
        low = np.repeat(np.arange(h.vertex_count), np.diff(h.arc_offsets))
        assert (h.arc_head >= np.maximum(low + 1, h.terminal_count)).all()
        for vertex in range(h.terminal_count, h.vertex_count):
            higher = h.arc_head[h.arc_offsets[vertex] : h.arc_offsets[vertex + 1]]
            assert h.parent[vertex] == (higher[0] if len(higher) else -1)
            tops = h.triangle_shortcut[h.triangle_offsets[vertex] : h.triangle_offsets[vertex + 1]]
            i, j = np.triu_indices(len(higher), 1)
            assert_array_equal([low[tops], h.arc_head[tops]], [higher[i], higher[j]])


def test_hierarchy_of_chain_is_shallow():
    parent = make_two_way_network(
        np.arange(9999), np.arange(1, 10000), [0], [9999]
    ).hierarchy.parent
    depth, above = 0, parent
    while len(above := above[above >= 0]):
        depth, above = depth + 1, parent[above]
    assert depth < 30


def test_hierarchy_dense_graph_raises():
    first, second = np.random.default_rng(0).integers(6000, size=(2, 40_000))
    with pytest.raises(InputError, match="too large or too densely linked"):
        _ = make_two_way_network(first, second, first[:1], second[:1]).hierarchy


@pytest.mark.parametrize("invalid_cost", [-1.0, np.nan, np.inf])
def test_shortest_costs_invalid_cost_raises(invalid_cost):
    with pytest.raises(InputError, match="the link from 1 to 0 costs"):
        compute_shortest_costs(make_two_way_network([0], [1], [0], [1]), [1, invalid_cost])


@pytest.mark.parametrize("pairs", [[1], [0.5], [], [[0]]])
def test_shortest_costs_invalid_pairs_raises(pairs):
    with pytest.raises(InputError, match="pairs must"):
        compute_shortest_costs(make_two_way_network([0], [1], [0], [1]), [1, 1], pairs)


def test_shortest_routes_concurrent_calls_are_bit_identical():
    network = make_grid_network(30, 300, 1.0)
    costs = np.random.default_rng(0).random((6, len(network.tail)))

    def query_routes(cost):
        return np.r_[compute_shortest_costs(network, cost), assign_all_or_nothing(network, cost)]

    set_threads(1)
    expected = [query_routes(cost) for cost in costs]
    set_threads(3)
    with ThreadPoolExecutor(4) as callers:
        assert_array_equal(list(callers.map(query_routes, costs)), expected)


def test_map_in_threads_propagates_errors():
    set_threads(3)
    assert map_in_threads(lambda a: sum(map_in_threads(abs, [a, -a])), range(9)) == list(
        range(0, 18, 2)
    )
    with pytest.raises(ZeroDivisionError):
        map_in_threads(lambda number: 1 / number, [3, 2, 0, 1])


def test_split_evenly_partitions_items():
    for work in [5], [1] * 100, [1000, 1, 1], [0, 0]:
        runs = split_evenly(np.array(work), min_work=10)
        assert [item for run in runs for item in run] == list(range(len(work)))


@pytest.mark.parametrize("size", [0, 1, 17, 1_000_003])
def test_sum_products_error_does_not_grow_with_size(size):
    first, second = np.random.default_rng(0).random((2, size))
    assert_allclose(sum_products(first, second), math.fsum(first * second), rtol=5e-16)


def test_sum_products_keeps_infinity():
    assert sum_products(np.array([1.0, np.inf, 2.0]), np.ones(3)) == np.inf

import pickle

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from support.road_cases import compute_max_imbalance, make_small_random_network

from omo_agents._support.errors import InputError
from omo_agents._support.threads import set_threads
from omo_agents.roads.examples import grid_city
from omo_agents.roads.hierarchy.shortest import get_shortest_routes
from omo_agents.roads.route_set import RouteSet
from omo_agents.sets.base import Scales


def enumerate_routes(network, pair):
    """Return the link counts of walks with a higher-ranked node between two visits to any node."""
    rank, routes = network.hierarchy.source, []
    usable = network.open_links & (network.tail != network.head)

    def extend_walk(nodes, links):
        for link in np.flatnonzero(usable & (network.tail == nodes[-1])):
            node = network.head[link]
            if node == network.destination[pair] and network.closed[node]:
                routes.append([*links, link])
            if network.closed[node]:
                continue
            higher_or_same = [other for other in nodes if rank[other] >= rank[node]]
            if higher_or_same and higher_or_same[-1] == node:
                continue
            if node == network.destination[pair]:
                routes.append([*links, link])
            extend_walk([*nodes, node], [*links, link])

    extend_walk([network.origin[pair]], [])
    return np.array([np.bincount(links, minlength=len(usable)) for links in routes])


def compute_log_prior(network):
    usable = network.open_links & (network.tail != network.head)
    return -np.log([max(1, (usable & (network.tail == node)).sum()) for node in network.tail])


@pytest.mark.parametrize("seed", range(40))
def test_route_set_matches_enumeration(seed):
    network = make_small_random_network(seed)
    space, prior, demand = RouteSet(network), compute_log_prior(network), network.demand
    routes = [enumerate_routes(network, pair) for pair in range(len(demand))]
    first, second = np.random.default_rng(seed).normal(size=(2, space.dimension))

    def compute_probabilities(scores):
        return [softmax(incidence @ (scores + prior)) for incidence in routes]

    free_flow_scores = -network.costs(np.zeros(space.dimension))
    for scores in (0 * first, first, 300 * first, 20 * free_flow_scores):
        loads = sum(
            d * p @ r for d, p, r in zip(demand, compute_probabilities(scores), routes, strict=True)
        )
        assert space.mirror(scores) == pytest.approx(loads, abs=1e-9)
        logs = [logsumexp(incidence @ (scores + prior)) for incidence in routes]
        assert space.compute_log_partition(scores) == pytest.approx(demand @ logs, abs=1e-9)

    divergences = [
        p @ np.log(p / q)
        for p, q in zip(compute_probabilities(first), compute_probabilities(second), strict=True)
    ]
    assert space.compute_score_divergence(first, second) == pytest.approx(
        [demand @ divergences], abs=1e-9
    )
    assert space.dual_norm(first) == pytest.approx([max(abs(r @ first).max() for r in routes)])
    min_cost = demand @ [(incidence @ first).min() for incidence in routes]
    assert first @ space.best_response(first) == pytest.approx(min_cost)
    assert space.regularizer_range == pytest.approx(
        [demand @ [-np.log(p.min()) for p in compute_probabilities(0 * first)]]
    )


@pytest.fixture(scope="module")
def city():
    return grid_city(12)


@pytest.mark.parametrize("size", [1e4, 1e12, 1e18, 1e100])
def test_large_scores_give_shortest_routes(city, size):
    cost = city.costs(np.zeros(len(city.tail)))
    loads = RouteSet(city).mirror(-size * cost)
    assert compute_max_imbalance(city, loads) < 1e-12 * city.demand.sum()
    assert loads @ cost == pytest.approx(
        get_shortest_routes(city).compute_total_cost(cost), rel=1e-12 + 1 / size
    )


def test_mirror_is_invariant_to_node_potentials(city):
    """Node potentials add the same to every route of a pair."""
    rng, space = np.random.default_rng(0), RouteSet(city)
    scores, potentials = -rng.random(space.dimension), 1e9 * rng.random(len(city.nodes))
    shifted = scores + (potentials[city.head] - potentials[city.tail])
    assert space.mirror(shifted) == pytest.approx(space.mirror(scores), rel=1e-4)


def test_single_origin_matches_sum_over_pairs(city):
    pairs = np.flatnonzero(city.origin == city.origin[0])
    scores = -np.random.default_rng(0).random(len(city.tail))
    expected = sum(RouteSet(city, [pair]).mirror(scores) for pair in pairs)
    assert RouteSet(city, pairs).mirror(scores) == pytest.approx(expected)


@pytest.mark.parametrize("count", [1, 2, 3, 50])
def test_shards_sum_to_mirror_and_share_constants(city, count):
    unsharded, scales = RouteSet(city), Scales(1.0, 2.0, 3.0)
    scores = -np.random.default_rng(0).random(unsharded.dimension)
    loads = unsharded.mirror(scores)
    shards = [pickle.loads(pickle.dumps(shard)) for shard in unsharded.split_into_shards(count)]
    assert len(shards) == min(count, 9)
    assert sum(shard.mirror(scores) for shard in shards) == pytest.approx(loads, rel=1e-12)

    def get_constants(space):
        squared_norm = space.compute_squared_local_norm(scores, space.mirror(scores))
        fixed = [
            space.strong_convexity,
            space.regularizer_range,
            space.diameter,
            *space.compute_adagrad_constants(scales),
        ]
        return np.concatenate(
            [*fixed, squared_norm, space.dual_norm(scores), space.free_flow_costs]
        )

    for shard in shards:
        assert np.array_equal(get_constants(shard), get_constants(unsharded))


def test_mirror_is_independent_of_thread_count():
    space = RouteSet(grid_city(20))
    scores = -np.random.default_rng(0).random(space.dimension)
    try:
        set_threads(1)
        expected = space.mirror(scores)
        set_threads(3)
        assert np.array_equal(space.mirror(scores), expected)
    finally:
        set_threads(None)


def test_operations_on_link_loads_raise(city):
    space = RouteSet(city)
    assert not space.supports_operation("project")
    assert space.supports_operation("bounded")
    for call in (space.prox, space.divergence):
        with pytest.raises(InputError, match="do not determine"):
            call(space.centre, space.centre)

"""Random networks with degenerate features, and SciPy oracles for them."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from omo_agents.roads.costs import LinkCosts
from omo_agents.roads.network import Network


def compute_dijkstra_table(tail, head, closed, cost):
    """Least costs between all nodes. A closed node is entered at a dead-end copy of itself."""
    size = len(closed)
    sink = np.arange(size) + size * closed
    dense = np.full((2 * size, 2 * size), np.inf)
    np.minimum.at(dense, (tail, sink[head]), cost)
    rows, columns = np.nonzero(np.isfinite(dense))
    graph = csr_array((dense[rows, columns], (rows, columns)), shape=dense.shape)
    return dijkstra(graph, indices=np.arange(size))[:, sink]


def compute_dijkstra_costs(network, cost):
    usable = np.where(network.open_links, cost, np.inf)
    table = compute_dijkstra_table(network.tail, network.head, network.closed, usable)
    return table[network.origin, network.destination]


def compute_dijkstra_gap(network, flow):
    cost = network.costs(flow)
    return flow @ cost / (compute_dijkstra_costs(network, cost) @ network.demand) - 1


def make_random_network(seed, max_node_count=40, powers=(0, 0.5, 1, 2, 4, 4.7)):
    """With parallel links, self-loops, closed zones and links, and cycles that cost nothing."""
    rng = np.random.default_rng(seed)
    size = rng.integers(3, max_node_count)
    tail, head = rng.integers(size, size=(2, rng.integers(2, 5) * size))
    is_two_way = rng.random(len(tail)) < 0.4
    time = rng.integers(0, 4, len(tail)) * rng.choice([1, 0.1])
    tail, head = np.r_[0, tail, head[is_two_way]], np.r_[1, head, tail[is_two_way]]
    time = np.r_[1, time, time[is_two_way]]
    time[1:][rng.random(len(time) - 1) < 0.05] = np.inf
    closed = rng.random(size) < rng.choice([0, 0.3])
    reachable = np.isfinite(compute_dijkstra_table(tail, head, closed, time)) & ~np.eye(
        size, dtype=bool
    )
    # Few origins in some networks and few destinations in others, to sweep both ways.
    has_demand = np.outer(*(rng.random(size) < rng.choice([0.2, 1]) for _ in range(2)))
    has_demand[0, 1] = True
    origin, destination = rng.permutation(np.argwhere(reachable & has_demand)).T
    costs = LinkCosts.bpr(
        time,
        rng.uniform(0.2, 1, len(time)) * len(origin) ** 0.5,
        power=rng.choice(powers, len(time)),
    )
    demand = rng.uniform(0.1, 2, len(origin))
    return Network(np.arange(size), tail, head, costs, origin, destination, demand, closed)


def make_two_way_network(first, second, origin, destination, demand=1.0, closed=(), **bpr):
    """Links both ways between each `first` and `second` node, all alike."""
    tail, head = np.r_[first, second], np.r_[second, first]
    nodes = np.arange(tail.max() + 1)
    costs = LinkCosts.bpr(np.ones(len(tail)), **{"capacity": 10, **bpr})
    return Network(nodes, tail, head, costs, origin, destination, demand, np.isin(nodes, closed))


def make_grid_network(side, zones, demand, **bpr):
    node_index = np.arange(side * side).reshape(side, side)
    zone_nodes = np.random.default_rng(side).choice(node_index.size, zones, replace=False)
    origin, destination = zone_nodes[np.argwhere(1 - np.eye(zones))].T
    first, second = (
        np.r_[node_index[:, :-1].flat, node_index[:-1].flat],
        np.r_[node_index[:, 1:].flat, node_index[1:].flat],
    )
    return make_two_way_network(first, second, origin, destination, demand, **bpr)


def compute_flow_imbalance(network, flow, pairs=slice(None)):
    """Return the maximum violation of flow conservation, as a fraction of the demand."""
    size, demand = len(network.nodes), network.demand[pairs]
    outflow = np.bincount(network.tail, flow, size) - np.bincount(
        network.origin[pairs], demand, size
    )
    inflow = np.bincount(network.head, flow, size)
    inflow -= np.bincount(network.destination[pairs], demand, size)
    return (
        max(abs(outflow - inflow).max(), abs(outflow[network.closed]).max(initial=0)) / demand.sum()
    )

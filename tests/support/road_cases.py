"""Small networks for the tests of learning on roads."""

import numpy as np

from omo_agents.roads.costs import LinkCosts
from omo_agents.roads.network import Network


def make_small_random_network(seed, nodes=6):
    """Has parallel links, self-loops, closed links, closed zones and zero costs."""
    rng = np.random.default_rng(seed)
    tail, head = rng.integers(nodes, size=(2, 11))
    tail, head = np.append(tail, tail[:2]), np.append(head, head[:2])
    time = rng.choice([0, 0, 1, 2.5, 4, np.inf], len(tail))
    time[0], head[0] = 1, (tail[0] + 1) % nodes
    closed = rng.random(nodes) < 0.25
    ends = set()

    def visit_node(origin, node, visited):
        for link in np.flatnonzero((tail == node) & np.isfinite(time)):
            if head[link] not in visited:
                ends.add((origin, head[link]))
                if not closed[head[link]]:
                    visit_node(origin, head[link], visited | {head[link]})

    for origin in range(1 if seed % 5 == 0 and tail[0] == 0 else nodes):
        visit_node(origin, origin, {origin})
    origin, destination = np.array(sorted(ends)).T
    demand = rng.uniform(1, 9, len(origin))
    costs = LinkCosts.bpr(time, 10)
    return Network(np.arange(nodes), tail, head, costs, origin, destination, demand, closed)


def compute_max_imbalance(network, loads):
    ends = [network.tail, network.head, network.origin, network.destination]
    flows = [loads, -loads, -network.demand, network.demand]
    return np.abs(np.bincount(np.concatenate(ends), np.concatenate(flows))).max()


def get_pair_labels(network, pairs=slice(None)):
    origins, destinations = network.origin[pairs], network.destination[pairs]
    return list(zip(network.nodes[origins], network.nodes[destinations], strict=True))

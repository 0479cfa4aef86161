"""The k shortest loop-free routes of every O/D pair, by Yen's method (1971).

Each accepted route splits the routes that remain into classes, by where they first leave it. A
class is searched, by A*, only once its lower bound is the least of all.
"""

from heapq import heappop, heappush

import numpy as np

from omo_agents._support.arrays import Bools, Floats, Ints, compute_offsets
from omo_agents._support.threads import map_in_threads, split_evenly
from omo_agents.jit import kernel
from omo_agents.roads.network import Network
from omo_agents.roads.routes.pool import Routes

_PAIRS_PER_PART = 2_000

#: Node v's links are link[start[v]:start[v + 1]], and they lead to head[link].
type Graph = tuple[Ints, Ints, Ints, Floats, Bools]  # start, link, head, cost, closed
#: A node's cost and last link belong to the search numbered `stamp`. The last stamp counts them.
type Labels = tuple[Floats, Ints, Ints]  # cost, last link, stamp


def find_k_shortest_routes(network: Network, cost: Floats, count: int) -> Routes:
    """Return up to `count` routes for each pair, shortest first, with zero flows."""
    usable = np.flatnonzero(network.open_links)

    def build_graph(tail: Ints, head: Ints) -> Graph:
        start = compute_offsets(np.bincount(tail[usable], minlength=len(network.nodes)))
        return start, usable[np.argsort(tail[usable], kind="stable")], head, cost, network.closed

    graphs = build_graph(network.tail, network.head), build_graph(network.head, network.tail)
    order = np.argsort(network.destination, kind="stable")
    origin, destination = network.origin[order], network.destination[order]

    def search_pairs(pair_range: range) -> tuple[Ints, Ints, Ints]:
        pair_slice = slice(pair_range.start, pair_range.stop)
        return _list_routes(*graphs, origin[pair_slice], destination[pair_slice], count)

    parts = map_in_threads(
        search_pairs, split_evenly(np.ones(len(order), np.int64), _PAIRS_PER_PART)
    )
    route_counts, lengths, links = map(np.concatenate, zip(*parts, strict=True))
    pair = np.repeat(order, route_counts)
    return select_routes(
        Routes(pair, compute_offsets(lengths), links, 0.0 * pair), pair.argsort(kind="stable")
    )


def select_routes(routes: Routes, indices: Ints) -> Routes:
    """Return the routes at `indices`, in that order."""
    starts = compute_offsets(np.diff(routes.starts)[indices])
    links = _copy_slices(routes.links, routes.starts[indices], starts)
    return Routes(routes.pair[indices], starts, links, routes.flow[indices])


@kernel()
def _copy_slices(links: Ints, sources: Ints, starts: Ints) -> Ints:
    copied = np.empty(starts[-1], links.dtype)
    for route in range(len(sources)):
        for index in range(starts[route + 1] - starts[route]):
            copied[starts[route] + index] = links[sources[route] + index]
    return copied


@kernel()
def _list_routes(
    forward: Graph, backward: Graph, origin: Ints, destination: Ints, count: int
) -> tuple[Ints, Ints, Ints]:
    """Return the route count of each pair, each route's length, and all their links."""
    node_count = len(forward[4])
    labels = (
        np.empty(node_count),
        np.empty(node_count, np.int64),
        np.zeros(node_count + 1, np.int64),
    )
    is_banned, heuristic = np.zeros(len(forward[3]), np.bool_), np.empty(node_count)
    route_counts, lengths, links = np.empty(len(origin), np.int64), [0][:0], [np.int32(0)][:0]
    for pair in range(len(origin)):
        end = destination[pair]
        if pair == 0 or end != destination[pair - 1]:
            heuristic[:] = 0
            _run_a_star(backward, labels, is_banned, heuristic, end, route_counts[:0], -1, np.inf)
            for node in range(node_count):
                heuristic[node] = labels[0][node] if labels[2][node] == labels[2][-1] else np.inf
        routes = _run_yen(
            forward, backward[2], labels, is_banned, heuristic, origin[pair], end, count
        )
        route_counts[pair] = len(routes)
        for route in routes:
            lengths.append(len(route))
            for link in route:
                links.append(np.int32(link))
    return route_counts, np.array(lengths), np.array(links)


@kernel()
def _run_yen(
    graph: Graph,
    tail: Ints,
    labels: Labels,
    is_banned: Bools,
    heuristic: Floats,
    origin: int,
    end: int,
    count: int,
) -> list[Ints]:
    start, outgoing, head, cost, closed = graph
    # Route r follows route parent[r] for its first spur_index[r] links. Route 0 is the empty one.
    routes: list[Ints] = [np.empty(0, np.int64)]
    parent, spur_index = [0], [0]
    accepted = routes[:0]
    # (cost or lower bound, 0 for a route or 1 for the class that leaves it, route, link index)
    candidate_heap = [(heuristic[origin], 1, 0, 0)]
    while len(candidate_heap) and len(accepted) < count:
        _, is_class, route, index = heappop(candidate_heap)
        links = routes[route]
        if not is_class:
            accepted.append(links)
            node, distance = origin, 0.0
            for link_index in range(len(links) if len(accepted) < count else 0):
                lower_bound = np.inf
                for link in outgoing[start[node] : start[node + 1]]:
                    neighbour = head[link]
                    is_u_turn = link_index > 0 and neighbour == tail[links[link_index - 1]]
                    if (
                        link != links[link_index]
                        and not is_u_turn
                        and (neighbour == end or not closed[neighbour])
                    ):
                        lower_bound = min(lower_bound, distance + cost[link] + heuristic[neighbour])
                if link_index >= spur_index[route] and lower_bound < np.inf:
                    heappush(candidate_heap, (lower_bound, 1, route, link_index))
                node, distance = head[links[link_index]], distance + cost[links[link_index]]
            continue

        sibling = route
        while sibling:
            is_banned[routes[sibling][index]] = True
            sibling = parent[sibling] if spur_index[sibling] == index else 0
        # A class may be empty. Defer it, with a doubled margin, once another has a lower bound.
        limit = 2 * candidate_heap[0][0] - heuristic[origin] if len(candidate_heap) else np.inf
        limit = max(limit, candidate_heap[0][0]) if len(candidate_heap) else limit
        bound, has_route = _run_a_star(
            graph, labels, is_banned, heuristic, origin, links[:index], end, limit
        )
        sibling = route
        while sibling:
            is_banned[routes[sibling][index]] = False
            sibling = parent[sibling] if spur_index[sibling] == index else 0
        if has_route:
            heappush(candidate_heap, (bound, 0, len(routes), 0))
            routes.append(_trace_route(labels[1], tail, origin, end))
            parent.append(route)
            spur_index.append(index)
        elif bound < np.inf:
            heappush(candidate_heap, (bound, 1, route, index))
    return accepted


@kernel()
def _run_a_star(
    graph: Graph,
    labels: Labels,
    is_banned: Bools,
    heuristic: Floats,
    origin: int,
    prefix: Ints,
    end: int,
    limit: float,
) -> tuple[float, bool]:
    """Return (minimum cost to `end` after `prefix`, True), or (a bound above `limit`, False)."""
    start, outgoing, head, cost, closed = graph
    distance, last_link, stamp = labels
    stamp[-1] += 1
    node, prefix_cost = origin, 0.0
    for link in prefix:
        distance[node], stamp[node] = -1.0, stamp[-1]
        node, prefix_cost = head[link], prefix_cost + cost[link]
        last_link[node] = link
    distance[node], stamp[node] = prefix_cost, stamp[-1]
    # Among equal bounds the largest distance is expanded first, so that ties are not all explored.
    queue = [(prefix_cost + heuristic[node], -prefix_cost, node)]
    while len(queue):
        bound, negated_distance, node = heappop(queue)
        if node == end or bound > limit:
            return bound, node == end
        if -negated_distance > distance[node] or (closed[node] and node != origin):
            continue
        for link in outgoing[start[node] : start[node + 1]]:
            neighbour, candidate = head[link], distance[node] + cost[link]
            is_better = stamp[neighbour] != stamp[-1] or candidate < distance[neighbour]
            if is_better and not is_banned[link] and heuristic[neighbour] < np.inf:
                distance[neighbour], last_link[neighbour] = candidate, link
                stamp[neighbour] = stamp[-1]
                heappush(queue, (candidate + heuristic[neighbour], -candidate, neighbour))
    return np.inf, False


@kernel()
def _trace_route(last_link: Ints, tail: Ints, origin: int, end: int) -> Ints:
    length, node = 0, end
    while node != origin:
        length, node = length + 1, tail[last_link[node]]
    links, node = np.empty(length, np.int64), end
    for link_index in range(length - 1, -1, -1):
        links[link_index] = last_link[node]
        node = tail[last_link[node]]
    return links

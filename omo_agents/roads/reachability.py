"""Reachability of O/D pairs in a graph with nodes that routes may not pass through.

The search is a kernel because importing `scipy.sparse.csgraph` takes longer than most solves.
"""

import numpy as np

from omo_agents._support.arrays import Bools, Ints, compute_offsets
from omo_agents.jit import kernel


def find_unreachable_pairs(
    tail: Ints, head: Ints, closed: Bools, origin: Ints, destination: Ints
) -> Ints:
    """Return the indices, in ascending order, of the pairs that have no route on these links."""
    forward, backward = _Graph(tail, head, closed), _Graph(head, tail, closed)
    # In a real network, nearly every pair has a route through the open node of highest degree.
    nodes, pairs = np.arange(len(closed)), np.arange(len(origin))
    hub = np.where(closed, -1, np.diff(forward.offsets) * np.diff(backward.offsets)).argmax()
    if not closed[hub]:
        hubs = np.full(len(nodes), hub)
        reaches_hub = backward.check_reachability(hubs, nodes)[origin]
        pairs = pairs[~(reaches_hub & forward.check_reachability(hubs, nodes)[destination])]

    # Search from whichever of the remaining origins and destinations are fewer.
    graph, sources, targets = forward, origin[pairs], destination[pairs]
    if np.count_nonzero(np.bincount(targets)) < np.count_nonzero(np.bincount(sources)):
        graph, sources, targets = backward, targets, sources
    order = np.argsort(sources, kind="stable")
    return np.sort(pairs[order[~graph.check_reachability(sources[order], targets[order])]])


class _Graph:
    """Node v's links end at `heads[offsets[v]:offsets[v + 1]]`."""

    def __init__(self, tail: Ints, head: Ints, closed: Bools) -> None:
        self.offsets = compute_offsets(np.bincount(tail, minlength=len(closed)))
        self.heads, self.is_open = head[np.argsort(tail, kind="stable")], ~closed

    def check_reachability(self, sources: Ints, targets: Ints) -> Bools:
        """Return whether each of the sorted `sources` has a route to its entry of `targets`."""
        is_reachable = np.empty(len(sources), np.bool_)
        seen, queue = np.full((2, len(self.is_open)), -1)
        graph = self.offsets, self.heads, self.is_open
        _search_breadth_first(*graph, sources, targets, seen, queue, is_reachable)
        return is_reachable


@kernel(_nrt=False)
def _search_breadth_first(
    offsets: Ints,
    heads: Ints,
    is_open: Bools,
    sources: Ints,
    targets: Ints,
    seen: Ints,
    queue: Ints,
    is_reachable: Bools,
) -> None:
    """Run one search per distinct source, which ends when it has seen that source's targets."""
    front = end = 0
    for pair in range(len(sources)):
        source = sources[pair]
        if pair == 0 or source != sources[pair - 1]:
            seen[source], queue[0], front, end = source, source, 0, 1
        while seen[targets[pair]] != source and front < end:
            node = queue[front]
            front += 1
            if is_open[node] or node == source:
                for head in heads[offsets[node] : offsets[node + 1]]:
                    if seen[head] != source:
                        seen[head], queue[end] = source, head
                        end += 1
        is_reachable[pair] = seen[targets[pair]] == source

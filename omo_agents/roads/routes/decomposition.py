"""Kernels that decompose the flows of segments into loop-free routes."""

from typing import NamedTuple

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents.jit import kernel
from omo_agents.roads.routes.basis import Alternatives
from omo_agents.roads.routes.segments import unpack_alternative

# A route takes the rest of a flow if less than this fraction of it would remain.
_RELATIVE_REMAINDER = 4e-15


class Traversal(NamedTuple):
    """The state of a decomposition, in which routes use up the nonbasic flows in order.

    Attributes:
        basic: Each segment's basic alternative.
        head: Each link's head node.
        cursor: For each segment, 1 + the index of its current nonbasic alternative, or 0.
        remaining_flow: The flow of each nonbasic alternative that no route has taken yet.
        use_count: How often the current route uses each nonbasic alternative.
        used: The nonbasic alternatives of the current route.
        stack: The segments that the current route has yet to expand.
        links: The links of the current route.
        node_index: For each node, the number of links before it, if the current route visits it.
    """

    basic: Ints
    head: Ints
    cursor: Ints
    remaining_flow: Floats
    use_count: Ints
    used: Ints
    stack: Ints
    links: Ints
    node_index: Ints


class Decomposition(NamedTuple):
    """Each route's sorted pair, length and flow, and the total flow of the routes on each link."""

    pair: Ints
    length: Ints
    flow: Floats
    link_flow: Floats


@kernel(_nrt=False)
def bound_routes(
    basic: Ints,
    segment_flow: Floats,
    nonbasic: Alternatives,
    first_segment: int,
    max_cost: Floats,
    node_mask: Ints,
) -> None:
    """Extend `max_cost` and `node_mask` from the links to each used segment's routes.

    They become the maximum of the sum and the union. The cost is infinite if the two parts of an
    alternative have a common bit, since they may then visit the same node.
    """
    index = 0
    for segment in range(np.uint32(first_segment), np.uint32(len(basic))):
        cost, mask, alternative = 0.0, 0, basic[segment]
        while segment_flow[segment] > 0:
            first, second = unpack_alternative(alternative)
            has_common_bit = node_mask[first] & node_mask[second]
            cost = np.inf if has_common_bit else max(cost, max_cost[first] + max_cost[second])
            mask |= node_mask[first] | node_mask[second]
            if index == len(nonbasic.segment) or nonbasic.segment[index] != segment:
                break
            alternative = nonbasic.parts[index]
            index += 1
        max_cost[segment], node_mask[segment] = cost, mask


@kernel(_nrt=False)
def decompose_flows(
    pairs: Ints,
    start: Ints,
    demand: Floats,
    nonbasic: Alternatives,
    traversal: Traversal,
    out: Decomposition,
    link_offsets: Ints,
    route_links: Ints,
) -> tuple[int, bool]:
    """Write the routes of the sorted `pairs`. Return their count, and whether one had a loop.

    Unless `route_links` is empty, route r's links are written to it from `link_offsets[r]` on.
    """
    first_pair, route, has_any_loop = len(traversal.basic) - len(demand), 0, False
    for pair in pairs:
        remainder = demand[pair]
        while remainder > 0:
            length, used_count, has_loop = _trace_route(
                first_pair + pair, start[pair], nonbasic, traversal
            )
            flow = remainder
            for index in traversal.used[:used_count]:
                flow = min(flow, traversal.remaining_flow[index] / traversal.use_count[index])
            if remainder - flow <= _RELATIVE_REMAINDER * demand[pair]:
                flow = remainder
            _consume_flow(nonbasic, traversal, used_count, flow)
            out.pair[route], out.length[route], out.flow[route] = pair, length, flow
            for index in range(length):
                if len(route_links):
                    route_links[link_offsets[route] + index] = traversal.links[index]
                else:
                    out.link_flow[traversal.links[index]] += flow
            remainder, route, has_any_loop = remainder - flow, route + 1, has_any_loop or has_loop
    return route, has_any_loop


@kernel(_nrt=False)
def _trace_route(
    segment: int, start: int, nonbasic: Alternatives, traversal: Traversal
) -> tuple[int, int, bool]:
    """Expand `segment` from the node `start` into `traversal.links`, erasing loops.

    Returns the route's length, its number of nonbasic alternatives and whether it had a loop.
    """
    basic, head, cursor, _, use_count, used, stack, links, node_index = traversal
    length = used_count = 0
    stack[0], depth, has_loop = segment, 1, False
    while depth:
        depth -= 1
        current = stack[np.uint32(depth)]
        while current > len(head):
            alternative = basic[current]
            if cursor[current]:
                used[used_count] = index = cursor[current] - 1
                used_count += use_count[index] == 0
                use_count[index] += 1
                alternative = nonbasic.parts[index]
            current, stack[np.uint32(depth)] = unpack_alternative(alternative)
            depth += 1
        if current == len(head):
            continue
        links[np.uint32(length)], node = current, head[current]
        length += 1
        visit = 0 if node == start else node_index[node]
        if node == start or (0 < visit < length and head[links[visit - 1]] == node):
            length, has_loop = int(visit), True
        node_index[node] = length
    return length, used_count, has_loop


@kernel(_nrt=False, inline="always")
def _consume_flow(nonbasic: Alternatives, traversal: Traversal, count: int, flow: float) -> None:
    """Subtract `flow` from the `count` used alternatives, and advance past exhausted ones."""
    for index in traversal.used[:count]:
        traversal.remaining_flow[index] -= flow * traversal.use_count[index]
        traversal.use_count[index] = 0
        if traversal.remaining_flow[index] <= _RELATIVE_REMAINDER * nonbasic.flow[index]:
            segment, traversal.remaining_flow[index] = nonbasic.segment[index], 0.0
            has_next = index > 0 and nonbasic.segment[index - 1] == segment
            traversal.cursor[segment] = index if has_next else 0

"""Kernels over the flows of all segments.

Each segment has one *basic* alternative. Its *nonbasic* alternatives have explicit flows, and the
basic one carries the rest. Following basic alternatives down to the links gives a *basic route*.
"""

from typing import NamedTuple

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents.jit import kernel
from omo_agents.roads.routes.segments import unpack_alternative

#: A basic flow below this fraction of its segment's flow is rounding error.
RELATIVE_FLOW_TOLERANCE = 1e-13


class Alternatives(NamedTuple):
    """Nonbasic alternatives, sorted by segment.

    Attributes:
        segment: The segment that each belongs to.
        parts: Its two segments, packed.
        flow: Its flow.
        max_increase: The part of the basic flow that may move to it.
        key: A hash of the links in which its basic route and the segment's differ.
        reduced_cost: The cost of its basic route minus that of the segment's.
    """

    segment: Ints
    parts: Ints
    flow: Floats
    max_increase: Floats
    key: Ints
    reduced_cost: Floats


class BasicRoutes(NamedTuple):
    """The cost and the sum of link keys of each segment's basic route, up to the first pair."""

    cost: Floats
    key: Ints


def allocate_alternatives(count: int) -> Alternatives:
    """Return `count` uninitialised alternatives."""
    # With one block and not six, the C allocator reuses the memory between iterations.
    block = np.empty((6, count))
    integers = block.view(np.int64)
    segment = block[0].view(np.uint32)[:count]
    return Alternatives(segment, integers[1], block[2], block[3], integers[4], block[5])


@kernel(_nrt=False, forceinline=True)
def sum_parts(values: Floats | Ints, alternative: int | np.integer) -> float:
    first, second = unpack_alternative(alternative)
    total: float = values[first] + values[second]
    return total


@kernel(_nrt=False, forceinline=True)
def _has_links(alternative: int) -> bool:
    """Return False for two empty segments, with which pricing marks a segment that it skipped."""
    first, second = unpack_alternative(alternative)
    return bool(first != second)


@kernel(_nrt=False)
def update_basis(
    first_segment: int,
    end_segment: int,
    basic: Ints,
    segment_flow: Floats,
    shortest: Ints,
    margin: float,
    min_saving: float,
    routes: BasicRoutes,
    old: Alternatives,
    index: int,
    new: Alternatives,
) -> int:
    """Make the alternative with the most flow basic, and write the others to `new`.

    Alternatives with no flow or an infinite cost are dropped. The `shortest` is added if it is
    cheaper than the others by the fraction `margin`, and for an O/D pair by `min_saving` over
    its demand. The range's alternatives begin at `index` in `old`. Returns the number written.
    """
    count = 0
    segment = first_segment
    while segment < end_segment:
        stop = min(old.segment[index], end_segment) if index < len(old.segment) else end_segment
        segment = _accept_shortest(segment, stop, basic, segment_flow, shortest, routes)
        if segment == end_segment:
            break
        total, best, begin = segment_flow[segment], shortest[segment], count
        index, count = _copy_used(segment, basic[segment], total, routes, old, index, new, count)
        if count > begin:
            # A segment with little flow may still block a large saving for its users.
            min_difference = min_saving / total if segment >= len(routes.cost) else 0.0
            best, count = _select_basic(best, (margin, min_difference), routes, new, begin, count)
            for alternative in range(begin, count):
                new.segment[alternative] = segment
        elif total > 0 and not _has_links(best):
            best = basic[segment]  # It keeps its closed route, so that its users drop it.
        _set_basic(np.uint64(segment), best, basic, routes)
        segment += 1
    return count


@kernel(_nrt=False, forceinline=True)
def _accept_shortest(
    first: int, end: int, basic: Ints, segment_flow: Floats, shortest: Ints, routes: BasicRoutes
) -> int:
    """Make `shortest` basic until a segment's flow takes another route. Return it, or `end`."""
    for signed_segment in range(first, end):
        segment = np.uint64(signed_segment)
        if (segment_flow[segment] > 0) & (basic[segment] != shortest[segment]):
            return signed_segment
        _set_basic(segment, shortest[segment], basic, routes)
    return end


@kernel(_nrt=False, forceinline=True)
def _set_basic(segment: np.uint64, parts: int, basic: Ints, routes: BasicRoutes) -> None:
    basic[segment] = parts
    if segment < np.uint64(len(routes.cost)):
        routes.cost[segment] = sum_parts(routes.cost, parts)
        routes.key[segment] = sum_parts(routes.key, parts)


@kernel(_nrt=False, inline="always")
def _copy_used(
    segment: int,
    basic: int,
    total: float,
    routes: BasicRoutes,
    old: Alternatives,
    index: int,
    new: Alternatives,
    count: int,
) -> tuple[int, int]:
    """Copy a segment's open alternatives with flow. Return the next indices of `old` and `new`."""
    remainder = total
    while index < len(old.segment) and old.segment[index] == segment:
        if old.flow[index] > 0 and sum_parts(routes.cost, old.parts[index]) < np.inf:
            new.parts[count], new.flow[count] = old.parts[index], old.flow[index]
            remainder -= old.flow[index]
            count += 1
        index += 1
    if remainder > RELATIVE_FLOW_TOLERANCE * total and sum_parts(routes.cost, basic) < np.inf:
        new.parts[count], new.flow[count] = basic, remainder
        count += 1
    return index, count


@kernel(_nrt=False, inline="always")
def _select_basic(
    shortest: int,
    thresholds: tuple[float, float],
    routes: BasicRoutes,
    new: Alternatives,
    begin: int,
    end: int,
) -> tuple[int, int]:
    """Remove the basic one from a segment's alternatives. Return it, and the new `end`."""
    largest, min_cost = begin, np.inf
    for index in range(begin, end):
        new.reduced_cost[index] = cost = sum_parts(routes.cost, new.parts[index])
        min_cost = min(min_cost, cost)
        largest = index if new.flow[index] > new.flow[largest] else largest
    cost = sum_parts(routes.cost, shortest)
    if min_cost - cost > max(thresholds[0] * min_cost, thresholds[1]) and _has_links(shortest):
        new.parts[end], new.flow[end], new.reduced_cost[end] = shortest, 0.0, cost
        min_cost, end = cost, end + 1
    basic, basic_flow, basic_cost = new.parts[largest], new.flow[largest], new.reduced_cost[largest]
    end -= 1
    new.parts[largest], new.flow[largest] = new.parts[end], new.flow[end]
    new.reduced_cost[largest] = new.reduced_cost[end]
    # Half of the basic flow is reserved for the cheapest alternative, and the rest is split evenly.
    reserved = basic_flow / 2 if min_cost < basic_cost else 0.0
    even_share = (basic_flow - reserved) / (end - begin)
    for index in range(begin, end):
        new.max_increase[index] = even_share
        if new.reduced_cost[index] == min_cost:
            new.max_increase[index] += reserved
            reserved = 0.0
        new.reduced_cost[index] -= basic_cost
        new.key[index] = sum_parts(routes.key, new.parts[index]) - sum_parts(routes.key, basic)
    return basic, end


@kernel(_nrt=False)
def propagate_flows(
    first_segment: int,
    basic: Ints,
    segment_flow: Floats,
    nonbasic: Alternatives,
    previous_flow: Floats,
) -> None:
    """Add each segment's flow to the parts of its alternatives, from the pairs down to the links.

    Nonbasic flows that exceed their segment's flow are scaled down. Unless `previous_flow` is
    empty, all nonbasic flows are scaled with their segment's flow.
    """
    index = len(nonbasic.segment)
    next_segment = nonbasic.segment[index - 1] if index else 0
    for signed_segment in range(len(basic) - 1, first_segment - 1, -1):
        segment = np.uint32(signed_segment)
        remainder = segment_flow[segment]
        if segment == next_segment:
            end, total = index, 0.0
            while index and nonbasic.segment[index - 1] == segment:
                index -= 1
                total += nonbasic.flow[index]
            next_segment = nonbasic.segment[index - 1] if index else 0
            scale = remainder / previous_flow[segment] if len(previous_flow) and total else 1.0
            if total > 0 and remainder - scale * total <= RELATIVE_FLOW_TOLERANCE * remainder:
                scale, remainder = remainder / total, 0.0
            else:
                remainder -= scale * total
            for alternative in range(index, end):
                nonbasic.flow[alternative] *= scale
                _add_flow(segment_flow, nonbasic.parts[alternative], nonbasic.flow[alternative])
        if remainder > 0:
            _add_flow(segment_flow, basic[segment], remainder)


@kernel(_nrt=False, forceinline=True)
def _add_flow(segment_flow: Floats, alternative: int, flow: float) -> None:
    first, second = unpack_alternative(alternative)
    segment_flow[first] += flow
    segment_flow[second] += flow


@kernel(_nrt=False)
def rescale_increase_limits(segment_flow: Floats, nonbasic: Alternatives) -> None:
    """Scale each segment's `max_increase` values so that they sum to its current basic flow."""
    end = 0
    while end < len(nonbasic.segment):
        begin, segment = end, nonbasic.segment[end]
        basic_flow, total = segment_flow[segment], 0.0
        while end < len(nonbasic.segment) and nonbasic.segment[end] == segment:
            basic_flow -= nonbasic.flow[end]
            total += nonbasic.max_increase[end]
            end += 1
        for index in range(begin, end):
            nonbasic.max_increase[index] *= max(basic_flow, 0.0) / total if total > 0 else 0.0

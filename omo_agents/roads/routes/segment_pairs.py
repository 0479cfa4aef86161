"""Pairs of alternative segments: the distinct ways in which flow can move between routes.

Thousands of nonbasic alternatives differ from their basic ones in the same links. Each such group
is one variable, so the restricted master problem is small and has only bounds.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from omo_agents._support.arrays import Floats, Ints, compute_offsets
from omo_agents._support.threads import map_in_threads
from omo_agents.jit import kernel
from omo_agents.roads.routes.basis import Alternatives, rescale_increase_limits
from omo_agents.roads.routes.pool import RoutePool
from omo_agents.roads.routes.segments import unpack_alternative

# Beyond this many groups, the least important are left out of the iteration...
_MIN_SELECTED_GROUPS = 15_000
# ...as long as they hold no more than this fraction of the total importance.
_MAX_OMITTED_FRACTION = 0.04
_GROUPS_PER_PART = 4096


class SegmentPairs(NamedTuple):
    """A shift along pair p changes the flow of `link[k]` by `sign[k]` times its amount.

    Attributes:
        offsets: Pair p owns the entries k from `offsets[p]` to `offsets[p + 1]`.
        link: Each entry's link.
        sign: Each entry's multiplier.
        fixed_cost: Each pair's cost difference that does not depend on the total link flows.
        low: Each pair's minimum amount, at most 0.
        high: Each pair's maximum amount, at least 0.
    """

    offsets: Ints
    link: Ints
    sign: Ints
    fixed_cost: Floats
    low: Floats
    high: Floats


class AlternativeGroups:
    """The nonbasic alternatives of `pool`, grouped into segment pairs.

    `fixed_cost` is added to the link costs for this pool alone. Unless `select_all` is set, large
    problems omit the groups that matter least.
    """

    def __init__(self, pool: RoutePool, fixed_cost: Floats, select_all: bool = False) -> None:
        self._pool, nonbasic = pool, pool.nonbasic
        size = len(nonbasic.key)
        self._group, members = np.empty(size, np.uint32), np.empty(size, np.uint32)
        table, keys = np.zeros(2 << size.bit_length(), np.uint32), np.empty(size, np.int64)
        self._count = _group_by_key(nonbasic.key, table, keys, members, self._group)
        self._selected: Ints | slice = slice(None)
        members = members[: self._count]
        self._low, self._high = self._sum_bounds()
        if self._count > _MIN_SELECTED_GROUPS and not select_all:
            gradient = nonbasic.reduced_cost[members] * np.sign(nonbasic.key[members])
            self._selected = _select_groups(gradient, self._low, self._high)
        members = members[self._selected]
        self._selected_count = len(members)
        starts = range(0, max(len(members), 1), _GROUPS_PER_PART)
        self._parts = map_in_threads(
            lambda start: _expand_pairs(
                pool, members[start : start + _GROUPS_PER_PART], fixed_cost
            ),
            starts,
        )

    def __len__(self) -> int:
        return self._selected_count

    def _sum_bounds(self) -> tuple[Floats, Floats]:
        low, high = np.zeros(self._count), np.zeros(self._count)
        _add_bounds(self._pool.nonbasic, self._group, low, high)
        return low, high

    def refresh_bounds(self) -> None:
        """Recompute the bounds after the pool's flows have changed."""
        rescale_increase_limits(self._pool.flow, self._pool.nonbasic)
        self._low, self._high = self._sum_bounds()

    def get_bounds(self) -> tuple[Floats, Floats]:
        """Return the minimum and maximum amount of each selected group."""
        return self._low[self._selected], self._high[self._selected]

    def apply_shifts(self, amount: Floats) -> None:
        """Change the nonbasic flows. The members of a group move equal fractions of their limit."""
        amounts = np.zeros(self._count)
        amounts[self._selected] = amount
        _shift_flows(self._pool.nonbasic, self._group, self._low, self._high, amounts)

    @staticmethod
    def concatenate_bounds(groups: Sequence[AlternativeGroups]) -> tuple[Floats, Floats]:
        """Return the bounds of the selected segment pairs of all `groups`, in order."""
        low, high = zip(*(group.get_bounds() for group in groups), strict=True)
        return _join_arrays(low), _join_arrays(high)

    @staticmethod
    def concatenate_pairs(groups: Sequence[AlternativeGroups]) -> SegmentPairs:
        """Return the selected segment pairs of all `groups`, in order."""
        parts = [part for group in groups for part in group._parts]
        sizes, link, sign, fixed_cost = map(_join_arrays, zip(*parts, strict=True))
        low, high = AlternativeGroups.concatenate_bounds(groups)
        offsets = compute_offsets(sizes).astype(np.uint32)
        return SegmentPairs(offsets, link, sign, fixed_cost, low, high)


def _join_arrays[Array: Floats | Ints](arrays: Sequence[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else cast(Array, np.concatenate(arrays))


def _select_groups(gradient: Floats, low: Floats, high: Floats) -> Ints:
    """Return the groups with a large duality gap, or with enough flow to offset other shifts."""
    duality_gap, width = -gradient * np.where(gradient > 0, low, high), high - low
    importance = duality_gap + width * (duality_gap.sum() / width.sum())
    ascending = np.sort(importance)
    cumulative = np.cumsum(ascending)
    omitted_count = cumulative.searchsorted(_MAX_OMITTED_FRACTION * cumulative[-1])
    return np.flatnonzero(
        importance >= ascending[min(omitted_count, len(low) - _MIN_SELECTED_GROUPS)]
    )


def _expand_pairs(
    pool: RoutePool, members: Ints, fixed_cost: Floats
) -> tuple[Ints, Ints, Ints, Floats]:
    """Return the sizes, links, signs and fixed costs of the segment pairs of `members`."""
    sizes, pair_cost = np.empty(len(members), np.int64), np.empty(len(members))
    stack = np.empty(pool.batches.hierarchy.vertex_count + 4, np.uint32)
    link_count = len(fixed_cost)
    capacity = 128 * len(members) + link_count + 1
    while True:
        link, sign = np.empty(capacity, np.uint32), np.empty(capacity, np.int8)
        inputs = members, pool.nonbasic, pool.basic, fixed_cost
        multiplicity = np.zeros(link_count, np.int8)
        end = _write_differences(*inputs, stack, multiplicity, sizes, link, sign, pair_cost)
        if end >= 0:
            return sizes, link[:end].copy(), sign[:end].copy(), pair_cost
        capacity *= 4


@kernel(_nrt=False)
def _group_by_key(key: Ints, table: Ints, group_keys: Ints, members: Ints, group: Ints) -> int:
    """Number the distinct values of |key|, record one member of each, and return their count."""
    count, mask = 0, len(table) - 1
    for index in range(len(key)):
        magnitude = abs(key[index])
        slot = np.uint32(magnitude & mask)
        while table[slot] and group_keys[np.uint32(table[slot] - 1)] != magnitude:
            slot = np.uint32((slot + 1) & mask)
        if not table[slot]:
            group_keys[count], members[count] = magnitude, index
            table[slot] = count = count + 1
        group[index] = table[slot] - 1
    return count


@kernel(_nrt=False)
def _add_bounds(nonbasic: Alternatives, group: Ints, low: Floats, high: Floats) -> None:
    """A positive amount adds flow to members with a non-negative key, and takes it from others."""
    for index in range(len(group)):
        increase, decrease = nonbasic.max_increase[index], nonbasic.flow[index]
        is_forward = nonbasic.key[index] >= 0
        high[group[index]] += increase if is_forward else decrease
        low[group[index]] -= decrease if is_forward else increase


@kernel(_nrt=False)
def _shift_flows(
    nonbasic: Alternatives, group: Ints, low: Floats, high: Floats, fractions: Floats
) -> None:
    """Convert the amounts in `fractions` to fractions of their bounds, and apply those."""
    for index, amount in enumerate(fractions):
        if amount:
            fractions[index] /= high[index] if amount > 0 else -low[index]
    for index in range(len(group)):
        fraction = fractions[group[index]] if nonbasic.key[index] >= 0 else -fractions[group[index]]
        limit = nonbasic.max_increase[index] if fraction > 0 else nonbasic.flow[index]
        nonbasic.flow[index] = max(nonbasic.flow[index] + fraction * limit, 0.0)


@kernel(_nrt=False)
def _write_differences(
    members: Ints,
    nonbasic: Alternatives,
    basic: Ints,
    fixed_cost: Floats,
    stack: Ints,
    multiplicity: Ints,
    sizes: Ints,
    link: Ints,
    sign: Ints,
    pair_cost: Floats,
) -> int:
    """Write the links in which each member's basic route and its segment's differ.

    Returns the number of entries, or -1 if `link` is too short.
    """
    empty, end = len(multiplicity), 0
    for pair in range(len(members)):
        member, begin = members[pair], end
        direction = 1 if nonbasic.key[member] >= 0 else -1
        for alternative in (nonbasic.parts[member], basic[nonbasic.segment[member]]):
            (stack[0], stack[1]), depth = unpack_alternative(alternative), 2
            while depth:
                depth -= 1
                segment = stack[np.uint32(depth)]
                while segment > empty:
                    segment, stack[np.uint32(depth)] = unpack_alternative(basic[segment])
                    depth += 1
                if segment < empty:
                    if end == len(link):
                        return -1
                    link[np.uint64(end)] = segment
                    multiplicity[segment] += direction
                    end += 1
            direction = -direction
        visited, end, pair_cost[pair] = link[begin:end], begin, 0.0
        for segment in visited:
            link[np.uint64(end)], sign[np.uint64(end)] = segment, multiplicity[segment]
            pair_cost[pair] += multiplicity[segment] * fixed_cost[segment]
            end += multiplicity[segment] != 0
            multiplicity[segment] = 0
        sizes[pair] = end - begin
    return end

"""The numbering of route segments, in which the solver stores all routes at once.

A *segment* stands for the routes between two vertices of the hierarchy. Each of its
*alternatives* concatenates two segments with lower numbers, so it splits a route at the highest
interior vertex. Segments are numbered in this order:

    links           no alternatives
    empty segment   no links; its number is the link count
    directed arcs   (link, empty), or the two directed arcs of a lower triangle
    start labels    upward from a start to an ancestor: (start label, directed arc)
    target labels   downward from an ancestor to a target: (directed arc, target label)
    O/D pairs       (start label, target label) of one apex

All routes through a segment share its alternatives, so storage grows with the number of pairs and
not with the length of their routes. An alternative is packed as first << 32 | second.
"""

from typing import NamedTuple

import numpy as np

from omo_agents._support.arrays import Ints, compute_offsets
from omo_agents._support.errors import InputError
from omo_agents.jit import kernel
from omo_agents.roads.hierarchy.batches import Batches, compute_search_spaces
from omo_agents.roads.hierarchy.simd import LANE_COUNT

MAX_SEGMENTS = 400_000_000


class SegmentLayout(NamedTuple):
    """The segment numbers of a set of batched O/D pairs.

    Labels are numbered by batch, then by vertex of the batch's search space, then by lane.

    Attributes:
        empty: The empty segment. Directed arc a is segment `empty` + 1 + a.
        first_pair: The segment of the first sorted pair.
        start_arc_count: The number of arcs in the search spaces of all start batches.
        start_vertices: The distinct start vertices, ascending, in batches of LANE_COUNT.
        start_index: Each start vertex's index in `start_vertices`.
        start_space_offsets: The bounds of each start batch in `start_space`.
        start_space: Each start batch's vertices and their ancestors, ascending.
        start_label_offsets: The first label of each start batch, and the end of the last.
        target_label_offsets: The same for target batches.
    """

    empty: int
    first_pair: int
    start_arc_count: int
    start_vertices: Ints
    start_index: Ints
    start_space_offsets: Ints
    start_space: Ints
    start_label_offsets: Ints
    target_label_offsets: Ints


def build_segment_layout(batches: Batches) -> SegmentLayout:
    """Number the segments of `batches`. Raises InputError above MAX_SEGMENTS."""
    hierarchy, layout = batches.hierarchy, batches.layout
    is_start = np.zeros(hierarchy.vertex_count, np.bool_)
    is_start[layout.start_vertex] = True
    starts = np.flatnonzero(is_start).astype(np.uint32)
    seeds = [starts[first : first + LANE_COUNT] for first in range(0, len(starts), LANE_COUNT)]
    space_offsets, space, arc_counts = compute_search_spaces(hierarchy, seeds)
    empty = len(batches.head)
    start_labels = empty + 1 + 2 * hierarchy.arc_count + LANE_COUNT * space_offsets
    target_space_offsets = compute_offsets(np.diff(layout.search_space_offsets)[::2])
    target_labels = start_labels[-1] + LANE_COUNT * target_space_offsets
    if (segment_count := target_labels[-1] + len(batches.order)) > MAX_SEGMENTS:
        raise InputError(
            f"the demand needs {segment_count:,} route segments, over the limit of "
            f"{MAX_SEGMENTS:,}; merge zones or extract a smaller area"
        )
    return SegmentLayout(
        empty,
        int(target_labels[-1]),
        int(arc_counts.sum()),
        starts,
        np.cumsum(is_start) - 1,
        space_offsets,
        space,
        start_labels,
        target_labels,
    )


@kernel(_nrt=False, forceinline=True)
def pack_alternative(first: int | np.integer, second: int | np.integer) -> np.int64:
    return np.int64(first) << 32 | np.int64(second)


@kernel(_nrt=False, forceinline=True)
def unpack_alternative(alternative: int | np.integer) -> tuple[np.uint32, np.uint32]:
    return np.uint32(alternative >> 32), np.uint32(alternative & 0xFFFFFFFF)


@kernel(_nrt=False, forceinline=True)
def find_start_label(segments: SegmentLayout, start: int, ancestor: int) -> int:
    """Return the label from the vertex `start` up to `ancestor`, by binary search."""
    batch, lane = divmod(segments.start_index[start], LANE_COUNT)
    index = segments.start_space_offsets[batch]
    size = segments.start_space_offsets[batch + 1] - index
    while size > 1:
        half = size >> 1
        index += half * (segments.start_space[np.uint64(index + half)] <= ancestor)
        size -= half
    label: int = segments.start_label_offsets[0] + index * LANE_COUNT + lane
    return label

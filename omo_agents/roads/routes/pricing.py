"""Pricing: the shortest alternative of every segment under given link costs."""

from typing import Any, NamedTuple

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents._support.threads import map_in_threads, split_evenly
from omo_agents.jit import kernel
from omo_agents.roads.hierarchy.batches import Batches, BatchLayout
from omo_agents.roads.hierarchy.metric import SearchGraph, customize_metric
from omo_agents.roads.hierarchy.simd import LANE_COUNT, allocate_aligned_array
from omo_agents.roads.hierarchy.sweeps import (
    Predecessors,
    prepare_batch,
    scan_ascending,
    scan_descending,
)
from omo_agents.roads.routes.segments import SegmentLayout, find_start_label, pack_alternative

_MIN_ARCS_PER_PART = 100_000
_MIN_LABELS_PER_PART = 50_000


class _Workspace(NamedTuple):
    """One thread's scratch arrays. All but `lane_codes` are indexed by vertex.

    `row` and `lane_codes` are those of `Predecessors`. `cached_label` is the start label that ends
    at `cached_apex`.
    """

    distance: Floats
    apex: Ints
    lane_codes: Ints
    row: Ints
    cached_apex: Ints
    cached_label: Ints


class Pricing:
    """Finds shortest routes for a set of batched O/D pairs.

    Attributes:
        shortest: Each segment's shortest alternative. A segment that is on no shortest route may
            have a longer one, or two empty segments.
        pair_distance: Each sorted pair's shortest-route cost.
    """

    def __init__(self, batches: Batches, segments: SegmentLayout) -> None:
        self._batches, self._segments = batches, segments
        self.shortest = np.zeros(segments.first_pair + len(batches.order), np.int64)
        self.pair_distance = np.empty(len(batches.order))
        label_counts = np.diff(segments.start_label_offsets)
        self._parts = [
            *((True, part) for part in split_evenly(batches.arc_counts, _MIN_ARCS_PER_PART, 8)),
            *((False, part) for part in split_evenly(label_counts, _MIN_LABELS_PER_PART, 8)),
        ]
        self._arc_scan_count = 2 * (int(batches.arc_counts.sum()) + segments.start_arc_count)
        self._idle_workspaces: list[_Workspace] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle_workspaces": []}

    def set_costs(self, cost: Floats) -> None:
        """Update the attributes for the link costs `cost`, which may be infinite."""
        weight, table, upward, downward = customize_metric(
            self._batches.hierarchy, cost, self._arc_scan_count, with_routes=True
        )
        _price_arcs(weight, table, self._segments.empty, self.shortest)

        def price_batches(part: tuple[bool, range]) -> None:
            (is_target, batches), workspace = part, self._acquire_workspace()
            common = self._segments, batches.start, batches.stop, workspace, self.shortest, upward
            if is_target:
                _price_targets(*common, downward, self._batches.layout, self.pair_distance)
            else:
                _price_starts(*common)
            self._idle_workspaces.append(workspace)

        if len(self._parts) > 2:
            map_in_threads(price_batches, self._parts)
        else:
            for part in self._parts:
                price_batches(part)

    def _acquire_workspace(self) -> _Workspace:
        try:
            return self._idle_workspaces.pop()
        except IndexError:
            vertex_count = self._batches.hierarchy.vertex_count
            return _Workspace(
                allocate_aligned_array(vertex_count, np.float64),
                allocate_aligned_array(vertex_count, np.uint32),
                np.empty(LANE_COUNT, np.int64),
                *np.full((3, vertex_count), -1),
            )


@kernel(_nrt=False)
def _price_arcs(weight: Floats, unpacking_table: Ints, empty: int, shortest: Ints) -> None:
    for arc in range(len(weight)):
        route = unpacking_table[arc]
        if weight[arc] == np.inf:
            shortest[empty + 1 + arc] = pack_alternative(empty, empty)
        elif route < 0:
            shortest[empty + 1 + arc] = pack_alternative(~route, empty)
        else:
            shortest[empty + 1 + arc] = route + pack_alternative(empty + 1, empty + 1)


@kernel(_nrt=False)
def _price_labels(
    graph: SearchGraph,
    space: Ints,
    seeds: Ints,
    empty: int,
    label: int,
    is_upward: np.bool_,
    workspace: _Workspace,
    shortest: Ints,
) -> None:
    """Run an ascending scan that sets the alternatives of the labels from `label` on."""
    codes = shortest[label : label + LANE_COUNT * len(space)]
    for index in range(len(codes)):
        codes[index] = pack_alternative(empty, empty)
    # A packed alternative is linear in its two parts: the lower label and the arc.
    label_stride, arc_stride = (1 << 32, 1) if is_upward else (1, 1 << 32)
    for lane in range(LANE_COUNT):
        workspace.lane_codes[lane] = label_stride * (label + lane) + arc_stride * (empty + 1)
    row_stride = LANE_COUNT * label_stride
    out = Predecessors(workspace.row, codes, workspace.lane_codes, row_stride, arc_stride)
    scan_ascending(graph, space, seeds, workspace.distance, out)


@kernel(_nrt=False)
def _price_starts(
    segments: SegmentLayout,
    first_batch: int,
    end_batch: int,
    workspace: _Workspace,
    shortest: Ints,
    upward: SearchGraph,
) -> None:
    offsets = segments.start_space_offsets
    for batch in range(first_batch, end_batch):
        space = segments.start_space[offsets[batch] : offsets[batch + 1]]
        seeds = segments.start_vertices[batch * LANE_COUNT : (batch + 1) * LANE_COUNT]
        label = segments.start_label_offsets[batch]
        _price_labels(upward, space, seeds, segments.empty, label, np.True_, workspace, shortest)


@kernel(_nrt=False)
def _price_targets(
    segments: SegmentLayout,
    first_batch: int,
    end_batch: int,
    workspace: _Workspace,
    shortest: Ints,
    upward: SearchGraph,
    downward: SearchGraph,
    layout: BatchLayout,
    pair_distance: Floats,
) -> None:
    """Set the alternatives of the target labels and pairs of a range of batches."""
    distance, apexes, _, row, cached_apex, cached_label = workspace
    pair_shortest = shortest[segments.first_pair :]
    for batch in range(first_batch, end_batch):
        seeds, space, start_space = prepare_batch(layout, batch, distance)
        label = segments.target_label_offsets[batch]
        _price_labels(downward, space, seeds, segments.empty, label, np.False_, workspace, shortest)
        scan_descending(upward, start_space, distance, apexes)
        offsets = layout.pair_offsets[batch * LANE_COUNT :]
        for lane in range(len(seeds)):
            for pair in range(np.uint32(offsets[lane]), np.uint32(offsets[lane + 1])):
                start = layout.start_vertex[pair]
                apex, pair_distance[pair] = apexes[start, lane], distance[start, lane]
                if cached_apex[start] != apex:
                    cached_apex[start] = apex
                    cached_label[start] = find_start_label(segments, start, apex)
                pair_shortest[pair] = pack_alternative(
                    cached_label[start], label + LANE_COUNT * row[apex] + lane
                )

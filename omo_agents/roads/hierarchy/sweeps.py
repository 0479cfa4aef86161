"""PHAST sweeps over a customised hierarchy, with one source per SIMD lane."""

from typing import NamedTuple

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents.jit import kernel
from omo_agents.roads.hierarchy.batches import BatchLayout
from omo_agents.roads.hierarchy.metric import SearchGraph
from omo_agents.roads.hierarchy.simd import LANE_COUNT, load, plus, store, where_less


class Predecessors(NamedTuple):
    """The output in which an ascending scan encodes each path's last arc and previous vertex.

    Attributes:
        row: Each vertex's index in the search space, which the scan sets.
        codes: A row of LANE_COUNT entries per vertex of the space. Each with a path is set to
            `lane_codes[lane] + row_stride * row[previous vertex] + arc_stride * directed arc`.
    """

    row: Ints
    codes: Ints
    lane_codes: Ints
    row_stride: int
    arc_stride: int


@kernel(_nrt=False)
def scan_ascending(
    graph: SearchGraph, space: Ints, seeds: Ints, distance: Floats, out: Predecessors | None
) -> None:
    """Set distance[v, lane] to the cost along `graph` between `seeds[lane]` and v in `space`."""
    for row, vertex in enumerate(space):
        store(distance, vertex, np.inf)
        if out is not None:
            out.row[vertex] = row
    for lane in range(len(seeds)):
        distance[seeds[lane], lane] = 0.0
    for row, vertex in enumerate(space):
        lower = load(distance, vertex)
        if out is not None:
            lower_codes = plus(load(out.lane_codes, 0), out.row_stride * row)
        for arc in range(graph.offsets[vertex], graph.offsets[vertex + 1]):
            upper = graph.upper_vertex[arc]
            new, old = plus(lower, graph.weight[arc]), load(distance, upper)
            store(distance, upper, where_less(new, old, new, old))
            if out is not None:
                codes = plus(lower_codes, out.arc_stride * graph.directed_arc[arc])
                upper_row = out.row[upper]
                store(out.codes, upper_row, where_less(new, old, codes, load(out.codes, upper_row)))


@kernel(_nrt=False)
def scan_descending(upward: SearchGraph, space: Ints, distance: Floats, apex: Ints | None) -> None:
    """Extend downward distances to the targets into full distances, for the vertices in `space`.

    Unless it is None, `apex` receives the highest vertex of each shortest route.
    """
    for index in range(len(space) - 1, -1, -1):
        vertex = space[index]
        best = load(distance, vertex)
        # Highest first: the lowest neighbour's row has only just been stored.
        arcs = range(upward.offsets[vertex + 1] - 1, upward.offsets[vertex] - 1, -1)
        if apex is not None:
            store(apex, vertex, vertex)
            best_apex = load(apex, vertex)
            for arc in arcs:
                upper = upward.upper_vertex[np.uint32(arc)]
                new = plus(load(distance, upper), upward.weight[np.uint32(arc)])
                best_apex = where_less(new, best, load(apex, upper), best_apex)
                best = where_less(new, best, new, best)
            store(apex, vertex, best_apex)
        else:
            for arc in arcs:
                upper = upward.upper_vertex[np.uint32(arc)]
                new = plus(load(distance, upper), upward.weight[np.uint32(arc)])
                best = where_less(new, best, new, best)
        store(distance, vertex, best)


@kernel(_nrt=False)
def prepare_batch(layout: BatchLayout, batch: int, distance: Floats) -> tuple[Ints, Ints, Ints]:
    """Reset the distances of the starts of `batch`. Return its targets and two search spaces."""
    offsets = layout.search_space_offsets[2 * batch :]
    target_space = layout.search_space[offsets[0] : offsets[1]]
    start_space = layout.search_space[offsets[1] : offsets[2]]
    for vertex in start_space:
        store(distance, vertex, np.inf)
    targets = layout.target_vertex[batch * LANE_COUNT : (batch + 1) * LANE_COUNT]
    return targets, target_space, start_space


@kernel(_nrt=False)
def compute_pair_distances(
    layout: BatchLayout,
    first_batch: int,
    end_batch: int,
    upward: SearchGraph,
    downward: SearchGraph,
    distance: Floats,
    out: Floats,
) -> None:
    """Write the distances of the sorted pairs of a range of batches into `out`, from index 0."""
    count = 0
    for batch in range(first_batch, end_batch):
        targets, target_space, start_space = prepare_batch(layout, batch, distance)
        scan_ascending(downward, target_space, targets, distance, None)
        scan_descending(upward, start_space, distance, None)
        offsets = layout.pair_offsets[batch * LANE_COUNT : (batch + 1) * LANE_COUNT + 1]
        for lane in range(len(offsets) - 1):
            for vertex in layout.start_vertex[offsets[lane] : offsets[lane + 1]]:
                out[np.uint64(count)] = distance[vertex, lane]
                count += 1

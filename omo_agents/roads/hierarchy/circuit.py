"""The sums over routes of some batches of O/D pairs, as sum-product circuits.

A circuit's *nodes* each hold one SIMD vector. With V vertices, node v sums the paths between
vertex v and the batch's seeds that stay below v, node V + v sums all routes from v to the seeds,
and node 2V + l is the unit vector of lane l. Weights are numbered as directed arcs, followed by
one weight equal to 1.
"""

from typing import NamedTuple

import numpy as np

from omo_agents._support.arrays import Floats, Ints, compute_offsets, concatenate_ranges
from omo_agents.jit import kernel
from omo_agents.roads.hierarchy.batches import BatchLayout
from omo_agents.roads.hierarchy.contraction import ContractionHierarchy
from omo_agents.roads.hierarchy.simd import LANE_COUNT

UPWARD, DOWNWARD = range(2)


class Circuit(NamedTuple):
    """Steps that each set one node to a sum of terms, weight · node.

    Attributes:
        batch_offsets: The bounds of each batch in `schedule`.
        schedule: The steps of each batch, in order of evaluation.
        output: The node that each step sets.
        term_offsets: The bounds of each step's terms.
        term_weight: Each term's weight.
        term_node: Each term's node.
    """

    batch_offsets: Ints
    schedule: Ints
    output: Ints
    term_offsets: Ints
    term_weight: Ints
    term_node: Ints

    def count_terms(self) -> Ints:
        """Return the number of terms in each batch."""
        sizes = np.diff(self.term_offsets.astype(np.int64))[self.schedule]
        return np.add.reduceat(sizes, self.batch_offsets[:-1])


class Rows(NamedTuple):
    """The distinct start vertices of each batch. A row holds one pair in each lane.

    Attributes:
        batch_offsets: The bounds of each batch's rows.
        vertex: Each row's start vertex.
        pair_index: For each sorted pair, its row · LANE_COUNT + its lane.
    """

    batch_offsets: Ints
    vertex: Ints
    pair_index: Ints

    def scatter_values(self, values: Floats) -> Floats:
        """Return one value per pair by row and lane, with zeros where there is no pair."""
        rows = np.zeros((len(self.vertex), LANE_COUNT))
        rows.ravel()[self.pair_index] = values
        return rows


def select_spaces(layout: BatchLayout, batches: range, side: int) -> tuple[Ints, Ints]:
    """Return the offsets and vertices of the spaces above the targets (side 0) or the starts."""
    bounds = layout.search_space_offsets[2 * batches.start + side : 2 * batches.stop + side]
    sizes = bounds[1::2] - bounds[::2]
    return compute_offsets(sizes), layout.search_space[concatenate_ranges(bounds[::2], sizes)]


def build_ascending_circuit(
    hierarchy: ContractionHierarchy, seeds: Ints, spaces: tuple[Ints, Ints], direction: int
) -> Circuit:
    """Return the circuit that sums the paths of one `direction` between `seeds` and ancestors."""
    space_offsets, space = spaces
    term_count = int(np.diff(hierarchy.arc_offsets)[space].sum()) + len(seeds)
    steps = np.arange(len(space), dtype=np.uint32)
    terms = (np.zeros(size, np.uint32) for size in (len(space) + 1, term_count, term_count))
    circuit = Circuit(space_offsets, steps, space, *terms)
    cursor = np.zeros(hierarchy.vertex_count, np.int64)
    _write_ascending_terms(
        hierarchy.arc_offsets, hierarchy.arc_head, seeds, direction, cursor, circuit
    )
    return circuit


def build_descending_circuit(hierarchy: ContractionHierarchy, spaces: tuple[Ints, Ints]) -> Circuit:
    """Return the circuit that extends paths to the targets by upward arcs, within `spaces`."""
    space_offsets, space = spaces
    vertex_count, arc_offsets = hierarchy.vertex_count, hierarchy.arc_offsets
    vertices = np.arange(vertex_count, dtype=np.uint32)
    batch = np.arange(len(space_offsets) - 1).repeat(np.diff(space_offsets))
    schedule = space[(space_offsets[:-1] + space_offsets[1:] - 1)[batch] - np.arange(len(space))]
    first_arcs = arc_offsets[:-1].astype(np.int64)
    upward_arcs = 2 * np.arange(hierarchy.arc_count, dtype=np.uint32)
    return Circuit(
        space_offsets,
        schedule,
        vertex_count + vertices,
        np.add(arc_offsets, np.arange(vertex_count + 1), dtype=np.uint32, casting="unsafe"),
        np.insert(upward_arcs, first_arcs, 2 * hierarchy.arc_count),
        np.insert(vertex_count + hierarchy.arc_head, first_arcs, vertices),
    )


def build_rows(layout: BatchLayout, batches: range) -> Rows:
    """Return the rows of `batches`, in order of their first pair."""
    pair_offsets = layout.pair_offsets[batches.start * LANE_COUNT : batches.stop * LANE_COUNT + 1]
    vertex, pair_index = (np.empty(pair_offsets[-1] - pair_offsets[0], np.uint32) for _ in range(2))
    rows = Rows(np.zeros(len(batches) + 1, np.int64), vertex, pair_index)
    _write_rows(pair_offsets, layout.start_vertex, np.full(len(layout.arc_offsets), -1), rows)
    return rows._replace(vertex=vertex[: rows.batch_offsets[-1]].copy())


@kernel(_nrt=False)
def _write_ascending_terms(
    arc_offsets: Ints, arc_head: Ints, seeds: Ints, direction: int, cursor: Ints, circuit: Circuit
) -> None:
    """A vertex's terms come from the arcs below it, so each batch is a counting sort by head."""
    batch_offsets, _, output, term_offsets, term_weight, term_node = circuit
    for batch in range(len(batch_offsets) - 1):
        space = output[batch_offsets[batch] : batch_offsets[batch + 1]]
        batch_seeds = seeds[batch * LANE_COUNT : (batch + 1) * LANE_COUNT]
        for seed in batch_seeds:
            cursor[seed] = 1
        for step in range(batch_offsets[batch], batch_offsets[batch + 1]):
            vertex = output[step]
            term_offsets[step + 1] = term_offsets[step] + cursor[vertex]
            cursor[vertex] = term_offsets[step]
            for arc in range(arc_offsets[vertex], arc_offsets[vertex + 1]):
                cursor[arc_head[arc]] += 1
        for vertex in space:
            for arc in range(arc_offsets[vertex], arc_offsets[vertex + 1]):
                term = cursor[arc_head[arc]]
                term_weight[term], term_node[term] = 2 * arc + direction, vertex
                cursor[arc_head[arc]] += 1
        for lane, seed in enumerate(batch_seeds):
            term_weight[cursor[seed]] = 2 * len(arc_head)
            term_node[cursor[seed]] = 2 * len(cursor) + lane
        for vertex in space:
            cursor[vertex] = 0


@kernel(_nrt=False)
def _write_rows(pair_offsets: Ints, start_vertex: Ints, last_row: Ints, rows: Rows) -> None:
    row_count = 0
    for target in range(len(pair_offsets) - 1):
        batch, lane = divmod(target, LANE_COUNT)
        for pair in range(pair_offsets[target], pair_offsets[target + 1]):
            vertex = start_vertex[pair]
            if last_row[vertex] < rows.batch_offsets[batch]:
                rows.vertex[row_count], last_row[vertex] = vertex, row_count
                row_count += 1
            rows.pair_index[pair - pair_offsets[0]] = last_row[vertex] * LANE_COUNT + lane
        rows.batch_offsets[batch + 1] = row_count

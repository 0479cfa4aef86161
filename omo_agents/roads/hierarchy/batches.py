"""O/D pairs sorted by destination, in batches with one destination per SIMD lane."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from omo_agents._support.arrays import Floats, Ints, compute_offsets
from omo_agents.jit import kernel
from omo_agents.roads.hierarchy.contraction import ContractionHierarchy
from omo_agents.roads.hierarchy.simd import LANE_COUNT
from omo_agents.roads.network import Network


class BatchLayout(NamedTuple):
    """The arrays that sweep kernels read. Batch b has the targets from b · LANE_COUNT on.

    Attributes:
        arc_offsets: As in the hierarchy.
        arc_head: As in the hierarchy.
        target: Each target's node.
        target_vertex: Each target's vertex.
        pair_offsets: The index of each target's first sorted pair.
        start_vertex: The vertex at the other end of each sorted pair.
        search_space_offsets: Bounds of the search spaces. Space 2b holds the targets of batch b
            and their ancestors, and space 2b + 1 its start vertices and their ancestors.
        search_space: The vertices of all search spaces, each in ascending order.
    """

    arc_offsets: Ints
    arc_head: Ints
    target: Ints
    target_vertex: Ints
    pair_offsets: Ints
    start_vertex: Ints
    search_space_offsets: Ints
    search_space: Ints


@dataclass(frozen=True, eq=False)
class Batches:
    """A set of O/D pairs, arranged for sweeps.

    Attributes:
        hierarchy: The network's hierarchy, reversed if `is_reversed`.
        is_reversed: Whether all links and pairs are reversed, so that origins are the targets.
        order: The original index of each sorted pair.
        start: The node at the other end from the target, for each sorted pair.
        head: Each link's head node, or its tail node if `is_reversed`.
        arc_counts: The work of each batch: its arcs and pairs.
        layout: The arrays that kernels read.
    """

    hierarchy: ContractionHierarchy
    is_reversed: bool
    order: Ints
    start: Ints
    head: Ints
    arc_counts: Ints
    layout: BatchLayout

    def get_targets(self, batches: range) -> range:
        return range(
            batches.start * LANE_COUNT, min(batches.stop * LANE_COUNT, len(self.layout.target))
        )

    def get_pairs(self, batches: range) -> slice:
        targets = self.get_targets(batches)
        return slice(
            self.layout.pair_offsets[targets.start], self.layout.pair_offsets[targets.stop]
        )

    def restore_order(self, values: Floats) -> Floats:
        result = np.empty_like(values)
        result[self.order] = values
        return result


def get_batches(network: Network) -> Batches:
    """Return the batches of all the network's pairs, cached on the network."""
    if "batches" not in network.demand_cache:
        network.demand_cache["batches"] = build_batches(
            network, network.origin, network.destination
        )
    batches: Batches = network.demand_cache["batches"]
    return batches


def build_batches(
    network: Network,
    origin: Ints,
    destination: Ints,
    is_reversed: bool | None = None,
    hierarchy: ContractionHierarchy | None = None,
) -> Batches:
    """Batch the pairs. By default they are reversed if origins are under half the destinations."""
    hierarchy, head = hierarchy or network.hierarchy, network.head
    origin_counts, destination_counts = (
        np.bincount(end, minlength=len(network.nodes)) for end in (origin, destination)
    )
    if is_reversed is None:
        is_reversed = bool(
            2 * np.count_nonzero(origin_counts) < np.count_nonzero(destination_counts)
        )
    if is_reversed:
        hierarchy, head = hierarchy.to_reversed(), network.tail
        origin, destination, destination_counts = destination, origin, origin_counts
    target = np.flatnonzero(destination_counts)
    target = target[np.argsort(hierarchy.sink[target])]
    pair_offsets = compute_offsets(destination_counts[target])
    cursor = np.empty(len(destination_counts), np.int64)
    cursor[target] = pair_offsets[:-1]
    order = np.empty(len(origin), np.int64)
    start, start_vertex = np.empty((2, len(origin)), np.uint32)
    _sort_pairs(
        origin.copy(), destination.copy(), hierarchy.source, cursor, order, start, start_vertex
    )

    target_vertex = hierarchy.sink[target].astype(np.uint32)
    batch_starts = np.arange(0, len(target), LANE_COUNT)
    seed_sets: list[Ints] = []
    for first, end in pairwise([*batch_starts.tolist(), len(target)]):
        seed_sets += target_vertex[first:end], start_vertex[pair_offsets[first] : pair_offsets[end]]
    search_space_offsets, search_space, arc_counts = compute_search_spaces(hierarchy, seed_sets)
    layout = BatchLayout(
        hierarchy.arc_offsets,
        hierarchy.arc_head,
        target,
        target_vertex,
        pair_offsets,
        start_vertex,
        search_space_offsets,
        search_space,
    )
    arc_counts = arc_counts[::2] + arc_counts[1::2]
    arc_counts += np.add.reduceat(destination_counts[target], batch_starts)
    return Batches(hierarchy, is_reversed, order, start, head.astype(np.uint32), arc_counts, layout)


def compute_search_spaces(
    hierarchy: ContractionHierarchy, seed_sets: Sequence[Ints]
) -> tuple[Ints, Ints, Ints]:
    """Return the offsets, vertices and arc counts of the seed sets with their ancestors."""
    seen = np.full(hierarchy.vertex_count, -1)
    ancestors = np.empty(hierarchy.vertex_count, np.uint32)
    tree = hierarchy.terminal_count, hierarchy.arc_offsets, hierarchy.arc_head
    spaces, arc_counts = [], np.zeros(len(seed_sets), np.int64)
    for index, seeds in enumerate(seed_sets):
        count, arc_counts[index] = _collect_ancestors(*tree, seeds, index, seen, ancestors)
        spaces.append(np.sort(ancestors[:count]))
    return compute_offsets([len(space) for space in spaces]), np.concatenate(spaces), arc_counts


@kernel(_nrt=False)
def _sort_pairs(
    origin: Ints,
    destination: Ints,
    source: Ints,
    cursor: Ints,
    order: Ints,
    start: Ints,
    start_vertex: Ints,
) -> None:
    for pair in range(len(origin)):
        index = cursor[destination[pair]]
        cursor[destination[pair]] += 1
        order[index], start[index], start_vertex[index] = pair, origin[pair], source[origin[pair]]


@kernel(_nrt=False)
def _collect_ancestors(
    terminal_count: int,
    arc_offsets: Ints,
    arc_head: Ints,
    seeds: Ints,
    mark: int,
    seen: Ints,
    ancestors: Ints,
) -> tuple[int, int]:
    """Write `seeds` and their ancestors into `ancestors`. Return their count and arc count."""
    count = arc_count = scanned_count = 0
    for seed in seeds:
        if seen[seed] != mark:
            seen[seed], ancestors[count] = mark, seed
            count += 1
    while scanned_count < count:
        vertex = ancestors[scanned_count]
        scanned_count += 1
        first, last = arc_offsets[vertex], arc_offsets[vertex + 1]
        arc_count += int(last) - int(first)
        for arc in range(first, last if vertex < terminal_count else min(last, first + 1)):
            if seen[arc_head[arc]] != mark:
                seen[arc_head[arc]], ancestors[count] = mark, arc_head[arc]
                count += 1
    return count, arc_count

"""Customisation of the hierarchy in the (min, +) semiring."""

from typing import NamedTuple

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents.jit import kernel
from omo_agents.roads.hierarchy.contraction import ContractionHierarchy

# Pruning costs a pass over the triangles. It pays if the sweeps scan this many arcs per triangle.
_MIN_ARC_SCANS_PER_TRIANGLE = 2
# Its fixed cost, in triangles.
_PRUNING_OVERHEAD = 30_000


class SearchGraph(NamedTuple):
    """The directed arcs of one direction that a shortest route may use, by lower vertex."""

    offsets: Ints
    upper_vertex: Ints
    directed_arc: Ints
    weight: Floats


class Metric(NamedTuple):
    """The hierarchy under one vector of link costs.

    Attributes:
        weight: Each directed arc's minimum cost through lower vertices, or infinity.
        unpacking_table: The route that attains a finite weight: ~link for a link, or
            first << 32 | second for two directed arcs. Empty unless routes were requested.
        upward: The arcs from a lower to a higher vertex.
        downward: The arcs from a higher to a lower vertex.
    """

    weight: Floats
    unpacking_table: Ints
    upward: SearchGraph
    downward: SearchGraph


def customize_metric(
    hierarchy: ContractionHierarchy, cost: Floats, arc_scan_count: int, with_routes: bool = False
) -> Metric:
    """Apply link costs, for sweeps that would scan `arc_scan_count` arcs without pruning."""
    weight = np.empty(2 * hierarchy.arc_count)
    unpacking_table = np.empty(len(weight) if with_routes else 0, np.int64)
    triangles = hierarchy.arc_offsets[hierarchy.terminal_count :], hierarchy.triangle_shortcut
    _relax_triangles(*triangles, hierarchy.link_to_directed_arc, cost, weight, unpacking_table)
    distance = weight
    if is_worth_pruning(hierarchy, arc_scan_count):
        distance = weight.copy()
        lower_to_distances(hierarchy, distance)
    upward, downward = _allocate_graph(hierarchy), _allocate_graph(hierarchy)
    _select_arcs(hierarchy.arc_offsets, hierarchy.arc_head, weight, distance, upward, downward)
    return Metric(weight, unpacking_table, upward, downward)


def _allocate_graph(hierarchy: ContractionHierarchy) -> SearchGraph:
    count, offsets = len(hierarchy.arc_head), np.zeros(len(hierarchy.arc_offsets), np.uint32)
    arcs = np.empty(count, np.uint32), np.empty(count, np.uint32)
    return SearchGraph(offsets, *arcs, np.empty(count))


def is_worth_pruning(hierarchy: ContractionHierarchy, arc_scan_count: int) -> bool:
    triangle_count = len(hierarchy.triangle_shortcut) + _PRUNING_OVERHEAD
    return arc_scan_count > _MIN_ARC_SCANS_PER_TRIANGLE * triangle_count


def lower_to_distances(hierarchy: ContractionHierarchy, weight: Floats) -> None:
    """Perfect customisation: lower each customised `weight` to the distance between its ends."""
    arc_offsets = hierarchy.arc_offsets[hierarchy.terminal_count :]
    _relax_upper_triangles(arc_offsets, hierarchy.triangle_shortcut, weight)


@kernel(_nrt=False)
def _relax_triangles(
    arc_offsets: Ints,
    triangle_shortcut: Ints,
    link_to_directed_arc: Ints,
    cost: Floats,
    weight: Floats,
    table: Ints,
) -> None:
    with_routes = len(table) > 0
    for directed_arc in range(len(weight)):
        weight[directed_arc] = np.inf
    for link in range(len(cost)):
        directed_arc = link_to_directed_arc[link]
        if directed_arc >= 0 and cost[link] < weight[directed_arc]:
            weight[directed_arc] = cost[link]
            if with_routes:
                table[directed_arc] = ~link
    triangle = 0
    for vertex in range(len(arc_offsets) - 1):
        end = 2 * arc_offsets[vertex + 1]
        for i in range(2 * arc_offsets[vertex], end - 2, 2):
            i_up, i_down = weight[np.uint64(i)], weight[np.uint64(i + 1)]
            for j in range(i + 2, end, 2):
                arc = 2 * triangle_shortcut[np.uint64(triangle)]
                triangle += 1
                up, down = i_down + weight[np.uint64(j)], weight[np.uint64(j + 1)] + i_up
                old_up, old_down = weight[arc], weight[arc + 1]
                if with_routes and up < old_up:
                    table[arc] = (i + 1) << 32 | j
                if with_routes and down < old_down:
                    table[arc + 1] = (j + 1) << 32 | i
                weight[arc], weight[arc + 1] = _get_min(up, old_up), _get_min(down, old_down)


@kernel(_nrt=False)
def _relax_upper_triangles(arc_offsets: Ints, triangle_shortcut: Ints, distance: Floats) -> None:
    triangle = len(triangle_shortcut)
    for vertex in range(len(arc_offsets) - 2, -1, -1):
        first, end = 2 * arc_offsets[vertex], 2 * arc_offsets[vertex + 1]
        for i in range(end - 2, first - 1, -2):
            i_up, i_down = distance[i], distance[i + 1]
            min_up, min_down = i_up, i_down
            for j in range(end - 2, i, -2):
                triangle -= 1
                arc = 2 * triangle_shortcut[np.uint64(triangle)]
                up, down = distance[arc], distance[arc + 1]
                j_up, j_down = distance[np.uint64(j)], distance[np.uint64(j + 1)]
                min_up, min_down = _get_min(j_up + down, min_up), _get_min(up + j_down, min_down)
                distance[np.uint64(j)] = _get_min(i_up + up, j_up)
                distance[np.uint64(j + 1)] = _get_min(down + i_down, j_down)
            distance[i], distance[i + 1] = min_up, min_down


@kernel(_nrt=False, forceinline=True)
def _get_min(a: float, b: float) -> float:
    """One instruction, unlike `min`, which has rules for NaN."""
    return a if a < b else b


@kernel(_nrt=False)
def _select_arcs(
    arc_offsets: Ints,
    arc_head: Ints,
    weight: Floats,
    distance: Floats,
    upward: SearchGraph,
    downward: SearchGraph,
) -> None:
    """Fill the graphs with the directed arcs whose finite `weight` equals their `distance`."""
    up_count = down_count = 0
    for vertex in range(len(arc_offsets) - 1):
        for arc in range(arc_offsets[vertex], arc_offsets[vertex + 1]):
            upper = arc_head[arc]
            up_count += _write_arc(upward, up_count, upper, 2 * arc, weight, distance)
            down_count += _write_arc(downward, down_count, upper, 2 * arc + 1, weight, distance)
        upward.offsets[vertex + 1], downward.offsets[vertex + 1] = up_count, down_count


@kernel(_nrt=False, forceinline=True)
def _write_arc(
    graph: SearchGraph, count: int, upper: int, arc: int, weight: Floats, distance: Floats
) -> bool:
    """Write the directed `arc` after the first `count` arcs. Return whether to keep it."""
    index, directed_arc = np.uint32(count), np.uint32(arc)
    graph.upper_vertex[index], graph.directed_arc[index] = upper, directed_arc
    graph.weight[index] = arc_weight = weight[directed_arc]
    return bool((arc_weight == distance[directed_arc]) & (arc_weight < np.inf))

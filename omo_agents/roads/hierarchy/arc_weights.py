"""Customisation of the hierarchy in the (+, ·) semiring, and its adjoint.

A weight is held as mantissa · 2^exponent, with the integer exponent in a double of its own. So
nothing overflows, and sums need neither exponentials nor logarithms.
"""

import math
from typing import NamedTuple

import numpy as np

from omo_agents._support.arrays import Bools, Floats, Ints
from omo_agents.jit import kernel
from omo_agents.roads.hierarchy.contraction import ContractionHierarchy
from omo_agents.roads.hierarchy.metric import lower_to_distances
from omo_agents.roads.hierarchy.simd_arithmetic import (
    NEGLIGIBLE_EXPONENT,
    add_exponent,
    add_to,
    add_triangle,
    compute_maximum,
    compute_power_of_two,
    load_entry,
    multiply,
    with_exponent_of,
)

EXPONENT, MANTISSA = range(2)
#: The exponent of a weight of zero.
NO_ROUTE = -np.inf
#: float32 holds every integer of at most this magnitude.
_MAX_FLOAT32_INTEGER = 2.0**24
_NOT_PRUNED = np.empty(0, np.bool_)


class ArcWeights(NamedTuple):
    """Rows of (exponent, mantissa).

    Attributes:
        links: Each link's weight.
        sums: The total weight of each directed arc's routes, with its largest term's exponent.
        arcs: The same with mantissas below 2, followed by the weight 1.
        is_kept: False where an entry of `arcs` is negligible beside a path through higher
            vertices, and so carries no flow. Empty if the arcs were not pruned.
        exponents: The exponents of `arcs`, or `NO_ROUTE` where an arc is not kept. They are
            float32 if their sum along every route is then exact.
    """

    links: Floats
    sums: Floats
    arcs: Floats
    is_kept: Bools
    exponents: Floats


def customize_weights(
    hierarchy: ContractionHierarchy, log_weights: Floats, prune: bool
) -> ArcWeights:
    """Return the weights of the directed arcs, for the links' natural `log_weights`."""
    links, log2_weights = np.empty((len(log_weights), 2)), log_weights / math.log(2)
    links[:, EXPONENT] = link_exponents = np.floor(log2_weights)
    links[:, MANTISSA] = np.exp2(log2_weights - link_exponents)
    shape = 2 * hierarchy.arc_count + 1, 2
    sums, arcs = np.empty(shape), np.empty(shape)
    _sum_triangles(*_get_graph(hierarchy), links, sums, arcs)
    exponents = arcs[:, EXPONENT].copy()
    # A dominating path may contain a cycle, which must not add weight.
    if not prune or link_exponents.max() > 0:
        return ArcWeights(links, sums, arcs, _NOT_PRUNED, exponents)
    distances, bounds = -exponents, np.empty(hierarchy.vertex_count)
    lower_to_distances(hierarchy, distances)
    # Exponents beyond 2^53 are rounded, and an arc must survive a tie that rounding breaks.
    min_shift = NEGLIGIBLE_EXPONENT + 1e-14 * link_exponents.sum()
    _prune_arcs(hierarchy.arc_offsets, hierarchy.arc_head, distances, min_shift, exponents, bounds)
    # A route is an upward path followed by a downward path.
    if 2 * bounds.max() <= _MAX_FLOAT32_INTEGER:
        exponents = exponents.astype(np.float32)
    return ArcWeights(links, sums, arcs, exponents > NO_ROUTE, exponents)


def unpack_flows(
    hierarchy: ContractionHierarchy, weights: ArcWeights, flows: Floats, scale: float, loads: Floats
) -> None:
    """Split the directed arcs' `flows` over their routes, and add `scale` times that to `loads`.

    `flows` is overwritten. It and `loads` are both vectors, or both have one column per lane.
    """
    _split_triangles(*_get_graph(hierarchy), *weights[:4], flows, scale, loads)


def _get_graph(hierarchy: ContractionHierarchy) -> tuple[Ints, int, Ints, Ints]:
    return (
        hierarchy.link_to_directed_arc,
        hierarchy.terminal_count,
        hierarchy.arc_offsets,
        hierarchy.triangle_shortcut,
    )


@kernel(_nrt=False, forceinline=True)
def _add_weight(sums: Floats, arc: np.uint64, exponent: float, mantissa: float) -> None:
    old_exponent = sums[arc, EXPONENT]
    top = compute_maximum(old_exponent, exponent)
    old_mantissa = sums[arc, MANTISSA] * compute_power_of_two(old_exponent - top)
    sums[arc, EXPONENT] = top
    sums[arc, MANTISSA] = old_mantissa + mantissa * compute_power_of_two(exponent - top)


@kernel(_nrt=False)
def _sum_triangles(
    link_to_directed_arc: Ints,
    terminal_count: int,
    arc_offsets: Ints,
    triangle_shortcut: Ints,
    links: Floats,
    sums: Floats,
    arcs: Floats,
) -> None:
    for arc in range(len(sums)):
        sums[arc, EXPONENT], sums[arc, MANTISSA] = NO_ROUTE, 1.0
    arcs[-1, EXPONENT], arcs[-1, MANTISSA] = 0.0, 1.0
    for link, arc in enumerate(link_to_directed_arc):
        if arc >= 0:
            _add_weight(sums, np.uint64(arc), links[link, EXPONENT], links[link, MANTISSA])
    triangle = 0
    for vertex in range(len(arc_offsets) - 1):
        first, end = 2 * arc_offsets[vertex], 2 * arc_offsets[vertex + 1]
        for arc in range(first, end):
            arcs[arc, EXPONENT] = add_exponent(sums[arc, EXPONENT], sums[arc, MANTISSA])
            arcs[arc, MANTISSA] = with_exponent_of(sums[arc, MANTISSA], 1.0)
        if vertex < terminal_count:
            continue
        for i in range(first >> 1, end >> 1):
            for j in range(i + 1, end >> 1):
                add_triangle(sums, triangle_shortcut[np.uint64(triangle)], arcs, i, j)
                triangle += 1


@kernel(_nrt=False)
def _prune_arcs(
    arc_offsets: Ints,
    arc_head: Ints,
    distances: Floats,
    min_shift: float,
    exponents: Floats,
    bounds: Floats,
) -> None:
    """Set the `exponents` of negligible arcs to `NO_ROUTE`.

    `bounds` receives, for each vertex, the maximum Σ |exponent| on a monotone path above it.
    """
    for vertex in range(len(bounds) - 1, -1, -1):
        bound = 0.0
        for arc in range(
            2 * np.uint64(arc_offsets[vertex]), 2 * np.uint64(arc_offsets[vertex + 1])
        ):
            index = np.uint64(arc)
            exponent = exponents[index]
            is_kept = exponent + distances[index] > min_shift
            exponents[index] = exponent = exponent if is_kept else NO_ROUTE
            # This is NaN for `NO_ROUTE`, so that the maximum ignores it without a branch.
            magnitude = abs(exponent) + 0 * exponent
            bound = compute_maximum(magnitude + bounds[arc_head[index >> 1]], bound)
        bounds[vertex] = bound


@kernel(_nrt=False)
def _split_triangles(
    link_to_directed_arc: Ints,
    terminal_count: int,
    arc_offsets: Ints,
    triangle_shortcut: Ints,
    links: Floats,
    sums: Floats,
    arcs: Floats,
    is_kept: Bools,
    flows: Floats,
    scale: float,
    loads: Floats,
) -> None:
    triangle = len(triangle_shortcut)
    for vertex in range(len(arc_offsets) - 2, terminal_count - 1, -1):
        first, end = 2 * arc_offsets[vertex], 2 * arc_offsets[vertex + 1]
        for i in range(end - 2, first - 1, -2):
            if len(is_kept) and not (is_kept[i] | is_kept[i + 1]):
                triangle -= (end - 2 - i) >> 1
                continue
            for j in range(end - 2, i, -2):
                triangle -= 1
                shortcut = 2 * triangle_shortcut[np.uint64(triangle)]
                for direction in range(2):
                    a, b = np.uint64(i + 1 - direction), np.uint64(j + direction)
                    arc = np.uint64(shortcut + direction)
                    exponent = arcs[a, EXPONENT] + arcs[b, EXPONENT] - sums[arc, EXPONENT]
                    if exponent > NEGLIGIBLE_EXPONENT:
                        weight = (
                            arcs[a, MANTISSA] * arcs[b, MANTISSA] * compute_power_of_two(exponent)
                        )
                        part = multiply(load_entry(flows, arc), weight / sums[arc, MANTISSA])
                        add_to(flows, a, part)
                        add_to(flows, b, part)
    for link, arc in enumerate(link_to_directed_arc):
        if arc >= 0:
            exponent = links[link, EXPONENT] - sums[arc, EXPONENT]
            fraction = links[link, MANTISSA] * compute_power_of_two(exponent) / sums[arc, MANTISSA]
            add_to(loads, link, multiply(load_entry(flows, arc), scale * fraction))

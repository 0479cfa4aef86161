"""The first flows of a route pool: from free flow, an earlier pool, or a list of routes."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents.roads.hierarchy.batches import build_batches, get_batches
from omo_agents.roads.hierarchy.contraction import ContractionHierarchy
from omo_agents.roads.hierarchy.simd import LANE_COUNT
from omo_agents.roads.network import Network
from omo_agents.roads.routes.basis import Alternatives, allocate_alternatives
from omo_agents.roads.routes.pool import RoutePool
from omo_agents.roads.routes.segments import build_segment_layout

# Kinds of segment. One bit says that it begins at a start, and one that it ends at a target.
_ARC, _START_LABEL, _TARGET_LABEL, _PAIR = range(4)


def create_pool(network: Network, cost: Floats) -> RoutePool:
    """Return a pool in which all demand takes shortest routes under `cost`."""
    pool = _create_empty_pool(network)
    pool.assign_unrouted(cost)
    return pool


def _create_empty_pool(network: Network) -> RoutePool:
    batches = get_batches(network)
    if "segments" not in network.demand_cache:
        network.demand_cache["segments"] = build_segment_layout(batches)
    return RoutePool(batches, network.demand, network.open_links, network.demand_cache["segments"])


def copy_pool(
    network: Network, source: RoutePool, source_network: Network, cost: Floats
) -> RoutePool:
    """Return a pool for `network` in which each segment splits its flow as it does in `source`.

    New pairs and closed routes take shortest routes under `cost`. So does all demand if `network`
    opens a link that the hierarchy of `source` lacks.
    """
    old = source.batches
    is_usable = network.open_links & (network.tail != network.head)
    if (old.hierarchy.link_to_directed_arc[is_usable] < 0).any():
        return create_pool(network, cost)
    has_same_pairs = all(
        np.array_equal(getattr(network, name), getattr(source_network, name))
        for name in ("origin", "destination")
    )
    if has_same_pairs:
        pool = RoutePool(old, network.demand, network.open_links, source.segments)
        pool.basic[:], pool.flow[:] = source.basic, source.flow
        pool.nonbasic = source.nonbasic._replace(flow=source.nonbasic.flow.copy())
    else:
        hierarchy = old.hierarchy.to_reversed() if old.is_reversed else old.hierarchy
        ends = network.origin, network.destination
        batches = build_batches(network, *ends, old.is_reversed, hierarchy)
        pool = RoutePool(batches, network.demand, network.open_links)
        _copy_shared_segments(source, pool)
    if has_same_pairs and not (source.open_links & ~network.open_links).any():
        pool.compute_loads(keep_proportions=True)
    else:
        pool.assign_unrouted(cost)
    return pool


def _copy_shared_segments(source: RoutePool, pool: RoutePool) -> None:
    """Copy the flows of the segments that both pools have, on one hierarchy."""
    used = np.flatnonzero(source.flow > 0)
    old_keys, new_keys = _compute_segment_keys(source)[used], _compute_segment_keys(pool)
    _, old, new = np.intersect1d(old_keys, new_keys, assume_unique=True, return_indices=True)
    old, new_index = used[old], np.full(len(source.flow), -1)
    new_index[old] = new

    def renumber_parts(parts: Ints) -> Ints:
        renumbered: Ints = new_index[parts >> 32] << 32 | new_index[parts & 0xFFFFFFFF]
        return renumbered

    pool.basic[new], pool.flow[new] = renumber_parts(source.basic[old]), source.flow[old]
    segment = new_index[source.nonbasic.segment]
    order = np.argsort(segment, kind="stable")[np.count_nonzero(segment < 0) :]
    kept = Alternatives._make(column[order] for column in source.nonbasic)
    pool.nonbasic = kept._replace(
        segment=segment[order].astype(np.uint32), parts=renumber_parts(kept.parts)
    )


def _compute_segment_keys(pool: RoutePool) -> Ints:
    """Return a key for each segment: its number up to the labels, then its kind and two ends."""
    segments, layout = pool.segments, pool.batches.layout
    is_target_space = np.arange(len(layout.search_space_offsets) - 1) % 2 == 0
    target_space = layout.search_space[is_target_space.repeat(np.diff(layout.search_space_offsets))]
    keys = [np.arange(segments.start_label_offsets[0])]
    for kind, seeds, label_offsets, space in (
        (_START_LABEL, segments.start_vertices, segments.start_label_offsets, segments.start_space),
        (_TARGET_LABEL, layout.target_vertex, segments.target_label_offsets, target_space),
    ):
        # Unused lanes of the last batch get numbers that no vertex has.
        padding = pool.batches.hierarchy.vertex_count + np.arange(-len(seeds) % LANE_COUNT)
        lanes = np.append(seeds, padding).reshape(-1, LANE_COUNT)
        ends = lanes.repeat(np.diff(label_offsets) // LANE_COUNT, axis=0)
        keys.append(_encode_key(kind, ends, space[:, None]).ravel())
    targets = layout.target_vertex.repeat(np.diff(layout.pair_offsets))
    return np.concatenate([*keys, _encode_key(_PAIR, layout.start_vertex, targets)])


def _encode_key(kind: int, first: Ints | int, second: Ints | int) -> Ints:
    return kind << 60 | np.asarray(first, np.int64) << 30 | second


def import_routes(
    network: Network, routes: Sequence[Sequence[tuple[list[int], float]]], cost: Floats
) -> RoutePool:
    """Return a pool with each pair's loop-free (links, flow) routes, scaled to its demand.

    A pair without routes takes its shortest under `cost`. This is meant for small networks.
    """
    pool = _create_empty_pool(network)
    batches, empty = pool.batches, pool.segments.empty
    index = {key: segment for segment, key in enumerate(_compute_segment_keys(pool).tolist())}
    flows: dict[tuple[int, int], float] = defaultdict(float)

    def add_route(kind: int, vertices: list[int], links: list[int], flow: float) -> int:
        """Add `flow` to the alternatives of a route, and return its segment of `kind`."""
        first, last = vertices[0], vertices[-1]
        if kind == _ARC:
            segment = empty + 1 + _find_directed_arc(batches.hierarchy, first, last)
        else:
            segment = index[
                int(_encode_key(kind, *((last, first) if kind == _TARGET_LABEL else (first, last))))
            ]
        if not links or (kind == _ARC and len(links) == 1):
            parts = links[0] if links else empty, empty
        else:
            candidates = range(not kind & _START_LABEL, len(vertices) - (not kind & _TARGET_LABEL))
            split = max(candidates, key=vertices.__getitem__)
            parts = (
                add_route(kind & _START_LABEL, vertices[: split + 1], links[:split], flow),
                add_route(kind & _TARGET_LABEL, vertices[split:], links[split:], flow),
            )
        flows[segment, parts[0] << 32 | parts[1]] += flow
        return segment

    for sorted_pair, pair in enumerate(batches.order):
        for route, flow in routes[pair]:
            links = route[::-1] if batches.is_reversed else route
            start = int(batches.layout.start_vertex[sorted_pair])
            add_route(
                _PAIR, [start, *batches.hierarchy.sink[batches.head[links]].tolist()], links, flow
            )
    pool.nonbasic = nonbasic = allocate_alternatives(len(flows))
    for row, ((segment, parts), flow) in enumerate(sorted(flows.items())):
        nonbasic.segment[row], nonbasic.parts[row], nonbasic.flow[row] = segment, parts, flow
        pool.basic[segment] = parts
        pool.flow[segment] += flow
    pool.assign_unrouted(cost)
    return pool


def _find_directed_arc(hierarchy: ContractionHierarchy, tail: int, head: int) -> int:
    first, end = hierarchy.arc_offsets[min(tail, head) :][:2]
    return 2 * int(first + hierarchy.arc_head[first:end].searchsorted(max(tail, head))) + (
        tail > head
    )

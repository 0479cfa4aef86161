"""The routes in use between all O/D pairs, and their flows."""

from bisect import bisect_left
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from omo_agents._support.arrays import Bools, Floats, Ints, compute_offsets
from omo_agents._support.threads import map_in_threads
from omo_agents.roads.hierarchy.batches import Batches
from omo_agents.roads.hierarchy.shortest import sum_products
from omo_agents.roads.routes.basis import (
    Alternatives,
    BasicRoutes,
    allocate_alternatives,
    propagate_flows,
    update_basis,
)
from omo_agents.roads.routes.decomposition import (
    Decomposition,
    Traversal,
    bound_routes,
    decompose_flows,
)
from omo_agents.roads.routes.pricing import Pricing
from omo_agents.roads.routes.segments import SegmentLayout, build_segment_layout

_MIN_PARALLEL_SEGMENTS = 400_000
_PAIR_PART_COUNT = 4
# A link is free if it costs less than this fraction of the longest trip.
_FREE_COST_RATIO = 1e-9
_NO_FLOWS = np.empty(0)


class Routes(NamedTuple):
    """Route r serves `pair[r]` with `flow[r]`, along `links[starts[r]:starts[r + 1]]`.

    Routes are sorted by pair, and none visits a node twice.
    """

    pair: Ints
    starts: Ints
    links: Ints
    flow: Floats

    def compute_costs(self, link_costs: Floats) -> Floats:
        """Return the sum of `link_costs` along each route."""
        return np.add.reduceat(link_costs[self.links], self.starts[:-1])


class RoutePool:
    """The flows of one demand over the segments of a hierarchy. It starts with no flow.

    Attributes:
        batches: The O/D pairs.
        segments: The numbering of their segments.
        demand: Each sorted pair's demand.
        open_links: The links that routes may use.
        basic: Each segment's basic alternative.
        nonbasic: The other alternatives in use.
        flow: The flow through each segment, beginning with the links.
        pricing: The shortest routes at the last costs.
    """

    def __init__(
        self,
        batches: Batches,
        demand: Floats,
        open_links: Bools,
        segments: SegmentLayout | None = None,
    ) -> None:
        self.batches, self.segments = batches, segments or build_segment_layout(batches)
        self.demand, self.open_links = demand[batches.order], open_links
        first_pair, empty = self.segments.first_pair, self.segments.empty
        self.basic = np.zeros(first_pair + len(demand), np.int64)
        self.nonbasic, self.flow = allocate_alternatives(0), np.zeros(len(self.basic))
        self.pricing = Pricing(batches, self.segments)
        self._routes = BasicRoutes(np.zeros(first_pair), np.zeros(first_pair, np.int64))
        self._routes.key[:empty] = _compute_link_keys(empty)
        self._looping_pairs: Ints = np.empty(0, np.int64)

    def price_routes(self, cost: Floats) -> float:
        """Find the shortest routes under `cost`, and return the cost of all demand on them."""
        self._routes.cost[: len(cost)] = open_cost = np.where(self.open_links, cost, np.inf)
        self.pricing.set_costs(open_cost)
        return sum_products(self.pricing.pair_distance, self.demand)

    def update_basis(self, margin: float, min_saving: float = 0.0) -> None:
        """Add each priced alternative that saves the fraction `margin` and `min_saving`, and pivot.

        A segment without flow, or with closed routes only, gets its shortest alternative.
        """
        old, first_arc = self.nonbasic, self.segments.empty + 1

        def update_range(bounds: tuple[int, int]) -> Alternatives:
            new = allocate_alternatives(len(old.flow) + bounds[1] - bounds[0] + 1)
            count = update_basis(
                *bounds,
                self.basic,
                self.flow,
                self.pricing.shortest,
                margin,
                min_saving,
                self._routes,
                old,
                bisect_left(old.segment, bounds[0]) if bounds[0] > first_arc else 0,
                new,
            )
            return Alternatives._make([column[:count].copy() for column in new])

        if len(self.basic) < _MIN_PARALLEL_SEGMENTS:
            self.nonbasic = update_range((first_arc, len(self.basic)))
            return
        parts = [p for level in self._split_levels() for p in map_in_threads(update_range, level)]
        self.nonbasic = old = parts[0]  # Free the old alternatives before the new ones are joined.
        self.nonbasic = Alternatives._make(map(np.concatenate, zip(*parts, strict=True)))

    def _split_levels(self) -> list[list[tuple[int, int]]]:
        """Return ranges of segments in levels. A range depends on itself and earlier levels."""
        segments, end = self.segments, len(self.basic)
        labels = [*segments.start_label_offsets[[0, -1]].tolist(), segments.first_pair]
        pairs = np.linspace(segments.first_pair, end, _PAIR_PART_COUNT + 1).astype(int).tolist()
        return [[(segments.empty + 1, labels[0])], list(pairwise(labels)), list(pairwise(pairs))]

    def compute_loads(self, keep_proportions: bool = False) -> Floats:
        """Recompute `flow` from the demand and the nonbasic flows, and return the link flows."""
        previous_flow = self.flow.copy() if keep_proportions else _NO_FLOWS
        first_pair, empty = self.segments.first_pair, self.segments.empty
        self.flow[:first_pair], self.flow[first_pair:] = 0, self.demand
        propagate_flows(empty + 1, self.basic, self.flow, self.nonbasic, previous_flow)
        self._looping_pairs = self._looping_pairs[:0]
        return self.flow[:empty].copy()

    def assign_unrouted(self, cost: Floats) -> Floats:
        """Send demand without an open route along shortest routes, and return the link flows."""
        self.price_routes(cost)
        self.update_basis(margin=1.0)
        return self.compute_loads(keep_proportions=len(self.nonbasic.flow) > 0)

    def erase_loops(self) -> Floats:
        """Return the link flows without the loops that `list_routes` erases.

        Alternatives that were generated under different costs can concatenate into a route with
        a loop. Call this after `price_routes`, at the final flows.
        """
        self.update_basis(margin=1.0)
        self._looping_pairs = self._find_loop_candidates()
        empty, first_pair = self.segments.empty, self.segments.first_pair
        if len(self._looping_pairs):
            routes, remaining, has_loop = self._decompose_pairs(self._looping_pairs)
            if has_loop:
                # Reload the other pairs: subtracting the loops would leave rounding errors.
                flow = np.concatenate((np.zeros(first_pair), self.demand))
                flow[first_pair + self._looping_pairs] = 0
                propagate_flows(empty + 1, self.basic, flow, remaining, _NO_FLOWS)
                return flow[:empty] + routes.link_flow
        return self.flow[:empty].copy()

    def _find_loop_candidates(self) -> Ints:
        """Return sorted pairs that include every pair with a loop on some route.

        Such a route exceeds the shortest by a link's cost, unless the loop is free. The nodes that
        can lie on free loops get one bit each, as in a Bloom filter.
        """
        hierarchy, head, empty = self.batches.hierarchy, self.batches.head, self.segments.empty
        arc, cost = hierarchy.link_to_directed_arc, self._routes.cost[:empty]
        is_inner = (arc >= 2 * hierarchy.arc_offsets[hierarchy.terminal_count]) & self.open_links
        is_free = is_inner & (cost <= _FREE_COST_RATIO * self.pricing.pair_distance.max())
        node_bit = np.zeros(len(hierarchy.source), np.int64)
        node_bit[head[is_free]] = 1 << (head[is_free] % 63).astype(np.int64)
        max_cost, node_mask = np.empty(len(self.basic)), np.empty(len(self.basic), np.int64)
        max_cost[:empty], node_mask[:empty] = cost, node_bit[head]
        max_cost[empty] = node_mask[empty] = 0
        bound_routes(self.basic, self.flow, self.nonbasic, empty + 1, max_cost, node_mask)
        pairs = slice(self.segments.first_pair, None)
        max_cost[pairs] -= self.pricing.pair_distance
        is_candidate = max_cost[pairs] >= cost[is_inner & ~is_free].min(initial=np.inf) / 2
        if is_free.any():
            is_candidate |= (node_mask[pairs] & node_bit[self.batches.start]) != 0
        return np.flatnonzero(is_candidate)

    def list_routes(self) -> Routes:
        """Return the routes that carry the link flows of `erase_loops`."""
        is_listed = np.zeros(len(self.demand), np.bool_)
        is_listed[self._looping_pairs] = True
        # The first pairs take the nonbasic flows, so a sorted order would favour some zones.
        others = np.random.default_rng(0).permutation(np.flatnonzero(~is_listed))
        pairs = np.concatenate((self._looping_pairs, others))
        sorted_pair, length, flow, _ = self._decompose_pairs(pairs)[0]
        pair = self.batches.order[sorted_pair]
        # Writing reversed routes in reverse order lets one reversal of `links` restore both.
        step = -1 if self.batches.is_reversed else 1
        order = np.lexsort((-flow, pair))
        offsets = np.empty(len(order), np.int64)
        offsets[order[::step]] = compute_offsets(length[order[::step]])[:-1]
        links = np.empty(length.sum(), np.int32)
        self._decompose_pairs(pairs, offsets, links)
        starts = compute_offsets(length[order])
        return Routes(pair[order], starts, np.ascontiguousarray(links[::step]), flow[order])

    def _decompose_pairs(
        self, pairs: Ints, offsets: Ints | None = None, links: Ints | None = None
    ) -> tuple[Decomposition, Alternatives, bool]:
        """Return the routes of `pairs`, the nonbasic flows left, and whether there was a loop."""
        nonbasic, batches = self.nonbasic, self.batches
        count, node_count = len(nonbasic.flow), len(batches.hierarchy.source)
        cursor = np.zeros(len(self.basic), np.uint32)
        np.maximum.at(cursor, nonbasic.segment, np.arange(1, count + 1, dtype=np.uint32))
        sizes = count, count + 1, batches.hierarchy.vertex_count + 4, node_count + 1, node_count
        scratch = (np.zeros(size, np.uint32) for size in sizes)
        traversal = Traversal(self.basic, batches.head, cursor, nonbasic.flow.copy(), *scratch)
        # Each route exhausts its pair's demand or a nonbasic alternative.
        pair, length = np.empty((2, len(pairs) + count), np.int64)
        out = Decomposition(pair, length, np.empty(len(pair)), np.zeros(self.segments.empty))
        if offsets is None or links is None:
            offsets, links = pair[:0], np.empty(0, np.int32)
        end, has_loop = decompose_flows(
            pairs, batches.start, self.demand, nonbasic, traversal, out, offsets, links
        )
        routes = Decomposition(pair[:end], length[:end], out.flow[:end], out.link_flow)
        return routes, nonbasic._replace(flow=traversal.remaining_flow), has_loop


def find_shortest_routes(batches: Batches, demand: Floats, cost: Floats) -> Routes:
    """Return one shortest route under `cost` for each pair of `batches`, with its `demand`."""
    pool = RoutePool(batches, demand, batches.hierarchy.link_to_directed_arc >= 0)
    pool.assign_unrouted(cost)
    return pool.list_routes()


def _compute_link_keys(link_count: int) -> Ints:
    """Return fixed 64-bit hashes (SplitMix64), whose sums distinguish sets of links."""
    keys = np.arange(1, link_count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return keys.view(np.int64)

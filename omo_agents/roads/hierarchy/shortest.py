"""Shortest routes between all O/D pairs at once, and the relative gap."""

import math

import numpy as np
from numpy.typing import ArrayLike

from omo_agents._support.arrays import Floats, Ints, as_vector
from omo_agents._support.errors import InputError
from omo_agents._support.threads import map_in_threads, split_evenly
from omo_agents.jit import kernel
from omo_agents.roads.hierarchy.batches import Batches, BatchLayout, build_batches, get_batches
from omo_agents.roads.hierarchy.contraction import ContractionHierarchy
from omo_agents.roads.hierarchy.metric import customize_metric
from omo_agents.roads.hierarchy.simd import LANE_COUNT, allocate_aligned_array
from omo_agents.roads.hierarchy.sweeps import compute_pair_distances
from omo_agents.roads.network import Network

_WORK_PER_PART = 100_000
_BLOCK_SIZE = 16


class ShortestRoutes:
    """Shortest-route queries for the pairs at the indices `pairs`, or for all of a network's.

    One instance serves any number of non-negative link cost vectors.
    """

    def __init__(self, network: Network, pairs: ArrayLike | None = None) -> None:
        self._network = network
        self._demand = network.demand
        if pairs is None:
            self._batches: Batches = get_batches(network)
        else:
            indices = _validate_pair_indices(pairs, len(network.demand))
            self._demand = network.demand[indices]
            self._batches = build_batches(
                network, network.origin[indices], network.destination[indices]
            )
        self._sorted_demand = self._demand[self._batches.order]

    def compute_costs(self, cost: ArrayLike) -> Floats:
        """Return each pair's shortest-route cost."""
        return self._batches.restore_order(self._compute_distances(cost))

    def compute_total_cost(self, cost: ArrayLike) -> float:
        """Return the sum over pairs of demand times shortest-route cost."""
        return sum_products(self._compute_distances(cost), self._sorted_demand)

    def _compute_distances(self, cost: ArrayLike) -> Floats:
        batches, costs = self._batches, validate_link_costs(self._network, cost)
        return compute_distances(batches.hierarchy, batches.layout, batches.arc_counts, costs)


def compute_distances(
    hierarchy: ContractionHierarchy,
    layout: BatchLayout,
    arc_counts: Ints,
    cost: Floats,
    batches: range | None = None,
) -> Floats:
    """Return the distances of the sorted pairs of `batches`, or of all, under validated costs."""
    batches = range(len(arc_counts)) if batches is None else batches
    arc_counts = arc_counts[batches.start : batches.stop]
    arc_scan_count = int(arc_counts.sum())
    _, _, upward, downward = customize_metric(hierarchy, cost, arc_scan_count)
    offsets = layout.pair_offsets[batches.start * LANE_COUNT : batches.stop * LANE_COUNT + 1]
    distances = np.empty(offsets[-1] - offsets[0])

    def sweep_batches(part: range) -> None:
        first, end = batches.start + part.start, batches.start + part.stop
        scratch = allocate_aligned_array(hierarchy.vertex_count, np.float64)
        out = distances[offsets[part.start * LANE_COUNT] - offsets[0] :]
        compute_pair_distances(layout, first, end, upward, downward, scratch, out)

    if arc_scan_count < 2 * _WORK_PER_PART:
        sweep_batches(range(len(batches)))
    else:
        map_in_threads(sweep_batches, split_evenly(arc_counts, _WORK_PER_PART))
    return distances


@kernel(_nrt=False)
def sum_products(first: Floats, second: Floats) -> float:
    """Return `first @ second` for vectors of one length, by compensated summation of blocks.

    Unlike a BLAS call, the result does not depend on the processor or the thread count.
    """
    total = error = 0.0
    for begin in range(0, len(first), _BLOCK_SIZE):
        block = 0.0
        for index in range(np.uint64(begin), np.uint64(min(begin + _BLOCK_SIZE, len(first)))):
            block += first[index] * second[index]
        previous, total = total, total + block
        added = total - previous
        error += (previous - (total - added)) + (block - added)
    return total + error if abs(total) < math.inf else total


def _validate_pair_indices(pairs: ArrayLike, count: int) -> Ints:
    indices = np.asarray(pairs)
    is_integer_vector = indices.ndim == 1 and indices.size > 0 and indices.dtype.kind in "iu"
    if not (is_integer_vector and indices.min() >= 0 and indices.max() < count):
        raise InputError(f"pairs must list indices from 0 to {count - 1}, got {pairs!r:.60}")
    return indices


def validate_link_costs(network: Network, cost: ArrayLike) -> Floats:
    costs: Floats = np.asarray(cost, np.float64)
    if costs.shape != network.tail.shape or not costs.flags.carray:
        costs = as_vector("the link costs", cost, len(network.tail))
    if not (costs.min() >= 0 and costs.max() <= 1e300):
        link = int(np.argmin((costs >= 0) & (costs <= 1e300)))
        raise InputError(
            f"{network.format_link(link)} costs {costs[link]:g}, but costs must lie between "
            "0 and 1e300; check its parameters and the units of the demand"
        )
    return costs


def get_shortest_routes(network: Network, pairs: ArrayLike | None = None) -> ShortestRoutes:
    """Return a `ShortestRoutes`. The instance for all pairs is cached on the network."""
    if pairs is not None:
        return ShortestRoutes(network, pairs)
    if "shortest" not in network.demand_cache:
        network.demand_cache["shortest"] = ShortestRoutes(network)
    routes: ShortestRoutes = network.demand_cache["shortest"]
    return routes


def compute_shortest_costs(
    network: Network, cost: ArrayLike, pairs: ArrayLike | None = None
) -> Floats:
    """Return the shortest-route cost of each O/D pair, or of those at the indices `pairs`."""
    return get_shortest_routes(network, pairs).compute_costs(cost)


def relative_gap(network: Network, flow: ArrayLike, cost: ArrayLike | None = None) -> float:
    """Measure how far link flows are from a user equilibrium, against all routes.

    Args:
        network: The network and its demand.
        flow: The flow on each link. With traffic classes, each routed class's flows in car
            equivalents, end to end.
        cost: The cost of each entry of `flow`. Defaults to the network's costs at `flow`.

    Returns:
        (total cost - shortest-route cost) / shortest-route cost.

    Raises:
        InputError: If `flow` or `cost` has the wrong length, or a cost is outside [0, 1e300].
    """
    flows = as_vector("flow", flow, network.class_offsets.size)
    costs = network.compute_class_costs(flows) if cost is None else cost
    return compute_gap(network, flows, as_vector("cost", costs, len(flows), finite=False))


def compute_gap(network: Network, flows: Floats, costs: Floats) -> float:
    """Return `relative_gap` for two float vectors of the right length."""
    rows, shortest = costs.reshape(network.class_offsets.shape), 0.0
    for index, class_network in enumerate(network.class_networks):
        routes = get_shortest_routes(class_network)
        shortest += routes.compute_total_cost(rows[index] * class_network.open_links)
    return divide_excess_cost(sum_products(flows, costs) - shortest, shortest)


def divide_excess_cost(excess: float, shortest: float) -> float:
    """Return `excess` / `shortest`. If `shortest` is zero, any excess is an infinite gap."""
    if shortest > 0:
        return excess / shortest
    return math.inf if excess > 0 else 0.0

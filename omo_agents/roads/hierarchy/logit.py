"""Exponential weights over all routes of a hierarchy, without listing one.

The routes are the walks in which a higher-ranked vertex lies between any two visits to the same
vertex. They include every simple path. A route's weight is the product of its links' weights.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents._support.threads import map_in_threads, split_evenly
from omo_agents.roads.hierarchy.arc_weights import ArcWeights, customize_weights, unpack_flows
from omo_agents.roads.hierarchy.batches import BatchLayout
from omo_agents.roads.hierarchy.circuit import (
    DOWNWARD,
    build_ascending_circuit,
    build_descending_circuit,
    build_rows,
    select_spaces,
)
from omo_agents.roads.hierarchy.contraction import ContractionHierarchy
from omo_agents.roads.hierarchy.evaluation import evaluate_batches, get_tape
from omo_agents.roads.hierarchy.metric import is_worth_pruning
from omo_agents.roads.hierarchy.simd import LANE_COUNT, allocate_aligned_array

# A part is a range of batches that one thread evaluates into its own vector of arc flows.
_MIN_TERMS_PER_PART = 20_000
# A term takes about as long as this many arcs of a shortest-route sweep.
_SCANS_PER_TERM = 3
_NO_ROWS, _NO_FLOWS = np.empty((0, LANE_COUNT)), np.empty(0)


class LogitLoader:
    """Sums over the routes of some batches. `demand` and results follow the layout's order."""

    def __init__(
        self, hierarchy: ContractionHierarchy, layout: BatchLayout, batches: range, demand: Floats
    ) -> None:
        self._hierarchy, self._demand = hierarchy, demand
        targets = layout.target_vertex[batches.start * LANE_COUNT : batches.stop * LANE_COUNT]
        target_spaces, start_spaces = (select_spaces(layout, batches, side) for side in range(2))
        self._ascending = build_ascending_circuit(hierarchy, targets, target_spaces, DOWNWARD)
        self._descending = build_descending_circuit(hierarchy, start_spaces)
        self._rows = build_rows(layout, batches)
        term_counts = self._ascending.count_terms()
        self._term_capacity = int(term_counts.max()) + len(self._descending.term_node)
        term_counts += self._descending.count_terms()
        self._prune = is_worth_pruning(hierarchy, _SCANS_PER_TERM * int(term_counts.sum()))
        # A shard has as many parts as its whole set, so that each actor can use as many threads.
        shard_fraction = len(targets) / len(layout.target_vertex)
        min_term_count = _MIN_TERMS_PER_PART + int(8 * hierarchy.arc_count * shard_fraction)
        self._parts = split_evenly(term_counts, min_term_count)

    def compute_loads(self, log_weights: Floats) -> Floats:
        """Return the link flows when each pair splits its demand in proportion to route weight."""
        weights, demand = self._customize_arcs(log_weights), self._row_demand
        # The allocator reuses one large block, but returns many small ones to the system.
        part_flows = np.empty((len(self._parts), len(weights.arcs)))

        def load_part(index: int) -> None:
            flows = part_flows[index]
            flows.fill(0)
            self._evaluate_batches(self._parts[index], weights, demand, flows, _NO_ROWS)

        map_in_threads(load_part, range(len(self._parts)))
        flows = part_flows[0]
        for index in range(1, len(part_flows)):
            flows += part_flows[index]
        loads = np.zeros(len(log_weights))
        unpack_flows(self._hierarchy, weights, flows, 1.0, loads)
        return loads

    def compute_target_loads(
        self, mixture: Sequence[tuple[float, Floats]], batches: range
    ) -> Floats:
        """Return Σ fraction · loads(log_weights), with a row for each lane of `batches`."""
        loads = np.zeros((len(batches), len(self._hierarchy.link_to_directed_arc), LANE_COUNT))
        flows = allocate_aligned_array(2 * self._hierarchy.arc_count + 1, np.float64)
        for fraction, log_weights in mixture:
            weights = self._customize_arcs(log_weights)
            inputs = weights, self._row_demand
            for index, batch_loads in enumerate(loads):
                flows[:] = 0
                self._evaluate_batches(batches[index : index + 1], *inputs, flows, _NO_ROWS)
                unpack_flows(self._hierarchy, weights, flows, fraction, batch_loads)
        return loads.transpose(0, 2, 1).reshape(len(batches) * LANE_COUNT, -1)

    def compute_log_sums(self, log_weights: Floats) -> Floats:
        """Return the logarithm of the total weight of each pair's routes."""
        inputs = self._customize_arcs(log_weights), _NO_ROWS, _NO_FLOWS
        sums = np.empty((2 * len(self._rows.vertex), LANE_COUNT))
        map_in_threads(lambda part: self._evaluate_batches(part, *inputs, sums), self._parts)
        exponents, mantissas = np.split(sums, 2)
        exponents *= np.log(2)
        exponents += np.log(mantissas, out=mantissas)
        return exponents.ravel()[self._rows.pair_index]

    def compute_max_route_sums(self, values: Floats) -> Floats:
        """Return each pair's largest sum of link `values` along a route."""
        factor = compute_inverse_temperature(values)
        return self.compute_log_sums(values * factor) / factor

    @cached_property
    def _row_demand(self) -> Floats:
        return self._rows.scatter_values(self._demand)

    def _customize_arcs(self, log_weights: Floats) -> ArcWeights:
        return customize_weights(self._hierarchy, log_weights, self._prune)

    def _evaluate_batches(
        self, batches: range, weights: ArcWeights, demand: Floats, flows: Floats, sums: Floats
    ) -> None:
        arcs, exponents = weights.arcs, weights.exponents
        tape = get_tape(self._hierarchy.vertex_count, self._term_capacity, exponents.dtype)
        inputs = self._ascending, self._descending, self._rows, arcs, exponents
        evaluate_batches(batches.start, batches.stop, *inputs, tape, demand, flows, sums)


def compute_inverse_temperature(values: Floats) -> float:
    """Return a power of two so large that, with `values` times it, only the best routes count."""
    return float(np.ldexp(1.0, min(400 - np.frexp(np.abs(values).max())[1], 1000)))

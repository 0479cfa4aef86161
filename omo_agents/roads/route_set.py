"""The route choices of a group of O/D pairs, as one strategy set."""

import builtins
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from omo_agents._support.arrays import Floats, Ints, compute_offsets
from omo_agents._support.errors import InputError
from omo_agents.roads.hierarchy.batches import Batches, build_batches, get_batches
from omo_agents.roads.hierarchy.logit import LogitLoader, compute_inverse_temperature
from omo_agents.roads.hierarchy.shortest import compute_distances, sum_products
from omo_agents.roads.hierarchy.simd import LANE_COUNT
from omo_agents.roads.network import Network
from omo_agents.sets.base import Scales, StrategySet

#: The adaptive step is _STEP_SCALE / √(mean trip cost² + Σ squared norms per trip).
_STEP_SCALE = 14.0


class RouteSet(StrategySet):
    """All routes of some O/D pairs, represented implicitly.

    A point is a vector of link flows. Each link has a score, and a route's score is the sum over
    its links. The mirror map splits each pair's demand in proportion to prior · exp(score),
    independently of the other pairs. The prior is a random walk's: 1 / out-degree at each node.

    The routes are all simple paths, and some walks with cycles, which are never cheaper. The norm
    is ℓ₁ over route flows, so the dual norm is the largest absolute sum along a route.

    Args:
        network: The links and the demand.
        pairs: The indices of the pairs. The default is all pairs.
        class_index: Which class's block of the public link flows these pairs contribute to.

    Attributes:
        start_scores: The scores of a warm start, or None.
        start_costs: The link costs at that start, or else the free-flow costs.

    >>> from omo_agents.roads.examples import pigou
    >>> RouteSet(pigou()).mirror(np.log([1.0, 3.0]))
    array([0.25, 0.75])
    """

    geometry = "entropy"

    def __init__(
        self, network: Network, pairs: ArrayLike | None = None, class_index: int = 0
    ) -> None:
        self._set_block_sizes([len(network.tail)])
        self.class_index = class_index
        batches, order = build_pair_batches(network, pairs)
        self._hierarchy, self._layout = batches.hierarchy, batches.layout
        self._arc_counts = batches.arc_counts
        self._batches = range(len(batches.arc_counts))
        self._demand = self._unsharded_demand = network.demand[order]
        self._total_demand = float(self._demand.sum())
        self._network_demand = float(network.demand.sum())
        is_usable = self._hierarchy.link_to_directed_arc >= 0
        out_degree = np.bincount(network.tail, is_usable)[network.tail]
        self.log_prior = -np.log(np.maximum(out_degree, 1))
        self.free_flow_costs = network.costs(np.zeros(self.dimension))
        self.start_costs = self.free_flow_costs
        self.start_scores: Floats | None = None

    def __getstate__(self) -> dict[str, Any]:
        cached_names = ("_loader", "_unsharded_loader", "_log_prior_total", "centre")
        return {name: value for name, value in vars(self).items() if name not in cached_names}

    @cached_property
    def _loader(self) -> LogitLoader:
        return LogitLoader(self._hierarchy, self._layout, self._batches, self._demand)

    @cached_property
    def _unsharded_loader(self) -> LogitLoader:
        """The loader of all pairs of the set that this shard was split from."""
        if len(self._batches) == len(self._arc_counts):
            return self._loader
        return LogitLoader(self._hierarchy, self._layout, range(len(self._arc_counts)), np.empty(0))

    @cached_property
    def centre(self) -> Floats:  # type: ignore[override]
        scores = self.start_scores
        return self.mirror(np.zeros(self.dimension) if scores is None else scores)

    # Geometry

    def mirror(self, scores: Floats) -> Floats:
        scores = self.check_vector("scores", scores)
        return self._loader.compute_loads(scores + self.log_prior)

    def normalize_scores(self, scores: Floats) -> tuple[Floats, Floats]:
        return self.mirror(scores), scores

    def best_response(self, cost: Floats) -> Floats:
        return self.mirror(-compute_inverse_temperature(cost) * cost)

    def compute_min_cost(self, cost: Floats) -> float:
        """Return the total cost of the trips on shortest routes, for non-negative link costs."""
        cost = self.check_vector("cost", cost)
        distances = compute_distances(
            self._hierarchy, self._layout, self._arc_counts, cost, self._batches
        )
        return sum_products(distances, self._demand)

    def compute_loads_by_target(
        self, mixture: Sequence[tuple[float, Floats]], batches: range
    ) -> Floats:
        """Return Σ weight · mirror(scores) over `mixture`, by target of `batches`."""
        log_weights = [(weight, scores + self.log_prior) for weight, scores in mixture]
        return self._loader.compute_target_loads(log_weights, batches)

    def compute_log_partition(self, scores: Floats) -> float:
        """Return Σ demand · log Σ prior · exp(score), whose gradient is the mirror map."""
        return float((self._loader.compute_log_sums(scores + self.log_prior) * self._demand).sum())

    def compute_score_divergence(self, first: Floats, second: Floats) -> Floats:
        """Return D(u, x) for the route flows u and x whose scores are `first` and `second`."""
        change = self.compute_log_partition(second) - self.compute_log_partition(first)
        return change + self.inner(first - second, self.mirror(first))

    def bound_divergence(self, flows: Floats) -> float:
        """Return an upper bound on D(u, centre) for all route flows u with these link `flows`."""
        return float(self.inner(flows, -self.log_prior)[0]) + self._log_prior_total

    @cached_property
    def _log_prior_total(self) -> float:
        return self.compute_log_partition(np.zeros(self.dimension))

    def bound_min_cost(self, cost: Floats) -> float:
        """Return the least cost of all shards' trips, or a lower bound if a `cost` is negative."""
        distances = -self._unsharded_loader.compute_max_route_sums(-np.maximum(cost, 0))
        negative_cost = self._total_demand * np.minimum(cost, 0).sum()
        return float((distances * self._unsharded_demand).sum() + negative_cost)

    def compute_dual_point(self, x: Floats) -> Floats:
        _raise_unsupported_operation("keep the scores, and use normalize_scores(scores + step)")

    def divergence(self, u: Floats, x: Floats) -> Floats:
        _raise_unsupported_operation("use compute_score_divergence on the two points' scores")

    def dual_norm(self, vector: Floats) -> Floats:
        return np.array(
            [max(self._unsharded_loader.compute_max_route_sums(v).max() for v in (vector, -vector))]
        )

    @property
    def strong_convexity(self) -> Floats:
        # All groups of a network share this value, so that grouping does not change step sizes.
        return np.array([1 / self._network_demand])

    @property
    def regularizer_range(self) -> Floats:
        return np.array([self._range])

    @cached_property
    def _range(self) -> float:
        log_totals = self._loader.compute_log_sums(self.log_prior)
        max_divergences = self._loader.compute_max_route_sums(-self.log_prior) + log_totals
        return float((np.maximum(max_divergences, 0) * self._demand).sum())

    @property
    def diameter(self) -> Floats:
        return np.array([2 * self._total_demand])

    # Quantities for step sizes

    def compute_squared_local_norm(self, vector: Floats, point: Floats | None = None) -> Floats:
        return self.dual_norm(vector) ** 2 * self._total_demand

    @property
    def demand_fraction(self) -> float:
        """These pairs' fraction of the network's demand. All shards of a set have the same."""
        return self._total_demand / self._network_demand

    @property
    def shard_demand(self) -> float:
        """The demand of this shard's own pairs."""
        return float(self._demand.sum())

    @property
    def shard_fraction(self) -> float:
        """This shard's fraction of the demand of the set that it was split from."""
        is_unsharded = len(self._batches) == len(self._arc_counts)
        return 1.0 if is_unsharded else self.shard_demand / self._total_demand

    def compute_adagrad_constants(self, scales: Scales) -> tuple[Floats, Floats]:
        demand = np.array([self._total_demand])
        return _STEP_SCALE * np.sqrt(demand), scales.cost**2 * demand

    # Variants

    def supports_operation(self, operation: str) -> bool:
        if operation in ("bounded", "compute_dual_point", "prox", "divergence"):
            return operation == "bounded"
        return super().supports_operation(operation)

    def split_into_shards(self, count: int) -> Sequence[RouteSet]:
        """Split the destinations into ranges of similar work, which keep this set's constants."""
        work_offsets = compute_offsets(self._arc_counts[self._batches.start : self._batches.stop])
        boundaries = np.searchsorted(
            (work_offsets[:-1] + work_offsets[1:]) / 2,
            np.arange(count + 1) * work_offsets[-1] / count,
        )
        batch_ranges = [self._batches[first:end] for first, end in pairwise(np.unique(boundaries))]
        if len(batch_ranges) == 1:
            return [self]
        _ = self._range  # cached now, because a shard lacks the other pairs' demand
        return [self._create_shard(batch_range) for batch_range in batch_ranges]

    def _create_shard(self, batches: builtins.range) -> RouteSet:
        pair_offsets = self._layout.pair_offsets
        offset, first, end = (
            pair_offsets[min(batch * LANE_COUNT, len(pair_offsets) - 1)]
            for batch in (self._batches.start, batches.start, batches.stop)
        )
        shard = copy(self)
        shard._batches, shard._demand = batches, self._demand[first - offset : end - offset]
        return shard


def build_pair_batches(network: Network, pairs: ArrayLike | None) -> tuple[Batches, Ints]:
    """Return the batches of `pairs`, and the network's index of each pair in batch order."""
    if pairs is None:
        return get_batches(network), get_batches(network).order
    pair_indices = np.asarray(pairs)
    batches = build_batches(
        network, network.origin[pair_indices], network.destination[pair_indices]
    )
    return batches, pair_indices[batches.order]


def _raise_unsupported_operation(alternative: str) -> NoReturn:
    raise InputError(f"link loads do not determine the route flows; {alternative}")

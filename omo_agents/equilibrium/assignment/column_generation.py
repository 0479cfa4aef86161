"""The iteration of the road solver: price all routes, then equilibrate the stored ones."""

import math
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.roads.hierarchy.shortest import (
    divide_excess_cost,
    relative_gap,
    sum_products,
    validate_link_costs,
)
from omo_agents.roads.network import Network
from omo_agents.roads.routes.equilibration import (
    ExtragradientSolver,
    LinkState,
    MasterSolver,
    evaluate_links,
)
from omo_agents.roads.routes.pool import RoutePool
from omo_agents.roads.routes.segment_pairs import AlternativeGroups, SegmentPairs

# Near this gap, the rounding error of the sums of link costs is as large as the gap.
_ROUNDING_GAP = 1e-15
# Above this gap routes are still missing, so the master problem is solved inexactly...
_MIN_INEXACT_GAP = 1e-5
# ...unless the excess cost has not halved within this many iterations.
_INEXACT_WINDOW = 8
_MAX_INEXACT_SWEEPS, _MAX_EXACT_SWEEPS = 50, 4000
# Diagonalisation has failed after this many iterations without a new minimum of the excess cost.
_MAX_CYCLE_LENGTH = 12
# Extragradient steps empty no route, since dropping routes can make the iteration cycle.
_EXTRAGRADIENT_RADIUS = 0.9
# On large networks, an O/D pair's new alternative must save this fraction of a pair's mean excess
# cost. So those that are left out hold at most this fraction of the excess cost.
_MIN_SAVING_RATIO, _MAX_UNFILTERED_PAIRS = 0.3, 60_000
# Bounds of the master problem's relative tolerance.
_MIN_TOLERANCE, _MAX_TOLERANCE = 0.003, 0.05
# A correction follows a step whose prediction error exceeds this fraction of its decrease.
_MAX_PREDICTION_ERROR = 0.05
# A correction uses this fraction of each bound, so that its own prediction holds.
_CORRECTION_RADIUS = 0.25
_MAX_BACKTRACKS = 10


class ColumnGeneration:
    """Reduces the gap of the flows in `pools`, one for each routed class, in place.

    Attributes:
        x: The link flows of each class, end to end, after `run_iterations`.
        gap: The relative gap of `x`.
        iteration_count: The number of iterations so far.
    """

    def __init__(self, network: Network, pools: Sequence[RoutePool], target_gap: float) -> None:
        self._network, self._pools, self._target_gap = network, pools, target_gap
        self._class_flows = np.array([pool.flow[: len(network.tail)] for pool in pools])
        self._links = self._evaluate_links(self._class_flows)
        self._master = MasterSolver(network.costs, 4, 30, _MAX_INEXACT_SWEEPS)
        self._excesses = deque([math.inf], _INEXACT_WINDOW)
        self._is_diagonalized = not network.costs.is_separable
        self._radius, self._total_cost = 1.0, 0.0
        self.x, self.gap, self.iteration_count = self._class_flows.ravel(), math.inf, 0

    def run_iterations(self, max_iterations: int, progress: Callable[[int, float], object]) -> None:
        """Iterate until `target_gap` or `max_iterations` is reached, or the gap stalls."""
        min_excess, best_iteration = math.inf, 0
        while True:
            excess = self._price_routes()
            if excess < 0.99 * min_excess:
                min_excess, best_iteration = excess, self.iteration_count
            stall_limit = 5 if self.gap < 10 * _ROUNDING_GAP else 30 + best_iteration // 2
            is_stalled = self.iteration_count - best_iteration > stall_limit
            is_last = is_stalled or self.iteration_count == max_iterations
            if is_last or self.gap <= self._target_gap:
                self._erase_loops()
            if self.iteration_count:
                progress(self.iteration_count, self.gap)
            if is_last or self.gap <= self._target_gap:
                return
            self._adjust_sweep_limit(excess)
            if self._is_diagonalized and self.iteration_count - best_iteration > _MAX_CYCLE_LENGTH:
                self._master = ExtragradientSolver(self._network.costs, 3, 30, 30)
                self._is_diagonalized, self._radius = False, _EXTRAGRADIENT_RADIUS
                min_excess = math.inf
            self._equilibrate_routes(excess)
            self.iteration_count += 1

    def _adjust_sweep_limit(self, excess: float) -> None:
        # Missing routes and ignored cross derivatives both make an exact solution futile.
        has_model_error = self.gap > _MIN_INEXACT_GAP or self._is_diagonalized
        is_inexact = has_model_error and excess < self._excesses[0] / 2
        self._master.max_sweeps = _MAX_INEXACT_SWEEPS if is_inexact else _MAX_EXACT_SWEEPS
        self._excesses.append(excess)

    def _price_routes(self) -> float:
        """Find all shortest routes and measure `gap`. Return the excess cost."""
        costs = self._links.cost + self._network.class_offsets
        shortest = sum(
            pool.price_routes(validate_link_costs(self._network, cost * pool.open_links))
            for pool, cost in zip(self._pools, costs, strict=True)
        )
        self._total_cost = sum_products(costs.ravel(), self._class_flows.ravel())
        excess = max(self._total_cost - shortest, 0.0)
        self.gap = divide_excess_cost(excess, shortest)
        return excess

    def _erase_loops(self) -> None:
        """Set `x` to the flows of loop-free routes, and `gap` to their gap."""
        self.x = np.concatenate([pool.erase_loops() for pool in self._pools])
        if not np.array_equal(self.x, self._class_flows.ravel()):
            self.gap = max(relative_gap(self._network, self.x), 0.0)

    def _equilibrate_routes(self, excess: float) -> None:
        """Take one step on the restricted master problem.

        The bounds of the segment pairs ignore that shifts at different levels draw on the same
        flow. Loading the pools restores feasibility, so the links may differ from the prediction.
        """
        groups = self._generate_columns(excess)
        pairs = AlternativeGroups.concatenate_pairs(groups)
        # Accuracy saves iterations, and is cheap if the pairs are small beside all the segments.
        relative_size = len(pairs.link) / sum(len(pool.basic) for pool in self._pools)
        tolerance = min(_MAX_TOLERANCE * min(relative_size, 1), self.gap**0.5)
        self._master.relative_tolerance = max(tolerance, _MIN_TOLERANCE)
        start_links, start_flows = self._links, self._class_flows
        start_nonbasic = [pool.nonbasic.flow.copy() for pool in self._pools]
        predicted = self._shift_flows(self._master, groups, pairs, self._radius)
        if isinstance(self._master, ExtragradientSolver):
            return
        error = sum_products(self._links.cost - predicted.cost, self._links.flow - predicted.flow)
        change = self._estimate_objective_change(start_links, start_flows)
        noise = 10 * _ROUNDING_GAP * self._total_cost
        if error > max(-_MAX_PREDICTION_ERROR * change, noise):
            self._correct_flows(groups, pairs)
            change = self._estimate_objective_change(start_links, start_flows)
        self._radius = min(4 * self._radius, 1.0)
        for _ in range(_MAX_BACKTRACKS):
            if change <= noise:
                break
            self._radius /= 2
            for pool, flow in zip(self._pools, start_nonbasic, strict=True):
                pool.nonbasic.flow[:] = (pool.nonbasic.flow + flow) / 2
            self._load_pools()
            change = self._estimate_objective_change(start_links, start_flows)

    def _generate_columns(self, excess: float) -> list[AlternativeGroups]:
        """Add the priced alternatives to the pools, and return each pool's segment pairs."""
        groups = []
        pair_count = sum(len(pool.demand) for pool in self._pools)
        min_saving = (
            _MIN_SAVING_RATIO * excess / pair_count if pair_count > _MAX_UNFILTERED_PAIRS else 0.0
        )
        for pool, offset in zip(self._pools, self._network.class_offsets, strict=True):
            pool.update_basis(self._target_gap / 100, min_saving)
            groups.append(AlternativeGroups(pool, offset))
        return groups

    def _correct_flows(self, groups: Sequence[AlternativeGroups], pairs: SegmentPairs) -> None:
        """Take a short second step along the same `pairs`, from the flows that were loaded."""
        for group in groups:
            group.refresh_bounds()
        low, high = AlternativeGroups.concatenate_bounds(groups)
        solver = MasterSolver(
            self._network.costs, newton_step_count=2, sweep_limit=12, max_sweeps=12
        )
        self._shift_flows(solver, groups, pairs._replace(low=low, high=high), _CORRECTION_RADIUS)

    def _shift_flows(
        self,
        solver: MasterSolver,
        groups: Sequence[AlternativeGroups],
        pairs: SegmentPairs,
        radius: float,
    ) -> LinkState:
        """Shift flow within the fraction `radius` of the bounds. Return the predicted links."""
        if radius < 1:
            pairs = pairs._replace(low=radius * pairs.low, high=radius * pairs.high)
        tolerance = _ROUNDING_GAP / 100 * self._total_cost
        amount, predicted = solver.compute_shifts(pairs, self._links, tolerance)
        for group in groups:
            group.apply_shifts(amount[: len(group)])
            amount = amount[len(group) :]
        self._load_pools()
        return predicted

    def _load_pools(self) -> None:
        self._class_flows = np.array([pool.compute_loads() for pool in self._pools])
        self._links = self._evaluate_links(self._class_flows)

    def _evaluate_links(self, class_flows: Floats) -> LinkState:
        total_flow = np.add.reduce(class_flows) + self._network.fixed_flow
        return evaluate_links(self._network.costs, total_flow)

    def _estimate_objective_change(self, start: LinkState, start_flows: Floats) -> float:
        """Integrate the costs from `start` to the current flows, by the trapezoidal rule."""
        mean_cost = (start.cost + self._links.cost) / 2 + self._network.class_offsets
        return sum_products(mean_cost.ravel(), (self._class_flows - start_flows).ravel())

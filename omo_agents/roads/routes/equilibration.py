"""The restricted master problem: a projected Newton method over segment pairs.

The kernels see only each link's cost and derivative, so they serve every kind of link cost. If
costs depend on other links' flows, each Newton step is a step of diagonalisation.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents.jit import kernel
from omo_agents.roads.costs import LinkCosts
from omo_agents.roads.hierarchy.shortest import sum_products
from omo_agents.roads.routes.segment_pairs import SegmentPairs

_STALL_RATIO = 0.7
_MIN_SWEEPS = 10
_FULL_SWEEP_INTERVAL = 8
_REASSOCIATION_FLAGS = {"reassoc", "contract"}


class LinkState(NamedTuple):
    """Total link flows, with each link's cost and its derivative by the link's own flow."""

    flow: Floats
    cost: Floats
    derivative: Floats


def evaluate_links(costs: LinkCosts, flow: Floats) -> LinkState:
    cost, derivative = costs.compute_value_and_derivative(flow)
    return LinkState(flow, cost, np.maximum(derivative, 0.0, out=derivative))


class _QuadraticModel(NamedTuple):
    """Each entry's signed cost derivative, and each pair's gradient and inverse curvature.

    `links` are the distinct links of the entries. `previous_amount` and `active` are scratch arrays
    of `_minimize_model`, with an entry per pair.
    """

    weight: Floats
    gradient: Floats
    inverse_curvature: Floats
    previous_amount: Floats
    active: Ints
    links: Ints


def _allocate_model(pairs: SegmentPairs, link_count: int) -> _QuadraticModel:
    count = len(pairs.low)
    vectors = np.empty(len(pairs.link)), np.empty(count), np.empty(count), np.empty(count)
    links = np.zeros(link_count, np.uint32)
    links = links[: _collect_links(pairs.link, links)]
    return _QuadraticModel(*vectors, np.empty(count, np.uint32), links)


@kernel(_nrt=False)
def _collect_links(entries: Ints, links: Ints) -> int:
    """Write the distinct `entries` to the zeroed `links`, ascending, and return their count."""
    for link in entries:
        links[link] = 1
    count = 0
    for link in range(len(links)):
        is_used = links[link]
        links[np.uint32(count)] = link
        count += is_used
    return count


@dataclass
class MasterSolver:
    """Equilibrates segment pairs. `sweep_limit` adapts between calls, up to `max_sweeps`."""

    costs: LinkCosts
    newton_step_count: int
    sweep_limit: int
    max_sweeps: int
    relative_tolerance: float = 0.05

    def compute_shifts(
        self, pairs: SegmentPairs, links: LinkState, min_tolerance: float
    ) -> tuple[Floats, LinkState]:
        """Return the amount to shift along each pair, and the link state that this predicts."""
        amount, previous_gap = np.zeros(len(pairs.low)), np.inf
        model = _allocate_model(pairs, len(links.flow))
        for newton_step in range(self.newton_step_count):
            duality_gap = _linearize_costs(pairs, links.cost, links.derivative, amount, model)
            if newton_step == 0:
                target_gap = max(duality_gap * self.relative_tolerance, min_tolerance)
            if duality_gap <= target_gap:
                break
            # Shifts that cancel one another look converged within a sweep. If the last step ended
            # that way, this one uses all its sweeps.
            is_stalled = duality_gap >= _STALL_RATIO * previous_gap
            tolerance = (
                0.0
                if is_stalled
                else max(target_gap / 2, duality_gap * self.relative_tolerance * 2)
            )
            self.sweep_limit = min(self.sweep_limit, self.max_sweeps)
            target, changes = amount.copy(), np.zeros((2, len(links.flow)))
            limits = tolerance, self.sweep_limit
            sweep_count = _minimize_model(
                pairs, model, links.derivative, amount, target, changes, *limits
            )
            fixed_change = sum_products(pairs.fixed_cost, target - amount)
            step, links = self._run_line_search(links, changes[0], fixed_change)
            amount = target if step == 1 else amount + step * (target - amount)
            self._adjust_sweep_limit(sweep_count, step)
            previous_gap = duality_gap if step == 1 else np.inf
        return amount, links

    def _run_line_search(
        self, start: LinkState, change: Floats, fixed_change: float
    ) -> tuple[float, LinkState]:
        """Return step 1, or else a step along `change` near the objective's minimum."""
        descent = -sum_products(start.cost, change) - fixed_change
        step, low, high, flow = 1.0, 0.0, 1.0, start.flow + change
        for _ in range(80):
            links = evaluate_links(self.costs, flow)
            slope = sum_products(links.cost, change) + fixed_change
            if descent <= 0 or (slope <= descent / 2 and (step == 1 or slope >= -descent / 2)):
                return step, links
            low, high = (step, high) if slope < 0 else (low, step)
            step = (low + high) / 2
            flow = start.flow + step * change
        return low, evaluate_links(self.costs, start.flow + low * change)

    def _adjust_sweep_limit(self, sweep_count: int, step: float) -> None:
        """More sweeps give longer steps, which helps only while the quadratic model holds."""
        if step < 1 and sweep_count > _MIN_SWEEPS:
            self.sweep_limit = max(sweep_count // 2, _MIN_SWEEPS)
        elif step == 1 and sweep_count == self.sweep_limit:
            self.sweep_limit = sweep_count * 3 // 2


@dataclass
class ExtragradientSolver(MasterSolver):
    """Converges for monotone costs whose cross-link terms are too strong for diagonalisation.

    Each step projects in the metric of the derivatives plus `damping`, which adapts until the
    metric bounds the change of the costs (Korpelevich's method, with Khobotov's step size rule).
    """

    damping: float = 0.0

    def compute_shifts(
        self, pairs: SegmentPairs, links: LinkState, min_tolerance: float
    ) -> tuple[Floats, LinkState]:
        amount: Floats = np.zeros(len(pairs.low))
        for _ in range(self.newton_step_count):
            metric = 2 * links.derivative + self.damping + np.finfo(float).tiny
            change = self._project_step(pairs, links.cost, metric, amount)[1]
            if not change.any():
                break
            trial_cost = evaluate_links(self.costs, links.flow + change).cost
            cost_change = np.where(change != 0, trial_cost - links.cost, 0.0)
            with np.errstate(over="ignore"):
                is_safe = (cost_change**2 / metric).sum() <= 0.8 * (metric * change**2).sum()
            if is_safe:
                amount, change = self._project_step(pairs, trial_cost, metric, amount)
                links = evaluate_links(self.costs, links.flow + change)
                self.damping *= 0.9
            else:
                lipschitz_estimate = float(abs(cost_change).max() / abs(change).max())
                self.damping = max(2 * self.damping, lipschitz_estimate / 100)
        return amount, links

    def _project_step(
        self, pairs: SegmentPairs, cost: Floats, metric: Floats, origin: Floats
    ) -> tuple[Floats, Floats]:
        """Return the amounts after a step along `cost` from `origin`, and the change of flow."""
        model = _allocate_model(pairs, len(cost))
        tolerance = _linearize_costs(pairs, cost, metric, origin, model) / 1000
        amount, changes = origin.copy(), np.zeros((2, len(cost)))
        limits = tolerance, self.sweep_limit
        _minimize_model(pairs, model, metric, origin, amount, changes, *limits)
        return amount, changes[0]


@kernel(_nrt=False, fastmath=_REASSOCIATION_FLAGS)
def _linearize_costs(
    pairs: SegmentPairs, cost: Floats, derivative: Floats, amount: Floats, model: _QuadraticModel
) -> float:
    """Fill in `model` at the shifts `amount`, and return their duality gap."""
    offsets, link, sign, fixed_cost, low, high = pairs
    duality_gap = 0.0
    for pair in range(len(amount)):
        curvature, gradient = 0.0, fixed_cost[pair]
        for entry in range(offsets[pair], offsets[pair + 1]):
            model.weight[entry] = weight = sign[entry] * derivative[link[entry]]
            curvature += sign[entry] * weight
            gradient += sign[entry] * cost[link[entry]]
        model.gradient[pair], model.inverse_curvature[pair] = gradient, 1 / max(curvature, 1e-300)
        duality_gap += gradient * (amount[pair] - (low[pair] if gradient > 0 else high[pair]))
    return duality_gap


@kernel(_nrt=False, fastmath=_REASSOCIATION_FLAGS)
def _minimize_model(
    pairs: SegmentPairs,
    model: _QuadraticModel,
    derivative: Floats,
    origin: Floats,
    amount: Floats,
    changes: Floats,
    tolerance: float,
    max_sweeps: int,
) -> int:
    """Run coordinate descent, with momentum that restarts when the objective rises.

    Moves `amount` away from `origin`, writes the change of the link flows to `changes[0]`, and
    returns the number of sweeps.
    """
    change, previous_change = changes[0], changes[1]
    previous_amount, active = model.previous_amount, model.active
    active_count = sweep_count = descent_count = 0
    objective = -np.inf
    while True:
        if sweep_count % _FULL_SWEEP_INTERVAL == 0:
            active_count = len(amount)
            for pair in range(active_count):
                active[pair] = pair
        sweep_count += 1
        duality_gap, active_count = _run_sweep(pairs, model, amount, change, active[:active_count])
        if duality_gap <= tolerance or sweep_count >= max_sweeps:
            break
        previous_objective, objective = objective, 0.0
        for pair in range(len(amount)):
            objective += model.gradient[pair] * (amount[pair] - origin[pair])
        for link in model.links:
            objective += 0.5 * derivative[link] * change[link] * change[link]
        descent_count = descent_count + 1 if objective < previous_objective else 0
        momentum = descent_count / (descent_count + 3)
        for link in model.links:
            increment = momentum * (change[link] - previous_change[link])
            previous_change[link] = change[link]
            change[link] += increment
        for pair in range(len(amount)):
            old = amount[pair]
            unbounded = old + momentum * (old - previous_amount[pair]) if descent_count else old
            previous_amount[pair] = old
            amount[pair] = min(max(unbounded, pairs.low[pair]), pairs.high[pair])
            _add_shift(pairs, np.uint32(pair), amount[pair] - unbounded, change)
    for link in model.links:
        change[link] = 0.0
    for pair in range(len(amount)):
        _add_shift(pairs, np.uint32(pair), amount[pair] - origin[pair], change)
    return sweep_count


@kernel(_nrt=False, fastmath=_REASSOCIATION_FLAGS)
def _run_sweep(
    pairs: SegmentPairs, model: _QuadraticModel, amount: Floats, change: Floats, active: Ints
) -> tuple[float, int]:
    """Minimise along each `active` pair. Return the duality gap and how many stay active.

    A pair that rests on a bound is removed from `active`.
    """
    offsets, link, _, _, low, high = pairs
    duality_gap, active_count = 0.0, 0
    for pair in active:
        gradient, old = 0.0, amount[pair]
        for entry in range(offsets[pair], offsets[pair + 1]):
            gradient += model.weight[entry] * change[link[entry]]
        gradient += model.gradient[pair]
        duality_gap += gradient * (old - (low[pair] if gradient > 0 else high[pair]))
        new = min(max(old - gradient * model.inverse_curvature[pair], low[pair]), high[pair])
        amount[pair] = new
        _add_shift(pairs, pair, new - old, change)
        active[active_count] = pair
        active_count += new != old or low[pair] < new < high[pair]
    return duality_gap, active_count


@kernel(_nrt=False, forceinline=True)
def _add_shift(pairs: SegmentPairs, pair: int | np.integer, amount: float, change: Floats) -> None:
    if amount != 0:
        for entry in range(pairs.offsets[pair], pairs.offsets[pair + 1]):
            change[pairs.link[entry]] += amount * pairs.sign[entry]

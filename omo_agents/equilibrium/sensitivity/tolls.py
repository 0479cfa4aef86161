"""Gradients of total travel time on a road network, and second-best tolls."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import Bounds

from omo_agents._support.arrays import Floats, Ints, as_count, as_positive, as_vector
from omo_agents._support.errors import InputError, SensitivityError
from omo_agents.equilibrium.assignment.wardrop import DEFAULT_GAP, NetworkEquilibrium, solve_network
from omo_agents.equilibrium.sensitivity.design import LOCAL_OPTIMUM_NOTE, Design, minimize_scaled
from omo_agents.equilibrium.sensitivity.roads import RoadLinearization
from omo_agents.roads.lookup import get_network
from omo_agents.roads.network import Network
from omo_agents.roads.tables import compute_travel_metrics

if TYPE_CHECKING:
    from pandas import DataFrame

#: The first step of the optimizer, as a fraction of the mean travel time of a link.
_INITIAL_STEP = 0.2
#: One-sided derivatives with a smaller relative difference count as equal.
_KINK_TOLERANCE = 1e-3


def compute_toll_gradient(equilibrium: NetworkEquilibrium) -> Floats:
    """Differentiate total travel time with respect to a toll on each link, by one adjoint solve.

    Args:
        equilibrium: A user equilibrium. If its gap is above 1e-8, it is refined first.

    Returns:
        One derivative per link. A toll is in units of cost, and is no part of travel time.
        An entry is NaN if tied routes give travel time a kink in that link's toll.

    Raises:
        InputError: If `equilibrium` is not the user equilibrium of a road network.
        SensitivityError: If total travel time is not differentiable at `equilibrium`.

    >>> import omo_agents as omo
    >>> compute_toll_gradient(omo.solve(omo.load("braess"), 1e-12)).round(3)
    array([-3.077,  3.077,  3.077, -3.077, -6.154])
    """
    equilibrium = _refine_equilibrium(equilibrium)
    linearization = RoadLinearization(equilibrium, is_checked=True)
    gradient = _compute_toll_gradient(equilibrium, linearization)
    gradient[linearization.find_undetermined_links()] = np.nan
    return gradient[: equilibrium.network.road_link_count]


def compute_capacity_gradient(equilibrium: NetworkEquilibrium) -> Floats:
    """Differentiate total travel time with respect to each link's capacity, by one adjoint solve.

    Args:
        equilibrium: A user equilibrium. If its gap is above 1e-8, it is refined first.

    Returns:
        One derivative per link. A positive entry is a Braess link: more capacity slows traffic.
        If the costs are not BPR functions, capacity is the `share` of `LinkCosts.with_capacity`.
        An entry is NaN if tied routes give travel time a kink in that link's capacity.

    Raises:
        InputError: If `equilibrium` is not the user equilibrium of a road network.
        SensitivityError: If total travel time is not differentiable at `equilibrium`.
    """
    equilibrium = _refine_equilibrium(equilibrium)
    toll_gradient = _compute_toll_gradient(equilibrium, RoadLinearization(equilibrium, True))
    network, step = equilibrium.network, 1e-5
    costs, flow = network.costs, network.compute_total_flow(equilibrium.x)
    cost_change = (costs.with_capacity(1 + step)(flow) - costs.with_capacity(1 - step)(flow)) / (
        2 * step
    )
    # Drivers respond to a change of travel time as to a toll, but it also counts as time.
    vehicles = network.compute_class_flows(equilibrium.x).sum(axis=0)
    gradient = (
        (vehicles + toll_gradient)
        * cost_change
        / (1.0 if costs.capacity is None else costs.capacity)
    )
    return np.asarray(np.where(cost_change == 0, 0.0, gradient)[: network.road_link_count])


def _compute_travel_time(equilibrium: NetworkEquilibrium) -> float:
    return float(compute_travel_metrics(equilibrium.network, equilibrium.x)["vehicle_time"])


def _refine_equilibrium(equilibrium: NetworkEquilibrium) -> NetworkEquilibrium:
    if isinstance(equilibrium, NetworkEquilibrium) and equilibrium.gap > DEFAULT_GAP:
        return solve_network(equilibrium.network, objective=equilibrium.kind, start=equilibrium)
    return equilibrium


def _compute_toll_gradient(
    equilibrium: NetworkEquilibrium, linearization: RoadLinearization
) -> Floats:
    """Return the toll gradient, with NaN where the faces of `linearization` disagree."""
    network, x = equilibrium.network, equilibrium.x
    flow, vehicles = network.compute_total_flow(x), network.compute_class_flows(x).sum(axis=0)
    pce = np.array([entry.pce for entry in network.routed_classes] or [1.0])[:, None]
    # Used routes cost the same, so subtracting the costs changes nothing but the solver's error.
    net_times = (
        network.costs.compute_travel_time(flow)
        - network.compute_class_costs(x).reshape(len(pce), -1)
    ) / pce
    x_gradient = net_times + vehicles * network.costs.compute_derivative(flow)
    sides = []
    for solve_response in linearization.factor_faces():
        adjoint, null_vector = solve_response(x_gradient.ravel())
        if null_vector is not None and linearization.differentiator.is_checked:
            raise SensitivityError(
                "total travel time has no gradient: it differs between equilibria, because routes "
                "of equal cost differ in travel time"
            )
        sides.append(-adjoint.reshape(len(pce), -1).sum(axis=0))
    is_kink = np.ptp(sides, axis=0) > _KINK_TOLERANCE * (np.abs(sides).mean() + np.abs(sides[0]))
    return np.where(is_kink, np.nan, sides[0])


@dataclass(frozen=True, eq=False)
class TollDesign(Design):
    """Locally optimal tolls. `parameters` holds the tolls, and `objective` the total travel time.

    Attributes:
        link_indices: The tolled links, in the order of `parameters`.
        initial_equilibrium: The equilibrium without the new tolls.
        system_travel_time: The minimum total travel time of any flow, which bounds `objective`
            from below. It is None if classes differ in `pce`.
    """

    equilibrium: NetworkEquilibrium = field(repr=False)
    link_indices: Ints = field(repr=False)
    initial_equilibrium: NetworkEquilibrium = field(repr=False)
    system_travel_time: float | None

    @property
    def network(self) -> Network:
        """The network with the tolls added to its costs."""
        return self.equilibrium.network

    def summary(self) -> dict[str, Any]:
        """Return the entries that `omo design --json` prints, except `seconds`."""
        flow = self.network.compute_class_flows(self.equilibrium.x).sum(axis=0)
        return {
            "kind": "design",
            "scenario": self.network.name,
            "tollable_links": len(self.link_indices),
            "initial_travel_time": self.initial_objective,
            "travel_time": self.objective,
            "system_travel_time": self.system_travel_time,
            "revenue": float(flow[self.link_indices] @ self.parameters),
            "gap": self.equilibrium.gap,
            "solves": self.solve_count,
            "converged": self.converged,
            "notes": [*self.network.notes, LOCAL_OPTIMUM_NOTE],
        }

    def toll_table(self) -> DataFrame:
        """Return a frame with each tollable link's toll, and its flow before and after."""
        before, after = (
            each.link_table().iloc[self.link_indices]
            for each in (self.initial_equilibrium, self.equilibrium)
        )
        labels = after[[name for name in ("link_id", "from", "to") if name in after]]
        table = labels.assign(toll=self.parameters, flow_before=before["flow"], flow=after["flow"])
        return table.reset_index(drop=True)


def optimize_tolls(
    network: Network,
    link_indices: ArrayLike | None = None,
    *,
    max_toll: ArrayLike = np.inf,
    gap: float = 1e-10,
    max_solve_count: int = 150,
    progress: Callable[[int, float], object] | None = None,
) -> TollDesign:
    """Find non-negative tolls on some links that locally minimize total travel time.

    L-BFGS-B starts from the better of no tolls and the links' marginal-cost tolls.

    Args:
        network: The network, or a game on it.
        link_indices: The indices of the tollable links, or a mask. By default, all links.
        max_toll: The upper bound, in units of cost: a number, or one number per tollable link.
        gap: The relative gap of each equilibrium.
        max_solve_count: The approximate limit on the number of equilibria that are solved.
        progress: Called after each solve, with their count and the minimum travel time so far.

    Returns:
        The tolls, with their equilibrium. The optimum is local.

    Raises:
        InputError: If an argument is invalid.
        AccuracyError: If an equilibrium does not reach `gap`.

    >>> import omo_agents as omo
    >>> design = optimize_tolls(omo.load("braess"), [4])
    >>> round(design.initial_objective), round(design.objective)
    (552, 498)
    """
    if (base := get_network(network)) is None:
        raise InputError(f"network must be a road network or a game on one, got {network!r:.60}")
    indices = _validate_link_indices(link_indices, base.road_link_count)
    high = as_vector("max_toll", max_toll, len(indices), finite=False)
    if high.min() < 0:
        raise InputError(f"max_toll must be zero or more, got {high.min():g}")
    gap, max_solve_count = as_positive("gap", gap), as_count("max_solve_count", max_solve_count)
    search = _TollSearch(base, indices, gap, progress)
    initial, initial_time = search.best, search.best_time
    system_time, first_best_tolls = _solve_first_best(initial, gap)
    search.solve_tolled(np.clip(first_best_tolls[indices], 0, high))
    unit = _INITIAL_STEP * initial_time / initial.x.sum() or 1.0

    def evaluate_tolls(scaled_tolls: Floats) -> tuple[float, Floats]:
        equilibrium, time = search.solve_tolled(np.minimum(unit * scaled_tolls, high))
        linearization = RoadLinearization(equilibrium, is_checked=False)
        return time, unit * _compute_toll_gradient(equilibrium, linearization)[indices]

    is_converged, message = True, "the system optimum was reached"
    if system_time is None or search.best_time > (1 + 1e-9) * system_time:
        options = {"maxfun": max_solve_count, "maxls": 8, "ftol": 1e-10}
        result = minimize_scaled(
            evaluate_tolls, search.best_tolls / unit, Bounds(0, high / unit), (), options
        )
        # At a kink of travel time the line search fails, which is how a local optimum shows there.
        is_converged, message = result.status != 1, str(result.message)
    return TollDesign(
        search.best_tolls,
        search.best_time,
        initial_time,
        search.best,
        is_converged,
        message,
        search.solve_count,
        indices,
        initial,
        system_time,
    )


class _TollSearch:
    """Solves tolled networks from the best equilibrium so far, and keeps that one."""

    def __init__(
        self,
        network: Network,
        indices: Ints,
        gap: float,
        progress: Callable[[int, float], object] | None,
    ) -> None:
        self._network, self._indices, self._gap, self._progress = network, indices, gap, progress
        self.best = solve_network(network, gap)
        self.best_tolls: Floats = np.zeros(len(indices))
        self.best_time, self.solve_count = _compute_travel_time(self.best), 1

    def solve_tolled(self, tolls: Floats) -> tuple[NetworkEquilibrium, float]:
        network = self._network
        costs = network.costs.plus(np.bincount(self._indices, tolls, len(network.tail)))
        equilibrium = solve_network(network.with_costs(costs), self._gap, start=self.best)
        time, self.solve_count = _compute_travel_time(equilibrium), self.solve_count + 1
        if time < self.best_time:
            self.best, self.best_tolls, self.best_time = equilibrium, tolls, time
        if self._progress:
            self._progress(self.solve_count, self.best_time)
        return equilibrium, time


def _solve_first_best(start: NetworkEquilibrium, gap: float) -> tuple[float | None, Floats]:
    """Return the minimum total travel time, and the tolls on all links that would achieve it."""
    network = start.network
    time_only = network.with_costs(
        network.costs.plus(-network.costs.fixed), 0 * network.class_offsets
    )
    optimum, time = start, None
    with suppress(InputError):  # The system optimum is not convex if classes differ in pce.
        optimum = solve_network(time_only, gap, "system", start=start)
        time = _compute_travel_time(optimum)
    flow = network.compute_total_flow(optimum.x)
    return time, flow * network.costs.compute_derivative(flow) - network.costs.fixed


def _validate_link_indices(link_indices: ArrayLike | None, link_count: int) -> Ints:
    indices = np.arange(link_count) if link_indices is None else np.asarray(link_indices)
    if indices.dtype == bool and indices.shape == (link_count,):
        indices = np.flatnonzero(indices)
    is_valid = (
        indices.ndim == 1 and indices.dtype.kind in "iu" and 0 < len(indices) == len(set(indices))
    )
    if not is_valid or indices.min() < 0 or indices.max() >= link_count:
        raise InputError(
            f"link_indices must be distinct integers from 0 to {link_count - 1}, or one flag per "
            f"link; got {link_indices!r:.60}"
        )
    return indices.astype(np.int64)

"""Wardrop equilibria and system optima of road networks."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from omo_agents._support.arrays import Floats, as_count, as_positive
from omo_agents._support.errors import AccuracyError, InputError
from omo_agents.equilibrium.assignment.beckmann import solve_beckmann_routes
from omo_agents.equilibrium.assignment.column_generation import ColumnGeneration
from omo_agents.equilibrium.assignment.tangents import build_tangent_matrix
from omo_agents.equilibrium.result import Equilibrium
from omo_agents.roads import tables
from omo_agents.roads.class_tables import build_optional_tables
from omo_agents.roads.classes import remove_toll_costs
from omo_agents.roads.hierarchy.shortest import validate_link_costs
from omo_agents.roads.network import Network
from omo_agents.roads.routes import warm_start
from omo_agents.roads.routes.equilibration import evaluate_links
from omo_agents.roads.routes.pool import RoutePool, Routes

if TYPE_CHECKING:
    from pandas import DataFrame
    from scipy.sparse import csc_array

DEFAULT_GAP = 1e-8
DEFAULT_MAX_ITERATIONS = 100_000
MAX_ROUTE_TABLE_PAIRS = 200_000


@dataclass(frozen=True, eq=False, repr=False)
class NetworkEquilibrium(Equilibrium):
    """A user equilibrium or system optimum of a road network.

    As for any `Equilibrium`, `x` holds the link flows, in the network's link order. With
    traffic classes it holds each routed class's flows in car equivalents, end to end.

    Attributes:
        objective: Beckmann's objective, or for a system optimum the total cost without tolls.
            It is NaN if link costs depend on other links' flows, since there is then no objective.
        kind: "user" or "system".
        iterations: The number of iterations.
    """

    problem: Network
    objective: float
    kind: str
    iterations: int
    _pools: tuple[RoutePool, ...] = field(repr=False)

    def __repr__(self) -> str:
        return (
            f"NetworkEquilibrium({self.network.name!r}, {self.kind}, gap={self.gap:.1e}, "
            f"objective={self.objective:.12g}, iterations={self.iterations})"
        )

    @property
    def network(self) -> Network:
        """The network that was solved."""
        return self.problem

    @property
    def gap(self) -> float:
        """The relative gap against all routes, on marginal costs for a system optimum."""
        return self.residual

    @property
    def total_cost(self) -> float:
        """The cost of all vehicles' trips."""
        return self.network.compute_total_cost(self.x)

    @cached_property
    def class_routes(self) -> tuple[Routes, ...]:
        """The used routes of each of `network.class_networks`, with flows in car equivalents."""
        return tuple(pool.list_routes() for pool in self._pools)

    @property
    def routes(self) -> Routes:
        """The used routes as flat arrays. Their flows add up to `x` and to each pair's demand."""
        if self.network.classes:
            raise InputError("this network has traffic classes; use class_routes or route_table()")
        return self.class_routes[0]

    @cached_property
    def segment_pairs(self) -> csc_array:
        """The link differences between used routes, as sparse columns of length `len(x)`.

        They span the directions in which `x` can move without a new route. They may be dependent.
        """
        network = self.network
        network = network if self.kind == "user" else _with_marginal_costs(network)
        links = evaluate_links(network.costs, network.compute_total_flow(self.x))
        return build_tangent_matrix(self._pools, network.class_offsets, links)

    def link_table(self) -> DataFrame:
        """Return a frame with each link's end nodes, flow, cost, travel time and speed."""
        return tables.build_link_table(self.network, self.x)

    def od_table(self) -> DataFrame:
        """Return a frame with each O/D pair's demand and shortest-route cost.

        A system optimum adds `mean_cost`, because the routes of a pair differ in cost.
        """
        table = tables.build_od_table(self.network, self.x)
        if self.kind == "system":
            table["mean_cost"] = tables.compute_mean_costs(self.network, self.x, self.class_routes)
        return table

    def route_table(self) -> DataFrame:
        """Return a frame with each used route's flow, cost, nodes and links."""
        return tables.build_class_route_table(self.network, self.x, self.class_routes)

    def tables(self) -> dict[str, DataFrame]:
        """Return "links", "od" and "routes", and any of "classes", "turns" and "unassigned".

        "routes" is omitted above 200,000 O/D pairs, where it takes gigabytes. Call `route_table`.
        """
        frames = {"links": self.link_table(), "od": self.od_table()}
        if sum(len(pool.demand) for pool in self._pools) <= MAX_ROUTE_TABLE_PAIRS:
            frames["routes"] = self.route_table()
        return frames | build_optional_tables(self.network, self.x)

    def _compute_metrics(self) -> dict[str, Any]:
        names = ("gap", "objective", "total_cost", "iterations")
        metrics = {name: getattr(self, name) for name in names} | {"objective_kind": self.kind}
        if math.isnan(self.objective):
            del metrics["objective"]
        if self.kind == "system":
            equilibrium = solve_network(self.network, start=self)
            metrics["price_of_anarchy"] = _divide_social_costs(equilibrium, self)
        return metrics | tables.compute_travel_metrics(self.network, self.x)


def solve_network(
    network: Network,
    gap: float = DEFAULT_GAP,
    objective: str = "user",
    method: str = "auto",
    start: NetworkEquilibrium | None = None,
    progress: Callable[[int, float], object] | None = None,
    max_iterations: int = DEFAULT_MAX_ITERATIONS,
) -> NetworkEquilibrium:
    """Compute the user equilibrium or the system optimum of a road network.

    Args:
        network: The links, their costs and the demand.
        gap: The relative gap to reach.
        objective: "user" for the user equilibrium, "system" for the minimum total cost without
            the network's tolls.
        method: "auto", or "cvxpy" to solve Beckmann's programme on a small network. The default
            method continues from CVXPY's solution if that misses `gap`.
        start: An earlier result on the same links. Its costs and demand may differ.
        progress: Called as `progress(iteration, gap)` after each iteration.
        max_iterations: The iteration limit.

    Returns:
        The link flows and routes, with their measured gap.

    Raises:
        InputError: If an argument is invalid or the network exceeds a size limit.
        AccuracyError: If `gap` is not reached. Its `best` attribute holds the last result.
    """
    gap, max_iterations = as_positive("gap", gap), as_count("max_iterations", max_iterations)
    _check_choice("objective", objective, ("user", "system"))
    _check_choice("method", method, ("auto", "cvxpy"))
    if not isinstance(network, Network):
        raise InputError(f"network must be a Network, got {network!r:.60}")
    effective_network = network if objective == "user" else _with_marginal_costs(network)
    pools = _create_pools(effective_network, method, start)
    solver = ColumnGeneration(effective_network, pools, gap)
    solver.run_iterations(max_iterations, progress or (lambda *_: None))
    name = "column generation"
    if method == "cvxpy":
        name = "cvxpy, polished" if solver.iteration_count else "cvxpy"
    flow, value = solver.x, _compute_objective(network, solver.x, objective)
    result = NetworkEquilibrium(
        flow,
        solver.gap,
        name,
        network,
        solver.gap <= gap,
        value,
        objective,
        solver.iteration_count,
        pools,
    )
    if not result.reached:
        is_stalled = solver.iteration_count < max_iterations
        raise AccuracyError(
            f"the gap is {result.gap:.1e}, not {gap:g}, after {solver.iteration_count} iterations; "
            + (
                "it has stopped falling, so pass a larger gap"
                if is_stalled
                else "raise max_iterations"
            ),
            best=result,
        )
    return result


def price_of_anarchy(network: Network, gap: float = 1e-10) -> float:
    """Compute the price of anarchy of a road network.

    Args:
        network: The network to solve.
        gap: The relative gap of both solves.

    Returns:
        The total cost at the user equilibrium divided by that at the system optimum, or 1 if the
        latter is zero. Both exclude the network's tolls.

    Raises:
        InputError: If `network` or `gap` is invalid.
        AccuracyError: If `gap` is not reached.
    """
    equilibrium = solve_network(network, gap)
    return _divide_social_costs(
        equilibrium, solve_network(network, gap, "system", start=equilibrium)
    )


def _divide_social_costs(equilibrium: NetworkEquilibrium, optimum: NetworkEquilibrium) -> float:
    cost = _compute_objective(equilibrium.network, equilibrium.x, "system")
    return cost / optimum.objective if optimum.objective > 0 else 1.0


def marginal_cost_tolls(network: Network, gap: float = 1e-10) -> Floats:
    """Compute tolls under which the user equilibrium is the system optimum.

    Args:
        network: The network to solve.
        gap: The relative gap of the system optimum.

    Returns:
        For each link, flow times the cost's derivative at the system optimum, in units of cost,
        minus the cost of the link's existing toll.

    Raises:
        InputError: If `network` or `gap` is invalid, or its tolls cost the classes differently.
        AccuracyError: If `gap` is not reached.
    """
    return tables.compute_marginal_cost_tolls(network, solve_network(network, gap, "system").x)


def _with_marginal_costs(network: Network) -> Network:
    """Return the network whose user equilibrium is the system optimum of `network`."""
    pce_values = sorted({entry.pce for entry in network.classes})
    if len(pce_values) > 1:
        raise InputError(
            f'objective="system" needs one pce for all classes, got {pce_values}: with different '
            "values the total cost is not convex"
        )
    network = remove_toll_costs(network)
    return network.with_costs(network.costs.to_marginal_costs())


def _compute_objective(network: Network, x: Floats, kind: str) -> float:
    if kind == "system":
        return remove_toll_costs(network).compute_total_cost(x)
    if not network.costs.is_separable:
        return math.nan
    integrals = network.costs.compute_integral(network.compute_total_flow(x))
    return float(integrals.sum() + (network.class_offsets.ravel() * x).sum())


def _create_pools(
    network: Network, method: str, start: NetworkEquilibrium | None
) -> tuple[RoutePool, ...]:
    """Return the first flows of each routed class."""
    flow = network.fixed_flow
    if start is not None:
        _check_warm_start(network, method, start)
        flow = start.network.compute_total_flow(start.x)
    pools = []
    for index, class_network in enumerate(network.class_networks):
        cost = validate_link_costs(class_network, class_network.costs(flow))
        if method == "cvxpy":
            pool = warm_start.import_routes(class_network, solve_beckmann_routes(network), cost)
        elif start is None:
            pool = warm_start.create_pool(class_network, cost)
        else:
            source = min(index, len(start._pools) - 1)
            source_network = start.network.class_networks[source]
            pool = warm_start.copy_pool(class_network, start._pools[source], source_network, cost)
        pools.append(pool)
    return tuple(pools)


def _check_warm_start(network: Network, method: str, start: object) -> None:
    if method == "cvxpy":
        raise InputError('method="cvxpy" takes no start; omit one of the two')
    if not isinstance(start, NetworkEquilibrium):
        raise InputError(f"start must be a result of solve on a network, got {start!r:.60}")
    for name in ("tail", "head", "closed"):
        if not np.array_equal(getattr(network, name), getattr(start.network, name)):
            raise InputError(
                f"start comes from a network with other links or closed zones (its {name} array "
                "differs); omit start"
            )


def _check_choice(name: str, value: object, choices: tuple[str, str]) -> None:
    if value not in choices:
        raise InputError(f'{name} must be "{choices[0]}" or "{choices[1]}", got {value!r:.60}')

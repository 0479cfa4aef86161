"""Beckmann's convex programme in CVXPY: an independent solver for small road networks."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents._support.errors import AccuracyError, InputError
from omo_agents.roads.cost_terms import PowerTerm
from omo_agents.roads.network import Network

MAX_VARIABLES = 50_000

# An interior-point method leaves a small flow on every link. Flows below this fraction of a pair's
# demand are treated as zero.
_RELATIVE_FLOW_TOLERANCE = 1e-9


def solve_beckmann_flows(network: Network) -> tuple[Ints, Floats]:
    """Return the destinations, and the flows towards each with shape (links, destinations)."""
    targets, column = np.unique(network.destination, return_inverse=True)
    _check_supported(network, len(targets))
    import cvxpy as cp
    from scipy import sparse

    # Flows in units of a typical link's load: with unscaled flows Clarabel reports infeasibility.
    unit = network.demand.sum() / np.sqrt(len(targets))
    link, target = np.nonzero(_get_usable_links(network, targets))
    entries, node_count = np.arange(len(link)), len(network.nodes)

    def build_incidence(row: Ints, row_count: int) -> Any:
        return sparse.csr_array((np.ones(len(link)), (row, entries)), shape=(row_count, len(link)))

    size = node_count * len(targets)
    leaving = build_incidence(target * node_count + network.tail[link], size)
    net_out = leaving - build_incidence(target * node_count + network.head[link], size)
    supply = np.bincount(column * node_count + network.origin, network.demand / unit, size)
    rows = np.setdiff1d(
        np.flatnonzero(abs(net_out).sum(axis=1)), np.arange(len(targets)) * node_count + targets
    )
    target_flow = cp.Variable(len(link), nonneg=True)
    objective = _build_objective(
        network, unit * (build_incidence(link, len(network.tail)) @ target_flow)
    )
    _solve_problem(
        cp.Problem(cp.Minimize(objective), [net_out[rows] @ target_flow == supply[rows]])
    )
    flows = np.zeros((len(network.tail), len(targets)))
    flows[link, target] = unit * np.maximum(target_flow.value, 0.0)
    return targets, flows


def solve_beckmann_routes(network: Network) -> list[list[tuple[list[int], float]]]:
    """Return CVXPY's flows as routes: for each pair, a list of (links, flow)."""
    targets, flows = solve_beckmann_flows(network)
    leaving = np.split(
        np.argsort(network.tail, kind="stable"),
        np.cumsum(np.bincount(network.tail, minlength=len(network.nodes))),
    )
    columns = np.searchsorted(targets, network.destination)
    return [
        _decompose_flow(network, leaving, flows[:, index], pair)
        for pair, index in enumerate(columns)
    ]


def _check_supported(network: Network, destination_count: int) -> None:
    if network.classes:
        raise InputError('method="cvxpy" does not support traffic classes; use the default method')
    if (variable_count := destination_count * len(network.tail)) > MAX_VARIABLES:
        raise InputError(
            f"CVXPY is for small networks, of up to {MAX_VARIABLES:,} links times destinations, "
            f"but {network.name} has {variable_count:,}; use the default method"
        )
    if not all(isinstance(t, PowerTerm) and t.weight.min() >= 0 for t in network.costs.terms):
        raise InputError(
            "CVXPY cannot state custom link costs, or a system optimum with background flow; "
            "use the default method"
        )


def _get_usable_links(network: Network, targets: Ints) -> Any:
    """Return a (links, targets) mask: flow enters no other closed zone and leaves no target."""
    tail, head = network.tail[:, None], network.head[:, None]
    allowed = ~network.closed[head] | (head == targets)
    return allowed & (tail != targets) & (tail != head) & network.open_links[:, None]


def _build_objective(network: Network, flow: Any) -> Any:
    """Return Beckmann's objective up to a constant, divided by an estimate of its magnitude."""
    import cvxpy as cp

    costs, trips = network.costs, network.demand.sum()
    total = costs.constant @ flow
    for term in costs.terms:
        if not isinstance(term, PowerTerm):
            continue
        for power in np.unique(term.power[term.weight > 0]):
            links = np.flatnonzero((term.power == power) & (term.weight > 0))
            # Some files fold the capacity into the weight, so measure flow against the level at
            # which this term reaches a typical cost.
            typical_cost = costs.constant[links] + (costs.constant.mean() or 1.0)
            reference_flow = np.minimum(
                term.capacity[links] * (typical_cost / term.weight[links]) ** (1 / power), trips
            )
            reference_cost = term.weight[links] * (reference_flow / term.capacity[links]) ** power
            ratio = (flow[links] + term.background[links]) / reference_flow
            total += (reference_cost * reference_flow / (power + 1)) @ cp.power(
                ratio, power + 1, approx=False
            )
    return total / (trips * (costs.constant.mean() or 1.0))


def _solve_problem(problem: Any) -> None:
    import cvxpy as cp

    with warnings.catch_warnings():
        # The gap is measured afterwards, so CVXPY's accuracy warning is redundant.
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        try:
            problem.solve(solver=cp.CLARABEL, accept_unknown=True)
        except cp.SolverError:
            raise AccuracyError("CVXPY failed on this network; use the default method") from None
    if problem.variables()[0].value is None:
        raise AccuracyError(f"CVXPY ended as {problem.status}; use the default method")


def _decompose_flow(
    network: Network, leaving: Sequence[Ints], flow: Floats, pair: int
) -> list[tuple[list[int], float]]:
    """Subtract the routes of `pair` from `flow`, following maximum flows and cancelling cycles."""
    routes, remaining_demand = [], network.demand[pair]
    tolerance = _RELATIVE_FLOW_TOLERANCE * remaining_demand
    nodes = [network.origin[pair]]
    links: list[int] = []
    while remaining_demand > tolerance:
        outgoing_links = leaving[nodes[-1]]
        if (
            not len(outgoing_links)
            or flow[link := int(outgoing_links[flow[outgoing_links].argmax()])] <= tolerance
        ):
            if not links:
                break
            flow[links.pop()] = 0
            nodes.pop()
            continue
        links.append(link)
        node = network.head[link]
        if node == network.destination[pair]:
            trips = min(remaining_demand, flow[links].min())
            routes.append((links, float(trips)))
            flow[links] -= trips
            remaining_demand -= trips
            nodes, links = nodes[:1], []
        elif node in nodes:
            index = nodes.index(node)
            flow[links[index:]] -= flow[links[index:]].min()
            nodes, links = nodes[: index + 1], links[:index]
        else:
            nodes.append(node)
    return routes

"""Makes a class of vehicles keep its routes, whatever the costs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from omo_agents._support.errors import InputError
from omo_agents.equilibrium.assignment.wardrop import solve_network
from omo_agents.roads.classes import find_routed_class
from omo_agents.roads.game import validate_network
from omo_agents.roads.given_routes import parse_route_lists
from omo_agents.roads.network import Network
from omo_agents.roads.route_set import build_pair_batches
from omo_agents.roads.routes.k_shortest import select_routes
from omo_agents.roads.routes.pool import Routes, find_shortest_routes

_GAP = 1e-10


def fix_routes(
    network: Network,
    traffic_class: str,
    routes: Literal["equilibrium", "free_flow"] | Mapping[Any, Any] = "equilibrium",
) -> Network:
    """Make one class keep fixed routes. It adds to congestion, but is no longer a player.

    Args:
        network: A network with two or more classes that choose their routes.
        traffic_class: The class's name.
        routes: "equilibrium" for its routes at the user equilibrium of `network`, "free_flow" for
            the shortest routes on empty roads, or a mapping from each (origin, destination) to a
            list of routes, as node labels, over which the pair's trips are split evenly.

    Returns:
        The same network, in which that class's routes are fixed.

    Raises:
        InputError: The class is unknown or is the last that chooses, or a route is invalid.

    >>> from omo_agents import TrafficClass, load
    >>> classes = [TrafficClass("app", demand_scale=0.5), TrafficClass("habit", demand_scale=0.5)]
    >>> fix_routes(load("braess").network.with_classes(classes), "habit").fixed_flow.round(6)
    array([2., 1., 1., 2., 1.])
    """
    index = find_routed_class(validate_network(network), traffic_class)
    if len(network.routed_classes) < 2:
        raise InputError(
            f"fixing the routes of {traffic_class!r} would leave {network.name} with no class that "
            "chooses its routes; add one"
        )
    entry, member = network.routed_classes[index], network.class_networks[index]
    if isinstance(routes, Mapping):
        fixed = parse_route_lists(member, routes, "nodes")
        fixed = fixed._replace(flow=(member.demand / np.bincount(fixed.pair))[fixed.pair])
    elif routes == "free_flow":
        costs = member.costs(np.zeros(len(member.tail)))
        fixed = find_shortest_routes(build_pair_batches(member, None)[0], member.demand, costs)
    elif routes == "equilibrium":
        fixed = _find_equilibrium_routes(network, index)
    else:
        raise InputError(
            f'routes must be "equilibrium", "free_flow" or a mapping, got {routes!r:.60}'
        )
    flow = np.bincount(fixed.links, np.repeat(fixed.flow, np.diff(fixed.starts)), len(member.tail))
    fixed_entry = replace(entry, routes=fixed, link_flow=flow.astype(np.float64))
    variant = replace(
        network, classes=tuple(fixed_entry if c is entry else c for c in network.classes)
    )
    variant.graph_cache.update(network.graph_cache)
    return variant


def _find_equilibrium_routes(network: Network, index: int) -> Routes:
    """Return a class's routes at equilibrium, in the same proportions as classes of equal costs.

    The equilibrium does not determine how such classes share the routes, so they are solved as one.
    """
    entry = network.routed_classes[index]
    equals = [
        other
        for other in network.routed_classes
        if np.array_equal(other.fixed_cost, entry.fixed_cost)
        and np.array_equal(other.allowed, entry.allowed)
    ]
    demand = sum(np.bincount(c.pairs, c.demand * c.pce, len(network.demand)) for c in equals)
    pairs = np.flatnonzero(demand)
    merged = replace(entry, pce=1.0, pairs=pairs, demand=np.asarray(demand)[pairs])
    others = [other for other in network.classes if other not in equals]
    routes = solve_network(replace(network, classes=(merged, *others)), _GAP).class_routes[0]

    class_pair = np.full(len(network.demand), -1)
    class_pair[entry.pairs] = np.arange(len(entry.pairs))
    pair, total = class_pair[pairs[routes.pair]], merged.demand[routes.pair]
    routes = routes._replace(pair=pair, flow=routes.flow * entry.demand[pair] * entry.pce / total)
    order = np.argsort(pair, kind="stable")
    return select_routes(routes, order[pair[order] >= 0])

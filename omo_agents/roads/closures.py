"""Represents a link that closes during a run by a cost above that of any trip.

The players' sets cannot change during a run, and players choose before nature does. So a closed
link stays in their routes, and they learn to avoid it.
"""

from dataclasses import replace

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents._support.errors import InputError
from omo_agents.roads.costs import LinkCosts
from omo_agents.roads.hierarchy.shortest import compute_shortest_costs
from omo_agents.roads.network import Network
from omo_agents.roads.route_set import RouteSet

_PENALTY_FACTOR = 2.0
_AVERAGING_ITERATION_COUNT = 16


def penalize_closed_links(network: Network, costs: LinkCosts) -> LinkCosts:
    """Return `costs` with a finite penalty on each link that it closes and `network` has open.

    Raises:
        InputError: `costs` opens a link, or leaves a pair without a route.
    """
    closed_network = network.with_costs(costs)
    if (is_opened := costs.open & ~network.open_links).any():
        raise InputError(
            f"costs opens {network.format_link(int(is_opened.argmax()))}, which the game's "
            "routes exclude; build the game with that link open, and close it with with_costs"
        )
    penalty = _PENALTY_FACTOR * _compute_max_trip_cost(closed_network) or 1.0
    is_closed = network.open_links & ~costs.open
    return replace(costs, open=network.open_links).plus(penalty * is_closed)


def _compute_max_trip_cost(network: Network) -> float:
    """Return the highest cost of a trip on its best free-flow route, or near the equilibrium."""
    members = network.class_networks
    route_sets = list(map(RouteSet, members))

    def load_shortest_routes(flow: Floats) -> Floats:
        pairs = zip(route_sets, members, strict=True)
        return network.fixed_flow + sum(s.best_response(member.costs(flow)) for s, member in pairs)

    zero_flow = np.zeros(len(network.tail))
    flow, trip_costs = load_shortest_routes(zero_flow), list[Floats]()
    for member in members:
        # A large multiple of the free-flow costs keeps each pair on its route.
        free_flow_costs, loaded_costs = member.costs(zero_flow), member.costs(flow)
        free_flow_costs *= 1e6 * loaded_costs.max() / (free_flow_costs.mean() or 1.0)
        totals = compute_shortest_costs(member, free_flow_costs + loaded_costs)
        trip_costs.append(totals - compute_shortest_costs(member, free_flow_costs))
    # Other pairs' diversions can make a long trip far costlier at the equilibrium. The method of
    # successive averages approaches it.
    for iteration in range(2, _AVERAGING_ITERATION_COUNT + 1):
        flow = flow + (load_shortest_routes(flow) - flow) / iteration
    trip_costs += [compute_shortest_costs(member, member.costs(flow)) for member in members]
    return float(np.concatenate(trip_costs).max())

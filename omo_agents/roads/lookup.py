"""Finds the road network behind a game."""

from omo_agents.games.aggregative import AggregativeGame
from omo_agents.roads.network import Network


def get_network(problem: object) -> Network | None:
    """Return `problem` if it is a network, its network if it is a road game, and otherwise None."""
    if isinstance(problem, AggregativeGame):
        # Imported here so that other games do not load the routing kernels.
        from omo_agents.roads.game import TrafficGame

        if isinstance(problem, TrafficGame):
            return problem.network
    return problem if isinstance(problem, Network) else None

"""Builds route recommenders from runs and equilibria on road networks."""

from omo_agents._support.arrays import as_count
from omo_agents._support.errors import InputError
from omo_agents.equilibrium.assignment.wardrop import NetworkEquilibrium
from omo_agents.roads.classes import find_routed_class
from omo_agents.roads.recommender import Recommender
from omo_agents.roads.transitions import build_route_transitions
from omo_agents.runtime.run import Run


def recommender(
    result: Run | NetworkEquilibrium, seed: int = 0, traffic_class: str | None = None
) -> Recommender:
    """Build a sampler of routes whose expected link flows match `result`.

    Args:
        result: A run, whose last play is matched, or an equilibrium.
        seed: The seed of the sampler's random stream.
        traffic_class: The class to route, if several classes choose their routes.

    Returns:
        The sampler.

    Raises:
        InputError: `result` is not a run or an equilibrium on a road network.

    >>> import omo_agents as omo
    >>> recommender(omo.play(omo.load("pigou"), rounds=50)).route("start", "end")
    ['start', 'end']
    """
    if isinstance(result, Run):
        return result.recommender(seed, traffic_class)
    if not isinstance(result, NetworkEquilibrium):
        raise InputError(
            f"a recommender needs a run or an equilibrium on a road network, not {result!r:.60}"
        )
    index = find_routed_class(result.network, traffic_class)
    tables = [build_route_transitions(result.class_routes[index])]
    return Recommender(result.network.class_networks[index], tables, as_count("seed", seed, 0))

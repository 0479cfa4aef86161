"""The options that every environment takes."""

from collections.abc import Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

from omo_agents.games.nature import Nature
from omo_agents.roads.route_lists import RouteLists


@dataclass(frozen=True, eq=False)
class EnvOptions:
    """The keyword options of every environment class.

    Attributes:
        normalize: Whether actions are in [−1, 1], and observations and rewards are scaled.
        nature: Selects each round's game, in place of the game's own nature.
        observe: Any of "strategy", "payoff", "gradient", "public" and, in a market, "prices".
        limit: The maximum distance of an unbounded variable from its starting value. With
            `normalize`, it applies to every variable outside a simplex.
        lagrangian: On a supply chain, the firms that also set frequencies and multipliers.
        routes: On roads, the number of routes for each pair, or a mapping from pairs to routes.
        drivers: On roads, whether each agent is one driver in place of one O/D pair.
        trips_per_driver: With `drivers`, the approximate number of trips of one agent.
    """

    normalize: bool = False
    nature: Nature | None = None
    observe: str | Sequence[str] = ("strategy", "payoff", "gradient")
    limit: ArrayLike | None = None
    lagrangian: bool | Sequence[str] | None = None
    routes: RouteLists | None = None
    drivers: bool | None = None
    trips_per_driver: float | None = None

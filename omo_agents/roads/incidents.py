"""Natures that temporarily reduce the capacity of road links, or close them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from omo_agents._support.arrays import Floats, as_count, as_positive
from omo_agents._support.errors import InputError
from omo_agents._support.rng import CounterBasedRng
from omo_agents.games.base import Game
from omo_agents.games.nature import GameSelector, Nature, NatureContext, RoundGame
from omo_agents.roads.costs import LinkCosts
from omo_agents.roads.game import TrafficGame


@dataclass(frozen=True)
class Incidents(Nature):
    """Reduces the capacity of random road links for a number of rounds.

    Each link's rounds are divided into intervals of length `duration`, with a random offset. Each
    interval independently has an incident with probability `rate` × `duration`. The gap is
    measured on the expected costs.

    Args:
        rate: The expected number of incidents that start on a link in one round.
        duration: The number of rounds that an incident lasts.
        remaining_capacity: The fraction of its capacity that a link has during an incident.

    Raises:
        InputError: If `rate` × `duration` or `remaining_capacity` exceeds 1, or the game has no
            road network.
    """

    rate: float = 0.002
    duration: int = 5
    remaining_capacity: float = 0.5

    def __post_init__(self) -> None:
        as_positive("rate", self.rate, allow_zero=True)
        as_count("duration", self.duration)
        if self.incident_probability > 1:
            raise InputError(
                f"rate × duration is a link's probability of an incident, so it must be at "
                f"most 1; got {self.rate} × {self.duration}"
            )
        if as_positive("remaining_capacity", self.remaining_capacity) > 1:
            raise InputError(
                f"remaining_capacity is a fraction, at most 1; got {self.remaining_capacity}"
            )

    @property
    def incident_probability(self) -> float:
        """The probability that a link has an incident in a given round."""
        return self.rate * self.duration

    def get_mean_game(self, game: Game) -> Game:
        road_game, probability = _as_road_game(game), self.incident_probability
        costs = road_game.network.costs
        cases = [costs, costs.with_capacity(self.remaining_capacity)]
        mean_costs = LinkCosts.sum_weighted_costs(cases, [1 - probability, probability])
        return road_game.with_costs(mean_costs)

    def create_selector(self, context: NatureContext) -> GameSelector:
        game, rng = (
            _as_road_game(context.game),
            CounterBasedRng(context.seed, ["nature"], "incidents"),
        )
        offsets = np.floor(rng.uniform(0, len(game.network.costs)) * self.duration)
        return partial(self._select_game, game, self.get_mean_game(game), rng, offsets)

    def _select_game(
        self,
        game: TrafficGame,
        mean_game: Game,
        rng: CounterBasedRng,
        offsets: Floats,
        round_number: int,
        x: Floats,
    ) -> RoundGame:
        interval, phase = divmod(round_number, self.duration)
        earlier, later = (rng.uniform(interval + shift, len(offsets)) for shift in (1, 2))
        has_incident = np.where(phase < offsets, earlier, later) < self.incident_probability
        fractions = np.where(has_incident, self.remaining_capacity, 1.0)
        costs = game.network.costs.with_capacity(fractions)
        return RoundGame(game.with_costs(costs), nominal_game=mean_game)


@dataclass(frozen=True)
class Closure(Nature):
    """Closes road links for an interval of rounds.

    A closed link costs twice as much as the costliest trip, so learners move off it. The gap is
    measured on each round's own costs.

    Args:
        links: The indices of the links, counted from 0 in the order of the link table.
        first_round: The first round in which the links are closed.
        last_round: The last such round. By default the links never reopen.

    Raises:
        InputError: An argument is out of range, or the closure leaves a pair without a route.
    """

    links: Sequence[int]
    first_round: int = 1
    last_round: int | None = None

    def __post_init__(self) -> None:
        indices = list(self.links) if np.iterable(self.links) else [self.links]
        if not indices:
            raise InputError("links must list one or more link indices, got none")
        object.__setattr__(self, "links", tuple(as_count("each of links", i, 0) for i in indices))
        as_count("first_round", self.first_round)
        if self.last_round is not None:
            as_count("last_round", self.last_round, self.first_round)

    def get_game_pool(self, game: Game) -> tuple[Game, ...]:
        return game, _close_links(_as_road_game(game), tuple(self.links))

    def get_mean_game(self, game: Game) -> None:
        return None

    def create_selector(self, context: NatureContext) -> GameSelector:
        return partial(self._select_game, self.get_game_pool(context.game))

    def _select_game(self, pool: Sequence[Game], round_number: int, x: Floats) -> RoundGame:
        index = int(self.first_round <= round_number <= (self.last_round or round_number))
        return RoundGame(pool[index], index)


@lru_cache(maxsize=1)
def _close_links(game: TrafficGame, links: tuple[int, ...]) -> TrafficGame:
    """Return one object for the pool and the selector, so that it is solved once."""
    tolls = np.zeros(len(game.network.tail))
    if max(links) >= len(tolls):
        raise InputError(f"links must be indices from 0 to {len(tolls) - 1}, got {max(links)}")
    tolls[list(links)] = np.inf
    return game.with_costs(game.network.costs.plus(tolls))


def _as_road_game(game: Game) -> TrafficGame:
    if not isinstance(game, TrafficGame):
        raise InputError(f"this nature needs a game on a road network, but {game.name} has none")
    return game

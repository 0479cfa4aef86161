"""Weighted sums of games on the same players."""

from collections.abc import Sequence
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.games.base import Game

#: For a game that lies between two nearby games: those, and the weight of the second. Regret
#: accounting interpolates their equilibria instead of solving the game.
neighboring_games: WeakKeyDictionary[Game, tuple[Game, Game, float]] = WeakKeyDictionary()


def sum_weighted_games(games: Sequence[Game], weights: Sequence[float]) -> Game:
    """Return the game whose map is Σ weight·F, in closed form if the games have one."""
    if len(games) == 1 and weights[0] == 1:
        return games[0]
    return games[0].sum_in_closed_form(games, weights) or Mixture(games, weights)


class Mixture(Game):
    """The game Σ weight·game + additive_offset, evaluated by term. Repeated games are merged."""

    def __init__(
        self, games: Sequence[Game], weights: Sequence[float], additive_offset: Floats | float = 0.0
    ) -> None:
        super().__init__(games[0].players)
        self.name, self.additive_offset = games[0].name, additive_offset
        self.terms: dict[Game, float] = {}
        for game, weight in zip(games, weights, strict=True):
            if isinstance(game, Mixture):
                self.additive_offset = self.additive_offset + weight * game.additive_offset
            for term, term_weight in (
                game.terms if isinstance(game, Mixture) else {game: 1.0}
            ).items():
                self.terms[term] = self.terms.get(term, 0.0) + weight * term_weight
        self.has_potential = all(game.has_potential for game in self.terms)

    def __call__(self, x: Floats) -> Floats:
        return np.asarray(
            sum(weight * game(x) for game, weight in self.terms.items()) + self.additive_offset
        )

    @cached_property
    def precision(self) -> float:
        return max(game.precision for game in self.terms)

    def potential(self, x: Floats) -> float:
        total = sum(weight * game.potential(x) for game, weight in self.terms.items())
        return total + float(np.sum(self.additive_offset * x))

    def utilities(self, strategies: Floats) -> Floats:
        total = sum(weight * game.utilities(strategies) for game, weight in self.terms.items())
        return total - self.space.totals(self.additive_offset * strategies)

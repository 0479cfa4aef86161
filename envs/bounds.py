"""Finite bounds on the players' variables that contain every equilibrium."""

import numpy as np
from numpy.typing import ArrayLike

from omo_agents._support.arrays import Floats, as_vector
from omo_agents._support.errors import InputError
from omo_agents.envs.actions import find_simplex_coordinates
from omo_agents.games.base import Game
from omo_agents.games.nature import Fixed
from omo_agents.games.scales import measure_scales
from omo_agents.regret.references import get_reference_solution

#: Learners overshoot, and with a factor of 2 the box's centre would be the equilibrium.
_MARGIN_FACTOR = 3
#: A trainer explores the whole action space, and most of a wider one would be a large loss.
_NORMALIZED_MARGIN_FACTOR = 1.5


def list_known_games(game: Game) -> list[Game]:
    """Return the pool of the nature of `game`, and its mean game if it has one."""
    nature = game.nature or Fixed()
    games = [*nature.get_game_pool(game), nature.get_mean_game(game)]
    return list(dict.fromkeys(filter(None, games)))


class ActionBounds:
    """A box from `low` to `high` around the players' sets, with unbounded variables truncated.

    A variable is truncated at `limit` from its starting value. The default is a multiple of the
    distance to the farthest equilibrium. With `is_normalized`, bounded variables outside a simplex
    are truncated too, and if nature has a mean game, the default covers that game's equilibrium
    and the median distance of the others.
    """

    def __init__(self, game: Game, limit: ArrayLike | None, is_normalized: bool) -> None:
        self.low, self.high = self._set_bounds = low, high = game.space.bounding_box
        self._game, self._is_normalized = game, is_normalized
        self._is_truncated = np.isinf(low) | np.isinf(high)
        games, centre = list_known_games(game), game.space.centre
        if is_normalized:
            self._is_truncated = ~find_simplex_coordinates(game.space)
        if not self._is_truncated.any():
            if limit is not None:
                raise InputError(
                    f"limit={limit!r:.60} applies to unbounded variables, and {game.name} has none"
                )
            return
        mean_game = (game.nature or Fixed()).get_mean_game(game)
        contained_games = [mean_game] if is_normalized and mean_game else games
        if limit is None:
            limits = self._compute_default_limits(games, contained_games)
        elif (limits := as_vector("limit", limit, len(centre))).min() <= 0:
            raise InputError(f"limit must be positive, got {limits.min():g}")
        is_truncated = self._is_truncated & is_normalized
        self.low = np.where(is_truncated | np.isinf(low), np.maximum(centre - limits, low), low)
        self.high = np.where(is_truncated | np.isinf(high), np.minimum(centre + limits, high), high)
        for known_game in contained_games:
            self.check_equilibrium_in_bounds(known_game)

    def _compute_distances(self, game: Game) -> Floats:
        """Return each truncated variable's distance from its start to the equilibrium of `game`."""
        distances = np.abs(get_reference_solution(game).x - self._game.space.centre)
        return np.where(self._is_truncated, distances, 0.0)

    def _compute_default_limits(self, games: list[Game], contained_games: list[Game]) -> Floats:
        """Return one limit per player, rounded up to 1 significant digit, or 2 if normalized."""
        space, scales = self._game.space, measure_scales(games)
        length = scales.length
        distances = {
            game: np.maximum.reduceat(self._compute_distances(game), space.block_offsets[:-1])
            for game in games
        }
        medians = np.median(list(distances.values()), axis=0)
        player_distances = np.max([medians, *map(distances.__getitem__, contained_games)], axis=0)
        # A player whose equilibrium is near its start can move far before the others converge.
        max_distance = player_distances.max()
        if self._is_normalized:
            margin, min_distance = _NORMALIZED_MARGIN_FACTOR, max(max_distance, length) / 4
        else:
            margin, min_distance = _MARGIN_FACTOR, max(max_distance / 2, length)
            # The first steps of a default learner are about as long as its player's own length.
            player_distances = np.maximum(player_distances, scales.to_player_units().length / 2)
        limits = margin * np.maximum(player_distances, min_distance)
        decade = 10 ** (np.floor(np.log10(limits)) - self._is_normalized)
        return space.spread(np.ceil(limits / decade) * decade)

    def check_equilibrium_in_bounds(self, game: Game) -> None:
        """Raise `InputError` if the truncation excludes the equilibrium of `game`."""
        if not self._is_truncated.any():
            return
        equilibrium, is_solved = get_reference_solution(game)
        # A solver can leave a variable outside its own set by a rounding error.
        equilibrium = equilibrium.clip(*self._set_bounds)
        is_outside = self._is_truncated & ((equilibrium < self.low) | (equilibrium > self.high))
        if is_solved and is_outside.any():
            raise InputError(
                f"the action bounds exclude an equilibrium of {self._game.name}; create the "
                f"environment with a limit above {self._compute_distances(game).max():.4g}"
            )

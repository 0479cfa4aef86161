"""Compares F with finite differences of the players' utilities."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.equilibrium.monotonicity.counterexamples import CounterexampleSearch
from omo_agents.games.affine import AffineGame
from omo_agents.games.base import Game
from omo_agents.games.mapped import MapGame
from omo_agents.games.mixture import Mixture
from omo_agents.games.precision import SINGLE_PRECISION

#: The maximum relative difference at which F matches the utilities' gradients.
GRADIENT_TOLERANCE = 1e-5
_POINT_COUNT = 3


class GradientComparison(NamedTuple):
    error: float  # the largest relative difference
    player: str  # the player with that difference
    player_count: int  # the number of players compared


def has_explicit_utilities(game: Game) -> bool:
    """Return True if the utilities are defined separately from F, not derived from it."""
    if isinstance(game, Mixture):
        return all(map(has_explicit_utilities, game.terms))
    if isinstance(base_game := getattr(game, "base_game", None), Game):
        return has_explicit_utilities(base_game)
    if type(game).utilities is MapGame.utilities:
        return getattr(game, "_utilities", None) is not None
    is_derived = type(game).utilities in (Game.utilities, AffineGame.utilities)
    return hasattr(game, "compute_lagrangians") or not is_derived


def compare_utility_gradients(game: Game, seed: int) -> GradientComparison | None:
    """Compare one random directional derivative per player, sampling a large game's players."""
    sampler, space = CounterexampleSearch(game, seed), game.space
    compute_utilities = getattr(game, "compute_lagrangians", game.utilities)
    players = sampler.rng.permutation(space.player_count)[
        : np.clip(5e6 // space.dimension, 20, 500).astype(int)
    ]
    errors = np.full(len(players), np.nan)
    for point_index in range(_POINT_COUNT):
        nearby_point = space.project(
            sampler.interior_point + sampler.length * sampler.rng.normal(size=space.dimension)
        )
        x = (nearby_point + sampler.interior_point) / 2
        ascent = -game(x) * getattr(game, "ascent_sign", 1)
        direction = space.project_onto_tangent_space(sampler.rng.normal(size=space.dimension))
        for index in (
            range(len(players))
            if len(players) <= 50
            else range(point_index, len(players), _POINT_COUNT)
        ):
            error = _compute_relative_difference(
                game, compute_utilities, players[index], x, ascent, direction
            )
            errors[index] = np.fmax(errors[index], error)
    if np.isnan(errors).all():
        return None
    max_index = int(np.nanargmax(errors))
    return GradientComparison(
        float(errors[max_index]), game.names[players[max_index]], int(np.sum(errors >= 0))
    )


def _compute_relative_difference(
    game: Game,
    compute_utilities: Callable[[Floats], Floats],
    player: int,
    x: Floats,
    ascent: Floats,
    direction: Floats,
) -> float:
    """Return the minimum relative difference over several step lengths, or NaN if not finite."""
    player_slice = slice(*game.space.block_offsets[player : player + 2])
    displacement = np.zeros(len(x))
    displacement[player_slice] = direction[player_slice] * (np.abs(x[player_slice]).max() or 1.0)
    min_error = np.nan
    for step_length in (1e-4, 1e-6, 1e-8) if game.precision < SINGLE_PRECISION else (3e-2, 3e-3):
        forward_point, backward_point = (
            game.space.project(x + sign * step_length * displacement) for sign in (1, -1)
        )
        forward_utility, backward_utility = (
            compute_utilities(forward_point)[player],
            compute_utilities(backward_point)[player],
        )
        terms = (ascent * (forward_point - backward_point))[player_slice]
        # Discount the rounding error of large utilities, and of the points themselves.
        magnitude = (
            abs(forward_utility) + abs(backward_utility) + np.abs(ascent * x)[player_slice].sum()
        )
        excess = (
            abs(forward_utility - backward_utility - terms.sum()) - 5 * game.precision * magnitude
        )
        size = max(abs(forward_utility - backward_utility), float(np.linalg.norm(terms))) or 1.0
        min_error = np.fmin(min_error, np.maximum(excess, 0.0) / size)
        if min_error <= GRADIENT_TOLERANCE / 100:
            break
    return float(min_error)

"""Finds a unit for each player's variables, so that default steps do not depend on the user's."""

from collections.abc import Sequence

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents._support.rng import CounterBasedRng
from omo_agents.games.affine import AffineGame
from omo_agents.games.base import Game
from omo_agents.games.shared import PRICE_SETTER
from omo_agents.sets.box import Box

_ITERATION_COUNT = 8
_MAX_GAME_COUNT = 3
#: One iteration on a nonlinear map changes the common scale by at most this factor.
_MAX_SCALE_CHANGE = 1e3


def measure_units(games: Sequence[Game]) -> Floats | None:
    """Return a typical displacement of each coordinate, or None if one unit serves all of them.

    Each player has one unit, and so has each shared constraint's price. The iteration is Ruiz's
    equilibration with secants: it makes unit · (the change in F over one unit) equal for all
    blocks. Every step commutes with a change of one block's unit, so the result does too.
    """
    games = games[:_MAX_GAME_COUNT]
    block_sizes, diameters = _get_blocks(games[0])
    if len(block_sizes) == 1:
        return None
    probes = [_SecantProbe(game, block_sizes) for game in games]
    gradient = np.max([probe.gradient_size for probe in probes], axis=0)
    is_free = np.any([probe.is_free for probe in probes], axis=0)
    max_length = np.where(diameters > 0, diameters / np.sqrt(block_sizes), np.inf)
    is_bounded = np.isfinite(max_length)
    energy = (max_length * gradient).max(where=is_bounded, initial=0) or 1.0
    length = np.where(is_bounded, max_length, np.where(gradient > 0, energy / gradient, 0.0))
    if not length.any():
        length = np.ones(len(block_sizes))
    is_affine = all(isinstance(game, AffineGame) for game in games)
    for iteration in range(_ITERATION_COUNT):
        change = np.max([probe.measure_change(length, max_length) for probe in probes], axis=0)
        if not np.isfinite(change).all():
            length = length / _MAX_SCALE_CHANGE
            continue
        # Scale all lengths until each block that can move meets a change as large as its gradient.
        ratios = np.minimum(gradient / change, max_length / length)[is_free & (change > 0)]
        factor = ratios.max() if len(ratios) else 1.0
        if not is_affine and iteration > 0:
            factor = np.clip(np.sqrt(factor), 1 / _MAX_SCALE_CHANGE, _MAX_SCALE_CHANGE)
        length, cost = factor * length, np.maximum(factor * change, gradient)
        is_measured = (length > 0) & (cost > 0)
        if not is_measured.any():
            return None
        energy = np.exp(np.log((length * cost)[is_measured]).mean())
        balanced = np.where(length > 0, np.sqrt(length * energy / cost), energy / cost)
        length = np.where(cost > 0, balanced, length)
    if not (np.isfinite(length).all() and length.any()):
        return None
    return np.where(length > 0, length, length.max()).repeat(block_sizes)


def _get_blocks(game: Game) -> tuple[Ints, Floats]:
    """Return the size and diameter of each group of coordinates that shares a unit."""
    space = game.space
    sizes, diameters = space.block_sizes, space.diameter
    has_prices = game.names[-1] == PRICE_SETTER and isinstance(space.factor_sets[-1], Box)
    if not (has_prices and np.isinf(diameters[-1])):
        return sizes, diameters
    price_count = sizes[-1]
    return (
        np.append(sizes[:-1], np.ones(price_count, np.int64)),
        np.append(diameters[:-1], np.full(price_count, np.inf)),
    )


class _SecantProbe:
    """Measures how F changes when each block moves along its own initial gradient."""

    def __init__(self, game: Game, block_sizes: Ints) -> None:
        self._game, self._block_sizes = game, block_sizes
        self._offsets = np.cumsum(block_sizes) - block_sizes
        space = game.space
        self._start_gradient = game(space.centre)
        gradient = space.project_onto_tangent_space(self._start_gradient)
        size = self._compute_rms(gradient)
        # A smaller tangential part is the rounding error of the projection.
        self.gradient_size = np.where(
            size > 1e-12 * self._compute_rms(self._start_gradient), size, 0
        )
        random = CounterBasedRng(0, ["scales"], "probe").normal(0, space.dimension)
        has_gradient = (self.gradient_size > 0).repeat(block_sizes)
        direction = np.where(has_gradient, -gradient, space.project_onto_tangent_space(random))
        self._direction = np.nan_to_num(
            direction / self._compute_rms(direction).repeat(block_sizes)
        )
        low, high = space.bounding_box
        can_move = np.where(self._direction > 0, space.centre < high, space.centre > low)
        self.is_free = self._compute_rms(can_move * gradient * has_gradient) > 0

    def measure_change(self, length: Floats, max_length: Floats) -> Floats:
        """Return each block's root mean square change in F over a displacement of `length`."""
        game, space = self._game, self._game.space
        displacement = length.repeat(self._block_sizes) * self._direction
        if isinstance(game, AffineGame):
            return self._compute_rms(space.project_onto_tangent_space(game.matrix @ displacement))
        # F is only defined on the set, so measure a step that fits in it, and extrapolate.
        fraction = min(1.0, (max_length / length).min() / 2)
        points = (space.project(space.centre + s * displacement) for s in (fraction, -fraction))
        changes = [space.project_onto_tangent_space(game(x) - self._start_gradient) for x in points]
        return np.maximum(*map(self._compute_rms, changes)) / fraction

    def _compute_rms(self, vector: Floats) -> Floats:
        return np.sqrt(np.add.reduceat(vector * vector, self._offsets) / self._block_sizes)

"""Estimates a game's scales near its starting point, for dimensionless default step sizes."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from omo_agents._support.arrays import Floats, check_real
from omo_agents._support.rng import CounterBasedRng
from omo_agents.games.affine import AffineGame
from omo_agents.games.base import Game
from omo_agents.games.units import measure_units
from omo_agents.sets.base import Scales

_UNIT_POWERS = np.array([[1], [-1], [-2]])  # of the length, cost and Lipschitz constant
_SECANT_STEPS = 12
_POWER_STEPS = 20
_POWER_MARGIN = 1.05  # power iteration approaches the norm from below


def measure_scales(games: Sequence[Game], additive_noise: Floats | None = None) -> Scales:
    """Return the maximum scales of `games`. `additive_noise` is a typical perturbation of F."""
    games, space = list(dict.fromkeys(games)), games[0].space
    with np.errstate(all="ignore"):
        scales = _measure_in_units(games, additive_noise, np.ones(space.dimension))
        units = measure_units(games)
        if units is None:
            return scales
        length, cost, lipschitz = _measure_in_units(games, additive_noise, units)[:3]
    player_units = np.exp(space.totals(np.log(units)) / space.block_sizes)
    weights = (units / space.spread(player_units)) ** 2
    weights = np.where(np.isclose(weights, 1), 1.0, weights)
    return scales._replace(
        by_player=np.array([length, cost, lipschitz])[:, None] * player_units**_UNIT_POWERS,
        coordinate_weights=weights if (weights != 1).any() else None,
    )


def _measure_in_units(games: Sequence[Game], noise: Floats | None, units: Floats) -> Scales:
    estimates = np.array([_ScaledGame(game, units).measure_scales(noise) for game in games])
    maximum = np.where(np.isfinite(estimates), estimates, 0.0).max(axis=0)
    length, cost = (float(value) or 1.0 for value in maximum[:2])
    return Scales(length, cost, float(maximum[2]) or cost / length)


class _ScaledGame:
    """A game in the variables (x − centre) / units, in which its map is units · F."""

    def __init__(self, game: Game, units: Floats) -> None:
        self._game, self._space, self._units = game, game.space, units
        self._start_gradient = game(game.space.centre)
        check_real("F", self._start_gradient)
        self._project_tangent: Callable[[Floats], Floats] = game.space.project_onto_tangent_space

    def measure_scales(self, noise: Floats | None) -> tuple[float, float, float]:
        """Return the length, cost and Lipschitz constant."""
        space, units = self._space, self._units
        random = CounterBasedRng(0, ["scales"], "probe").normal(0, space.dimension)
        random_direction = self._project_tangent(random)
        if np.array_equal(random_direction, random):  # The set has full dimension.
            self._project_tangent = np.asarray
        gradient = self._start_gradient if noise is None else self._start_gradient + noise
        gradient = units * self._project_tangent(gradient)
        # At an equilibrium the gradient gives no length scale, so a random direction is used.
        step_length = _compute_rms(self._project_step(-gradient)[1])
        is_stationary = step_length <= 1e-13 * _compute_rms(space.centre / units)
        direction = random_direction if is_stationary else -gradient
        diameters = space.diameter / units[space.block_offsets[:-1]]
        max_length = _compute_rms(diameters) * np.sqrt(space.player_count / space.dimension)
        length = 1.0 if np.isinf(max_length) else max_length
        # Secant iteration for the distance over which F changes by the norm of `direction`.
        for iteration in range(_SECANT_STEPS):
            step, change = self._measure_secant(direction, length)
            slope = _compute_rms(change) / _compute_rms(step)
            if is_stationary or not np.isfinite(slope) or slope == 0:
                break
            target_length = min(_compute_rms(direction) / slope, max_length)
            if abs(target_length / length - 1) < 1e-9:
                break
            length = target_length if iteration < 2 else float(np.sqrt(length * target_length))
        cost = slope * length if is_stationary else _compute_rms(gradient)
        if np.isinf(max_length) and not is_stationary:
            feasible_fraction = min(1.0, _compute_rms(step) / length)
            length, cost = length * feasible_fraction, cost * feasible_fraction
        return length, cost, max(slope, self._estimate_lipschitz(random_direction, length))

    def _project_step(self, step: Floats) -> tuple[Floats, Floats]:
        """Return the feasible point nearest to the end of `step`, and the step that reaches it."""
        start = self._space.centre
        x = self._space.project(start + self._units * step)
        return x, (x - start) / self._units

    def _measure_secant(self, direction: Floats, length: float) -> tuple[Floats, Floats]:
        """Return a feasible step of about `length` along `direction`, and the change in the map."""
        x, step = self._project_step(length / _compute_rms(direction) * direction)
        return step, self._units * (self._game(x) - self._start_gradient)

    def _estimate_lipschitz(self, direction: Floats, length: float) -> float:
        game, units, maximum = self._game, self._units, 0.0
        step: Floats
        change: Floats
        for _ in range(_POWER_STEPS):
            if isinstance(game, AffineGame):
                step = direction
                change = units * self._project_tangent(game.matrix @ (units * step))
                direction = units * self._project_tangent(game.matrix.T @ (units * change))
                direction = direction / (change_size := _compute_rms(change))
            else:
                step, change = self._measure_secant(direction, length)
                direction = self._project_tangent(change)
                change_size = _compute_rms(direction)
            slope = change_size / _compute_rms(step)
            if not 0 < slope < np.inf:
                break
            maximum = max(maximum, slope)
        return _POWER_MARGIN * maximum


def _compute_rms(vector: Floats) -> float:
    """Return the root mean square as a NumPy scalar, so that division by zero does not raise."""
    return np.float64(math.sqrt(vector.dot(vector)) / len(vector) ** 0.5)

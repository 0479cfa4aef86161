"""loss_∞: the path integral along the projected dynamics of a fixed game."""

import numpy as np
from numpy.typing import ArrayLike

from omo_agents._support.arrays import as_positive, as_vector
from omo_agents._support.errors import AccuracyError, InputError
from omo_agents.games.base import Game
from omo_agents.games.scales import measure_scales

_MAX_STEP_COUNT = 200_000
DEFAULT_REST_RATIO = 1e-4
_STEP_FACTOR = 0.5  # the time step multiplied by the Lipschitz constant


def loss_infinity(game: Game, x: ArrayLike, rest: float = DEFAULT_REST_RATIO) -> float:
    """Return −∫⟨F, dx⟩ along the projected dynamics of `game`, from `x` until they converge.

    Args:
        game: A game whose set has a Euclidean projection.
        x: The initial point.
        rest: Integration stops at this fraction of the initial speed. The default gives a
            relative error of about 1%.

    Raises:
        InputError: The set has no projection, or `x` has the wrong length.
        AccuracyError: The dynamics do not converge, as on a rotation field or a supply chain.
    """
    space, point = game.space, as_vector("x", x, game.space.dimension)
    if not space.supports_operation("project"):
        raise InputError(f"loss_∞ follows projected dynamics, and {space} has no projection")
    step = _STEP_FACTOR / measure_scales([game]).lipschitz
    loss, min_distance, rest = 0.0, None, as_positive("rest", rest)
    for _ in range(_MAX_STEP_COUNT):
        # The midpoint rule, because Euler's method diverges on a skew map.
        midpoint_gradient = game(space.project(point - step / 2 * game(point)))
        next_point = space.project(point - step * midpoint_gradient)
        loss -= float(game((point + next_point) / 2) @ (next_point - point))
        distance = float(np.abs(next_point - point).max())
        min_distance = (
            max(rest * distance, 1e-13 * np.abs(point).max())
            if min_distance is None
            else min_distance
        )
        if distance <= min_distance:
            return loss
        point = next_point
    raise AccuracyError(
        f"the dynamics of {game.name} did not converge in {_MAX_STEP_COUNT:,} steps, so "
        f"loss_∞ may be infinite; raise rest above {rest:g} to stop earlier"
    )

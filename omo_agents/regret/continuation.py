"""Follows the equilibrium of a game that changes a little in each round."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.linalg.blas import dger

from omo_agents._support.arrays import Floats
from omo_agents.games.base import Game

MAX_VARIABLE_COUNT = 1000
_MAX_ITERATION_COUNT = 20
_TOLERANCE = 1e-9
_MAX_CONDITION_NUMBER = 1e8


class ContinuationSolver:
    """Broyden's method on x − P(x − γF(x)), with an inverse Jacobian that carries over.

    A round then costs a few evaluations of F, and none of the general solver's setup.
    """

    def __init__(self) -> None:
        self._inverse: Floats | None = None
        self._step_sizes: Floats = np.empty(0)
        self._failure_count = self._skip_count = 0

    def get_state(self) -> dict[str, Any]:
        """Return what carries over between rounds, so that a resumed run gives the same bits."""
        return {
            "inverse": None if self._inverse is None else self._inverse.copy(),
            "step_sizes": self._step_sizes,
            "failure_count": self._failure_count,
            "skip_count": self._skip_count,
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Continue from `state`, which `get_state` returned."""
        self._inverse = None if state["inverse"] is None else state["inverse"].copy()
        self._step_sizes = state["step_sizes"]
        self._failure_count, self._skip_count = state["failure_count"], state["skip_count"]

    def solve_game(self, game: Game, start: Floats) -> Floats | None:
        """Return the equilibrium of `game` near `start`, or None if the method fails."""
        if len(start) > MAX_VARIABLE_COUNT or self._skip_count:
            self._skip_count = max(self._skip_count - 1, 0)
            return None
        with np.errstate(all="ignore"):
            if self._inverse is None:
                self._inverse = self._invert_jacobian(game, start)
            x = None if self._inverse is None else self._run_broyden(game, start, self._inverse)
        if x is None:
            # Exponential backoff limits the waste on games that jump or are degenerate.
            self._inverse, self._skip_count = None, 2**self._failure_count - 1
        self._failure_count = min(self._failure_count + 1, 10) if x is None else 0
        return x

    def _compute_residual(self, game: Game, x: Floats) -> Floats:
        return x - game.space.project(x - self._step_sizes * game(x))

    def _invert_jacobian(self, game: Game, x: Floats) -> Floats | None:
        space, jacobian = game.space, game.jacobian(x)
        matrix = jacobian.toarray() if hasattr(jacobian, "toarray") else np.atleast_2d(jacobian)
        self._step_sizes = 1 / space.equalize_weights(np.abs(matrix).sum(axis=1))
        if not (np.isfinite(matrix).all() and np.isfinite(self._step_sizes).all()):
            return None
        z, identity = x - self._step_sizes * game(x), np.eye(len(x))
        projection_jacobian = space.compute_projection_jacobian(z, space.project(z))
        columns = (identity - self._step_sizes[:, None] * matrix).T.copy()
        system = identity - np.column_stack(list(map(projection_jacobian.multiply_vector, columns)))
        try:
            inverse = np.ascontiguousarray(np.linalg.inv(system))
        except np.linalg.LinAlgError:
            return None
        return inverse if np.abs(inverse).max() < _MAX_CONDITION_NUMBER else None

    def _run_broyden(self, game: Game, x: Floats, inverse: Floats) -> Floats | None:
        """Iterate from `x`, and update `inverse` in place."""
        residual, magnitude = self._compute_residual(game, x), np.abs(x)
        newton_step = inverse @ residual
        for _ in range(_MAX_ITERATION_COUNT):
            next_x = game.space.project(x - newton_step)
            limits = _TOLERANCE * (magnitude + np.abs(next_x) + 1e-4 * magnitude.max())
            if (np.abs(newton_step) + np.abs(residual) <= limits).all():
                return next_x
            step, x = next_x - x, next_x
            residual = self._compute_residual(game, x)
            next_newton_step = inverse @ residual
            change = next_newton_step - newton_step
            # The update is skipped while the old inverse still contracts quickly.
            if next_newton_step @ next_newton_step > 1e-6 * (step @ step):
                correction = (step - change) / (step @ change)
                if not np.isfinite(correction).all():
                    return None
                row = step @ inverse
                dger(1.0, row, correction, a=inverse.T, overwrite_a=True)
                next_newton_step += correction * (row @ residual)
            newton_step = next_newton_step
        return None

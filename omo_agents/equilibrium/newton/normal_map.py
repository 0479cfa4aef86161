"""Newton's method on the normal map, safeguarded by the proximal point method.

A point x = P(z) is an equilibrium when z − x + D·F(x) = 0 (Robinson's normal map). F is
therefore only ever evaluated inside the set. On a polyhedron, this is the active-set method.
"""

from typing import NamedTuple

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.equilibrium.jacobians import (
    MAX_DENSE_JACOBIAN_SIZE,
    Jacobian,
    compute_jacobian,
    equilibrate_matrix,
    multiply_absolute,
)
from omo_agents.equilibrium.newton.entropic import iterate_entropic_proximal_points
from omo_agents.equilibrium.newton.interior_point import follow_central_path
from omo_agents.equilibrium.newton.linear_system import factor_newton_system
from omo_agents.equilibrium.newton.pivoting import solve_by_block_pivoting
from omo_agents.equilibrium.scaled_residual import compute_scaled_residual
from omo_agents.games.affine import AffineGame
from omo_agents.games.base import Game
from omo_agents.games.precision import DOUBLE_PRECISION
from omo_agents.sets.box import Box

DEFAULT_TOLERANCE = 1e-10
_ROUNDING = 16 * DOUBLE_PRECISION
#: The scaled residual's magnitudes are estimates, so a smaller tolerance does not apply to it.
_MIN_SCALED_TOLERANCE = 1e-7
#: Regularizes Newton steps where the solution is not unique.
_DAMPING = 1e-9
#: A smaller proximal weight is below the rounding error.
_MIN_PROXIMAL_WEIGHT = 1e-12


class Iterate(NamedTuple):
    z: Floats
    x: Floats
    cost: Floats
    normal_map_value: Floats
    norm: float


class NormalMapSolver:
    """Solves one game, and keeps the iterate with the smallest residual as `best_x`.

    After reaching `tolerance`, it continues towards `target_residual` until progress stalls.
    Equilibration treats the rows of the Jacobian below `min_row_norm` as rounding error.
    """

    def __init__(
        self,
        game: Game,
        start: Floats,
        tolerance: float,
        target_residual: float,
        min_row_norm: float = _ROUNDING,
    ) -> None:
        self.game, self.tolerance, self.target_residual = game, tolerance, target_residual
        self.best_x, self.residual = start, game.error(start)
        self._start, self._rounding = start, 16 * game.precision
        self.is_solved = self.residual <= target_residual and self.is_accurate_at_scale(start)
        #: Whether rounding error alone has explained the residual of an iterate.
        self.has_stopped_at_rounding = False
        #: The direction in which the proximal iterates diverged, if they did.
        self.recession_direction: Floats | None = None
        #: The diagonal D that gives D·F the units of x. Norms weight coordinates by 1/√D.
        self.diagonal_scaling = self._norm_weights = np.ones(len(start))
        self._min_row_norm = min_row_norm
        self._is_affine = isinstance(game, AffineGame)
        self._jacobian: tuple[Floats, Jacobian] | None = None

    def get_jacobian(self, x: Floats) -> Jacobian:
        if self._jacobian is None or not (self._is_affine or self._jacobian[0] is x):
            self._jacobian = x, compute_jacobian(self.game, x)
        return self._jacobian[1]

    def run_block_pivoting(self, x: Floats) -> bool:
        """Try block pivoting, if the game is small, affine and on boxes."""
        game, box = self.game, self.game.space
        if not (
            isinstance(game, AffineGame)
            and isinstance(box, Box)
            and len(x) <= MAX_DENSE_JACOBIAN_SIZE
        ):
            return False
        candidate = solve_by_block_pivoting(
            np.asarray(self.get_jacobian(x)), game.offset, box.low, box.high, x
        )
        residual = game.error(candidate)
        if (
            residual <= self.target_residual
            and not np.array_equal(candidate, x)
            and _ROUNDING * np.abs(candidate).max() <= self.tolerance
        ):
            self.best_x, self.residual, self.is_solved = candidate, residual, True
        return self.is_solved

    def run_newton(self, x: Floats, max_stalled_steps: int = 4) -> bool:
        """Take undamped Newton steps from `x`. Return True if the game is solved."""
        self.equilibrate_jacobian(x, iteration_count=0)
        return self._iterate_newton(
            x - self.diagonal_scaling * self.game(x), _DAMPING, max_stalled_steps
        )

    def run_interior_point(self) -> bool:
        """Follow the central path, and finish with Newton steps. The game must be polyhedral."""
        centre = self.game.space.centre
        self.equilibrate_jacobian(centre, iteration_count=6)
        path = follow_central_path(self.game, self.get_jacobian(centre), self.diagonal_scaling)
        return any(self._iterate_newton(z, 100 * _DAMPING, max_stalled_steps=1) for z in path)

    def _iterate_newton(self, z: Floats, damping: float, max_stalled_steps: int) -> bool:
        iterate = self._evaluate_iterate(z)
        # A larger iterate results from a step in the null space, and loses precision.
        max_norm = 1e5 * iterate.norm + 10 * self._compute_norm(iterate.x)
        min_norm, stalled_step_count = np.inf, 0
        for step_count in range(100):
            is_stalled = not iterate.norm < 0.9 * min_norm
            stalled_step_count = stalled_step_count + 1 if is_stalled else 0
            min_norm = iterate.norm if step_count and not is_stalled else min_norm
            if (
                iterate.norm == np.inf
                or self._is_done(iterate, is_stalled)
                or stalled_step_count > max_stalled_steps
            ):
                break
            # Near the solution, rounding error drives steps in the null space.
            if is_stalled and iterate.norm < 1e-6 * self._compute_norm(iterate.x):
                damping = min(100 * damping, 1e-5)
            iterate = self._take_newton_step(iterate, damping)
            if self._compute_norm(iterate.x) > max_norm:
                break
        return self.is_solved

    def run_proximal_point(
        self, x: Floats, proximal_weight: float = 1.0, max_iterations: int = 400
    ) -> bool:
        """Solve F + proximal_weight·(x − center) repeatedly, centered on the last solution.

        A large weight makes Newton's method converge, and a small one makes fast progress. For a
        monotone game the iterates converge to an equilibrium near `x`, or diverge if none exists.
        """
        self.equilibrate_jacobian(x, iteration_count=6)
        iterate, min_norm, rescale_count = self._evaluate_iterate(x), np.inf, 0
        for _ in range(max_iterations):
            candidate, step_count = self._take_proximal_step(iterate, proximal_weight)
            if candidate is None:
                proximal_weight *= 4
                if proximal_weight > 1e12:
                    break
                continue
            step, iterate = candidate.x - iterate.x, self._evaluate_iterate(candidate.z)
            if self._is_done(iterate, is_stalled=not iterate.norm < 0.9 * min_norm):
                break
            min_norm = min(min_norm, iterate.norm)
            if proximal_weight <= _MIN_PROXIMAL_WEIGHT and self._is_diverging(iterate, step):
                # Where the Jacobian has become small, the scaling may be the only obstacle.
                previous_norm = self._compute_norm(step)
                self.equilibrate_jacobian(iterate.x, iteration_count=6, min_row_norm=0.0)
                if rescale_count == 2 or self._compute_norm(step) > previous_norm / 100:
                    self.recession_direction = step
                    break
                iterate, min_norm, proximal_weight, rescale_count = (
                    self._evaluate_iterate(iterate.x),
                    np.inf,
                    1.0,
                    rescale_count + 1,
                )
            proximal_weight /= 10 if step_count <= 2 else 3 if step_count <= 4 else 1.2
        return self.is_solved

    def run_entropic_proximal_point(self) -> bool:
        """Approach the equilibrium from the interior. Return True if the game is solved."""
        for x in iterate_entropic_proximal_points(self.game):
            residual = self.game.error(x)
            if residual <= max(self.tolerance, 4 * self._rounding) and self.is_accurate_at_scale(x):
                self.best_x, self.residual, self.is_solved = x, residual, True
                if residual <= self.target_residual:
                    break
            elif not self.is_solved and residual < self.residual:
                self.best_x, self.residual = x, residual
        return self.is_solved

    def equilibrate_jacobian(
        self, x: Floats, iteration_count: int, min_row_norm: float | None = None
    ) -> None:
        """Set `diagonal_scaling` from the Jacobian at `x`."""
        min_row_norm = self._min_row_norm if min_row_norm is None else min_row_norm
        sqrt_scaling = equilibrate_matrix(
            self.game, x, self.get_jacobian(x), iteration_count, min_row_norm
        )
        self.diagonal_scaling, self._norm_weights = sqrt_scaling * sqrt_scaling, 1 / sqrt_scaling

    def _compute_norm(self, vector: Floats) -> float:
        scaled = self._norm_weights * vector
        square = float(scaled @ scaled)
        return float(square**0.5) if square < np.inf else np.inf

    def _evaluate_iterate(
        self, z: Floats, proximal_weight: float = 0.0, proximal_center: Floats | None = None
    ) -> Iterate:
        x = self.game.space.project(z)
        cost = self.game(x)
        value = z - x + self.diagonal_scaling * cost
        if proximal_center is not None:
            value += proximal_weight * (x - proximal_center)
        return Iterate(z, x, cost, value, self._compute_norm(value))

    def _take_newton_step(
        self, iterate: Iterate, proximal_weight: float, proximal_center: Floats | None = None
    ) -> Iterate:
        projection = self.game.space.compute_projection_jacobian(iterate.z, iterate.x)
        step = factor_newton_system(
            self.get_jacobian(iterate.x), projection, self.diagonal_scaling, proximal_weight
        )(-iterate.normal_map_value)
        if self._compute_norm(step) == np.inf:
            return iterate._replace(norm=np.inf)
        trial = self._evaluate_iterate(iterate.z + step, proximal_weight, proximal_center)
        # An active-set change may increase the norm; a tenfold increase indicates nonlinearity.
        for _ in range(0 if self._is_affine else 30):
            if trial.norm < 10 * iterate.norm:
                break
            step /= 4
            trial = self._evaluate_iterate(iterate.z + step, proximal_weight, proximal_center)
        return trial

    def _take_proximal_step(
        self, iterate: Iterate, proximal_weight: float
    ) -> tuple[Iterate | None, int]:
        """Return the proximal point, to Solodov and Svaiter's accuracy, and the step count."""
        proximal_center = iterate.x
        for step_count in range(1, 8):
            iterate = self._take_newton_step(iterate, proximal_weight, proximal_center)
            if iterate.norm == np.inf:
                break
            if iterate.norm <= proximal_weight * self._compute_norm(
                iterate.x - proximal_center
            ) / 2 or self._is_rounding_error(iterate):
                return iterate, step_count
        return None, step_count

    def _is_diverging(self, iterate: Iterate, step: Floats) -> bool:
        """Return True if `step` is over a tenth of the iterate and is a recession direction."""
        distant_point = self.game.space.project(iterate.x + 1e9 * step)
        is_large = self._compute_norm(step) > self._compute_norm(iterate.x) / 10
        return is_large and self._compute_norm(
            distant_point - iterate.x
        ) > 1e8 * self._compute_norm(step)

    def _is_done(self, iterate: Iterate, is_stalled: bool) -> bool:
        x = iterate.x
        residual = float(np.abs(x - self.game.space.project(x - iterate.cost)).max())
        is_accurate = residual <= self.tolerance
        if is_accurate:
            # Far from the origin x − F rounds to x, so a small residual proves nothing by itself.
            is_far = _ROUNDING * np.abs(x).max() > self.tolerance
            if is_far or not self.is_accurate_at_scale(x):
                is_accurate = (is_far or is_stalled) and self._is_rounding_error(iterate)
            if is_far and not is_accurate:
                return False
        elif is_stalled and self._is_rounding_error(iterate):
            terms = np.abs(iterate.cost) + multiply_absolute(self.get_jacobian(x), np.abs(x))
            rounding_error = self._rounding * (np.abs(x) + terms).max()
            is_accurate = bool(
                residual <= rounding_error * min(1.0, self.tolerance / DEFAULT_TOLERANCE)
            )
        if is_accurate > self.is_solved or (
            is_accurate == self.is_solved and not self.residual <= residual
        ):
            self.best_x, self.residual, self.is_solved = x, residual, is_accurate
        return self.is_solved and (is_stalled or residual <= self.target_residual)

    def is_accurate_at_scale(self, x: Floats) -> bool:
        """Return True if the residual at `x` is small in each variable's own unit."""
        tolerance = max(self.tolerance, _MIN_SCALED_TOLERANCE, 16 * self._rounding)
        return compute_scaled_residual(self.game, x, np.abs(self._start)) <= tolerance

    def _is_rounding_error(self, iterate: Iterate) -> bool:
        """Return True if rounding error alone explains the normal map's value."""
        terms = self.diagonal_scaling * multiply_absolute(
            self.get_jacobian(iterate.x), np.abs(iterate.x)
        )
        magnitude = self._compute_norm(np.abs(iterate.z) + np.abs(iterate.x) + terms)
        is_rounding_error = iterate.norm <= self._rounding * magnitude
        self.has_stopped_at_rounding |= is_rounding_error
        return is_rounding_error

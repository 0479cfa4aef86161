"""Solves a sequence of small affine games, each from the last solution, in microseconds.

The general solver spends about a hundred rounds' time on its setup, which would dominate a run
whose game changes in every round.
"""

import numpy as np
from scipy.linalg.lapack import dpotrf

from omo_agents._support.arrays import Floats, Ints
from omo_agents.equilibrium.newton.pivoting import solve_by_block_pivoting
from omo_agents.jit import kernel
from omo_agents.sets.base import StrategySet
from omo_agents.sets.box import Box
from omo_agents.sets.product import StackedSet
from omo_agents.sets.simplex import Simplex

_PROXIMAL_WEIGHT, _MAX_PROXIMAL_STEPS = 1e-5, 6
_MAX_INTERIOR_STEPS, _CENTERING_FACTOR, _GAP_REDUCTION = 40, 0.1, 1e-10

#: The bounds, each variable's simplex or −1, and each simplex's total.
type PivotingConstraints = tuple[Floats, Floats, Ints, Floats]


class PivotingSolver:
    """Block pivoting on a product of boxes and simplices. Each simplex adds one multiplier."""

    def __init__(self, space: StrategySet) -> None:
        factors = space.members if type(space) is StackedSet else [space]
        self._space = space
        is_supported = all(isinstance(factor, Box | Simplex) for factor in factors)
        bounds, simplex_indices, totals = [], [], list[float]()
        for factor in factors if is_supported else ():
            if isinstance(factor, Box):
                bounds.append([factor.low, factor.high])
                simplex_indices.append(np.full(factor.dimension, -1))
            else:
                bounds.append([np.zeros(factor.dimension), np.full(factor.dimension, np.inf)])
                indices = len(totals) + np.arange(factor.player_count)
                simplex_indices.append(indices.repeat(factor.block_sizes))
                totals += factor.totals(factor.centre).tolist()
        #: None if the set has another kind of factor.
        self.constraints: PivotingConstraints | None = None
        if is_supported:
            unbounded = np.full(len(totals), np.inf)
            low, high = np.concatenate([*bounds, [-unbounded, unbounded]], axis=1)
            self.constraints = low, high, np.concatenate(simplex_indices), np.array(totals)

    def run_pivoting(self, matrix: Floats, offset: Floats, start: Floats) -> Floats | None:
        """Return the equilibrium of F(x) = `matrix`·x + `offset`, or None if pivoting fails."""
        if self.constraints is None:
            return None
        x, is_solved = solve_with_multipliers(matrix, offset, start, *self.constraints)
        return x if is_solved else None

    def solve_game(self, matrix: Floats, offset: Floats, start: Floats) -> Floats | None:
        """Like `run_pivoting`, but return a best response if `matrix` is zero."""
        if (x := self.run_pivoting(matrix, offset, start)) is not None:
            return x
        if not matrix.any() and self._space.supports_operation("best_response"):
            x = self._space.best_response(offset)
            return x if np.isfinite(x).all() else None
        return None

    def solve_from_interior(self, matrix: Floats, offset: Floats) -> Floats | None:
        """Like `run_pivoting`, but find the active set by an interior-point method.

        Pivoting alone fails on a zero-sum game whenever the equilibrium's support changes.
        """
        if self.constraints is None:
            return None
        centre, simplices = self._space.centre, self.constraints[2:]
        length = np.abs(centre).max() or 1.0
        unit = np.abs(matrix).max() + np.abs(offset).max() / length or 1.0
        system, constants, x = _build_system(matrix / unit, offset / unit, centre, *simplices)
        bounds = np.concatenate(self.constraints[:2])
        rows = np.flatnonzero(np.isfinite(bounds))
        indices, signs = rows % len(x), np.where(rows < len(x), 1.0, -1.0)
        slacks, duals = np.full((2, len(rows)), length)
        _follow_central_path(system, constants, indices, signs, bounds[rows], x, slacks, duals)
        x[indices[slacks < duals]] = bounds[rows[slacks < duals]]
        return self.run_pivoting(matrix, offset, x[: len(offset)])

    def is_unbounded_below(self, hessian: Floats, linear_term: Floats) -> bool:
        """Return True if the quadratic decreases without limit along one coordinate."""
        if self.constraints is None:
            return False
        low, high = self._fix_linear_coordinates(hessian, linear_term, self._space.centre)
        return bool((low == np.inf).any() or (high == -np.inf).any())

    def minimize_semidefinite(
        self, hessian: Floats, linear_term: Floats, start: Floats
    ) -> Floats | None:
        """Return a minimizer near `start` of a quadratic that may be singular, or None.

        Each proximal step has a definite matrix, which pivoting needs.
        """
        if self.constraints is None:
            return None
        bounds = self._fix_linear_coordinates(hessian, linear_term, start)
        x = np.clip(start, *(bound[: len(start)] for bound in bounds))
        weights = _PROXIMAL_WEIGHT * hessian.diagonal()
        matrix = hessian + np.diag(weights)
        for _ in range(_MAX_PROXIMAL_STEPS):
            previous, offset = x, linear_term - weights * x
            x, is_solved = solve_with_multipliers(matrix, offset, x, *bounds, *self.constraints[2:])
            if not is_solved:
                return None
            # The proximal term is the only error in the optimality conditions.
            magnitudes = np.abs(hessian) @ np.abs(x) + np.abs(linear_term)
            if (weights * np.abs(x - previous) <= 1e-13 * magnitudes).all():
                return x
        return None

    def _fix_linear_coordinates(
        self, hessian: Floats, linear_term: Floats, start: Floats
    ) -> tuple[Floats, Floats]:
        """Return the bounds, with each box coordinate of zero curvature fixed at its minimizer."""
        assert self.constraints is not None
        low, high = self.constraints[0].copy(), self.constraints[1].copy()
        indices = np.flatnonzero((hessian.diagonal() == 0) & (self.constraints[2] < 0))
        slopes = linear_term[indices]
        is_flat = np.abs(slopes) <= 1e-12 * np.abs(linear_term).max()
        minimizers = np.where(slopes > 0, low[indices], high[indices])
        low[indices] = high[indices] = np.where(is_flat, start[indices], minimizers)
        return low, high


def is_semidefinite(matrix: Floats) -> bool:
    """Return True if the symmetric part of `matrix` is positive semidefinite, up to rounding."""
    return bool(dpotrf(_build_shifted_symmetric_part(matrix).T, overwrite_a=True, clean=0)[1] == 0)


@kernel()
def _build_shifted_symmetric_part(matrix: Floats) -> Floats:
    size = len(matrix)
    result = np.empty((size, size))
    for i in range(size):
        row_norm = 1e-280
        for j in range(size):
            result[i, j] = matrix[i, j] + matrix[j, i]
            row_norm += abs(result[i, j])
        result[i, i] += 1e-13 * row_norm
    return result


@kernel()
def _build_system(
    matrix: Floats, offset: Floats, start: Floats, simplex_indices: Ints, totals: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return `matrix`, `offset` and `start`, extended by a multiplier for each simplex."""
    size, full_size = len(offset), len(offset) + len(totals)
    system, constants, x = (
        np.zeros((full_size, full_size)),
        np.empty(full_size),
        np.zeros(full_size),
    )
    for i in range(size):
        constants[i], x[i], cost = offset[i], start[i], offset[i]
        for j in range(size):
            system[i, j] = matrix[i, j]
            cost += matrix[i, j] * start[j]
        simplex = simplex_indices[i]
        if simplex >= 0:
            system[i, size + simplex], system[size + simplex, i] = -1.0, 1.0
            constants[size + simplex] = -totals[simplex]
            x[size + simplex] += cost * start[i] / totals[simplex]
    return system, constants, x


@kernel()
def _follow_central_path(
    system: Floats,
    constants: Floats,
    indices: Ints,
    signs: Floats,
    bounds: Floats,
    x: Floats,
    slacks: Floats,
    duals: Floats,
) -> None:
    """Take primal-dual steps in place, for the constraints signs·(x[indices] − bounds) ≥ 0."""
    size, count = len(x), len(indices)
    no_low, no_high, zeros = np.full(size, -np.inf), np.full(size, np.inf), np.zeros(size)
    residual, slack_steps, dual_steps = np.empty(size), np.empty(count), np.empty(count)
    reduction = 1.0
    for _ in range(_MAX_INTERIOR_STEPS):
        matrix, target = system.copy(), 0.0
        for i in range(size):
            residual[i] = constants[i]
            for j in range(size):
                residual[i] += system[i, j] * x[j]
        for k in range(count):
            target += _CENTERING_FACTOR * slacks[k] * duals[k] / count
        for k, i in enumerate(indices):
            slack_steps[k] = signs[k] * (x[i] - bounds[k]) - slacks[k]
            matrix[i, i] += duals[k] / slacks[k]
            residual[i] -= signs[k] * (target - duals[k] * slack_steps[k]) / slacks[k]
        step, max_decrease = solve_by_block_pivoting(matrix, residual, no_low, no_high, zeros), 0.99
        for k, i in enumerate(indices):
            slack_steps[k] += signs[k] * step[i]
            dual_steps[k] = (target - duals[k] * slack_steps[k]) / slacks[k] - duals[k]
            max_decrease = max(max_decrease, -slack_steps[k] / slacks[k], -dual_steps[k] / duals[k])
        step_length = 0.99 / max_decrease
        for i in range(size):
            x[i] += step_length * step[i]
        for k in range(count):
            slacks[k] += step_length * slack_steps[k]
            duals[k] += step_length * dual_steps[k]
        reduction *= 1 - (1 - _CENTERING_FACTOR) * step_length
        if reduction < _GAP_REDUCTION:
            break


@kernel()
def solve_with_multipliers(
    matrix: Floats,
    offset: Floats,
    start: Floats,
    low: Floats,
    high: Floats,
    simplex_indices: Ints,
    totals: Floats,
) -> tuple[Floats, bool]:
    size, full_size = len(offset), len(low)
    system, constants, x = _build_system(matrix, offset, start, simplex_indices, totals)
    solution = solve_by_block_pivoting(system, constants, low, high, x)
    for i in range(full_size):
        cost, magnitude = constants[i], abs(constants[i])
        for j in range(full_size):
            cost += system[i, j] * solution[j]
            magnitude += abs(system[i, j] * solution[j])
        tolerance = 1e-11 * magnitude
        if not (
            (solution[i] <= low[i] or cost <= tolerance)
            and (solution[i] >= high[i] or cost >= -tolerance)
        ):
            return start, False
    return solution[:size].copy(), True

"""Solves a monotone affine game as one convex program, and other games as a sequence of them.

x is an equilibrium when its gap ⟨F(x), x⟩ + max over y of ⟨−F(x), y⟩ is zero, and for a monotone
affine F the gap is convex. On a polyhedron, duality turns the maximum into linear constraints.
"""

import warnings
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from omo_agents._support.arrays import Floats
from omo_agents.equilibrium.jacobians import FiniteDifferenceJacobian, as_factored
from omo_agents.equilibrium.monotonicity.definiteness import (
    ROUNDING,
    QuadraticForm,
    restrict_to_tangent_space,
    scale_symmetrically,
    split_symmetric_part,
)
from omo_agents.equilibrium.newton.normal_map import NormalMapSolver
from omo_agents.games.affine import AffineGame
from omo_agents.games.matrix import FactoredMatrix
from omo_agents.sets.base import StrategySet
from omo_agents.sets.box import Box
from omo_agents.sets.operators import DiagonalPlusLowRank

_MAX_ENTRY_COUNT = 2e7


class UnsupportedProblemError(Exception):
    """The game has no convex-program form. The message gives the reason."""


class InfeasibleProblemError(Exception):
    """At every point of the set, some player's linearized cost is unbounded below."""


def solve_convex_programs(solver: NormalMapSolver, x: Floats) -> Floats:
    """Josephy's method: repeatedly solve the game's linearization, starting at `x`.

    The result has an interior-point solver's accuracy, and needs Newton refinement.
    """
    game, space, proximal_weight = solver.game, solver.game.space, 0.0
    for _ in range(100):
        matrix, cost = solver.get_jacobian(x), game(x)
        if isinstance(matrix, FiniteDifferenceJacobian):
            raise UnsupportedProblemError("a game of this size needs a jacobian")
        solver.equilibrate_jacobian(x, iteration_count=6)
        sqrt_scaling = np.sqrt(solver.diagonal_scaling)
        scaled_matrix = scale_symmetrically(as_factored(matrix), sqrt_scaling)
        shift = (
            0.0
            if QuadraticForm(matrix, space).is_semidefinite()
            else _find_monotone_shift(scaled_matrix, space)
        )
        is_exact = isinstance(game, AffineGame) and shift == proximal_weight == 0
        regularized = scaled_matrix.sparse_part + (proximal_weight + shift) * sparse.eye_array(
            len(x)
        )
        step, status = _solve_linearized_game(
            FactoredMatrix(regularized, scaled_matrix.left, scaled_matrix.right),
            sqrt_scaling,
            x,
            cost,
            space,
        )
        if is_exact and status in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE):
            raise InfeasibleProblemError
        if step is None and proximal_weight > 1e6:
            raise UnsupportedProblemError(f"Clarabel ended with the status {status}")
        candidate = x if step is None else space.project(x + step)
        if is_exact and step is not None:
            return candidate
        step_norm = np.linalg.norm((candidate - x) / sqrt_scaling)
        # Accept the step if the linearization error is small relative to the predicted change.
        error = np.linalg.norm(sqrt_scaling * (game(candidate) - cost - matrix @ (candidate - x)))
        predicted = (
            np.linalg.norm(scaled_matrix @ ((candidate - x) / sqrt_scaling))
            + (proximal_weight + shift) * step_norm
        )
        if step is None or not error <= predicted / 2 + 1e-9 * np.linalg.norm(sqrt_scaling * cost):
            proximal_weight = max(10 * proximal_weight, 1e-2)
            continue
        x, proximal_weight = candidate, proximal_weight / 10
        if (
            step_norm * (1 + proximal_weight) <= 1e-4 * np.linalg.norm(x / sqrt_scaling)
            or game.error(x) <= solver.tolerance
        ):
            break
    return x


def has_finite_gap(game: AffineGame) -> bool:
    """Return True if some point has a finite gap, which is necessary for an equilibrium."""
    x = cp.Variable(game.space.dimension)
    centre = game.space.centre
    constraints, _ = _build_gap_terms(
        game.space, x, game.matrix, game(centre), centre, 1 + 0 * centre
    )
    return bool(_solve_problem(cp.Problem(cp.Minimize(0), constraints)) != cp.INFEASIBLE)


def _find_monotone_shift(scaled_matrix: FactoredMatrix, space: StrategySet) -> float:
    """Return a diagonal shift that makes `scaled_matrix` monotone on `space`."""
    direction = QuadraticForm(scaled_matrix, space).find_min_eigenpair().direction
    shift = max(
        -float(direction @ (scaled_matrix @ direction) / (direction @ direction or 1.0)), 1e-9
    )
    while shift < 4:
        shift *= 1.5
        sparse_part = scaled_matrix.sparse_part + shift * sparse.eye_array(scaled_matrix.size)
        if QuadraticForm(
            FactoredMatrix(sparse_part, scaled_matrix.left, scaled_matrix.right), space
        ).is_semidefinite():
            break
    return shift


def _solve_linearized_game(
    scaled_matrix: FactoredMatrix, sqrt_scaling: Floats, x: Floats, cost: Floats, space: StrategySet
) -> tuple[Floats | None, str]:
    """Return the step from `x` that solves the linearized game, or None, and the status.

    `scaled_matrix` is the Jacobian in the coordinates x / `sqrt_scaling`.
    """
    natural_residual = (x - space.project(x - sqrt_scaling**2 * cost)) / sqrt_scaling
    length = (
        float(max(np.abs(natural_residual).max(), 1e-3 * np.abs(x / sqrt_scaling).max())) or 1.0
    )
    projector = space.build_tangent_projector(np.ones(space.dimension))
    if not isinstance(projector, DiagonalPlusLowRank):
        raise UnsupportedProblemError("one of its sets is too large")
    # Only the tangent component of F matters, and only that component need be monotone.
    matrix, offset = (
        restrict_to_tangent_space(scaled_matrix, projector),
        projector.multiply_vector(sqrt_scaling * cost / length),
    )
    step = cp.Variable(len(x))
    # The last term keeps the solution near x if the solution set is unbounded.
    gap = _build_quadratic_expression(matrix, step) + offset @ step + 1e-9 * cp.sum_squares(step)
    constraints, support = _build_gap_terms(space, step, matrix, offset, x, length * sqrt_scaling)
    status = _solve_problem(cp.Problem(cp.Minimize(gap + support), constraints))
    return None if step.value is None else np.asarray(length * sqrt_scaling * step.value), status


def _solve_problem(problem: cp.Problem) -> str:
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            problem.solve(solver=cp.CLARABEL)
    except cp.SolverError:
        return str(cp.SOLVER_ERROR)
    return str(problem.status)


def _build_product_expression(matrix: FactoredMatrix, x: cp.Variable) -> tuple[Any, list[Any]]:
    """Return matrix @ x and the constraints of one auxiliary variable per low-rank term."""
    if not matrix.rank:
        return matrix.sparse_part @ x, []
    totals = cp.Variable(matrix.rank)
    return matrix.sparse_part @ x + matrix.left @ totals, [totals == matrix.right @ x]


def _build_quadratic_expression(matrix: FactoredMatrix, x: cp.Variable) -> Any:
    """Return x·Mx as a convex expression, in factored form if each term is convex."""
    sparse_part, positive_factor, negative_factor = split_symmetric_part(matrix)
    unconstrained_space = Box(np.full(matrix.size, -np.inf), np.inf)
    if (
        not negative_factor.shape[1]
        and QuadraticForm(FactoredMatrix(sparse_part), unconstrained_space).is_semidefinite()
    ):
        squares = cp.sum_squares(positive_factor.T @ x) if positive_factor.shape[1] else 0.0
        return cp.quad_form(x, sparse_part, assume_PSD=True) + squares
    if (
        sum(
            np.sum(np.bincount(factor.tocsr().indices) ** 2.0)
            for factor in (positive_factor, negative_factor)
        )
        > _MAX_ENTRY_COUNT
    ):
        raise UnsupportedProblemError("its matrix is too large to multiply out")
    symmetric_part = (
        sparse_part + positive_factor @ positive_factor.T - negative_factor @ negative_factor.T
    )
    symmetric_part.data[np.abs(symmetric_part.data) < ROUNDING / 100] = 0
    symmetric_part.eliminate_zeros()
    return cp.quad_form(x, (symmetric_part + symmetric_part.T) / 2, assume_PSD=True)


def _build_gap_terms(
    space: StrategySet,
    step: Any,
    matrix: FactoredMatrix,
    offset: Floats,
    origin: Floats,
    unit: Floats,
) -> tuple[list[Any], Any]:
    """Return the constraints origin + unit·step ∈ space, and the maximum of ⟨−F, step⟩ there."""
    change, constraints = _build_product_expression(matrix, step)
    try:
        set_constraints, support = space.build_cvxpy_form(step, -(change + offset), origin, unit)
    except NotImplementedError as error:
        raise UnsupportedProblemError(str(error)) from None
    return constraints + set_constraints, support

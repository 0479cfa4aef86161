"""Gaussian elimination for large sparse matrices with a few dense rows.

A market-wide total creates such a row, on which general sparse solvers take quadratic time. So
independent sets of low-degree variables are eliminated first, and only the remaining Schur
complement goes to a general solver.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dgetrf, dgetrs
from scipy.sparse.linalg import LinearOperator, gmres, splu

from omo_agents._support.arrays import Bools, Floats, Ints
from omo_agents.jit import kernel

type LinearSolver = Callable[[Floats], Floats]

_MAX_DIRECT_SIZE = 1000
_MAX_DENSE_SIZE = 100


class EliminationLevel(NamedTuple):
    """Mutually independent variables that are eliminated together."""

    is_eliminated: Bools
    pivots: Floats
    upper: Any  # their rows, restricted to the remaining columns
    lower: Any  # their columns, restricted to the remaining rows


def eliminate_variables(
    matrix: sparse.csr_array,
) -> tuple[list[EliminationLevel], sparse.csr_array]:
    """Return the elimination levels and the remaining Schur complement, with diagonal pivots."""
    levels: list[EliminationLevel] = []
    while matrix.shape[0] > _MAX_DIRECT_SIZE:
        size, diagonal = matrix.shape[0], matrix.diagonal()
        fill = np.diff(matrix.indptr) * np.bincount(matrix.indices, minlength=size)
        candidates = np.flatnonzero((fill <= 1.5 * np.quantile(fill, 0.1)) & (diagonal != 0))
        order = candidates[np.argsort(fill[candidates], kind="stable")]
        is_eliminated = _select_independent_set(
            matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), order
        )
        fraction, relative_fill = is_eliminated.mean(), fill[is_eliminated].sum() / matrix.nnz
        if (
            fraction < 0.02
            or relative_fill > 300 * fraction**0.5
            or (fraction < 0.2 and relative_fill > 2)
        ):
            break
        remaining_rows = matrix[~is_eliminated]
        level = EliminationLevel(
            is_eliminated,
            diagonal[is_eliminated],
            matrix[is_eliminated][:, ~is_eliminated],
            remaining_rows[:, is_eliminated],
        )
        matrix = remaining_rows[:, ~is_eliminated] - level.lower @ (
            sparse.diags_array(1 / level.pivots) @ level.upper
        )
        levels.append(level)
    return levels, matrix


def factor_sparse(matrix: sparse.csr_array) -> LinearSolver:
    """Factor `matrix` with diagonal pivots. Solutions are NaN if it is singular."""
    levels, complement = eliminate_variables(matrix)
    solve_complement = _SchurComplementSolver(complement)

    def solve_system(rhs: Floats) -> Floats:
        solution, residual = np.zeros(len(rhs)), rhs
        # Iterative refinement recovers the precision lost to small pivots.
        for _ in range(4):
            solution = solution + _substitute_levels(levels, solve_complement, residual)
            previous_residual, residual = residual, rhs - matrix @ solution
            if (
                not 1e-11 * np.abs(rhs).max()
                < np.abs(residual).max()
                < np.abs(previous_residual).max() / 2
            ):
                break
        return solution

    return solve_system


def factor_dense(matrix: Floats) -> LinearSolver:
    """Factor `matrix` in place. Solutions are not finite if it is singular."""
    factors, permutation, _ = dgetrf(matrix.T, overwrite_a=True)
    return lambda rhs: dgetrs(factors, permutation, rhs, trans=1)[0]


def _substitute_levels(
    levels: list[EliminationLevel], solve_complement: LinearSolver, rhs: Floats
) -> Floats:
    if not levels:
        return solve_complement(rhs)
    (is_eliminated, pivots, upper, lower), *remaining_levels = levels
    solution = np.empty(len(rhs))
    solution[~is_eliminated] = remaining_solution = _substitute_levels(
        remaining_levels,
        solve_complement,
        rhs[~is_eliminated] - lower @ (rhs[is_eliminated] / pivots),
    )
    solution[is_eliminated] = (rhs[is_eliminated] - upper @ remaining_solution) / pivots
    return solution


class _SchurComplementSolver:
    """Tries GMRES first on a large matrix, because a random sparsity pattern causes fill-in."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self._matrix = matrix
        self._solve_directly: LinearSolver | None = None

    def __call__(self, rhs: Floats) -> Floats:
        if self._solve_directly is None and len(rhs) > _MAX_DIRECT_SIZE:
            diagonal = self._matrix.diagonal()
            solution, residual = np.zeros(len(rhs)), rhs
            while True:
                correction, fraction = solve_gmres(
                    lambda v: self._matrix @ (v / diagonal), residual, 20, 1
                )
                solution += correction / diagonal
                residual = rhs - self._matrix @ solution
                if np.linalg.norm(residual) <= 1e-12 * np.linalg.norm(rhs):
                    return solution
                if not fraction < 0.05:
                    break
        self._solve_directly = self._solve_directly or _factor_complement(self._matrix)
        return self._solve_directly(rhs)


def solve_gmres(
    multiply_vector: Callable[[Floats], Floats],
    rhs: Floats,
    restart_length: int,
    max_restarts: int,
    relative_tolerance: float = 1e-12,
) -> tuple[Floats, float]:
    """Return the GMRES solution and its residual norm relative to the norm of `rhs`."""
    operator = LinearOperator((len(rhs), len(rhs)), multiply_vector, dtype=np.float64)
    solution, _ = gmres(
        operator, rhs, rtol=relative_tolerance, restart=restart_length, maxiter=max_restarts
    )
    return solution, float(
        np.linalg.norm(multiply_vector(solution) - rhs) / (np.linalg.norm(rhs) or 1.0)
    )


def _factor_complement(matrix: sparse.csr_array) -> LinearSolver:
    size = matrix.shape[0]
    if size == 0:
        return np.copy
    is_dense = matrix.nnz > size**2 / (30 if size < 5000 else 10)
    if size <= _MAX_DENSE_SIZE or (
        is_dense and (size <= _MAX_DIRECT_SIZE or not _is_clustered(matrix))
    ):
        return factor_dense(matrix.toarray())
    factors = factor_on_diagonal(matrix)
    return lambda rhs: np.full(size, np.nan) if factors is None else factors.solve(rhs, "T")


def _is_clustered(matrix: sparse.csr_array) -> bool:
    """Return True if most rows reach few variables in two steps, which implies little fill-in."""
    size = matrix.shape[0]
    neighbors = (matrix[[row]].indices for row in np.random.default_rng(0).choice(size, 9))
    neighbor_counts = [
        np.count_nonzero(np.bincount(matrix[indices].indices)) for indices in neighbors
    ]
    return bool(np.median(neighbor_counts) < size / 2)


def factor_on_diagonal(matrix: sparse.csr_array) -> Any:
    """Return SuperLU's factors of the transpose, with diagonal pivots, or None if singular."""
    try:
        return splu(
            matrix.T,
            permc_spec="MMD_AT_PLUS_A",
            diag_pivot_thresh=0.0,
            relax=1,
            panel_size=4,
            options={"SymmetricMode": True},
        )
    except RuntimeError:
        return None


@kernel()
def _select_independent_set(row_offsets: Ints, columns: Ints, order: Ints) -> Bools:
    """Greedily select variables, in `order`, such that no matrix entry couples two of them."""
    is_selected = np.zeros(len(row_offsets) - 1, np.bool_)
    is_blocked = np.zeros(len(row_offsets) - 1, np.bool_)
    for row in order:
        for entry in range(row_offsets[row], row_offsets[row + 1]):
            is_blocked[row] |= is_selected[columns[entry]]
        if not is_blocked[row]:
            is_selected[row] = True
            for entry in range(row_offsets[row], row_offsets[row + 1]):
                is_blocked[columns[entry]] = True
    return is_selected

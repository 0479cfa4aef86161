"""Tests whether a matrix's symmetric part is positive semidefinite on a set's tangent space.

Rows are equilibrated first, so the tolerance of each is proportional to its own rounding error.
"""

import warnings
from bisect import bisect_left
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import eigh
from scipy.linalg.lapack import dpotrf
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import LinearOperator, lobpcg

from omo_agents._support.arrays import Floats
from omo_agents.equilibrium.elimination import (
    eliminate_variables,
    factor_on_diagonal,
    factor_sparse,
)
from omo_agents.equilibrium.jacobians import multiply_absolute
from omo_agents.games.matrix import FactoredMatrix
from omo_agents.sets.base import StrategySet
from omo_agents.sets.operators import DiagonalPlusLowRank, SymmetricOperator

ROUNDING = 1e-13
MAX_DENSE_SIZE = 1500
#: An inertia count without row pivoting needs a larger tolerance than Cholesky factorization.
_PIVOT_ROUNDING = 1e-9
_MAX_FACTORIZATION_FLOPS = 5e10


class Eigenpair(NamedTuple):
    """The minimum of d·Md found over scaled unit tangent directions d, and its minimizer."""

    value: float
    direction: Floats


class QuadraticForm:
    """The quadratic form d·Md, for directions d in the tangent space of `space`."""

    def __init__(self, matrix: Floats | FactoredMatrix, space: StrategySet) -> None:
        self._matrix, self._space = matrix, space
        self._projector: SymmetricOperator = space.build_tangent_projector(np.ones(space.dimension))
        ones = np.ones(space.dimension)
        sums = multiply_absolute(matrix, ones) + multiply_absolute(matrix, ones, transposed=True)
        row_norms = space.equalize_weights(sums)
        self._scale = np.where(row_norms > 0, row_norms, 1.0) ** -0.5

    def is_semidefinite(self) -> bool:
        """Return True if proved, and False if indefinite or too large to decide."""
        matrix, projector = self._matrix, self._projector
        if isinstance(matrix, FactoredMatrix):
            diagonal = (
                projector.diagonal
                if isinstance(projector, DiagonalPlusLowRank) and projector.left is None
                else 1.0
            )
            sparse_part, positive_factor, negative_factor = split_symmetric_part(
                scale_symmetrically(matrix, self._scale * diagonal)
            )
            if not negative_factor.shape[1] and _is_diagonally_dominant(sparse_part):
                return True
            if matrix.size > MAX_DENSE_SIZE:
                if _has_no_negative_pivot(sparse_part, positive_factor, negative_factor):
                    return True
                if not isinstance(projector, DiagonalPlusLowRank) or projector.left is None:
                    return False
                return _has_no_negative_pivot(
                    *split_symmetric_part(
                        restrict_to_tangent_space(
                            scale_symmetrically(matrix, self._scale), projector
                        )
                    )
                )
        form = self._build_dense_form(self._scale)
        form.flat[:: len(form) + 1] += ROUNDING
        return bool(dpotrf(form.T, overwrite_a=True, clean=False)[1] == 0)

    def compute_modulus(self) -> float | None:
        """Return the minimum eigenvalue on the tangent space, or None for a large matrix."""
        constraint_count = self._space.dimension - int(self._space.affine_dimension.sum())
        if self._space.dimension > MAX_DENSE_SIZE or constraint_count == self._space.dimension:
            return None
        values = np.linalg.eigvalsh(self._build_dense_form(np.ones(self._space.dimension)))
        # Each normal direction contributes a spurious zero eigenvalue.
        min_eigenvalue = float(values[np.argsort(np.abs(values))[constraint_count:]].min())
        return 0.0 if abs(min_eigenvalue) <= ROUNDING * self._scale.max() ** -2 else min_eigenvalue

    def find_min_eigenpair(self, max_iterations: int = 300) -> Eigenpair:
        """Return the minimum eigenpair: exact for a small matrix, otherwise from LOBPCG."""
        size = self._space.dimension
        if isinstance(self._matrix, np.ndarray) or size <= MAX_DENSE_SIZE // 5:
            values, vectors = eigh(self._build_dense_form(self._scale), subset_by_index=(0, 0))
        else:
            matrix, projector, scale = self._matrix, self._projector.multiply_vector, self._scale

            def multiply_vector(column: Floats) -> Floats:
                direction = scale * projector(column.ravel())
                return projector(scale * (matrix @ direction + matrix.T @ direction))

            form = LinearOperator((size, size), multiply_vector, dtype=np.float64)
            vector = np.random.default_rng(0).normal(size=(size, 1))
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                values, vectors = lobpcg(
                    form, vector, largest=False, maxiter=max_iterations, tol=1e-9
                )
        return Eigenpair(
            float(values[0]), self._scale * self._projector.multiply_vector(vectors[:, 0])
        )

    def find_negative_curvature(self) -> Floats | None:
        """Return a direction of negative curvature too small for LOBPCG, by inverse iteration."""
        matrix, projector = self._matrix, self._projector
        if not isinstance(matrix, FactoredMatrix) or not isinstance(projector, DiagonalPlusLowRank):
            return None
        components = split_symmetric_part(
            restrict_to_tangent_space(scale_symmetrically(matrix, self._scale), projector)
        )
        shifts = _PIVOT_ROUNDING * 3.0 ** np.arange(20)
        shift_index = bisect_left(
            shifts, True, key=lambda shift: _has_no_negative_pivot(*components, shift)
        )
        if shift_index == len(shifts):
            return None
        # The smallest shift that makes the form definite isolates the minimum eigenvalue.
        system = _build_bordered_matrix(*components, shifts[shift_index])
        solve_system = factor_sparse(system)
        vector: Floats = np.random.default_rng(0).normal(size=matrix.size)
        for _ in range(40):
            vector = solve_system(np.pad(vector, (0, system.shape[0] - matrix.size)))[: matrix.size]
            vector /= np.abs(vector).max()
        return self._scale * projector.multiply_vector(vector)

    def _build_dense_form(self, scale: Floats) -> Floats:
        matrix, projector = self._matrix, self._projector
        dense_matrix = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
        if isinstance(projector, DiagonalPlusLowRank):
            scale = scale * (projector.diagonal if projector.left is None else 1.0)
        form: Floats = (dense_matrix + dense_matrix.T) * (scale[:, None] * (scale / 2))
        for _ in range(2):
            if not isinstance(projector, DiagonalPlusLowRank):
                form = np.array([projector.multiply_vector(row) for row in form]).T
            elif projector.left is not None:
                form = (
                    projector.diagonal[:, None] * form + projector.left @ (projector.right @ form)
                ).T
        return np.asarray(form)


def scale_symmetrically(matrix: FactoredMatrix, scale: Floats) -> FactoredMatrix:
    scaling = sparse.diags_array(scale)
    return FactoredMatrix(
        scaling @ matrix.sparse_part @ scaling, scaling @ matrix.left, matrix.right @ scaling
    )


def restrict_to_tangent_space(
    matrix: FactoredMatrix, projector: DiagonalPlusLowRank
) -> FactoredMatrix:
    """Return ΠMΠ in factored form, for M = `matrix` and Π = `projector`."""
    factored = FactoredMatrix(
        sparse.diags_array(projector.diagonal), projector.left, projector.right
    )
    return _multiply_factored(factored, _multiply_factored(matrix, factored))


def _multiply_factored(a: FactoredMatrix, b: FactoredMatrix) -> FactoredMatrix:
    left = sparse.hstack([a.left, a.sparse_part @ b.left + a.left @ (a.right @ b.left)])
    return FactoredMatrix(
        a.sparse_part @ b.sparse_part, left, sparse.vstack([a.right @ b.sparse_part, b.right])
    )


def split_symmetric_part(matrix: FactoredMatrix) -> tuple[Any, Any, Any]:
    """Return sparse D, U and V for which the symmetric part is D + UUᵀ − VVᵀ."""
    sparse_part, left, right = matrix.sparse_part, matrix.left, matrix.right
    # A multiplier's low-rank row must cancel against its skew counterpart in `sparse_part`.
    is_unreferenced = np.bincount(right.indices, minlength=matrix.size) == 0
    unreferenced_rows = sparse.diags_array(1.0 * is_unreferenced) @ left
    if np.diff(right.indptr)[unreferenced_rows.indices].sum() <= 4 * (sparse_part.nnz + right.nnz):
        sparse_part, left = sparse_part + unreferenced_rows @ right, left - unreferenced_rows
    column_norms = [np.sqrt(side.power(2).sum(axis=0)) for side in (left, right.T)]
    is_used = (column_norms[0] > 0) & (column_norms[1] > 0)
    balance = np.sqrt(column_norms[1][is_used] / column_norms[0][is_used])
    left_half = left[:, is_used] @ sparse.diags_array(balance / 2)
    right_half = right[is_used].T @ sparse.diags_array(0.5 / balance)
    positive_factor, negative_factor = left_half + right_half, left_half - right_half
    is_asymmetric = negative_factor.power(2).sum(axis=0) > 1e-26 * positive_factor.power(2).sum(
        axis=0
    )
    return (sparse_part + sparse_part.T) / 2, positive_factor, negative_factor[:, is_asymmetric]


def _is_diagonally_dominant(matrix: Any) -> bool:
    """Apply Gershgorin's test, with row weights from the power method."""
    diagonal = matrix.diagonal()
    off_diagonal = abs(matrix - sparse.diags_array(diagonal))
    diagonal, weights = diagonal + ROUNDING, np.ones(len(diagonal))
    if diagonal.min() <= 0:
        return False
    for _ in range(50):
        row_ratios = off_diagonal @ weights / diagonal
        if np.all(row_ratios <= weights):
            return True
        weights = weights + row_ratios
        weights = np.maximum(weights / weights.max(), 1e-200)
    return False


def _build_bordered_matrix(
    sparse_part: Any, positive_factor: Any, negative_factor: Any, shift: float
) -> sparse.csr_array:
    """Return a sparse matrix whose Schur complement is D + shift·I + UUᵀ − VVᵀ."""
    border = sparse.hstack([positive_factor, negative_factor])
    signs = np.repeat([-1.0, 1.0], [positive_factor.shape[1], negative_factor.shape[1]])
    shifted = sparse_part + shift * sparse.eye_array(sparse_part.shape[0])
    return sparse.csr_array(
        sparse.block_array([[shifted, border], [border.T, sparse.diags_array(signs)]])
    )


def _has_no_negative_pivot(
    sparse_part: Any, positive_factor: Any, negative_factor: Any, shift: float = _PIVOT_ROUNDING
) -> bool:
    """Apply Sylvester's law of inertia to the matrix bordered by its low-rank factors."""
    levels, complement = eliminate_variables(
        _build_bordered_matrix(sparse_part, positive_factor, negative_factor, shift)
    )
    pivots = [level.pivots for level in levels]
    if complement.shape[0]:
        factors = (
            factor_on_diagonal(complement)
            if _estimate_factorization_flops(complement) <= _MAX_FACTORIZATION_FLOPS
            else None
        )
        if factors is None or not np.array_equal(factors.perm_r, factors.perm_c):
            return False
        pivots.append(factors.U.diagonal())
    all_pivots = np.concatenate(pivots)
    is_stable = np.abs(all_pivots).min() >= _PIVOT_ROUNDING / 2
    return bool(is_stable and np.sum(all_pivots < 0) == positive_factor.shape[1])


def _estimate_factorization_flops(matrix: Any) -> float:
    """Return the cost of a banded factorization, which a fill-reducing one seldom exceeds."""
    permuted_index = np.argsort(reverse_cuthill_mckee(matrix, symmetric_mode=True))
    entries, first_column = matrix.tocoo(), permuted_index.copy()
    np.minimum.at(first_column, entries.row, permuted_index[entries.col])
    return float(np.sum((permuted_index - first_column) ** 2.0))

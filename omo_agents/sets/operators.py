"""Symmetric linear operators, in which sets express the derivatives of their projections."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from omo_agents._support.arrays import Floats, Ints

_MAX_DENSE_SIZE = 400


class DiagonalPlusLowRank(NamedTuple):
    """The matrix diag(diagonal) + left @ right. The factors are sparse, or both None."""

    diagonal: Floats
    left: Any = None
    right: Any = None

    def multiply_vector(self, vector: Floats) -> Floats:
        product = self.diagonal * vector
        return product if self.left is None else product + self.left @ (self.right @ vector)


class MatrixFreeOperator(NamedTuple):
    """A matrix that is too large to store, given by its products with vectors."""

    multiply_vector: Callable[[Floats], Floats]


type SymmetricOperator = DiagonalPlusLowRank | MatrixFreeOperator


def build_operator(multiply_vector: Callable[[Floats], Floats], size: int) -> SymmetricOperator:
    """Return the operator with the product `multiply_vector`, stored explicitly if it is small."""
    if size > _MAX_DENSE_SIZE:
        return MatrixFreeOperator(multiply_vector)
    return _from_dense(np.array([multiply_vector(unit) for unit in np.eye(size)]))


def build_block_rank_one(
    diagonal: Floats, vector: Floats, weights: Floats, block_offsets: Ints
) -> SymmetricOperator:
    """Return diag(`diagonal`) plus weight·v·vᵀ for each block v of `vector`."""
    indices = np.arange(len(vector) + 1)
    blocks = np.repeat(np.arange(len(weights)), np.diff(block_offsets))
    left = scipy.sparse.csr_array((vector * weights[blocks], blocks, indices))
    right = scipy.sparse.csr_array((vector, indices[:-1], block_offsets))
    return DiagonalPlusLowRank(diagonal, left, right)


def build_block_diagonal(
    operators: Sequence[SymmetricOperator], slices: Sequence[slice | Ints]
) -> SymmetricOperator:
    """Return the operator that applies each of `operators` to its consecutive entry of `slices`."""
    blocks = [each for each in operators if isinstance(each, DiagonalPlusLowRank)]
    if len(blocks) < len(operators):
        pairs = list(zip(operators, slices, strict=True))
        return MatrixFreeOperator(
            lambda vector: np.concatenate([each.multiply_vector(vector[s]) for each, s in pairs])
        )
    diagonal = np.concatenate([block.diagonal for block in blocks])
    if all(block.left is None for block in blocks):
        return DiagonalPlusLowRank(diagonal)
    lefts = [np.zeros((len(b.diagonal), 0)) if b.left is None else b.left for b in blocks]
    rights = [np.zeros((0, len(b.diagonal))) if b.left is None else b.right for b in blocks]
    left, right = (scipy.sparse.csr_array(scipy.sparse.block_diag(f)) for f in (lefts, rights))
    return DiagonalPlusLowRank(diagonal, left, right)


def estimate_projection_jacobian(
    project: Callable[[Floats], Floats], z: Floats, x: Floats
) -> SymmetricOperator:
    """Return the Jacobian of `project` at `z`, whose image is `x`, by finite differences."""
    step = 1e-7 * (max(np.abs(z).max(), np.abs(x).max()) or 1.0)

    def multiply_vector(vector: Floats) -> Floats:
        step_length = step / (np.abs(vector).max() or 1.0)
        return np.asarray((project(z + step_length * vector) - x) / step_length)

    operator = build_operator(multiply_vector, len(z))
    if isinstance(operator, MatrixFreeOperator):
        return operator
    # Differences across a corner mix two faces. A projection's eigenvalues lie in [0, 1].
    values, basis = np.linalg.eigh((operator.left + operator.left.T).toarray() / 2)
    values = np.where(values < 1e-7, 0.0, np.where(values > 1 - 1e-7, 1.0, values))
    return _from_dense((basis * values) @ basis.T)


def _from_dense(matrix: Floats) -> SymmetricOperator:
    identity = scipy.sparse.eye_array(len(matrix), format="csr")
    return DiagonalPlusLowRank(np.zeros(len(matrix)), scipy.sparse.csr_array(matrix), identity)

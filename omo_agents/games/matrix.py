"""Square matrices stored as sparse plus low rank, so that a sum of variables costs one pass."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy import sparse

from omo_agents._support.arrays import Floats, Ints, check_real
from omo_agents._support.errors import InputError
from omo_agents.jit import kernel

type MatrixLike = Any  # nested lists, a NumPy array or a SciPy sparse matrix
type Rows = tuple[Ints, Ints, Floats]

#: The keys of `to_arrays`, which are stored in checkpoints.
_STORED_KEYS = ("direct", "left", "right")
_MIN_RUN_LENGTH = 12
# Up to this size, dense arithmetic is far cheaper than constructing SciPy's sparse arrays.
MAX_DENSE_SIZE = 128


def as_sparse(name: str, value: MatrixLike) -> sparse.csr_array:
    check_real(name, value)
    try:
        matrix = sparse.csr_array(value if sparse.issparse(value) else np.array(value, dtype=float))
    except TypeError, ValueError:
        raise InputError(
            f"{name} must be a table of numbers with equally long rows, got {value!r:.60}"
        ) from None
    if matrix.ndim != 2:
        raise InputError(f"{name} must have rows and columns, got shape {matrix.shape}")
    if not np.isfinite(matrix.data).all():
        raise InputError(f"{name} must be finite, but it contains NaN or infinity")
    return matrix.astype(np.float64)


def as_small_array(value: MatrixLike) -> Floats | None:
    """Return a copy of `value` if it is a small, finite, two-dimensional array of real numbers."""
    try:
        array = np.asarray(value) if isinstance(value, np.ndarray | list) else np.empty(0)
    except ValueError:
        return None
    is_table = array.ndim == 2 and array.dtype.kind in "fiu" and array.size
    if not is_table or max(array.shape) > MAX_DENSE_SIZE:
        return None
    array = array.astype(np.float64, order="C")
    return array if math.isfinite(np.vdot(array, array)) else None


class FactoredMatrix:
    """The square matrix `sparse_part + left @ right`, whose three parts are stored as CSR.

    Args:
        sparse_part: An n × n matrix, dense or sparse.
        left: An n × k matrix. The default has k = 0.
        right: A k × n matrix. The default is the transpose of `left`.

    Raises:
        InputError: If a part is not finite, or the shapes do not match.

    >>> total = np.ones((1, 3))
    >>> FactoredMatrix(np.eye(3), total.T, total) @ np.array([1.0, 2.0, 3.0])
    array([7., 8., 9.])
    """

    def __init__(self, sparse_part: MatrixLike, left: MatrixLike = None, right: MatrixLike = None):
        dense = as_small_array(sparse_part) if left is None and right is None else None
        if dense is not None and dense.shape[0] == dense.shape[1]:
            # The three parts are built on first use.
            self.dense, self.size, self.rank = dense, len(dense), 0
            return
        self.sparse_part = as_sparse("matrix", sparse_part)
        self.size = int(self.sparse_part.shape[0])
        if self.sparse_part.shape != (self.size, self.size):
            raise InputError(f"matrix must be square, got shape {self.sparse_part.shape}")
        if left is not None:
            self.left = as_sparse("left", left)
        if right is not None:
            self.right = as_sparse("right", right)
        self.rank = int(self.right.shape[0])
        if (self.left.shape, self.right.shape) != ((self.size, self.rank), (self.rank, self.size)):
            raise InputError(
                f"left and right must be {self.size} × k and k × {self.size}, "
                f"got {self.left.shape} and {self.right.shape}"
            )

    @cached_property
    def sparse_part(self) -> sparse.csr_array:
        """The n × n term."""
        return sparse.csr_array(self.dense)

    @cached_property
    def left(self) -> sparse.csr_array:
        """The n × k factor."""
        return sparse.csr_array((self.size, 0))

    @cached_property
    def right(self) -> sparse.csr_array:
        """The k × n factor."""
        return self.left.T.tocsr()

    @cached_property
    def dense(self) -> Floats | None:
        """The matrix as an array that must not be modified, or None if it is large."""
        return self.toarray() if self.size <= MAX_DENSE_SIZE else None

    @property
    def _is_small_and_unfactored(self) -> bool:
        return self.rank == 0 and self.size <= MAX_DENSE_SIZE

    @cached_property
    def rows(self) -> Rows:
        """The rows of `right`, then of [sparse_part, left], in the layout of `multiply_vector`."""
        if self._is_small_and_unfactored:
            return _compress_rows(cast(Floats, self.dense))
        parts = (self.right, sparse.hstack([self.sparse_part, self.left], format="csr"))
        return _reorder_row_entries(
            np.concatenate([parts[0].indptr[:-1], parts[1].indptr + parts[0].nnz], dtype=np.int64),
            np.concatenate([part.indices for part in parts]).astype(np.uint32),
            np.concatenate([part.data for part in parts]),
        )

    @cached_property
    def _zeros(self) -> Floats:
        return np.zeros(self.size)

    def __matmul__(self, x: Floats) -> Floats:
        x = np.asarray(x, dtype=np.float64)
        if x.shape != (self.size,):
            raise InputError(f"x must have shape ({self.size},), got shape {x.shape}")
        return multiply_vector(*self.rows, x, self._zeros)

    @cached_property
    def T(self) -> FactoredMatrix:
        """The transpose."""
        if self._is_small_and_unfactored:
            return FactoredMatrix(self.toarray().T)
        return FactoredMatrix(self.sparse_part.T, self.right.T, self.left.T)

    @cached_property
    def symmetric_part(self) -> FactoredMatrix:
        """(M + Mᵀ) / 2."""
        return sum_weighted_matrices([self, self.T], [0.5, 0.5])

    def multiply_skew_part(self, x: Floats) -> Floats:
        """Return (M − Mᵀ)·`x` / 2."""
        return (self @ x - self.T @ x) / 2

    def get_diagonal_blocks(self, block_sizes: Ints) -> FactoredMatrix:
        """Return the block-diagonal part for `block_sizes`, which games with this matrix share."""
        key = block_sizes.tobytes()
        if key not in self._diagonal_blocks:
            self._diagonal_blocks[key] = self.extract_diagonal_blocks(block_sizes)
        return self._diagonal_blocks[key]

    @cached_property
    def _diagonal_blocks(self) -> dict[bytes, FactoredMatrix]:
        return {}

    def extract_diagonal_blocks(self, block_sizes: Ints) -> FactoredMatrix:
        """Return the block-diagonal part, for blocks of `block_sizes`. Factors split by block."""
        block_index = np.repeat(np.arange(len(block_sizes)), block_sizes)
        if self._is_small_and_unfactored:
            return FactoredMatrix(self.toarray() * (block_index[:, None] == block_index))
        sparse_part, left, right = self.sparse_part.tocoo(), self.left.tocoo(), self.right.tocoo()
        is_diagonal = block_index[sparse_part.row] == block_index[sparse_part.col]
        factor_keys = np.concatenate(
            [
                block_index[left.row] * self.rank + left.col,
                block_index[right.col] * self.rank + right.row,
            ]
        )
        unique_keys, factor_index = np.unique(factor_keys, return_inverse=True)
        shape = (self.size, len(unique_keys))
        return FactoredMatrix(
            sparse.coo_array(
                (
                    sparse_part.data[is_diagonal],
                    (sparse_part.row[is_diagonal], sparse_part.col[is_diagonal]),
                ),
                sparse_part.shape,
            ),
            sparse.coo_array((left.data, (left.row, factor_index[: left.nnz])), shape),
            sparse.coo_array((right.data, (factor_index[left.nnz :], right.col)), shape[::-1]),
        )

    def tocsr(self) -> sparse.csr_array:
        """Return the matrix as one CSR array, which can have far more entries."""
        return self.sparse_part + self.left @ self.right

    def toarray(self) -> Floats:
        """Return the matrix as a dense array."""
        if (dense := vars(self).get("dense")) is not None:
            return np.array(dense)
        return np.asarray(self.sparse_part.toarray() + self.left.toarray() @ self.right.toarray())

    def to_arrays(self) -> dict[str, Any]:
        """Return the CSR arrays of the three parts, for a checkpoint."""
        return {
            name: [part.data, part.indices, part.indptr, np.array(part.shape)]
            for name, part in zip(
                _STORED_KEYS, (self.sparse_part, self.left, self.right), strict=True
            )
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> FactoredMatrix:
        """Return the matrix whose `to_arrays` returned `arrays`. Raises `ValueError` if invalid."""
        parts = [sparse.csr_array(tuple(arrays[k][:3]), tuple(arrays[k][3])) for k in _STORED_KEYS]
        for part in parts:
            part.check_format(full_check=True)  # Kernels do not check the column indices.
        return cls(*parts)


class _ScaledMatrix(FactoredMatrix):
    """`weight` times `base`. It is built on first use, so a running sum costs nothing."""

    def __init__(self, weight: float, base: FactoredMatrix) -> None:
        self.weight, self.base, self.size, self.rank = weight, base, base.size, base.rank

    @cached_property
    def sparse_part(self) -> sparse.csr_array:
        return self.weight * self.base.sparse_part

    @cached_property
    def left(self) -> sparse.csr_array:
        return self.weight * self.base.left

    @cached_property
    def right(self) -> sparse.csr_array:
        return self.base.right


def sum_weighted_matrices(
    matrices: Sequence[FactoredMatrix], weights: Sequence[float]
) -> FactoredMatrix:
    """Return Σ weight·matrix. Equal right factors are merged, which keeps the rank bounded."""
    if matrices[0].dense is not None:
        terms = [w * cast(Floats, m.dense) for m, w in zip(matrices, weights, strict=True)]
        return FactoredMatrix(sum(terms[1:], terms[0]))
    multiples = [(m.weight, m.base) if isinstance(m, _ScaledMatrix) else (1, m) for m in matrices]
    if all(base is multiples[0][1] for _, base in multiples):
        return _ScaledMatrix(float(np.dot(weights, [w for w, _ in multiples])), multiples[0][1])
    sparse_part = sum(weight * m.sparse_part for m, weight in zip(matrices, weights, strict=True))
    merged: dict[tuple[bytes, ...], tuple[sparse.csr_array, sparse.csr_array]] = {}
    for matrix, weight in zip(matrices, weights, strict=True):
        if matrix.rank:
            right = matrix.right
            key = (right.indptr.tobytes(), right.indices.tobytes(), right.data.tobytes())
            left = weight * matrix.left
            merged[key] = (merged[key][0] + left if key in merged else left, right)
    if not merged:
        return FactoredMatrix(sparse_part)
    lefts, rights = zip(*merged.values(), strict=True)
    total = FactoredMatrix(sparse_part, sparse.hstack(lefts), sparse.vstack(rights))
    return FactoredMatrix(total.tocsr()) if total.rank > 4 * total.size else total


@kernel()
def _compress_rows(matrix: Floats) -> Rows:
    """Return the nonzero entries of a dense matrix in the layout of `multiply_vector`."""
    offsets = np.zeros(len(matrix) + 1, np.int64)
    columns, values = np.empty(matrix.size, np.uint32), np.empty(matrix.size)
    count = 0
    for row in range(len(matrix)):
        for column in range(len(matrix)):
            columns[count], values[count] = column, matrix[row, column]
            count += matrix[row, column] != 0
        offsets[row + 1] = count
    return _reorder_row_entries(offsets, columns[:count], values[:count])


@kernel()
def _reorder_row_entries(offsets: Ints, columns: Ints, values: Floats) -> Rows:
    """Move each row's longest run of consecutive columns to the front, for SIMD loads.

    The result has two offsets for each row: that of its run, and that of its other entries.
    """
    split_offsets = np.empty(2 * len(offsets) - 1, np.int64)
    split_offsets[-1] = offsets[-1]
    for row in range(len(offsets) - 1):
        first = run_start = longest_start = offsets[row]
        length = 0
        for entry in range(first + 1, offsets[row + 1]):
            if columns[entry] != columns[entry - 1] + 1:
                run_start = entry
            elif entry - run_start >= max(length, _MIN_RUN_LENGTH - 1):
                longest_start, length = run_start, entry + 1 - run_start
        for target in range(first, first + length):
            source = target + longest_start - first
            columns[target], columns[source] = columns[source], columns[target]
            values[target], values[source] = values[source], values[target]
        split_offsets[2 * row], split_offsets[2 * row + 1] = first, first + length
    return split_offsets, columns, values


@kernel()
def multiply_vector(
    offsets: Ints, columns: Ints, values: Floats, x: Floats, offset: Floats
) -> Floats:
    """Return M·`x` + `offset`, where the first three arguments are `M.rows`."""
    size = len(offset)
    if len(x) != size:
        raise ValueError("the vector's length is not the game's dimension")
    rank = len(offsets) // 2 - size
    extended, result = np.empty(size + rank), np.empty(size)
    for i in range(size):
        extended[i] = x[i]
    for row in range(rank + size):
        run_start, run_end = offsets[2 * row], offsets[2 * row + 1]
        total = (
            dot_slices(values, run_start, extended, columns[run_start], run_end - run_start)
            if run_start < run_end
            else 0.0
        )
        for entry in range(np.uint64(run_end), np.uint64(offsets[2 * row + 2])):
            total += values[entry] * extended[columns[entry]]
        if row < rank:
            extended[size + row] = total
        else:
            result[row - rank] = total + offset[row - rank]
    return result


@kernel(_nrt=False, fastmath={"reassoc", "contract"})
def dot_slices(a: Floats, a_offset: int, b: Floats, b_offset: int, length: int) -> float:
    total = 0.0
    for i in range(length):
        total += a[np.uint64(a_offset + i)] * b[np.uint64(b_offset + i)]
    return total

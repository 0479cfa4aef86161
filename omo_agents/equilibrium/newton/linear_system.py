"""The linear system of a Newton step, solved without multiplying out a large matrix."""

import numpy as np
from scipy import sparse

from omo_agents._support.arrays import Bools, Floats, Ints
from omo_agents.equilibrium.elimination import (
    LinearSolver,
    factor_dense,
    factor_sparse,
    solve_gmres,
)
from omo_agents.equilibrium.jacobians import FiniteDifferenceJacobian, Jacobian
from omo_agents.games.matrix import FactoredMatrix
from omo_agents.jit import kernel
from omo_agents.sets.operators import DiagonalPlusLowRank, MatrixFreeOperator, SymmetricOperator


def factor_newton_system(
    jacobian: Jacobian,
    projection: SymmetricOperator,
    diagonal_scaling: Floats,
    proximal_weight: float,
) -> LinearSolver:
    """Return a solver of (I − G + (DJ + wI)G)·step = rhs.

    G is `projection`, J is `jacobian`, D is diag(`diagonal_scaling`) and w is `proximal_weight`.
    """

    def multiply_vector(step: Floats) -> Floats:
        projected_step = projection.multiply_vector(step)
        return (
            step
            - projected_step
            + diagonal_scaling * (jacobian @ projected_step)
            + proximal_weight * projected_step
        )

    if isinstance(jacobian, FiniteDifferenceJacobian) or isinstance(projection, MatrixFreeOperator):
        return lambda rhs: solve_gmres(multiply_vector, rhs, 60, 3, relative_tolerance=1e-6)[0]
    # A variable at an active bound has a unit column, so back substitution determines it.
    is_free = projection.diagonal > 0
    if projection.left is not None:
        is_free[projection.right.indices[projection.right.data != 0]] = True
    free_indices = is_free.nonzero()[0]
    if not len(free_indices):
        return np.copy
    if isinstance(jacobian, FactoredMatrix):
        solve_free = _factor_bordered_system(
            jacobian, projection, diagonal_scaling, proximal_weight, is_free
        )
    else:
        solve_free = factor_dense(
            _build_dense_system(
                jacobian, projection, diagonal_scaling, proximal_weight, free_indices
            )
        )

    def solve_system(rhs: Floats) -> Floats:
        free_step = np.zeros(len(rhs))
        free_step[free_indices] = free_values = solve_free(rhs[free_indices])
        step = rhs - diagonal_scaling * (jacobian @ projection.multiply_vector(free_step))
        step[free_indices] = free_values
        return step

    return solve_system


def _build_dense_system(
    jacobian: Floats,
    projection: DiagonalPlusLowRank,
    diagonal_scaling: Floats,
    proximal_weight: float,
    free_indices: Ints,
) -> Floats:
    scaled_jacobian = diagonal_scaling[free_indices, None] * jacobian.take(free_indices, 0).take(
        free_indices, 1
    )
    diagonal = projection.diagonal[free_indices]
    system = scaled_jacobian * diagonal
    system.ravel()[:: len(free_indices) + 1] += (1 - diagonal) + proximal_weight * diagonal
    if projection.left is not None:
        left = projection.left.toarray()[free_indices]
        system += (
            scaled_jacobian @ left + (proximal_weight - 1) * left
        ) @ projection.right.toarray()[:, free_indices]
    return system


def _factor_bordered_system(
    jacobian: FactoredMatrix,
    projection: DiagonalPlusLowRank,
    diagonal_scaling: Floats,
    proximal_weight: float,
    is_free: Bools,
) -> LinearSolver:
    """Factor the sparse part, bordered by one auxiliary variable for each low-rank term."""
    row_offsets, columns, values = _build_bordered_rows(*jacobian.rows, diagonal_scaling, is_free)
    size, free_count = len(row_offsets) - 1, int(is_free.sum())
    ones, diagonal = np.ones(size - free_count), projection.diagonal[is_free]
    entries = values * np.concatenate([diagonal, ones])[columns]
    entries[row_offsets[:-1]] += np.concatenate(
        [(1 - diagonal) + proximal_weight * diagonal, -ones]
    )
    system = sparse.csr_array((entries, columns, row_offsets), (size, size))
    if projection.left is not None:
        left, right = projection.left[is_free], projection.right[:, is_free]
        rank = left.shape[1]
        left.resize(size, rank)
        right.resize(rank, size)
        border = (
            sparse.csr_array((values, columns, row_offsets), (size, size)) @ left
            + (proximal_weight - 1) * left
        )
        blocks = [[system, border], [right, -sparse.eye_array(rank, format="csr")]]
        system = sparse.block_array(blocks, format="csr")
    solve_system, padding = factor_sparse(system), np.zeros(system.shape[0] - free_count)
    return lambda rhs: solve_system(np.concatenate([rhs, padding]))[:free_count]


@kernel()
def _build_bordered_rows(
    row_offsets: Ints, columns: Ints, values: Floats, diagonal_scaling: Floats, is_free: Bools
) -> tuple[Ints, Ints, Floats]:
    """Return [[D·sparse_part, D·left], [right, 0]] on the free variables, in CSR form.

    The input is a FactoredMatrix's `rows`. Each output row begins with its diagonal entry.
    """
    size, bordered_size = len(diagonal_scaling), len(row_offsets) // 2
    new_index, free_count = np.full(bordered_size, -1), 0
    for i in range(bordered_size):
        if i >= size or is_free[i]:
            new_index[i] = free_count
            free_count += 1
    new_offsets = np.zeros(free_count + 1, np.int32)
    new_columns, new_values = (
        np.empty(len(values) + free_count, np.int32),
        np.empty(len(values) + free_count),
    )
    entry_count = 0
    for i in range(bordered_size):
        if new_index[i] < 0:
            continue
        row, scale = (
            (i + bordered_size - size, diagonal_scaling[i]) if i < size else (i - size, 1.0)
        )
        diagonal_entry = entry_count
        new_columns[diagonal_entry], new_values[diagonal_entry] = new_index[i], 0.0
        entry_count += 1
        for entry in range(row_offsets[2 * row], row_offsets[2 * row + 2]):
            if columns[entry] == i:
                new_values[diagonal_entry] += scale * values[entry]
            elif new_index[columns[entry]] >= 0:
                new_columns[entry_count], new_values[entry_count] = (
                    new_index[columns[entry]],
                    scale * values[entry],
                )
                entry_count += 1
        new_offsets[new_index[i] + 1] = entry_count
    return new_offsets, new_columns[:entry_count], new_values[:entry_count]

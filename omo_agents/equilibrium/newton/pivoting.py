"""Block pivoting, for a small affine game on boxes.

At this size call overhead dominates a general Newton step, so the whole method is one kernel.
"""

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.jit import kernel

_MAX_ITERATIONS = 20
#: A pivot below this fraction of its row's norm indicates a numerically singular matrix.
_MIN_RELATIVE_PIVOT = 1e-7
_MIN_UNEXCHANGED_PIVOT = 1e-3


@kernel(fastmath={"reassoc", "contract"})
def solve_by_block_pivoting(
    matrix: Floats, offset: Floats, low: Floats, high: Floats, start: Floats
) -> Floats:
    """Fix an active set, solve for the free variables, and exchange all infeasible indices.

    Returns `start` if a reduced matrix is singular or the active set cycles.
    """
    size = len(start)
    x, system = start.copy(), np.empty((size, size + 1))
    is_free, free_indices, row_norms = (
        np.zeros(size, np.bool_),
        np.empty(size, np.int64),
        np.empty(size),
    )
    for iteration in range(_MAX_ITERATIONS):
        free_count, has_converged = 0, iteration > 0
        for i in range(size):
            cost = offset[i]
            for j in range(size):
                cost += matrix[i, j] * x[j]
            if is_free[i]:
                should_be_free = low[i] <= x[i] <= high[i]
            else:
                should_be_free = (x[i] > low[i] or cost < 0) and (x[i] < high[i] or cost > 0)
            has_converged &= should_be_free == is_free[i]
            is_free[i], free_indices[free_count] = should_be_free, i
            free_count += should_be_free
        if has_converged:
            return x
        for i in range(size):
            x[i] = 0.0 if is_free[i] else min(max(x[i], low[i]), high[i])
        for row in range(free_count):
            constant_term = offset[free_indices[row]]
            for j in range(size):
                constant_term += matrix[free_indices[row], j] * x[j]
            system[row, free_count], row_norms[row] = -constant_term, 0.0
            for column in range(free_count):
                system[row, column] = matrix[free_indices[row], free_indices[column]]
                row_norms[row] = max(row_norms[row], abs(system[row, column]))
        for k in range(free_count):
            # A strongly monotone matrix needs no row exchange, but a saddle-point matrix does.
            if not abs(system[k, k]) > _MIN_UNEXCHANGED_PIVOT * row_norms[k]:
                _exchange_rows(system, row_norms, k, free_count)
            if not abs(system[k, k]) > _MIN_RELATIVE_PIVOT * row_norms[k]:
                return start
            for row in range(k + 1, free_count):
                factor = system[row, k] / system[k, k]
                for column in range(k + 1, free_count + 1 if factor else 0):
                    system[row, column] -= factor * system[k, column]
        for k in range(free_count - 1, -1, -1):
            for column in range(k + 1, free_count):
                system[k, free_count] -= system[k, column] * x[free_indices[column]]
            x[free_indices[k]] = system[k, free_count] / system[k, k]
    return start


@kernel()
def _exchange_rows(system: Floats, row_norms: Floats, k: int, size: int) -> None:
    """Move the row with the largest relative entry in column `k` to position `k`."""
    best = k
    for row in range(k + 1, size):
        if abs(system[row, k]) * row_norms[best] > abs(system[best, k]) * row_norms[row]:
            best = row
    row_norms[k], row_norms[best] = row_norms[best], row_norms[k]
    for column in range(k, size + 1):
        system[k, column], system[best, column] = system[best, column], system[k, column]

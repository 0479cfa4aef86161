"""A small pool of affine games as dense arrays, whose regret takes microseconds to compute.

A batch needs thousands of comparators, and the general solver takes milliseconds for each.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np

from omo_agents._support.arrays import Bools, Floats
from omo_agents._support.threads import map_in_threads
from omo_agents.games.affine import AffineGame
from omo_agents.games.base import Game
from omo_agents.jit import kernel
from omo_agents.regret.moments import (
    BLOCK_DIAGONAL_ROW,
    CROSS_TERM_ROW,
    OFFSET_ITERATE_ROW,
    SKEW_ITERATE_ROW,
    SKEW_REFERENCE_ROW,
    compute_round_moments,
)
from omo_agents.regret.references import get_monotonicity, get_reference_solution
from omo_agents.regret.small_affine import (
    PivotingConstraints,
    PivotingSolver,
    solve_with_multipliers,
)
from omo_agents.regret.sums import RegretSums
from omo_agents.sets.base import StrategySet

_MAX_ENTRY_COUNT = 1_000_000
_REPLICAS_PER_TASK = 128

#: The symmetric parts, their diagonal blocks, the skew parts, the offsets, the moments of one
#: round that plays zero, and the reference points. Each has a leading axis over the pool.
type _PoolArrays = tuple[Floats, Floats, Floats, Floats, Floats, Floats]


class DenseTotals(NamedTuple):
    """Σ S_t, Σ β_t, the summed rows of `compute_moments`, and the mean of the o_t."""

    hessian: Floats
    offsets: Floats
    moments: Floats
    mean_reference: Floats


@lru_cache(maxsize=8)
def get_dense_pool(space: StrategySet, pool: tuple[Game, ...]) -> DensePool | None:
    """Return the dense form of the affine games `pool`, or None if it is too large."""
    games = cast(Sequence[AffineGame], pool)
    is_small = len(games) * space.dimension**2 <= _MAX_ENTRY_COUNT
    return DensePool(space, games) if is_small and games[0].matrix.dense is not None else None


class DensePool:
    """The matrices and reference points of `games`, whose strategy set is `space`."""

    def __init__(self, space: StrategySet, games: Sequence[AffineGame]) -> None:
        self.solver = PivotingSolver(space)
        self.is_monotone = all(get_monotonicity(game).monotone for game in games)
        players = space.spread(np.arange(float(space.player_count)))
        self.block_mask: Floats = 1.0 * (players[:, None] == players)
        solutions = [get_reference_solution(game) for game in games]
        self._has_equilibrium = np.array([solution.is_equilibrium for solution in solutions])
        references = np.array([solution.x for solution in solutions])
        matrices = np.array([game.matrix.dense for game in games])
        offsets, origin = np.array([game.offset for game in games]), np.zeros(space.dimension)
        moments = [
            compute_round_moments(matrix, offset, origin, reference, space.block_offsets)[0]
            for matrix, offset, reference in zip(matrices, offsets, references, strict=True)
        ]
        symmetric, skew = (matrices + matrices.mT) / 2, (matrices - matrices.mT) / 2
        blocks = symmetric * self.block_mask
        self._arrays = (symmetric, blocks, skew, offsets, np.array(moments), references)

    def sum_rounds(self, sums: RegretSums) -> DenseTotals:
        """Return the totals over all rounds in `sums`, pooled or not."""
        hessian, offsets, moments, mean_reference = _sum_pooled_rounds(
            self._arrays, sums.round_counts, sums.iterate_sums, sums.noise_sum
        )
        if isinstance(unpooled := sums.unpooled_game_sum, AffineGame):
            matrix = cast(Floats, unpooled.matrix.dense)
            hessian += (matrix + matrix.T) / 2
            offsets += unpooled.offset
            moments += sums.unpooled_sums
        return DenseTotals(hessian, offsets, moments, mean_reference)

    def evaluate_best_comparators(self, sums: RegretSums) -> tuple[Floats, Floats]:
        """Return each replica's moments, and its regret's quadratic at the "best" comparator.

        The value is NaN where pivoting fails.
        """
        constraints, arrays = (
            self.solver.constraints,
            (sums.round_counts, sums.iterate_sums, sums.noise_sum),
        )
        assert constraints is not None

        def evaluate_rows(first: int) -> tuple[Floats, Floats]:
            rows = (array[first : first + _REPLICAS_PER_TASK] for array in arrays)
            return _evaluate_best_comparators(
                self._arrays, self._has_equilibrium, constraints, *rows
            )

        results = map_in_threads(evaluate_rows, range(0, len(sums.noise_sum), _REPLICAS_PER_TASK))
        moments, values = map(np.concatenate, zip(*results, strict=True))
        return moments, values


@kernel(fastmath={"reassoc", "contract"})
def _sum_pooled_rounds(
    arrays: _PoolArrays, round_counts: Floats, iterate_sums: Floats, noise_sum: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    symmetric, blocks, skew, offsets, round_moments, references = arrays
    size = len(noise_sum)
    hessian, moments = np.zeros((size, size)), np.zeros((round_moments.shape[1], size))
    offset_sum, reference_sum = noise_sum.copy(), iterate_sums[-1].copy()
    for k in range(len(offsets)):
        count = round_counts[k]
        for i in range(size if count else 0):
            skew_product = block_product = 0.0
            for j in range(size):
                skew_product += skew[k, i, j] * iterate_sums[k, j]
                block_product += blocks[k, i, j] * iterate_sums[k, j]
            for j in range(size):
                hessian[i, j] += count * symmetric[k, i, j]
            for row in range(len(moments)):
                moments[row, i] += count * round_moments[k, row, i]
            moments[SKEW_ITERATE_ROW, i] += skew_product
            moments[BLOCK_DIAGONAL_ROW, i] += block_product
            moments[OFFSET_ITERATE_ROW, i] += offsets[k, i] * iterate_sums[k, i]
            skew_reference = round_moments[k, SKEW_REFERENCE_ROW, i]
            moments[CROSS_TERM_ROW, i] += skew_reference * iterate_sums[k, i]
            offset_sum[i] += count * offsets[k, i]
            reference_sum[i] += count * references[k, i]
    return hessian, offset_sum, moments, reference_sum / round_counts.sum()


@kernel()
def _evaluate_best_comparators(
    arrays: _PoolArrays,
    has_equilibrium: Bools,
    constraints: PivotingConstraints,
    round_counts: Floats,
    iterate_sums: Floats,
    noise_sums: Floats,
) -> tuple[Floats, Floats]:
    replica_count, size = noise_sums.shape
    all_moments = np.empty((replica_count, arrays[4].shape[1], size))
    values = np.zeros(replica_count)
    for replica in range(replica_count):
        counts, noise_sum = round_counts[replica], noise_sums[replica]
        hessian, offsets, moments, start = _sum_pooled_rounds(
            arrays, counts, iterate_sums[replica], noise_sum
        )
        game, count = counts.argmax(), counts.sum()
        # As in `find_comparator`, a constant game's comparator is its equilibrium.
        if counts[game] == count and not noise_sum.any() and has_equilibrium[game]:
            u, is_solved = arrays[5][game], True
        else:
            linear_term = offsets + moments[SKEW_REFERENCE_ROW]
            u, is_solved = solve_with_multipliers(
                hessian / count, linear_term / count, start, *constraints
            )
        for i in range(size):
            product = 0.0
            for j in range(size):
                product += hessian[i, j] * u[j]
            values[replica] += (product / 2 + offsets[i] + moments[SKEW_ITERATE_ROW, i]) * u[i]
            for row in range(len(moments)):
                all_moments[replica, row, i] = moments[row, i]
        values[replica] = values[replica] if is_solved else np.nan
    return all_moments, values

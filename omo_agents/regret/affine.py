"""Exact regret for affine maps F_t(x) = M_t x + β_t, in constant memory.

With S and K the symmetric and skew parts of M, and q_t(x) = ½xᵀM_t x + ⟨β_t, x⟩,

    I_t(a→b) = q_t(b) − q_t(a) + ⟨K_t a, b⟩,

so every regret is a quadratic in the comparator, whose coefficients are sums over the rounds.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, cast

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents._support.errors import NoSolutionError
from omo_agents.games.affine import AffineGame
from omo_agents.games.base import Game, Players
from omo_agents.games.matrix import FactoredMatrix, multiply_vector
from omo_agents.games.nature import RoundGame
from omo_agents.jit import kernel
from omo_agents.regret.accumulator import (
    Comparator,
    ComparatorKind,
    IndividualRegret,
    RegretAccumulator,
    RegretFunction,
    add_unpooled_game,
)
from omo_agents.regret.dense_pool import DenseTotals, get_dense_pool
from omo_agents.regret.moments import (
    BLOCK_DIAGONAL_ROW,
    CROSS_TERM_ROW,
    OFFSET_ITERATE_ROW,
    REFERENCE_VALUE_ROW,
    SKEW_ITERATE_ROW,
    SKEW_REFERENCE_ROW,
    compute_moments,
    compute_round_moments,
)
from omo_agents.regret.references import get_monotonicity, get_reference_solution, solve_best_effort
from omo_agents.regret.small_affine import PivotingSolver, is_semidefinite
from omo_agents.regret.sums import COST_INDEX, RegretSums
from omo_agents.sets.base import StrategySet
from omo_agents.sets.blocks import compute_block_inner


@kernel()
def _add_quadratic_terms(
    previous: Floats,
    row_offsets: Ints,
    columns: Ints,
    values: Floats,
    x: Floats,
    block_offsets: Ints,
) -> Floats:
    total = compute_block_inner(
        x, multiply_vector(row_offsets, columns, values, x, np.zeros(len(x))), block_offsets
    )
    for player in range(len(total)):
        total[player] += previous[player]
    return total


class AffineAccumulator(RegretAccumulator):
    checkpoint_fields = ("quadratic_term_sums",)

    def __init__(self, game: Game, pool: Sequence[Game]) -> None:
        super().__init__(game, pool)
        # Σ x_iᵀ M_ii x_i for each player i
        self.quadratic_term_sums: Floats = np.zeros(game.space.player_count)
        self._checked_matrix: FactoredMatrix | None = None

    def supports_game(self, game: Game) -> bool:
        return isinstance(game, AffineGame)

    @cached_property
    def _solver(self) -> PivotingSolver:
        return PivotingSolver(self.game.space)

    def solve_unpooled_game(self, sums: RegretSums, round_game: RoundGame) -> Floats | None:
        game = cast(AffineGame, round_game.game)
        matrix, start = game.matrix.dense, sums.unpooled_reference
        is_known = sums.first_nonmonotone_round or game.matrix is self._checked_matrix
        is_known = is_known or (matrix is not None and is_semidefinite(matrix))
        self._checked_matrix = game.matrix
        if not (is_known or get_monotonicity(game).monotone):
            sums.first_nonmonotone_round = sums.round_count + 1
        start = game.space.centre if start is None else start
        if matrix is None or round_game.nominal_game:
            return super().solve_unpooled_game(sums, round_game)
        if (x := self._solver.solve_game(matrix, game.offset, start)) is None:
            x = self._solver.solve_from_interior(matrix, game.offset)
        return super().solve_unpooled_game(sums, round_game) if x is None else x

    def record_round(self, sums: RegretSums, round_game: RoundGame, x: Floats) -> None:
        game: AffineGame = round_game.game  # type: ignore[assignment]
        if round_game.pool_index is None and (reference := sums.unpooled_reference) is not None:
            if game.matrix.dense is not None:
                self._record_dense_round(sums, game, x, reference)
                return
            add_unpooled_game(sums, game)
            sums.unpooled_sums = sums.unpooled_sums + compute_moments(game, 1, x, reference)
        self.quadratic_term_sums = _add_quadratic_terms(
            self.quadratic_term_sums, *game.diagonal_blocks.rows, x, game.space.block_offsets
        )

    def _record_dense_round(
        self, sums: RegretSums, game: AffineGame, x: Floats, reference: Floats
    ) -> None:
        matrix, offset = cast(Floats, game.matrix.dense), game.offset
        moments, terms = compute_round_moments(
            matrix, offset, x, reference, game.space.block_offsets
        )
        sums.unpooled_sums = sums.unpooled_sums + moments
        self.quadratic_term_sums = self.quadratic_term_sums + terms
        if isinstance(total := sums.unpooled_game_sum, AffineGame):
            matrix, offset = matrix + cast(Floats, total.matrix.dense), offset + total.offset
        sums.unpooled_game_sum = AffineGame(matrix, offset, game.players, game.name)

    def build_regret_function(self, sums: RegretSums) -> AffineRegretFunction:
        return AffineRegretFunction(self, sums)


def compute_replica_regrets(game: Game, pool: Sequence[Game], sums: RegretSums) -> Floats:
    """Return the joint regret of a batch's replicas, or NaN where pivoting does not apply.

    Each array of `sums` has a leading axis over the replicas, and all rounds are pooled.
    """
    dense_pool = get_dense_pool(game.space, tuple(pool))
    if dense_pool is None or not dense_pool.is_monotone or not dense_pool.solver.constraints:
        return np.full(len(sums.round_counts), np.nan)
    moments, values = dense_pool.evaluate_best_comparators(sums)
    return np.asarray(_sum_quadratics_at_iterates(sums, moments) - values)


def _sum_quadratics_at_iterates(sums: RegretSums, moments: Floats) -> Any:
    """Return Σ q_t(x_t), for one run or for each replica."""
    offset_terms = moments[..., OFFSET_ITERATE_ROW, :].sum(axis=-1) + sums.noise_dot_iterate_sum
    return (sums.scalar_sums[..., COST_INDEX] + offset_terms) / 2


class AffineRegretFunction(RegretFunction):
    """A small pool is summed and solved in kernels. Other games use the general solver."""

    def __init__(self, accumulator: AffineAccumulator, sums: RegretSums) -> None:
        super().__init__(accumulator.game, accumulator.pool, sums)
        self._accumulator = accumulator
        self._dense_pool = get_dense_pool(self.game.space, tuple(accumulator.pool))
        self._totals: DenseTotals | None = None
        if self._dense_pool:
            self._totals = self._dense_pool.sum_rounds(sums)
            self._moments, self._offsets = self._totals.moments, self._totals.offsets
        else:
            self._moments = self._sum_moments()
            self._offsets = sums.round_count * self._mean.offset + sums.noise_sum

    @cached_property
    def _mean(self) -> AffineGame:
        return cast(AffineGame, self.compute_mean_game())

    def _sum_moments(self) -> Floats:
        sums = self.sums
        moments = (
            compute_moments(
                cast(AffineGame, game),
                sums.round_counts[pool_index],
                sums.iterate_sums[pool_index],
                get_reference_solution(game).x,
            )
            for pool_index, game in self.pool_games.items()
        )
        return np.asarray(sum(moments, sums.unpooled_sums))

    @cached_property
    def _quadratic_at_iterates(self) -> float:
        return float(_sum_quadratics_at_iterates(self.sums, self._moments))

    @cached_property
    def _quadratic_at_references(self) -> float:
        """Σ q_t(o_t)."""
        return float(self._moments[REFERENCE_VALUE_ROW].sum()) + self.sums.noise_dot_reference_sum

    def _evaluate_quadratic(self, u: Floats, skew_row: int) -> float:
        totals, count = self._totals, self.sums.round_count
        product = totals.hessian @ u if totals else count * (self._mean.matrix @ u)
        return float((product / 2 + self._offsets + self._moments[skew_row]) @ u)

    def compute_regret(self, u: Floats) -> float:
        return self._quadratic_at_iterates - self._evaluate_quadratic(u, SKEW_ITERATE_ROW)

    def compute_loss(self, u: Floats) -> float:
        return self._evaluate_quadratic(u, SKEW_REFERENCE_ROW) - self._quadratic_at_references

    def compute_dynamic_regret(self) -> float:
        return (
            self._quadratic_at_iterates
            - self._quadratic_at_references
            + float(self._moments[CROSS_TERM_ROW].sum())
        )

    def _search_comparator(self, target: ComparatorKind) -> Comparator:
        skew_row = SKEW_REFERENCE_ROW if target == "best" else SKEW_ITERATE_ROW
        linear_term = self._offsets + self._moments[skew_row]
        # Regret depends on which minimizer of the loss is taken, but not on which worst case.
        if solution := self._minimize_by_pivoting(linear_term, accepts_any=target != "best"):
            return Comparator(solution[0], target, radius=solution[1])
        u, is_global, radius = self._minimize_quadratic(self._mean.matrix, linear_term)
        return Comparator(u, target, is_global, radius)

    def _minimize_by_pivoting(
        self, linear_term: Floats, accepts_any: bool, mask: Floats | None = None
    ) -> tuple[Floats, float | None] | None:
        """Return a minimizer for the dense Hessian times `mask`, and any active radius, or None."""
        pool, totals, count = self._dense_pool, self._totals, self.sums.round_count
        if pool is None or totals is None:
            return None
        hessian = (totals.hessian if mask is None else totals.hessian * mask) / count
        is_monotone = pool.is_monotone and not self.sums.first_nonmonotone_round
        if not (is_monotone or is_semidefinite(hessian)):
            return None
        solver, radius, linear_term = pool.solver, None, linear_term / count
        solve = solver.solve_game if accepts_any else solver.run_pivoting
        if (u := solve(hessian, linear_term, totals.mean_reference)) is None:
            if solver.is_unbounded_below(hessian, linear_term):
                radius = self.radius
                solver = PivotingSolver(self.game.space.truncate_to_radius(radius))
            u = solver.minimize_semidefinite(hessian, linear_term, totals.mean_reference)
        return None if u is None else (u, radius)

    def compute_individual_regret(self, cumulative_costs: Floats) -> IndividualRegret:
        linear_term = self.sums.gradient_sum - self._moments[BLOCK_DIAGONAL_ROW]
        pool, totals, is_global, radius = self._dense_pool, self._totals, True, None
        solution = self._minimize_by_pivoting(linear_term, True, pool.block_mask if pool else None)
        product: Floats
        if solution and pool and totals:
            u, radius = solution
            product = totals.hessian * pool.block_mask @ u
        else:
            blocks = self._mean.diagonal_blocks
            u, is_global, radius = self._minimize_quadratic(blocks, linear_term)
            product = self.sums.round_count * (blocks @ u)
        min_costs = self.game.space.inner(u, linear_term + product / 2)
        values = cumulative_costs - self._accumulator.quadratic_term_sums / 2 - min_costs
        return IndividualRegret(values, "exact" if is_global else "local", radius)

    def _minimize_quadratic(
        self, mean: FactoredMatrix, linear_term: Floats
    ) -> tuple[Floats, bool, float | None]:
        """Return argmin T·½uᵀ(mean)u + ⟨linear_term, u⟩, its globality, and any active radius."""
        curvature, rounds = mean.symmetric_part, self.sums.round_count

        def build_program(space: StrategySet) -> AffineGame:
            return AffineGame(curvature, linear_term / rounds, Players(self.game.names, space))

        space, radius = self.game.space, self.radius
        truncated_program = build_program(space.truncate_to_radius(radius))
        # If the minimizer is not unique, the solver stays near the mean reference point.
        solution = solve_best_effort(truncated_program, self._compute_mean_reference())
        if active_radius := self.get_active_radius(solution.x):
            with suppress(NoSolutionError):
                unbounded_solution = solve_best_effort(build_program(space), solution.x)
                solution, active_radius = (
                    (unbounded_solution, None)
                    if unbounded_solution.is_equilibrium
                    else (solution, radius)
                )
        is_convex = self._maps_are_monotone or get_monotonicity(truncated_program).monotone
        return solution.x, solution.is_equilibrium and is_convex, active_radius

    @property
    def _maps_are_monotone(self) -> bool:
        pooled = (get_monotonicity(game).monotone for game in self.pool_games.values())
        return not self.sums.first_nonmonotone_round and all(pooled)

    def _compute_mean_reference(self) -> Floats:
        counts = self.sums.round_counts
        pooled = sum(
            counts[pool_index] * get_reference_solution(game).x
            for pool_index, game in self.pool_games.items()
        )
        return np.asarray((pooled + self.sums.iterate_sums[-1]) / self.sums.round_count)

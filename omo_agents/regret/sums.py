"""The running sums from which every regret figure is computed."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.games.base import Game
from omo_agents.jit import kernel

COST_INDEX, _SQUARED_GRADIENT_INDEX, _SQUARED_DISPLACEMENT_INDEX = range(3)


@dataclass
class RegretSums:
    """Sums over the rounds so far, with g_t = F_t(x_t). Their size does not grow with the rounds.

    A round is *unpooled* if its game is not in nature's pool.
    """

    initial_point: Floats  # x₁
    round_counts: Floats  # the rounds of each pool game, then the unpooled rounds
    iterate_sums: Floats  # Σ x_t, in the same rows
    gradient_sum: Floats  # Σ g_t
    noise_sum: Floats  # Σ ξ_t, for F_t = game + ξ_t
    scalar_sums: Floats
    noise_dot_iterate_sum: float = 0.0  # Σ ⟨ξ_t, x_t⟩
    noise_dot_reference_sum: float = 0.0  # Σ ⟨ξ_t, o_t⟩
    potential_sum: float = 0.0  # Σ Φ_t(x_t), without additive noise
    unpooled_game_sum: Game | None = None  # the sum of the unpooled rounds' games
    unpooled_sums: Floats | float = 0.0  # the accumulator's sums over those rounds
    unpooled_games_converged: bool = True
    first_nonmonotone_round: int = 0  # among the unpooled rounds; 0 if there is none
    unpooled_reference: Floats | None = None  # o_t of the last unpooled round, if it was solved
    noise_product_sum: Floats | None = None  # Σ ξ_t·x_t by coordinate, if every round added to it

    @classmethod
    def create_empty(cls, initial_point: Floats, pool_size: int) -> Self:
        row_count, size = pool_size + 1, len(initial_point)
        round_counts, iterate_sums = np.zeros(row_count), np.zeros((row_count, size))
        return cls(
            initial_point.copy(),
            round_counts,
            iterate_sums,
            np.zeros(size),
            np.zeros(size),
            np.zeros(3),
        )

    def accumulate_round(self, pool_index: int, x: Floats, gradient: Floats) -> None:
        accumulate_round(
            pool_index,
            x,
            gradient,
            self.initial_point,
            self.round_counts,
            self.iterate_sums,
            self.gradient_sum,
            self.scalar_sums,
        )

    def copy_sums(self) -> Self:
        return replace(
            self,
            round_counts=self.round_counts.copy(),
            iterate_sums=self.iterate_sums.copy(),
            gradient_sum=self.gradient_sum.copy(),
            scalar_sums=self.scalar_sums.copy(),
        )

    @property
    def round_count(self) -> int:
        return int(self.round_counts.sum())

    @property
    def mean_iterate(self) -> Floats:
        return np.asarray(self.iterate_sums.sum(axis=0) / self.round_count)

    @property
    def cumulative_cost(self) -> float:
        """Σ ⟨g_t, x_t⟩."""
        return float(self.scalar_sums[COST_INDEX])

    @property
    def squared_gradient_sum(self) -> float:
        """Σ ‖g_t‖²."""
        return float(self.scalar_sums[_SQUARED_GRADIENT_INDEX])

    @property
    def max_displacement(self) -> float:
        """max ‖x_t − x₁‖."""
        return float(np.sqrt(self.scalar_sums[_SQUARED_DISPLACEMENT_INDEX]))

    def compute_linearized_regret(self, u: Floats) -> float:
        """Return Σ ⟨g_t, x_t − u⟩, an upper bound on regret when the maps are monotone."""
        return self.cumulative_cost - float(self.gradient_sum @ u)


@kernel(inline="always", _nrt=False, fastmath={"reassoc", "contract"})
def accumulate_round(
    pool_index: int,
    x: Floats,
    gradient: Floats,
    initial_point: Floats,
    round_counts: Floats,
    iterate_sums: Floats,
    gradient_sum: Floats,
    scalar_sums: Floats,
) -> None:
    cost = squared_norm = squared_distance = 0.0
    for i in range(len(x)):
        cost += gradient[i] * x[i]
        squared_norm += gradient[i] * gradient[i]
        squared_distance += (x[i] - initial_point[i]) ** 2
    for i in range(len(x)):
        iterate_sums[pool_index, i] += x[i]
    for i in range(len(x)):
        gradient_sum[i] += gradient[i]
    round_counts[pool_index] += 1
    scalar_sums[COST_INDEX] += cost
    scalar_sums[_SQUARED_GRADIENT_INDEX] += squared_norm
    scalar_sums[_SQUARED_DISPLACEMENT_INDEX] = max(
        scalar_sums[_SQUARED_DISPLACEMENT_INDEX], squared_distance
    )

"""Accumulates each round, and keeps snapshots at logarithmically spaced rounds."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents._support.errors import InputError
from omo_agents.games.aggregative import AggregativeGame
from omo_agents.games.base import Game
from omo_agents.games.nature import RoundGame
from omo_agents.regret.accumulator import RegretAccumulator
from omo_agents.regret.affine import AffineAccumulator
from omo_agents.regret.history import HistoryAccumulator
from omo_agents.regret.potential import PotentialAccumulator
from omo_agents.regret.references import get_reference_solution
from omo_agents.regret.sums import RegretSums


@dataclass(frozen=True)
class Snapshot:
    """The state of a run after one round.

    Attributes:
        sums: The sums up to and including that round.
        x: The round's play.
        error: Its residual or gap.
        pool_index: The index of the round's game in nature's pool, if it has one.
        game: The round's game otherwise.
        bound_terms: The three rows of the players' `Guarantee`, if all players have one.
    """

    sums: RegretSums
    x: Floats
    error: float
    pool_index: int | None
    game: Game | None
    bound_terms: Floats | None = None


class RegretTracker:
    """Accumulates the regret of one run.

    Args:
        game: The run's game.
        pool: The games that nature reuses.
        initial_point: The play of round 1.
        initial_game: The game of round 1.
    """

    def __init__(
        self, game: Game, pool: Sequence[Game], initial_point: Floats, initial_game: Game
    ) -> None:
        self.pool = pool
        self.sums = RegretSums.create_empty(initial_point, len(pool))
        self.cumulative_costs = np.zeros(game.space.player_count)  # Σ ⟨g_t, x_t⟩ for each player
        self.snapshots: list[Snapshot] = []
        kinds: list[Callable[..., RegretAccumulator]] = [AffineAccumulator, PotentialAccumulator]
        if initial_game not in pool and not isinstance(game, AggregativeGame):
            # The sum of such potentials has a term for each round, so it saves no memory.
            kinds.remove(PotentialAccumulator)
        kinds.append(HistoryAccumulator)
        accumulators = (kind(game, pool) for kind in kinds)
        self.accumulator: RegretAccumulator = next(
            a for a in accumulators if all(map(a.supports_game, [*pool, initial_game]))
        )

    def record_round(
        self, round_game: RoundGame, x: Floats, gradient: Floats, player_costs: Floats
    ) -> None:
        """Add a round with the play `x`, F_t(x) = `gradient`, and each player's ⟨g_t, x_t⟩."""
        sums, (game, pool_index, noise, nominal_game) = self.sums, round_game
        if pool_index is None:
            if not self.accumulator.supports_game(game):
                raise InputError(
                    f"nature's game for round {sums.round_count + 1} is not affine or has no "
                    "potential, unlike the earlier ones; list one such game in "
                    "FromFunction(games=[...])"
                )
            sums.unpooled_reference = self.accumulator.solve_unpooled_game(sums, round_game)
        if noise is not None:
            reference = sums.unpooled_reference
            if pool_index is not None or reference is None:
                reference = get_reference_solution(nominal_game or game).x
            if sums.noise_product_sum is not None:
                sums.noise_product_sum = sums.noise_product_sum + noise * x
            elif not sums.noise_sum.any():
                sums.noise_product_sum = noise * x
            sums.noise_sum = sums.noise_sum + noise
            sums.noise_dot_iterate_sum += float(noise @ x)
            sums.noise_dot_reference_sum += float(noise @ reference)
        sums.accumulate_round(len(self.pool) if pool_index is None else pool_index, x, gradient)
        self.cumulative_costs = self.cumulative_costs + player_costs
        self.accumulator.record_round(sums, round_game, x)

    def create_snapshot(
        self, round_game: RoundGame, x: Floats, error: float, bound_terms: Floats | None
    ) -> Snapshot:
        unpooled = round_game.game if round_game.pool_index is None else None
        return Snapshot(
            self.sums.copy_sums(), x.copy(), error, round_game.pool_index, unpooled, bound_terms
        )

    def copy_tracker(self) -> RegretTracker:
        """Return a copy that later rounds do not change."""
        tracker = copy(self)
        tracker.accumulator = self.accumulator.copy_accumulator()
        tracker.sums = self.sums.copy_sums()
        return tracker

    def get_next_snapshot_round(self, round_number: int) -> int:
        """Return the first round after `round_number` that has a snapshot."""
        return get_next_snapshot_round(round_number, self.sums.iterate_sums.size)


def get_snapshots_per_decade(sums_size: int) -> int:
    """Return 20, or 5 if the iterate sums of a snapshot have many entries."""
    return 20 if sums_size <= 50_000 else 5


def get_next_snapshot_round(round_number: int, sums_size: int) -> int:
    """Return the first round after `round_number` on the logarithmic grid for `sums_size`."""
    density = get_snapshots_per_decade(sums_size)
    step = math.floor(density * math.log10(round_number + 0.5)) + 1
    return max(round_number + 1, round(10 ** (step / density)))


def select_verdict_snapshots(snapshots: Sequence[Snapshot]) -> list[Snapshot]:
    """Return up to eight snapshots that span the last decade or more, ending with the last.

    They lie on the grid of five rounds in each decade, which every default schedule contains.
    """
    last_round = snapshots[-1].sums.round_count
    first_round = max(last_round / 26, min(last_round / 10, 100))
    grid = np.round(10 ** (np.arange(5 * np.log10(last_round)) / 5))
    grid = grid[(grid >= first_round) & (grid <= last_round / 1.25)]
    rounds = np.array([snapshot.sums.round_count for snapshot in snapshots])
    indices = np.abs(np.log(rounds / grid[:, None])).argmin(axis=1)
    return [snapshots[index] for index in sorted({*indices.tolist(), len(snapshots) - 1})]

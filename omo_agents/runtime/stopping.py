"""Decides when a run stops."""

from dataclasses import dataclass

import numpy as np

from omo_agents._support.arrays import as_count, as_positive
from omo_agents.equilibrium.scaled_residual import compute_scaled_residual
from omo_agents.games.aggregative import AggregativeGame
from omo_agents.runtime.coordinator import DEFAULT_ROUND_COUNT, Coordinator
from omo_agents.runtime.evaluator import RoundEvaluator
from omo_agents.runtime.run import Run

#: The default of `rounds` when `until_gap` is given.
MAX_ROUND_COUNT = 100_000


@dataclass(frozen=True)
class StoppingCriterion:
    """A run stops after `rounds` rounds, or once its error is at most `until_gap`."""

    rounds: int
    until_gap: float | None = None

    @classmethod
    def from_options(cls, rounds: int | None, until_gap: float | None) -> StoppingCriterion:
        """Validate the arguments of `play`, and apply their defaults."""
        default = DEFAULT_ROUND_COUNT if until_gap is None else MAX_ROUND_COUNT
        gap = None if until_gap is None else as_positive("until_gap", until_gap)
        return cls(as_count("rounds", default if rounds is None else rounds), gap)

    def is_gap_checked(self, round_count: int) -> bool:
        """Return whether `until_gap` is tested after `round_count` rounds."""
        # The error is expensive, so it is measured 32 times for each doubling of `round_count`.
        interval = 1 << max(0, round_count.bit_length() - 6)
        return self.until_gap is not None and round_count > 0 and round_count % interval == 0

    def is_met(self, coordinator: Coordinator) -> bool:
        """Return whether the run of `coordinator` stops after its last round."""
        round_count = coordinator.round
        if round_count >= self.rounds or self.until_gap is None:
            return round_count >= self.rounds
        is_checked = self.is_gap_checked(round_count)
        return is_checked and has_reached_gap(coordinator.evaluator, self.until_gap)

    def build_result(self, coordinator: Coordinator) -> Run:
        """Return the finished run of `coordinator`, with its attribute `reached`."""
        run = coordinator.result()
        if self.until_gap is not None:
            run.reached = has_reached_gap(coordinator.evaluator, self.until_gap)
        return run


def has_reached_gap(evaluator: RoundEvaluator, gap: float) -> bool:
    """Return whether the last play's error is at most `gap`, also at the game's own scale."""
    game, tracker = evaluator.get_evaluation_game(), evaluator.regret_tracker
    if not evaluator.compute_error() <= gap:
        return False
    if isinstance(game, AggregativeGame):
        return True
    # A variable that converges to zero is measured against the magnitude that it had earlier.
    plays = [snapshot.x for snapshot in tracker.snapshots[:100]]
    lengths = np.abs([*plays, tracker.sums.mean_iterate]).max(axis=0)
    return compute_scaled_residual(game, evaluator.x, lengths) <= max(gap, 100 * game.precision)

"""The regret sums of affine replicas, in arrays whose first axis runs over the replicas."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents.jit import kernel
from omo_agents.regret.sums import RegretSums, accumulate_round
from omo_agents.regret.tracker import RegretTracker, Snapshot, get_next_snapshot_round
from omo_agents.runtime.batch.evaluator import as_replica_bound
from omo_agents.runtime.batch.intrinsics import prefetch_entry
from omo_agents.runtime.evaluator import RoundEvaluator
from omo_agents.sets.base import StrategySet

_NOISE_FIELDS = ("noise_dot_iterate_sum", "noise_dot_reference_sum")


class BatchTracker:
    """A `RegretTracker` for many replicas. Each array in `sums` and `snapshots` has a row for each.

    Args:
        template: The evaluator of any replica.
        initial_points: Each replica's play in round 1.
        space: The stacked sets of all replicas.
    """

    def __init__(
        self, template: RoundEvaluator, initial_points: Floats, space: StrategySet
    ) -> None:
        game, pool, count = template.initial_game, template.pool, len(initial_points)
        single = RegretTracker(game, pool, initial_points[0], pool[0])
        self._space, self._every = space, template.every
        arrays = {
            name: np.zeros((count, *np.shape(value)))
            for name, value in vars(single.sums).items()
            if isinstance(value, np.ndarray) or name in _NOISE_FIELDS
        }
        self.sums = replace(single.sums, **arrays | {"initial_point": initial_points.copy()})  # type: ignore[arg-type]
        #: Each player's Σ ⟨g_t, x_t⟩, and then its Σ x_iᵀ M_ii x_i. `PoolMaps` adds the terms.
        self.player_sums = np.zeros((count, 2, game.space.player_count))
        self._has_common_start = bool((initial_points == initial_points[0]).all())
        self.snapshots: list[Snapshot] = []
        self.last_snapshot_round, self.next_snapshot_round = 0, 1

    @property
    def round_count(self) -> int:
        return int(self.sums.round_counts[0].sum())

    def record_round(self, pool_indices: Ints, x: Floats, gradient: Floats) -> None:
        """Add a round with the plays `x`, one in each row, and the flat `gradient`."""
        sums = self.sums
        _accumulate_replicas(
            pool_indices,
            x,
            gradient.reshape(x.shape),
            sums.initial_point[:1] if self._has_common_start else sums.initial_point,
            sums.round_counts,
            sums.iterate_sums,
            sums.gradient_sum,
            sums.scalar_sums,
        )

    def record_noise(self, noise: Floats, x: Floats, references: Floats) -> None:
        """Add the round's additive `noise`. `references` are the equilibria without it."""
        sums = self.sums
        self.player_sums[:, 0] += self._space.inner(x.ravel(), noise.ravel()).reshape(len(x), -1)
        if sums.noise_product_sum is None:
            sums.noise_product_sum = np.zeros_like(x)
        sums.noise_product_sum = sums.noise_product_sum + noise * x
        # Snapshots share these arrays, so they are replaced instead of updated.
        sums.noise_sum = sums.noise_sum + noise
        sums.noise_dot_iterate_sum = sums.noise_dot_iterate_sum + np.vecdot(noise, x)
        sums.noise_dot_reference_sum = sums.noise_dot_reference_sum + np.vecdot(noise, references)

    def add_snapshot(self, x: Floats, errors: Any, pool_indices: Any) -> None:
        """Record the last round, given each replica's play, error and pool index."""
        # Only the last round's weighted regret needs `noise_product_sum`.
        sums = replace(self.sums.copy_sums(), noise_product_sum=None)
        self.snapshots.append(Snapshot(sums, x.copy(), errors, pool_indices, None))
        self.last_snapshot_round = self.round_count
        self._schedule_snapshot()

    def _schedule_snapshot(self) -> None:
        round_count, every = self.round_count, self._every
        if every:
            self.next_snapshot_round = (round_count // every + 1) * every
        else:
            size = get_snapshot_size(self.sums.iterate_sums[0].size, len(self.player_sums))
            self.next_snapshot_round = get_next_snapshot_round(round_count, size)

    def get_replica_state(self, index: int) -> dict[str, Any]:
        """Return the tracker's entries of `RoundEvaluator.get_state` for the replica `index`."""
        return {
            "regret_sums": select_sums(self.sums, index).copy_sums(),
            "snapshots": [_select_snapshot(snapshot, index) for snapshot in self.snapshots],
            "cumulative_costs": self.player_sums[index, 0].copy(),
            "accumulator": {"quadratic_term_sums": self.player_sums[index, 1].copy()},
        }

    def get_state(self) -> dict[str, Any]:
        return {
            "regret_sums": self.sums,
            "snapshots": self.snapshots,
            "player_sums": self.player_sums,
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Continue from `state`. Raises `ValueError` if an array has the wrong shape."""
        if state["regret_sums"].noise_product_sum is not None:
            self.sums.noise_product_sum = np.zeros_like(self.sums.noise_sum)
        for name, array in vars(self.sums).items():
            if isinstance(array, np.ndarray):
                array[...] = getattr(state["regret_sums"], name).reshape(array.shape)
        self.player_sums[...] = state["player_sums"].reshape(self.player_sums.shape)
        self._has_common_start = bool((self.sums.initial_point == self.sums.initial_point[0]).all())
        self.snapshots = state["snapshots"]
        self.last_snapshot_round = int(self.snapshots[-1].sums.round_counts[0].sum())
        self._schedule_snapshot()


def get_snapshot_size(sums_size: int, replica_count: int) -> int:
    """Return the size that sets a batch's snapshot density, given one replica's `sums_size`.

    A batch may be four times as large as a run before its tables have fewer rows.
    """
    return sums_size * max(replica_count // 4, 1)


def select_sums(sums: RegretSums, index: int | Ints) -> RegretSums:
    """Return the sums of the replica `index`, or of several replicas."""
    values: list[Any] = [v[index] if type(v) is np.ndarray else v for v in vars(sums).values()]
    return RegretSums(*values)


def _select_snapshot(snapshot: Any, index: int) -> Snapshot:
    bound_terms = snapshot.bound_terms
    return Snapshot(
        select_sums(snapshot.sums, index),
        snapshot.x[index],
        snapshot.error.item(index),
        None if snapshot.game else snapshot.pool_index.item(index),
        snapshot.game,
        None if bound_terms is None else as_replica_bound(bound_terms[index]),
    )


@kernel(_nrt=False, fastmath={"reassoc", "contract"})
def _accumulate_replicas(
    pool_indices: Ints,
    x: Floats,
    gradient: Floats,
    initial_point: Floats,
    round_counts: Floats,
    iterate_sums: Floats,
    gradient_sum: Floats,
    scalar_sums: Floats,
) -> None:
    _, row_count, size = iterate_sums.shape
    for row in range(len(x)):
        # The hardware cannot predict which pool game's sum a later replica needs.
        later_row = min(row + 4, len(x) - 1)
        for i in range(0, size + 7, 8):
            prefetch_entry(
                iterate_sums, (later_row * row_count + pool_indices[later_row]) * size + i
            )
        accumulate_round(
            np.uint64(pool_indices[row]),  # type: ignore[arg-type]
            x[row],
            gradient[row],
            initial_point[min(row, len(initial_point) - 1)],
            round_counts[row],
            iterate_sums[row],
            gradient_sum[row],
            scalar_sums[row],
        )

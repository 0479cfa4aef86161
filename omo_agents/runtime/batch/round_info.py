"""What a batch's `on_round` receives."""

from collections.abc import Callable
from typing import Any

from omo_agents._support.arrays import Floats
from omo_agents._support.errors import InputError
from omo_agents.runtime.batch.coordinator import BatchCoordinator


class BatchRoundInfo:
    """One round of a batch. It stays valid after the callback.

    Args:
        coordinator: The batch that has just played the round.

    Attributes:
        round: The round number, counted from 1.
        replicas: The indices of the replicas that played it. Replicas that cannot be stacked play
            one at a time, and a replica that has reached `until_gap` plays no more.
    """

    def __init__(self, coordinator: BatchCoordinator) -> None:
        self.round = coordinator.round
        self.replicas, self._x = coordinator.get_last_plays()

    @property
    def x(self) -> Floats:
        """A copy of the plays, with a row for each of `replicas`."""
        return self._x.copy()

    def __repr__(self) -> str:
        return f"<round {self.round:,} of {len(self.replicas):,} replicas>"


def bind_batch_callback(
    on_round: Callable[[Any], object] | None, coordinator: BatchCoordinator
) -> Callable[[], object] | None:
    """Return a function that passes the last round of `coordinator` to `on_round`, if given."""
    if on_round is None:
        return None
    if not callable(on_round):
        raise InputError(f"on_round must be a function of one argument, got {on_round!r:.60}")
    return lambda: on_round(BatchRoundInfo(coordinator))

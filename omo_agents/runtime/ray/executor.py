"""The executor that runs each shard on a Ray actor."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import ray

from omo_agents._support.timer import excluded_time
from omo_agents.runtime.executor import Arguments, Executor, Shard
from omo_agents.runtime.group import LearnerGroup
from omo_agents.runtime.ray.placement import Placement
from omo_agents.runtime.ray.signals import defer_signals
from omo_agents.runtime.ray.worker import RemoteWorker, encode_call

#: A larger message for several actors is put in the object store once, and not sent in each call.
_MAX_INLINE_BYTES = 100 * 2**10
_STATE_CHANGING_METHODS = (LearnerGroup.apply_feedback, LearnerGroup.load_state)


class RayExecutor(Executor):
    """Runs each shard on an actor of its own. Call `close` to stop the actors.

    Args:
        placement: Provides the actors' resources. Its `count_cpus` must have been called.
        is_threaded: Whether the learners can use more than one thread.

    Attributes:
        workers: The handle of each shard's actor.
    """

    is_remote = True

    def __init__(self, placement: Placement, is_threaded: bool = False) -> None:
        self._placement, self._is_threaded = placement, is_threaded
        self.workers: list[RemoteWorker] = []

    def assign_shards(self, shards: Sequence[Shard], dimension: int) -> None:
        super().assign_shards(shards, dimension)
        if not self.workers:
            self._placement.reserve_resources(len(shards), self._is_threaded)
            with defer_signals():
                self.workers += (RemoteWorker(self._placement, i) for i in range(len(shards)))
        for worker, shard in zip(self.workers, shards, strict=True):
            worker.assign_shard(shard)
        for worker in self.workers:
            worker.receive_results()

    def submit_calls(self, method: Callable[..., Any], arguments: Mapping[int, Arguments]) -> None:
        if method is LearnerGroup.apply_feedback:
            self._take_due_snapshots(arguments)
        # The shards of a road network get the same feedback, which is serialised once.
        recipients: dict[Hashable, list[int]] = {}
        for shard_index, values in arguments.items():
            recipients.setdefault(_get_identity(values), []).append(shard_index)
        for shard_indices in recipients.values():
            payload = message = encode_call(method, arguments[shard_indices[0]])
            if len(shard_indices) > 1 and len(message) > _MAX_INLINE_BYTES:
                payload = ray.put(message)  # type: ignore[assignment]
            for shard_index in shard_indices:
                is_logged = method in _STATE_CHANGING_METHODS
                self.workers[shard_index].submit_call(message, payload, is_logged)

    def receive_results(self, shard_index: int) -> list[Any]:
        worker = self.workers[shard_index]
        results = worker.receive_results()
        # The actors compile at the same time, so `run.seconds` excludes their mean.
        excluded_time.seconds += worker.compile_seconds / len(self.workers)
        return results

    def wait_for_results(
        self, shard_indices: Collection[int], count: int, timeout: float | None
    ) -> list[int]:
        replies = {self.workers[index].reply: index for index in shard_indices}
        ready, _ = ray.wait(list(replies), num_returns=count, timeout=timeout, fetch_local=False)
        return [replies[reply] for reply in ready]

    def close(self) -> None:
        """Stop the actors, and release their resources."""
        if not ray.is_initialized():
            return
        with defer_signals():
            while self.workers:
                ray.kill(self.workers.pop().actor)
            self._placement.close()

    def _take_due_snapshots(self, shard_indices: Collection[int]) -> None:
        due_indices = [index for index in shard_indices if self.workers[index].is_snapshot_due]
        if due_indices:
            arguments = {index: [()] * len(self.shards[index]) for index in due_indices}
            self.submit_calls(LearnerGroup.copy_state, arguments)
        for index in due_indices:
            self.workers[index].truncate_log(self.receive_results(index))


def _get_identity(value: object) -> Hashable:
    """Return a key that is equal for lists and tuples of the same objects."""
    return tuple(map(_get_identity, value)) if isinstance(value, list | tuple) else id(value)

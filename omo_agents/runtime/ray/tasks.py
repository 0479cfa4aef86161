"""Runs independent single-CPU tasks on a pool of actors that grows with the cluster."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Sequence
from itertools import count
from time import monotonic
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError

from omo_agents._support.errors import ClusterError
from omo_agents.runtime.ray.placement import Placement, wait_in_queue
from omo_agents.runtime.ray.signals import defer_signals
from omo_agents.runtime.ray.worker import (
    LOSS_ERRORS,
    MAX_ATTEMPT_COUNT,
    format_loss,
    launch_actor,
    wait_for_start,
)

#: The pool requests twice the cluster's CPUs plus this many. An autoscaler serves queued requests.
_EXTRA_ACTOR_COUNT = 4
_RESIZE_INTERVAL_SECONDS = 2

log = logging.getLogger("omo_agents")


class _Task(NamedTuple):
    task_index: int
    attempt_count: int


def put_object(value: object) -> Any:
    """Return a reference that tasks receive as `value`. Each node fetches it once."""
    with defer_signals():
        return ray.put(value)


def run_tasks[Result](
    function: Callable[..., Result],
    argument_tuples: Sequence[tuple[Any, ...]],
    max_concurrency: int | None,
    queue_timeout: float,
) -> Generator[tuple[int, Result | ClusterError]]:
    """Yield `(index, function(*argument_tuples[index]))` as the tasks finish, in an open session.

    Each task has one CPU and one thread. Its result is a `ClusterError` if it raised an exception,
    or lost its worker `MAX_ATTEMPT_COUNT` times. Closing the generator stops the remaining tasks.

    Args:
        function: The task.
        argument_tuples: Each task's arguments, which may include references from `put_object`.
        max_concurrency: The maximum number of running tasks. None follows the cluster's size.
        queue_timeout: The maximum time to wait for the first CPU, in seconds.

    Raises:
        ClusterError: No CPU became free in time, or an actor could not start.
    """
    pool = _ActorPool(max_concurrency, queue_timeout)
    pending = deque(_Task(index, 1) for index in range(len(argument_tuples)))
    running: dict[Any, tuple[Any, _Task]] = {}
    try:
        while pending or running:
            with defer_signals():
                while pending and pool.idle_actors:
                    actor, task = pool.idle_actors.pop(), pending.popleft()
                    reply = actor.run_task.remote(function, *argument_tuples[task.task_index])
                    running[reply] = actor, task
                pool.adjust_size(len(running), len(pending))
            for reply in pool.wait_for_replies(list(running)):
                actor, task = running.pop(reply)
                try:
                    result = ray.get(reply)
                    pool.idle_actors.append(actor)
                except RayError as error:
                    ray.kill(actor)
                    if isinstance(error, LOSS_ERRORS) and task.attempt_count < MAX_ATTEMPT_COUNT:
                        log.warning("Lost a worker (%s); repeating its task.", format_loss(error))
                        pending.appendleft(task._replace(attempt_count=task.attempt_count + 1))
                        continue
                    result = _build_task_error(error)
                yield task.task_index, result
    finally:
        with defer_signals():
            pool.close([actor for actor, _ in running.values()])


def _build_task_error(error: RayError) -> ClusterError:
    if isinstance(error, LOSS_ERRORS):
        return ClusterError(f"its worker was lost {MAX_ATTEMPT_COUNT} times: {format_loss(error)}")
    return ClusterError(f"its worker failed: {getattr(error, 'cause', error)!r}")


class _ActorPool:
    """The actors that have no task: those that are idle, and those that queue or are starting."""

    def __init__(self, max_concurrency: int | None, queue_timeout: float) -> None:
        self.idle_actors: list[Any] = []
        self._starting_actors: dict[Any, Any] = {}
        self._placement, self._max_concurrency = Placement({}, queue_timeout), max_concurrency
        self._actor_indices, self._failed_start_count = count(), 0
        self._cpu_count = self._placement.count_cpus(1)
        self._max_size, self._resize_time = 0, 0.0

    def adjust_size(self, running_count: int, pending_count: int) -> None:
        """Release the actors that no task needs, and request more while tasks are pending."""
        while self.idle_actors:
            ray.kill(self.idle_actors.pop())
        while len(self._starting_actors) > pending_count:
            ray.kill(self._starting_actors.popitem()[1])
        while len(self._starting_actors) < min(pending_count, self._get_max_size() - running_count):
            options = self._placement.get_actor_options(next(self._actor_indices), None)
            options["num_cpus"] = 0 if self._placement.is_cpu_reserved else 1
            actor, start_reply = launch_actor(options, thread_count=1)
            self._starting_actors[start_reply] = actor

    def wait_for_replies(self, task_replies: list[Any]) -> list[Any]:
        """Wait until a task finishes or an actor starts, and return the finished `task_replies`."""
        start_replies = list(self._starting_actors)
        timeout = self._placement.queue_timeout
        if not task_replies:
            wait_in_queue(start_replies, "a worker", timeout, monotonic(), is_starting=True)
        replies = [*task_replies, *start_replies]
        ready, _ = ray.wait(replies, timeout=_RESIZE_INTERVAL_SECONDS, fetch_local=False)
        if ready and ready[0] in self._starting_actors:
            try:
                wait_for_start(ready[0], "a worker", timeout)
                self.idle_actors.append(self._starting_actors[ready[0]])
                self._failed_start_count = 0
            except LOSS_ERRORS as error:
                self._failed_start_count += 1
                if self._failed_start_count > self._max_size * MAX_ATTEMPT_COUNT:
                    raise ClusterError(f"the workers die as they start: {error}") from error
            del self._starting_actors[ready.pop()]
        return list(ready)

    def close(self, busy_actors: list[Any]) -> None:
        if ray.is_initialized():
            for actor in [*self._starting_actors.values(), *self.idle_actors, *busy_actors]:
                ray.kill(actor)

    def _get_max_size(self) -> int:
        if self._placement.is_cpu_reserved:
            self._max_size = min(self._max_concurrency or self._cpu_count, self._cpu_count)
        elif monotonic() > self._resize_time:
            cpu_count = int(ray.cluster_resources().get("CPU", 0))
            self._max_size = self._max_concurrency or 2 * cpu_count + _EXTRA_ACTOR_COUNT
            self._resize_time = monotonic() + _RESIZE_INTERVAL_SECONDS
        return self._max_size

"""Asynchronous play: the coordinator does not wait for slow workers.

A worker whose update is still running keeps playing its last strategy, and misses those rounds'
feedback. When its new strategy arrives, that strategy is played, and the worker receives the
feedback at it. So each learner sees an ordinary sequence of rounds, which it counts itself.

The schedule records which workers received feedback in each query. It is the only source of
non-determinism, so replaying it reproduces the run.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from omo_agents._support.arrays import Bools, Floats
from omo_agents._support.errors import InputError
from omo_agents.learners.base import Feedback
from omo_agents.runtime.executor import Arguments, Executor, Shard
from omo_agents.runtime.group import LearnerGroup

#: After the first arrival, a query waits this fraction of the fastest worker's latency for the
#: workers that are at most `_MAX_LATENCY_RATIO` times slower. Otherwise equally fast workers would
#: take turns, and use up the staleness bound with rounds in which almost nobody learns.
_GRACE_FRACTION, _MAX_LATENCY_RATIO = 0.5, 3


@dataclass
class _WorkerStatus:
    played_strategies: list[Floats] = field(default_factory=list)
    #: The strategies that have arrived but were not played yet. None while an update runs.
    new_strategies: list[Floats] | None = field(default_factory=list)
    feedback_count: int = 0
    #: The number of consecutive rounds that have reused `played_strategies`.
    staleness: int = 0
    submit_time: float = 0.0
    latency: float = 0.0


class AsynchronousExecutor(Executor):
    """Plays each worker's latest strategy.

    Args:
        executor: Runs the workers' updates.
        worker_count: The number of columns of the schedule.
        max_staleness: The maximum number of consecutive rounds that reuse a worker's strategy.
        replay_schedule: The schedule to follow, instead of the order of arrival.
    """

    def __init__(
        self,
        executor: Executor,
        worker_count: int,
        max_staleness: int,
        replay_schedule: Bools | None = None,
    ) -> None:
        self._executor, self._worker_count = executor, worker_count
        self._max_staleness, self._replay_schedule = max_staleness, replay_schedule
        self._workers: list[_WorkerStatus] = []
        self._schedule = bytearray()
        self._arrived_indices: list[int] = []

    def assign_shards(self, shards: Sequence[Shard], dimension: int) -> None:
        super().assign_shards(shards, dimension)
        self._executor.assign_shards(shards, dimension)
        groups = self.learner_groups
        self._queries_per_round = 1 + any(group.rule.has_extrapolation_step for group in groups)
        self._workers = self._workers or [
            _WorkerStatus(staleness=self._max_staleness) for _ in shards
        ]

    def _set_initial_strategies(self, strategies: Sequence[Floats]) -> None:
        remaining = iter(strategies)
        for worker, shard in zip(self._workers, self.shards, strict=True):
            worker.played_strategies = worker.new_strategies = [next(remaining) for _ in shard]

    @cached_property
    def joint_strategy(self) -> Floats:  # type: ignore[override]
        """The next query's strategy. Reading it waits for the arrivals of that query."""
        round_index, query_index = divmod(self._query_count, self._queries_per_round)
        eligible_indices = [
            index
            for index, worker in enumerate(self._workers)
            if worker.feedback_count % self._queries_per_round == query_index
        ]
        if self._replay_schedule is None:
            self._arrived_indices = self._wait_for_arrivals(eligible_indices)
        else:
            self._arrived_indices = self._read_arrivals(eligible_indices, round_index, query_index)
        strategies = [worker.played_strategies for worker in self._workers]
        for index in self._arrived_indices:
            strategies[index] = self._receive_strategies(index)
        self._gather_strategies([strategy for shard in strategies for strategy in shard])
        return self.joint_strategy

    def send_feedback(self, feedback: Feedback, is_query: bool) -> None:
        strategy = self.joint_strategy
        del self.joint_strategy
        arguments, schedule_row = {}, bytearray(self._worker_count)
        for worker in self._workers:
            worker.staleness += not is_query
        for index in self._arrived_indices:
            worker, schedule_row[index] = self._workers[index], 1
            local_round = worker.feedback_count // self._queries_per_round + 1
            local_feedback = feedback._replace(round=local_round)
            shard = self.shards[index]
            arguments[index] = [
                (group.slice_feedback(local_feedback, strategy), is_query) for group in shard
            ]
            if not is_query:
                worker.played_strategies, worker.staleness = self._receive_strategies(index), 0
            worker.new_strategies, worker.submit_time = None, perf_counter()
            worker.feedback_count += 1
        self._schedule += schedule_row
        self._executor.submit_calls(LearnerGroup.apply_feedback, arguments)

    def get_regret_bounds(self) -> None:
        """Return None: a learner's bound covers only the rounds whose feedback it received."""

    def get_schedule(self) -> Bools:
        """Return whether each worker received feedback, by round, query and worker."""
        entries = np.array(self._schedule, np.uint8).astype(bool)
        return entries.reshape(-1, self._queries_per_round, self._worker_count)

    def get_arrival_state(self) -> dict[str, Any]:
        """Return what `load_arrival_state` needs, and the constructor's arguments."""
        return {
            "max_staleness": self._max_staleness,
            "replay_schedule": self._replay_schedule,
            "schedule": self.get_schedule(),
            "played_strategies": [x for worker in self._workers for x in worker.played_strategies],
        }

    def load_arrival_state(self, state: Mapping[str, Any]) -> None:
        """Continue from `state`, after `load_states`."""
        schedule, strategies = state["schedule"].astype(bool), iter(state["played_strategies"])
        self._schedule = bytearray(schedule.tobytes())
        for index, worker in enumerate(self._workers):
            worker.played_strategies = [next(strategies) for _ in self.shards[index]]
            worker.feedback_count = int(schedule[..., index].sum())
            worker.staleness = int(schedule[::-1, -1, index].argmax())

    def submit_calls(self, method: Callable[..., Any], arguments: Mapping[int, Arguments]) -> None:
        for index in arguments:
            self._receive_strategies(index)
        self._executor.submit_calls(method, arguments)

    def receive_results(self, shard_index: int) -> list[Any]:
        return self._executor.receive_results(shard_index)

    def wait_for_results(
        self, shard_indices: Collection[int], count: int, timeout: float | None
    ) -> list[int]:
        return self._executor.wait_for_results(shard_indices, count, timeout)

    @property
    def _query_count(self) -> int:
        return len(self._schedule) // self._worker_count

    def _receive_strategies(self, index: int) -> list[Floats]:
        """Wait for a worker's update if it is still running, and return its new strategies."""
        worker = self._workers[index]
        if worker.new_strategies is None:
            worker.new_strategies = self.receive_results(index)
            worker.latency = perf_counter() - worker.submit_time
        return worker.new_strategies

    def _wait_for_arrivals(self, eligible_indices: list[int]) -> list[int]:
        """Wait for one arrival and for workers at the bound. Return the eligible arrivals."""
        for index in eligible_indices:
            if self._workers[index].staleness >= self._max_staleness:
                self._receive_strategies(index)
        if len(self._get_busy_indices()) == len(self._workers):
            self._collect_results(self._get_busy_indices(), 1, None)
        min_latency = min(worker.latency or np.inf for worker in self._workers)
        fast_indices = [
            index
            for index in self._get_busy_indices()
            if self._workers[index].latency <= _MAX_LATENCY_RATIO * min_latency < np.inf
        ]
        self._collect_results(fast_indices, len(fast_indices), _GRACE_FRACTION * min_latency)
        self._collect_results(self._get_busy_indices(), len(self._workers), 0)
        return [i for i in eligible_indices if self._workers[i].new_strategies is not None]

    def _get_busy_indices(self) -> list[int]:
        return [i for i, worker in enumerate(self._workers) if worker.new_strategies is None]

    def _collect_results(self, indices: list[int], count: int, timeout: float | None) -> None:
        if indices:
            for index in self.wait_for_results(indices, min(count, len(indices)), timeout):
                self._receive_strategies(index)

    def _read_arrivals(
        self, eligible_indices: list[int], round_index: int, query_index: int
    ) -> list[int]:
        schedule = self._replay_schedule
        assert schedule is not None
        if round_index >= len(schedule):
            raise InputError(
                f"schedule has {len(schedule):,} rounds, but the run continues; pass the rounds "
                "and until_gap of the recorded run"
            )
        if schedule.shape[1] == self._queries_per_round:
            indices: list[int] = np.flatnonzero(schedule[round_index, query_index]).tolist()
            if set(indices) <= set(eligible_indices):
                return indices
        raise InputError(
            f"round {round_index + 1} of schedule is impossible for these players and learners; "
            "pass the game and learner of the recorded run"
        )

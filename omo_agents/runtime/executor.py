"""Executors run learner groups. The coordinator does not know in which process they do so."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from itertools import islice
from typing import Any

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.learners.base import Feedback, Guarantee, State
from omo_agents.runtime.group import LearnerGroup

#: The learner groups of one worker.
type Shard = Sequence[LearnerGroup]
#: The arguments of a `LearnerGroup` method, for each of several groups.
type Arguments = Sequence[tuple[Any, ...]]


class Executor(ABC):
    """Sends feedback to learner groups, and assembles their strategies.

    Attributes:
        shards: The groups of each worker.
        learner_groups: The groups of all shards, in order.
        joint_strategy: The strategy that the groups propose for the next query or round.
        is_remote: Whether the workers have CPUs of their own, to which work is worth sending.
    """

    shards: list[list[LearnerGroup]]
    learner_groups: list[LearnerGroup]
    joint_strategy: Floats
    is_remote = False

    def assign_shards(self, shards: Sequence[Shard], dimension: int) -> None:
        """Give each worker one of `shards`. Call `load_states` next.

        Args:
            shards: The learner groups of each worker.
            dimension: The length of the joint strategy.
        """
        self.shards = [[copy(group) for group in shard] for shard in shards]
        self.learner_groups = [group for shard in self.shards for group in shard]
        self._dimension = dimension

    def load_states(self, states: Sequence[State] | None = None) -> None:
        """Load one of `states` into each group, or the initial states if `states` is None."""
        arguments = [(state,) for state in states] if states else [()] * len(self.learner_groups)
        self._set_initial_strategies(self.call_all_groups(LearnerGroup.load_state, arguments))

    def send_feedback(self, feedback: Feedback, is_query: bool) -> None:
        """Give each group its part of `feedback`, and update `joint_strategy`."""
        groups, strategy = self.learner_groups, self.joint_strategy
        arguments = [(group.slice_feedback(feedback, strategy), is_query) for group in groups]
        self._gather_strategies(self.call_all_groups(LearnerGroup.apply_feedback, arguments))

    def get_states(self) -> list[State]:
        """Return a copy of each group's state."""
        return self.call_all_groups(LearnerGroup.copy_state, [()] * len(self.learner_groups))

    def get_regret_bounds(self) -> Floats | None:
        """Return the `Guarantee` fields × players array, or None if a player has no bound."""
        terms = self.collect_regret_bounds()
        return terms if np.isfinite(terms).all() else None

    def collect_regret_bounds(self) -> Floats:
        """Return the `Guarantee` fields × players array, with NaN for a player without a bound."""
        groups = self.learner_groups
        bounds = self.call_all_groups(LearnerGroup.get_regret_bound, [()] * len(groups))
        terms = np.zeros((len(Guarantee._fields), 1 + max(g.players[-1] for g in groups)))
        for group, bound in zip(groups, bounds, strict=True):
            # The shards of one player's set each hold a part of its bound.
            terms[:, group.players] += np.nan if bound is None else bound
        return terms

    @abstractmethod
    def submit_calls(self, method: Callable[..., Any], arguments: Mapping[int, Arguments]) -> None:
        """Start `method` on the groups of each shard whose index is a key of `arguments`."""

    @abstractmethod
    def receive_results(self, shard_index: int) -> list[Any]:
        """Wait for the last call submitted to a shard, and return each group's result."""

    @abstractmethod
    def wait_for_results(
        self, shard_indices: Collection[int], count: int, timeout: float | None
    ) -> list[int]:
        """Return `count` of `shard_indices` whose calls have finished, or fewer on a timeout."""

    def call_all_groups[Result](
        self, method: Callable[..., Result], arguments: Arguments
    ) -> list[Result]:
        """Return `method(group, *arguments[index])` for each group, wherever the group runs."""
        remaining = iter(arguments)
        by_shard = [list(islice(remaining, len(shard))) for shard in self.shards]
        self.submit_calls(method, dict(enumerate(by_shard)))
        return [result for index in range(len(by_shard)) for result in self.receive_results(index)]

    def _set_initial_strategies(self, strategies: Sequence[Floats]) -> None:
        self._gather_strategies(strategies)

    def _gather_strategies(self, strategies: Sequence[Floats]) -> None:
        if len(strategies) == 1:
            self.joint_strategy = strategies[0]
            return
        # The strategies of a set's shards have the same coordinates, and are summed.
        self.joint_strategy = np.zeros(self._dimension)
        for group, strategy in zip(self.learner_groups, strategies, strict=True):
            self.joint_strategy[group.coordinates] += strategy


class LocalExecutor(Executor):
    """Runs every learner group in this process. A call finishes as soon as it is submitted."""

    def __init__(self) -> None:
        self._results: dict[int, list[Any]] = {}

    def submit_calls(self, method: Callable[..., Any], arguments: Mapping[int, Arguments]) -> None:
        for shard_index, values in arguments.items():
            self._results[shard_index] = call_groups(self.shards[shard_index], method, values)

    def receive_results(self, shard_index: int) -> list[Any]:
        return self._results.pop(shard_index)

    def wait_for_results(
        self, shard_indices: Collection[int], count: int, timeout: float | None
    ) -> list[int]:
        return list(shard_indices)[:count]

    def call_all_groups[Result](
        self, method: Callable[..., Result], arguments: Arguments
    ) -> list[Result]:
        return call_groups(self.learner_groups, method, arguments)


def call_groups[Result](
    groups: Shard, method: Callable[..., Result], arguments: Arguments
) -> list[Result]:
    """Return `method(groups[index], *arguments[index])` for each index."""
    return [method(group, *values) for group, values in zip(groups, arguments, strict=True)]

"""The round loop of a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents._support.errors import PlayError
from omo_agents._support.timer import get_compute_time
from omo_agents.games.aggregative import AggregativeGame
from omo_agents.regret.sums import RegretSums
from omo_agents.runtime.batch.evaluator import BatchEvaluator, label_error
from omo_agents.runtime.batch.stack import ReplicaStack
from omo_agents.runtime.coordinator import Coordinator
from omo_agents.runtime.executor import Executor, LocalExecutor
from omo_agents.runtime.stopping import StoppingCriterion


class BatchCoordinator:
    """Plays the replicas of a batch: in lockstep if they can be stacked, and otherwise in turn.

    It has the members of a `Coordinator` that the run loop and `ExecutorConfig` use.

    Args:
        templates: A coordinator for each replica's game and learner. It is never stepped.
        seeds: The seed of each replica.
        steps: The step sizes that `templates` already have, for the manifest.
    """

    def __init__(
        self,
        templates: Sequence[Coordinator],
        seeds: Sequence[int],
        steps: list[float] | None = None,
    ) -> None:
        self.steps = steps
        self.templates, self.seeds, self.start_time = templates, seeds, get_compute_time()
        self.game, self.learner_groups = templates[0].game, templates[0].learner_groups
        self._stack = ReplicaStack(templates, seeds) if can_stack(templates) else None
        #: The state of each replica that has stopped, or that waits for its turn after a resume.
        self._states: dict[int, dict[str, Any]] = {}
        self._until_gap: float | None = None
        self._replica: Coordinator | None = None
        self._replica_index = self._max_round = 0

    @property
    def round(self) -> int:
        """The number of completed rounds of the replicas in play."""
        if self._stack:
            return self._stack.evaluator.round
        return self._replica.round if self._replica else self._max_round

    @property
    def finished_count(self) -> int:
        """The number of replicas that have finished, if they play in turn."""
        return self._replica_index

    def get_last_plays(self) -> tuple[Ints, Floats]:
        """Return the indices of the replicas that played the last round, and their plays."""
        if self._stack is None:
            assert self._replica is not None
            return np.array([self._replica_index]), self._replica.evaluator.x[None]
        indices, x = np.arange(len(self.seeds)), self._stack.evaluator.x
        if not self._states:
            return indices, x
        indices = np.delete(indices, [*self._states])
        return indices, x[indices]

    @property
    def stacked_evaluator(self) -> BatchEvaluator | None:
        """The evaluator of all replicas, if they are stacked and none has stopped early."""
        return self._stack.evaluator if self._stack and not self._states else None

    def attach_executor(
        self, executor: Executor, worker_count: int = 1, state: Mapping[str, Any] | None = None
    ) -> None:
        """Run the learners on `worker_count` shards of `executor`, from `state` if it is given."""
        self._executor, self._worker_count = executor, worker_count
        if state is not None:
            self.start_time -= state["seconds"]
            self._states, self._until_gap = dict(state["replicas"]), state["until_gap"]
            self._stack = None if state["stack"] is None else self._stack
        if self._stack:
            self._stack.attach_executor(executor, worker_count, state["stack"] if state else None)
        else:
            self._replica = self.load_replica(0, executor, worker_count)

    def is_finished(self, criterion: StoppingCriterion) -> bool:
        """Stop the replicas that meet `criterion`, and return whether all of them do."""
        count = len(self.seeds)
        if self._stack and self._states and criterion.until_gap != self._until_gap:
            # Replicas that stopped at the earlier target are behind, and cannot rejoin the stack.
            for index in {*range(count)} - self._states.keys():
                self._states[index] = self._stack.get_replica_state(index)
            self._stack = None
        self._until_gap = criterion.until_gap
        if not self._stack:
            return self._advance_replica(criterion)
        if self.round < criterion.rounds and criterion.is_gap_checked(self.round):
            self._stop_converged_replicas(self._stack, criterion)
        if is_finished := self.round >= criterion.rounds or len(self._states) == count:
            self._stack.gather_learner_states()  # The executor closes before results are read.
        return is_finished

    def _stop_converged_replicas(self, stack: ReplicaStack, criterion: StoppingCriterion) -> None:
        """Keep the present state of those replicas. Their later rounds in the stack are ignored."""
        candidates = np.flatnonzero(stack.evaluator.compute_errors() <= (criterion.until_gap or 0))
        for index in sorted({*candidates.tolist()} - self._states.keys()):
            replica = self.load_replica(index)
            if criterion.is_met(replica):
                self._states[index] = _copy_state(replica.get_state())

    def _advance_replica(self, criterion: StoppingCriterion) -> bool:
        """Load the next replica that does not meet `criterion`, and return True if none is left."""
        while (index := self._replica_index) < len(self.seeds):
            replica = self._replica or self.load_replica(index, self._executor, self._worker_count)
            self._replica = replica
            if not criterion.is_met(replica):
                return False
            self._states[index] = replica.get_state()
            self._max_round = max(self._max_round, replica.round)
            self._replica, self._replica_index = None, index + 1
        return True

    def step(self) -> None:
        """Play one round of the replicas in play. Call `is_finished` first."""
        if self._stack:
            self._stack.play_round()
            return
        assert self._replica is not None
        try:
            self._replica.step()
        except PlayError as error:
            raise label_error(error, self._replica_index, self.seeds) from error

    def load_replica(
        self, index: int, executor: Executor | None = None, worker_count: int = 1
    ) -> Coordinator:
        """Return an ordinary coordinator in the present state of the replica `index`."""
        template, state = self.templates[index], self._states.get(index)
        if state is None and self._stack:
            state = self._stack.get_replica_state(index)
        replica = template.create_replica(template.learner, self.seeds[index])
        replica.attach_executor(executor or LocalExecutor(), worker_count, state)
        return replica

    def get_state(self) -> dict[str, Any]:
        """Return the state after the last round, from which `attach_executor` can continue."""
        states = dict(self._states)
        if self._replica and self._replica.round:
            states[self._replica_index] = self._replica.get_state()
        return {
            "seconds": get_compute_time() - self.start_time,
            "round_count": max(self.round, self._max_round),
            "until_gap": self._until_gap,
            "replicas": states,
            "stack": self._stack.get_state() if self._stack else None,
        }


def can_stack(templates: Sequence[Coordinator]) -> bool:
    """Return whether replicas of `templates` can play in lockstep.

    On a road network they cannot: each has its own public signal, and its sets can grow.
    """
    distinct = dict.fromkeys(templates)
    has_equal_queries = len({template.has_extrapolation_step for template in distinct}) == 1
    return has_equal_queries and not any(isinstance(t.game, AggregativeGame) for t in distinct)


def _copy_state(value: Any) -> Any:
    """Return a copy of the mutable parts of a coordinator's state. Games keep their identity."""
    if type(value) is dict:
        return {key: _copy_state(entry) for key, entry in value.items()}
    if type(value) is list:
        return list(map(_copy_state, value))
    if isinstance(value, np.ndarray | bytearray):
        return value.copy()
    return value.copy_sums() if isinstance(value, RegretSums) else value

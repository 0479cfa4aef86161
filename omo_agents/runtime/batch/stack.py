"""Plays replicas in lockstep, as the players of one large game."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents._support.errors import PlayError
from omo_agents.learners.base import State
from omo_agents.runtime.batch.evaluator import label_error
from omo_agents.runtime.batch.factory import stack_evaluators
from omo_agents.runtime.batch.groups import classify_groups, stack_groups
from omo_agents.runtime.coordinator import Coordinator, check_feasible
from omo_agents.runtime.executor import Executor
from omo_agents.runtime.group import LearnerGroup
from omo_agents.runtime.partition import partition_groups
from omo_agents.runtime.reshard import gather_states, scatter_states, select_state


class ReplicaStack:
    """The learners and the evaluator of replicas that are all in the same round.

    Args:
        templates: A coordinator for each replica's game and learner. It is never stepped.
        seeds: The seed of each replica.
    """

    def __init__(self, templates: Sequence[Coordinator], seeds: Sequence[int]) -> None:
        self._templates, self._seeds = templates, seeds
        self._space, distinct = templates[0].game.space, dict.fromkeys(templates)
        evaluator_by_game = {template.game: template.evaluator for template in distinct}
        self.evaluator = stack_evaluators([evaluator_by_game[t.game] for t in templates], seeds)
        if any(template.evaluator.has_payoff_feedback for template in distinct):
            self.evaluator.enable_payoffs()
        self._has_extrapolation_step = templates[0].has_extrapolation_step
        classes = classify_groups(
            [(index, group) for index, t in enumerate(templates) for group in t.learner_groups]
        )
        self.learner_groups = [
            stack_groups(members, self._space, seeds, index)
            for index, members in enumerate(classes)
        ]
        #: Maps a replica and the index of one of its groups to an index in `learner_groups`.
        self._group_indices = {
            (replica, group.group_index): index
            for index, members in enumerate(classes)
            for replica, group in members
        }

    def attach_executor(
        self, executor: Executor, worker_count: int, state: Mapping[str, Any] | None
    ) -> None:
        """Give each worker its players of all replicas, starting from `state` if it is given."""
        self._executor, self._learner_round = executor, -1
        executor.assign_shards(self._partition_groups(worker_count), self.evaluator.space.dimension)
        if state is None:
            executor.load_states()
            return
        self.evaluator.load_state(state)
        executor.load_states(
            scatter_states(self.learner_groups, state["states"], executor.learner_groups)
        )

    def _partition_groups(self, worker_count: int) -> list[list[LearnerGroup]]:
        if worker_count == 1:
            return [self.learner_groups]
        shards_by_template = {
            template: partition_groups(template.learner_groups, self._space, worker_count)
            for template in dict.fromkeys(self._templates)
        }
        shards = []
        for parts in zip(*(shards_by_template[t] for t in self._templates), strict=True):
            by_group: dict[int, list[tuple[int, LearnerGroup]]] = {}
            for replica, groups in enumerate(parts):
                for part in groups:
                    index = self._group_indices[replica, part.group_index]
                    by_group.setdefault(index, []).append((replica, part))
            shards.append(
                [stack_groups(m, self._space, self._seeds, i) for i, m in by_group.items()]
            )
        return shards

    def play_round(self) -> None:
        """Play one round of every replica."""
        evaluator, executor = self.evaluator, self._executor
        if self._has_extrapolation_step:
            executor.send_feedback(evaluator.evaluate_query(executor.joint_strategy), True)
        executor.send_feedback(evaluator.evaluate_round(executor.joint_strategy), False)
        if evaluator.is_snapshot_round:
            self._check_feasible(evaluator.x)
            evaluator.set_bound_terms(executor.collect_regret_bounds())

    def _check_feasible(self, x: Floats) -> None:
        distances = np.abs(self.evaluator.space.project(x.ravel()).reshape(x.shape) - x)
        for index in np.flatnonzero(distances.max(axis=1) > 1e-9).tolist():
            try:
                check_feasible(self._templates[index].game, x[index], self.evaluator.round)
            except PlayError as error:
                raise label_error(error, index, self._seeds) from None

    def gather_learner_states(self) -> list[State]:
        """Return the state of each stacked group. It is cached until the next round."""
        if self._learner_round != self.evaluator.round:
            executor = self._executor
            parts, states = executor.learner_groups, executor.get_states()
            self._learner_states = gather_states(self.learner_groups, parts, states)
            self._learner_round = self.evaluator.round
        return self._learner_states

    def get_state(self) -> dict[str, Any]:
        """Return the state after the last round, which does not depend on the worker count."""
        return {"states": self.gather_learner_states(), **self.evaluator.get_state()}

    def get_replica_state(self, index: int) -> dict[str, Any]:
        """Return the `Coordinator.get_state()` of the replica `index`."""
        stacked_states, states = self.gather_learner_states(), []
        for group in self._templates[index].learner_groups:
            group_index = self._group_indices[index, group.group_index]
            players = index * self._space.player_count + group.players
            states.append(
                select_state(self.learner_groups[group_index], stacked_states[group_index], players)
            )
        evaluator_state = self.evaluator.get_replica_state(index)
        return {"seconds": 0.0, "workers": 1, "states": states, **evaluator_state}

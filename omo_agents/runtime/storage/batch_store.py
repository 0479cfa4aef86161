"""The manifest and checkpoint of a batch."""

from collections.abc import Mapping
from typing import Any

from omo_agents._support.arrays import as_count, as_positive
from omo_agents.runtime.batch.coordinator import BatchCoordinator
from omo_agents.runtime.batch.evaluator import LoopEvaluator
from omo_agents.runtime.batch.stack import ReplicaStack
from omo_agents.runtime.executor import LocalExecutor
from omo_agents.runtime.storage.fingerprint import list_run_parameters
from omo_agents.runtime.storage.parameters import hash_parameters
from omo_agents.runtime.storage.run_directory import RunDirectory
from omo_agents.runtime.storage.run_store import RunStore
from omo_agents.runtime.storage.state_checks import check_learner_states, check_state

_LEARNER_ROOTS = ("learners", "learners.players")


class BatchStore(RunStore):
    """Stores `batch` like a run of its first replica, with the digests and state of all."""

    def __init__(self, directory: RunDirectory, batch: BatchCoordinator) -> None:
        self._batch = batch
        self._by_game = {template.game: template for template in batch.templates}
        super().__init__(directory, batch.templates[0])
        self._games = [g for t in self._by_game.values() for g in (t.game, *t.evaluator.pool)]

    def _get_entries(self) -> dict[str, Any]:
        return {"kind": "batch", "seeds": list(self._batch.seeds), "steps": self._batch.steps}

    def _hash_parameters(self) -> dict[str, str]:
        templates, game_indices = self._batch.templates, {g: i for i, g in enumerate(self._by_game)}
        parameters = {t: list_run_parameters(t) for t in dict.fromkeys(templates)}
        roots: dict[str, Any] = {
            name: [parameters[template][name] for template in self._by_game.values()]
            for name in ("game", "nature")
        }
        roots |= {name: [p[name] for p in parameters.values()] for name in _LEARNER_ROOTS}
        template_indices = {template: index for index, template in enumerate(parameters)}
        roots["start"] = templates[0].start
        roots["game.replicas"] = [game_indices[template.game] for template in templates]
        roots["learners.replicas"] = [template_indices[template] for template in templates]
        return hash_parameters(roots | {"nature.seeds": list(self._batch.seeds)})

    def _get_state(self) -> dict[str, Any]:
        return self._batch.get_state()

    def _check_state(self, state: Mapping[str, Any]) -> None:
        templates, seeds = self._batch.templates, self._batch.seeds
        as_positive("seconds", abs(state["seconds"]), allow_zero=True)
        as_count("round_count", state["round_count"], 0)
        for index, replica_state in state["replicas"].items():
            check_state(replica_state, templates[as_count("a replica's index", index, 0)])
        if state["stack"] is None:
            return
        stack = ReplicaStack(templates, seeds)
        check_learner_states(stack.learner_groups, state["stack"]["states"])
        stack.attach_executor(LocalExecutor(), 1, state["stack"])
        # The other evaluator has one array for all replicas, so the last replica covers it.
        is_separate = isinstance(stack.evaluator, LoopEvaluator)
        for index in range(len(seeds))[0 if is_separate else -1 :]:
            check_state(stack.get_replica_state(index), templates[index])

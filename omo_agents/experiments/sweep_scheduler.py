"""Turns a sweep's pending trials into tasks, and runs them in this process or on Ray."""

import json
from collections import ChainMap, defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import batched
from pathlib import Path
from typing import Any

from omo_agents._support.errors import ClusterError
from omo_agents._support.timer import pause_timer
from omo_agents.experiments.scenario import ExperimentLoader
from omo_agents.experiments.settings import Experiment
from omo_agents.experiments.sweep_cache import TrialResult
from omo_agents.experiments.sweep_execution import create_failure, run_trials
from omo_agents.experiments.sweep_resources import (
    LoadedResource,
    is_file_reference,
    load_pickled_resource,
    load_resource,
)
from omo_agents.runtime.executor_config import ExecutorConfig

# Larger batches are hardly faster per trial, and would leave workers idle.
_MAX_GROUP_SIZE = 64


class TrialScheduler:
    """Runs trials whose relative paths start at `base`, where `config` says."""

    def __init__(self, base: Path, config: ExecutorConfig) -> None:
        self._base, self._config = base, config
        self._resources: dict[str, LoadedResource] = {}
        # The experiment and the resource keys of each trial that has no result yet.
        self._pending: dict[str, tuple[Experiment, list[str]]] = {}

    def run_trials(
        self, experiments: Mapping[str, Experiment]
    ) -> Generator[tuple[str, TrialResult]]:
        """Yield the key and result of each experiment as it finishes."""
        for key, experiment in experiments.items():
            resource_keys = self._load_resources(experiment)
            if errors := [error for k in resource_keys if (error := self._resources[k].error)]:
                yield key, create_failure(errors[0])
            else:
                self._pending[key] = experiment, resource_keys
        if not self._pending:
            return
        with ExitStack() as stack:
            values = self._share_resources(stack)
            groups = _group_trials({k: e for k, (e, _) in self._pending.items()})
            yield from self._run_groups(groups, values)
            yield from self._run_groups([[key] for key in self._pending], values)

    def _run_groups(
        self, groups: Sequence[Sequence[str]], values: Mapping[str, Any]
    ) -> Iterator[tuple[str, TrialResult]]:
        """Run one task for each group of trial keys. Trials that get no result stay pending."""
        tasks = []
        for group in groups:
            experiments, keys = [self._pending[k][0] for k in group], self._pending[group[0]][1]
            resources = (values[key] for key in keys)
            tasks.append((experiments, self._base, keys, *resources))
        with closing(self._run_tasks(tasks)) as replies:
            for index, reply in replies:
                if isinstance(reply, ClusterError):
                    reply = [create_failure(str(reply))] if len(groups[index]) == 1 else []
                for key, result in zip(groups[index], reply, strict=False):
                    checksums = (self._resources[k].checksums for k in self._pending.pop(key)[1])
                    yield key, result | {"inputs": dict(ChainMap(*checksums))}

    def _load_resources(self, experiment: Experiment) -> list[str]:
        """Load what `experiment` needs from files, unless it is loaded, and return the keys."""
        loader, keys = ExperimentLoader(experiment, self._base), []
        for reference in filter(is_file_reference, experiment.list_references()):
            keys.append(key := loader.get_resource_key(reference))
            if key not in self._resources:
                load = load_pickled_resource if self._config.ray else load_resource
                with pause_timer():
                    self._resources[key] = load(experiment, self._base, reference)
        return keys

    def _share_resources(self, stack: ExitStack) -> dict[str, Any]:
        """Return what tasks receive for each resource. On Ray, this opens a session in `stack`."""
        if not self._config.ray:
            return {key: resource.value for key, resource in self._resources.items()}
        with pause_timer():
            from omo_agents.runtime.ray.session import ray_session
            from omo_agents.runtime.ray.tasks import put_object

            stack.enter_context(ray_session(self._config.address))
        return {key: put_object(resource.value) for key, resource in self._resources.items()}

    def _run_tasks(
        self, tasks: Sequence[tuple[Any, ...]]
    ) -> Generator[tuple[int, list[TrialResult] | ClusterError]]:
        if not (self._config.ray and tasks):
            return ((index, run_trials(*task)) for index, task in enumerate(tasks))
        from omo_agents.runtime.ray.tasks import run_tasks

        return run_tasks(run_trials, tasks, self._config.workers, self._config.queue_timeout)


def _group_trials(experiments: Mapping[str, Experiment]) -> list[Sequence[str]]:
    """Return groups of two or more keys whose experiments differ only in seed and step size."""
    groups = defaultdict(list)
    for key, experiment in experiments.items():
        settings = experiment.model_dump(exclude={"seed"}, exclude_none=True)
        if isinstance(getattr(experiment.learner, "step", None), float):
            settings["learner"]["step"] = "constant"
        groups[json.dumps(settings, sort_keys=True)].append(key)
    chunks = (c for keys in groups.values() for c in batched(keys, _MAX_GROUP_SIZE, strict=False))
    return [chunk for chunk in chunks if len(chunk) > 1]

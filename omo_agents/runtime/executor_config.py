"""The options that choose where and how a run's learners execute."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from omo_agents._support.arrays import as_count, as_positive
from omo_agents._support.errors import InputError
from omo_agents._support.timer import pause_timer
from omo_agents.runtime.asynchronous import AsynchronousExecutor
from omo_agents.runtime.batch.coordinator import BatchCoordinator
from omo_agents.runtime.coordinator import Coordinator
from omo_agents.runtime.executor import Executor, LocalExecutor
from omo_agents.runtime.partition import get_default_worker_count, has_splittable_set
from omo_agents.runtime.schedule import ScheduleLike, as_schedule

DEFAULT_QUEUE_TIMEOUT = 600.0
DEFAULT_MAX_STALENESS = 100


@dataclass(frozen=True)
class ExecutorConfig:
    """The arguments of `play` that choose the executor.

    Raises:
        InputError: An argument is invalid, or contradicts another.
    """

    ray: bool = False
    workers: int | None = None
    address: str | None = None
    actor_options: Mapping[str, Any] | None = None
    queue_timeout: float = DEFAULT_QUEUE_TIMEOUT
    asynchronous: bool = False
    max_staleness: int | None = None
    schedule: ScheduleLike | None = None

    def __post_init__(self) -> None:
        if self.workers is not None:
            as_count("workers", self.workers)
        if self.queue_timeout != math.inf:
            as_positive("queue_timeout", self.queue_timeout, allow_zero=True)
        if self.max_staleness is not None:
            as_count("max_staleness", self.max_staleness, 0)
            if not self.asynchronous:
                raise InputError(f"max_staleness={self.max_staleness} needs asynchronous=True")
        self._validate_actor_options()

    @property
    def uses_ray(self) -> bool:
        """Whether an argument asks for Ray. A schedule's replay needs it only on request."""
        if self.ray or self.address is not None or self.actor_options is not None:
            return True
        return self.schedule is None and (self.workers is not None or self.asynchronous)

    @contextmanager
    def attach_executor(
        self, coordinator: Coordinator | BatchCoordinator, state: Mapping[str, Any] | None = None
    ) -> Iterator[None]:
        """Run the learners of `coordinator`, from `state` if given, until the block exits."""
        config = self._with_stored_options(state)
        schedule = None if config.schedule is None else as_schedule(config.schedule)
        worker_count = config.workers if schedule is None else schedule.shape[2]
        if config.workers not in (None, worker_count):
            raise InputError(f"schedule has {worker_count} workers; omit workers={config.workers}")
        with ExitStack() as stack:
            # `run.seconds` excludes queueing, and the start-up of Ray and its actors.
            with pause_timer() if config.uses_ray else nullcontext():
                executor: Executor = LocalExecutor()
                if config.uses_ray:
                    executor, worker_count = config._open_ray(stack, coordinator, worker_count)
                worker_count = worker_count or 1
                if config.asynchronous or schedule is not None:
                    bound = config._get_max_staleness()
                    executor = AsynchronousExecutor(executor, worker_count, bound, schedule)
                coordinator.attach_executor(executor, worker_count, state)
            yield

    def get_manifest_entries(self) -> dict[str, Any]:
        """Return the options that change a run's result, for `with_manifest_entries`."""
        if self.schedule is not None:
            return {"is_replay": True}
        return {"max_staleness": self._get_max_staleness()} if self.asynchronous else {}

    def with_manifest_entries(self, manifest: Mapping[str, Any]) -> ExecutorConfig:
        """Return the options that repeat the run of `manifest`, which has no checkpoint."""
        if manifest.get("is_replay"):
            raise InputError(
                "the run replays a schedule, and has no checkpoint; start it again with overwrite"
            )
        max_staleness = manifest.get("max_staleness")
        return replace(self, asynchronous=max_staleness is not None, max_staleness=max_staleness)

    def _get_max_staleness(self) -> int:
        return DEFAULT_MAX_STALENESS if self.max_staleness is None else int(self.max_staleness)

    def _open_ray(
        self,
        stack: ExitStack,
        coordinator: Coordinator | BatchCoordinator,
        worker_count: int | None,
    ) -> tuple[Executor, int]:
        from omo_agents.runtime.ray.session import ray_session

        stack.enter_context(ray_session(self.address))
        from omo_agents.runtime.ray.executor import RayExecutor
        from omo_agents.runtime.ray.placement import Placement

        groups = coordinator.learner_groups
        placement = Placement(self._validate_actor_options(), self.queue_timeout)
        is_threaded = has_splittable_set(groups)
        executor = stack.enter_context(closing(RayExecutor(placement, is_threaded)))
        cpu_count = placement.count_cpus(worker_count)
        if worker_count is None:
            worker_count = get_default_worker_count(groups, cpu_count)
            worker_count = placement.limit_actor_count(worker_count, is_threaded)
        return executor, worker_count

    def _validate_actor_options(self) -> dict[str, Any]:
        if self.actor_options is None:
            return {}
        from omo_agents.runtime.ray.options import validate_actor_options

        return validate_actor_options(self.actor_options)

    def _with_stored_options(self, state: Mapping[str, Any] | None) -> ExecutorConfig:
        """An asynchronous run continues as such, because each worker counts its own rounds."""
        if not state or "arrivals" not in state:
            return self
        if self.workers not in (None, state["workers"]):
            raise InputError(
                f"an asynchronous run keeps its {state['workers']} workers; "
                f"omit workers={self.workers}"
            )
        return replace(
            self,
            workers=state["workers"],
            asynchronous=True,
            max_staleness=state["arrivals"]["max_staleness"],
            schedule=state["arrivals"]["replay_schedule"],
        )

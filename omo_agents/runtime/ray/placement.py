"""Chooses the number and size of a run's actors, and queues for their resources."""

import logging
import math
from collections.abc import Mapping
from time import monotonic, sleep
from typing import Any

import ray
from ray._private.state import available_resources_per_node
from ray.util.placement_group import (
    get_current_placement_group,
    placement_group,
    remove_placement_group,
)
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from omo_agents._support.errors import ClusterError
from omo_agents.runtime.partition import MAX_DEDICATED_ACTORS
from omo_agents.runtime.ray.local_cluster import is_private_cluster

_FIRST_MESSAGE_SECONDS, _MESSAGE_INTERVAL_SECONDS = 2, 8
_MIN_START_TIMEOUT_SECONDS = 120
#: Ray's count of free CPUs lags behind actors that have just been stopped.
_RESOURCE_LAG_SECONDS = 1
#: Multi-threaded actors are of equal size, and may leave the rest of the free CPUs unused.
_MIN_CPU_UTILIZATION = 0.75

log = logging.getLogger("omo_agents")


class Placement:
    """Reserves the resources of a run's actors all at once, so that runs cannot deadlock.

    Args:
        actor_options: Ray's options for each actor.
        queue_timeout: The maximum time to wait for resources, in seconds.

    Attributes:
        thread_count: The number of threads of each actor, after `reserve_resources`.
        is_cpu_reserved: Whether the caller already holds the CPUs, after `count_cpus`.
    """

    thread_count = 1

    def __init__(self, actor_options: Mapping[str, Any], queue_timeout: float) -> None:
        self._options, self.queue_timeout = dict(actor_options), queue_timeout
        self._start_time = monotonic()
        # The resources of a caller's placement group, such as a Tune trial's, are already reserved.
        self._group = self._caller_group = get_current_placement_group()
        self.is_cpu_reserved = self._caller_group is not None
        self._node_cpu_counts: list[int] = []

    def count_cpus(self, requested_count: int | None) -> int:
        """Return the number of CPUs that the run may use, after queueing for the first one."""
        if self._caller_group:
            counts = [int(bundle.get("CPU", 0)) for bundle in self._caller_group.bundle_specs]
        elif not any(counts := _count_free_cpus(requested_count)):
            if caller_cpu_count := _count_caller_actor_cpus():
                counts, self.is_cpu_reserved = [caller_cpu_count], True
            elif "num_cpus" not in self._options:
                self._wait_for_first_cpu()
                counts = _count_free_cpus(requested_count)
        self._node_cpu_counts = [count for count in counts if count] or [1]
        return sum(self._node_cpu_counts)

    def limit_actor_count(self, actor_count: int, is_threaded: bool) -> int:
        """Reduce a default `actor_count` to one actor per node, or to what the resources allow."""
        if is_threaded and "num_cpus" not in self._options:
            min_cpu_count = _MIN_CPU_UTILIZATION * sum(self._node_cpu_counts)
            sizes = range(1, max(self._node_cpu_counts) + 1)
            size = max(size for size in sizes if size * self._count_slots(size) >= min_cpu_count)
            actor_count = self._count_slots(size)
        totals = self._get_total_resources()
        limits = [
            int(totals[name] / amount + 1e-6)
            for name, amount in _get_bundle(self._options).items()
            if totals.get(name, 0) >= amount
        ]
        return min([actor_count, *limits])

    def reserve_resources(self, actor_count: int, is_threaded: bool) -> None:
        """Wait until the resources of `actor_count` actors are reserved.

        Raises:
            ClusterError: The resources did not become free in time, or can never do so.
        """
        cpus = self._options.get("num_cpus", self._divide_cpus(actor_count, is_threaded))
        self.thread_count = max(1, int(cpus))
        self._options.setdefault("num_cpus", 0 if self.is_cpu_reserved else cpus)
        bundle = _get_bundle(self._options)
        description = (
            f"{actor_count} actor{'s' * (actor_count > 1)} with {_format_bundle(bundle)} each"
        )
        if self._caller_group or is_private_cluster():
            self._check_feasible(bundle, actor_count, description)
        if bundle and not self._caller_group:
            selector = self._options.get("label_selector")
            self._group = placement_group(
                [bundle] * actor_count,
                "SPREAD",
                bundle_label_selector=[selector] * actor_count if selector else None,
            )
            self._wait_in_queue([self._group.ready()], description)

    def get_actor_options(self, actor_index: int, previous_node_id: str | None) -> dict[str, Any]:
        """Return the options of an actor, or of the replacement of one on `previous_node_id`."""
        options = dict(self._options)
        needs_only_cpus = _get_bundle(options).keys() <= {"CPU"}
        if previous_node_id and needs_only_cpus:
            # It reserves nothing, since its CPUs may have been lost with its node.
            strategy: Any = NodeAffinitySchedulingStrategy(previous_node_id, soft=True)
            options["num_cpus"] = 0
        elif self._group is None:
            strategy = "SPREAD"
        elif self._caller_group is None:
            strategy = PlacementGroupSchedulingStrategy(self._group, actor_index)
        else:
            # The caller itself usually occupies the first bundle.
            bundle_index = -1 if _get_bundle(options) else ~actor_index % self._group.bundle_count
            strategy = PlacementGroupSchedulingStrategy(self._group, bundle_index)
        return {**options, "scheduling_strategy": strategy}

    def close(self) -> None:
        """Release the reservation, or leave the queue."""
        if self._group and not self._caller_group:
            remove_placement_group(self._group)

    def _count_slots(self, thread_count: int) -> int:
        return sum(count // thread_count for count in self._node_cpu_counts)

    def _divide_cpus(self, actor_count: int, is_threaded: bool) -> float:
        """Return the CPUs of each actor. A few actors share CPUs if there are too few."""
        cpu_count = sum(self._node_cpu_counts)
        if actor_count > max(cpu_count, MAX_DEDICATED_ACTORS):
            return 1
        if actor_count > cpu_count:
            return math.floor(100 / math.ceil(actor_count / cpu_count)) / 100
        sizes = range(1, max(self._node_cpu_counts) + 1) if is_threaded else [1]
        return max(size for size in sizes if self._count_slots(size) >= actor_count)

    def _get_total_resources(self) -> Mapping[str, float]:
        if self._caller_group is None:
            return dict(ray.cluster_resources())
        bundles = self._caller_group.bundle_specs
        names = {name for bundle in bundles for name in bundle}
        return {name: sum(bundle.get(name, 0) for bundle in bundles) for name in names}

    def _check_feasible(self, bundle: Mapping[str, float], count: int, description: str) -> None:
        totals = self._get_total_resources()
        for name, amount in bundle.items():
            if count * amount > totals.get(name, 0) + 1e-6:
                source = "placement group" if self._caller_group else "private Ray cluster"
                raise ClusterError(
                    f"cannot start {description}: the {source} has {totals.get(name, 0):g} {name}; "
                    "reduce workers or actor_options"
                )

    def _wait_for_first_cpu(self) -> None:
        """Queue for one CPU. The demand makes an autoscaler add a node."""
        self._group = placement_group([{"CPU": 1}])
        self._wait_in_queue([self._group.ready()], "a free CPU")
        self.close()
        self._group = None

    def _wait_in_queue(self, references: list[Any], description: str) -> None:
        wait_in_queue(references, description, self.queue_timeout, self._start_time)


def wait_in_queue(
    references: list[Any],
    description: str,
    timeout: float,
    start_time: float,
    is_starting: bool = False,
) -> None:
    """Wait until one of `references` is ready, and log that the run waits for `description`.

    `is_starting` marks the start of a process, which normally takes seconds and is no warning.

    Raises:
        ClusterError: `timeout` seconds have passed since the `monotonic` time `start_time`.
    """
    interval, level = _FIRST_MESSAGE_SECONDS, logging.WARNING
    if is_starting:
        interval, level = _MESSAGE_INTERVAL_SECONDS, logging.INFO
        timeout = max(timeout, _MIN_START_TIMEOUT_SECONDS)
    while True:
        remaining_seconds = max(start_time + timeout - monotonic(), 0.1)
        if ray.wait(references, timeout=min(interval, remaining_seconds), fetch_local=False)[0]:
            return
        _report_queueing(description, timeout, monotonic() - start_time, level)
        interval, level = _MESSAGE_INTERVAL_SECONDS, logging.INFO


def _report_queueing(description: str, timeout: float, elapsed_seconds: float, level: int) -> None:
    """Log a wait for `description`, or raise `ClusterError` if it has lasted `timeout` seconds."""
    free_count = ray.available_resources().get("CPU", 0)
    status = f"{free_count:g} of {ray.cluster_resources().get('CPU', 0):g} CPUs are free"
    if elapsed_seconds >= timeout:
        raise ClusterError(
            f"Ray did not provide {description} within queue_timeout={timeout:g} s ({status}); "
            "increase queue_timeout, request fewer resources, or add nodes"
        )
    message = "Waiting for Ray to provide %s (%s; %.0f s of queue_timeout=%g)."
    log.log(level, message, description, status, elapsed_seconds, timeout)


def _get_bundle(options: Mapping[str, Any]) -> dict[str, float]:
    """Return the resources that an actor with `options` needs, as a placement group's bundle."""
    bundle = {
        "CPU": options.get("num_cpus"),
        "GPU": options.get("num_gpus"),
        "memory": options.get("memory"),
        **options.get("resources", {}),
    }
    if accelerator_type := options.get("accelerator_type"):
        bundle[f"accelerator_type:{accelerator_type}"] = 0.001
    return {name: amount for name, amount in bundle.items() if amount}


def _format_bundle(bundle: Mapping[str, float]) -> str:
    return ", ".join(f"{amount:g} {name}" for name, amount in bundle.items())


def _count_free_cpus(requested_count: int | None) -> list[int]:
    """Return the number of free CPUs on each node."""
    total_count = int(ray.cluster_resources().get("CPU", 0))
    expected_count = min(requested_count or total_count, total_count)
    deadline = monotonic() + _RESOURCE_LAG_SECONDS
    while True:
        if ray.util.client.ray.is_connected():
            # Ray Client cannot read the nodes' state itself.
            nodes = ray.get(ray.remote(num_cpus=0)(available_resources_per_node).remote())
        else:
            nodes = available_resources_per_node()
        counts = [int(resources.get("CPU", 0) + 1e-3) for resources in nodes.values()]
        if sum(counts) >= expected_count or monotonic() > deadline:
            return counts
        sleep(0.02)


def _count_caller_actor_cpus() -> int:
    """Return the CPUs of the calling actor. Unlike a task, it keeps them while it waits."""
    context = ray.get_runtime_context()
    if context.worker.mode != ray.WORKER_MODE or context.get_actor_id() is None:
        return 0
    return math.ceil(float(context.get_assigned_resources().get("CPU", 0)))

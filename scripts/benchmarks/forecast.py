"""Predicts the time of a round on 1 to 16 nodes, from parts that are measured on this machine.

    uv run scripts/benchmarks/forecast.py NETWORKS/chicago-regional

Each node has one actor. With n nodes of c cores, a round takes

    driver + latency + n · message + repeated + (slowest shard − repeated) · thread fraction,

where the thread fraction is 1/c, or more if a shard has fewer than c thread tasks. All parts are
processor times. The latency is an actor's and the driver's fixed time for a round's messages.
"""

import argparse
import math
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import ray.cloudpickle
from actors import limit_threads, start_actors
from timing import build_round_job

import omo_agents as omo
from omo_agents.runtime.executor import Arguments, LocalExecutor

NODE_COUNTS, CORE_COUNTS = (1, 2, 4, 8, 16), (4, 16)
#: The timed rounds follow as many untimed ones. The last of them also measures the gap.
ROUND_COUNT = 10
_MESSAGE_ROUND_COUNT, _MESSAGE_ACTOR_COUNTS = 100, (2, 6)
_BYTES_PER_SECOND = 10e9 / 8
#: Each of a round's two queries sends flows and costs, and receives flows. A gap sends costs.
_VECTORS_PER_ROUND = 2 * 3 + 1 / ROUND_COUNT


@dataclass(frozen=True)
class RoundParts:
    """The parts of a round, in seconds."""

    one_thread: float
    driver: float
    repeated: float
    slowest_shards: dict[int, float]
    latency: float
    message: float
    transfer: float
    task_counts: dict[int, int]

    @property
    def serial_fraction(self) -> float:
        return (self.driver + self.repeated) / self.one_thread

    def predict_speedup(self, node_count: int, core_count: int, has_network: bool = False) -> float:
        task_count = self.task_counts[node_count]
        thread_fraction = math.ceil(task_count / core_count) / task_count
        divided = (self.slowest_shards[node_count] - self.repeated) * thread_fraction
        messages = self.latency + node_count * self.message
        messages += has_network * (node_count - 1) * self.transfer
        return self.one_thread / (self.driver + messages + self.repeated + divided)


class _TimedExecutor(LocalExecutor):
    """Adds up each shard's processor time, including its part of the gap."""

    is_remote = True
    seconds: Any = 0.0

    def call_all_groups(self, method: Callable[..., Any], arguments: Arguments) -> list[Any]:
        results, times = [], [process_time()]
        for group, values in zip(self.learner_groups, arguments, strict=True):
            results.append(method(group, *values))
            times.append(process_time())
        self.seconds = self.seconds + np.diff(times)
        return results


class _IdleLearner(omo.Learner):
    """Exchanges the default learner's messages, and computes nothing."""

    stackable = True

    def start(self, context: omo.Seat) -> omo.State:
        return omo.State(x=np.zeros(context.space.dimension))

    def after_probe(self, context: omo.Seat, state: omo.State, feedback: omo.Feedback) -> None:
        pass

    def update(self, context: omo.Seat, state: omo.State, feedback: omo.Feedback) -> None:
        pass


def _time_shards(game: omo.Game, shard_count: int) -> tuple[float, np.ndarray, int]:
    """Return a round's processor time in the driver and in each shard, and a shard's tasks."""
    coordinator, executor = omo.Coordinator(game, every=ROUND_COUNT), _TimedExecutor()
    coordinator.attach_executor(executor, shard_count)
    play_rounds = build_round_job(coordinator, ROUND_COUNT)
    play_rounds()
    executor.seconds, start_time = 0.0, process_time()
    play_rounds()
    driver_seconds = process_time() - start_time - executor.seconds.sum()
    task_count = min(len(group.context.space._loader._parts) for group in executor.learner_groups)
    return driver_seconds / ROUND_COUNT, executor.seconds / ROUND_COUNT, task_count


def _time_idle_round(game: omo.Game, actor_count: int) -> np.ndarray:
    """Return the driver's and one actor's processor time in a round without computation."""
    coordinator = omo.Coordinator(game, _IdleLearner(), every=10**9)

    def read_clocks() -> np.ndarray:
        if not actor_count:
            return np.array([process_time(), 0])
        actor = coordinator.executor.workers[0].actor
        return np.array([process_time(), ray.get(actor.run_task.remote(process_time))])

    with ExitStack() as stack:
        if actor_count:
            start_actors(coordinator, stack, workers=actor_count)
        build_round_job(coordinator, ROUND_COUNT)()
        start_times = read_clocks()
        build_round_job(coordinator, _MESSAGE_ROUND_COUNT)()
        return (read_clocks() - start_times) / _MESSAGE_ROUND_COUNT


def measure_round_parts(
    network: omo.Network, node_counts: Sequence[int] = NODE_COUNTS
) -> RoundParts:
    """Measure the parts of the default learner's round on `network`, in an open Ray session."""
    # Ray's workers cannot import this module.
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    game = omo.RoadGame(network)
    with limit_threads(1):
        times = {node_count: _time_shards(game, node_count) for node_count in node_counts}
    (driver, (unsharded,), _), (_, shards, _) = times[1], times[node_counts[-1]]
    local, few, many = (_time_idle_round(game, count) for count in (0, *_MESSAGE_ACTOR_COUNTS))
    message = (many[0] - few[0]) / np.ptp(_MESSAGE_ACTOR_COUNTS)
    fixed_driver_seconds = few[0] - local[0] - _MESSAGE_ACTOR_COUNTS[0] * message
    return RoundParts(
        one_thread=driver + unsharded,
        driver=driver,
        repeated=(shards.sum() - unsharded) / (len(shards) - 1),
        slowest_shards={count: seconds.max() for count, (_, seconds, _) in times.items()},
        latency=max(fixed_driver_seconds, 0) + few[1],
        message=message,
        transfer=_VECTORS_PER_ROUND * 8 * len(network.tail) / _BYTES_PER_SECOND,
        task_counts={count: task_count for count, (*_, task_count) in times.items()},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("network", type=Path, help="the directory of a road network")
    with omo.ray_session():
        parts = measure_round_parts(omo.read_network(parser.parse_args().network))
    for name in ("one_thread", "driver", "repeated", "latency", "message", "transfer"):
        print(f"{name}: {1e3 * getattr(parts, name):.3g} ms")
    headers = [f"{count} cores each{note}" for count in CORE_COUNTS for note in ("", ", 10 Gb/s")]
    print(f"\n| Nodes | Slowest shard, ms | Thread tasks | {' | '.join(headers)} |\n{'|---' * 7}|")
    for node_count in NODE_COUNTS:
        speedups = [
            f"{parts.predict_speedup(node_count, core_count, has_network):.1f}"
            for core_count in CORE_COUNTS
            for has_network in (False, True)
        ]
        task_count = parts.task_counts[node_count]
        shard_milliseconds = 1e3 * parts.slowest_shards[node_count]
        print(
            f"| {node_count} | {shard_milliseconds:.3g} | {task_count} | {' | '.join(speedups)} |"
        )


if __name__ == "__main__":
    main()

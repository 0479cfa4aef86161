"""Times rounds and sweeps on Ray against one process."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import instances
import ray
from actors import limit_threads, start_actors
from forecast import CORE_COUNTS, ROUND_COUNT, measure_round_parts
from timing import Row, build_round_job, measure_min_seconds

import omo_agents as omo

_CPU_COUNT, _FIRM_COUNT = 2, 5
_TARGET_SPEEDUPS = {"Berlin-Center": 1.7, "Manhattan scale": 1.5}
# Cells that differ in their rounds are not batched.
_SWEEP = {"scenario": "mln", "sweep": {"rounds": list(range(30_000, 30_008))}}


def _build_empty_call_job(actor_count: int, call_count: int) -> Callable[[], object]:
    """Return a job that calls `actor_count` idle actors at once, `call_count` times."""

    class IdleActor:  # local, because Ray's workers cannot import this module
        def do_nothing(self) -> None:
            pass

    actors = [ray.remote(num_cpus=0)(IdleActor).remote() for _ in range(actor_count)]
    return lambda: [
        ray.get([actor.do_nothing.remote() for actor in actors]) for _ in range(call_count)
    ]


def _measure_market_round(round_count: int = 300) -> Row:
    with ExitStack() as stack:
        coordinator = start_actors(omo.Coordinator(omo.load("mln")), stack, workers=_FIRM_COUNT)
        jobs = (
            build_round_job(coordinator, round_count),
            _build_empty_call_job(_FIRM_COUNT, round_count),
        )
        round_seconds, empty_seconds = measure_min_seconds(jobs, 7)
    description = f"a round ({1e3 * round_seconds / round_count:.3g} ms), over five empty calls"
    return f"MLN on five actors: {description}", round_seconds / empty_seconds, "<=", 1.2


def _measure_road_round(name: str, network: omo.Network, round_count: int = 10) -> Row:
    game = omo.RoadGame(network)
    with ExitStack() as stack, limit_threads(1):
        remote = start_actors(omo.Coordinator(game), stack, workers=_CPU_COUNT)
        coordinators = omo.Coordinator(game), remote
        jobs = [build_round_job(coordinator, round_count) for coordinator in coordinators]
        thread_seconds, actor_seconds = measure_min_seconds(jobs, 4)
    description = f"one thread's round ({1e3 * thread_seconds / round_count:.3g} ms)"
    ratio = thread_seconds / actor_seconds
    return f"{name}: {description}, over two actors'", ratio, ">=", _TARGET_SPEEDUPS[name]


def _measure_regional_rounds(network: omo.Network) -> list[Row]:
    game = omo.RoadGame(network)
    with ExitStack() as stack, limit_threads(_CPU_COUNT):
        local, remote = (omo.Coordinator(game, every=ROUND_COUNT) for _ in range(2))
        start_actors(remote, stack, workers=_CPU_COUNT, actor_options={"num_cpus": 1})
        jobs = [build_round_job(coordinator, ROUND_COUNT) for coordinator in (local, remote)]
        thread_seconds, actor_seconds = measure_min_seconds(jobs, 2)
    parts, core_count = measure_round_parts(network, (1, 4, 16)), CORE_COUNTS[-1]
    thread_milliseconds = 1e3 * thread_seconds / ROUND_COUNT
    rows = [
        (
            f"a round on two actors, over two threads' ({thread_milliseconds:.3g} ms)",
            actor_seconds / thread_seconds,
            "<=",
            1.05,
        ),
        (
            f"the serial part of one thread's round ({1e3 * parts.one_thread:.3g} ms), in %",
            100 * parts.serial_fraction,
            "<=",
            4,
        ),
        (
            f"the predicted speed-up on 4 nodes of {core_count} cores",
            parts.predict_speedup(4, core_count),
            ">=",
            15,
        ),
    ]
    return [(f"Chicago regional: {description}", *rest) for description, *rest in rows]


def _measure_asynchronous_rounds(update_seconds: float = 0.01) -> Row:
    @dataclass(frozen=True)
    class SlowLearner(omo.DualAveraging):
        seconds: float = 0.0

        def update(self, context: omo.Seat, state: omo.State, feedback: omo.Feedback) -> None:
            time.sleep(self.seconds)
            super().update(context, state, feedback)

    game, rates = omo.load("mln"), []
    learners = {
        game.names[0]: SlowLearner(seconds=10 * update_seconds),
        "*": SlowLearner(seconds=update_seconds),
    }
    for is_asynchronous, round_count in ((False, 10), (True, 100)):
        with ExitStack() as stack:
            coordinator = omo.Coordinator(game, learners)
            start_actors(coordinator, stack, asynchronous=is_asynchronous)
            (seconds,) = measure_min_seconds([build_round_job(coordinator, round_count)], 2)
        rates.append(round_count / seconds)
    description = (
        f"One of five learners takes {1e4 * update_seconds:g} ms, the others "
        f"{1e3 * update_seconds:g} ms: asynchronous rounds a second ({rates[1]:.3g}), "
        "over synchronous"
    )
    return description, rates[1] / rates[0], ">=", 5


def _run_sweep(worker_count: int) -> None:
    with TemporaryDirectory() as directory:
        omo.sweep(_SWEEP, directory, workers=worker_count)


def _measure_sweep() -> Row:
    jobs = [partial(_run_sweep, 1), partial(_run_sweep, _CPU_COUNT)]
    serial_seconds, parallel_seconds = measure_min_seconds(jobs, 2)
    description = f"A sweep of 8 cells: one core ({serial_seconds:.3g} s), over two"
    return description, serial_seconds / parallel_seconds, ">=", 1.8


def measure_rows(quick: bool, networks: Path) -> list[Row]:
    with omo.ray_session():
        rows = [_measure_market_round(), _measure_asynchronous_rounds()]
        cities = instances.load_networks(networks, quick)
        rows += [
            _measure_road_round(name, city) for name, city in cities if name in _TARGET_SPEEDUPS
        ]
        if not quick and (directory := networks / "chicago-regional").is_dir():
            rows += _measure_regional_rounds(omo.read_network(directory))
        return rows if quick else [*rows, _measure_sweep()]

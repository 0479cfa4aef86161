"""Times the solver and the default learner on regional networks, and the solver at junctions."""

from pathlib import Path
from time import perf_counter

import instances
import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from timing import Row, measure_min_seconds, run_in_subprocess

import omo_agents as omo
from omo_agents._support.timer import get_compute_time

_THREAD_COUNT = 2
_CHICAGO_FACTORS = {"toll_factor": 0.1, "distance_factor": 0.25}
_WINNIPEG_JUNCTIONS = {"junction_period_hours": 7, "give_way_capacity": 400}
# A process of its own gives each job its peak memory, which includes reading the files.
_JOB_SCRIPT = """
from omo_agents._support.timer import get_compute_time
omo.set_threads({thread_count})
network = omo.read_network({directory!r}, **{options!r})
start_time = get_compute_time()
{job}
print(get_compute_time() - start_time)
"""
_RUN_JOB = """
run = omo.play(omo.RoadGame(network), until_gap=1e-4)
run.summary()
assert run.reached
"""


def _run_job(directory: Path, options: dict[str, float], job: str) -> list[float]:
    """Return the seconds and the peak memory in GB of `job`, which uses `network`."""
    arguments = {"directory": str(directory.resolve()), "options": options, "job": job}
    return run_in_subprocess(_JOB_SCRIPT.format(thread_count=_THREAD_COUNT, **arguments))


def _time_dijkstra(network: omo.Network) -> float:
    size = len(network.nodes)
    graph = csr_array((network.costs(0), (network.tail, network.head)), shape=(size, size))
    zones, start_time = np.union1d(network.origin, network.destination), perf_counter()
    dijkstra(graph, indices=zones)
    return perf_counter() - start_time


def _measure_chicago(directory: Path, quick: bool) -> list[Row]:
    peer = _time_dijkstra(omo.read_network(directory, **_CHICAGO_FACTORS))
    jobs = [("solve to 1e-8", "omo.solve(network, 1e-8)", 1.5, 0.7)]
    if not quick:
        jobs.append(("AdaWeight to 1e-4, with its verdict", _RUN_JOB, 6.0, 1.0))
    rows: list[Row] = []
    for name, job, max_ratio, max_memory in jobs:
        seconds, peak = _run_job(directory, _CHICAGO_FACTORS, job)
        comparison = f"({seconds:.3g} s), over SciPy's Dijkstra from all zones ({peer:.3g} s)"
        rows.append((f"Chicago regional: {name} {comparison}", seconds / peer, "<=", max_ratio))
        rows.append((f"Chicago regional: {name}, peak GB", peak, "<=", max_memory))
    return rows


def _measure_austin(directory: Path) -> list[Row]:
    seconds, peak = _run_job(directory, {}, "omo.solve(network, 1e-4)")
    network, start_time = omo.read_network(directory), get_compute_time()
    coordinator = omo.Coordinator(omo.RoadGame(network))
    while get_compute_time() - start_time < seconds:
        coordinator.step()
    gap = omo.relative_gap(network, coordinator.result().x)
    description = f"Austin: AdaWeight's gap after the {seconds:.3g} s that solve takes to 1e-4"
    return [(description, gap, ">=", 1e-4), ("Austin: solve to 1e-4, peak GB", peak, "<=", 1.0)]


def _measure_junctions(directory: Path) -> list[Row]:
    jobs = [
        lambda network=network: omo.solve(instances.copy_without_caches(network), 1e-10)
        for network in (
            omo.read_network(directory, **_WINNIPEG_JUNCTIONS),
            omo.read_network(directory, ignore_junctions=True),
        )
    ]
    seconds, plain_seconds = measure_min_seconds(jobs, 3)
    description = f"Winnipeg-Asymmetric: give-way costs to 1e-10 ({seconds:.3g} s), over plain BPR"
    return [(description, seconds / plain_seconds, "<=", 10.0)]


def measure_rows(quick: bool, networks: Path) -> list[Row]:
    rows = []
    if (directory := networks / "Winnipeg-Asymmetric").is_dir():
        rows += _measure_junctions(directory)
    if (directory := networks / "chicago-regional").is_dir():
        rows += _measure_chicago(directory, quick)
    if (directory := networks / "Austin").is_dir() and not quick:
        rows += _measure_austin(directory)
    return rows

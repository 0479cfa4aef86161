"""Times the road equilibrium solver against AequilibraE, and `omo solve` from the shell."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import instances
from aequilibrae_timer import time_assignment
from timing import Row, run_in_subprocess

import omo_agents as omo
from omo_agents._support.timer import get_compute_time

_THREAD_COUNT = 2
_TARGET_RATIO = {
    "Anaheim": 0.25,
    "Winnipeg": 0.08,
    "Chicago-Sketch": 0.14,
    "Berlin-Center": 0.14,
    "Manhattan scale": 0.7,
}
_BEST_KNOWN_OBJECTIVE = {
    "Anaheim": 1286032.17109603,
    "Winnipeg": 827911.49462996,
    "Chicago-Sketch": 17313018.73874779,
    "Berlin-Center": 20817213.19861,
}


def _time_solve(network: omo.Network, gap: float) -> tuple[float, float]:
    """The seconds, building the hierarchy included, and the objective."""
    uncached, start_time = instances.copy_without_caches(network), get_compute_time()
    objective = omo.solve(uncached, gap).objective
    return get_compute_time() - start_time, objective


def _measure_network(name: str, network: omo.Network) -> list[Row]:
    """Each time is the best of three, except AequilibraE's where one run takes over a second."""
    peer = time_assignment(network, 1e-4, threads=1)
    if peer < 1:
        peer = min(peer, *(time_assignment(network, 1e-4, threads=1) for _ in range(2)))
    (default_seconds, _), (precise_seconds, objective) = (
        min(_time_solve(network, gap) for _ in range(3)) for gap in (1e-8, 1e-12)
    )
    comparison = f"solve to 1e-8 ({default_seconds:.3g} s), over AequilibraE to 1e-4 ({peer:.3g} s)"
    rows = [
        (f"{name}: {comparison}", default_seconds / peer, "<=", _TARGET_RATIO[name]),
        (f"{name}: solve to 1e-12, over 1e-8", precise_seconds / default_seconds, "<=", 3.0),
    ]
    if name in _BEST_KNOWN_OBJECTIVE:
        error = abs(objective / _BEST_KNOWN_OBJECTIVE[name] - 1)
        rows.append((f"{name}: distance from the best-known objective", error, "<=", 1e-11))
    return rows


def _time_command(directory: Path, **environment: str) -> float:
    command = [sys.executable, "-c", "from omo_agents.cli import main; main()", "solve", directory]
    start_time = perf_counter()
    subprocess.run(
        list(map(str, command)), env=os.environ | environment, capture_output=True, check=True
    )
    return perf_counter() - start_time


def _measure_processes(chicago: Path, quick: bool) -> list[Row]:
    compiled = min(_time_command(chicago) for _ in range(3))
    rows = [("Chicago-Sketch: omo solve from the shell, seconds", compiled, "<=", 2.0)]
    if quick:
        return rows
    with TemporaryDirectory() as empty:
        first = _time_command(chicago, NUMBA_CACHE_DIR=empty)
    (peak,) = run_in_subprocess(
        f"omo.solve(instances.build_manhattan_scale({str(chicago)!r}), 1e-12)"
    )
    return [
        *rows,
        ("Chicago-Sketch: the first omo solve, which compiles, seconds", first, "<=", 30.0),
        ("Manhattan scale: peak memory of a solve to 1e-12, GB", peak, "<=", 2.0),
    ]


def measure_rows(quick: bool, networks: Path) -> list[Row]:
    chicago = networks / "Chicago-Sketch"
    rows = _measure_processes(chicago, quick) if chicago.is_dir() else []
    omo.set_threads(_THREAD_COUNT)
    try:
        for name, network in instances.load_networks(networks, quick):
            rows += _measure_network(name, network)
    finally:
        omo.set_threads(None)
    return rows

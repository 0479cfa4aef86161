"""Timing helpers for the benchmarks."""

import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter

import numpy as np

import omo_agents as omo

#: A description, the measured value, "<=" or ">=", and the target.
Row = tuple[str, float, str, float]

# Linux only. The portable `ru_maxrss` starts from the parent's peak.
_SUBPROCESS_SCRIPT = """
import omo_agents as omo
import instances
{code}
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 / 1e9)
"""


def measure_min_seconds(jobs: Sequence[Callable[[], object]], repeat_count: int) -> list[float]:
    """Return each job's minimum time. Runs are interleaved, and the first is a warm-up."""
    seconds = np.empty((repeat_count + 1, len(jobs)))
    for repeat_index, job_index in np.ndindex(seconds.shape):
        start_time = perf_counter()
        jobs[job_index]()
        seconds[repeat_index, job_index] = perf_counter() - start_time
    return seconds[1:].min(axis=0).tolist()


def build_round_job(coordinator: omo.Coordinator, round_count: int) -> Callable[[], None]:
    """Return a function that plays `round_count` more rounds."""

    def play_rounds() -> None:
        for _ in range(round_count):
            coordinator.step()

    return play_rounds


def run_in_subprocess(code: str) -> list[float]:
    """Return the numbers that `code` prints in a new process, and its peak memory in GB."""
    command = [sys.executable, "-c", _SUBPROCESS_SCRIPT.format(code=code)]
    output = subprocess.check_output(command, cwd=Path(__file__).parent)
    return [float(number) for number in output.split()]

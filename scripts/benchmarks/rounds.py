"""Times rounds in one process, with regret accounting on, and the command's start."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from timing import Row, build_round_job, measure_min_seconds, run_in_subprocess

import omo_agents as omo
from omo_agents.models import classics, mln
from omo_agents.runtime.storage.run_directory import RunDirectory
from omo_agents.runtime.storage.run_store import RunStore

#: Service providers, network providers and markets; the rounds per repeat; the target.
_MARKETS = [((3, 2, 2), 5000, 4.0), ((10, 10, 10), 2000, 1.5), ((20, 20, 25), 200, 1.5)]
_LONG_RUN = "omo.play(omo.load('mln'), rounds=1_000_000).summary()"


def _build_numpy_job(game: omo.AffineGame, count: int) -> Callable[[], None]:
    matrix, offset = game.matrix.tocsr(), game.offset

    def take_steps() -> None:
        x = np.zeros(len(offset))
        for _ in range(count):
            x = np.maximum(x - 1e-3 * (matrix @ x + offset), 0)

    return take_steps


def _measure_checkpoint_fraction(game: omo.Game, seconds: float) -> float:
    coordinator, checkpoint_seconds = omo.Coordinator(game), 0.0
    coordinator.step()
    with TemporaryDirectory() as path:
        store = RunStore(RunDirectory(path), coordinator)
        store.create_run({}, overwrite=False)
        start_time = perf_counter()
        while (before := perf_counter()) < start_time + seconds:
            store.write_checkpoint_if_due()
            checkpoint_seconds += perf_counter() - before
            coordinator.step()
    return checkpoint_seconds / seconds


def _run_help() -> None:
    subprocess.run([sys.executable, "-m", "omo_agents", "--help"], capture_output=True, check=True)


def measure_rows(quick: bool, networks: Path) -> list[Row]:
    rows = []
    for sizes, count, target in _MARKETS:
        game = mln.random_network(*sizes)
        round_job = build_round_job(omo.Coordinator(game), count)
        own_seconds, numpy_seconds = measure_min_seconds(
            [round_job, _build_numpy_job(game, count)], 7
        )
        description = (
            f"MLN of {game.space.dimension:,} variables: "
            f"a round ({1e6 * own_seconds / count:.3g} µs)"
        )
        rows.append(
            (f"{description}, over a bare NumPy step", own_seconds / numpy_seconds, "<=", target)
        )
    cournot = classics.linear_cournot(100_000)
    hundred_round_seconds, help_seconds = measure_min_seconds(
        [build_round_job(omo.Coordinator(cournot), 100), _run_help], 3
    )
    rows.append(
        ("Cournot with 100,000 firms, rounds a second", 100 / hundred_round_seconds, ">=", 200.0)
    )
    rows.append(("omo --help, seconds", help_seconds, "<=", 0.4))
    if not quick:
        fraction = _measure_checkpoint_fraction(cournot, 20)
        rows.append(
            ("Cournot with 100,000 firms, share of time in checkpoints", fraction, "<=", 0.05)
        )
        rows.append(
            ("A million rounds of the MLN, peak GB", run_in_subprocess(_LONG_RUN)[0], "<=", 0.3)
        )
    return rows

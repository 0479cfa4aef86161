"""Times `solve` on machine learning networks beside NashOpt, and alone on the largest markets."""

from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy as np
from nashopt import GNEP_LQ
from timing import Row, run_in_subprocess

import omo_agents as omo
from omo_agents.models import mln

_MAX_RESIDUAL = 1e-9
#: Service providers, network providers and markets; the repeat count; the target.
_COMPARISONS = [((3, 2, 2), 100, 1.0), ((10, 4, 5), 3, 50.0), ((10, 10, 10), 1, 1000.0)]
_LARGE_MARKET_SCRIPT = """
import time
from omo_agents.envs import {model} as model

omo.solve(model.random_network(*{warm_up}))
start_time = time.perf_counter()
game = model.random_network(*{sizes})
residual = game.error(omo.solve(game).x)
print(game.space.dimension, residual, time.perf_counter() - start_time)
"""


def _build_nashopt_job(game: omo.AffineGame) -> Callable[[], np.ndarray]:
    """Its fastest method, which needs one slack shared constraint. Set-up is not timed."""
    matrix, size, costs = game.matrix.toarray(), game.space.dimension, []
    for first, end in zip(game.space.block_offsets[:-1], game.space.block_offsets[1:], strict=True):
        cost = np.zeros((size, size))
        cost[first:end], cost[:, first:end] = matrix[first:end], matrix[first:end].T
        costs.append(cost)
    problem = GNEP_LQ(
        game.space.block_sizes.tolist(),
        costs,
        [game.offset] * len(costs),
        lb=np.zeros(size),
        A=np.ones((1, size)),
        b=np.array([1e9]),
        variational=True,
        solver="dr_daqp",
    )
    return lambda: problem.solve().x


def _time_solver(game: omo.Game, job: Callable[[], np.ndarray]) -> float:
    start_time = perf_counter()
    x = job()
    seconds = perf_counter() - start_time
    if not game.error(x) <= _MAX_RESIDUAL:
        raise RuntimeError(f"a solver stopped at the residual {game.error(x):.3g}")
    return seconds


def compare_solvers(
    sizes: tuple[int, int, int], repeat_count: int, seed: int = 0
) -> tuple[float, float]:
    """Return NashOpt's minimum time and ours, from interleaved runs."""
    game = mln.random_network(*sizes, seed=seed)
    peer, peer_seconds, own_seconds = _build_nashopt_job(game), [], []
    for _ in range(repeat_count):
        peer_seconds.append(_time_solver(game, peer))
        own_seconds += [
            _time_solver(game, lambda: omo.solve(game).x) for _ in range(1 + 9 // repeat_count)
        ]
    return min(peer_seconds), min(own_seconds)


def _measure_large_market(title: str, **fields: object) -> list[Row]:
    """Builds and solves one market in a process of its own, whose peak memory is then the job's."""
    size, residual, seconds, gigabytes = run_in_subprocess(_LARGE_MARKET_SCRIPT.format(**fields))
    description = f"{title} of {size:,.0f} variables"
    return [
        (f"{description}, seconds", seconds, "<=", 10.0),
        (f"{description}, peak GB", gigabytes, "<=", 2.0),
        (f"{description}, residual", residual, "<=", _MAX_RESIDUAL),
    ]


def measure_rows(quick: bool, networks: Path) -> list[Row]:
    rows = []
    for sizes, repeat_count, target in _COMPARISONS[:2] if quick else _COMPARISONS:
        peer_seconds, own_seconds = compare_solvers(sizes, repeat_count)
        description = f"MLN of {3 * np.prod(sizes):,} variables, NashOpt's time over ours"
        rows.append((description, peer_seconds / own_seconds, ">=", target))
    rows += _measure_large_market("MLN", model="mln", warm_up=(10, 10, 10), sizes=(40, 25, 34))
    if not quick:
        chain = {"model": "supply_chain", "warm_up": (4, 5, 5, 10), "sizes": (20, 10, 10, 40)}
        rows += _measure_large_market("Supply chain", **chain)
    return rows

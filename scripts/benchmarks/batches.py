"""Times a batch of 1,000 seeds beside hand-vectorized NumPy and JAX, and on Ray."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter

import batch_peers
from timing import Row, measure_min_seconds, run_in_subprocess

import omo_agents as omo
from omo_agents.models import mln

SEED_COUNT = ROUND_COUNT = 1000
_MEMORY_SCRIPT = """
import batches
omo.play_batch(batches.build_game(), rounds={round_count}, seeds=1000).regret
"""


def build_game() -> omo.Game:
    pool = mln.monotone_pool()
    return mln.average(pool).against(omo.RandomPool(pool))


def _measure_ray_round_seconds(game: omo.Game) -> list[float]:
    """Return the mean time of a round on five actors, for the batch and for one seed."""
    round_seconds = []
    with omo.ray_session():
        for play in (partial(omo.play_batch, seeds=SEED_COUNT), omo.play):
            times: list[float] = []
            play(game, workers=5, on_round=lambda _, times=times: times.append(perf_counter()))
            round_seconds.append((times[-1] - times[10]) / (len(times) - 11))
    return round_seconds


def measure_rows(quick: bool, networks: Path) -> list[Row]:
    game, problem = build_game(), batch_peers.build_problem(mln.monotone_pool())
    play_batch = partial(omo.play_batch, game, rounds=ROUND_COUNT, seeds=SEED_COUNT)
    peers = {"NumPy": partial(batch_peers.play_with_numpy, problem, SEED_COUNT, ROUND_COUNT)}
    if find_spec("jax"):
        peers["JAX"] = batch_peers.compile_jax_job(problem, SEED_COUNT, ROUND_COUNT)
    seconds, *peer_seconds = measure_min_seconds([lambda: play_batch().regret, *peers.values()], 4)
    listing = ", ".join(f"{name} {t:.2f} s" for name, t in zip(peers, peer_seconds, strict=True))
    description = f"1,000 seeds with regret ({seconds:.2f} s), over the faster peer ({listing})"
    rows = [(description, seconds / min(peer_seconds), "<=", 0.5)]
    batch, start_time = play_batch(), perf_counter()
    _ = batch.verdict_counts
    rows.append(("1,000 verdicts, seconds", perf_counter() - start_time, "<=", 5.0))
    batch_round, single_round = _measure_ray_round_seconds(game)
    description = (
        f"On five actors, a round of 1,000 seeds ({1e3 * batch_round:.2f} ms), "
        f"over one seed ({1e3 * single_round:.2f} ms)"
    )
    rows.append((description, batch_round / single_round, "<=", 5.0))
    if not quick:
        scripts = (_MEMORY_SCRIPT.format(round_count=count) for count in (1000, 30_000))
        short, long = (run_in_subprocess(script)[0] for script in scripts)
        description = f"Peak memory at 30,000 rounds ({long:.2f} GB), over 1,000 ({short:.2f} GB)"
        rows.append((description, long / short, "<=", 1.25))
    return rows

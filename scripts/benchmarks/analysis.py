"""Times the verdict and tables against the play, and changing games against fixed ones."""

from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
from timing import Row, measure_min_seconds

import omo_agents as omo

_FIRMS = {f"firm_{index}": omo.Box(0, 5) for index in range(5)}


def _build_market(round_number: int, x: object = None) -> omo.AffineGame:
    offset = np.linspace(-9, -8, 5) - 2 * np.sin(round_number / 100)
    return omo.AffineGame(np.eye(5) + 1, offset, _FIRMS)


def _measure_analysis(name: str, noise: float, round_count: int) -> Row:
    game, ratios = omo.load(name, noise=noise), []
    for _ in range(2):  # the first repeat loads the kernels
        start_time = perf_counter()
        run = omo.play(game, rounds=round_count)
        play_end_time = perf_counter()
        run.summary(), run.tables()
        seconds = perf_counter() - play_end_time
        ratios.append(seconds / max(play_end_time - start_time, 0.5))
    description = f"{round_count:,} rounds of {name}{' with noise' * bool(noise)}"
    return f"{description}: verdict and tables, over the play or 0.5 s", ratios[-1], "<=", 2.0


def _measure_change(name: str, game: omo.Game, nature: omo.Nature, round_count: int) -> Row:
    play = partial(omo.play, game, rounds=round_count)
    fixed_seconds, seconds = measure_min_seconds([play, partial(play, nature=nature)], 3)
    return f"{name}, over a fixed game", seconds / fixed_seconds, "<=", 5.0


def _measure_tracking(network: omo.Network) -> Row:
    def compute_own_regrets(track: object) -> object:
        return omo.play(omo.RoadGame(network, track), rounds=100).own_regret

    jobs = [partial(compute_own_regrets, track) for track in ((), "all")]
    untracked_seconds, seconds = measure_min_seconds(jobs, 2)
    return f'{network.name}: track="all", over no tracking', seconds / untracked_seconds, "<=", 2.0


def measure_rows(quick: bool, networks: Path) -> list[Row]:
    cases = [("cournot", 0.0), ("cournot", 1.0), ("kelly-auction", 0.0), ("mln", 0.0)]
    rows = [_measure_analysis(name, noise, 10_000) for name, noise in cases]
    markets = omo.load("mln").nature.games
    rows += [
        _measure_change(
            "A new offset in every round", _build_market(0), omo.FromFunction(_build_market), 2000
        ),
        _measure_change("Drifting MLNs", markets[0], omo.Drifting(markets, 300), 2000),
    ]
    for name in ("Anaheim", "Chicago-Sketch")[: 1 if quick else 2]:
        if (networks / name).is_dir():
            game = omo.RoadGame(omo.read_network(networks / name))
            roadworks = game.with_costs(game.network.costs.with_capacity(0.8))
            nature = omo.Drifting([game, roadworks], 1000)
            if name == "Anaheim":
                rows.append(_measure_change("Anaheim with drifting capacities", game, nature, 1000))
            rows.append(_measure_tracking(game.network))
    return rows

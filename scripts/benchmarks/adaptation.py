"""Measures the learners' regret and recovery in games that change. Nothing here is timed."""

from pathlib import Path

import numpy as np
from timing import Row

import omo_agents as omo

_ROUND_COUNT, _CHANGE_ROUND, _GAP = 1200, 100, 1e-4
_CASES = ("switching every round", "switching every 20 rounds", "noise", "incidents")
#: The results of release 0.1.0: rounds to gaps of 1e-4 and 1e-6, and the regret in each case.
_RELEASE: dict[str, tuple[int, int, tuple[float, ...]]] = {
    "SiouxFalls": (37, 104, (1.70e-02, 6.60e-02, 2.07e-03, 1.15e-02)),
    "Anaheim": (10, 50, (3.57e-02, 2.52e-03, 4.47e-04, 3.04e-04)),
    "Braess-Example": (24, 35, (-1.82e-04, 7.85e-03, 2.63e-03, 1.88e-03)),
    "Berlin-Tiergarten": (20, 51, (8.83e-04, 4.56e-04, 6.13e-04, 1.14e-04)),
    "Winnipeg": (63, 156, (4.46e-03, 4.66e-03, 2.30e-03, 5.11e-03)),
    "Chicago-Sketch": (25, 104, (1.09e-02, 2.47e-03, 7.46e-03, 2.32e-03)),
}


def build_variants(game: omo.RoadGame) -> tuple[list[omo.RoadGame], float]:
    """Return two games that halve alternate ones of the 20 steepest links, and the objective."""
    x = omo.solve(game).x
    ranking = np.argsort(-x * (game(1.01 * x) - game(x)))[:20]
    factors = [np.where(np.isin(np.arange(len(x)), ranking[i::2]), 0.5, 1) for i in (0, 1)]
    return [game.with_costs(game.network.costs.with_capacity(f)) for f in factors], game.potential(
        x
    )


def measure_regrets(game: omo.RoadGame, learner: str, case_count: int = 4) -> list[float]:
    """Return the joint regret per round over Beckmann's objective, for the first of `_CASES`."""
    variants, objective = build_variants(game)
    natures = [*(omo.Scheduled(variants, hold=h) for h in (1, 20)), omo.Noise(0.2), omo.Incidents()]
    runs = (
        omo.play(game, learner, _ROUND_COUNT, nature=n, every=_ROUND_COUNT)
        for n in natures[:case_count]
    )
    return [run.regret / _ROUND_COUNT / objective for run in runs]


def count_recovery_rounds(before: omo.Game, after: omo.Game, change_round: int) -> int:
    """Return the rounds from a change of game until the gap is `_GAP` again."""
    nature = omo.FromFunction(lambda t, _: before if t <= change_round else after, [before, after])
    coordinator = omo.Coordinator(before, nature=nature, every=_ROUND_COUNT)
    for round_number in range(1, change_round + _ROUND_COUNT):
        coordinator.step()
        if round_number > change_round and coordinator.evaluator.compute_error() <= _GAP:
            break
    return coordinator.round - change_round


def _measure_network(name: str, game: omo.RoadGame) -> list[Row]:
    *release_rounds, release_regrets = _RELEASE[name]
    rows: list[Row] = [
        (f"{name}: rounds to {gap:g}", omo.play(game, until_gap=gap).rounds, "<=", limit)
        for gap, limit in zip((1e-4, 1e-6), release_rounds, strict=True)
    ]
    cut = build_variants(game)[0][0]
    limit = 2 * count_recovery_rounds(cut, cut, 0) + 10
    recovery = count_recovery_rounds(game, cut, _CHANGE_ROUND)
    rows.append((f"{name}: rounds to recover from a capacity cut", recovery, "<=", limit))
    limits = list(release_regrets)
    for index, omomd in enumerate(measure_regrets(game, "omomd", 2)):
        limits[index] = min(limits[index] / 3, 1.5 * omomd)
    results = zip(_CASES, measure_regrets(game, "adaweight"), limits, strict=True)
    return rows + [
        (f"{name}: regret, {case}", value, "<=", limit) for case, value, limit in results
    ]


def _measure_market() -> Row:
    game = omo.load("mln")
    nature = omo.Scheduled(game.nature.get_game_pool(game), hold=1000)
    regret = omo.play(game, "tracking", 9000, nature=nature).analysis.dynamic_regret
    return "MLN, a new network every 1,000 rounds: tracking's dynamic regret", regret, "<=", 1.2e6


def measure_rows(quick: bool, networks: Path) -> list[Row]:
    names = [name for name in list(_RELEASE)[: 2 if quick else None] if (networks / name).is_dir()]
    games = {name: omo.RoadGame(omo.read_network(networks / name)) for name in names}
    return [_measure_market(), *(row for item in games.items() for row in _measure_network(*item))]

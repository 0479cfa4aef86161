"""Times learning on road networks against AequilibraE and SciPy, and the recommender."""

from collections.abc import Callable
from pathlib import Path

import instances
import numpy as np
from aequilibrae_timer import time_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from timing import Row, build_round_job, run_in_subprocess

import omo_agents as omo
from omo_agents._support.timer import get_compute_time

_THREAD_COUNT = 2
_TARGET_RATIO = {
    "Anaheim": {1e-4: 0.5},
    "Winnipeg": {1e-4: 0.5, 1e-6: 0.5},
    "Chicago-Sketch": {1e-4: 0.5, 1e-6: 0.5},
    "Berlin-Center": {1e-4: 1.0},
    "Manhattan scale": {1e-4: 0.5},
}
_ROUNDS, _LISTED_ROUTES = 200, 5
_BATCH_SIZE, _SINGLE_REQUEST_COUNT = 1_000_000, 20_000


def _measure_min_seconds(seconds: Callable[[], float]) -> float:
    """The best of three, unless one run takes over a second."""
    first = seconds()
    return first if first > 1 else min(first, seconds(), seconds())


def _time_call(work: Callable[[], object]) -> float:
    start_time = get_compute_time()
    work()
    return get_compute_time() - start_time


def _play_to_gap(network: omo.Network, gap: float) -> omo.Run:
    """All that `omo run` counts in its `seconds`: the hierarchy, the rounds and the verdict."""
    run = omo.play(omo.RoadGame(instances.copy_without_caches(network)), until_gap=gap)
    run.summary()
    if not run.reached:
        raise omo.AccuracyError(f"{network.name} did not reach a gap of {gap:g}")
    return run


def _compare_with_peer(name: str, network: omo.Network, gap: float) -> Row:
    peer = _measure_min_seconds(lambda: time_assignment(network, gap, _THREAD_COUNT))
    rounds = _play_to_gap(network, gap).rounds
    own_seconds = _measure_min_seconds(lambda: _time_call(lambda: _play_to_gap(network, gap)))
    description = (
        f"AdaWeight to {gap:.0e} ({rounds} rounds, {own_seconds:.3g} s), "
        f"over AequilibraE ({peer:.3g} s)"
    )
    return f"{name}: {description}", own_seconds / peer, "<=", _TARGET_RATIO[name][gap]


def _time_round(game: omo.Game) -> float:
    """The mean over a run's first rounds."""
    coordinator = omo.Coordinator(game)
    coordinator.step()
    return _time_call(build_round_job(coordinator, _ROUNDS)) / _ROUNDS


def _measure_route_lists(chicago: omo.Network) -> list[Row]:
    lists = {"growing route lists": "grow", f"lists of {_LISTED_ROUTES} routes": _LISTED_ROUTES}
    return [
        (
            f"Chicago-Sketch: rounds a second on {description}, first {_ROUNDS} rounds",
            1 / _time_round(omo.RouteListGame(chicago, routes)),
            ">=",
            20.0,
        )
        for description, routes in lists.items()
    ]


def _measure_round(city: omo.Network) -> Row:
    size = len(city.nodes)
    graph = csr_array((city.costs(0), (city.tail, city.head)), shape=(size, size))
    peer = _measure_min_seconds(lambda: _time_call(lambda: dijkstra(graph)))
    own_seconds = _measure_min_seconds(lambda: _time_round(omo.RoadGame(city)))
    description = (
        f"one round ({1e3 * own_seconds:.3g} ms), over SciPy's Dijkstra ({1e3 * peer:.3g} ms)"
    )
    return f"{city.name}: {description}", own_seconds / peer, "<=", 0.25


def _measure_recommender(city: omo.Network) -> list[Row]:
    """Requests arrive in random order, each pair's in proportion to its demand."""
    recommender = _play_to_gap(city, 1e-4).recommender()
    probabilities = city.demand / city.demand.sum()
    pairs = np.random.default_rng(0).choice(len(probabilities), _BATCH_SIZE, p=probabilities)
    ends = city.nodes[city.origin[pairs]], city.nodes[city.destination[pairs]]
    requests = list(zip(*(end[:_SINGLE_REQUEST_COUNT].tolist() for end in ends), strict=True))
    batch = _measure_min_seconds(lambda: _time_call(lambda: recommender.routes(*ends)))
    single_seconds = _measure_min_seconds(
        lambda: _time_call(lambda: [recommender.route(*request) for request in requests])
    )
    return [
        (f"{city.name}: routes a second, in batches", _BATCH_SIZE / batch, ">=", 1e6),
        (
            f"{city.name}: routes a second, one at a time",
            _SINGLE_REQUEST_COUNT / single_seconds,
            ">=",
            2e4,
        ),
    ]


def _measure_memory(chicago: Path) -> Row:
    game = f"omo.RoadGame(instances.build_manhattan_scale({str(chicago)!r}))"
    (peak,) = run_in_subprocess(
        f"run = omo.play({game}, until_gap=1e-5); run.summary(); run.tables()"
    )
    return "Manhattan scale: peak memory of a run to 1e-5, with its tables, GB", peak, "<=", 1.0


def measure_rows(quick: bool, networks: Path) -> list[Row]:
    chicago = networks / "Chicago-Sketch"
    rows = [_measure_memory(chicago)] if chicago.is_dir() and not quick else []
    omo.set_threads(_THREAD_COUNT)
    try:
        for name, network in instances.load_networks(networks, quick):
            gaps = list(_TARGET_RATIO[name])
            rows += [
                _compare_with_peer(name, network, gap) for gap in (gaps[:1] if quick else gaps)
            ]
            if name == "Chicago-Sketch":
                rows += _measure_route_lists(network)
            if name == "Manhattan scale":
                rows += [_measure_round(network), *_measure_recommender(network)]
    finally:
        omo.set_threads(None)
    return rows

import numpy as np
import pytest

import omo_agents as omo
from omo_agents.roads.examples import grid_city
from omo_agents.runtime.executor import LocalExecutor

CLASSES = [
    omo.TrafficClass("car", demand_scale=0.6),
    omo.TrafficClass("truck", demand_scale=0.2, pce=2.5, banned_links=[4, 28]),
]


class RecordingExecutor(LocalExecutor):
    """Shares the gap among its shards, as the executor on Ray does."""

    is_remote = True
    gap_count = 0

    def call_all_groups(self, method, arguments):
        self.gap_count += method.__name__ == "_compute_min_cost"
        return super().call_all_groups(method, arguments)


class SurchargeGame(omo.RoadGame):
    def __call__(self, x):
        return super().__call__(x) + np.roll(x, 1) / 1000


class CustomErrorGame(omo.RoadGame):
    def error(self, x):
        return 7.0


@pytest.fixture(scope="module")
def city():
    return grid_city(7)


def play_sharded(game, nature=None):
    coordinator, executor = omo.Coordinator(game, nature=nature, every=1), RecordingExecutor()
    coordinator.attach_executor(executor, 3)
    for _ in range(4):
        coordinator.step()
    return coordinator.result(), executor


@pytest.mark.parametrize("variant", ["plain", "tracked", "classes", "noise", "subclass"])
def test_shards_measure_the_gap_of_the_whole_network(city, variant):
    network = city.with_classes(CLASSES) if variant == "classes" else city
    game_class = SurchargeGame if variant == "subclass" else omo.RoadGame
    game = game_class(network, track=[(1, 49), (9, 3)] if variant == "tracked" else ())
    run, executor = play_sharded(game, omo.Noise(0.2) if variant == "noise" else None)
    assert (len(executor.shards), executor.gap_count) == (3, 4)
    expected = [omo.relative_gap(network, x, game(x)) for x in run.trajectory]
    assert run.errors == pytest.approx(expected, rel=1e-9)
    assert game.error(run.x) == expected[-1]


def test_other_errors_are_measured_by_the_game(city):
    assert play_sharded(CustomErrorGame(city))[0].errors == [7.0] * 4
    run, executor = play_sharded(omo.RouteListGame(grid_city(3), routes=1))
    assert executor.gap_count == 0
    assert run.gap == run.game.error(run.x)

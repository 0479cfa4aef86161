import numpy as np
import pytest
from support.small_games import make_mixed_players, make_random_game

import omo_agents as omo
from omo_agents.roads.examples import grid_city


def get_relative_distance(flows, expected):
    return np.abs(flows - expected).sum() / expected.sum()


@pytest.mark.parametrize("learner", ["omomd", "optimistic", "ogd"])
@pytest.mark.parametrize("name", ["mln-example-1", "dafermos", "quantum-pennies", "river-basin"])
def test_run_from_equilibrium_stays_there(name, learner):
    game = omo.load(name)
    equilibrium = omo.solve(game)
    run = omo.play(game, learner, 3, start=equilibrium)
    for x in run.trajectory:
        assert x == pytest.approx(equilibrium.x, abs=1e-4)


def test_run_from_earlier_run_adapts_within_its_bound():
    first, second = (make_random_game(seed, make_mixed_players()) for seed in range(2))
    earlier = omo.play(first, "optimistic", 200)
    run = omo.play(second, "optimistic", 3000, start=earlier, until_gap=1e-5)
    assert run.trajectory[0] == pytest.approx(earlier.x, abs=1e-6)
    assert run.reached
    assert run.against("worst-case").linearised <= run.against("worst-case").bound


@pytest.mark.parametrize("learner", [None, "omomd", omo.ExpWeight(0.1), "acceleweight"])
@pytest.mark.parametrize("track", [(), "all", [(1, 16)]])
def test_road_run_starts_at_earlier_flows(learner, track):
    network = grid_city(4)
    equilibrium = omo.solve(network)
    run = omo.play(omo.RoadGame(network, track), learner, 5, start=equilibrium)
    assert get_relative_distance(run.trajectory[0], equilibrium.x) < 2e-3
    assert np.isfinite(list(run.own_regret.values())).all()
    assert not run.analysis.has_theorem or run.analysis.linearised <= run.bound


def test_road_start_keeps_route_choices_under_new_demand():
    network = grid_city(4)
    earlier = omo.play(omo.RoadGame(network), rounds=50)
    game = omo.RoadGame(network.with_demand(1.2 * network.demand))
    first_play = omo.play(game, "omomd", 1, start=earlier).x
    assert get_relative_distance(first_play, 1.2 * earlier.x) < 2e-3
    assert omo.play(game, rounds=500, start=earlier, until_gap=1e-4).reached


def test_route_lists_start_from_equilibrium_and_run():
    game = omo.RouteListGame(omo.load("braess").network.with_demand([5.0]), routes=3)
    for start in (omo.solve(game), omo.play(game, "omomd", 7)):
        assert omo.play(game, "omomd", 1, start=start).x == pytest.approx(start.x, abs=1e-2)


@pytest.mark.parametrize(
    ("game", "start", "message"),
    [
        (omo.load("rotation"), [2, 0], "must lie in"),
        (omo.load("rotation"), [0, 0, 0], "start must be 2 numbers"),
        (omo.load("braess"), np.ones(5), "equilibrium or a run"),
        (omo.load("braess"), omo.solve(omo.load("pigou")), "with the links"),
        (omo.load("pigou", routes="grow"), omo.solve(omo.load("pigou")), "fixed lists"),
    ],
)
def test_invalid_start_raises(game, start, message):
    with pytest.raises(omo.InputError, match=message):
        omo.play(game, start=start)


def test_resume_requires_the_same_start(tmp_path):
    game = omo.load("rotation")
    omo.play(game, rounds=5, start=[0.1, -0.9], out=tmp_path / "run")
    with pytest.raises(omo.InputError, match="start"):
        omo.resume(tmp_path / "run", game, rounds=10)
    run = omo.resume(tmp_path / "run", game, start=[0.1, -0.9], rounds=10)
    assert run.x == pytest.approx(omo.play(game, rounds=10, start=[0.1, -0.9]).x)

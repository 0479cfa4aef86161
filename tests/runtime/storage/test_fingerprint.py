"""A run resumes only with the game, nature and learners with which it began."""

from argparse import Namespace
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from scipy.interpolate import make_interp_spline

import omo_agents as omo
from omo_agents.roads.examples import braess, grid_city

pytestmark = pytest.mark.usefixtures("without_report")

THRESHOLD = 5.0


def make_duopoly(offset=-9, space=None, names="ab"):
    players = dict.fromkeys(names, space or omo.Box(0, 20, start=0))
    return omo.AffineGame([[2, 1], [1, 2]], [offset, offset], players)


def make_pool():
    return [make_duopoly(-9), make_duopoly(-30)]


def make_map_game(operator):
    return omo.MapGame(operator, {"a": omo.Box(0, 20)})


def make_convex_game(bound):
    space = omo.ConvexSet(2, lambda x: [x >= 0, x[0] + 2 * x[1] <= bound])
    return omo.AffineGame(np.eye(2), [-1, -1], {"a": space})


def make_class_game(pce):
    classes = [omo.TrafficClass("car"), omo.TrafficClass("truck", demand_scale=0.1, pce=pce)]
    return omo.RoadGame(braess().with_classes(classes))


def make_warm_start(demand):
    return {"game": omo.RoadGame(braess()), "start": omo.solve(braess().with_demand([demand]))}


def make_switch(round_number):
    games = make_pool()
    return omo.FromFunction(lambda t, _: games[t > round_number], games)


def decay_step(scale, round_number):
    return scale if round_number in (2, 3) else 0.1


@dataclass(frozen=True)
class FixedStepLearner(omo.Learner):
    step_size: float = 0.1

    def start(self, context):
        return omo.State(x=context.space.centre)

    def update(self, context, state, feedback):
        state.x = context.space.project(state.x - self.step_size * feedback.gradient)


class KinkedGame(omo.Game):
    def __init__(self, parameters):
        super().__init__({"a": omo.Box(0, 20)})
        self.parameters = parameters

    def __call__(self, x):
        return x - 3 + np.maximum(x - self.parameters["kink"], 0)


@dataclass(slots=True)
class SlottedOptions:
    kink: float


def make_configured_game(options):
    return make_map_game(lambda x: x + np.maximum(x - options.kink, 0))


def vary_nature(make_nature, *values):
    return lambda value: {"game": make_duopoly(), "nature": make_nature(value)}, *values


def vary_learner(make_learner, *values):
    return lambda value: {"game": make_duopoly(), "learner": make_learner(value)}, *values


def vary_game(make_game, *values):
    return lambda value: {"game": make_game(value)}, *values


CHANGES = {
    "offset": vary_game(make_duopoly, -9, -9 - 1e-8),
    "matrix": vary_game(lambda m: omo.AffineGame([[m]], [-1], {"a": omo.Orthant(1)}), 2, 2 + 1e-8),
    "bound": vary_game(lambda high: make_duopoly(space=omo.Box(0, high, start=0)), 1e5, 1e6),
    "start": vary_game(lambda start: make_duopoly(space=omo.Box(0, 20, start=start)), 0, 1),
    "radius": vary_game(lambda radius: make_duopoly(space=omo.Ball(1, radius)), 1e4, 1e5),
    "constraint": vary_game(make_convex_game, 1e4, 1e5),
    "names": vary_game(lambda names: make_duopoly(names=names), "ab", "ac"),
    "closure": vary_game(lambda k: make_map_game(lambda x: x + np.maximum(x - k, 0)), 15, 16),
    "code": vary_game(
        make_map_game, lambda x: x + np.maximum(x - 15, 0), lambda x: x + np.maximum(x - 16, 0)
    ),
    "slots": vary_game(lambda kink: make_configured_game(SlottedOptions(kink)), 15, 16),
    "namespace": vary_game(lambda kink: make_configured_game(Namespace(kink=kink)), 15, 16),
    "attribute": vary_game(lambda kink: KinkedGame({"kink": kink}), 15, 16),
    "demand": vary_game(lambda demand: omo.RoadGame(braess().with_demand([demand])), 6, 6 + 1e-8),
    "track": vary_game(lambda pair: omo.RoadGame(grid_city(3), [pair]), (1, 9), (1, 8)),
    "routes": vary_game(lambda routes: omo.RouteListGame(braess(), routes), 1, "grow"),
    "track all": vary_game(lambda track: omo.RoadGame(grid_city(3), track), (), "all"),
    "class": vary_game(make_class_game, 2, 2 + 1e-8),
    "run start": (lambda x: {"game": make_duopoly(), "start": [x, 1]}, 1, 1 + 1e-8),
    "road start": (make_warm_start, 6, 6.001),
    "closure round": (
        lambda last: {"game": omo.RoadGame(braess()), "nature": omo.Closure([4], 50, last)},
        60,
        70,
    ),
    "hold": vary_nature(lambda hold: omo.Scheduled(make_pool(), hold), 50, 10),
    "weights": vary_nature(partial(omo.RandomPool, make_pool()), [0.5, 0.5], [0.45, 0.55]),
    "nature class": vary_nature(lambda c: c(make_pool()[:1]), omo.RandomPool, omo.Scheduled),
    "nested nature": vary_nature(lambda n: omo.Noise(1, omo.Scheduled(make_pool(), n)), 50, 10),
    "nature function": vary_nature(make_switch, 150, 160),
    "step function": vary_learner(lambda s: omo.GradientDescent(partial(decay_step, s)), 0.1, 0.05),
    "opaque step function": vary_learner(
        lambda last: omo.GradientDescent(
            lambda t, f=make_interp_spline([1, 99], [0.1, last], k=1): float(f(t))  # noqa: B008
        ),
        0.1,
        0.01,
    ),
    "step object": vary_learner(lambda b: omo.DualAveraging(omo.Adaptive(b)), 1.0, 2.0),
    "wrapper": vary_learner(lambda sigma: omo.Noisy("ogd", sigma), 0.1, 0.2),
    "own learner": vary_learner(lambda size: omo.Delayed(FixedStepLearner(size), 1), 0.1, 0.2),
    "assignment": vary_learner(lambda name: {name: "ogd", "*": "omomd"}, "a", "b"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_resume_accepts_rebuilt_arguments_and_refuses_changed_ones(change, tmp_path):
    make_arguments, original, changed = CHANGES[change]
    omo.play(**make_arguments(original), rounds=4, out=tmp_path)
    with pytest.raises(omo.InputError, match="has changed"):
        omo.resume(tmp_path, **make_arguments(changed), rounds=6)
    assert omo.resume(tmp_path, **make_arguments(original), rounds=6).rounds == 6


def test_error_names_the_changed_global(tmp_path, monkeypatch):
    game = make_map_game(lambda x: x - 1 + np.maximum(x - 3 * THRESHOLD, 0))
    omo.play(game, rounds=4, out=tmp_path)
    monkeypatch.setitem(globals(), "THRESHOLD", 6.0)
    with pytest.raises(omo.InputError, match=r"game\.operator\.THRESHOLD"):
        omo.resume(tmp_path, game)


def test_values_that_the_run_modifies_are_not_inputs(tmp_path):
    calls = []
    game = make_map_game(lambda x: calls.append(x) or x - 1)
    omo.play(game, rounds=4, out=tmp_path)
    assert omo.resume(tmp_path, game, rounds=6).rounds == 6


@pytest.mark.parametrize("scenario", ["mln", "river-basin", "grid-city"])
def test_caches_of_a_used_game_are_not_inputs(scenario, tmp_path):
    used = omo.load(scenario)
    omo.solve(used)
    omo.play(used, rounds=3, out=tmp_path)
    assert omo.resume(tmp_path, omo.load(scenario), rounds=5).rounds == 5


def test_data_file_that_the_map_reads_is_an_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    game = make_map_game(lambda x: x + np.maximum(x - np.loadtxt("kink.txt"), 0))
    np.savetxt("kink.txt", [15])
    omo.play(game, rounds=2, out="out")
    np.savetxt("kink.txt", [16])
    with pytest.raises(omo.InputError, match=r"kink\.txt"):
        omo.resume("out", game)

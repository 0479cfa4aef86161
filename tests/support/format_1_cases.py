"""The games and learners of the format 1 runs in `tests/stored/format-1/python`.

These use only names that release 0.1.0 documents, so that it can write the runs. Do not edit a
case: its stored run could not be written again.
"""

from dataclasses import dataclass

import numpy as np

import omo_agents as omo
from omo_agents.roads.examples import braess, grid_city

STORED_ROUND_COUNT, EXTENDED_ROUND_COUNT = 6, 14

LEARNER_NAMES = [
    "omomd",
    "mirror-descent",
    "lazy-mirror-descent",
    "ogd",
    "lazy-gradient-descent",
    "entropic-descent",
    "expweight",
    "adaptive-expweight",
    "acceleweight",
    "adaweight",
    "undergrad",
    "optimistic",
    "optimistic-dual-averaging",
    "dual-extrapolation",
    "mirror-prox",
    "extragradient",
    "anchored",
    "regret-matching+",
    "best-response",
]


@dataclass(frozen=True)
class CustomLearner(omo.Learner):
    """Stores every supported type, under names that built-in rules also used in format 1."""

    momentum: float = 0.5

    def start(self, context):
        history = {"counts": (0, np.float32(1)), 3: [None, True, "text", omo.State(lead=1.5)]}
        return omo.State(
            x=context.space.centre, paid=0.0, guess=0 * context.space.centre, log=history
        )

    def update(self, context, state, feedback):
        vars(state)["paid"] += state.log[3][3].lead
        state.guess = self.momentum * state.guess + feedback.gradient
        state.x = context.space.project(state.x - 0.1 * state.guess / vars(state)["paid"])


@dataclass(frozen=True)
class CustomSteppedLearner(omo.SteppedLearner):
    """The manual's example: its own `guess` is stored beside the step size's fields."""

    def start(self, context):
        return self.opening(context, per_unit_rate=True)

    def after_probe(self, context, state, feedback):
        state.guess = feedback.gradient
        state.x = context.space.mirror(
            context.space.spread(state.rate) * (state.scores - state.guess)
        )

    def update(self, context, state, feedback):
        state.scores = state.scores - feedback.gradient
        self.stepper.advance(context, state, feedback, feedback.gradient - state.guess)
        state.x = context.space.mirror(context.space.spread(state.rate) * state.scores)


def build_affine_game(index=0, players=None):
    players = players or {"a": omo.Simplex(2), "b": omo.Simplex(3)}
    entries = np.sin(np.arange(25.0) ** 2 + index).reshape(5, 5)
    skew = np.zeros((5, 5))
    skew[:2, 2:] = entries[:2, 2:]
    matrix = entries @ entries.T / 5 + np.eye(5) + skew - skew.T
    return omo.AffineGame(matrix, np.cos(np.arange(5.0) + index) - 1, players)


def build_unbounded_game(index=0):
    return build_affine_game(index, {"a": omo.Orthant(2), "b": omo.Ball(3, 2)})


def build_nonlinear_game(index=0):
    affine = build_affine_game(index)
    return omo.MapGame(lambda x: affine(x) + x**3, affine.players)


def build_potential_game(index=0):
    offset = np.cos(np.arange(5.0) + index)
    return omo.MapGame(
        lambda x: x**3 + x + offset,
        build_affine_game().players,
        potential=lambda x: (x**4 / 4 + x**2 / 2 + offset * x).sum(),
    )


def build_drifting_game(build_game, noise=0.0):
    games = [build_game(0), build_game(1)]
    nature = omo.Drifting(games, 10)
    return games[0].against(omo.Noise(noise, nature) if noise else nature)


def build_pooled_game(nature_class, **options):
    games = [build_unbounded_game(index) for index in range(3)]
    return games[0].against(nature_class(games, **options))


def build_custom_cost_game():
    costs = omo.LinkCosts.custom(lambda flow: np.arange(1, 6) + flow**2, 5)
    return omo.RoadGame(braess().with_costs(costs)).against(omo.Noise(0.1))


def build_tied_route_game(capacity=50):
    """Return a game whose pairs have several shortest routes at free flow."""
    network = grid_city(4)
    costs = omo.LinkCosts.bpr(np.ones(len(network.tail)), capacity)
    return omo.RouteListGame(network.with_costs(costs), "grow")


def build_factored_game(index):
    left = np.sin(np.arange(5.0) + index)[:, None]
    matrix = omo.FactoredMatrix(np.eye(5), left, left.T)
    return omo.AffineGame(matrix, np.cos(np.arange(5.0)), build_affine_game().players)


def build_nonmonotone_game(round_number, _):
    players = build_affine_game().players
    return omo.AffineGame(np.eye(5) * (3.5 - round_number), np.cos(np.arange(5.0)), players)


def decay_step(round_number):
    return 0.3 / round_number


def _define_case(build_game, learner=None, **options):
    return lambda: (build_game(), learner, options)


def _build_city(nature=None, routes=None, **options):
    network = grid_city(3, load=2.0)
    game = omo.RouteListGame(network, routes) if routes else omo.RoadGame(network, **options)
    return game.against(nature)


_SIMPLEX_LEARNERS = {
    **{f"rule-{name.replace('+', '-plus')}": name for name in LEARNER_NAMES},
    "step-number": omo.MirrorDescent(0.2),
    "step-function": omo.DualAveraging(decay_step),
    "step-adaptive": omo.DualAveraging(omo.Adaptive(boldness=2.0, caution=0.5)),
    "step-horizon": omo.MirrorDescent(omo.Horizon(3.0, 0.5), "euclidean"),
    "step-smooth": omo.MirrorProx(omo.Smooth(0.5)),
    "step-published-omomd": omo.DualAveraging("published"),
    "step-published-adaweight": omo.AdaWeight("published"),
    "step-published-undergrad": omo.UnderGrad("published"),
    "wrapper-noisy": omo.Noisy(omo.DualAveraging(), 0.3),
    "wrapper-delayed": omo.Delayed(omo.MirrorProx(0.2), 2),
    "wrapper-delayed-long": omo.Delayed(omo.MirrorDescent(0.2), 9),
    "wrapper-delayed-random": omo.Delayed(omo.MirrorDescent(0.2), 3, random=True),
    "wrapper-intermittent": omo.Intermittent(omo.OptimisticMirrorDescent(0.2), 0.6),
    "wrapper-bandit": omo.Bandit(omo.ExpWeight(0.2)),
    "wrapper-payoff": omo.PayoffOnly(omo.GradientDescent(0.05)),
    "wrapper-nested": omo.PayoffOnly(
        omo.Intermittent(omo.Delayed(omo.MirrorDescent(), 2, random=True), 0.7)
    ),
    "custom-learner": CustomLearner(),
    "custom-stepped": omo.Noisy(CustomSteppedLearner(), 0.1),
    "by-player": {"a": "ogd", "*": "undergrad"},
}

#: Maps a directory's name to a function that returns its game, learner and options of `play`.
CASES = {
    **{
        name: _define_case(build_affine_game, rule, every=4)
        for name, rule in _SIMPLEX_LEARNERS.items()
    },
    "unbounded": _define_case(build_unbounded_game, "ogd"),
    "nature-random": _define_case(
        lambda: build_pooled_game(omo.RandomPool, weights=[1, 2, 3]), every=4
    ),
    "nature-farthest": _define_case(lambda: build_pooled_game(omo.FarthestEquilibrium), every=4),
    "nature-scheduled": _define_case(lambda: build_pooled_game(omo.Scheduled, hold=2), every=4),
    "nature-function": _define_case(
        lambda: build_affine_game().against(omo.FromFunction(build_nonmonotone_game)), every=4
    ),
    "drift-affine": _define_case(lambda: build_drifting_game(build_affine_game, 0.2), every=4),
    "drift-factored": _define_case(lambda: build_drifting_game(build_factored_game), every=4),
    "drift-nonlinear": _define_case(
        lambda: build_drifting_game(build_nonlinear_game, 0.2), every=4
    ),
    "drift-potential": _define_case(
        lambda: build_drifting_game(build_potential_game, 0.2), every=4
    ),
    "nonlinear": _define_case(build_nonlinear_game, every=4),
    "shared-constraints": _define_case(lambda: omo.load("river-basin"), every=4),
    "roads-default": _define_case(_build_city, every=4),
    "roads-omomd": _define_case(_build_city, "omomd", every=4),
    "roads-acceleweight": _define_case(_build_city, "acceleweight", every=4),
    "roads-tracked": _define_case(lambda: _build_city(track=[(1, 9)]), every=4),
    "roads-noise": _define_case(lambda: _build_city(omo.Noise(0.3)), every=4),
    "roads-incidents": _define_case(lambda: _build_city(omo.Incidents(0.05)), every=4),
    "roads-custom-costs": _define_case(build_custom_cost_game, every=4),
    "routes-fixed": _define_case(lambda: _build_city(routes=2), every=4),
    "routes-growing": _define_case(lambda: _build_city(omo.Noise(0.3), "grow"), every=4),
    "routes-tied": _define_case(build_tied_route_game, "omomd", every=4),
    "workers-market": _define_case(build_affine_game, "optimistic", every=4, workers=2),
    "workers-roads": _define_case(lambda: omo.RoadGame(grid_city(5)), every=4, workers=2),
}

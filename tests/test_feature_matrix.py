"""Every kind of game, crossed with every entry point: a right result or an `InputError`."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import omo_agents as omo
from omo_agents.models import classics, mln, supply_chain
from omo_agents.roads.examples import braess

FIRMS = {"a": omo.Orthant(1), "b": omo.Orthant(1)}


class SubclassedGame(omo.Game):
    def __call__(self, x):
        return x + x.sum() - 9


class Interval(omo.StrategySet):
    """A user's set, known only by its projection."""

    def project(self, x):
        return np.clip(x, 0, 2)


def build_affine_game(space):
    offset = np.linspace(-2, 1, space.dimension)
    return omo.AffineGame(np.eye(space.dimension), offset, {"a": space})


BUILDERS = {
    "affine": lambda: omo.AffineGame([[2, 1], [1, 2]], [-9, -12], FIRMS),
    "map": lambda: omo.MapGame(lambda x: np.tanh(x) + x - [3, 2], FIRMS),
    "utility": lambda: omo.UtilityGame(
        {name: lambda x, name=name: x[name] * (9 - x["a"] - x["b"]) for name in "ab"}, FIRMS
    ),
    "subclass": lambda: SubclassedGame(FIRMS),
    "matrix": lambda: omo.matrix_game([[2, -1], [-1, 1]]),
    "ball": lambda: build_affine_game(omo.Ball(3)),
    "spectrahedron": lambda: build_affine_game(omo.Spectrahedron(2, 4)),
    "product": lambda: build_affine_game(omo.Product(omo.Box(0, 1), omo.Simplex(2))),
    "convex": lambda: build_affine_game(omo.ConvexSet(2, lambda x: [x >= 0, x[0] + x[1] <= 1])),
    "user set": lambda: build_affine_game(Interval(np.zeros(2))),
    "linear constraints": lambda: omo.with_shared_constraints(SubclassedGame(FIRMS), [[1, 1]], [4]),
    "convex constraints": lambda: omo.with_convex_constraints(
        SubclassedGame(FIRMS), lambda x: x @ x, [8], lambda x: [2 * x]
    ),
    "kelly": classics.kelly_auction,
    "mln": lambda: mln.example(1),
    "supply chain": lambda: supply_chain.example(1),
    "road": lambda: omo.RoadGame(braess()),
    "tracked road": lambda: omo.RoadGame(braess(), track=[(braess().nodes[0], braess().nodes[-1])]),
    "route list": lambda: omo.RouteListGame(braess(), 3),
}
ROAD_KINDS = {"road", "tracked road", "route list"}
#: The kinds that refuse shared constraints, with a phrase of the reason.
CONSTRAINT_REFUSALS = dict.fromkeys(ROAD_KINDS, "road") | dict.fromkeys(
    ("linear constraints", "convex constraints"), "in one call"
)

pytestmark = pytest.mark.parametrize("kind", BUILDERS)


@cache
def get_game(kind):
    return BUILDERS[kind]()


def assert_equilibrium(game, x):
    """Test the variational inequality against sampled points, without `game.error`."""
    points = np.random.default_rng(0).normal(size=(20, len(x)))
    assert_allclose(game.space.project(x), x, atol=1e-9)
    assert min(game(x) @ (game.space.project(x + point) - x) for point in points) > -1e-7


def test_solve_returns_equilibrium(kind):
    result = omo.solve(get_game(kind))
    assert isinstance(result, omo.Equilibrium) and result.tables()
    if kind in ROAD_KINDS:
        assert_allclose(result.x, [4, 2, 2, 4, 2], atol=1e-6)
    else:
        assert_equilibrium(get_game(kind), result.x)


def test_check_accepts_monotone_game(kind):
    result = omo.check(get_game(kind))
    assert result.monotone and result.derivatives_agree


def test_play_approaches_equilibrium(kind):
    game = get_game(kind)
    run = omo.play(game, None if kind in ROAD_KINDS else "optimistic", rounds=200)
    assert run.errors[-1] < 0.5 * run.errors[0] or run.errors[-1] < 1e-9
    assert run.verdict != "violated" and run.regret <= run.bound


@pytest.mark.parametrize("is_linear", [True, False])
def test_shared_constraint_binds_or_is_refused(kind, is_linear):
    game = get_game(kind)
    x = omo.solve(game).x
    index = game.flow_index[0] if kind == "supply chain" else int(x.argmax())
    row, limit = np.eye(1, game.space.dimension, index), 0.9 * x[index]

    def add_constraint():
        if is_linear:
            return omo.with_shared_constraints(game, row, [limit])
        return omo.with_convex_constraints(game, lambda x: row @ x, [limit], lambda x: row)

    if kind in CONSTRAINT_REFUSALS:
        with pytest.raises(omo.InputError, match=CONSTRAINT_REFUSALS[kind]):
            add_constraint()
        return
    constrained = add_constraint()
    solution = omo.solve(constrained).x
    assert_equilibrium(constrained, solution)
    assert solution[index] == pytest.approx(limit) and solution[-1] > 0


def test_environments_step_within_their_spaces(kind):
    env = omo.GameEnv(get_game(kind))
    env.reset(seed=0)
    actions = {agent: env.action_space(agent).sample() for agent in env.agents}
    observations, rewards, *_ = env.step(actions)
    assert all(observations[agent] in env.observation_space(agent) for agent in actions)
    assert np.isfinite(list(rewards.values())).all()

    single = omo.SingleAgentEnv(get_game(kind))
    single.reset(seed=0)
    observation, reward, *_ = single.step(single.action_space.sample())
    assert observation in single.observation_space and np.isfinite(reward)

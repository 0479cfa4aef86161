"""Environments of every kind, and functions that play them."""

import numpy as np

import omo_agents as omo


def make_duopoly(demand=9.0):
    """Each firm earns q (demand − q − the other's q), and sells demand / 3 at equilibrium."""
    players = {"a": omo.Orthant(1), "b": omo.Orthant(1)}
    return omo.AffineGame([[2, 1], [1, 2]], [-demand, -demand], players)


def make_mixed_set_game():
    players = {
        "free": omo.Box([-np.inf, 0], [np.inf, 2]),
        "split": omo.Simplex(3, total=5.0),
        "ball": omo.Ball(2, radius=2.0),
        "both": omo.Product(omo.Orthant(1), omo.Simplex(2)),
    }
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(10, 10))
    return omo.AffineGame(2 * np.eye(10) + matrix - matrix.T, rng.normal(0, 9, 10), players)


#: Each case's id, and a function that gives its options.
CASES = {
    "mln": ("mln", dict),
    "mln-public": ("mln", lambda: {"observe": ["public", "prices"], "nature": omo.Noise(1.0)}),
    "supply": ("supply_chain", dict),
    "supply-lagrangian": ("supply_chain", lambda: {"lagrangian": True}),
    "pairs": ("congestion", dict),
    "drivers": ("congestion", lambda: {"game": "braess", "drivers": True}),
    "incidents": ("congestion", lambda: {"game": "braess", "nature": omo.Incidents(0.1)}),
    "cournot": ("game", dict),
    "own": ("game", lambda: {"game": make_mixed_set_game()}),
}


def get_case(name, version=0):
    kind, options = CASES[name]
    return f"omo/{kind}-v{version}", options()


def start_env(game="mln", seed=0, **options):
    env = omo.GameEnv(game, **options)
    env.reset(seed=seed)
    for index, agent in enumerate(env.agents):
        env.action_space(agent).seed(index)
    return env


def sample_actions(env):
    return {agent: env.action_space(agent).sample() for agent in env.agents}


def get_last_point(env):
    """Return the last joint play, or the link flows."""
    return env.unwrapped.episode.evaluator.x.copy()


def run_policies(env, learner=None, seed=0, **options):
    """Return the point of each step of an episode in which learners are the policies."""
    observations, _ = env.reset(seed=seed)
    policies, outcomes = omo.learner_policies(env, learner, **options), []
    while env.agents:
        observations, *_ = env.step({a: policies[a](observations[a]) for a in env.agents})
        outcomes.append(get_last_point(env))
    return np.array(outcomes)

"""Rewards, observations, actions, regret and rendering, against values in closed form."""

import numpy as np
import pytest
from support.environments import (
    get_last_point,
    make_duopoly,
    make_mixed_set_game,
    sample_actions,
    start_env,
)

import omo_agents as omo
from omo_agents.envs.multi_agent import create_aec_env
from omo_agents.experiments.builtin_scenarios import list_builtin_scenarios
from omo_agents.games.aggregative import AggregativeGame
from omo_agents.models import mln

ACTIONS = {"a": [1.0], "b": [2.0]}


def test_duopoly_step():
    env = start_env(make_duopoly(), max_cycles=2)
    observations, rewards, terminated, truncated, _ = env.step(ACTIONS)
    assert rewards == {"a": 6, "b": 12}
    assert observations["a"].tolist() == [1, 6, -5]
    assert env.state().tolist() == [1, 2, -5, -4, 1]
    assert not any([*terminated.values(), *truncated.values()])
    _, _, terminated, truncated, _ = env.step(ACTIONS)
    assert (terminated, truncated) == ({"a": False, "b": False}, {"a": True, "b": True})
    assert env.agents == []
    with pytest.raises(omo.InputError, match=r"call reset\(\)"):
        env.step(ACTIONS)


def test_mln_rewards_equal_profits():
    game = mln.example(1)
    env = start_env(game, observe="prices")
    observations, rewards, *_ = env.step(sample_actions(env))
    volume, quality, price = game.to_model_order(get_last_point(env)).reshape(3, -1)
    parameters, (service, network, _) = game.parameters, game.routes.T
    demand_price = (
        parameters.demand_intercept
        - parameters.demand_slopes @ volume
        + parameters.quality_slope * quality
    )
    total = np.bincount(service, volume)
    service_profit = (
        np.bincount(service, (demand_price - price) * volume)
        - parameters.production_cost * total**2
    )
    quality_cost = (
        parameters.transport_quadratic * quality - parameters.transport_linear
    ) * quality
    network_profit = np.bincount(
        network, price * volume - quality_cost - parameters.opportunity_cost * price**2
    )
    assert np.allclose(list(rewards.values()), [*(service_profit - total), *network_profit])
    assert np.allclose(observations["network_1"], demand_price)


@pytest.mark.parametrize("name", ["mln-example-1", "river-basin", "cournot", "matching-pennies"])
def test_rewards_equal_utilities_minus_noise_term(name):
    env = start_env(name, nature=omo.Noise(1.0))
    rewards, game, x = env.step(sample_actions(env))[1], env.game, get_last_point(env)
    noise = env.state()[len(x) : -1] - game(x)
    assert np.allclose(list(rewards.values()), game.utilities(x) - game.space.inner(x, noise))


@pytest.mark.parametrize(
    ("observe", "expected"),
    [("payoff", [12]), ("gradient", [-4]), ("public", [1, 2]), (["public", "payoff"], [1, 2, 12])],
)
def test_observation_has_selected_signals(observe, expected):
    env = start_env(make_duopoly(), observe=observe)
    assert env.step(ACTIONS)[0]["b"].tolist() == expected
    assert env.observation_space("b").shape == (len(expected),)


def test_layout_has_slice_of_each_signal():
    env = start_env(make_duopoly(), observe=["public", "payoff"])
    assert env.layout("b") == {"public": slice(0, 2), "payoff": slice(2, 3)}


def test_nature_option_selects_games():
    env = start_env(make_duopoly(), nature=omo.Scheduled([make_duopoly(9), make_duopoly(30)]))
    assert [env.step(ACTIONS)[1]["a"] for _ in range(3)] == [6, 27, 6]


def test_seed_fixes_later_unseeded_episodes():
    def collect_rewards(seed):
        env, rewards = omo.GameEnv(make_duopoly(), nature=omo.Noise(1.0)), []
        for reset_seed in (seed, None, None):
            env.reset(seed=reset_seed)
            rewards.append(env.step(ACTIONS)[1]["a"])
        return rewards

    assert collect_rewards(1) == collect_rewards(1)
    assert len({*collect_rewards(1), *collect_rewards(2)}) == 6


def test_joint_regret_equals_excess_potential():
    env, plays = start_env(make_duopoly()), np.random.default_rng(0).uniform(0, 6, (40, 2))
    for a, b in plays:
        env.step({"a": [a], "b": [b]})
    a, b = plays.T
    assert env.joint_regret() == pytest.approx((a * a + a * b + b * b - 9 * (a + b) + 27).sum())
    assert env.residual() == pytest.approx(make_duopoly().error(plays[-1]))


def test_metrics_persist_after_reset_until_next_step():
    env = start_env(make_duopoly())
    with pytest.raises(omo.InputError, match="no round"):
        env.joint_regret()
    env.step(ACTIONS), env.step(ACTIONS), env.reset(), env.reset()
    assert (env.rounds, env.joint_regret()) == (2, pytest.approx(14))
    env.step(ACTIONS)
    assert (env.rounds, env.joint_regret()) == (1, pytest.approx(7))


def test_probe_has_no_reward_and_is_no_round():
    env = start_env(make_duopoly(), probes=True, max_cycles=1)
    assert env.step({"a": [5.0], "b": [5.0]})[1] == {"a": 0, "b": 0}
    assert env.step(ACTIONS)[1] == {"a": 6, "b": 12}
    assert (env.agents, env.joint_regret()) == ([], pytest.approx(7))


def test_aec_env_plays_same_round():
    env = create_aec_env(make_duopoly())
    env.reset(seed=0)
    env.step([1.0])
    assert not env.observe("b").any()
    env.step([2.0])
    assert env.rewards == {"a": 6, "b": 12}
    assert env.unwrapped.joint_regret() == pytest.approx(7)


@pytest.mark.parametrize("name", [name for name in list_builtin_scenarios() if name != "grid-city"])
def test_builtin_game_bounds_are_finite_and_contain_equilibria(name):
    env = start_env(name)
    assert all(env.action_space(agent).is_bounded() for agent in env.agents)
    env.step(sample_actions(env))
    if not isinstance(env.game, AggregativeGame):
        for game in env.game.nature.get_game_pool(env.game):
            x, bounds = omo.solve(game).x, env.episode.bounds
            assert (bounds.low - 1e-9 <= x).all() and (x <= bounds.high + 1e-9).all()


@pytest.mark.parametrize("demand", [9e-6, 9.0, 9e6])
def test_bounds_scale_with_game_units(demand):
    env = start_env(make_duopoly(demand))
    assert demand / 3 < env.action_space("a").high[0] < 3 * demand
    env.step({"a": [demand / 3], "b": [demand / 3]})
    assert env.residual() < 1e-12 * demand


def test_limit_excluding_equilibrium_raises():
    assert start_env(make_duopoly(), limit=4).action_space("a").high == 4
    with pytest.raises(omo.InputError, match="limit above 3"):
        start_env(make_duopoly(), limit=2)
    env = start_env(make_duopoly(), nature=omo.FromFunction(lambda t, _: make_duopoly(9.0 * t**3)))
    env.step(ACTIONS)
    with pytest.raises(omo.InputError, match="limit above 24"):
        env.step(ACTIONS)


def test_convex_set_action_is_bounded_and_projected():
    wedge = omo.ConvexSet(2, constraints=lambda x: [x >= 0, x[0] <= 1])
    env = start_env(omo.AffineGame(np.eye(2), [-5, -5], {"a": wedge}))
    assert env.action_space("a").is_bounded()
    assert env.action_space("a").high[1] > 5
    env.step({"a": [3.0, -1.0]})
    assert np.allclose(get_last_point(env), [1, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ({"a": [np.nan], "b": [1]}, "'a' must be finite"),
        ({"a": [1], "b": [np.inf]}, "'b' must be finite"),
        ({"a": [1, 2], "b": []}, r"'a' must have shape \(1,\)"),
        ({"a": [[1]], "b": [[1]]}, r"'a' must be a flat list"),
        ({"a": [1], "b": "much"}, "'b' must hold numbers"),
        ({"a": [1], "b": None}, "'b' must be finite"),
        ({"a": [1]}, "no entry for the agent 'b'"),
        ({**ACTIONS, "c": [1]}, "'c', which is not an agent"),
        ([[1], [2]], "must be a dict"),
    ],
)
def test_invalid_action_raises_and_keeps_state(actions, message):
    env = start_env(make_duopoly())
    with pytest.raises(omo.InputError, match=message):
        env.step(actions)
    assert env.step(ACTIONS)[1] == {"a": 6, "b": 12}
    assert env.rounds == 1


@pytest.mark.parametrize("convert", [np.float32, np.int64, list, tuple, lambda action: action[0]])
def test_action_accepts_any_numeric_type(convert):
    assert (
        start_env(make_duopoly()).step({a: convert(action) for a, action in ACTIONS.items()})[1][
            "b"
        ]
        == 12
    )


def test_finite_actions_are_repaired():
    env = start_env(make_mixed_set_game(), limit=50)
    actions = {"free": [-1e9, 7], "split": [0.2, 0.6, -1], "ball": [2, 2], "both": [-1, 0, 0]}
    actions = {agent: np.array(action) for agent, action in actions.items()}
    env.step(actions)
    free = env.action_space("free").low[0]
    assert np.allclose(get_last_point(env), [free, 2, 1.25, 3.75, 0, 2**0.5, 2**0.5, 0, 0.5, 0.5])
    assert actions["free"].tolist() == [-1e9, 7]


def test_step_results_are_not_shared():
    env = start_env(make_duopoly())
    first = env.step(ACTIONS)
    first[2]["__all__"] = first[3]["__all__"] = False
    second = env.step({"a": [3.0], "b": [3.0]})
    assert first[0]["a"].tolist() == [1, 6, -5]
    assert all(list(part) == ["a", "b"] for part in second)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observe": "prices"}, "observe must list"),
        ({"observe": []}, "observe must list"),
        ({"drivers": True}, "drivers=True does not apply"),
        ({"nature": "noise"}, "nature must be a nature"),
        ({"render_mode": "svg"}, "render_mode must be"),
        ({"max_cycles": 0}, "max_cycles must be"),
        ({"limit": -1}, "limit must be positive"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_invalid_option_raises(options, message):
    with pytest.raises(omo.InputError, match=message):
        start_env(make_duopoly(), **options)


def test_render_ansi_shows_round(capsys):
    env = start_env(make_duopoly(), render_mode="ansi")
    env.step(ACTIONS)
    lines = env.render().splitlines()
    assert lines[0].endswith("round 1: residual 5")
    assert [line.split() for line in lines[2:]] == [["a", "6", "1"], ["b", "12", "2"]]
    start_env(make_duopoly(), render_mode="human").step(ACTIONS)
    assert capsys.readouterr().out.splitlines() == lines


def test_render_rgb_array_changes_with_play():
    players = {r"$\nonsense$": omo.Orthant(1), "b" * 99: omo.Orthant(1)}
    env = start_env(omo.AffineGame(np.eye(2), [-1, -1], players), render_mode="rgb_array")
    frames = [env.render()]
    for _ in range(2):
        env.step(sample_actions(env))
        frames.append(env.render())
    assert {frame.shape for frame in frames} == {(480, 960, 3)}
    assert len({frame.tobytes() for frame in frames}) == 3

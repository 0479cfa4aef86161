"""The -v1 environments: scaled actions, observations and rewards, and what trainers need."""

import pickle

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo import test as checks
from support.environments import (
    CASES,
    get_case,
    get_last_point,
    make_duopoly,
    make_mixed_set_game,
    run_policies,
    sample_actions,
    start_env,
)

import omo_agents as omo
import omo_agents.envs

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning",
    "ignore:.*(Agents have different|Observations are different shapes)",
    "ignore:.*(all zeros|We recommend agents to be named)",
)


@pytest.mark.parametrize("name", CASES)
def test_v1_conforms_to_both_apis(name):
    env_id, options = get_case(name, version=1)
    env = pettingzoo.make("aec", env_id, max_cycles=4, **options)
    checks.api_test(env, num_cycles=5)
    assert env.unwrapped.state_space.contains(env.state())
    env = gymnasium.make(env_id, **options).unwrapped
    check_env(env, skip_render_check=True)
    assert env.observation_space.is_bounded() and env.observation_space.dtype == np.float32
    if isinstance(env.action_space, gymnasium.spaces.Box):
        assert env.action_space == gymnasium.spaces.Box(-1, 1, env.action_space.shape, np.float32)


def test_actions_map_to_lower_bound_start_and_upper_bound():
    game = omo.AffineGame([[1]], [-30], {"a": omo.Box(1, 1000, start=10)})
    env = start_env(game, normalize=True)
    points = []
    for action in (-2, -1, -0.5, 0, 0.5, 1):
        env.step({"a": [action]})
        points += get_last_point(env).tolist()
    # The limit is 1.5 times the distance of 20 to the equilibrium.
    assert points == [1, 1, 5.5, 10, 25, 40]


@pytest.mark.parametrize("game", ["mln", "supply-chain", "cournot", make_mixed_set_game()])
def test_zero_action_plays_starting_point(game):
    env = start_env(game, normalize=True)
    env.step({agent: np.zeros(env.action_space(agent).shape) for agent in env.agents})
    chosen = env.episode.action_coordinates
    assert np.allclose(get_last_point(env)[chosen], env.game.space.centre[chosen])


def test_rewards_are_scaled_and_regret_is_not():
    env, unscaled = start_env(make_duopoly(), normalize=True), start_env(make_duopoly())
    rewards = env.step({"a": [0.2], "b": [0.4]})[1]
    expected = unscaled.step(env.game.by_player(get_last_point(env)))[1]
    assert {agent: rewards[agent] * env.reward_scales[agent] for agent in rewards} == expected
    assert env.joint_regret() == unscaled.joint_regret()


@pytest.mark.parametrize("name", ["mln", "supply-chain", "cournot", "small-town", "river-basin"])
def test_random_play_has_unit_magnitude(name):
    env = start_env(name, normalize=True)
    steps = [env.step(sample_actions(env)) for _ in range(60)]
    for agent in env.agents[:5]:
        observations = np.array([step[0][agent] for step in steps])
        for span in env.layout(agent).values():
            assert 0.3 < np.sqrt(np.mean(observations[:, span] ** 2)) < 3


def test_scales_do_not_depend_on_units_or_on_other_agents():
    results = []
    for demand in (9.0, 9e6):
        env = start_env(make_duopoly(demand), normalize=True)
        results.append(env.step({"a": [0.3], "b": [0.5]})[0]["a"])
        single_env = omo.SingleAgentEnv(make_duopoly(demand), agent="b", normalize=True)
        assert single_env.reward_scale == env.reward_scales["b"]
    assert np.all(abs(np.log2(results[0] / results[1])) <= 1)


def test_unequal_route_lists_are_padded_and_masked():
    env = pettingzoo.make("parallel", "omo/congestion-v1", drivers=True)
    _, infos = env.reset(seed=0)
    assert env.agents == [f"driver_{index}" for index in range(len(env.agents))]
    route_counts = env.game.space.block_sizes
    assert route_counts.min() < route_counts.max()
    assert {env.action_space(agent).n for agent in env.agents} == {route_counts.max()}
    assert len({env.observation_space(agent).shape for agent in env.agents}) == 1
    assert [info["action_mask"].sum() for info in infos.values()] == route_counts.tolist()
    index = int(route_counts.argmin())
    observations, *_, infos = env.step(dict.fromkeys(env.agents, route_counts.min()))
    agent = env.agents[index]
    assert not infos[agent]["action_mask"][route_counts.min()]
    assert observations[agent][env.layout(agent)["strategy"]].argmax() == 0


def test_padding_of_pair_actions_is_ignored():
    env, unscaled = start_env("small-town", normalize=True), start_env("small-town")
    actions = sample_actions(env)
    env.step(actions)
    pairs = zip(unscaled.agents, actions.values(), env.game.space.block_sizes, strict=True)
    unscaled.step({pair: (action[:size].astype(float) + 1) / 2 for pair, action, size in pairs})
    assert np.allclose(get_last_point(env), get_last_point(unscaled))


@pytest.mark.parametrize(
    ("game", "learner", "limit"), [("mln", "omomd", 100), ("small-town", "expweight", None)]
)
def test_policies_match_coordinator_to_float32_precision(game, learner, limit):
    env = omo.GameEnv(game, normalize=True, max_cycles=10, limit=limit)
    run = omo.play(env.game, learner, 10, every=1)
    assert np.allclose(run_policies(env, learner), run.trajectory, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_pickled_env_continues_identically(name):
    env_id, options = get_case(name, version=1)
    env = gymnasium.make(env_id, **options)
    env.reset(seed=1)
    action = env.action_space.sample()
    env.step(action)
    clone = pickle.loads(pickle.dumps(env))
    assert np.array_equal(clone.step(action)[0], env.step(action)[0])
    assert clone.unwrapped.joint_regret() == pytest.approx(env.unwrapped.joint_regret())


def test_unseeded_copies_draw_different_noise():
    env = omo.GameEnv(make_duopoly(), nature=omo.Noise(1.0))
    env.reset()
    rewards = set()
    for clone in (pickle.loads(pickle.dumps(env)) for _ in range(3)):
        clone.reset()
        rewards.add(clone.step({"a": [1], "b": [1]})[1]["a"])
    assert len(rewards) == 3


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 1000),
        ({"max_episode_steps": 1100}, 1100),
        ({"max_episode_steps": 3}, 3),
        ({"max_cycles": 1100}, 1100),
        ({"max_cycles": 5, "max_episode_steps": 4}, 4),
    ],
)
def test_episode_length_and_final_info(options, expected):
    env = gymnasium.make("omo/game-v1", game=make_duopoly(), **options)
    assert env.spec.max_episode_steps == expected
    assert gymnasium.make(env.spec).unwrapped.max_cycles == expected
    env.reset(seed=0)
    steps = [env.step([0.5]) for _ in range(expected)]
    assert [step[3] for step in steps] == [False] * (expected - 1) + [True]
    base_env = env.unwrapped
    assert steps[-1][4] == {
        "joint_regret": base_env.joint_regret(),
        "residual": base_env.residual(),
    }
    assert steps[-2][4] == {}


def test_final_infos_of_all_agents_have_regret():
    infos = start_env(make_duopoly(), max_cycles=1).step({"a": [1], "b": [2]})[4]
    assert infos["a"] == infos["b"] == pytest.approx({"joint_regret": 7, "residual": 5})


def test_unknown_keyword_raises_standard_type_error():
    with pytest.raises(TypeError, match="got an unexpected keyword argument 'from_pixels'"):
        gymnasium.make("omo/mln-v1", from_pixels=False)

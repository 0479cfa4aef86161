"""Each sub-environment of a vector environment equals a single one with the same seed."""

import pickle

import gymnasium
import numpy as np
import pettingzoo
import pytest
from support.environments import CASES, get_case, make_duopoly, sample_actions

import omo_agents as omo
from omo_agents.envs.registration import DEFAULT_GAMES
from omo_agents.envs.vector_single_agent import VectorSingleAgentEnv

pytestmark = pytest.mark.filterwarnings("ignore:.*v0 is out of date")
TOLERANCE = {"rtol": 1e-6, "atol": 1e-6}


@pytest.mark.parametrize(("name", "version"), [*((name, 1) for name in CASES), ("mln", 0)])
def test_multi_agent_rows_equal_single_envs(name, version):
    env_id, options = get_case(name, version)
    env = pettingzoo.make("parallel", env_id, max_cycles=2, **options)
    source = options.pop("game", None) or DEFAULT_GAMES[env_id[4:-3]]
    envs = omo.VectorGameEnv(source, 3, max_cycles=2, normalize=bool(version), **options)
    envs.reset(seed=[7, 3, 9])
    env.reset(seed=3)
    for _ in range(2):
        while envs.agents:
            actions = sample_actions(envs)
            results = envs.step(actions)
            expected = env.step({agent: rows[1] for agent, rows in actions.items()})
            for agent in envs.possible_agents:
                assert envs.observation_space(agent).contains(results[0][agent])
                for actual, values in zip(results[:4], expected, strict=False):
                    assert np.allclose(actual[agent][1], values[agent], **TOLERANCE)
                assert results[4][agent].keys() == expected[4][agent].keys()
                for key, rows in results[4][agent].items():
                    assert np.allclose(rows[1], expected[4][agent][key], **TOLERANCE)
        # This step only resets, with the seeds that a single environment derives.
        assert not any(rewards.any() for rewards in envs.step({})[1].values())
        assert envs.analysis(1).regret_n == pytest.approx(env.joint_regret())
        env.reset()


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("mln-v0", {}),
        ("mln-v1", {"agent": "service_2", "nature": omo.Noise(1.0), "learner": "extragradient"}),
        ("mln-v1", {"learner": {"network_0": omo.Noisy(omo.MirrorDescent(), 1.0), "*": "ogd"}}),
        ("game-v1", {"learner": omo.PayoffOnly(omo.MirrorDescent())}),
        ("supply_chain-v1", {}),
        ("congestion-v1", {"nature": omo.Noise(0.1)}),
        ("congestion-v1", {"game": "braess", "drivers": True}),
        ("congestion-v0", {"game": "braess"}),
    ],
)
def test_native_vector_env_equals_sync_vector_env(env_id, options):
    native = gymnasium.make_vec(f"omo/{env_id}", 3, max_episode_steps=3, **options)
    sync = gymnasium.make_vec(f"omo/{env_id}", 3, "sync", max_episode_steps=3, **options)
    assert isinstance(native, VectorSingleAgentEnv)
    assert (native.action_space, native.observation_space) == (
        sync.action_space,
        sync.observation_space,
    )
    assert np.array_equal(native.reset(seed=5)[0], sync.reset(seed=5)[0])
    native.action_space.seed(0)
    for step_index in range(7):
        actions = native.action_space.sample()
        (*actual, infos), (*expected, expected_infos) = native.step(actions), sync.step(actions)
        for rows, expected_rows in zip(actual, expected, strict=True):
            assert np.allclose(rows, expected_rows, **TOLERANCE)
        assert infos.keys() == expected_infos.keys()
        assert ("joint_regret" in infos) == (step_index in (2, 6))
        assert all(np.allclose(infos[key], expected_infos[key], **TOLERANCE) for key in infos)


def test_pickled_vector_env_continues_identically():
    envs = gymnasium.make_vec("omo/mln-v1", 2, nature=omo.Noise(1.0))
    envs.reset(seed=0)
    actions = envs.action_space.sample()
    envs.step(actions)
    clone = pickle.loads(pickle.dumps(envs))
    assert np.array_equal(clone.step(actions)[0], envs.step(actions)[0])


def test_unseeded_sub_environments_draw_different_noise():
    envs = omo.VectorGameEnv(make_duopoly(), 4, nature=omo.Noise(1.0))
    envs.reset()
    assert len(set(envs.step(dict.fromkeys("ab", np.ones((4, 1))))[1]["a"])) == 4


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (np.ones((2, 1)), r"'b' must have shape \(3, 1\)"),
        (np.ones(3), r"'b' must have shape \(3, 1\)"),
        (np.ones((3, 2)), r"'b' must have shape \(3, 1\)"),
        ([[1], [np.nan], [1]], "'b' must be finite"),
        ([[1], [1, 2], [1]], "'b' must hold numbers"),
    ],
)
def test_invalid_action_raises_and_keeps_state(action, message):
    envs = omo.VectorGameEnv(make_duopoly(), 3)
    envs.reset(seed=0)
    with pytest.raises(omo.InputError, match=message):
        envs.step({"a": np.ones((3, 1)), "b": action})
    assert envs.step({"a": np.ones((3, 1)), "b": [[2]] * 3})[1]["b"].tolist() == [12] * 3


def test_invalid_use_raises():
    envs = omo.VectorGameEnv(make_duopoly(), 3)
    with pytest.raises(omo.InputError, match=r"call reset\(\)"):
        envs.step({})
    with pytest.raises(omo.InputError, match="seed must list 3 seeds, got 2"):
        envs.reset(seed=[1, 2])
    with pytest.raises(omo.InputError, match="lower num_envs"):
        omo.VectorGameEnv(make_duopoly(), 10**9)

"""Learners as policies and as opponents play exactly as they do under the coordinator."""

import gymnasium
import numpy as np
import pytest
from support.environments import (
    get_last_point,
    make_duopoly,
    make_mixed_set_game,
    run_policies,
    start_env,
)

import omo_agents as omo
from omo_agents.envs.multi_agent import create_aec_env

ROUND_COUNT = 20
CASES = {
    "mln": ("mln", None, {}),
    "noise": ("mln", "optimistic", {"nature": omo.Noise(2.0)}),
    "probes": ("mln", "extragradient", {"probes": True}),
    "payoffs": ("cournot", omo.PayoffOnly(omo.MirrorDescent()), {"observe": "payoff"}),
    "each-its-own": ("mln", {"service_1": "mirror-prox", "*": "ogd"}, {"probes": True}),
    "late-and-noisy": ("mln", omo.Delayed(omo.Noisy(omo.MirrorDescent(), 1.0), 2), {}),
    "supply": ("supply-chain", None, {"lagrangian": True}),
    "roads": ("small-town", None, {"probes": True}),
    "incidents": ("braess", "expweight", {"nature": omo.Incidents(0.1)}),
    "shared": ("river-basin", "optimistic", {}),
    "matrices": ("quantum-pennies", "mxl", {}),
    "own": (make_mixed_set_game(), "optimistic", {}),
}


@pytest.mark.parametrize(("game", "learner", "options"), CASES.values(), ids=CASES)
def test_policies_match_coordinator_trajectory(game, learner, options):
    env = omo.GameEnv(game, max_cycles=ROUND_COUNT, **options)
    outcomes = run_policies(env, learner, seed=3)[env.probes :: 1 + env.probes]
    run = omo.play(env.game, learner, ROUND_COUNT, seed=3, every=1)
    assert np.allclose(outcomes, run.trajectory, rtol=1e-10, atol=1e-12)
    assert env.joint_regret() == pytest.approx(run.regret)


def test_mln_policies_are_bit_identical_in_both_apis():
    run = omo.play(omo.load("mln"), rounds=ROUND_COUNT, every=1)
    assert np.array_equal(run_policies(omo.GameEnv("mln", max_cycles=ROUND_COUNT)), run.trajectory)
    env = create_aec_env("mln", max_cycles=ROUND_COUNT)
    env.reset(seed=0)
    policies = omo.learner_policies(env)
    for agent in env.agent_iter():
        observation, _, _, truncated, _ = env.last()
        env.step(None if truncated else policies[agent](observation))
    assert np.array_equal(get_last_point(env), run.x)


@pytest.mark.parametrize(
    ("learner", "options", "message"),
    [
        ("extragradient", {}, "probes=True"),
        ("omomd", {"observe": "payoff"}, "requires the signal 'gradient'"),
        ({"c": "omomd"}, {}, "no agent is named 'c'"),
    ],
)
def test_incompatible_learner_raises(learner, options, message):
    with pytest.raises(omo.InputError, match=message):
        omo.learner_policies(start_env(make_duopoly(), **options), learner)


def test_policy_from_earlier_episode_raises():
    env = start_env(make_duopoly())
    policy = omo.learner_policies(env)["a"]
    observations, _ = env.reset()
    with pytest.raises(omo.InputError, match="earlier episode"):
        policy(observations["a"])


@pytest.mark.parametrize("game", ["harker-pang", "river-basin", "murty"])
@pytest.mark.parametrize("learner", ["omomd", "optimistic"])
def test_default_bounds_allow_learner_overshoot(game, learner):
    env = omo.GameEnv(game, max_cycles=150)
    assert np.allclose(run_policies(env, learner)[-1], omo.play(env.game, learner, 150).x)


def test_learner_outside_bounds_raises():
    with pytest.raises(omo.PlayError, match="raise the environment's limit"):
        run_policies(omo.GameEnv(make_duopoly(), limit=4), omo.GradientDescent(step=1.0))


@pytest.mark.parametrize(
    ("game", "learner", "options"),
    [CASES[name] for name in ("mln", "noise", "payoffs", "supply", "late-and-noisy")],
)
def test_single_agent_replay_matches_coordinator(game, learner, options):
    env = omo.SingleAgentEnv(game, agent=1, learner=learner, max_cycles=ROUND_COUNT, **options)
    run = omo.play(env.game, learner, ROUND_COUNT, seed=3, every=1)
    env.reset(seed=3)
    for x in run.trajectory:
        *_, truncated, _ = env.step(env.game.by_player(x)[env.agent])
        assert np.array_equal(get_last_point(env), x)
    assert truncated
    assert env.joint_regret() == pytest.approx(run.regret)


@pytest.mark.parametrize("learner", ["optimistic", "extragradient"])
def test_constant_agent_gets_stackelberg_payoff(learner):
    env = omo.SingleAgentEnv(make_duopoly(), agent="b", learner=learner)
    env.reset(seed=0)
    rewards = [env.step([4.5])[1] for _ in range(200)]
    assert rewards[-1] == pytest.approx(81 / 8)


@pytest.mark.filterwarnings("ignore:.*v0 is out of date")
@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("env_id", ["omo/mln-v0", "omo/supply_chain-v0", "omo/congestion-v0"])
def test_vector_env_matches_single_env(env_id, mode):
    options = {"max_cycles": 3, "nature": omo.Noise(0.1)}
    single_env = gymnasium.make(env_id, **options)
    single_env.action_space.seed(0)
    action = single_env.action_space.sample()
    single_env.reset(seed=6)
    expected = [single_env.step(action) for _ in range(3)]
    envs = gymnasium.make_vec(env_id, 2, mode, **options)
    try:
        envs.reset(seed=5)
        for observation, reward, _, is_truncated, _ in expected:
            observations, rewards, _, truncated, _ = envs.step(np.array([action, action]))
            assert np.array_equal(observations[1], observation)
            assert rewards[0] != rewards[1] == reward
            assert truncated.tolist() == [is_truncated] * 2
        # This step only resets.
        assert not envs.step(np.array([action, action]))[0].any()
        assert envs.call("joint_regret")[1] == pytest.approx(single_env.unwrapped.joint_regret())
    finally:
        envs.close()


def test_learners_are_assigned_by_normalized_agent_name():
    env = omo.GameEnv("small-town", normalize=True)
    env.reset(seed=0)
    policies = omo.learner_policies(env, {"pair_2": "omomd", env.game.names[5]: "ogd"})
    assert list(policies) == ["pair_2", "pair_5"]


def test_rendered_names_have_no_control_characters():
    game = omo.AffineGame([[1]], [-1], {"a\x1b[2J": omo.Box(0, 2)})
    env = omo.GameEnv(game, render_mode="ansi")
    env.reset(seed=0)
    env.step({game.names[0]: [1.0]})
    assert r"a\x1b[2J" in env.render()

"""Trains Stable-Baselines3's PPO, with its defaults, against mirror descent.

pip install . stable-baselines3
python scripts/sb3_ppo.py omo/mln-v1
"""

import argparse

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO

import omo_agents as omo
import omo_agents.envs  # registers the ids

_TEST_SEED = 1


def evaluate_policy(model: PPO, env_id: str) -> float:
    """Return the mean reward of the policy's mean action in one episode, in the game's units."""
    env = gymnasium.make(env_id)
    (observation, _), rewards, is_truncated = env.reset(seed=_TEST_SEED), [], False
    while not is_truncated:
        action, _ = model.predict(observation, deterministic=True)
        observation, reward, _, is_truncated, _ = env.step(action)
        rewards.append(reward)
    return float(np.mean(rewards)) * env.unwrapped.reward_scale


def evaluate_mirror_descent(game: omo.Game, agent: str) -> float:
    """Return the mean reward of `agent` when every player uses mirror descent."""
    env = omo.GameEnv(game)
    (observations, _), rewards = env.reset(seed=_TEST_SEED), []
    policies = omo.learner_policies(env, "omomd")
    while env.agents:
        observations, reward, *_ = env.step({a: policies[a](observations[a]) for a in env.agents})
        rewards.append(reward[agent])
    return float(np.mean(rewards))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("env_id", nargs="?", default="omo/game-v1")
    parser.add_argument("--steps", type=int, default=48 * 2048, help="rounded up to 2,048s")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)

    env = gymnasium.make(options.env_id)
    model = PPO("MlpPolicy", env, seed=options.seed)
    untrained = evaluate_policy(model, options.env_id)
    trained = evaluate_policy(model.learn(options.steps), options.env_id)
    target = evaluate_mirror_descent(env.unwrapped.game, env.unwrapped.agent)
    print(f"untrained {untrained:,.1f}, trained {trained:,.1f}, mirror descent {target:,.1f}")
    print(f"{(trained - untrained) / (target - untrained):.0%} of the distance closed")


if __name__ == "__main__":
    main()

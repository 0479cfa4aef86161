"""Trains RLlib's PPO, with one policy for each player, and compares it with mirror descent.

RLlib pins Gymnasium, so give it a virtual environment of its own:

    pip install . "ray[rllib]" torch
    python scripts/rllib_ppo.py cournot
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune import register_env
from ray.tune.trainable import trainable

import omo_agents as omo

type Policies = dict[str, Callable[[np.ndarray], np.ndarray]]


def create_env(scenario: str) -> omo.GameEnv:
    return omo.GameEnv(scenario, normalize=True, observe="payoff")


def build_config(scenario: str, seed: int) -> PPOConfig:
    register_env("game", lambda _: ParallelPettingZooEnv(create_env(scenario)))
    return (
        PPOConfig()
        .environment("game")
        .env_runners(num_env_runners=0, num_envs_per_env_runner=10)
        .multi_agent(
            policies=set(create_env(scenario).possible_agents),
            policy_mapping_fn=lambda agent, *_, **__: agent,
        )
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[8], free_log_std=True))
        # A round's reward depends on that round's actions alone.
        .training(gamma=0.0, lr=[[0, 1e-2], [100_000, 1e-3]], use_kl_loss=False)
        .training(train_batch_size_per_learner=1000, minibatch_size=250, num_epochs=4)
        .reporting(log_gradients=False)
        .debugging(seed=seed, log_level="ERROR", log_sys_usage=False)
    )


def compute_mean_action(module: Any, observation: np.ndarray) -> np.ndarray:
    outputs = module.forward_inference({"obs": torch.from_numpy(observation[None])})
    return outputs["action_dist_inputs"][0].detach().chunk(2)[0].numpy()


def evaluate_policies(env: omo.GameEnv, create_policies: Callable[[], Policies]) -> float:
    """Play one episode, print its metrics, and return the players' total reward per round."""
    observations, _ = env.reset(seed=1)
    policies, total = create_policies(), 0.0
    while env.agents:
        observations, rewards, *_ = env.step({a: policies[a](observations[a]) for a in env.agents})
        total += sum(reward * env.reward_scales[agent] for agent, reward in rewards.items())
    regret = env.joint_regret() / env.rounds
    print(f"reward {total / env.rounds:,.1f}, joint regret {regret:,.1f} per round", flush=True)
    return total / env.rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("scenario", nargs="?", default="cournot")
    parser.add_argument("--iterations", type=int, default=100, help="of 1,000 rounds each")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)

    env = omo.GameEnv(options.scenario)
    print("mirror descent:", end=" ")
    target = evaluate_policies(env, partial(omo.learner_policies, env, "omomd"))
    env, rewards = create_env(options.scenario), []
    with omo.ray_session(), tempfile.TemporaryDirectory() as log_directory:
        # RLlib has no setting for this directory, which is otherwise ~/ray_results.
        trainable.DEFAULT_STORAGE_PATH = log_directory
        ppo = build_config(options.scenario, options.seed).build_algo()
        policies = {a: partial(compute_mean_action, ppo.get_module(a)) for a in env.possible_agents}
        try:
            for iteration in range(options.iterations + 1):
                if iteration:
                    ppo.train()
                if iteration % 10 == 0 or iteration == options.iterations:
                    print(f"PPO after {1000 * iteration:,} rounds:", end=" ")
                    rewards.append(evaluate_policies(env, lambda: policies))
        finally:
            ppo.stop()
    print(f"{(rewards[-1] - rewards[0]) / (target - rewards[0]):.0%} of the distance closed")


if __name__ == "__main__":
    main()

"""This library's learners as the policies of a PettingZoo environment."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents._support.errors import InputError
from omo_agents.envs.actions import DiscreteActionCodec
from omo_agents.envs.multi_agent import GameEnv
from omo_agents.envs.opponents import SubgameLearners, resolve_learner_keys
from omo_agents.games.aggregative import AggregativeGame
from omo_agents.learners.base import Feedback, Learner
from omo_agents.learners.registry import get_learner_name, is_builtin_learner
from omo_agents.runtime.executor import LocalExecutor
from omo_agents.runtime.partition import Learners

_EMPTY_GRADIENT = np.empty(0)


def learner_policies(
    env: Any, learner: Learners = None, draw: bool = False
) -> dict[str, LearnerPolicy]:
    """Create policies that play as in `play(env.unwrapped.game, learner, max_cycles, seed)`.

    Args:
        env: A parallel or AEC environment that has just been reset.
        learner: As in `play`. A dict gives policies to the agents that it names, or with "*" to
            all of them.
        draw: Whether each driver samples one route from its learner's split, unlike in `play`.

    Returns:
        A function from observation to action for each agent, valid until the next reset.

    Raises:
        InputError: `env` was not just reset, or lacks an option that a learner needs.

    >>> env = GameEnv("mln")
    >>> observations, _ = env.reset(seed=0)
    >>> policies = learner_policies(env, "omomd")
    >>> policies["service_0"](observations["service_0"])
    array([0., 0., 0., 0.])
    """
    base_env = getattr(env, "unwrapped", env)
    if not isinstance(base_env, GameEnv):
        raise InputError(f"env must be a GameEnv or a wrapper of one, got {env!r:.60}")
    game, episode = base_env.game, base_env.episode
    if not base_env.agents or episode.step_count:
        raise InputError("policies last for one episode; create them directly after env.reset()")
    if draw and not isinstance(episode.codec, DiscreteActionCodec):
        raise InputError("draw=True requires an environment with drivers=True")
    learner = resolve_learner_keys(episode, learner)
    policies = {}
    for index, name in enumerate(game.names):
        if not isinstance(learner, Mapping) or name in learner or "*" in learner:
            learners = SubgameLearners(episode, np.array([index]), learner)
            learners.reset(episode.seeds, base_env.max_cycles)
            policies[episode.names[index]] = LearnerPolicy(base_env, index, learners.executor, draw)
    return policies


class LearnerPolicy:
    """Call it once per step with the agent's observation, which is its learner's only input."""

    def __init__(self, env: GameEnv, agent_index: int, executor: LocalExecutor, draw: bool) -> None:
        self._episode, self._evaluator = env.episode, env.episode.evaluator
        self._agent_index, self._executor, self._samples_route = agent_index, executor, draw
        self._name = env.possible_agents[agent_index]
        self._layout = env.layout(self._name)
        self._shape = env.observation_space(self._name).shape
        self._has_public_feedback = isinstance(env.game, AggregativeGame)
        self._steps_per_round, self._call_count = 1 + env.probes, 0
        self._check_compatibility(env, executor.learner_groups[0].learner)

    def __call__(self, observation: Floats) -> Any:
        episode = self._episode
        if episode.evaluator is not self._evaluator:
            raise InputError(
                f"the policy of {self._name!r} belongs to an earlier episode; recreate it after "
                "env.reset()"
            )
        if episode.step_count != self._call_count:
            raise InputError(
                f"the policy of {self._name!r} has call_count={self._call_count}, expected "
                f"{episode.step_count}; call it once per env.step()"
            )
        if self._call_count:
            round_index, query_index = divmod(self._call_count - 1, self._steps_per_round)
            feedback = self._parse_observation(round_index + 1, observation)
            self._executor.send_feedback(feedback, query_index < self._steps_per_round - 1)
        self._call_count += 1
        return episode.codec.encode_action(self._agent_index, self._select_strategy())

    def _parse_observation(self, round_number: int, observation: Floats) -> Feedback:
        values: Floats = np.array(observation, dtype=np.float64)
        if values.shape != self._shape:
            raise InputError(
                f"the observation of {self._name!r} must have shape {self._shape}, "
                f"got {values.shape}"
            )
        if self._episode.is_normalized:
            # The learner needs the same signals in the game's units, unclipped.
            span = self._episode.encoder.slices[self._agent_index]
            values = self._episode.raw_observations[span].copy()
        signals = {name: values[span] for name, span in self._layout.items()}
        gradient = signals.get("gradient", _EMPTY_GRADIENT)
        public = signals.get("public") if self._has_public_feedback else None
        return Feedback(round_number, gradient, public, signals.get("payoff"))

    def _select_strategy(self) -> Floats:
        strategy = self._executor.joint_strategy
        if not self._samples_route:
            return strategy
        rng = self._executor.learner_groups[0].context.streams("route")
        cumulative = strategy.cumsum()
        route = cumulative.searchsorted(rng.uniform(self._call_count) * cumulative[-1])
        return np.where(np.arange(len(strategy)) == route, 1.0, 0.0)

    def _check_compatibility(self, env: GameEnv, learner: Learner) -> None:
        """Raise `InputError` if `learner` would not play as it does under the coordinator."""
        required_signals = ["payoff" if learner.reads_payoff else "gradient"]
        # On a route list, no built-in rule reads link flows.
        if self._has_public_feedback and not is_builtin_learner(learner):
            required_signals.append("public")
        action_size = self._episode.codec.space.block_sizes[self._agent_index]
        if action_size < env.game.space.block_sizes[self._agent_index]:
            cause = "also sets frequencies and multipliers; it requires lagrangian=True"
        elif learner.reads_payoff and not self._episode.rewards_are_payoffs:
            cause = "reads payoffs, which do not depend on its multipliers; use a gradient rule"
        elif learner.has_extrapolation_step and not env.probes:
            cause = "probes before it plays; create the environment with probes=True"
        elif missing := [name for name in required_signals if name not in self._layout]:
            cause = f"requires the signal {missing[0]!r}; add it to the environment's observe"
        else:
            return
        raise InputError(f"{get_learner_name(learner)}, the learner of {self._name!r}, {cause}")

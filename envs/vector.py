"""Many copies of a game as one multi-agent environment, with an array for each agent."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from omo_agents._support.arrays import Bools, Floats, as_count
from omo_agents._support.errors import InputError
from omo_agents.envs.agents import AgentSpaces
from omo_agents.envs.base import BaseEnv, create_reset_required_error
from omo_agents.envs.episode import Episode
from omo_agents.envs.factory import GameLike, create_episode
from omo_agents.envs.options import EnvOptions
from omo_agents.envs.seeding import SeedLike
from omo_agents.regret.analysis import Analysis
from omo_agents.runtime.batch.evaluator import BatchEvaluator
from omo_agents.runtime.coordinator import DEFAULT_ROUND_COUNT

type Infos = dict[str, dict[str, Any]]
type StepResult = tuple[
    dict[str, Floats], dict[str, Floats], dict[str, Bools], dict[str, Bools], Infos
]


class BaseVectorEnv(BaseEnv[BatchEvaluator]):
    """The methods of every vector environment. All its sub-environments are in the same round."""

    def __init__(self, episode: Episode, num_envs: int, max_cycles: int) -> None:
        self.num_envs = as_count("num_envs", num_envs)
        episode.create_replicas(self.num_envs)
        super().__init__(episode, max_cycles)
        self._has_started = False

    def analysis(self, index: int) -> Analysis:
        """Compute every regret metric of one sub-environment's rounds so far.

        Args:
            index: The sub-environment, from 0 to `num_envs` − 1.

        Returns:
            The analysis, with attributes such as `verdict` and `dynamic_regret`.

        Raises:
            InputError: `index` is out of range, no round has been played, or the last step was a
                probe.
        """
        if as_count("index", index, minimum=0) >= self.num_envs:
            raise InputError(f"index must be below num_envs={self.num_envs}, got {index}")
        return self._require_evaluator().get_analysis(index)

    def joint_regret(self) -> Floats:
        """Return each sub-environment's joint regret. It raises as `analysis` does."""
        return self._require_evaluator().compute_regrets()

    def residual(self) -> Floats:
        """Return each sub-environment's last residual or gap. It raises as `analysis` does."""
        return self._require_evaluator().compute_errors()

    def _needs_autoreset(self) -> bool:
        if not self._has_started:
            raise create_reset_required_error()
        return self.episode.round >= self.max_cycles

    def _get_rewards(self) -> Floats:
        """Return the last step's rewards with a row for each agent, or zeros after a reset."""
        episode, shape = self.episode, (len(self.episode.names), self.num_envs)
        dtype = np.float32 if episode.is_normalized else np.float64
        return (
            episode.rewards.T.astype(dtype, "C") if episode.step_count else np.zeros(shape, dtype)
        )


class VectorGameEnv(BaseVectorEnv):
    """`num_envs` copies of `GameEnv`. Every action and result has a row for each copy.

    The step after an episode's last one ignores its actions and resets every copy, as Gymnasium's
    vector environments do.

    Args:
        game: A game, a road network, or any scenario that `load` takes.
        num_envs: The number of sub-environments.
        max_cycles: The number of rounds after which an episode is truncated.
        probes: Whether a round has two steps: a probe with no reward, and then the play.
        options: The attributes of `EnvOptions`, such as `normalize`, `nature` and `observe`.

    Attributes:
        possible_agents: The agents' names.
        agents: `possible_agents` while an episode is running, and otherwise empty.
        reward_scales: Each agent's utility per unit of reward. It is 1 without `normalize`.

    Raises:
        InputError: An argument is invalid, or an option does not apply to `game`.

    >>> envs = VectorGameEnv("mln", 8)
    >>> _ = envs.reset(seed=0)
    >>> observations, *_ = envs.step({a: envs.action_space(a).sample() for a in envs.agents})
    >>> observations["service_0"].shape, envs.joint_regret().shape
    ((8, 9), (8,))
    """

    def __init__(
        self,
        game: GameLike = "mln",
        num_envs: int = 1,
        *,
        max_cycles: int = DEFAULT_ROUND_COUNT,
        probes: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(create_episode(game, None, EnvOptions(**options)), num_envs, max_cycles)
        self.probes, self.possible_agents = probes, list(self.episode.names)
        self.agents: list[str] = []
        self._spaces = AgentSpaces(self.episode)
        self.reward_scales = self._spaces.reward_scales
        self._batched_spaces: dict[tuple[str, bool], spaces.Space[Any]] = {}

    def single_action_space(self, agent: str) -> spaces.Space[Any]:
        """Return the action space of `agent` in one sub-environment."""
        return self._spaces.get_action_space(agent)

    def single_observation_space(self, agent: str) -> spaces.Box:
        """Return the observation space of `agent` in one sub-environment."""
        return self._spaces.get_observation_space(agent)

    def action_space(self, agent: str) -> spaces.Space[Any]:
        """Return the space of the actions of `agent` in all sub-environments."""
        return self._get_batched_space((agent, True), self.single_action_space(agent))

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        """Return the space of the observations of `agent` in all sub-environments."""
        return self._get_batched_space((agent, False), self.single_observation_space(agent))

    def _get_batched_space(
        self, key: tuple[str, bool], space: spaces.Space[Any]
    ) -> spaces.Space[Any]:
        if key not in self._batched_spaces:
            self._batched_spaces[key] = batch_space(space, self.num_envs)
        return self._batched_spaces[key]

    def layout(self, agent: str) -> dict[str, slice]:
        """Return the columns of each signal in the observations of `agent`."""
        return self._spaces.get_layout(agent)

    def reset(
        self, seed: SeedLike = None, options: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, Floats], Infos]:
        """Start an episode in every sub-environment.

        Args:
            seed: A list with a seed for each sub-environment, or an integer, which gives
                sub-environment i the seed `seed + i`.
            options: Ignored.

        Returns:
            Each agent's observations, which are all zeros, and its info.
        """
        observations = self._reset_episode(seed)
        self.agents, self._has_started = list(self.episode.names), True
        return dict(zip(self.agents, observations, strict=True)), self._spaces.create_infos({})

    def step(self, actions: Mapping[str, Any]) -> StepResult:
        """Play a round, or with `probes` half of one, in every sub-environment.

        Args:
            actions: For every agent, an array with one action per sub-environment.

        Returns:
            Observations, rewards, terminations, truncations and infos, each as a dict by agent.
            In an episode's last step, each info has the arrays "joint_regret" and "residual".

        Raises:
            InputError: `reset` was not called, or an action is missing, not finite or misshapen.
        """
        episode, names = self.episode, self.episode.names
        if self._needs_autoreset():
            observations = self.reset()[0]
        else:
            is_probe = self.probes and not episode.is_mid_round
            arrays = episode.step(self._spaces.order_actions(actions), is_probe)
            observations = dict(zip(names, arrays, strict=True))
        is_truncated, shape = episode.round >= self.max_cycles, (len(names), self.num_envs)
        if is_truncated:
            self.agents = []
        return (
            observations,
            dict(zip(names, self._get_rewards(), strict=True)),
            dict(zip(names, np.zeros(shape, np.bool_), strict=True)),
            dict(zip(names, np.full(shape, is_truncated), strict=True)),
            self._spaces.create_infos(self._compute_final_info() if is_truncated else {}),
        )

    def close(self) -> None:
        """Do nothing: the environment holds no process and no file."""

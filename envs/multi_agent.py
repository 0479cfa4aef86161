"""Any game as a PettingZoo environment."""

from collections.abc import Mapping
from typing import Any

from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils import parallel_to_aec

from omo_agents._support.arrays import Floats
from omo_agents.envs.agents import AgentSpaces
from omo_agents.envs.base import (
    RENDER_MODES,
    BaseGameEnv,
    create_reset_required_error,
)
from omo_agents.envs.factory import GameLike, create_episode
from omo_agents.envs.options import EnvOptions
from omo_agents.runtime.coordinator import DEFAULT_ROUND_COUNT

type Infos = dict[str, dict[str, Any]]
type StepResult = tuple[
    dict[str, Floats], dict[str, float], dict[str, bool], dict[str, bool], Infos
]


class GameEnv(BaseGameEnv, ParallelEnv):  # type: ignore[misc]
    """Every player is an agent, a step is a round, and rewards are the players' utilities.

    Args:
        game: A game, a road network, or any scenario that `load` takes.
        max_cycles: The number of rounds after which an episode is truncated.
        probes: Whether a round has two steps: a probe with no reward, and then the play.
        render_mode: "ansi", "rgb_array", "human" or None.
        options: The attributes of `EnvOptions`, such as `nature`, `observe` and `limit`.

    Attributes:
        reward_scales: Each agent's utility per unit of reward. It is 1 without `normalize`.

    Raises:
        InputError: An argument is invalid, or an option does not apply to `game`.

    >>> env = GameEnv("mln", max_cycles=1)
    >>> _ = env.reset(seed=0)
    >>> _ = env.step({agent: env.action_space(agent).sample() for agent in env.agents})
    >>> env.agents, env.joint_regret() > 0
    ([], True)
    """

    def __init__(
        self,
        game: GameLike = "mln",
        *,
        max_cycles: int = DEFAULT_ROUND_COUNT,
        probes: bool = False,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(create_episode(game, None, EnvOptions(**options)), max_cycles, render_mode)
        self.metadata = {"name": self.game.name, "render_modes": list(RENDER_MODES)}
        self.probes, self.possible_agents = probes, list(self.episode.names)
        self.agents: list[str] = []
        self._spaces = AgentSpaces(self.episode)
        self.reward_scales = self._spaces.reward_scales
        self._all_false = dict.fromkeys(self.possible_agents, False)

    def action_space(self, agent: str) -> spaces.Space[Any]:
        """Return the action space of `agent`: a bounded `Box`, or `Discrete` for a driver."""
        return self._spaces.get_action_space(agent)

    def observation_space(self, agent: str) -> spaces.Box:
        """Return the observation space of `agent`."""
        return self._spaces.get_observation_space(agent)

    def layout(self, agent: str) -> dict[str, slice]:
        """Return the slice of each signal in the observation of `agent`."""
        return self._spaces.get_layout(agent)

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, Floats], Infos]:
        """Start an episode.

        Args:
            seed: Fixes nature's draws in this episode and in the unseeded ones after it.
            options: Ignored.

        Returns:
            Each agent's observation, which is all zeros, and its info.
        """
        observations = self._reset_episode(seed)
        names = self.agents = list(self.episode.names)
        return dict(zip(names, observations, strict=True)), self._spaces.create_infos({})

    def step(self, actions: Mapping[str, Any]) -> StepResult:
        """Play a round, or with `probes` half of one.

        Args:
            actions: The action of every agent.

        Returns:
            Observations, rewards, terminations, truncations and infos, each as a dict by agent.
            In the last step, each info has "joint_regret" and "residual".

        Raises:
            InputError: No episode is running, or an action is missing, not finite or misshapen.
        """
        episode, names = self.episode, self.episode.names
        if not self.agents:
            raise create_reset_required_error()
        is_probe = self.probes and not episode.is_mid_round
        observations = episode.step(self._spaces.order_actions(actions), is_probe)
        is_truncated = episode.evaluator.round >= self.max_cycles
        if is_truncated:
            self.agents = []
        if self.render_mode == "human" and not is_probe:
            self.render()
        return (
            dict(zip(names, observations)),  # noqa: B905
            dict(zip(names, episode.rewards.tolist())),  # noqa: B905
            self._all_false.copy(),
            dict.fromkeys(names, True) if is_truncated else self._all_false.copy(),
            self._spaces.create_infos(self._compute_final_info() if is_truncated else {}),
        )


def create_aec_env(game: GameLike = "mln", **options: Any) -> Any:
    """Return the AEC form of `GameEnv`: agents act in turn, and the last action plays the round."""
    return parallel_to_aec(GameEnv(game, **options))

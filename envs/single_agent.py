"""One agent against this library's learners, as a Gymnasium environment."""

import sys
from dataclasses import replace
from types import FrameType
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from omo_agents._support.arrays import Floats
from omo_agents.envs.base import (
    RENDER_MODES,
    BaseGameEnv,
    create_reset_required_error,
    resolve_horizon,
)
from omo_agents.envs.factory import GameLike, create_episode
from omo_agents.envs.opponents import Opponents
from omo_agents.envs.options import EnvOptions
from omo_agents.runtime.partition import Learners


class SingleAgentEnv(BaseGameEnv, gymnasium.Env[Any, Any]):
    """One player is the agent, and learners play all the others.

    The learners restart in each episode and play as under the coordinator, without the action
    bounds. If they probe, the agent's action is used for both of the round's queries.

    Args:
        game: A game, a road network, or any scenario that `load` takes.
        agent: The agent's name or index. The default is the first player.
        learner: The other players' learners, as in `play`.
        max_cycles: The number of rounds after which an episode is truncated. The default is the
            `max_episode_steps` of `gymnasium.make`, or else 1,000.
        render_mode: "ansi", "rgb_array", "human" or None.
        options: The attributes of `EnvOptions`, such as `nature`, `observe` and `limit`.

    Attributes:
        reward_scale: The agent's utility per unit of reward. It is 1 without `normalize`.

    Raises:
        InputError: An argument is invalid, or an option does not apply to `game`.

    >>> env = SingleAgentEnv("cournot")
    >>> _ = env.reset(seed=0)
    >>> env.step([30.0])[1] > 0
    True
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": 10}  # noqa: RUF012

    def __init__(
        self,
        game: GameLike = "mln",
        *,
        agent: str | int | None = None,
        learner: Learners = None,
        max_cycles: int | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        episode = create_episode(game, agent or 0, EnvOptions(**options))
        horizon = resolve_horizon(max_cycles, _get_max_episode_steps(sys._getframe(1)))
        super().__init__(episode, horizon, render_mode)
        self.agent, self.learner = episode.names[0], learner
        self.reward_scale = float(episode.reward_scales[0])
        self.action_space = episode.codec.create_space(0)
        self.observation_space = episode.encoder.create_space(0)
        self._opponents, self._is_running = Opponents(episode, learner), False
        self._spec: EnvSpec | None = None

    @property
    def spec(self) -> EnvSpec | None:
        """The specification that `gymnasium.make` assigned, with the episode's length."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        self._spec = spec and replace(spec, max_episode_steps=self.max_cycles)

    def layout(self) -> dict[str, slice]:
        """Return the slice of each signal in the observation."""
        return self.episode.encoder.get_layout(0)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        """Start an episode.

        Args:
            seed: Fixes the random draws in this episode and in the unseeded ones after it.
            options: Ignored.

        Returns:
            The observation, which is all zeros, and the info.
        """
        (observation,) = self._reset_episode(seed)
        super().reset(seed=None if seed is None else int(seed))
        self._opponents.reset(self.max_cycles)
        self._is_running = True
        return observation, {}

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        """Play a round.

        Args:
            action: The agent's action.

        Returns:
            The observation, reward, termination, truncation and info. In the last step, the info
            has "joint_regret" and "residual".

        Raises:
            InputError: No episode is running, or `action` is not finite or is misshapen.
        """
        if not self._is_running:
            raise create_reset_required_error()
        observation = self._opponents.play_round(action)
        self._is_running = self.episode.evaluator.round < self.max_cycles
        if self.render_mode == "human":
            self.render()
        info = {} if self._is_running else self._compute_final_info()
        return observation, float(self.episode.rewards[0]), False, not self._is_running, info


def _get_max_episode_steps(caller: FrameType) -> int | None:
    """Return the `max_episode_steps` of the call if `caller` is a frame of `gymnasium.make`.

    `make` passes it only to an outer `TimeLimit`, but the learners need the horizon, and the last
    step reports regret. A registered wrapper could pass it on, but would disable `make_vec`.
    """
    if caller.f_code is not gymnasium.make.__code__:
        return None
    steps = caller.f_locals["max_episode_steps"]
    return getattr(caller.f_locals["id"], "max_episode_steps", None) if steps is None else steps

"""The native vector form of the Gymnasium environments, which `gymnasium.make_vec` creates."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from omo_agents._support.arrays import Bools, Floats
from omo_agents._support.errors import InputError
from omo_agents.envs.base import resolve_horizon
from omo_agents.envs.factory import GameLike, create_episode
from omo_agents.envs.opponents import Opponents
from omo_agents.envs.options import EnvOptions
from omo_agents.envs.seeding import SeedLike
from omo_agents.envs.vector import BaseVectorEnv
from omo_agents.runtime.partition import Learners


class VectorSingleAgentEnv(BaseVectorEnv, VectorEnv[Any, Any, Any]):
    """`num_envs` copies of `SingleAgentEnv`, whose other arguments it takes, except rendering."""

    metadata = {"render_modes": [], "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        game: GameLike = "mln",
        num_envs: int = 1,
        *,
        agent: str | int | None = None,
        learner: Learners = None,
        max_cycles: int | None = None,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        if render_mode is not None:
            raise InputError(
                f'render_mode={render_mode!r:.60} requires make_vec\'s vectorization_mode="sync"'
            )
        episode = create_episode(game, agent or 0, EnvOptions(**options))
        super().__init__(episode, num_envs, resolve_horizon(max_cycles, max_episode_steps))
        self.agent, self.learner = episode.names[0], learner
        self.reward_scale = float(episode.reward_scales[0])
        self.single_action_space = episode.codec.create_space(0)
        self.single_observation_space = episode.encoder.create_space(0)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        # TorchRL reads this attribute, which Gymnasium's own vector environments have.
        self.autoreset_mode = AutoresetMode.NEXT_STEP
        self._opponents = Opponents(episode, learner)

    def layout(self) -> dict[str, slice]:
        """Return the columns of each signal in the observations."""
        return self.episode.encoder.get_layout(0)

    def reset(
        self, *, seed: SeedLike = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        """Start an episode in every sub-environment. `seed` is as in `VectorGameEnv.reset`."""
        if options and not np.all(options.get("reset_mask", True)):
            raise InputError('a partial reset_mask requires make_vec\'s vectorization_mode="sync"')
        (observations,) = self._reset_episode(seed)
        self._opponents.reset(self.max_cycles)
        self._has_started = True
        return observations, {}

    def step(self, actions: Any) -> tuple[Floats, Floats, Bools, Bools, dict[str, Any]]:
        """Play a round in every sub-environment, or reset them all after an episode's last one."""
        is_reset = self._needs_autoreset()
        observations = self.reset()[0] if is_reset else self._opponents.play_round(actions)
        is_truncated, count = self.episode.round >= self.max_cycles, self.num_envs
        infos = self._compute_final_info() if is_truncated else {}
        # Gymnasium's convention: "_key" says which sub-environments have "key".
        infos |= {f"_{key}": np.ones(count, np.bool_) for key in infos}
        (rewards,) = self._get_rewards()
        return observations, rewards, np.zeros(count, np.bool_), np.full(count, is_truncated), infos

"""The spaces, actions and infos of a multi-agent environment, by agent name."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from omo_agents._support.errors import InputError
from omo_agents.envs.episode import Episode
from omo_agents.runtime.group import format_players


class AgentSpaces:
    """Looks up the agents of `episode` by name."""

    def __init__(self, episode: Episode) -> None:
        self._episode, self._has_masks = episode, episode.has_action_masks
        self._indices = {name: index for index, name in enumerate(episode.names)}
        self.reward_scales = dict(zip(episode.names, episode.reward_scales.tolist(), strict=True))
        # Spaces are created on demand, because a city has many thousands of agents.
        self._action_spaces: dict[str, spaces.Space[Any]] = {}
        self._observation_spaces: dict[str, spaces.Box] = {}

    def get_action_space(self, agent: str) -> spaces.Space[Any]:
        if agent not in self._action_spaces:
            self._action_spaces[agent] = self._episode.codec.create_space(self._get_index(agent))
        return self._action_spaces[agent]

    def get_observation_space(self, agent: str) -> spaces.Box:
        if agent not in self._observation_spaces:
            space = self._episode.encoder.create_space(self._get_index(agent))
            self._observation_spaces[agent] = space
        return self._observation_spaces[agent]

    def get_layout(self, agent: str) -> dict[str, slice]:
        return self._episode.encoder.get_layout(self._get_index(agent))

    def _get_index(self, agent: str) -> int:
        if agent not in self._indices:
            agents = format_players(self._episode.names)
            raise InputError(f"there is no agent {agent!r:.60}; the environment has {agents}")
        return self._indices[agent]

    def order_actions(self, actions: Mapping[str, Any]) -> list[Any]:
        """Return the values of `actions` in the agents' order."""
        try:
            ordered = [actions[name] for name in self._indices]
        except KeyError as missing:
            raise InputError(f"actions has no entry for the agent {missing}") from None
        except TypeError, IndexError:
            raise InputError(f"actions must be a dict by agent, got {actions!r:.60}") from None
        if len(actions) > len(ordered):
            unknown = next(name for name in actions if name not in self._indices)
            raise InputError(f"actions has an entry for {unknown!r:.60}, which is not an agent")
        return ordered

    def create_infos(self, info: dict[str, Any]) -> dict[str, dict[str, Any]]:
        """Return a copy of `info` for each agent, with its action mask if it has one."""
        infos = {name: info.copy() for name in self._indices}
        if self._has_masks:
            masks = self._episode.codec.create_masks()
            if self._episode.batch_shape:
                masks = np.repeat(masks[:, None], self._episode.replica_count, axis=1)
            for agent_info, mask in zip(infos.values(), masks, strict=True):
                agent_info["action_mask"] = mask
        return infos

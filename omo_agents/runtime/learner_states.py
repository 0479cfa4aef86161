"""The learners' states at the end of a run, by player."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from omo_agents._support.errors import OmoError
from omo_agents.games.base import Game
from omo_agents.learners.base import State
from omo_agents.runtime.group import LearnerGroup, format_players
from omo_agents.runtime.partition import select_group_players
from omo_agents.runtime.reshard import scatter_states


class LearnerStates(Mapping[str, State]):
    """Maps a player's name to its state, which is extracted from its group's on first use.

    Args:
        game: The game that `groups` play.
        groups: The unpartitioned learner groups.
        states: Each group's serialised state, or the error that prevented copying them.
    """

    def __init__(
        self, game: Game, groups: Sequence[LearnerGroup], states: Sequence[State] | OmoError
    ) -> None:
        self._game, self._groups, self._states = game, groups, states
        self._player_states: dict[str, State] = {}

    def __getitem__(self, name: str) -> State:
        if name not in self._player_states:
            self._player_states[name] = self._extract_state(self._player_indices[name])
        return self._player_states[name]

    def __contains__(self, name: object) -> bool:
        return name in self._player_indices

    def __iter__(self) -> Iterator[str]:
        return iter(self._game.names)

    def __len__(self) -> int:
        return len(self._game.names)

    def __repr__(self) -> str:
        return f"<learner states of {format_players(self._game.names)}>"

    @cached_property
    def _player_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self._game.names)}

    def _extract_state(self, player_index: int) -> State:
        if isinstance(self._states, OmoError):
            raise self._states
        for group in self._groups:
            index = int(np.searchsorted(group.players, player_index))
            if player_index in group.players[index : index + 1]:
                break
        player_group = select_group_players(group, np.array([index]), self._game.space)
        (state,) = scatter_states(self._groups, self._states, [player_group])
        return player_group.rule.deserialize_state(player_group.context, state)

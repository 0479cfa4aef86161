"""Moves learner state between partitions of the players, and to sets that have grown."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from omo_agents._support.arrays import Ints
from omo_agents.games.aggregative import ColumnUpdate
from omo_agents.learners.base import map_states
from omo_agents.learners.state import FieldKind, State
from omo_agents.runtime.group import LearnerGroup
from omo_agents.sets.base import StrategySet


def gather_states(
    groups: Sequence[LearnerGroup], parts: Sequence[LearnerGroup], states: Sequence[State]
) -> list[State]:
    """Return the state of each unpartitioned group, given the `states` of their `parts`."""
    members: list[list[tuple[LearnerGroup, State]]] = [[] for _ in groups]
    for part, state in zip(parts, states, strict=True):
        members[part.group_index].append((part, state))
    return [_join_states(*pair) for pair in zip(groups, members, strict=True)]


def scatter_states(
    groups: Sequence[LearnerGroup], states: Sequence[State], parts: Sequence[LearnerGroup]
) -> list[State]:
    """Return the state of each of `parts`. This is the inverse of `gather_states`."""
    return [
        select_state(groups[p.group_index], states[p.group_index], p.players, p.shard_fraction)
        for p in parts
    ]


def _get_local_indices(group: LearnerGroup, players: Ints) -> tuple[Ints, Ints]:
    """Return the indices of `players` and of their coordinates within `group`."""
    indices = np.searchsorted(group.players, players)
    return indices, group.context.space.get_coordinate_indices(indices)


def _join_states(group: LearnerGroup, members: Sequence[tuple[LearnerGroup, State]]) -> State:
    if len(members) == 1:
        return members[0][1]
    parts, states = zip(*members, strict=True)
    space, part_indices = group.context.space, [_get_local_indices(group, p.players) for p in parts]

    def join_field(kind: FieldKind | None, *values: Any) -> Any:
        if kind is None:
            return values[0]
        length = space.dimension if kind.is_by_coordinate else space.player_count
        joined = np.zeros((*values[0].shape[:-1], length), values[0].dtype)
        for value, indices in zip(values, part_indices, strict=True):
            index = (..., indices[kind.is_by_coordinate])
            joined[index] = joined[index] + value if kind.is_additive else value
        return joined

    return map_states(join_field, group.rule, states, [part.context.space for part in parts])


def select_state(
    group: LearnerGroup, state: State, players: Ints, shard_fraction: float = 1.0
) -> State:
    """Return the part of the `state` of `group` that belongs to one shard of `players`."""
    if len(players) == len(group.players) and shard_fraction == 1:
        return state
    indices = _get_local_indices(group, players)

    def slice_field(kind: FieldKind | None, value: Any) -> Any:
        if kind is None:
            return value
        sliced = np.take(value, indices[kind.is_by_coordinate], axis=-1)
        return sliced * shard_fraction if kind.is_additive else sliced

    return map_states(slice_field, group.rule, [state], [group.context.space])


def extend_state(
    state: State, group: LearnerGroup, previous_space: StrategySet, update: ColumnUpdate
) -> State:
    """Return the state of `group` after `update`, given its `state` on `previous_space`."""
    coordinates = update.game.space.get_coordinate_indices(group.players)
    previous_coordinates = previous_space.get_coordinate_indices(group.players)
    source = np.searchsorted(previous_coordinates, update.source[coordinates])

    def extend_field(kind: FieldKind | None, value: Any, _initial_value: Any) -> Any:
        if kind is None or not kind.is_by_coordinate:
            return value
        extended = np.take(value, source, axis=-1)
        return np.where(update.is_new[coordinates], 0.0, extended) if kind.is_additive else extended

    # While every list has one route, only the new set tells the axis of an undeclared field.
    states = [state, group.rule.start(group.context)]
    spaces = [previous_space.select_players(group.players), group.context.space]
    return map_states(extend_field, group.rule, states, spaces)

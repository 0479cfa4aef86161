"""Groups players by learner, and partitions the groups into one shard for each worker."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from omo_agents._support.arrays import Floats, Ints, compute_offsets
from omo_agents._support.errors import InputError
from omo_agents.games.base import Game
from omo_agents.learners.base import Learner, Seat
from omo_agents.learners.registry import as_learner, validate_learner_set
from omo_agents.runtime.group import LearnerGroup, format_players
from omo_agents.sets.base import Scales, StrategySet
from omo_agents.sets.product import StackedSet

#: A learner or its name, or one for each player, where "*" stands for the players not named.
type Learners = Learner | str | Mapping[str, Learner | str] | None

#: By default, a game with at most this many players has one actor for each player.
MAX_DEDICATED_ACTORS = 8


def group_players(
    game: Game, learners: Learners, scales: Scales, horizon: int, seed: int
) -> list[LearnerGroup]:
    """Return the fewest learner groups that cover the players of `game`.

    Raises:
        InputError: A player has no learner, or its learner does not support its set.
    """
    groups: list[LearnerGroup] = []
    for learner, all_players in _assign_learners(game, learners):
        for players in [all_players] if learner.stackable else all_players[:, None]:
            has_all_players = len(players) == len(game.names)
            names = game.names if has_all_players else [game.names[index] for index in players]
            space = game.space.select_players(players)
            space = validate_learner_set(learner, space, format_players(names))
            local_scales = scales.select_players(game.space, players)
            if learner.uses_game_scales and local_scales.coordinate_weights is not None:
                space = space.with_coordinate_weights(local_scales.coordinate_weights)
            context = Seat(names, space, local_scales, horizon, seed)
            coordinates = _get_coordinates(game.space, players)
            groups.append(LearnerGroup(learner, context, players, coordinates, len(groups)))
    return groups


def _assign_learners(game: Game, learners: Learners) -> list[tuple[Learner, Ints]]:
    """Return each distinct learner with the indices of its players."""
    if not isinstance(learners, Mapping):
        learner = as_learner(game.default_learner if learners is None else learners)
        return [(learner, np.arange(game.space.player_count))]
    if unknown_names := learners.keys() - {*game.names, "*"}:
        raise InputError(
            f"learner has the key {min(unknown_names, key=str)!r}, but no player is named so; "
            f"the game has {format_players(game.names)}"
        )
    assignments: dict[Hashable, tuple[Learner, list[int]]] = {}
    for player_index, name in enumerate(game.names):
        value = learners.get(name, learners.get("*"))
        if value is None:
            raise InputError(f'player {name!r} has no learner; add it, or "*" for all the others')
        learner = as_learner(value)
        assignments.setdefault(get_learner_key(learner), (learner, []))[1].append(player_index)
    return [(learner, np.array(players)) for learner, players in assignments.values()]


def get_learner_key(learner: Learner) -> Hashable:
    """Return a key that is equal only for learners that behave identically."""
    # The `repr` of a user's class may omit some of its parameters.
    if not type(learner).__module__.startswith("omo_agents."):
        return id(learner)
    inner = getattr(learner, "learner", None)
    return (type(learner), repr(learner), inner and get_learner_key(inner))


def _get_coordinates(space: StrategySet, players: Ints) -> Ints | slice:
    """Return the coordinates of the ascending `players`, as a slice if they are contiguous."""
    if players[-1] - players[0] + 1 == len(players):
        offsets = space.block_offsets
        return slice(int(offsets[players[0]]), int(offsets[players[-1] + 1]))
    return space.get_coordinate_indices(players)


def has_splittable_set(groups: Sequence[LearnerGroup]) -> bool:
    """Return whether a player's set can be split over workers, as a road network's routes can."""
    return any(_split_sets(group, 2) for group in groups)


def get_default_worker_count(groups: Sequence[LearnerGroup], cpu_count: int) -> int:
    """Return the player count of a small game whose sets do not split, or else `cpu_count`."""
    player_count = sum(len(group.players) for group in groups)
    if player_count <= MAX_DEDICATED_ACTORS and not has_splittable_set(groups):
        return player_count
    return cpu_count


def partition_groups(
    groups: Sequence[LearnerGroup], space: StrategySet, worker_count: int
) -> list[list[LearnerGroup]]:
    """Return at most `worker_count` shards, none of them empty.

    A shard holds a contiguous range of players, and one part of each set that supports
    `split_into_shards`.
    """
    if worker_count == 1:
        return [list(groups)]
    worker_by_player = np.arange(space.player_count)
    if space.player_count > worker_count:
        worker_by_player = worker_by_player * worker_count // space.player_count
    shards: list[list[LearnerGroup]] = [[] for _ in range(worker_count)]
    for group in groups:
        worker_indices = worker_by_player[group.players]
        for index, set_shards in _split_sets(group, worker_count).items():
            worker_indices[index] = -1
            player_group = select_group_players(group, np.array([index]), space)
            fraction = 1 / len(set_shards)
            for shard, set_shard in zip(shards, set_shards, strict=False):
                context = replace(player_group.context, space=set_shard)
                shard.append(replace(player_group, context=context, shard_fraction=fraction))
        for worker_index in np.unique(worker_indices[worker_indices >= 0]):
            indices = np.flatnonzero(worker_indices == worker_index)
            shards[worker_index].append(select_group_players(group, indices, space))
    return [shard for shard in shards if shard]


def _split_sets(group: LearnerGroup, worker_count: int) -> dict[int, Sequence[StrategySet]]:
    """Return the shards of each set that splits, keyed by its player's index in `group`."""
    if not group.learner.stackable:
        return {}
    space = group.context.space
    members = space.members if type(space) is StackedSet else [space]
    offsets = compute_offsets([member.player_count for member in members])
    splits = (member.split_into_shards(worker_count) for member in members)
    pairs = zip(offsets[:-1], splits, strict=True)
    return {int(offset): set_shards for offset, set_shards in pairs if len(set_shards) > 1}


def select_group_players(group: LearnerGroup, indices: Ints, space: StrategySet) -> LearnerGroup:
    """Return the group of the players at `indices` in `group`. `space` is the game's."""
    context, players = group.context.select_players(indices), group.players[indices]
    coordinates = _get_coordinates(space, players)
    return replace(group, context=context, players=players, coordinates=coordinates)


def compute_divergences(groups: Sequence[LearnerGroup], u: Floats) -> Floats:
    """Return each player's divergence from its initial point to `u`, in its learner's geometry."""
    divergences = np.empty(sum(len(group.players) for group in groups))
    for group in groups:
        space = group.context.space
        divergences[group.players] = space.divergence(u[group.coordinates], space.centre)
    return np.maximum(divergences, 0)

"""Stacks the learner groups of many replicas, so that one update serves them all."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents._support.errors import InputError
from omo_agents.learners.base import Learner, Seat
from omo_agents.learners.registry import get_learner_name, is_builtin_learner
from omo_agents.learners.stepped import SteppedLearner
from omo_agents.learners.steps import ConstantStep
from omo_agents.runtime.group import LearnerGroup
from omo_agents.runtime.partition import get_learner_key
from omo_agents.sets.base import Scales, StrategySet
from omo_agents.sets.product import stack_replicas

#: The index of a replica, and one of its groups.
type ReplicaGroup = tuple[int, LearnerGroup]


@dataclass(frozen=True, eq=False)
class _PlayerSteps(ConstantStep):
    """A constant step size for each player."""

    size: Floats  # type: ignore[assignment]

    def __post_init__(self) -> None:
        pass


def with_step(learner: Learner, step: Any) -> Learner:
    """Return `learner`, or the rule inside its wrappers, with the step size `step`."""
    if isinstance(learner, SteppedLearner):
        return replace(learner, step=step)
    if isinstance(inner := getattr(learner, "learner", None), Learner):
        return replace(learner, learner=with_step(inner, step))  # type: ignore[call-arg]
    raise InputError(f"steps was given, but the learner {get_learner_name(learner)} has no step")


def get_constant_step(learner: Learner) -> float | None:
    """Return the step of a built-in learner, through any wrappers, if it is a number."""
    if not is_builtin_learner(learner):
        return None
    if isinstance(inner := getattr(learner, "learner", None), Learner):
        return get_constant_step(inner)
    step = getattr(learner, "step", None)
    return float(step) if isinstance(step, Real) else None


def _get_stacking_key(group: LearnerGroup) -> Hashable:
    """Return a key that is equal for groups of different replicas that can share a state."""
    learner = group.learner
    if get_constant_step(learner) is not None:
        learner = with_step(learner, 1.0)
    # Built-in rules read each player's own scales, so replicas of different games can share them.
    scales = () if is_builtin_learner(learner) else group.context.scales
    return (
        get_learner_key(learner),
        group.players.tobytes(),
        *(np.array(s).tobytes() if s is not None else None for s in scales),
    )


def classify_groups(groups: Sequence[ReplicaGroup]) -> list[list[ReplicaGroup]]:
    """Partition `groups` into the lists that `stack_groups` can merge, in a stable order."""
    key_indices: dict[Hashable, int] = {}
    key_index_by_group = {
        group: key_indices.setdefault(_get_stacking_key(group), len(key_indices))
        for group in dict.fromkeys(group for _, group in groups)
    }
    classes: dict[Hashable, list[ReplicaGroup]] = {}
    for replica, group in groups:
        key = key_index_by_group[group], None if group.learner.stackable else replica
        classes.setdefault(key, []).append((replica, group))
    return list(classes.values())


def stack_groups(
    members: Sequence[ReplicaGroup], space: StrategySet, seeds: Sequence[int], group_index: int
) -> LearnerGroup:
    """Return one group for the same players in several replicas.

    Args:
        members: One class of `classify_groups`.
        space: The set of one replica's game.
        seeds: The seed of every replica of the batch.
        group_index: The `group_index` of the result.
    """
    replicas, groups = zip(*members, strict=True)
    first, count = groups[0], len(groups)
    learner, context, player_count = first.learner, first.context, len(first.players)
    if len({get_constant_step(group.learner) for group in dict.fromkeys(groups)}) > 1:
        steps = np.array([get_constant_step(group.learner) for group in groups])
        learner = with_step(learner, _PlayerSteps(steps.repeat(player_count)))
    player_seeds = [seeds[replica] for replica in replicas for _ in range(player_count)]
    stacked_context = Seat(
        [*context.names] * count,
        stack_replicas([group.context.space for group in groups]),
        _stack_scales([group.context for group in groups]),
        context.horizon,
        player_seeds if count > 1 else player_seeds[0],
    )
    rows = np.array(replicas)[:, None]
    players = np.ravel(rows * space.player_count + first.players)
    coordinates = np.ravel(rows * space.dimension + space.get_coordinate_indices(first.players))
    return LearnerGroup(learner, stacked_context, players, _as_slice(coordinates), group_index)


def _stack_scales(contexts: Sequence[Seat]) -> Scales:
    """Concatenate the players' scales. A value for the whole game is NaN unless all agree on it."""
    first, count = contexts[0], len(contexts)
    if all(context.scales is first.scales for context in contexts):
        return first.scales.tile_players(count)
    game_values = np.array([context.scales[:3] for context in contexts])
    common_values = np.where((game_values == game_values[0]).all(axis=0), game_values[0], np.nan)
    by_player = np.empty((3, count, first.space.player_count))
    weights = np.ones((count, first.space.dimension))
    for index, scales in enumerate(context.scales for context in contexts):
        by_player[:, index] = np.array(scales.to_player_units()[:3]).reshape(3, -1)
        weights[index] = 1 if scales.coordinate_weights is None else scales.coordinate_weights
    length, cost, lipschitz = common_values.tolist()
    return Scales(length, cost, lipschitz, by_player.reshape(3, -1), weights.ravel())


def replicate_groups(
    groups: Sequence[LearnerGroup], space: StrategySet, seeds: Sequence[int]
) -> list[LearnerGroup]:
    """Return `groups`, of a game on `space`, for one replica of each of `seeds`."""
    classes = classify_groups([(index, group) for index in range(len(seeds)) for group in groups])
    return [stack_groups(members, space, seeds, index) for index, members in enumerate(classes)]


def _as_slice(indices: Ints) -> Ints | slice:
    is_contiguous = indices[-1] - indices[0] + 1 == len(indices)
    return slice(int(indices[0]), int(indices[-1]) + 1) if is_contiguous else indices

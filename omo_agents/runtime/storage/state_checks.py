"""Validates a decoded checkpoint, since compiled kernels do not check the shapes of its arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from numbers import Real
from typing import Any

import numpy as np

from omo_agents._support.arrays import as_count, as_positive
from omo_agents.games.aggregative import compute_point
from omo_agents.games.base import Game
from omo_agents.games.mixture import Mixture
from omo_agents.games.nature import RoundGame
from omo_agents.learners.base import Guarantee, State
from omo_agents.learners.registry import is_builtin_learner
from omo_agents.regret.history import HistoryAccumulator
from omo_agents.regret.sums import RegretSums
from omo_agents.regret.tracker import RegretTracker, Snapshot
from omo_agents.runtime.coordinator import Coordinator
from omo_agents.runtime.group import LearnerGroup
from omo_agents.runtime.partition import group_players, partition_groups

_MAX_WORKER_COUNT = 100_000


def list_stored_groups(state: Mapping[str, Any], coordinator: Coordinator) -> list[LearnerGroup]:
    """Return the learner group of each entry of `state["states"]`."""
    game = state["games"][1]
    scales = coordinator.evaluator.compute_scales()
    groups = group_players(game, coordinator.learner, scales, coordinator.horizon, coordinator.seed)
    worker_count = as_count("workers", state["workers"], maximum=_MAX_WORKER_COUNT)
    return [g for shard in partition_groups(groups, game.space, worker_count) for g in shard]


def check_state(state: Mapping[str, Any], coordinator: Coordinator) -> None:
    """Raise an exception unless `state` has the structure of `coordinator.get_state()`."""
    as_positive("seconds", abs(state["seconds"]), allow_zero=True)
    game, pool = coordinator.game, coordinator.evaluator.pool
    x = compute_point(game, game.space.centre)
    (played_game, _), (entries, strategies, last_point) = state["games"], state["last_round"]
    round_game = RoundGame(*entries)
    _check_like("strategies", strategies, played_game.space.centre)
    _check_like("x", last_point, x)
    if round_game.additive_noise is not None:
        _check_like("noise", round_game.additive_noise, x)
    _check_game(round_game.game, x)
    _check_game(game if round_game.nominal_game is None else round_game.nominal_game, x)

    tracker = RegretTracker(game, pool, x, coordinator.evaluator.select_game(1, x).game)
    _check_like("cumulative_costs", state["cumulative_costs"], tracker.cumulative_costs)
    for name in tracker.accumulator.checkpoint_fields:
        _check_like(name, state["accumulator"][name], getattr(tracker.accumulator, name))
    _check_sums(state["regret_sums"], tracker.sums)
    if isinstance(tracker.accumulator, HistoryAccumulator):
        _check_history(state["accumulator"], state["regret_sums"], len(pool))
    else:
        for sums in (state["regret_sums"], *(snapshot.sums for snapshot in state["snapshots"])):
            _check_game(sums.unpooled_game_sum if sums.round_counts[-1] else game, x)
    for snapshot in state["snapshots"]:
        _check_snapshot(snapshot, tracker.sums, game.space.player_count, len(pool))
    check_learner_states(list_stored_groups(state, coordinator), state["states"])
    if "continuation" in state:
        _check_continuation(state["continuation"], len(x))
    if "arrivals" in state:
        _check_arrivals(state, coordinator)


def check_learner_states(groups: Sequence[LearnerGroup], states: Sequence[State]) -> None:
    """Raise an exception unless each built-in learner's state has its initial state's shapes."""
    for group, stored in zip(groups, states, strict=True):
        if is_builtin_learner(group.rule):
            _check_learner_state(stored, group.rule.start(group.context))


def _check_continuation(state: Mapping[str, Any], size: int) -> None:
    as_count("failure_count", state["failure_count"], 0, 64)
    as_count("skip_count", state["skip_count"], 0)
    if state["inverse"] is not None:
        _check_array("the inverse Jacobian", state["inverse"], (size, size))
        _check_array("step_sizes", state["step_sizes"], (size,))


def _check_arrivals(state: Mapping[str, Any], coordinator: Coordinator) -> None:
    arrivals, queries_per_round = state["arrivals"], 1 + coordinator.has_extrapolation_step
    as_count("max_staleness", arrivals["max_staleness"], 0)
    shape = (state["regret_sums"].round_count, queries_per_round, state["workers"])
    _check_array("schedule", arrivals["schedule"], shape)
    if not isinstance(arrivals["replay_schedule"], np.ndarray | None):
        raise TypeError("replay_schedule should be an array")
    groups = list_stored_groups(state, coordinator)
    for group, strategy in zip(groups, arrivals["played_strategies"], strict=True):
        _check_array("a played strategy", strategy, (group.context.space.dimension,))


def _check_snapshot(
    snapshot: Snapshot, sums: RegretSums, player_count: int, pool_size: int
) -> None:
    _check_sums(snapshot.sums, sums)
    _check_like("a snapshot's x", snapshot.x, sums.initial_point)
    _check_like("a snapshot's error", snapshot.error, 0.0)
    if snapshot.bound_terms is not None:
        _check_array("bound_terms", snapshot.bound_terms, (len(Guarantee._fields), player_count))
    if snapshot.pool_index is None or snapshot.game is not None:
        _check_game(snapshot.game, sums.initial_point)
    if snapshot.pool_index is not None:
        as_count("pool_index", snapshot.pool_index, 0, pool_size - 1)


def _check_history(history: Mapping[str, Any], sums: RegretSums, pool_size: int) -> None:
    x, indices = sums.initial_point, np.array(history["pool_indices"])
    _check_array("pool_indices", indices, (sums.round_count,))
    if indices.dtype.kind != "i" or not ((indices >= -1) & (indices < pool_size)).all():
        raise ValueError(f"pool_indices should be integers below {pool_size}")
    if len(history["points"]) != sums.round_count * x.nbytes:
        raise ValueError(f"points should hold {sums.round_count} plays")
    unpooled = zip(
        indices[indices < 0], history["unpooled_games"], history["references"], strict=True
    )
    for _, game, reference in unpooled:
        _check_game(game, x)
        _check_like("a reference point", x if reference is None else reference, x)


def _check_sums(sums: RegretSums, template: RegretSums) -> None:
    x = template.initial_point
    for field in fields(template):
        value, expected = getattr(sums, field.name), getattr(template, field.name)
        if field.name == "unpooled_sums":  # The affine accumulator keeps rows of moments here.
            _check_like(
                field.name, value, np.empty((len(value), len(x))) if np.ndim(value) else 0.0
            )
        elif expected is not None:
            _check_like(field.name, value, expected)
        elif value is not None and field.name != "unpooled_game_sum":
            _check_like(field.name, value, x)
    as_count("the round count", sums.round_count)
    if (sums.round_counts < 0).any() or (sums.round_counts % 1).any():
        raise ValueError(f"round_counts should be counts, got {sums.round_counts}")
    if sums.unpooled_game_sum is not None:
        _check_game(sums.unpooled_game_sum, x)


def _check_game(game: object, x: np.ndarray) -> None:
    if not isinstance(game, Game):
        raise TypeError(f"expected a game, got {game!r:.60}")
    if isinstance(game, Mixture):
        _check_like("a mixture's value", game(x), x)
    if compute_point(game, game.space.centre).shape != x.shape:
        raise ValueError(f"{game} does not have {len(x)} variables")


def _check_learner_state(state: State, template: State) -> None:
    for name, expected in vars(template).items():
        value = getattr(state, name)
        if isinstance(expected, State):
            _check_learner_state(value, expected)
        elif isinstance(expected, np.ndarray) and expected.ndim:
            # Other axes, such as that of a buffer of gradients, may grow.
            shape = (*value.shape[:-1], expected.shape[-1])
            _check_array(name, value, shape if value.ndim == expected.ndim else expected.shape)


def _check_like(name: str, value: Any, template: Any) -> None:
    if isinstance(template, np.ndarray):
        _check_array(name, value, template.shape)
    elif not isinstance(value, Real | np.bool_ if isinstance(template, Real) else type(template)):
        raise TypeError(f"{name} should be a {type(template).__name__}, got {value!r:.60}")


def _check_array(name: str, value: np.ndarray, shape: tuple[int, ...]) -> None:
    if value.shape != shape or value.dtype not in (np.float64, np.int64, np.bool_):
        raise ValueError(f"{name} is {value.dtype} of shape {value.shape}, expected shape {shape}")

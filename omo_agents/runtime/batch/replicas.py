"""Turns the arguments of `play_batch` into a game, a learner and a seed for each replica."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np

from omo_agents._support.arrays import as_count, as_positive
from omo_agents._support.errors import InputError
from omo_agents._support.timer import get_compute_time
from omo_agents.games.affine import AffineGame
from omo_agents.games.aggregative import compute_point
from omo_agents.games.base import Game
from omo_agents.learners.registry import as_learner
from omo_agents.regret.tracker import get_snapshots_per_decade
from omo_agents.runtime.batch.coordinator import BatchCoordinator
from omo_agents.runtime.batch.drift_evaluator import split_drift
from omo_agents.runtime.batch.factory import is_vectorizable
from omo_agents.runtime.batch.groups import with_step
from omo_agents.runtime.batch.tracker import get_snapshot_size
from omo_agents.runtime.coordinator import Coordinator
from omo_agents.runtime.partition import Learners

MAX_REPLICA_COUNT = 1_000_000
MAX_BATCH_BYTES = 8 * 10**9

type Seeds = int | Iterable[int] | None


def create_batch_coordinator(
    game: Game | Sequence[Game],
    learner: Learners | Sequence[Learners],
    seeds: Seeds,
    steps: Iterable[float] | None = None,
    **options: Any,
) -> BatchCoordinator:
    """Return the coordinator for the arguments of `play_batch`. `options` go to `Coordinator`."""
    start_time = get_compute_time()
    step_sizes = None
    if steps is not None:
        step_sizes = [as_positive("each of steps", step) for step in _as_list("steps", steps)]
    lists = _broadcast_lists(
        game=game if isinstance(game, list | tuple) else [game],
        learner=learner if isinstance(learner, list | tuple) else [learner],
        seeds=_list_seeds(seeds),
        steps=[None] if step_sizes is None else step_sizes,
    )
    by_game: dict[int, Coordinator] = {}
    by_setting: dict[tuple[int, object, float | None], Coordinator] = {}
    templates = []
    for member, rule, step in zip(lists["game"], lists["learner"], lists["steps"], strict=True):
        key = id(member), rule if isinstance(rule, str) else id(rule), step
        if key not in by_setting:
            rule = rule if step is None else _apply_step(member, rule, step)
            if (base := by_game.get(id(member))) is None:
                by_setting[key] = by_game[id(member)] = Coordinator(member, rule, **options)
                _check_same_players(lists["game"][0], member)
            else:
                by_setting[key] = base.create_replica(rule, 0)
        templates.append(by_setting[key])
    check_memory(templates, templates[0].horizon)
    coordinator = BatchCoordinator(templates, lists["seeds"], step_sizes)
    coordinator.start_time = start_time
    return coordinator


def _list_seeds(seeds: Seeds) -> list[int]:
    if seeds is None:
        return [0]
    values = range(as_count("seeds", seeds)) if isinstance(seeds, Integral) else seeds
    return [as_count("each of seeds", seed, 0) for seed in _as_list("seeds", values)]


def _as_list(name: str, values: Any) -> list[Any]:
    if not isinstance(values, Iterable) or isinstance(values, str):
        raise InputError(f"{name} must be a list, got {values!r:.60}")
    entries = list(islice(values, MAX_REPLICA_COUNT + 1))
    if len(entries) > MAX_REPLICA_COUNT:
        raise InputError(
            f"{name} has more than the {MAX_REPLICA_COUNT:,} entries that a batch can hold; "
            "split it into several batches"
        )
    return entries


def _broadcast_lists(**lists: Sequence[Any]) -> dict[str, list[Any]]:
    lengths = {name: len(values) for name, values in lists.items() if len(values) != 1}
    if empty_name := next((name for name, length in lengths.items() if not length), None):
        raise InputError(f"{empty_name} is empty; a batch needs at least one replica")
    if len(set(lengths.values())) > 1:
        listing = " and ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise InputError(
            f"the lists of a batch have one entry for each replica, but {listing}; for every "
            "combination, expand them with itertools.product, or use sweep"
        )
    count = max(lengths.values(), default=1)
    return {name: [*values] * (count // len(values)) for name, values in lists.items()}


def _apply_step(game: Game, learner: Learners, step: Any) -> Learners:
    if isinstance(learner, Mapping):
        return {name: with_step(as_learner(value), step) for name, value in learner.items()}
    default = getattr(game, "default_learner", "omomd")
    return with_step(as_learner(default if learner is None else learner), step)


def _check_same_players(first: Game, game: Game) -> None:
    has_same_sizes = np.array_equal(game.space.block_sizes, first.space.block_sizes)
    if not has_same_sizes or tuple(game.names) != tuple(first.names):
        raise InputError(
            f"the games of a batch must have the same player names and dimensions, but {first} and "
            f"{game} differ; play them in separate batches"
        )


def check_memory(templates: Sequence[Coordinator], round_count: int) -> None:
    """Raise `InputError` if the replicas would need over `MAX_BATCH_BYTES` for `round_count`."""
    by_game = {template.game: template for template in templates}
    sizes = {game: _estimate_bytes(t, round_count, len(templates)) for game, t in by_game.items()}
    if (total := sum(sizes[template.game] for template in templates)) > MAX_BATCH_BYTES:
        raise InputError(
            f"a batch of {len(templates):,} replicas would need about {total / 1e9:,.1f} GB, and "
            f"the limit is {MAX_BATCH_BYTES / 1e9:.0f} GB; use at most "
            f"{int(len(templates) * MAX_BATCH_BYTES / total):,} seeds in one batch, or a larger "
            "`every`, which keeps fewer rows"
        )


def _estimate_bytes(template: Coordinator, round_count: int, count: int) -> float:
    """Estimate the snapshots, learner state and history of one of `count` replicas."""
    game, evaluator = template.game, template.evaluator
    size = len(compute_point(game, game.space.centre))
    sums_size = (len(evaluator.pool) + 1) * size
    is_affine = all(isinstance(member, AffineGame) for member in evaluator.pool)
    has_history = not (is_affine or all(member.has_potential for member in evaluator.pool))
    is_vectorized = is_vectorizable(evaluator)
    density = get_snapshots_per_decade(get_snapshot_size(sums_size, count if is_vectorized else 1))
    row_count = (
        round_count / evaluator.every if evaluator.every else density * math.log10(round_count)
    )
    # A replica with its own evaluator also has Python objects for each snapshot.
    row_size = sums_size + 3 * size + 3 * len(game.names) + (20 if is_vectorized else 200)
    row_size += 6 * size * (split_drift(evaluator.nature)[0] is not None)
    history_size = round_count * (size + 1) * has_history
    return 8 * ((row_count + 2) * row_size + 20 * game.space.dimension + history_size)

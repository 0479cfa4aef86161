"""Checks that a format 1 run is resumed with its own learners, seed and nature."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import fields
from itertools import groupby
from typing import Any

import numpy as np

from omo_agents.learners.base import Learner
from omo_agents.learners.steps import StepSize
from omo_agents.runtime.coordinator import Coordinator
from omo_agents.runtime.storage import fingerprint

# The fields of built-in learners and steps that format 1 printed, and the classes renamed since.
_PRINTED_FIELDS = {
    *("step", "geometry", "learner", "sigma", "rounds", "random", "probability", "exploration"),
    *("size", "share", "gradient_bound", "range", "function", "boldness", "caution"),
}
_PRINTED_CLASS_NAMES = {"ConstantStep": "Constant", "ScheduledStep": "Schedule"}
_MAX_CHECKED_SNAPSHOT_COUNT = 200


def find_change(
    manifest: Mapping[str, Any], current_fingerprint: Mapping[str, Any], coordinator: Coordinator
) -> str | None:
    """Return how the coordinator's run differs from that of the format 1 `manifest`, or None."""
    if not _has_same_learners(manifest["learners"], coordinator):
        return "a learner has changed"
    if _has_growing_sets(coordinator):
        return None
    return fingerprint.find_change(manifest["fingerprint"], current_fingerprint)


def _has_growing_sets(coordinator: Coordinator) -> bool:
    """Such a game's samples depend on how ties between shortest routes broke, which has changed."""
    return bool(getattr(coordinator.game, "has_growing_sets", False))


def check_network(state: dict[str, Any], coordinator: Coordinator) -> None:
    """For growing route lists, measure the last stored gap again in place of the samples."""
    evaluator, snapshot = coordinator.evaluator, state["snapshots"][-1]
    pool_game = None if snapshot.pool_index is None else evaluator.pool[snapshot.pool_index]
    game = (evaluator.mean_game or pool_game) if _has_growing_sets(coordinator) else None
    if game and not np.isclose(game.error(snapshot.x), snapshot.error, rtol=1e-7, atol=1e-12):
        raise ValueError("its gap is that of other link costs or demand")


def _has_same_learners(stored_texts: Sequence[str], coordinator: Coordinator) -> bool:
    """Return whether format 1 would have recorded the coordinator's learners as `stored_texts`."""
    learners = [group.learner for group in coordinator.learner_groups]
    for format_value in (repr, _format_value):
        texts = (_format_learner(learner, format_value(learner)) for learner in learners)
        if [text for text, _ in groupby(texts)] == list(stored_texts):
            return True
    return False


def _format_learner(learner: Learner, text: str) -> str:
    if "__dataclass_fields__" not in vars(type(learner)):
        scalars = {n: v for n, v in vars(learner).items() if isinstance(v, int | float | str)}
        text += f" with {scalars}" if scalars else ""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def _format_value(value: Any) -> str:
    """Return the `repr` of `value`, without the newer fields that have their default."""
    if not isinstance(value, Learner | StepSize) or not hasattr(value, "__dataclass_fields__"):
        return repr(value)
    value_class: Any = type(value)
    builtin = next(c for c in value_class.__mro__ if c.__module__.startswith("omo_agents."))
    newer_names = getattr(builtin, "__dataclass_fields__", {}).keys() - _PRINTED_FIELDS
    arguments = (
        f"{field.name}={_format_value(entry)}"
        for field in fields(value_class)
        if field.repr
        and (
            (entry := getattr(value, field.name)) is not field.default
            or field.name not in newer_names
        )
    )
    name = value_class.__qualname__
    return f"{_PRINTED_CLASS_NAMES.get(name, name)}({', '.join(arguments)})"


def check_nature(state: dict[str, Any], coordinator: Coordinator) -> None:
    """Compare nature's stored choices with this run's, since format 1 identifies no run."""
    if coordinator.has_extrapolation_step:
        return  # Nature chose at a query point, which is not stored.
    select_game = coordinator.evaluator.select_game
    (_, _, stored_noise, _), _, x = state["last_round"]
    noise = select_game(state["regret_sums"].round_count, x).additive_noise
    if (noise is None) != (stored_noise is None) or (
        noise is not None and not np.allclose(noise, stored_noise)
    ):
        raise ValueError("its noise is that of another seed or nature")
    for snapshot in state["snapshots"][:_MAX_CHECKED_SNAPSHOT_COUNT]:
        if select_game(snapshot.sums.round_count, snapshot.x).pool_index != snapshot.pool_index:
            raise ValueError(f"nature chose another game in round {snapshot.sums.round_count}")

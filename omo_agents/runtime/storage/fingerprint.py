"""Identifies what a run depends on, so that it is never resumed with something else.

A fingerprint has digests of the parameters and code of the game, nature and learners. It also has
samples of their behavior, which cover objects whose content cannot be hashed.
"""

from collections.abc import Mapping
from itertools import groupby
from numbers import Real
from typing import Any

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.games.aggregative import compute_point
from omo_agents.learners.base import Learner
from omo_agents.learners.registry import LEARNER_ALIASES
from omo_agents.learners.steps import StepSize
from omo_agents.runtime.coordinator import Coordinator
from omo_agents.runtime.storage.parameters import get_parameters

_SAMPLE_TOLERANCE = 1e-7
_SUBJECTS = {
    "game": "the game",
    "start": "the start",
    "nature": "the game's nature",
    "learners": "a learner",
}


def list_run_parameters(coordinator: Coordinator) -> dict[str, Any]:
    """Return the run's game, nature and learners, as the argument of `hash_parameters`."""
    runs = groupby(coordinator.learner_groups, key=lambda group: id(group.learner))
    assignment = [[*groups] for _, groups in runs]
    return {
        "game": coordinator.game.against(None),
        "start": coordinator.start,
        "nature": coordinator.evaluator.nature,
        "learners": [groups[0].learner for groups in assignment],
        "learners.players": [np.concatenate([g.players for g in gs]) for gs in assignment],
    }


def describe_learners(coordinator: Coordinator) -> list[dict[str, Any]]:
    """Return the name and parameters of each distinct learner."""
    learners = {id(group.learner): group.learner for group in coordinator.learner_groups}
    return [record for record, _ in groupby(map(_describe_value, learners.values()))]


def _describe_value(value: Any) -> Any:
    if isinstance(value, Learner | StepSize):
        name = LEARNER_ALIASES.get(type(value), [type(value).__name__])[0]  # type: ignore[arg-type]
        parameters = {key: _describe_value(entry) for key, entry in get_parameters(value).items()}
        return {"name": name, "parameters": parameters}
    if value is None or isinstance(value, bool | int | str):
        return value
    return float(value) if isinstance(value, Real) else f"<{type(value).__name__}>"


def find_change(stored: Mapping[str, Any], current: Mapping[str, Any]) -> str | None:
    """Return a description of the first difference between two fingerprints, or None.

    A path that only one has is no difference: a later release may have added the parameter, and
    a change of structure also changes the digest of the parent path.
    """
    changed = [
        p
        for p, digest in current["parameters"].items()
        if stored["parameters"].get(p, digest) != digest
    ]
    if changed:
        path = changed[0].partition(".<")[0]
        return f"{_SUBJECTS[path.partition('.')[0]]} has changed (at {path})"
    for name, values in current["samples"].items():
        stored_values = stored["samples"].get(name, values)
        if len(values) != len(stored_values) or not np.allclose(
            stored_values, values, rtol=_SAMPLE_TOLERANCE, atol=0
        ):
            subject = "a learner's step" if name == "steps" else "the game or its nature"
            return f"{subject} has changed"
    return None


def sample_behavior(coordinator: Coordinator) -> dict[str, list[float]]:
    """Evaluate the maps, sets and step functions at fixed points. Format 1 stored "map" too."""
    game, evaluator = coordinator.game, coordinator.evaluator
    scores = np.linspace(0.5, 1.5, game.space.dimension)
    x = compute_point(game, game.space.mirror(scores))
    round_game = evaluator.select_game(min(2, coordinator.horizon), x)
    noise = 0 if round_game.additive_noise is None else round_game.additive_noise
    maps = [x, round_game.game(x) + noise, *(member(x) for member in evaluator.pool)]
    samples = {"map": maps, "steps": _sample_steps(coordinator)}
    if game.space.supports_operation("project"):
        points = [game.space.project(scale * scores) for scale in (-1e3, 1e3)]
        samples["sets"] = [game.space.centre, *points]
    return {name: list(map(_reduce_vector, vectors)) for name, vectors in samples.items()}


def _sample_steps(coordinator: Coordinator) -> list[Floats]:
    samples = []
    learner: Any
    for learner in {id(g.learner): g.learner for g in coordinator.learner_groups}.values():
        while isinstance(getattr(learner, "learner", None), Learner):
            learner = learner.learner
        if callable(step := vars(learner).get("step")):
            samples.append(np.array([step(1), step(coordinator.horizon)], dtype=float))
    return samples


def _reduce_vector(vector: Floats) -> float:
    return float(np.nan_to_num(np.abs(vector) @ np.linspace(1, 2, len(vector))))

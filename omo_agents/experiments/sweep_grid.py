"""Expands a [sweep] table into trials, one for each cell of the grid."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from omo_agents._support.arrays import as_count
from omo_agents._support.errors import InputError
from omo_agents._support.validation import validate_table
from omo_agents.experiments.settings import Experiment, with_setting

MAX_TRIAL_COUNT = 100_000


@dataclass(frozen=True)
class Trial:
    """One run of a sweep: the values of the swept keys, and the experiment that they give."""

    axis_values: dict[str, Any]
    experiment: Experiment

    @cached_property
    def key(self) -> str:
        """The name of the stored result. A new setting must default to None to keep it stable."""
        settings = json.dumps(self.experiment.model_dump(exclude_none=True), sort_keys=True)
        return hashlib.sha256(settings.encode()).hexdigest()[:20]


def expand_grid(table: Mapping[str, Any], source: str) -> tuple[list[str], list[Trial]]:
    """Return the swept keys other than the seed, and the trials. Errors name `source`."""
    common = dict(table)
    axes = _parse_axes(common.pop("sweep", None), source)
    if (trial_count := math.prod(map(len, axes.values()))) > MAX_TRIAL_COUNT:
        raise InputError(
            f"{source} has {trial_count:,} cells, and the limit is {MAX_TRIAL_COUNT:,}; split it"
        )
    trials = []
    for values in product(*axes.values()):
        settings, axis_values = common, dict(zip(axes, values, strict=True))
        for key in sorted(axes):  # "learner" before "learner.step"
            settings = _apply_axis_value(settings, key, axis_values[key])
        trials.append(Trial(axis_values, validate_table(Experiment, settings, source)))
    return [key for key in axes if key != "seed"], trials


def _parse_axes(table: object, source: str) -> dict[str, Sequence[Any]]:
    if not isinstance(table, dict) or not table:
        raise InputError(
            f'{source} needs a [sweep] table of lists, such as learner = ["omomd", "ogd"]'
        )
    axes = dict(_iterate_axes(table, source))
    for first, second in (("seed", "seeds"), ("learner", "learner.name")):
        if first in axes and second in axes:
            raise InputError(f"{source}: sweep.{second} would override sweep.{first}; remove one")
    if "seeds" in axes:
        axes["seed"] = axes.pop("seeds")
    return axes


def _apply_axis_value(table: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    # Sweeping the learner's name keeps the other settings of a [learner] table.
    is_name = key == "learner" and isinstance(value, str) and isinstance(table.get(key), dict)
    return with_setting(table, "learner.name" if is_name else key, value)


def _iterate_axes(
    table: dict[str, Any], source: str, prefix: str = ""
) -> Iterator[tuple[str, Sequence[Any]]]:
    for name, values in table.items():
        key = prefix + name
        if isinstance(values, dict) and values:
            yield from _iterate_axes(values, source, f"{key}.")
        elif key == "seeds" and not isinstance(values, list):
            if as_count(f"{source}: sweep.seeds", values) > MAX_TRIAL_COUNT:
                raise InputError(
                    f"{source}: sweep.seeds is {values!r:.60}, and the limit is "
                    f"{MAX_TRIAL_COUNT:,} cells; split the sweep"
                )
            yield key, range(values)
        elif not isinstance(values, list) or not values:
            raise InputError(
                f"{source}: sweep.{key} should be a list in [brackets], got {values!r:.60}"
            )
        elif len({_get_identity(value) for value in values}) < len(values):
            raise InputError(f"{source}: sweep.{key} lists a value twice; remove one")
        else:
            yield key, values


def _get_identity(value: Any) -> Any:
    # 1 and 1.0 are the same setting.
    return json.dumps(value, sort_keys=True) if isinstance(value, dict | list) else value

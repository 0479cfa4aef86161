"""The settings of an experiment, as a TOML file or the command line gives them."""

import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from omo_agents._support.errors import InputError
from omo_agents._support.validation import StrictModel, check_nesting, map_leaves
from omo_agents.experiments.road_settings import NetworkSettings
from omo_agents.experiments.user_code import is_reference

#: The settings that are arguments of `read_network`, those of road games, and those of `play`.
READER_SETTINGS = ("network", "toll_factor", "distance_factor")
ROAD_SETTINGS = (*READER_SETTINGS, "routes", "track")
RUN_SETTINGS = ("learner", "learners", "start", "rounds", "until_gap", "seed")

_MAX_KEY_PART_COUNT = 16

type RoundCount = Annotated[int, Field(ge=1, le=10**15)]


class LearnerSettings(StrictModel):
    name: str | None = None
    step: float | Literal["published"] | None = None
    geometry: Literal["euclidean", "entropy"] | None = None
    feedback: Literal["gradient", "payoff", "bandit"] = "gradient"
    noise: float = Field(default=0.0, ge=0)
    delay: int = Field(default=0, ge=0, le=1_000_000)
    random_delay: bool = False
    awake: float = Field(default=1.0, gt=0, le=1)


class NatureSettings(StrictModel):
    kind: Literal["fixed", "random", "farthest", "scheduled", "drifting", "incidents", "closure"]
    games: list[str | dict[str, Any]] | None = Field(default=None, min_length=1)
    weights: list[float] | None = None
    hold: RoundCount | None = None
    rounds: RoundCount | None = None
    rate: float | None = None
    duration: RoundCount | None = None
    remaining_capacity: float | None = None
    links: list[int] | None = None
    first_round: RoundCount | None = None
    last_round: RoundCount | None = None


class Experiment(StrictModel):
    scenario: str | None = None
    game: dict[str, Any] | None = None
    nature: NatureSettings | None = None
    noise: float | None = Field(default=None, ge=0)

    network: NetworkSettings | None = None
    toll_factor: float | None = None
    distance_factor: float | None = None
    routes: int | Literal["grow"] | None = None
    track: list[Any] | Literal["all"] | None = None

    learner: str | LearnerSettings | None = None
    learners: dict[str, str | LearnerSettings] | None = None
    start: Literal["equilibrium"] | None = None
    rounds: RoundCount | None = None
    until_gap: float | None = Field(default=None, gt=0)
    seed: int = Field(default=0, ge=0)

    def list_references(self) -> list[str]:
        """Return the scenarios, and the learners that are given as `file.py:name`."""
        scenarios = [self.scenario, *(self.nature.games or () if self.nature else ())]
        learners = [self.learner, *(self.learners or {}).values()]
        names = [each.name if isinstance(each, LearnerSettings) else each for each in learners]
        references = [name for name in names if name and is_reference(name)]
        return [scenario for scenario in scenarios if isinstance(scenario, str)] + references


def resolve_path(base: Path, path: str | PathLike[str]) -> Path:
    """Return the user's `path`, which may start with ~, from the directory `base`."""
    try:
        if "\0" not in str(path):
            return base / Path(path).expanduser()
    except RuntimeError:
        raise InputError(f"{path} starts with the home directory of an unknown user") from None
    raise InputError(f"{str(path)!r} is not a valid path")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (RecursionError, ValueError) as error:
        cause = "its values are nested too deeply" if isinstance(error, RecursionError) else error
        raise InputError(f"{path} is not valid TOML: {cause}") from None
    return dict(to_toml_value(table, str(path)))


def to_toml_value(value: Any, source: str) -> Any:
    """Return `value` as dicts, lists, text, numbers and booleans. Errors name `source`."""

    def convert_leaf(leaf: Any) -> Any:
        if isinstance(leaf, PathLike):
            return str(leaf)
        if isinstance(leaf, range) and not leaf[1_000_000:]:
            return list(leaf)
        if hasattr(leaf, "tolist") or isinstance(leaf, Mapping):
            return map_leaves(convert_leaf, leaf.tolist() if hasattr(leaf, "tolist") else {**leaf})
        if isinstance(leaf, int) and leaf.bit_length() > 256:
            raise InputError(f"{source}: an integer of {leaf.bit_length():,} bits is too large")
        if leaf is None or isinstance(leaf, str | int | float):
            return leaf
        raise InputError(f"{source}: a setting must be text, a number or a list; got {leaf!r:.60}")

    check_nesting(value, source)
    return map_leaves(convert_leaf, value)


def with_setting(table: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    """Return a copy of `table` in which the dotted `key`, such as "learner.step", has `value`."""
    if key.count(".") >= _MAX_KEY_PART_COUNT:
        raise InputError(f"the key {key!r:.60} has more than {_MAX_KEY_PART_COUNT} parts")
    first_key, _, other_keys = key.partition(".")
    if not other_keys:
        return {**table, first_key: value}
    inner = table.get(first_key, {})
    if isinstance(inner, str):  # A learner's name is short for a table with that name.
        inner = {"name": inner}
    if first_key == "classes" and isinstance(inner, list) and "." in other_keys:
        return {**table, first_key: _with_class_setting(inner, other_keys, value)}
    if not isinstance(inner, dict):
        raise InputError(f"cannot set {key}, because {first_key} is {inner!r:.60} and not a table")
    return {**table, first_key: with_setting(inner, other_keys, value)}


def _with_class_setting(classes: list[Any], key: str, value: Any) -> list[Any]:
    """Set a key such as "truck.pce" in the class with that name."""
    name, _, class_key = key.partition(".")
    names = [entry.get("name") if isinstance(entry, dict) else None for entry in classes]
    if name not in names:
        raise InputError(f"cannot set network.classes.{key}, because the classes are {names}")
    rows = zip(classes, names, strict=True)
    return [with_setting(entry, class_key, value) if own == name else entry for entry, own in rows]

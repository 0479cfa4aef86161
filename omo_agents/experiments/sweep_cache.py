"""The stored results of a sweep's trials, each of which is valid only for unchanged input."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ConfigDict, model_validator

from omo_agents._support.errors import InputError
from omo_agents._support.files import compute_checksum, read_json, write_json
from omo_agents._support.validation import StrictModel, check_nesting, validate_table
from omo_agents.runtime.storage.manifest import FORMAT, StoredPath

#: Holds `status` and `message`, and for a finished trial the entries of `_FinishedTrial`.
type TrialResult = dict[str, Any]


class _Status(StrictModel):
    model_config = ConfigDict(extra="ignore")

    status: Literal["done", "failed"]


class _FinishedTrial(_Status):
    message: str
    verdict: str
    rounds: int
    seconds: float
    #: The value of each metric in each of the rounds in `curve["round"]`.
    curve: dict[str, list[float | None]]
    #: The final value of each metric that has no curve.
    metrics: dict[str, float | None] = {}  # noqa: RUF012
    #: The checksum of each input, by its path from the sweep file.
    inputs: dict[StoredPath, str]

    @model_validator(mode="after")
    def check_curve(self) -> Self:
        lengths = {len(self.curve.get(name, ())) for name in ("round", "error", *self.curve)}
        if len(lengths) > 1 or 0 in lengths or None in self.curve["round"]:
            raise ValueError("should have a curve with equally many rounds and values")
        return self


class TrialCache:
    """The results in `directory`, for a sweep whose relative paths start at `base`.

    Attributes:
        outdated_count: The number of results that `read_result` rejected as another release's.
    """

    def __init__(self, directory: Path, base: Path) -> None:
        self._directory, self._base = directory, base
        self._header = {"format": FORMAT, "version": version("omo-agents")}
        self.outdated_count = 0
        self._compute_checksum = cache(self._hash_input)

    def read_result(self, key: str) -> TrialResult | None:
        """Return the finished result of the trial with `key`, if its inputs are unchanged."""
        if not (path := self._directory / f"{key}.json").exists():
            return None
        try:
            result = self._parse_result(path)
        except InputError as error:
            raise InputError(f"{error}; delete the file to run its cell again") from None
        inputs = result["inputs"].items() if result else ()
        is_valid = all(self._compute_checksum(name) == checksum for name, checksum in inputs)
        return result if is_valid else None

    def _parse_result(self, path: Path) -> TrialResult | None:
        result, source = read_json(path), f"{path} is damaged"
        check_nesting(result, source)
        if validate_table(_Status, result, source).status == "failed":
            return None
        validate_table(_FinishedTrial, result, source)
        # Update rules, metrics and the verdict differ between releases, from any round on.
        if any(result.get(name) != value for name, value in self._header.items()):
            self.outdated_count += 1
            return None
        return dict(result)

    def write_result(self, key: str, result: Mapping[str, Any]) -> None:
        write_json(self._directory / f"{key}.json", {**result, **self._header})

    def _hash_input(self, name: str) -> str | None:
        path = self._base / name
        return compute_checksum(path) if path.is_file() or path.is_dir() else None

"""The schema of run.json, which records what a result was computed from and which files it owns."""

import platform
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field

from omo_agents._support.errors import InputError
from omo_agents._support.files import read_json, write_json
from omo_agents._support.validation import StrictModel, check_nesting, validate_table

FORMAT = 2
MANIFEST_FILE, CHECKPOINT_FILE, SUMMARY_FILE = "run.json", "checkpoint.npz", "summary.json"
TRIAL_DIRECTORY = "cells"
#: The kinds of result that have a checkpoint.
RESUMABLE_KINDS = ("run", "batch")


def _check_file_name(name: str) -> str:
    if name in ("", ".", "..") or not name.isprintable() or set(name) & set("/\\:"):
        raise ValueError("should name a file in the same directory")
    return name


def _check_path(path: str) -> str:
    if "\0" in path:
        raise ValueError("should be a path")
    return path


type FileName = Annotated[str, AfterValidator(_check_file_name)]
type StoredPath = Annotated[str, AfterValidator(_check_path)]
type RoundCount = Annotated[int, Field(ge=1, le=10**18)]


class Manifest(StrictModel):
    """The entries of every manifest. Each kind of result adds its own options."""

    model_config = ConfigDict(extra="allow")

    kind: str
    scenario: str
    #: The files that this result owns. No other file is ever replaced or deleted.
    files: list[FileName]


class Provenance(StrictModel):
    """The entries with which the command rebuilds a game."""

    model_config = ConfigDict(extra="ignore")

    experiment: dict[str, Any]
    #: The directory at which the other paths start, relative to the run directory.
    base: StoredPath
    #: The checksum of each input file.
    inputs: dict[StoredPath, str]


class LearnerRecord(StrictModel):
    name: str
    parameters: dict[str, Any]


class Fingerprint(StrictModel):
    parameters: dict[str, str]
    samples: dict[str, list[float]]


class RunManifest(Manifest):
    id: str
    seed: int = Field(ge=0)
    rounds: RoundCount
    until_gap: Annotated[float, Field(gt=0)] | None
    horizon: RoundCount
    every: RoundCount | None
    #: Set if the run is asynchronous, or replays an asynchronous run's schedule.
    max_staleness: Annotated[int, Field(ge=0)] | None = None
    is_replay: bool = False
    #: Format 1 recorded a learner as the text of its `repr`.
    learners: list[LearnerRecord | str]
    fingerprint: Fingerprint


class BatchManifest(RunManifest):
    seeds: list[Annotated[int, Field(ge=0)]]
    steps: list[float] | None


def read_manifest(path: Path) -> dict[str, Any]:
    """Return the validated entries of the manifest at `path`, in the current format."""
    manifest, source = read_json(path), f"{path} is damaged"
    check_nesting(manifest, source)
    stored_format = manifest.get("format") if isinstance(manifest, dict) else None
    if type(stored_format) is not int:
        raise InputError(f"{source}: it has no format number; restore it, or use another directory")
    if stored_format == 1:
        from omo_agents.runtime.storage.format_1_manifest import upgrade_manifest

        manifest = upgrade_manifest(manifest, path)
    elif stored_format != FORMAT:
        raise InputError(
            f"{path} has format {stored_format}, and this release reads 1 to {FORMAT}; "
            "upgrade omo-agents, or use another directory"
        )
    schemas: dict[str, type[Manifest]] = {"run": RunManifest, "batch": BatchManifest}
    validate_table(schemas.get(str(manifest.get("kind")), Manifest), manifest, source)
    if manifest.keys() & Provenance.model_fields.keys():
        validate_table(Provenance, manifest, source)
    return dict(manifest)


def write_manifest(path: Path, manifest: Mapping[str, Any]) -> None:
    """Write `manifest` with the current format number and library versions."""
    header = {"format": FORMAT, "versions": _read_versions()}
    write_json(path, header | dict(manifest) | header)


@cache
def _read_versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("omo-agents", "numpy", "scipy", "numba", "ray")}
    return {"python": platform.python_version(), **packages}

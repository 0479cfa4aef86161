"""The migration of format 1 manifests, which hold absolute paths and list no files."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from omo_agents._support.files import compute_checksum, read_json
from omo_agents._support.validation import StrictModel, map_leaves, validate_table


class _Format1Run(StrictModel):
    model_config = ConfigDict(extra="ignore")

    learners: list[str]
    fingerprint: list[float]


class _Format1Provenance(StrictModel):
    model_config = ConfigDict(extra="ignore")

    base: str
    inputs: dict[str, str]


class _Format1Summary(StrictModel):
    model_config = ConfigDict(extra="ignore")

    tables: list[str]


def upgrade_manifest(manifest: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return the format 1 `manifest`, which was read from `path`, in format 2."""
    directory, source = path.parent, f"{path} is damaged"
    upgraded = manifest | {"files": _list_owned_files(directory, manifest.get("kind"))}
    if manifest.get("kind") == "sweep":
        upgraded["scenario"] = Path(str(manifest.get("scenario"))).name
    if manifest.get("kind") == "run":
        run = validate_table(_Format1Run, manifest, source)
        upgraded["fingerprint"] = {"parameters": {}, "samples": {"map": run.fingerprint}}
        # A format 1 checkpoint names no run, so its checksum identifies the run from now on.
        checkpoint = directory / "checkpoint.npz"
        upgraded["id"] = compute_checksum(checkpoint if checkpoint.is_file() else path)
    if "experiment" in manifest:
        upgraded |= _upgrade_paths(manifest, source)
        base = _locate_base(Path(manifest["base"]), list(upgraded["inputs"]), directory.resolve())
        upgraded["base"] = Path(os.path.relpath(base, directory.resolve())).as_posix()
    return upgraded


def _upgrade_paths(manifest: dict[str, Any], source: str) -> dict[str, Any]:
    """Return the experiment and inputs of `manifest`, with paths relative to `base`."""
    provenance = validate_table(_Format1Provenance, manifest, source)
    base = Path(provenance.base)

    def make_relative(value: Any) -> Any:
        if isinstance(value, str) and base.is_absolute() and Path(value).is_relative_to(base):
            return f"./{Path(value).relative_to(base).as_posix()}"
        return value

    return {
        "experiment": map_leaves(make_relative, manifest.get("experiment")),
        "inputs": {make_relative(name): digest for name, digest in provenance.inputs.items()},
    }


def _list_owned_files(directory: Path, kind: object) -> list[str]:
    files = {"run": ["checkpoint.npz"], "sweep": ["cells"]}.get(str(kind), [])
    if (path := directory / "summary.json").exists():
        summary = validate_table(_Format1Summary, read_json(path), f"{path} is damaged")
        files += [*(f"{name}.csv" for name in summary.tables), "report.html", path.name]
    return files


def _locate_base(recorded_base: Path, inputs: list[str], run_directory: Path) -> Path:
    """Return where the project is now: a moved or copied run is checked against its own files."""
    names = [name for name in inputs if not Path(name).is_absolute()]
    if names and not run_directory.is_relative_to(recorded_base):
        for candidate in _iterate_candidates(recorded_base, run_directory):
            if all((candidate / name).is_file() for name in names):
                return candidate
    return recorded_base if inputs else run_directory.parent


def _iterate_candidates(recorded_base: Path, run_directory: Path) -> Iterator[Path]:
    """Yield each ancestor of `run_directory`, joined with each suffix of `recorded_base`."""
    parts = recorded_base.parts[1:]
    for ancestor in run_directory.parents:
        yield from (ancestor.joinpath(*parts[start:]) for start in range(len(parts), -1, -1))

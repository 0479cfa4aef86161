"""Records where an experiment's input came from, in paths that move with the project."""

import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from omo_agents._support.errors import InputError
from omo_agents._support.files import compute_checksum
from omo_agents._support.timer import pause_timer
from omo_agents._support.validation import map_leaves, validate_table
from omo_agents.experiments.scenario import ExperimentLoader
from omo_agents.experiments.settings import Experiment, resolve_path
from omo_agents.experiments.user_code import is_reference, parse_reference


def build_provenance(loader: ExperimentLoader, output_directory: Path) -> dict[str, Any]:
    """Return the manifest entries from which `restore_loader` rebuilds the experiment.

    Paths are stored relative to the project, the smallest directory that holds the results and the
    files that the experiment names. A path that was given as absolute, and is far from the
    results, is assumed not to move with them and stays absolute.
    """
    output_directory = _normalize_path(output_directory)
    files = {r: _locate_file(r, loader.base) for r in loader.references if r[:5] != "tntp:"}
    named = [path for reference, path in files.items() if not reference.startswith(("/", "~"))]
    base = _find_project(output_directory, named, loader)

    def encode_setting(value: Any) -> Any:
        if isinstance(value, str) and value in files:
            name = f":{parse_reference(value)[1]}" if is_reference(value) else ""
            return _format_path(files[value], base) + name
        return {"float": str(value)} if isinstance(value, float) and math.isinf(value) else value

    def encode_network_setting(value: Any) -> Any:
        path = _normalize_path(loader.base / value) if isinstance(value, str) else None
        return _format_path(path, base) if path and path in inputs else value

    inputs = {_normalize_path(path) for path in loader.inputs if path.is_file()}
    settings = loader.experiment.model_dump(exclude_none=True)
    encoders = {"network": encode_network_setting, "track": lambda label: label}
    return {
        "experiment": {
            k: map_leaves(encoders.get(k, encode_setting), v) for k, v in settings.items()
        },
        "base": Path(os.path.relpath(base, output_directory)).as_posix(),
        "inputs": hash_inputs(inputs, base),
    }


def _find_project(output_directory: Path, named: list[Path], loader: ExperimentLoader) -> Path:
    """Return the common directory of the results, `named`, and the inputs that move with them."""
    vicinity = output_directory.parent.parent
    members = [output_directory, *named]
    for path in filter(Path.is_file, loader.inputs):
        is_near = path.is_relative_to(vicinity) and vicinity != vicinity.parent
        if is_near or ".." in path.parts or (loader.file and path == Path(loader.file).absolute()):
            members.append(_normalize_path(path))
    return Path(os.path.commonpath([path.parent for path in members]))


def hash_inputs(paths: Iterable[Path], base: Path) -> dict[str, str]:
    """Return the checksum of each absolute path, named relative to `base` if it starts there."""
    with pause_timer():
        return {_format_path(path, base): compute_checksum(path) for path in sorted(paths)}


def _locate_file(reference: str, base: Path) -> Path:
    file = parse_reference(reference)[0] if is_reference(reference) else reference
    return _normalize_path(resolve_path(base, file))


def _normalize_path(path: Path) -> Path:
    """Return `path` as absolute and without "..", keeping the symbolic links that a project has."""
    normalized = Path(os.path.normpath(path.absolute()))
    return normalized if normalized.resolve() == path.resolve() else path.resolve()


def _format_path(path: Path, base: Path) -> str:
    return f"./{path.relative_to(base).as_posix()}" if path.is_relative_to(base) else str(path)


def restore_loader(
    manifest: Mapping[str, Any], directory: Path, allow_code: bool
) -> ExperimentLoader:
    """Return the loader of the experiment that the manifest in `directory` records.

    Raises:
        InputError: An input has changed, or the experiment names Python files and `allow_code` is
            false.
    """
    table = _decode_floats(manifest["experiment"])
    experiment = validate_table(Experiment, table, f"{directory / 'run.json'} is damaged")
    inputs = manifest["inputs"]
    base = _locate_base(_normalize_path(directory), manifest["base"], inputs)
    loader = ExperimentLoader(experiment, base, allow_code=allow_code)
    loader.check_code_allowed(name for name in inputs if name.endswith(".py"))
    for name, checksum in inputs.items():
        if not (path := base / name).is_file() or compute_checksum(path) != checksum:
            raise InputError(
                f"{path} has changed or is missing since the run in {directory} began; "
                "restore it, or start a new run"
            )
    return loader


def _locate_base(directory: Path, recorded_base: str, input_names: Iterable[str]) -> Path:
    """Return the project of the run in `directory`, which may have been moved out of it."""
    base = Path(os.path.normpath(directory / recorded_base))
    names = [name for name in input_names if not Path(name).is_absolute()]
    candidates = (base, Path.cwd(), *directory.parents)
    return next((c for c in candidates if any((c / name).is_file() for name in names)), base)


def _decode_floats(value: Any) -> Any:
    """Restore the infinite bounds that strict JSON cannot hold."""
    if value in ({"float": "inf"}, {"float": "-inf"}):
        return float(value["float"])
    if isinstance(value, dict):
        return {key: _decode_floats(entry) for key, entry in value.items()}
    return list(map(_decode_floats, value)) if isinstance(value, list) else value

"""Runs a grid of experiments, and summarizes them with confidence intervals."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from omo_agents._support.errors import InputError
from omo_agents._support.timer import get_compute_time
from omo_agents.experiments.settings import read_toml, resolve_path, to_toml_value
from omo_agents.experiments.sweep_cache import TrialCache, TrialResult
from omo_agents.experiments.sweep_grid import Trial, expand_grid
from omo_agents.experiments.sweep_resources import is_file_reference
from omo_agents.experiments.sweep_scheduler import TrialScheduler
from omo_agents.experiments.sweep_tables import build_sweep_tables
from omo_agents.runtime.executor_config import DEFAULT_QUEUE_TIMEOUT, ExecutorConfig
from omo_agents.runtime.storage.manifest import TRIAL_DIRECTORY
from omo_agents.runtime.storage.run_directory import RunDirectory

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

log = logging.getLogger("omo_agents")


class Sweep(NamedTuple):
    """The result of `sweep`.

    Attributes:
        summary: What `omo sweep --json` prints.
        tables: The tables "sweep", "cells" and "curves".
        folder: The output directory, or None if nothing was stored.
    """

    summary: dict[str, Any]
    tables: dict[str, DataFrame]
    folder: Path | None

    def plot(self) -> Figure:
        """Return the report's charts as one Matplotlib figure."""
        from omo_agents.reporting.plots import plot_report

        return plot_report(self.summary, self.tables)

    def _repr_html_(self) -> str:
        from omo_agents.reporting.page import render_fragment

        return render_fragment(self.summary, self.tables)


def sweep(
    file: str | PathLike[str] | Mapping[str, Any],
    out: str | PathLike[str] | None = None,
    *,
    ray: bool = True,
    workers: int | None = None,
    address: str | None = None,
    queue_timeout: float = DEFAULT_QUEUE_TIMEOUT,
    progress: Callable[[int, int], object] | None = None,
) -> Sweep:
    """Run every combination of the lists in a [sweep] table.

    A cell that this release has already stored, with unchanged input, is skipped. A cell that fails
    is recorded, and run again next time.

    Args:
        file: A TOML experiment with a [sweep] table, or a dict with the same content. A dict's
            paths start at the working directory.
        out: The output directory. For NAME.toml the default is NAME-results beside it, and for a
            dict nothing is stored.
        ray: Whether to run the cells on Ray workers, as opposed to in this process.
        workers: The maximum number of Ray workers. By default it grows with the cluster.
        address: The address of the Ray cluster to join.
        queue_timeout: The maximum time to wait for a free CPU in the cluster, in seconds.
        progress: Called with the number of finished cells and the number of all cells.

    Returns:
        The summary and the tables.

    Raises:
        InputError: The settings are invalid, or `out` holds something else.
        ClusterError: Ray could not be started or joined, or had no free CPU in time.

    >>> grid = {"scenario": "rotation", "rounds": 50, "sweep": {"learner": ["ogd"], "seeds": 2}}
    >>> sweep(grid, ray=False).summary["cells"]
    2
    """
    start_time = get_compute_time()
    config = _create_config(ray, workers, address, queue_timeout)
    if isinstance(file, Mapping):
        name, base, inputs = "sweep", Path.cwd(), set()
        axes, trials = expand_grid(to_toml_value(file, "settings"), "settings")
    elif isinstance(file, str | PathLike):
        path = resolve_path(Path(), file)
        name, base, inputs = path.name, path.resolve().parent, {path}
        axes, trials = expand_grid(read_toml(path), str(path))
        out = path.with_name(f"{path.stem}-results") if out is None else out
    else:
        raise InputError(f"file must be a path or a dict of settings, got {file!r:.60}")
    directory = None if out is None else RunDirectory(out)
    manifest: dict[str, Any] = {"kind": "sweep", "scenario": name}
    cache = None
    with ExitStack() as stack:
        if directory:
            directory.check_result_kind("sweep", inputs | _list_input_paths(trials, base))
            stack.enter_context(directory.acquire_lock())
            cache = _open_cache(directory, manifest, base)
        results, skipped_count = _collect_results(trials, base, config, cache, progress)
        tables = build_sweep_tables(axes, [(trial, results[trial.key]) for trial in trials])
        failed_count = int((tables["cells"]["status"] == "failed").sum())
        summary = manifest | {"axes": axes, "cells": len(trials), "skipped": skipped_count}
        summary |= {"failed": failed_count, "seconds": get_compute_time() - start_time}
        if directory:
            directory.write_results({**manifest, "files": [TRIAL_DIRECTORY]}, summary, tables)
    return Sweep(summary, tables, directory.path if directory else None)


def _create_config(
    uses_ray: bool, workers: int | None, address: str | None, queue_timeout: float
) -> ExecutorConfig:
    if not uses_ray and (workers is not None or address is not None):
        raise InputError("workers and address need Ray; remove them, or --no-ray (ray=False)")
    return ExecutorConfig(uses_ray, workers, address, queue_timeout=queue_timeout)


def _list_input_paths(trials: Sequence[Trial], base: Path) -> set[Path]:
    """Return the files and directories that the trials name, and those files' network directory."""
    references = {r for trial in trials for r in trial.experiment.list_references()}
    paths = {resolve_path(base, r) for r in references if is_file_reference(r)}
    return paths | {p.parent for p in paths if p.is_file() and p.suffix.lower() != ".toml"}


def _open_cache(directory: RunDirectory, manifest: Mapping[str, Any], base: Path) -> TrialCache:
    files = sorted({*directory.check_result_kind("sweep"), TRIAL_DIRECTORY})
    directory.write_manifest({**manifest, "files": files})
    (directory.path / TRIAL_DIRECTORY).mkdir(exist_ok=True)
    return TrialCache(directory.path / TRIAL_DIRECTORY, base)


def _collect_results(
    trials: Sequence[Trial],
    base: Path,
    config: ExecutorConfig,
    cache: TrialCache | None,
    progress: Callable[[int, int], object] | None,
) -> tuple[dict[str, TrialResult], int]:
    """Return each trial's result by its key, and the number of stored results that were reused."""
    experiments = {trial.key: trial.experiment for trial in trials}
    results = {k: result for k in experiments if cache and (result := cache.read_result(k))}
    reused_count = len(results)
    if cache and cache.outdated_count:
        log.info("Running %d cells again, which another release stored.", cache.outdated_count)
    pending = {key: experiment for key, experiment in experiments.items() if key not in results}
    with closing(TrialScheduler(base, config).run_trials(pending)) as finished:
        for key, result in finished:
            # A failure must not replace a stored result.
            if cache and result["status"] == "done":
                cache.write_result(key, result)
            results[key] = result
            if progress:
                progress(len(results), len(experiments))
    return results, reused_count

"""Compares two results, as `omo compare` does."""

from os import PathLike
from pathlib import Path

from omo_agents._support.errors import InputError
from omo_agents.equilibrium.result import Equilibrium
from omo_agents.experiments.report import Report, report
from omo_agents.reporting.comparison import Result, build_comparison
from omo_agents.reporting.results import read_results, translate_damage_errors
from omo_agents.runtime.run import Run
from omo_agents.runtime.storage.run_directory import RunDirectory

type ResultLike = Run | Equilibrium | str | PathLike[str]


def compare_results(
    a: ResultLike, b: ResultLike, out: str | PathLike[str] | None = None, overwrite: bool = False
) -> Report:
    """Report the differences between two runs or equilibria, such as a base case and a scheme.

    Args:
        a: What `solve` or `play` returned, or a directory that `--out` wrote.
        b: Likewise. Every difference is `b` minus `a`.
        out: A directory for the page and the tables.
        overwrite: Whether to replace an earlier result in `out`.

    Returns:
        A report with the table "metrics", and each table that both results have.

    Raises:
        InputError: A result cannot be read or compared, or `out` is in use.

    >>> import omo_agents as omo
    >>> network = omo.load("braess").network
    >>> optimum = omo.solve(network, objective="system")
    >>> compare_results(omo.solve(network), optimum).summary["conclusion"]
    'Vehicle time is 54 (9.78%) lower in B than in A.'
    """
    paths = [Path(source).resolve() for source in (a, b) if isinstance(source, str | PathLike)]
    if out is not None:
        if Path(out).resolve() in paths:
            raise InputError(f"{out} is one of the compared results; choose another directory")
        RunDirectory(Path(out)).check_directory_unused(overwrite)
    (name_a, result_a), (name_b, result_b) = _load_result(a), _load_result(b)
    with translate_damage_errors(f"{name_a} or {name_b}"):
        summary, tables = build_comparison((name_a, name_b), result_a, result_b)
        if out is not None:
            manifest = {key: summary[key] for key in ("kind", "scenario", "a", "b")}
            RunDirectory(Path(out)).save_result(manifest, summary, tables, overwrite)
    return Report(summary, tables)


def _load_result(source: ResultLike) -> tuple[str, Result]:
    if isinstance(source, str | PathLike):
        return str(source), read_results(Path(source))
    contents = report(source)
    return contents.summary["scenario"], (contents.summary, contents.tables)

"""The result files of a run, a solve or a sweep."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from omo_agents._support.errors import InputError
from omo_agents._support.files import read_json, write_json
from omo_agents.reporting.formatting import Summary, Tables, truncate_text
from omo_agents.reporting.geojson import write_geojson
from omo_agents.reporting.page import write_page
from omo_agents.reporting.polylines import build_polylines
from omo_agents.reporting.sheets import read_sheet, write_csv_table

#: For each further file of a result, its name and the function that writes it.
type Attachments = Mapping[str, Callable[[Path], None]]

_SUMMARY_FILE, _REPORT_FILE = "summary.json", "report.html"
_KINDS = ("run", "batch", "solve", "sweep", "design", "comparison")


def write_results(
    directory: Path, summary: Summary, tables: Tables, attachments: Attachments | None = None
) -> None:
    """Write NAME.csv for each table, any links.geojson, report.html, and last summary.json."""
    for name in tables:
        if not _is_file_name(name):
            raise InputError(f"a table's name must be a valid file name, got {name!r:.60}")
    for name, table in tables.items():
        write_csv_table(directory / f"{name}.csv", table)
    for name, write_attachment in (attachments or {}).items():
        write_attachment(directory / name)
    if (polylines := build_polylines(tables)) is not None:
        write_geojson(directory / "links.geojson", tables["links"], polylines, summary.get("crs"))
    write_page(directory / _REPORT_FILE, summary, tables)
    write_json(directory / _SUMMARY_FILE, {**summary, "tables": list(tables)})


def rebuild_report(directory: str | PathLike[str]) -> Path:
    """Write the directory's report.html again, from its summary and tables, and return its path."""
    directory = Path(directory)
    summary, tables = read_results(directory)
    with translate_damage_errors(str(directory)):
        write_page(directory / _REPORT_FILE, summary, tables)
    return directory / _REPORT_FILE


@contextmanager
def translate_damage_errors(source: str) -> Iterator[None]:
    """Convert an error caused by a missing or mistyped entry of stored results to `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        cause = truncate_text(" ".join(str(cause).split()), 120)
        raise InputError(
            f"{_SUMMARY_FILE} or a table in {source} is damaged ({cause}); restore it, or run again"
        ) from error


def read_results(directory: Path) -> tuple[Summary, Tables]:
    """Return the summary and the tables that `write_results` wrote in `directory`."""
    summary = _read_summary(directory)
    return summary, {name: read_sheet(directory / f"{name}.csv") for name in summary["tables"]}


def _read_summary(directory: Path) -> dict[str, Any]:
    path = directory / _SUMMARY_FILE
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory; give the directory that --out wrote")
    if not path.exists():
        is_unfinished = (directory / "run.json").exists()
        fix = (
            f"finish it with `omo resume {directory}`"
            if is_unfinished
            else "write results with --out"
        )
        raise InputError(f"{directory} holds no results, as it has no {_SUMMARY_FILE}; {fix}")
    summary = read_json(path)
    if not isinstance(summary, dict) or summary.get("kind") not in _KINDS:
        raise InputError(f"{path} is not the summary of a result that has a report")
    names = summary.get("tables")
    if not isinstance(names, list) or not all(map(_is_file_name, names)):
        raise InputError(f'{path} is damaged: "tables" must name tables in the same directory')
    return summary


def _is_file_name(name: object) -> bool:
    return isinstance(name, str) and name.isprintable() and not set(name) & set("/\\:")

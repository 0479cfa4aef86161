"""The report as HTML: a complete page, or a fragment for a notebook."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from pandas import DataFrame, Series

from omo_agents._support.files import open_atomic
from omo_agents.reporting.chart_specs import LineChart, RoadMap
from omo_agents.reporting.charts import MAX_SWEEP_CHART_COUNT, build_charts
from omo_agents.reporting.formatting import (
    Summary,
    Tables,
    as_text,
    format_column,
    format_count,
    format_number,
    format_table_title,
    is_numeric,
    sort_by_difference,
    truncate_text,
)
from omo_agents.reporting.header import build_header

# A table of up to 80 rows is shown in full, and a longer one is truncated to 10.
_MAX_FULL_ROW_COUNT, _TRUNCATED_ROW_COUNT = 80, 10
_MAX_SWEEP_ROW_COUNT = 200
_MAX_COLUMN_COUNT, _MAX_CELL_LENGTH = 30, 600
# Their columns span many orders of magnitude, so each number is formatted separately.
_WIDE_RANGE_TABLES = ("regret", "metrics", "sweep", "curves", "cells", "means", "replicas")
# The charts already show these.
_COLLAPSED_TABLES = (
    "regret",
    "own_regret",
    "nodes",
    "link_geometry",
    "curves",
    "cells",
    "replicas",
)


@dataclass(frozen=True)
class TableExcerpt:
    """The first rows of a table, formatted as text."""

    title: str
    file_name: str
    size_text: str
    is_open: bool
    columns: list[tuple[str, bool]]  # the name of each, and whether it is numeric
    rows: list[tuple[str, ...]]


def write_page(path: Path, summary: Summary, tables: Tables, has_files: bool = True) -> None:
    """Write one self-contained page. With `has_files`, each table links to NAME.csv beside it."""
    html = _render_template("page.html", summary, tables, is_page=True, has_files=has_files)
    with open_atomic(path) as file:
        file.write(html.encode(errors="backslashreplace"))


def render_fragment(summary: Summary, tables: Tables) -> str:
    """Return the compact form for `_repr_html_`, whose styles apply to nothing outside it."""
    return _render_template("body.html", summary, tables, is_page=False, has_files=False)


def _render_template(name: str, summary: Summary, tables: Tables, **flags: bool) -> str:
    charts = build_charts(summary, tables)
    template = _get_environment().get_template(name)
    return template.render(
        name=summary["scenario"],
        notes=summary.get("notes", []),
        header=build_header(summary, tables),
        charts=charts,
        is_at_chart_limit=len(charts) == MAX_SWEEP_CHART_COUNT,
        excerpts=list(_iterate_excerpts(summary, tables)),
        **flags,
    )


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("omo_agents.reporting", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        render_svg=_render_svg,
        format_number=format_number,
        truncate_text=truncate_text,
        format_sentence=_format_sentence,
    )
    return environment


def _render_svg(chart: LineChart | RoadMap) -> Markup:
    # Importing Matplotlib takes longer than writing a page that has only tables and bars.
    from omo_agents.reporting.svg import render_svg

    return render_svg(chart)


def _format_sentence(sentence: str) -> Markup:
    """Convert the `commands` and powers of T in a terminal message to HTML."""
    html = re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(sentence)))
    return Markup(re.sub(r"\bT\^(-?\d+\.\d+)", r"T<sup>\1</sup>", html))


def _iterate_excerpts(summary: Summary, tables: Tables) -> Iterator[TableExcerpt]:
    is_sweep = summary["kind"] == "sweep"
    if is_sweep and summary["failed"]:
        cells = tables["cells"]
        has_failed = [not verdict for verdict in as_text(cells["verdict"])]
        groups = cells[has_failed].groupby([*summary["axes"], "message"], sort=False)
        failures = groups.size().reset_index(name="runs")
        yield _build_excerpt("Failed runs", "cells", failures, _MAX_FULL_ROW_COUNT, is_open=True)
    for name in sorted(tables, key=lambda name: name in _COLLAPSED_TABLES):
        table, is_open = tables[name], name not in _COLLAPSED_TABLES
        row_count = len(table) if len(table) <= _MAX_FULL_ROW_COUNT else _TRUNCATED_ROW_COUNT
        if is_sweep and name != "curves":
            row_count = _MAX_SWEEP_ROW_COUNT
        title = format_table_title(name)
        if summary["kind"] == "run" and is_open:
            title += ", in the last round"
        if summary["kind"] == "comparison" and is_open and len(table) > row_count:
            title, table = f"{title}, largest changes first", sort_by_difference(table)
        yield _build_excerpt(title, name, table, row_count, is_open)


def _build_excerpt(
    title: str, name: str, table: DataFrame, max_row_count: int, is_open: bool
) -> TableExcerpt:
    excerpt = table.iloc[:max_row_count, :_MAX_COLUMN_COUNT]
    size_text = format_count(len(table), "row")
    if len(excerpt) < len(table):
        size_text = f"first {len(excerpt)} of {size_text}"
    if table.shape[1] > _MAX_COLUMN_COUNT:
        size_text += f", first {_MAX_COLUMN_COUNT} of {table.shape[1]:,} columns"
    columns = [(str(heading), is_numeric(column)) for heading, column in excerpt.items()]
    cells = (_format_cells(column, name in _WIDE_RANGE_TABLES) for _, column in excerpt.items())
    rows = list(zip(*cells, strict=True))
    return TableExcerpt(title, f"{name}.csv", size_text, is_open, columns, rows)


def _format_cells(column: Series, has_wide_range: bool) -> list[str]:
    """Format floats for reading. Integers can be ids, so they keep their digits."""
    if column.dtype.kind == "f":
        values = column.astype(float).tolist()
        return list(map(format_number, values)) if has_wide_range else format_column(values)
    return [truncate_text(text, _MAX_CELL_LENGTH) for text in as_text(column)]

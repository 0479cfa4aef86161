"""CSV files of links, trips and nodes, and GeoJSON files of nodes."""

import csv
import json
import re
import unicodedata
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from omo_agents._support.errors import InputError
from omo_agents.roads.readers import headers
from omo_agents.roads.readers.matrices import from_matrix, is_long_table, is_total_label
from omo_agents.roads.readers.number_format import NumberFormat
from omo_agents.roads.readers.table import (
    TEXT,
    Cells,
    InputTable,
    format_list,
    normalize_header,
)
from omo_agents.roads.readers.text_files import read_text

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 30
# Small batches of rows never trigger the garbage collector, which would double the time.
_BATCH_ROW_COUNT = 250
_LINE = re.compile(r"[^\n]+\n?|\n")


def read_links(path: Path) -> InputTable:
    table = read_table(path, headers.LINK_ENDS) or raise_missing_header(path, "from,to,...")
    first = table.columns[0]
    if table.row_count > 1 and is_total_label(first.cells[-1]):
        mentions = sum(np.count_nonzero(c.cells == first.cells[-1]) for c in table.columns)
        if mentions == 1:
            first.raise_cell_error(table.row_count - 1, "a totals row is not a link, so remove it")
    return table


def read_trips(path: Path) -> InputTable:
    text = _read_normalized_text(path)
    table = (
        _find_table(path, text, _create_header_test(headers.TRIP_ENDS))
        or _find_table(path, text, _is_matrix_header)
        or raise_missing_header(path, "origin,destination,demand (or zone ids, for a matrix)")
    )
    if is_long_table(table, table.columns[0].cells):
        return table
    origins = replace(table.columns.pop(0), header="origin")
    return from_matrix(table, origins, [column.header for column in table.columns])


def read_nodes(path: Path) -> InputTable:
    table = read_table(path, [(name,) for name in (*headers.NODE, headers.OSM_NODE)])
    return table or raise_missing_header(path, "node,x,y")


def read_table(path: Path, signatures: Sequence[Sequence[str]]) -> InputTable | None:
    """Return the table whose header has all the names of one of `signatures`, or None."""
    return _find_table(path, _read_normalized_text(path), _create_header_test(signatures))


def _read_normalized_text(path: Path) -> str:
    """Normalize Unicode, so that an accented id matches across files."""
    return unicodedata.normalize("NFC", read_text(path))


def _create_header_test(choices: Sequence[Sequence[str]]) -> Callable[[list[str]], bool]:
    expected = [set(map(normalize_header, choice)) for choice in choices]
    return lambda row: any(map(set(map(normalize_header, row)).issuperset, expected))


def _is_matrix_header(row: list[str]) -> bool:
    """A number in the corner means that the row is data, not a header of zone ids."""
    return sum(map(bool, row[1:])) >= 2 and not re.fullmatch(r"[\d.]+", row[0])


def raise_missing_header(path: Path, expected: str, fix: str = "") -> NoReturn:
    first = read_text(path).lstrip()[:200].partition("\n")[0]
    evidence = f"it begins with {first!r:.80}" if first else "it is empty"
    raise InputError(
        f"{path} has no header line such as {expected} ({evidence}); add or correct it{fix}"
    )


def _iterate_lines(text: str) -> Iterator[str]:
    return (line[0] for line in _LINE.finditer(text))


def _find_table(path: Path, text: str, is_header: Callable[[list[str]], bool]) -> InputTable | None:
    """Return the table under the first line that satisfies `is_header`, or None."""
    for skipped, line in enumerate(islice(_iterate_lines(text), _MAX_TITLE_LINES)):
        delimiter = max(_DELIMITERS, key=re.sub(r'"[^"]*"', "", line).count)
        row = [cell.strip() for cell in line.replace('"', "").split(delimiter)]
        if is_header(row):
            return _parse_table(path, text, skipped, delimiter)
    return None


def _parse_table(path: Path, text: str, skipped: int, delimiter: str) -> InputTable:
    records = _iterate_records(path, text, skipped, delimiter)
    titles = [title.strip() for title in next(records)[1]]
    lines = array("q")
    blocks = [np.empty((0, len(titles)), TEXT)]
    while block := list(islice(records, _BATCH_ROW_COUNT)):
        lines.extend(line for line, _ in block)
        blocks.append(np.strings.strip(np.array([row for _, row in block], TEXT)))
    cells = np.concatenate(blocks)
    del blocks
    columns = [
        (title, cells[:, index])
        for index, title in enumerate(titles)
        if title or any(cells[:, index])
    ]
    table = InputTable.from_columns(
        str(path),
        columns,
        lambda row: f"line {lines[row]}",
        NumberFormat.from_text(text, delimiter),
    )
    if any(line.strip(f"{_DELIMITERS} \n") for line in islice(_iterate_lines(text), skipped)):
        table.add_note(f"the text above the header on line {skipped + 1} is skipped")
    return table


def _iterate_records(
    path: Path, text: str, skipped: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and fields of the header and of each non-empty row."""
    lines = islice(_iterate_lines(text), skipped, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # A geometry can be long.
    header: list[str] = []
    line, width = skipped + 1, 0
    try:
        for row in reader:
            if "".join(row).strip() and row != header:
                if not header:
                    header, width = (
                        row,
                        max(index for index, title in enumerate(row, 1) if title.strip()),
                    )
                yield line, row if len(row) == width else _trim_row(row, width, path, line)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}; check this row's quotes") from None


def _trim_row(row: list[str], width: int, path: Path, line: int) -> list[str]:
    """Spreadsheets add empty fields at the end of a row."""
    if len(row) < width:
        fix = "the row is truncated or has lost a field; give every field, or remove the line"
    elif "".join(row[width:]).strip():
        fix = "quote any text that holds the delimiter, and write numbers as 1234.5"
    else:
        return row[:width]
    raise InputError(f"{path}, line {line}: {len(row)} fields under a header of {width}; {fix}")


def read_geojson(path: Path) -> InputTable:
    try:
        features = json.loads(read_text(path))["features"]
        points = [point for point in features if (point["geometry"] or {}).get("type") == "Point"]
        rows = [(_get_feature_id(point), *point["geometry"]["coordinates"][:2]) for point in points]
        cells: Cells = np.array(rows, dtype=object).reshape(-1, 3)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}; export it again") from None
    except InputError:
        raise
    except AttributeError, KeyError, TypeError, ValueError:
        raise InputError(
            f"{path} must be a FeatureCollection of points, each with one of the properties "
            f"{format_list(headers.NODE)}"
        ) from None
    values = zip(("node", "x", "y"), cells.T, strict=True)
    return InputTable.from_columns(str(path), values, lambda row: f"point {row + 1}")


def _get_feature_id(feature: dict[str, Any]) -> object:
    properties = {
        normalize_header(key): value for key, value in (feature.get("properties") or {}).items()
    }
    values = [
        properties[name] for name in map(normalize_header, headers.NODE) if name in properties
    ]
    return values[0] if values else feature["id"]

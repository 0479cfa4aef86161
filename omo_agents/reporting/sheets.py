"""Tables as CSV files that are safe to open in a spreadsheet, and that read back unchanged.

Text is always quoted and numbers never are, so the file itself says that "007" is a name.
"""

import csv
import re
from collections.abc import Iterable, Sequence
from io import StringIO
from math import nan
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pandas import DataFrame, Series, read_csv
from pydantic_core import to_json

from omo_agents._support.errors import InputError
from omo_agents._support.files import open_atomic
from omo_agents.reporting.formatting import as_text, is_numeric

_CHUNK_ROW_COUNT = 4096
# A formula that already starts with apostrophes gets one more, so unescaping restores any text.
_FORMULA_PATTERN = re.compile(r"['\s]*[=+\-@＝＋－＠]|'*[\t\r]")
_NUMBER_PATTERN = re.compile(r"[+-]?[0-9]+(\.[0-9]*)?([eE][+-]?[0-9]+)?")


def write_csv_table(path: Path, table: DataFrame) -> None:
    """Write `table` to `path` atomically, with numbers at full precision."""
    names = list(map(str, table.columns))
    header = [name if re.fullmatch(r"[\w.]+", name) else _quote_texts([name])[0] for name in names]
    with open_atomic(path) as file:
        file.write(",".join(header).encode(errors="backslashreplace") + b"\n")
        for start in range(0, len(table), _CHUNK_ROW_COUNT):
            chunk = table.iloc[start : start + _CHUNK_ROW_COUNT]
            columns = [_format_fields(column) for _, column in chunk.items()]
            lines = "\n".join(map(",".join, zip(*columns, strict=True)))
            file.write(lines.encode(errors="backslashreplace") + b"\n")


def read_sheet(path: str | PathLike[str]) -> DataFrame:
    """Read a CSV file of a result directory, with every name and number as it was written.

    Args:
        path: The file.

    Returns:
        The table. Quoted columns are text, and the others are integers or floats.

    Raises:
        InputError: The file cannot be read, or is damaged.
    """
    try:
        return _parse_table(Path(path).read_bytes().decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, csv.Error) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path} is damaged ({cause:.120}); restore it, or run again") from None


def _parse_table(content: str) -> DataFrame:
    if not content.endswith("\n"):
        raise ValueError("its last row is truncated")
    # One long route can exceed the module's default limit on a field.
    csv.field_size_limit(max(len(content), csv.field_size_limit()))
    lines = StringIO(content, newline="")
    names = next(csv.reader(lines, strict=True))
    body_start = lines.tell()
    first_row: list[Any] = next(csv.reader(lines, quoting=csv.QUOTE_STRINGS), [])
    if len(first_row) > len(names):
        raise ValueError(f"row 2 has {len(first_row)} fields, expected {len(names)}")
    text_columns = [index for index, field in enumerate(first_row) if isinstance(field, str)]
    number_columns = [index for index in range(len(names)) if index not in text_columns]
    lines.seek(body_start)
    table = read_csv(
        lines,
        names=range(len(names)),
        dtype=dict.fromkeys(text_columns, str),
        na_values=dict.fromkeys(number_columns, ""),
        keep_default_na=False,
        skip_blank_lines=False,
        low_memory=False,
    )
    # pandas pads a short row, so the separators are counted.
    separator_count = content.count(",", body_start)
    for index in text_columns:
        separator_count -= "".join(texts := table[index].tolist()).count(",")
        table[index] = list(map(_unescape_formula, texts))
    if separator_count != len(table) * (len(names) - 1):
        raise ValueError(f"a row has fewer than {len(names)} fields")
    for index in number_columns:
        if len(table) and not is_numeric(table[index]):
            raise ValueError(f"the column {names[index]!r} has a value that is not a number")
    return table.set_axis(list(map(_unescape_formula, names)), axis="columns")


def _format_fields(column: Series) -> list[str]:
    if not is_numeric(column):
        return _quote_texts(as_text(column))
    # The shortest digits that read back exactly, several times faster than `csv` finds them.
    digits = to_json(column.tolist(), fallback=lambda _: nan).decode()[1:-1]
    return digits.replace("NaN", "").replace("Infinity", "inf").split(",")


def _quote_texts(texts: Sequence[str]) -> list[str]:
    escaped: Iterable[str] = texts
    if any(_FORMULA_PATTERN.match(first + "=") for first in {text[:1] for text in texts} if first):
        escaped = map(_escape_formula, texts)
    fields: list[str] = []
    output = SimpleNamespace(write=fields.append)
    csv.writer(output, quoting=csv.QUOTE_ALL, lineterminator="").writerows(zip(escaped))
    return fields


def _escape_formula(text: str) -> str:
    is_formula = _FORMULA_PATTERN.match(text) and not _NUMBER_PATTERN.fullmatch(text)
    return f"'{text}" if is_formula else text


def _unescape_formula(text: str) -> str:
    return text[1:] if text[:1] == "'" and _escape_formula(text[1:]) == text else text

"""The data types that reports are built from, and the formatting of their values."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pandas import DataFrame, Series

from omo_agents._support.arrays import Floats

type Summary = Mapping[str, Any]
type Tables = Mapping[str, DataFrame]

# Axis limits beyond this magnitude overflow.
_MAX_PLOTTED_MAGNITUDE = 1e250
_TABLE_TITLES = {
    "regret": "Round by round",
    "own_regret": "Players",
    "od": "O/D pairs",
    "sweep": "Final results, with 95% intervals",
    "selected_od": "Selected trips",
    "cells": "Every run",
    "witness": "Two points that violate monotonicity",
}


def is_numeric(column: Series) -> bool:
    return column.dtype.kind in "iuf"


def as_text(column: Series) -> list[str]:
    """Return each value as a string, with "" for a missing value."""
    return list(map(str, column.to_numpy(dtype=object, na_value="").tolist()))


def as_floats(column: Series) -> Floats:
    """Return each value as a float, with NaN for one that is missing or too large to plot."""
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    return np.where(np.abs(values) < _MAX_PLOTTED_MAGNITUDE, values, np.nan)


def format_number(value: float | None, digits: int = 5) -> str:
    """Format `value` with `digits` significant digits, or with all of its integer digits.

    >>> format_number(-1042031.2), format_number(0.123456), format_number(1.2345e-9)
    ('−1,042,031', '0.12346', '1.23e−9')
    """
    if value is None or math.isnan(value):
        return "–"
    magnitude = abs(value)
    if math.isinf(value):
        text = str(value).replace("inf", "∞")
    elif magnitude and not 1e-3 <= magnitude < 1e12:
        mantissa, exponent = f"{value:.2e}".split("e")
        text = f"{float(mantissa):g}e{int(exponent)}"
    else:
        text = f"{value:,.0f}" if magnitude >= 10 ** (digits - 1) else f"{value:z,.{digits}g}"
    return text.replace("-", "−")


def format_column(values: Sequence[float]) -> list[str]:
    """Format `values` with a common number of decimals, so that their decimal points align."""
    max_magnitude = max((abs(value) for value in values if math.isfinite(value)), default=0)
    if not 1e-3 <= max_magnitude < 1e9:
        return [format_number(value) for value in values]
    decimal_count = max(4 - math.floor(math.log10(max_magnitude)), 2)
    return [
        f"{value:z,.{decimal_count}f}".replace("-", "−")
        if math.isfinite(value)
        else format_number(value)
        for value in values
    ]


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def truncate_text(text: str, max_length: int) -> str:
    """Replace the middle of `text` with an ellipsis if it is longer than `max_length`."""
    if len(text) <= max_length:
        return text
    return f"{text[: max_length // 2]}…{text[-((max_length - 1) // 2) :]}"


def format_title(name: str) -> str:
    """Return a column name or table name as a heading."""
    return name[:1].upper() + name[1:].replace("_", " ")


def format_table_title(name: str) -> str:
    return _TABLE_TITLES.get(name) or format_title(name)


def get_error_name(summary: Summary) -> str:
    return "gap" if "gap" in summary else "residual"


def has_columns(table: DataFrame | None, *columns: str) -> bool:
    return table is not None and set(columns) <= set(table.columns)


def find_changed_column(table: DataFrame) -> str | None:
    """Return the first column of differences in a comparison's `table` that is not all zeros."""
    columns = (str(name) for name in table.columns if str(name).endswith("_difference"))
    return next((name for name in columns if table[name].any()), None)


def sort_by_difference(table: DataFrame) -> DataFrame:
    """Return a comparison's `table` with the largest changes of `find_changed_column` first."""
    if (column := find_changed_column(table)) is None:
        return table
    return table.sort_values(column, key=abs, ascending=False, kind="stable")

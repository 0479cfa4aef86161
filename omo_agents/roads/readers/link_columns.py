"""A link table together with the convention and options that give its columns their meaning."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from omo_agents._support.arrays import Bools, Floats
from omo_agents._support.errors import InputError
from omo_agents.roads.readers import headers
from omo_agents.roads.readers.conventions import UNSUPPORTED_COLUMNS, Convention
from omo_agents.roads.readers.nodes import parse_integer_id
from omo_agents.roads.readers.options import ReadOptions
from omo_agents.roads.readers.table import Column, InputTable, format_list, normalize_header

_PERIOD_COLUMN = re.compile(r"vdf(fftt|cap|alpha|beta|preload|plf|toll|alloweduses)(\d+)")


def select_period_rows(table: InputTable, period: str | int | None) -> InputTable:
    """Return the rows of a link or turn table that have this period, or none in particular."""
    if (column := table.pop_column(*headers.PERIOD)) is None:
        return table
    texts = np.array([str(parse_integer_id(text)) for text in column.parse_texts()])
    periods = sorted(set(texts.tolist()) - {""})
    if str(period).lower() in periods:
        table.has_periods = True
        return table.select_rows(np.flatnonzero(np.isin(texts, ("", str(period).lower()))))
    if periods and (period is not None or len(set(texts)) > 1):
        raise InputError(
            f"{table.name} has rows for the periods {format_list(periods)}, and period is "
            f'{period!r}; set period to one of them, or set ignore=["{column.header}"] to use '
            "every row"
        )
    return table


@dataclass
class LinkColumns:
    """A link table and how to read it. `config_*` are the units that GMNS's config.csv states."""

    table: InputTable
    convention: Convention
    options: ReadOptions
    config_length_unit: str | None = None
    config_speed_unit: str | None = None

    def __post_init__(self) -> None:
        #: Columns that were read but left in the table, because several classes may need them.
        self.used_headers: list[str] = []
        self.table.drop_columns(self.options.ignored_names)
        self._reject_unsupported_columns()
        self._period_suffix = self._select_period_suffix()
        self.table = select_period_rows(self.table, self.options.period)

    def get_vdf_names(self, parameter: str) -> list[Sequence[str]]:
        """Return the names of a volume-delay parameter: for the period, then for all periods."""
        return [(f"VDF_{parameter}{self._period_suffix}",), (f"VDF_{parameter}",)]

    def get_empty(self, header: str) -> Column:
        """Return an empty column that stands for an absent one in error messages."""
        return Column(header, np.full(self.table.row_count, np.nan), self.table.format_location)

    def get_defaults(self, option: str, is_missing: Bools) -> Floats:
        """Return an option's value for each link. It is a number, or a number per link type."""
        default, table = getattr(self.options, option), self.table
        if is_missing.any():
            table.add_note(f"links that use {option}: {is_missing.sum():,}")
        if not isinstance(default, dict):
            return np.full(table.row_count, float(default))
        column = next(filter(None, map(table.get_column, headers.LINK_TYPE)), None)
        if column is None:
            table.raise_missing_column(f"link type column for the keys of {option}")
        by_type = {key.lower(): value for key, value in default.items()}
        # OSMnx lists the types of a merged street, as in ['service', 'unclassified'].
        keys = ([text, *re.findall(r"\w+", text)[:9], "other"] for text in column.parse_texts())
        values = np.array([next((by_type[k] for k in row if k in by_type), np.nan) for row in keys])
        column.reject_rows(is_missing & np.isnan(values), f'add this type or "other" to {option}')
        return values

    def _reject_unsupported_columns(self) -> None:
        for name, neutral_values in UNSUPPORTED_COLUMNS.items():
            if column := self.table.pop_column(name):
                values = (str(parse_integer_id(text)) for text in column.parse_texts())
                column.reject_rows(
                    np.array([value not in ("", *neutral_values) for value in values]),
                    f'only BPR costs are modelled, so set ignore=["{column.header}"] to read the '
                    "links as BPR links without it",
                )

    def _select_period_suffix(self) -> int:
        columns_by_period: dict[int, dict[str, list[str]]] = {}
        for column in self.table.columns:
            match = _PERIOD_COLUMN.fullmatch(normalize_header(column.header))
            if match and any(texts := column.parse_texts()):
                columns_by_period.setdefault(int(match[2]), {})[match[1]] = texts
        period = parse_integer_id(self.options.period)
        if isinstance(period, int) and period in columns_by_period:
            self.table.has_periods = True
            return period
        first = min(columns_by_period, default=1)
        if any(columns != columns_by_period[first] for columns in columns_by_period.values()):
            raise InputError(
                f"{self.table.name} has VDF columns for the periods "
                f"{format_list(sorted(columns_by_period))}; set period to one of these numbers, "
                f"got {self.options.period!r}"
            )
        return first

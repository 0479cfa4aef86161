"""Input tables that record where each row came from, so that an error can name its location."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from omo_agents._support.arrays import Bools, Floats, Ints
from omo_agents._support.errors import InputError
from omo_agents.roads.readers.number_format import NumberFormat

type Cells = NDArray[Any]

MAX_LINKS = 1_000_000
TEXT = np.dtypes.StringDType()

_MISSING_NUMBERS = ("", "nan", "na", "n/a", "null", "none")
_BOOLEANS = dict.fromkeys(("1", "1.0", "true", "t", "yes", "y"), True) | dict.fromkeys(
    ("0", "0.0", "false", "f", "no", "n"), False
)
_ROUNDED_ID = re.compile(r"\d([.,]\d+)?E\+\d\d")


def check_link_count(name: str, count: int) -> None:
    if not count:
        raise InputError(f"{name} has no links; add a row for each")
    if count > MAX_LINKS:
        raise InputError(f"{name} has {count:,} links, above the limit of {MAX_LINKS:,}")


@lru_cache(4096, typed=True)
def normalize_header(header: Hashable) -> str:
    """Return a header without its case, spacing, or unit in brackets."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", str(header).lower())


def to_object_array(values: Sequence[object]) -> Cells:
    """Unlike `np.array`, keep tuples as single cells and mixed ids in their own types."""
    return np.fromiter(values, dtype=object, count=len(values))


def format_list(names: Iterable[object], max_count: int = 12) -> str:
    texts = [f"{' '.join(str(name).split()):.60}" for name in names]
    remainder = f" and {len(texts) - max_count} more" if texts[max_count:] else ""
    return ", ".join(texts[:max_count]) + remainder


@dataclass(frozen=True)
class Column:
    """`cells` holds text from a file, or numbers and objects from a frame, where None is empty."""

    header: str
    cells: Cells
    format_location: Callable[[int], str]
    number_format: NumberFormat | None = None

    def raise_cell_error(self, row: int, problem: str) -> NoReturn:
        cell = self.cells[row : row + 1].tolist()[0]
        value = "empty" if cell is None or cell == "" or cell != cell else f"{cell!r:.40}"
        location = self.format_location(row)
        raise InputError(f"{location}: {self.header} is {value}; {problem}") from None

    def reject_rows(self, is_invalid: Bools, problem: str) -> None:
        if is_invalid.any():
            self.raise_cell_error(int(is_invalid.argmax()), problem)

    def parse_numbers(self) -> Floats:
        """Return the cells as numbers of any sign or size, with NaN for an empty cell."""
        cells = self.cells
        if cells.dtype.kind in "mMc" and len(cells):
            self.raise_cell_error(0, "give a plain number")
        with suppress(TypeError, ValueError, OverflowError):
            return self._cast_to_floats()
        return np.array([self._parse_cell(row, cell) for row, cell in enumerate(cells.tolist())])

    def parse_nonnegative(self, empty: float | None = None, allow_infinite: bool = False) -> Floats:
        """Return numbers of at least zero. An empty cell gives `empty`, or if None an error."""
        values = self.parse_numbers()
        is_missing = np.isnan(values)
        if empty is None:
            self.reject_rows(is_missing, "fill in a number")
        self.reject_rows(values < 0, "it must be zero or more")
        if not allow_infinite:
            self.reject_rows(np.isinf(values), "give a finite number")
        return values if empty is None else np.where(is_missing, empty, values)

    def parse_texts(self) -> list[str]:
        """Return the cells as lower-case text, with "" for an empty cell."""
        texts = ["" if cell is None else str(cell).lower() for cell in self.cells.tolist()]
        return ["" if text == "nan" else text for text in texts]

    def get_nonempty_mask(self) -> Bools:
        return np.array(list(map(bool, self.parse_texts())), np.bool_)

    def parse_booleans(self, empty: bool) -> Bools:
        texts, values = self.parse_texts(), _BOOLEANS | dict.fromkeys(_MISSING_NUMBERS, empty)
        self.reject_rows(np.array([text not in values for text in texts]), "write true or false")
        return np.array([values[text] for text in texts], dtype=bool)

    def factorize_ids(self) -> tuple[list[Hashable], Ints]:
        """Return the distinct ids, and each row's index among them."""
        if self.cells.dtype.kind in "iu":
            return _factorize_integers(self.cells)
        cells = self.cells.tolist()
        try:
            indices = {cell: index for index, cell in enumerate(dict.fromkeys(cells))}
        except TypeError:
            row = next(row for row, cell in enumerate(self.cells) if cell.__hash__ is None)
            self.raise_cell_error(row, "an id must be hashable, such as a number, text or a tuple")
        codes = np.fromiter(map(indices.__getitem__, cells), np.int64, len(cells))
        labels: list[Any] = [key.item() if isinstance(key, np.generic) else key for key in indices]
        for code, label in enumerate(labels):
            if label is None or label == "" or label != label:
                self.reject_rows(codes == code, "fill in an id, or remove the row")
            if self.cells.dtype == TEXT and _ROUNDED_ID.fullmatch(label):
                problem = "a spreadsheet has rounded this id; save ids as text"
                self.reject_rows(codes == code, problem)
        return labels, codes

    def override_cells(self, mask: Bools, cells: Cells) -> Column:
        """Return this column with `cells` in the rows where `mask` is true."""
        dtype = cells.dtype if cells.dtype == self.cells.dtype else object
        return replace(self, cells=np.where(mask, cells.astype(dtype), self.cells.astype(dtype)))

    def _cast_to_floats(self) -> Floats:
        """Convert the whole column at once. A ValueError makes the caller parse each cell."""
        cells = self.cells
        if self.number_format is not None:
            cells = np.where(cells == "", "nan", cells)
            if self.number_format.decimal != "." and (np.strings.find(cells, ".") >= 0).any():
                raise ValueError
            if self.number_format.decimal == ",":
                cells = np.strings.replace(cells, ",", ".")
        return cells.astype(np.float64)

    def _parse_cell(self, row: int, cell: Any) -> float:
        if str(cell).lower() in _MISSING_NUMBERS:
            return np.nan
        try:
            return self.number_format.parse_number(cell) if self.number_format else float(cell)
        except (TypeError, ValueError, OverflowError) as error:
            problem = str(error) if self.number_format else "write a plain number such as 1234.5"
            self.raise_cell_error(row, problem)


def _factorize_integers(cells: Ints) -> tuple[list[Hashable], Ints]:
    if len(cells) and cells.min() >= 0 and cells.max() <= len(cells):
        is_present = np.bincount(cells.astype(np.int64, copy=False)) > 0
        labels: list[Any] = np.flatnonzero(is_present).tolist()
        return labels, (np.cumsum(is_present) - 1)[cells]
    distinct = np.unique(cells)
    return distinct.tolist(), np.searchsorted(distinct, cells)


@dataclass
class InputTable:
    """The columns of one file or argument. Readers pop those that they use and note the rest.

    `tags` holds the defaults that the file states: toll_factor, distance_factor and demand_scale.
    `has_periods` is whether a reader has selected the table's values by period.
    """

    name: str
    columns: list[Column]
    format_location: Callable[[int], str]
    notes: list[str] = field(default_factory=list)
    tags: dict[str, float] = field(default_factory=dict)
    has_periods: bool = False

    def __post_init__(self) -> None:
        self.headers = [column.header for column in self.columns]
        self.row_count = len(self.columns[0].cells) if self.columns else 0

    @classmethod
    def from_columns(
        cls,
        name: str,
        cells: Iterable[tuple[str, Cells]],
        format_row: Callable[[int], str],
        number_format: NumberFormat | None = None,
    ) -> InputTable:
        def format_location(row: int) -> str:
            return f"{name}, {format_row(row)}"

        columns = [Column(*pair, format_location, number_format) for pair in cells]
        return cls(name, columns, format_location)

    def has_column(self, *names: str) -> bool:
        return self.get_column(*names) is not None

    def get_column(self, *names: str) -> Column | None:
        """Return the first column with one of `names`, without removing it."""
        expected = set(map(normalize_header, names))
        return next((c for c in self.columns if normalize_header(c.header) in expected), None)

    def pop_column(self, *names: str) -> Column | None:
        """Remove and return the column with one of `names`. The first name takes precedence."""
        keys = [normalize_header(column.header) for column in self.columns]
        expected = list(map(normalize_header, names))
        matches = [i for i, key in enumerate(keys) if key == expected[0]]
        matches = matches or [i for i, key in enumerate(keys) if key in expected]
        # Cube calls a link's ends A and B, which come before the BPR parameter b.
        if len(matches) > 1 and (headers := [self.columns[i].header for i in matches]) != [
            "B",
            "b",
        ]:
            raise InputError(
                f"{self.name}: the columns {' and '.join(headers)} could each be {names[0]}; "
                "remove or rename all but one"
            )
        return self.columns.pop(matches[0]) if matches else None

    def drop_columns(self, names: Iterable[str]) -> None:
        dropped = set(map(normalize_header, names))
        self.columns = [c for c in self.columns if normalize_header(c.header) not in dropped]

    def add_column(self, header: str, cells: Cells) -> None:
        self.columns.append(Column(header, cells, self.format_location))

    def require_column(self, *names: str) -> Column:
        return self.pop_column(*names) or self.raise_missing_column(f"{names[0]} column")

    def raise_missing_column(self, description: str, fix: str = "") -> NoReturn:
        raise InputError(
            f"{self.name} has no {description}; add or rename one{fix} "
            f"(its columns are {format_list(self.headers, 20)})"
        )

    def pop_column_pair(self, pairs: Sequence[tuple[str, str]]) -> tuple[Column, Column] | None:
        """Remove and return the first of `pairs` of which the table has both columns."""
        for first, second in pairs:
            if self.has_column(first) and self.has_column(second):
                return self.require_column(first), self.require_column(second)
        return None

    def select_rows(self, rows: Ints) -> InputTable:
        """Return the given rows of the remaining columns. The notes are shared."""

        def format_location(row: int) -> str:
            return self.format_location(rows[row])

        columns = [
            replace(column, cells=column.cells[rows], format_location=format_location)
            for column in self.columns
        ]
        table = InputTable(self.name, columns, format_location, self.notes, self.tags)
        table.headers, table.row_count = self.headers, len(rows)
        return table

    def add_note(self, text: str) -> None:
        self.notes.append(f"{Path(self.name).name}: {text}")

    def note_unused_columns(self) -> None:
        if unused := [column.header for column in self.columns if column.header]:
            self.add_note(f"columns not used: {format_list(unused)}")

"""From a demand matrix to a table with one row per O/D pair."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents._support.errors import InputError
from omo_agents.roads.readers import headers
from omo_agents.roads.readers.nodes import parse_integer_id, to_label_array
from omo_agents.roads.readers.table import Column, InputTable, normalize_header

_TOTAL_LABELS = ("total", "totals", "sum", "all", "grandtotal", "rowtotal", "columntotal")


def is_long_table(table: InputTable, row_labels: Iterable[object]) -> bool:
    """Return False for a matrix, even one whose zones are named O and D."""
    has_ends = any(all(map(table.has_column, pair)) for pair in headers.TRIP_ENDS)
    return has_ends and (
        table.has_column(*headers.DEMAND) or set(table.headers).isdisjoint(row_labels)
    )


def from_matrix(matrix: InputTable, origins: Column, destinations: list[Hashable]) -> InputTable:
    """Convert a table that has a row for each origin and a column for each destination."""
    labels, codes = origins.factorize_ids()
    origin_ids, destination_ids = (
        {parse_integer_id(label) for label in side if not is_total_label(label)}
        for side in (labels, destinations)
    )
    common_ids = origin_ids & destination_ids
    is_named = {isinstance(label, str) for label in origin_ids | destination_ids}
    if len(labels) < len(codes) or (not common_ids and len(is_named) > 1):
        matrix.raise_missing_column(
            "origin, destination and demand columns, nor one row per origin as in a matrix"
        )
    trips = np.zeros((matrix.row_count, len(destinations)))
    for index, column in enumerate(matrix.columns):
        trips[:, index] = replace(column, header=f"demand to {column.header}").parse_nonnegative(0)
    rows = [labels[code] for code in codes]
    _clear_totals(matrix, trips, rows, "row")
    _clear_totals(matrix, trips.T, destinations, "column")
    table = list_matrix_entries(matrix.name, trips, rows, destinations, matrix.format_location)
    table.notes = matrix.notes
    if len(common_ids) == len(origin_ids) < len(destination_ids):
        table.add_note(
            f"the matrix has {len(destination_ids)} columns but only {len(origin_ids)} rows"
        )
    return table


def list_matrix_entries(
    name: str,
    trips: Floats,
    origins: list[Hashable],
    destinations: list[Hashable],
    format_row: Callable[[int], str],
) -> InputTable:
    """Return the nonzero entries of `trips`. `format_row` names the location of a matrix row."""
    for zones in (origins, destinations):
        if repeated := [zone for zone, count in Counter(zones).items() if count > 1]:
            raise InputError(f"{name} lists zone {repeated[0]!r:.40} twice; give each zone once")
    rows, columns = np.nonzero(trips)

    def format_location(entry: int) -> str:
        return format_row(rows[entry])

    cells = {
        "origin": to_label_array(list(map(_to_canonical_id, origins)))[rows],
        "destination": to_label_array(list(map(_to_canonical_id, destinations)))[columns],
        "demand": trips[rows, columns],
    }
    return InputTable(
        name, [Column(*pair, format_location) for pair in cells.items()], format_location
    )


def is_total_label(label: Hashable) -> bool:
    return isinstance(label, str) and normalize_header(label) in _TOTAL_LABELS


def _clear_totals(matrix: InputTable, trips: Floats, labels: list[Hashable], kind: str) -> None:
    """Zero each row of `trips` that is labelled as a total, after checking that it is one."""
    is_total = np.array(list(map(is_total_label, labels)), np.bool_)
    sums = trips[~is_total].sum(axis=0)
    for index in np.flatnonzero(is_total):
        # A spreadsheet may have rounded each entry to a whole number.
        if not np.allclose(trips[index], sums, rtol=0.01, atol=len(labels) ** 0.5):
            raise InputError(
                f"{matrix.name}: the {kind} {labels[index]!r} seems to hold totals, but differs "
                f"from the sum of the other {kind}s; remove it, or rename it if it is a zone"
            )
        trips[index] = 0
        matrix.add_note(f"the totals {kind} {labels[index]!r} is skipped")


def _to_canonical_id(label: Hashable) -> Hashable:
    """Integers are much faster to look up than their text."""
    return parse_integer_id(label) if str(parse_integer_id(label)) == label else label

"""From a table of trips to one class's O/D pairs."""

from collections.abc import Callable, Hashable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from omo_agents._support.arrays import Bools, Floats, Ints
from omo_agents._support.errors import InputError
from omo_agents.roads.classes import PairDemand, TrafficClass
from omo_agents.roads.readers import headers
from omo_agents.roads.readers.nodes import parse_integer_id
from omo_agents.roads.readers.options import ReadOptions, as_list
from omo_agents.roads.readers.table import Column, InputTable, format_list, normalize_header
from omo_agents.roads.readers.zones import DemandEnds

#: A column with more distinct values than this identifies rows, not periods or classes.
_MAX_CATEGORY_COUNT = 50


@dataclass(frozen=True)
class TripRows:
    """The rows of `table` that have trips. Its remaining columns are the unused ones."""

    table: InputTable
    ends: tuple[Column, Column]
    trips: Floats


@dataclass
class Demand:
    """One class's pairs in input order. `skipped` has an origin, destination and trips per pair."""

    pairs: PairDemand
    rows: Ints
    format_location: Callable[[int], str]
    skipped: list[tuple[Hashable, Hashable, float, str]]

    def skip_pairs(self, is_skipped: Bools, labels: list[Hashable]) -> None:
        rows = zip(*(values[is_skipped].tolist() for values in self.pairs), strict=True)
        self.skipped += [(labels[o], labels[d], trips, "no route") for o, d, trips in rows]
        self.pairs = PairDemand._make(values[~is_skipped] for values in self.pairs)
        self.rows = self.rows[~is_skipped]


def select_trips(
    table: InputTable, options: ReadOptions, spec: TrafficClass | None, class_names: set[str]
) -> TripRows:
    """Return the rows of one period and class. `class_names` are in lower case."""
    table = copy(table)
    table.drop_columns(options.ignored_names)
    filters = {**(options.demand_filter or {}), **((spec and spec.demand_filter) or {})}
    table = _filter_rows(
        table, _get_implied_filters(table, options, spec, class_names) | _normalize_keys(filters)
    )
    if not (ends := table.pop_column_pair(headers.TRIP_ENDS)):
        table.raise_missing_column("origin and destination columns")
    name = (spec and spec.demand_column) or options.demand_column
    if not name and spec and table.has_column(spec.name):
        name = spec.name
    column = table.pop_column(*([name] if name else headers.DEMAND)) or table.raise_missing_column(
        f"{name or 'demand'} column", ", or set demand_column"
    )
    # Path4GMNS leaves the volume of a pair without trips empty.
    is_optional = normalize_header(column.header) == "volume" and "zone" in ends[0].header.lower()
    trips = column.parse_nonnegative(empty=np.nan if is_optional else None)
    if empty_count := np.count_nonzero(np.isnan(trips)):
        table.add_note(f"rows with an empty volume, which have no trips: {empty_count:,}")
    table.columns[:0] = ends
    if not (trips > 0).all():
        table, trips = table.select_rows(np.flatnonzero(trips > 0)), trips[trips > 0]
    scale = (options.demand_scale or 1) * table.tags.get("demand_scale", 1)
    rows = TripRows(table, (table.columns.pop(0), table.columns.pop(0)), trips * scale)
    for name in (*headers.PERIOD, *headers.CLASS):
        if category := table.get_column(name):
            _reject_mixed_values(category)
    return rows


def build_demand(rows: TripRows, demand_ends: DemandEnds, skips_unknown: bool) -> Demand:
    """Map the rows' ids to nodes, drop intrazonal trips, and add up repeated pairs."""
    table, ends, trips = rows.table, rows.ends, rows.trips
    table.note_unused_columns()
    origin, destination = map(demand_ends.node_index.find_rows, ends)
    is_intrazonal = ((origin == destination) & (origin >= 0)) | _have_same_id(ends, origin < 0)
    if not skips_unknown:
        fix = "so correct the id, remove these trips or set skip_unreachable=true"
        for column, nodes in zip(ends, (origin, destination), strict=True):
            column.reject_rows((nodes < 0) & ~is_intrazonal, f"{demand_ends.unknown}, {fix}")
    if intrazonal := trips[is_intrazonal].sum():
        table.add_note(
            f"{intrazonal:,.10g} intrazonal trips ({intrazonal / trips.sum():.1%} of all) "
            "use no road and are left out"
        )
    is_unknown = ((origin < 0) | (destination < 0)) & ~is_intrazonal
    labels = (map(parse_integer_id, end.cells[is_unknown].tolist()) for end in ends)
    skipped: list[Any] = [
        (*row, "unknown id") for row in zip(*labels, trips[is_unknown].tolist(), strict=True)
    ]
    kept: Ints = np.flatnonzero(~is_intrazonal & ~is_unknown)
    if not len(kept):
        raise InputError(f"{table.name} has no trips between different zones; add some demand")
    keys, demand = origin[kept] * (destination.max() + 1) + destination[kept], trips[kept]
    if not (keys[1:] > keys[:-1]).all() and (np.diff(np.sort(keys)) == 0).any():
        kept, demand = _sum_repeated_pairs(table, keys, kept, demand)
    pairs = PairDemand(origin[kept], destination[kept], demand)
    return Demand(pairs, kept, table.format_location, skipped)


def _have_same_id(ends: tuple[Column, Column], mask: Bools) -> Bools:
    result = np.zeros(len(mask), np.bool_)
    pairs = zip(ends[0].cells[mask].tolist(), ends[1].cells[mask].tolist(), strict=True)
    result[mask] = [origin == destination for origin, destination in pairs]
    return result


def _sum_repeated_pairs(
    table: InputTable, keys: Ints, rows: Ints, trips: Floats
) -> tuple[Ints, Floats]:
    """Return each pair's first row and its total, unless a column tells its rows apart."""
    _, first, pair = np.unique(keys, return_index=True, return_inverse=True)
    for column in table.columns:
        if column.header and not column.header.lower().endswith(("id", "unnamed: 0")):
            values, codes = np.unique(_parse_categories(column), return_inverse=True)
            if (
                len(values) <= _MAX_CATEGORY_COUNT
                and (codes[rows] != codes[rows[first[pair]]]).any()
            ):
                _reject_mixed_values(column)
    table.add_note(f"rows added to an earlier one of the same O/D pair: {len(rows) - len(first):,}")
    order = np.argsort(first)
    return rows[first[order]], np.bincount(pair, trips)[order].astype(np.float64)


def _parse_categories(column: Column) -> list[str]:
    texts = column.parse_texts()
    normalized = {text: str(parse_integer_id(text)) for text in set(texts)}
    return [normalized[text] for text in texts]


def _reject_mixed_values(column: Column) -> None:
    categories = _parse_categories(column)
    if len(values := dict.fromkeys(categories)) > 1:
        header, key = column.header, normalize_header(column.header)
        choice = f"demand_filter.{header}"
        if key in map(normalize_header, headers.PERIOD):
            choice = "period"
        elif key in map(normalize_header, headers.CLASS):
            choice += ", or define classes with these names"
        column.reject_rows(
            np.array(categories) != categories[0],
            f"the rows have several values of {header} ({format_list(values)}), so choose one with "
            f'{choice}, or set ignore=["{header}"] to add them up',
        )


def _normalize_keys(filters: Mapping[str, Any]) -> dict[str, Any]:
    return {normalize_header(name): values for name, values in filters.items()}


def _get_implied_filters(
    table: InputTable, options: ReadOptions, spec: TrafficClass | None, class_names: set[str]
) -> dict[str, Any]:
    """Return the filters that `period` and the class's name stand for."""
    filters: dict[str, Any] = {}
    if options.period is not None and (column := table.get_column(*headers.PERIOD)):
        filters[column.header] = options.period
    for column in filter(None, map(table.get_column, headers.CLASS)):
        # If the column names any class, a class without rows must not take another's.
        if spec and not class_names.isdisjoint(column.parse_texts()):
            filters[column.header] = spec.name
    return _normalize_keys(filters)


def _filter_rows(table: InputTable, filters: Mapping[str, Any]) -> InputTable:
    for name, accepted in filters.items():
        column = table.pop_column(name) or table.raise_missing_column(
            f"{name} column for demand_filter"
        )
        categories = _parse_categories(column)
        expected = _parse_categories(replace(column, cells=np.array(as_list(accepted), object)))
        if missing := set(expected) - set(categories):
            raise InputError(
                f"{table.name} has no row whose {column.header} is {min(missing)!r}; "
                f"choose from {format_list(dict.fromkeys(categories))}"
            )
        table = table.select_rows(np.flatnonzero(np.isin(categories, expected)))
    return table

"""From a table of directed links to their cost functions."""

import re
from collections.abc import Callable

import numpy as np

from omo_agents._support.arrays import Bools, Floats, Ints
from omo_agents._support.errors import InputError
from omo_agents.roads.costs import LinkCosts
from omo_agents.roads.readers import headers
from omo_agents.roads.readers.link_columns import LinkColumns
from omo_agents.roads.readers.table import InputTable, normalize_header
from omo_agents.roads.readers.tntp import GIVES_WAY
from omo_agents.roads.readers.units import Quantity, pop_quantity

DEFAULT_B, DEFAULT_POWER = 0.15, 4.0
MAX_DEGREE = 20
_PER_LANE_UNIT = re.compile(r"(?i)(per|/)[\s_]*(lane|ln)|phpl")


def read_costs(links: LinkColumns, read_times: Callable[[], Floats], head: Ints) -> LinkCosts:
    """Return the links' travel time functions, without tolls or distance costs."""
    table = links.table
    preload = pop_quantity(table, [*links.get_vdf_names("preload"), headers.BACKGROUND])
    if preload:
        preload.column.reject_rows(np.isinf(preload.values), "give a finite number")
    background = np.nan_to_num(preload.values) if preload else 0.0
    names = map(normalize_header, table.headers)
    if degrees := [int(name[1:]) for name in names if re.fullmatch(r"a\d+", name)]:
        costs = LinkCosts.polynomial(_read_coefficients(table, max(degrees)), 0, background)
        costs = costs.with_capacity(links.options.period_hours or 1)
    else:
        time = read_times()
        b = _read_bpr_parameter(links, "alpha", headers.B, DEFAULT_B)
        power = _read_bpr_parameter(links, "beta", headers.POWER, DEFAULT_POWER)
        is_congestible = (time > 0) & np.isfinite(time) & (b > 0) & (power > 0)
        capacity, has_no_lanes = _read_capacities(links, is_congestible)
        time = np.where(has_no_lanes, np.inf, time)
        if (junctions := _read_junctions(links, capacity)) is None:
            costs = LinkCosts.bpr(time, capacity, b, power, 0, background)
        else:
            costs = LinkCosts.give_way(head, junctions[0], time, junctions[1], b, power, background)
    if flag := table.pop_column("closed"):
        costs = costs.plus(np.where(flag.parse_booleans(empty=False), np.inf, 0.0))
    if closed_count := np.count_nonzero(~costs.open):
        table.add_note(f"links closed by a flag, an infinite time or zero lanes: {closed_count:,}")
    return costs


def _read_junctions(links: LinkColumns, capacity: Floats) -> tuple[Bools, Floats] | None:
    """Return the give-way mask and the capacities over the period, if the options ask for them."""
    hours, give_way_capacity = links.options.junction_period_hours, links.options.give_way_capacity
    if links.options.ignore_junctions or (hours is None and give_way_capacity is None):
        return None
    column = links.table.get_column(GIVES_WAY)
    if hours is None or give_way_capacity is None or column is None or not column.cells.any():
        raise InputError(
            f"junction_period_hours={hours} and give_way_capacity={give_way_capacity} apply only "
            f"together, to a TNTP file with give-way links of type 0; check {links.table.name}, or "
            "omit both options"
        )
    return column.cells, hours * np.where(column.cells, give_way_capacity, capacity)


def _read_coefficients(table: InputTable, degree: int) -> Floats:
    if table.has_column(*headers.TIME):
        raise InputError(
            f"{table.name} has both a free-flow time and polynomial columns a0, a1, ...; "
            "remove or rename the columns of the cost that you do not want"
        )
    if degree > MAX_DEGREE:
        raise InputError(f"{table.name} has a column a{degree}; the limit is a{MAX_DEGREE}")
    coefficients = np.zeros((table.row_count, degree + 1))
    coefficients[:, 0] = table.require_column("a0").parse_nonnegative(allow_infinite=True)
    for power in range(1, degree + 1):
        if column := table.pop_column(f"a{power}"):
            coefficients[:, power] = column.parse_nonnegative(empty=0)
    return coefficients


def _read_bpr_parameter(
    links: LinkColumns, vdf_name: str, names: tuple[str, ...], default: float
) -> Floats:
    table = links.table
    given = pop_quantity(table, [*links.get_vdf_names(vdf_name), names])
    if given is None:
        table.add_note(f"it has no {names[0]} column, so every link has {names[0]} = {default:g}")
        return np.full(table.row_count, default)
    given.column.reject_rows(np.isinf(given.values), "give a finite number")
    if (is_missing := np.isnan(given.values)).any():
        if not links.convention.has_optional_bpr:
            given.column.reject_rows(is_missing, "fill in a number")
        table.add_note(f"links with no {names[0]}, which get {default:g}: {is_missing.sum():,}")
    return np.where(is_missing, default, given.values)


def _read_capacities(links: LinkColumns, is_congestible: Bools) -> tuple[Floats, Bools]:
    """Return each link's capacity over the period, and whether it has zero lanes."""
    table, column = links.table, links.table.get_column(*headers.CAPACITY)
    is_per_lane = links.convention.has_lane_capacity or bool(
        column and _PER_LANE_UNIT.search(column.header)
    )
    per_period = pop_quantity(table, [*links.get_vdf_names("cap"), ("capacity_period",)])
    per_link = None if is_per_lane else pop_quantity(table, [headers.CAPACITY])
    per_lane = pop_quantity(table, [("capacity_per_lane",), headers.CAPACITY])
    source = per_lane or per_link or per_period
    has_default = links.options.default_capacity is not None
    if source is None and not has_default and is_congestible.any():
        table.raise_missing_column("capacity column", ", or set default_capacity")

    period_capacity, capacity, lane_capacity = (
        quantity.values if quantity else np.full(table.row_count, np.nan)
        for quantity in (per_period, per_link, per_lane)
    )
    uses_lanes = np.isnan(period_capacity) & np.isnan(capacity)
    if has_default:
        is_missing = uses_lanes & np.isnan(lane_capacity)
        defaults = links.get_defaults("default_capacity", is_missing)
        lane_capacity = np.where(is_missing, defaults, lane_capacity)
    lanes = _read_lanes(links, uses_lanes & ~np.isnan(lane_capacity))
    has_no_lanes = uses_lanes & (lanes == 0) & (is_per_lane | is_congestible)
    capacity = np.where(uses_lanes, lane_capacity * np.where(lanes > 0, lanes, 1), capacity)
    capacity *= (links.options.period_hours or 1) * _read_peak_load_factors(links)
    capacity = np.where(np.isnan(period_capacity), capacity, period_capacity)
    (source.column if source else links.get_empty("capacity")).reject_rows(
        is_congestible & ~has_no_lanes & ~(capacity > 0),
        "this link's cost needs a positive one; set default_capacity for empty ones, or give the "
        "link the time inf to close it",
    )
    return np.where(capacity > 0, capacity, np.inf), has_no_lanes


def _read_lanes(links: LinkColumns, is_needed: Bools) -> Floats:
    """Return the lanes in each link's direction, with 1 where they are not given."""
    table, convention = links.table, links.convention
    if not (is_needed.any() or convention.has_lane_capacity):
        return np.ones(table.row_count)
    column = table.pop_column("lanes") or links.get_empty("lanes")
    if convention.has_osm_tags:
        counts = (map(float, re.findall(r"\d+(?:\.\d+)?", text)) for text in column.parse_texts())
        lanes = np.array([min(row, default=np.nan) for row in counts])
    else:
        lanes = column.parse_nonnegative(empty=np.nan)
    if convention.has_two_way_lanes and (oneway := table.pop_column("oneway")):
        lanes = np.where(oneway.parse_booleans(empty=False), lanes, np.maximum(lanes / 2, 1))
    if missing_count := np.count_nonzero(is_needed & np.isnan(lanes)):
        table.add_note(f"links with no lanes value, which get one lane: {missing_count:,}")
    return np.where(np.isnan(lanes), 1, lanes)


def _read_peak_load_factors(links: LinkColumns) -> Floats | float:
    """DTALite divides the hourly flow by this factor, which is a factor on the capacity."""
    factors: Quantity | None = pop_quantity(links.table, links.get_vdf_names("plf"))
    if factors is None:
        return 1.0
    factors.column.reject_rows(factors.values == 0, "it must be positive")
    return np.where(np.isnan(factors.values), 1.0, factors.values)

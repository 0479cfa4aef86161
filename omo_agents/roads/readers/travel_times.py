"""Each link's length and free-flow time, with their units checked for plausibility."""

import re
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import numpy as np

from omo_agents._support.arrays import Bools, Floats
from omo_agents._support.errors import InputError
from omo_agents.roads.readers import headers, units
from omo_agents.roads.readers.link_columns import LinkColumns
from omo_agents.roads.readers.units import Quantity, pop_quantity

#: Bounds on the median ratio of a link's length to the straight distance between its ends.
_TYPICAL_DETOUR, _PLAUSIBLE_DETOUR, _POSSIBLE_DETOUR = (0.9, 1.35), (0.8, 1.5), (1 / 3, 3.0)
#: Bounds on the median link's speed, in km/h.
_PLAUSIBLE_SPEED = (2.5, 300.0)
#: Bounds on the median link's minutes. A model with few links may be a sketch of long roads.
_MIN_MINUTES, _MAX_MINUTES, _MAX_SKETCH_MINUTES, _SKETCH_LINK_COUNT = 0.002, 20.0, 100.0, 20


class StraightDistances(NamedTuple):
    """The distance between each link's ends: in metres, or in the unit of a map projection."""

    values: Floats
    is_geographic: bool


@dataclass
class LinkMeasures:
    """Reads the lengths and times of a link table. Units are None while they are unknown."""

    links: LinkColumns
    distances: StraightDistances | None
    lengths: Quantity | None = None
    length_unit: str | None = None
    time_unit: str | None = None

    def __post_init__(self) -> None:
        self.time_unit = self.links.options.time_unit or self.links.convention.time_unit

    def read_lengths(self, is_required: bool) -> Floats | None:
        """Return every link's length. Unless `is_required`, invalid lengths give None."""
        links = self.links
        try:
            self._load_lengths()
            if self.lengths is None:
                return None
            is_invalid = ~np.isfinite(self.lengths.values)
            self.lengths.column.reject_rows(is_invalid, "fill in a finite number")
            self._check_length_unit(self.length_unit)
        except InputError as error:
            if is_required:
                raise
            cause = str(error).removeprefix(links.table.name).lstrip(":, ")
            links.table.add_note(f"lengths are not kept, and no cost depends on them ({cause})")
            self.length_unit = None
            return None
        return self.lengths.values

    def read_times(self) -> Floats:
        """Return every link's free-flow time: the given one, or else length / speed."""
        links, table = self.links, self.links.table
        groups = [*links.get_vdf_names("fftt"), headers.TIME]
        given = pop_quantity(table, groups, units.TIME, self.time_unit)
        times = given.values.copy() if given else np.full(table.row_count, np.nan)
        self.time_unit = given.unit if given else self.time_unit
        if (is_missing := np.isnan(times)).any():
            self._load_lengths()
            speeds = self._read_speeds()
            if self.lengths is None or speeds is None:
                fix = ", or give lengths and default_speed" if self._is_checked else ""
                if given is None:
                    table.raise_missing_column("free_flow_time column, nor a0, a1, ...", fix)
                given.column.raise_cell_error(int(is_missing.argmax()), f"fill in a number{fix}")
            self.time_unit = self.time_unit or "min"
            times[is_missing] = self._compute_times(self.lengths, speeds, is_missing)
        if given:
            self._check_time_unit(given)
        return times

    @property
    def _is_checked(self) -> bool:
        links = self.links
        return links.convention.has_checked_units and links.options.check_units is not False

    def _load_lengths(self) -> None:
        links, stated = self.links, self.links.options.length_unit or self.links.config_length_unit
        if self.lengths is not None:
            return
        candidates = links.convention.length_units
        default = stated or next(iter(candidates), None)
        groups = [headers.VDF_LENGTH, headers.LENGTH]
        self.lengths = pop_quantity(links.table, groups, units.LENGTH, default)
        if self.lengths is None:
            return
        self.length_unit = self.lengths.unit
        if not (stated or units.LENGTH.parse_header_unit(self.lengths.column.header)):
            measured = self._find_length_unit()
            if measured and (measured in candidates or not candidates):
                self.length_unit = measured

    def _compute_detour(self, unit: str) -> float:
        """Return the median ratio of length, read in `unit`, to straight distance, or NaN."""
        if self.distances is None or self.lengths is None:
            return np.nan
        lengths, distances = self.lengths.values, self.distances.values
        is_usable = (lengths > 0) & (distances > 0)
        ratios = lengths[is_usable] / distances[is_usable]
        return float(np.median(ratios)) * units.LENGTH.sizes[unit] if len(ratios) else np.nan

    def _find_length_unit(self) -> str | None:
        """Return the unit in which the lengths agree with geographic coordinates, if any."""
        if self.distances is None or not self.distances.is_geographic:
            return None
        sizes = units.LENGTH.sizes
        return next(
            (u for u in sizes if _is_within(self._compute_detour(u), _TYPICAL_DETOUR)), None
        )

    def _check_length_unit(self, unit: str | None) -> None:
        if not self._is_checked or self.distances is None or unit is None:
            return
        if not self.distances.is_geographic:
            self._check_projected_lengths(unit)
            return
        detour, measured = self._compute_detour(unit), self._find_length_unit()
        bounds = _PLAUSIBLE_DETOUR if measured else _POSSIBLE_DETOUR
        if not np.isnan(detour) and not _is_within(detour, bounds):
            self._raise_unit_error(
                f"read in {unit}, the median link is {detour:.4g} times as long as the distance "
                "between its nodes' coordinates",
                f'length_unit="{measured}"' if measured else "length_unit",
            )

    def _check_projected_lengths(self, unit: str) -> None:
        # A map projection is in metres or feet, so lengths on its scale are too.
        if unit in ("km", "mi") and _is_within(self._compute_detour("m"), _PLAUSIBLE_DETOUR):
            self._raise_unit_error(
                f"the lengths would be read in {unit}, but they equal the distances between the "
                "nodes' projected coordinates, which are in metres or feet",
                'length_unit="ft" or length_unit="m"',
            )

    def _read_speeds(self) -> Quantity | None:
        links, table = self.links, self.links.table
        unit = links.options.speed_unit or links.config_speed_unit
        speeds = pop_quantity(table, [headers.VDF_SPEED, headers.SPEED], units.SPEED, unit)
        if not speeds and links.convention.has_osm_tags and (tags := table.pop_column("maxspeed")):
            limits = map(_parse_speed_limit, tags.parse_texts())
            speeds = Quantity(np.fromiter(limits, float), "kph", tags)
        if links.options.default_speed is None:
            return speeds
        speeds = speeds or Quantity(
            np.full(table.row_count, np.nan), unit, links.get_empty("speed")
        )
        defaults = links.get_defaults("default_speed", np.isnan(speeds.values))
        if unit and speeds.unit:
            defaults *= units.SPEED.sizes[unit] / units.SPEED.sizes[speeds.unit]
        return speeds._replace(values=np.where(np.isnan(speeds.values), defaults, speeds.values))

    def _compute_times(self, lengths: Quantity, speeds: Quantity, rows: Bools) -> Floats:
        lengths.column.reject_rows(rows & ~np.isfinite(lengths.values), "give it, or the time")
        is_moving = rows & (lengths.values > 0)
        fix = "give a positive speed or the link's time, or set default_speed for empty ones"
        speeds.column.reject_rows(is_moving & ~(speeds.values > 0), fix)
        minutes = np.zeros(len(rows))
        minutes[is_moving] = 60 * lengths.values[is_moving] / speeds.values[is_moving]
        minutes *= self._get_unit_ratio(speeds.unit)
        self._check_minutes(minutes[is_moving])
        return minutes[rows] * (60 / units.TIME.sizes[self.time_unit or "min"])

    def _get_unit_ratio(self, speed_unit: str | None) -> float:
        """Return the hours that one unit of length takes at one unit of speed."""
        table, unit = self.links.table, self.length_unit
        self._check_length_unit(unit or ("mi" if speed_unit == "mph" else "km"))
        if unit is None:
            table.add_note("no length_unit is given, so lengths are taken to match the speeds")
            return 1.0
        if speed_unit is None:
            speed_unit = units.SPEED_UNITS[unit]
            table.add_note(f"lengths are in {unit}, so speeds are taken to be in {speed_unit}")
        return units.LENGTH.sizes[unit] / units.SPEED.sizes[speed_unit]

    def _check_minutes(self, minutes: Floats) -> None:
        """Check computed times, unless the user or the coordinates confirm the length unit."""
        is_confirmed = self.links.options.length_unit or self._find_length_unit()
        if not self._is_checked or is_confirmed or not len(minutes):
            return
        limit = _MAX_SKETCH_MINUTES if len(minutes) < _SKETCH_LINK_COUNT else _MAX_MINUTES
        if not _is_within(median := float(np.median(minutes)), (_MIN_MINUTES, limit)):
            self._raise_unit_error(
                f"length / speed makes the median link take {median:,.4g} minutes",
                'length_unit ("m", "km", "mi" or "ft") and speed_unit',
            )

    def _check_time_unit(self, times: Quantity) -> None:
        distances = self.distances
        if not (self._is_checked and self.time_unit and distances and distances.is_geographic):
            return
        is_usable = (times.values > 0) & np.isfinite(times.values) & (distances.values > 0)
        if not is_usable.any():
            return
        hours = times.values[is_usable] * (units.TIME.sizes[self.time_unit] / 3600)
        speed = float(np.median(distances.values[is_usable] / 1000 / hours))
        if not _is_within(speed, _PLAUSIBLE_SPEED):
            self._raise_unit_error(
                f"with {times.column.header} in {self.time_unit}, the median link's speed between "
                f"its nodes' coordinates is {speed:,.3g} km/h",
                'time_unit ("s", "min" or "h")',
            )

    def _raise_unit_error(self, evidence: str, options: str) -> NoReturn:
        raise InputError(
            f"{self.links.table.name}: {evidence}; set {options}, or set check_units=false if the "
            "values are right"
        )


def _is_within(value: float, bounds: tuple[float, float]) -> bool:
    return bounds[0] <= value <= bounds[1]


def _parse_speed_limit(text: str) -> float:
    """Return the mean, in km/h, of OpenStreetMap limits such as "50" or "['25 mph', '30 mph']"."""
    matches = re.findall(r"(?<![\w:.])(\d+(?:\.\d+)?) ?(mph)?", text)
    limits = [float(number) * (1.609344 if is_mph else 1) for number, is_mph in matches]
    return sum(limits) / len(limits) if limits else np.nan

"""Units of length, speed and time, and columns whose header may name one."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.roads.readers.table import Column, InputTable


class Dimension(NamedTuple):
    """The size of each unit, and the unit that each spelling stands for."""

    sizes: dict[str, float]
    aliases: dict[str, str]

    @classmethod
    def from_units(cls, *units: tuple[float, str]) -> Dimension:
        """Each unit is its size and its spellings, of which the first is its name."""
        sizes = {names.split()[0]: size for size, names in units}
        return cls(sizes, {n: names.split()[0] for _, names in units for n in names.split()})

    def parse_unit(self, text: str) -> str | None:
        key = re.sub(r"[\W_]", "", text.lower())
        return self.aliases.get(key)

    def parse_header_unit(self, header: str) -> str | None:
        """Return the unit in a header such as "length (km)" or "speed_kph"."""
        match = re.search(r"[(\[](.*)[)\]]", header) or re.search(r"[\W_]([^\W_]+)$", header)
        return self.parse_unit(match[1]) if match else None


#: In metres.
LENGTH = Dimension.from_units(
    (1.0, "m meter meters metre metres"),
    (1000.0, "km kilometer kilometers kilometre kilometres"),
    (1609.344, "mi mile miles"),
    (0.3048, "ft foot feet"),
)
#: In metres an hour.
SPEED = Dimension.from_units(
    (1000.0, "kph kmh kmph kmhr"), (1609.344, "mph mih milesperhour"), (3600.0, "m/s ms mps")
)
#: In seconds.
TIME = Dimension.from_units(
    (1.0, "s sec secs second seconds"),
    (60.0, "min mins minute minutes"),
    (3600.0, "h hr hour hours"),
)
#: The speed unit that goes with a length unit when the input names only one of them.
SPEED_UNITS = {"m": "kph", "km": "kph", "mi": "mph", "ft": "mph"}

_NO_DIMENSION = Dimension({}, {})


class Quantity(NamedTuple):
    """One value per row, NaN if missing. `column` is the first column that supplied values."""

    values: Floats
    unit: str | None
    column: Column


def pop_quantity(
    table: InputTable,
    name_groups: Iterable[Sequence[str]],
    dimension: Dimension = _NO_DIMENSION,
    default_unit: str | None = None,
) -> Quantity | None:
    """Remove a column for each group of synonyms, and give each row the first value that it has.

    A name may be followed by a unit. `default_unit` applies to a header that names none.
    """
    groups = list(name_groups)
    groups += [
        (f"{name}_{alias}", f"{name}_in_{alias}")
        for group in groups
        for name in group
        for alias in dimension.aliases
    ]
    result = None
    for column in (table.pop_column(*group) for group in groups if table.has_column(*group)):
        assert column is not None
        values = column.parse_nonnegative(empty=np.nan, allow_infinite=True)
        unit = dimension.parse_header_unit(column.header) or default_unit
        if result is None or np.isnan(result.values).all():
            result = Quantity(values, unit, column)
        elif (unit is None) == (result.unit is None):
            if unit and result.unit:
                values = values * (dimension.sizes[unit] / dimension.sizes[result.unit])
            merged = np.where(np.isnan(result.values), values, result.values)
            result = result._replace(values=merged)
    return result

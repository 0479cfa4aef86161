"""Tolls, and the factors that convert tolls and lengths to time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from omo_agents._support.arrays import Floats, as_positive
from omo_agents._support.errors import InputError
from omo_agents.roads.readers import headers
from omo_agents.roads.readers.link_columns import LinkColumns
from omo_agents.roads.readers.table import InputTable, format_list


@dataclass(frozen=True)
class Factors:
    """The time that one unit of toll and of length is worth. None means not given."""

    toll: float | None = None
    distance: float | None = None

    def __post_init__(self) -> None:
        for name, factor in (("toll_factor", self.toll), ("distance_factor", self.distance)):
            if factor is not None:
                as_positive(name, factor, allow_zero=True)

    @classmethod
    def from_tags(cls, table: InputTable) -> Factors:
        return cls(table.tags.get("toll_factor"), table.tags.get("distance_factor"))

    def with_defaults(self, defaults: Factors) -> Factors:
        return Factors(
            defaults.toll if self.toll is None else self.toll,
            defaults.distance if self.distance is None else self.distance,
        )


def raise_missing_amounts(table: InputTable, column: str, factor: str) -> NoReturn:
    raise InputError(
        f"{table.name} has no {column} column for {factor} to weigh; set {factor} to 0 or add one "
        f"(its columns are {format_list(table.headers)})"
    )


def read_general_tolls(links: LinkColumns, is_required: bool) -> Floats | None:
    """Return the tolls that all traffic pays. Unless `is_required`, invalid ones give None."""
    groups = [*links.get_vdf_names("toll"), headers.TOLL, headers.FIXED_COST]
    tolls = _merge_columns(links, groups, is_required)
    return None if tolls is None else np.nan_to_num(tolls)


def read_own_tolls(
    links: LinkColumns, names: Iterable[str], general: Floats | None, is_required: bool
) -> Floats | None:
    """Return the tolls of a column such as toll_truck, or `general` where it has none."""
    groups = [g for name in names for g in (*links.get_vdf_names(f"toll{name}"), [f"toll_{name}"])]
    if (tolls := _merge_columns(links, groups, is_required)) is None:
        return general
    return np.where(np.isnan(tolls), 0.0 if general is None else general, tolls)


def _merge_columns(
    links: LinkColumns, name_groups: Iterable[Sequence[str]], is_required: bool
) -> Floats | None:
    """Return each link's first value. The columns stay in the table for the other classes."""
    tolls = None
    for column in filter(None, (links.table.get_column(*group) for group in name_groups)):
        links.used_headers.append(column.header)
        try:
            values = column.parse_numbers()
            column.reject_rows(np.isinf(values), "give a finite number")
        except InputError:
            if is_required:
                raise
            links.table.add_note(f"{column.header} is not kept, as it does not hold numbers")
        else:
            tolls = values if tolls is None else np.where(np.isnan(tolls), values, tolls)
    return tolls

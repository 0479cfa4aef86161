"""The options that every network reader takes."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from omo_agents._support.validation import StrictModel, validate_table

type Positive = Annotated[float, Field(gt=0)]
type DemandFilter = dict[str, str | int | list[str | int]]


class ReadOptions(StrictModel):
    """Keyword arguments of the readers, and keys of a `[network]` table. None means not given.

    docs/road-files.md describes each option.
    """

    format: str | None = None
    ignore: list[str] | str | None = None

    length_unit: Literal["m", "km", "mi", "ft"] | None = None
    speed_unit: Literal["kph", "mph", "m/s"] | None = None
    time_unit: Literal["s", "min", "h"] | None = None
    check_units: bool | None = None
    default_speed: Positive | dict[str, Positive] | None = None
    default_capacity: Positive | dict[str, Positive] | None = None
    add_reverse_links: bool | None = None
    uses: list[str] | str | None = None

    period: str | int | None = None
    period_hours: Positive | None = None
    demand_ids: Literal["node", "zone"] | None = None
    demand_column: str | None = None
    demand_filter: DemandFilter | None = None
    demand_scale: Positive | None = None
    skip_unreachable: bool | None = None
    close_centroids: bool | None = None
    first_through_node: int | None = None
    omx_matrix: str | None = None
    omx_lookup: str | None = None

    unlisted_turns: Literal["allow", "ban"] | None = None
    allow_u_turns: bool | None = None
    ignore_junctions: bool | None = None
    junction_period_hours: Positive | None = None
    give_way_capacity: Positive | None = None

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Validate a Python caller's keyword arguments, which may be tuples or NumPy values."""
        table = {name: _to_builtin(value) for name, value in arguments.items()}
        return validate_table(cls, table, "network options")

    @property
    def ignored_names(self) -> list[str]:
        """The lower-case names of the columns and files to ignore."""
        return [name.lower() for name in as_list(self.ignore)]

    def with_defaults(self, **defaults: Any) -> Self:
        """Return these options, with `defaults` in place of those that were not given."""
        missing = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return self.model_copy(update=missing)


def as_list(value: Any) -> list[Any]:
    """Return an option that takes one value or several as a list."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple | set) else [value]


def _to_builtin(value: Any) -> Any:
    if isinstance(value, tuple | set):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else value

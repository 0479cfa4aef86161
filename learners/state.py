"""A learner's state, and the declaration of each field's axis."""

from enum import Enum, auto
from types import SimpleNamespace

from omo_agents._support.arrays import Floats


class State(SimpleNamespace):
    """All of a learner's mutable data, as keyword fields that hold numbers and arrays.

    Args:
        mapping_or_iterable: Optional (name, value) pairs, as for `SimpleNamespace`.
        kwargs: The fields.

    Attributes:
        x: The strategy that the learner queries or plays next.
    """

    x: Floats


class FieldKind(Enum):
    """The last axis of a state field, and how the shards of one player's set combine it.

    Args:
        values: The value of the member to look up, as for any `Enum`.

    Attributes:
        POINT: A point of the set. Shards add up, and a new coordinate starts at 0.
        COORDINATE: One entry for each coordinate, equal on all shards.
        PLAYER: One entry for each player, equal on all shards.
        PLAYER_SUM: One entry for each player. Shards add up.
    """

    POINT = auto()
    COORDINATE = auto()
    PLAYER = auto()
    PLAYER_SUM = auto()

    @property
    def is_by_coordinate(self) -> bool:
        """Whether the last axis runs over coordinates, as opposed to players."""
        return self in (FieldKind.POINT, FieldKind.COORDINATE)

    @property
    def is_additive(self) -> bool:
        """Whether the player's value is the sum of its shards' values."""
        return self in (FieldKind.POINT, FieldKind.PLAYER_SUM)


def declare_fields(
    point: str = "", coordinate: str = "", player: str = "", player_sum: str = ""
) -> dict[str, FieldKind]:
    """Build a learner's `state_fields` from the space-separated field names of each kind."""
    names_by_kind = zip(FieldKind, (point, coordinate, player, player_sum), strict=True)
    return {name: kind for kind, names in names_by_kind for name in names.split()}

"""Which vehicles may use each link or turn."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from omo_agents._support.arrays import Bools
from omo_agents.roads.readers import headers
from omo_agents.roads.readers.conventions import CAR_USES, NON_CAR_USES, NON_ROAD_TYPES
from omo_agents.roads.readers.table import InputTable

type UseGroups = Mapping[str, frozenset[str]]

#: A `modes` cell that spells one of these is a name, and no list of one-letter codes.
_WORDS = {name for name in CAR_USES | NON_CAR_USES | {"all"} if len(name) > 2}


def split_uses(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"[\w+]+", text.lower()))


def expand_car_uses(uses: Iterable[str]) -> frozenset[str]:
    """Return `uses` in lower case, with every name for cars if one of them is such a name."""
    names = frozenset(use.lower() for use in uses)
    return names | CAR_USES if names & CAR_USES else names


class PermittedUses:
    """The uses that each row of a table permits. A row that names none permits all."""

    def __init__(
        self,
        table: InputTable,
        groups: UseGroups,
        has_mode_letters: bool,
        other_names: Sequence[Sequence[str]] = (),
    ) -> None:
        self._groups = groups
        self._columns = list(
            filter(None, (table.pop_column(*names) for names in (*other_names, headers.USES)))
        )
        texts = [column.parse_texts() for column in self._columns]
        self._has_letters = has_mode_letters and [c.header for c in self._columns] == ["modes"]
        if self._has_letters:
            cells = zip(self._columns[0].cells.tolist(), texts[0], strict=True)
            texts[0] = [
                _split_mode_letters(cell) if text.isalpha() and text not in _WORDS else text
                for cell, text in cells
            ]
        texts += _read_restrictions(table)
        rows = (next(filter(None, row), "") for row in zip(*texts, strict=True))
        indices: dict[str, int] = {}
        codes = [indices.setdefault(text, len(indices)) for text in rows]
        self._codes = np.array(codes) if texts else np.zeros(table.row_count, np.int64)
        self._distinct = [self._expand_groups(split_uses(text)) for text in indices or [""]]
        self.names = frozenset().union(*self._distinct)

    def get_mask(self, uses: Sequence[str]) -> Bools:
        """Return the rows that permit one of `uses`, or that permit cars if `uses` is empty."""
        if self._has_letters:
            uses = [_split_mode_letters(use) if len(use) == 1 else use for use in uses]
        accepted = expand_car_uses(uses or ["car"]) | {"all"}
        is_permitted = np.array([not names or bool(names & accepted) for names in self._distinct])
        if not uses and self._columns and not self._has_letters:
            known = NON_CAR_USES | self._groups.keys()
            is_unknown = np.array([bool(names - known) for names in self._distinct])
            self._columns[-1].reject_rows(
                (is_unknown & ~is_permitted)[self._codes],
                "it is unclear whether that includes cars, so list the names that do, as in "
                'uses=["auto"]',
            )
        mask: Bools = is_permitted[self._codes]
        return mask

    def _expand_groups(self, names: frozenset[str]) -> frozenset[str]:
        expanded = names.union(*(self._groups.get(name, ()) for name in names))
        return names if expanded == names else self._expand_groups(expanded)


def _split_mode_letters(text: str) -> str:
    """AequilibraE's mode letters are case-sensitive, unlike other names of uses."""
    return " ".join(f"capital_{letter}" if letter.isupper() else letter for letter in text)


def _read_restrictions(table: InputTable) -> list[list[str]]:
    """Return, as uses, the link types and OpenStreetMap access tags that exclude cars."""
    restrictions = []
    for names, excluded in (
        (headers.LINK_TYPE, NON_ROAD_TYPES),
        (headers.ACCESS, {"no", "private"}),
    ):
        for column in filter(None, map(table.get_column, names)):
            texts = column.parse_texts()
            matches = {text: " ".join(split_uses(text) & excluded) for text in set(texts)}
            restrictions.append([matches[text] for text in texts])
    return restrictions

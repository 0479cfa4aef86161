"""Turn penalties and bans from GMNS's movement.csv, AequilibraE's restrictions or a plain table."""

import re
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

import numpy as np

from omo_agents._support.arrays import Bools, Floats, Ints
from omo_agents._support.errors import InputError
from omo_agents.roads.classes import TrafficClass
from omo_agents.roads.labels import LinkIndex
from omo_agents.roads.network import Network
from omo_agents.roads.readers import headers, units
from omo_agents.roads.readers.csv_files import raise_missing_header, read_table
from omo_agents.roads.readers.link_columns import select_period_rows
from omo_agents.roads.readers.nodes import parse_integer_id
from omo_agents.roads.readers.options import ReadOptions
from omo_agents.roads.readers.table import Column, InputTable
from omo_agents.roads.readers.uses import PermittedUses, UseGroups
from omo_agents.roads.turns import expand_turns, list_turns

_BAN_WORDS = ("ban", "banned", "prohibited", "no")
_BAN_LIST = re.compile(r"(?i)(?:^|[^a-z]|turn)ban(?:s|ned)?(?![a-z])|banned|restrict|prohibit")
_SIGNATURES = (
    *headers.TURN_LINKS,
    *((*ends, via) for ends in headers.LINK_ENDS for via in headers.TURN_NODE),
)


def read_turn_table(path: Path) -> InputTable:
    example = "from_node,via_node,to_node,penalty or from_link,to_link,penalty"
    fix = f', or set ignore=["{path.name}"]'
    return read_table(path, _SIGNATURES) or raise_missing_header(path, example, fix)


class TurnTable:
    """The turns of a table. `class_uses` maps each class, or None, to its uses on links."""

    def __init__(
        self,
        table: InputTable,
        options: ReadOptions,
        time_unit: str | None,
        groups: UseGroups,
        class_uses: Mapping[TrafficClass | None, Sequence[str]],
    ) -> None:
        table.drop_columns(options.ignored_names)
        table = select_period_rows(table, options.period)
        self._table, self._options = table, options
        # A GMNS table lists every permitted movement, and others list only the exceptions.
        is_gmns = table.has_column("ib_link_id") and (
            table.has_column("mvmt_id") or "movement" in Path(table.name).stem.lower()
        )
        is_complete = table.has_column("type", "mvmt_txt_id", "mvmt_code")
        self.unlisted = options.unlisted_turns or (
            "allow" if not is_gmns else "ban" if is_complete else None
        )
        self._read_keys()
        self._penalties = _read_penalties(table, is_gmns, time_unit)
        permitted = PermittedUses(table, groups, True, [headers.CLASS])
        masks = []
        for spec, uses in class_uses.items():
            is_named = spec and not spec.uses and spec.name.lower() in permitted.names
            masks.append(permitted.get_mask([spec.name] if spec and is_named else uses))
        self._applies = np.array(masks)
        self._is_gmns = is_gmns
        table.drop_columns(["mvmt_id", "type", "restriction_id"])
        table.note_unused_columns()

    def apply_turns(self, network: Network, dropped_links: set[Hashable]) -> Network:
        """Expand `network`. Rows may name `dropped_links`, which no class may use."""
        in_link, out_link, rows = self._find_turns(network, dropped_links)
        applies, link_count = self._applies[:, rows], len(network.tail)
        turn_in, turn_out = list_turns(network, np.unique(in_link))
        turns = np.searchsorted(turn_in * link_count + turn_out, in_link * link_count + out_link)
        times = np.full((len(applies), len(turn_in)), np.nan)
        for class_times, mask in zip(times, applies, strict=True):
            # GMNS may list a movement once per lane group. Elsewhere the strictest row applies.
            combine = np.fmin if self._is_gmns else np.fmax
            combine.at(class_times, turns[mask], self._penalties[rows[mask]])
            is_unlisted = np.isnan(class_times) & np.isin(turn_in, in_link[mask])
            if self.unlisted is None:
                self._reject_unlisted_turns(network, turn_in[is_unlisted], turn_out[is_unlisted])
            elif self.unlisted == "ban":
                class_times[is_unlisted] = np.inf
            if self._is_gmns:
                class_times[turns[~mask & np.isnan(class_times[turns])]] = np.inf
        is_stated = ~np.isnan(times).all(axis=0)
        times = np.where(np.isnan(times), 0, times)[:, is_stated]
        allow_u_turns = self._options.allow_u_turns is not False
        return expand_turns(network, turn_in[is_stated], turn_out[is_stated], times, allow_u_turns)

    def _read_keys(self) -> None:
        table = self._table
        link_columns = table.pop_column_pair(headers.TURN_LINKS)
        ends = link_columns or table.pop_column_pair(headers.LINK_ENDS)
        assert ends is not None
        via = table.pop_column(*headers.TURN_NODE)
        self._columns, self._via = ends, via and _parse_ids(via)
        self._keys: list[list[Hashable]] = [_parse_ids(column) for column in ends]
        if self._via and not link_columns:
            self._keys = [
                list(zip(self._keys[0], self._via, strict=True)),
                list(zip(self._via, self._keys[1], strict=True)),
            ]

    def _find_turns(self, network: Network, dropped_links: set[Hashable]) -> Ints:
        """Return the incoming link, outgoing link and table row of every listed turn."""
        index, turns = LinkIndex(network), []
        if network.link_ids is None and not isinstance(self._keys[0][0], tuple):
            self._columns[0].raise_cell_error(0, "the link table has no link_id column, so add one")
        for row, keys in enumerate(zip(*self._keys, strict=True)):
            matches = index.find_turns(*keys)
            if len(matches) > 1 and self._via:  # Two-way links meet at both ends.
                nodes = (parse_integer_id(network.nodes.item(network.head[m[0]])) for m in matches)
                matches = [m for m, n in zip(matches, nodes, strict=True) if n == self._via[row]]
            if not matches and dropped_links.isdisjoint(keys):
                column = self._columns[bool(index.find_links(keys[0]))]
                column.raise_cell_error(row, "the links have no such turn, so correct or remove it")
            turns += [(*match, row) for match in matches]
        return np.array(turns, np.int64).reshape(-1, 3).T

    def _reject_unlisted_turns(self, network: Network, turn_in: Ints, turn_out: Ints) -> None:
        is_unclear: Bools = network.tail[turn_in] != network.head[turn_out]
        if is_unclear.any():
            turn = is_unclear.argmax()
            raise InputError(
                f"{self._table.name} has no type column, so it may list only some movements; it "
                f"omits the turn from {network.format_link(turn_in[turn])} to "
                f'{network.format_link(turn_out[turn])}, so set unlisted_turns="allow" or "ban"'
            )


def _parse_ids(column: Column) -> list[Hashable]:
    labels, codes = column.factorize_ids()
    labels = list(map(parse_integer_id, labels))
    return [labels[code] for code in codes.tolist()]


def _read_penalties(table: InputTable, is_gmns: bool, time_unit: str | None) -> Floats:
    """Return each row's penalty in `time_unit`. Infinity is a ban."""
    # In a list of restrictions, such as AequilibraE's, a row without a penalty is a ban.
    is_restriction_list = table.has_column("modes") or _BAN_LIST.search(Path(table.name).stem)
    for kind in filter(None, map(table.get_column, ("restriction", "restriction_type", "type"))):
        kind.reject_rows(
            np.strings.startswith(kind.parse_texts(), "only"),
            "a mandatory turn is not read, so list the other turns from its link as bans",
        )
    flag = table.pop_column(*headers.TURN_BAN)
    is_banned = flag.parse_booleans(empty=False) if flag else np.zeros(table.row_count, np.bool_)
    if column := table.pop_column(*headers.TURN_PENALTY):
        is_word = np.isin(column.parse_texts(), _BAN_WORDS)
        table.columns.append(column.override_cells(is_word, np.full_like(column.cells, "inf")))
    penalties = units.pop_quantity(
        table, [headers.TURN_PENALTY], units.TIME, "s" if is_gmns else None
    )
    times = penalties.values if penalties else np.full(table.row_count, np.nan)
    if penalties and penalties.unit and (np.isfinite(times) & (times > 0)).any():
        if time_unit is None:
            raise InputError(
                f"{table.name} has penalties in {penalties.unit}, but the unit of the links' times "
                'is unknown; set time_unit ("s", "min" or "h")'
            )
        times = times * units.TIME.sizes[penalties.unit] / units.TIME.sizes[time_unit]
    if not (is_gmns or flag or is_restriction_list):
        fix = f', or set ignore=["{Path(table.name).name}"]'
        penalties = penalties or table.raise_missing_column("penalty or banned column", fix)
        penalties.column.reject_rows(np.isnan(times), "write a time, or inf to ban the turn")
    times = np.where(np.isnan(times), 0 if is_gmns or flag else np.inf, times)
    return np.where(is_banned, np.inf, times)

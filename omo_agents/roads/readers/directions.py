"""From rows that may stand for two-way or reversed roads to one row per directed link."""

import re
from dataclasses import replace

import numpy as np

from omo_agents._support.arrays import Bools, Ints
from omo_agents.roads.readers import headers
from omo_agents.roads.readers.link_columns import LinkColumns
from omo_agents.roads.readers.nodes import parse_integer_id
from omo_agents.roads.readers.table import Column, InputTable

#: The column that `expand_directions` adds: whether a link runs against its row's geometry.
IS_REVERSED = "is geometry reversed"

_FORWARD, _TWO_WAY, _BACKWARD = 1, 0, -1
_TWO_WAY_WORDS = ("2", "both", "two-way", "two way", "two_way", "twoway", "bidirectional")
_DIRECTIONAL_HEADER = re.compile(r"(?i)(ab|ba)[_ ](.+)|(.+)[_ ](ab|ba)(\s*[(\[].*)?")


def pop_link_ends(table: InputTable) -> tuple[Column, Column]:
    ends = table.pop_column_pair(headers.LINK_ENDS)
    return ends or table.raise_missing_column("from and to columns")


def expand_directions(links: LinkColumns) -> InputTable:
    """Return a row per directed link. Reverse links go last, so the others keep their indices."""
    table, count = links.table, links.table.row_count
    ends = pop_link_ends(table)
    direction = _read_directions(links, ends)
    table.columns[:0] = ends
    if len(two_way := np.flatnonzero(direction == _TWO_WAY)):
        table.add_note(f"two-way links, whose reverses follow the last link: {len(two_way):,}")
        table = table.select_rows(np.concatenate((np.arange(count), two_way)))
    is_reversed = np.append(direction == _BACKWARD, np.ones(len(two_way), np.bool_))
    if is_reversed.any():
        tails, heads = table.columns[:2]
        table.columns[0] = tails.override_cells(is_reversed, heads.cells)
        table.columns[1] = heads.override_cells(is_reversed, tails.cells)
    _merge_directional_columns(table, is_reversed)
    if flag := table.pop_column("dir_flag"):
        is_reversed = is_reversed ^ (_parse_codes(flag) == _BACKWARD)
    table.add_column(IS_REVERSED, is_reversed)
    return table


def _read_directions(links: LinkColumns, ends: tuple[Column, Column]) -> Ints:
    table, convention = links.table, links.convention
    direction = np.full(table.row_count, _FORWARD)
    backward_columns = [c for c in table.columns if _split_header(c.header)[1] == "ba"]
    is_stated = np.zeros(table.row_count, np.bool_)
    if column := table.pop_column("directed"):
        direction[~column.parse_booleans(empty=True)] = _TWO_WAY
        is_stated = column.get_nonempty_mask()
    elif column := table.pop_column("two_way", "bidirectional"):
        direction[column.parse_booleans(empty=False)] = _TWO_WAY
    elif (column := table.get_column("direction", "dir")) and (
        convention.has_direction_codes or backward_columns
    ):
        direction = _parse_codes(column)
        column.reject_rows(np.abs(direction) > 1, "write 1 (forward), 0 (two-way) or -1 (reversed)")
        table.drop_columns([column.header])
    elif column := table.get_column("oneway", "is_oneway"):
        links.used_headers.append(column.header)
        return _read_oneway(links, column, ends)
    elif backward_columns:
        has_reverse = np.any([column.get_nonempty_mask() for column in backward_columns], axis=0)
        direction[has_reverse] = _TWO_WAY
    elif (column := table.get_column("direction", "dir")) and (abs(_parse_codes(column)) < 2).all():
        column.reject_rows(
            _parse_codes(column) != _FORWARD,
            'set format="aequilibrae" if 0 means two-way and -1 reversed, or set '
            f'ignore=["{column.header}"] if every row is one directed link',
        )
    elif column := table.get_column("direction", "dir"):
        column.reject_rows(
            np.isin(column.parse_texts(), _TWO_WAY_WORDS),
            "rename the column to two_way and write true or false, or set "
            f'ignore=["{column.header}"] if every row is one directed link',
        )
    # In GMNS, a dir_flag of 0 means either an undirected link or one without geometry.
    if (column := table.get_column("dir_flag")) and not is_stated.all():
        is_unclear = ~is_stated & (_parse_codes(column) == 0) & (direction == _FORWARD)
        if _needs_reverse_links(links, column, is_unclear, ends, default=None):
            direction[is_unclear] = _TWO_WAY
    return direction


def _read_oneway(links: LinkColumns, column: Column, ends: tuple[Column, Column]) -> Ints:
    is_backward = np.isin(column.parse_texts(), ("-1", "-1.0", "reverse"))
    flags = column.override_cells(is_backward, np.ones(len(is_backward), np.bool_))
    is_two_way = ~flags.parse_booleans(empty=False)
    direction = np.where(is_backward, _BACKWARD, _FORWARD)
    if _needs_reverse_links(links, column, is_two_way, ends, default=True):
        direction[is_two_way] = _TWO_WAY
    return direction


def _needs_reverse_links(
    links: LinkColumns,
    column: Column,
    is_two_way: Bools,
    ends: tuple[Column, Column],
    default: bool | None,
) -> bool:
    """Decide whether two-way rows need a reverse link. `default` applies if none has one."""
    if links.options.add_reverse_links is not None:
        return links.options.add_reverse_links
    if links.convention.has_reverse_rows or not is_two_way.any():
        return False
    tails, heads = (map(parse_integer_id, end.cells[is_two_way].tolist()) for end in ends)
    pairs = list(zip(tails, heads, strict=True))
    listed = set(pairs)
    is_paired = np.zeros(len(is_two_way), np.bool_)
    is_paired[is_two_way] = [(head, tail) in listed for tail, head in pairs]
    is_single = is_two_way & ~is_paired
    if is_single.any() and (default is None or any(a != b and (b, a) in listed for a, b in pairs)):
        column.reject_rows(
            is_single,
            "it is unclear whether this row stands for both directions, so set "
            "add_reverse_links=true if such rows do, or add_reverse_links=false",
        )
    return bool(is_single.any())


def _parse_codes(column: Column) -> Ints:
    """Return 1, 0 or -1 for each row, with 1 for an empty cell and 2 for anything else."""
    codes = {"": 1, "1": 1, "1.0": 1, "0": 0, "0.0": 0, "-1": -1, "-1.0": -1}
    return np.array([codes.get(text, 2) for text in column.parse_texts()])


def _split_header(header: str) -> tuple[str, str | None]:
    """Split "capacity_ab" or "AB_capacity" into ("capacity", "ab")."""
    if match := _DIRECTIONAL_HEADER.fullmatch(header):
        return match[2] or match[3] + (match[5] or ""), (match[1] or match[4]).lower()
    return header, None


def _merge_directional_columns(table: InputTable, is_reversed: Bools) -> None:
    """Replace each pair such as capacity_ab and capacity_ba by one column, capacity."""
    for column in list(table.columns):
        name, suffix = _split_header(column.header)
        if suffix:
            table.drop_columns([column.header])
            empty = np.full(table.row_count, "" if column.number_format else np.nan)
            if column.number_format:
                empty = empty.astype(column.cells.dtype)
            merged = table.pop_column(name) or replace(column, header=name, cells=empty)
            applies = (is_reversed == (suffix == "ba")) & column.get_nonempty_mask()
            table.columns.append(merged.override_cells(applies, column.cells))

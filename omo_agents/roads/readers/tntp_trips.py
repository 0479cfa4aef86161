"""TNTP trips files. A compiled scanner reads them, because they have up to ten million entries."""

import re
from decimal import Decimal
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from omo_agents._support.arrays import Floats, Ints
from omo_agents._support.errors import InputError
from omo_agents.jit import kernel
from omo_agents.roads.readers.table import InputTable
from omo_agents.roads.readers.text_files import decode_text
from omo_agents.roads.readers.tntp import NUMBER, TntpFile

type Bytes = NDArray[np.uint8]

_TAB, _NEWLINE, _SPACE, _PLUS, _COMMA, _MINUS, _POINT, _ZERO, _NINE = b"\t\n +,-.09"
_CARRIAGE_RETURN, _COLON, _SEMICOLON, _TILDE, _LOWER_E = b"\r:;~e"
_LOWER_CASE_BIT = 32
_ORIGIN = tuple(b"origin")
_MAX_ID_DIGITS = 15
# A mantissa and a power of ten within these limits are exact, so their quotient rounds correctly.
_MAX_MANTISSA = 2**53
_POWERS_OF_TEN = tuple(float(10**exponent) for exponent in range(23))


def read_trips(path: Path) -> InputTable:
    """Return the nonzero entries of a trips file."""
    file = TntpFile.from_path(path)
    data = file.data
    buffer = np.frombuffer(data, np.uint8)
    capacity = sum(np.count_nonzero(buffer == mark) for mark in (_COLON, _COMMA) if mark in data)
    origin, destination, lines = np.empty((3, capacity), np.int64)
    trips, text_offsets = np.empty(capacity), np.empty(capacity, np.int64)
    count, offset = _scan_entries(
        buffer, origin, destination, trips, lines, text_offsets,
        file.body_offset, file.get_line_number(file.body_offset),
    )  # fmt: skip
    if offset < len(data):
        _raise_syntax_error(file, offset)
    number = re.compile(NUMBER.encode())
    for row in np.flatnonzero(np.isnan(trips[:count])).tolist():
        trips[row] = float(next(number.finditer(data, text_offsets[row]))[0])
    cells = {"origin": origin[:count], "destination": destination[:count], "demand": trips[:count]}
    table = InputTable.from_columns(str(path), cells.items(), lambda row: f"line {lines[row]}")
    table.tags = file.parse_default_tags()
    _check_total(file, table, table.columns[2].parse_nonnegative())
    return table


def _raise_syntax_error(file: TntpFile, offset: int) -> None:
    rest = decode_text(file.path, file.data)[len(file.data[:offset].decode()) :]
    entry = rest[:200].partition("\n")[0].partition(";")[0]
    raise InputError(
        f"{file.path}, line {file.get_line_number(offset)}: expected 'Origin 1' followed by "
        f"entries such as '2 : 10.5;', found {entry!r:.40}; "
        + ("correct it" if ";" in rest else "the file seems truncated, so get a complete copy")
    )


def _check_total(file: TntpFile, table: InputTable, trips: Floats) -> None:
    """The declared total is the only evidence of a file that was truncated at a line end."""
    declared, total = file.parse_number_tag("TOTAL OD FLOW"), trips.sum()
    if declared is None or not np.isclose(total, declared, rtol=1e-12, atol=0):
        file.check_last_semicolon()
    if declared is None:
        table.add_note("it has no <TOTAL OD FLOW>, so it was not checked for missing trips")
        return
    written = Decimal(file.get_tag("TOTAL OD FLOW"))
    # Totals are rounded as written, and often to six digits and then padded with zeros.
    last_digit = max(min(int(written.as_tuple().exponent), 0), written.adjusted() - 5)
    evidence = f"its trips sum to {total:.10g} and <TOTAL OD FLOW> is {declared:.10g}"
    rounding = 0.501 * 10.0**last_digit
    if total < declared - rounding:
        raise file.create_truncation_error(evidence, ", or correct or remove the tag")
    if total > declared + rounding:
        _reject_repeated_pairs(table, evidence)
    if not np.isclose(total, declared, rtol=1e-9, atol=0):
        table.add_note(f"{evidence}; the entries are used")


def _reject_repeated_pairs(table: InputTable, evidence: str) -> None:
    origin, destination = (column.cells for column in table.columns[:2])
    order = np.lexsort((destination, origin))
    repeats = order[1:][(np.diff(origin[order]) == 0) & (np.diff(destination[order]) == 0)]
    if len(repeats):
        row = repeats.min()
        raise InputError(
            f"{table.format_location(row)}: the trips from {origin[row]} to {destination[row]} are "
            f"given twice, and {evidence}; remove the repeats, or correct the tag to add them up"
        )


@kernel(_nrt=False)
def _scan_entries(
    data: Bytes,
    origins: Ints,
    destinations: Ints,
    trips: Floats,
    lines: Ints,
    text_offsets: Ints,
    offset: int,
    line: int,
) -> tuple[int, int]:
    """Return the entry count, and the offset of the first syntax error or of the end.

    A number with too many digits gives NaN, and its offset goes to `text_offsets`.
    """
    count, origin = 0, -1
    while offset < len(data):
        byte = _get_byte(data, offset)
        if byte == _TILDE:
            while _get_byte(data, offset) != _NEWLINE:
                offset += 1
        elif _is_separator(byte):
            line += byte == _NEWLINE
            offset += 1
        elif _has_origin_keyword(data, offset):
            origin, end = _scan_id(data, _skip_blanks(data, offset + len(_ORIGIN)))
            if origin < 0:
                break
            offset = end + (_get_byte(data, end) == _COLON)
        else:
            destination, end = _scan_id(data, offset)
            mark = _get_byte(data, end)
            if origin < 0 or destination < 0 or (mark != _COLON and mark != _COMMA):
                break
            start = _skip_blanks(data, end + 1)
            value, end = _scan_number(data, start)
            if end == start or not _is_separator(_get_byte(data, end)):
                break
            if value != 0:
                origins[count], destinations[count] = origin, destination
                trips[count], lines[count] = value, line
                if np.isnan(value):
                    text_offsets[count] = start
                count += 1
            offset = end
    return count, offset


@kernel(_nrt=False, forceinline=True)
def _get_byte(data: Bytes, offset: int) -> int:
    return int(data[np.uint64(offset)]) if offset < len(data) else _NEWLINE


@kernel(_nrt=False, forceinline=True)
def _is_separator(byte: int) -> bool:
    return byte in (_SPACE, _SEMICOLON, _TILDE) or _TAB <= byte <= _CARRIAGE_RETURN


@kernel(_nrt=False, forceinline=True)
def _has_origin_keyword(data: Bytes, offset: int) -> bool:
    for index in range(len(_ORIGIN)):
        if _get_byte(data, offset + index) | _LOWER_CASE_BIT != _ORIGIN[index]:
            return False
    return True


@kernel(_nrt=False, forceinline=True)
def _skip_blanks(data: Bytes, offset: int) -> int:
    while _get_byte(data, offset) == _SPACE or _get_byte(data, offset) == _TAB:
        offset += 1
    return offset


@kernel(_nrt=False, forceinline=True)
def _scan_digits(data: Bytes, offset: int, value: int) -> tuple[int, int]:
    """Append digits to `value`, which saturates. Return it and the offset after the digits."""
    while _ZERO <= _get_byte(data, offset) <= _NINE:
        value = min(10 * value + _get_byte(data, offset) - _ZERO, _MAX_MANTISSA)
        offset += 1
    return value, offset


@kernel(_nrt=False, forceinline=True)
def _scan_id(data: Bytes, offset: int) -> tuple[int, int]:
    """Return a node id or -1, and the offset after it and any blanks."""
    value, end = _scan_digits(data, offset, 0)
    return (value if 0 < end - offset <= _MAX_ID_DIGITS else -1), _skip_blanks(data, end)


@kernel(_nrt=False, forceinline=True)
def _scan_sign(data: Bytes, offset: int) -> tuple[int, int]:
    byte = _get_byte(data, offset)
    return (-1 if byte == _MINUS else 1), offset + (byte in (_MINUS, _PLUS))


@kernel(_nrt=False, forceinline=True)
def _scan_number(data: Bytes, offset: int) -> tuple[float, int]:
    """Return a number and the offset after it, which is `offset` if there is no number."""
    sign, start = _scan_sign(data, offset)
    mantissa, end = _scan_digits(data, start, 0)
    digit_count, exponent = end - start, 0
    if _get_byte(data, end) == _POINT:
        start = end + 1
        mantissa, end = _scan_digits(data, start, mantissa)
        digit_count, exponent = digit_count + end - start, start - end
    if digit_count == 0:
        return 0.0, offset
    if _get_byte(data, end) | _LOWER_CASE_BIT == _LOWER_E:
        exponent_sign, start = _scan_sign(data, end + 1)
        power, end = _scan_digits(data, start, 0)
        if end == start:
            return 0.0, offset
        exponent += exponent_sign * power
    if mantissa == _MAX_MANTISSA or abs(exponent) >= len(_POWERS_OF_TEN):
        return (np.nan if mantissa else 0.0), end
    scale = _POWERS_OF_TEN[abs(exponent)]
    return sign * (mantissa / scale if exponent < 0 else mantissa * scale), end

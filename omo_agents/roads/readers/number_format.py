"""How a CSV file writes its numbers: 1,234.5 or 1.234,5."""

import re
from dataclasses import dataclass

_SPACES = " \u00a0\u202f'"
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class NumberFormat:
    """`decimal` is the decimal mark. Unless `is_certain`, the file shows neither mark, or both."""

    decimal: str
    is_certain: bool

    @classmethod
    def from_text(cls, text: str, delimiter: str) -> NumberFormat:
        point, comma = (_has_decimal_mark(text, delimiter, mark) for mark in ".,")
        if point != comma:
            return cls("." if point else ",", is_certain=True)
        # Semicolons are the delimiter of the countries that write 1.500 for fifteen hundred.
        return cls("" if delimiter == ";" else ".", is_certain=False)

    def parse_number(self, cell: str) -> float:
        """Return the number in `cell`, or raise a ValueError that says what to write instead."""
        if (
            _AMBIGUOUS_NUMBER.fullmatch(cell)
            and not self.is_certain
            and not (self.decimal and "." in cell)
        ):
            grouped, fraction = re.sub("[.,]", "", cell), cell.replace(",", ".")
            raise ValueError(f"that could be {grouped} or {fraction}0, so write one of those")
        last_is_comma = cell.count(",") == 1 and "." not in cell.partition(",")[2]
        mark = self.decimal if self.is_certain else "," if last_is_comma else "."
        groups = f"[{_SPACES}{',' if mark == '.' else '.'}]"
        if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({groups}\d{{3}})+([{mark}]\d*)?", cell):
            cell = re.sub(groups, "", cell)
        if mark == "," and "." in cell:
            raise ValueError("the file's other numbers have decimal commas, so use one here too")
        try:
            return float(cell.replace(mark, "."))
        except ValueError:
            raise ValueError(f"write a plain number such as 1234{mark}5") from None


def _has_decimal_mark(text: str, delimiter: str, mark: str) -> bool:
    """Return whether some field is a number in which `mark` cannot be grouping thousands."""
    is_quoted = mark == delimiter
    if mark not in text or (is_quoted and '"' not in text):
        return False
    boundary = '"' if is_quoted else f'["{re.escape(delimiter)}\n]'
    groups = _SPACES + ("," if mark == "." else ".")
    integer_part = rf"(?:\d*|\d{{1,3}}(?:[{groups.replace(delimiter, '')}]\d{{3}})+)"
    if delimiter in groups:
        integer_part = rf'(?:{integer_part}|(?<=")\d{{1,3}}(?:{delimiter}\d{{3}})+)'
    end = boundary if is_quoted else f"(?:{boundary}|$)"
    ambiguous = rf"[1-9]\d{{0,2}}[{mark}]\d{{3}} *{end}"
    number = rf"{boundary} *[-+]?(?!{ambiguous}){integer_part}[{mark}]\d+(?:[eE][-+]?\d+)? *{end}"
    return re.search(number, text) is not None

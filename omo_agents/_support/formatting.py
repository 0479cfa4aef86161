"""Formats numbers and users' text for messages and terminals."""

import re

# Everything but newlines: C0 and C1 controls, and the characters that reorder text.
_CONTROL_CHARACTERS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def format_number(value: float) -> str:
    """Return `value` with at least four significant digits, and no exponent in [1e-4, 1e12).

    >>> format_number(1042031.7), format_number(-40.13231), format_number(2.5e-9)
    ('1,042,032', '-40.13', '2.5e-09')
    """
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def escape_controls(text: object, keep_newlines: bool = False) -> str:
    """Return `text` with each control character written as its escape sequence."""
    escaped = _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], str(text))
    return escaped if keep_newlines else escaped.replace("\n", "\\n")

"""Hypothesis strategies that damage files. Set OMO_FUZZ_EXAMPLES for a longer, random search."""

import copy
import os
import re

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

QUICK = settings(
    max_examples=int(os.environ.get("OMO_FUZZ_EXAMPLES", 25)),
    derandomize="OMO_FUZZ_EXAMPLES" not in os.environ,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # Shrinking a damaged file takes minutes.
    suppress_health_check=list(HealthCheck),
)

_VALUES = [None, True, -1, 0, 1, 3, 2.5, 10**30, float("inf"), "", "x", "\0", "../a", "~nobody/a"]
_VALUES += [[], [0], [None], [[1]], {}, {"a": 1}, "a" * 5000]
_TOKENS = ["", "-1", "0", "1e999", "1e-320", "nan", "inf", "9" * 30, "x", '"', '""', "[]", "{}"]
_TOKENS += ["\0", "\n", ",", ";", "\t", "~", ":", "<", "é", "true", "1979-05-27", "0.5"]


def _list_locations(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _list_locations(value[key])


@st.composite
def mutate_json(draw, value):
    """Return a copy of a JSON value in which one entry is deleted or replaced."""
    value = copy.deepcopy(value)
    locations = list(_list_locations(value))
    container, key = draw(st.sampled_from(locations))
    action = draw(st.sampled_from(["delete", "replace", "replace", "copy"]))
    if action == "delete":
        del container[key]
    elif action == "replace":
        container[key] = draw(st.sampled_from(_VALUES))
    else:
        source, source_key = draw(st.sampled_from(locations))
        container[key] = copy.deepcopy(source[source_key])
    return value


@st.composite
def mutate_bytes(draw, content):
    """Return `content` truncated, or with a few bytes replaced."""
    index = draw(st.integers(0, len(content) - 1))
    suffix = content[index + draw(st.integers(0, 4)) :] if draw(st.integers(0, 4)) else b""
    return content[:index] + draw(st.binary(max_size=4)) + suffix


@st.composite
def mutate_text(draw, text):
    """Return the bytes of `text`, with a few tokens replaced or its bytes damaged."""
    if not draw(st.integers(0, 5)):
        return draw(mutate_bytes(text.encode()))
    tokens = re.findall(r"[\w.+-]+|.", text, re.DOTALL)
    for _ in range(draw(st.integers(1, 3))):
        replacement = draw(st.sampled_from(_TOKENS) | st.sampled_from(tokens))
        tokens[draw(st.integers(0, len(tokens) - 1))] = replacement
    return "".join(tokens).encode()

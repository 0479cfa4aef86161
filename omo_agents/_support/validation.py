"""Validates a table from a file against a schema, and reports the first error as one line."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from omo_agents._support.errors import InputError

_MAX_DEPTH = 32
_TOML_MESSAGES = {
    "model_type": "should be a table",
    "dict_type": "should be a table",
    "list_type": "should be a list in [brackets]",
    "string_type": "should be text in quotes",
    "float_type": "should be a number, with no quotes",
    "int_type": "should be a whole number, with no quotes",
    "bool_type": "should be true or false, with no quotes",
    "too_short": "should not be empty",
    "string_too_short": "should not be empty",
}


class StrictModel(BaseModel):
    """The schema of a table in a file. Unknown keys, NaN and other types are rejected."""

    model_config = ConfigDict(
        extra="forbid", strict=True, allow_inf_nan=False, frozen=True, defer_build=True
    )


def validate_table[Model: BaseModel](
    model: type[Model], table: object, source: str, prefix: str = ""
) -> Model:
    """Return `table` as an instance of `model`.

    Raises:
        InputError: Names the file `source`, and the first invalid key after `prefix`.
    """
    try:
        return model.model_validate(table)
    except ValidationError as validation_error:
        errors = [(error, _get_key_path(error, table)) for error in validation_error.errors()]
    # A misspelled key is also a missing one, and the misspelling is the cause.
    error, key_path = min(errors, key=lambda pair: pair[0]["type"] != "extra_forbidden")
    # Each member of a union reports an error. The deepest comes from the intended member.
    nested_errors = (pair for pair in errors if pair[1][: len(key_path)] == key_path)
    error, key_path = max(nested_errors, key=lambda pair: len(pair[1]))
    key = format_key(prefix, *key_path) or "the file"
    if error["type"] == "extra_forbidden":
        hint = suggest_name(str(key_path[-1]), _list_keys(model, key_path[:-1]))
        problem = f"is not a known key; {hint}"
    elif error["type"] == "missing":
        problem = "is missing; add it"
    else:
        message = error["msg"].removeprefix("Input ").removeprefix("Value error, ")
        problem = f"{_TOML_MESSAGES.get(error['type'], message)}, got {error['input']!r:.60}"
    raise InputError(f"{source}: {key} {problem}")


def check_nesting(table: object, source: str) -> None:
    """Refuse a table from `source` whose depth would overflow the stack of recursive code."""
    level = [table]
    for _ in range(_MAX_DEPTH):
        containers = [value for value in level if isinstance(value, dict | list)]
        level = [v for c in containers for v in (c.values() if isinstance(c, dict) else c)]
    if level:
        raise InputError(f"{source}: its values are nested more than {_MAX_DEPTH} levels deep")


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Return a copy of nested dicts and lists, with `function` applied to every other value."""
    if isinstance(value, dict):
        return {key: map_leaves(function, entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [map_leaves(function, entry) for entry in value]
    return function(value)


def format_key(prefix: str, *key_path: str | int) -> str:
    """Return a key's dotted name, with list indices counted from 1.

    >>> format_key("game", "routes", 0, "market")
    'game.routes[1].market'
    """
    parts = (f"[{key + 1}]" if isinstance(key, int) else f".{_quote_key(key)}" for key in key_path)
    return (prefix + "".join(parts)).removeprefix(".")


def suggest_name(name: str, known: Sequence[str]) -> str:
    """Return a clause that suggests which of `known` to use for the unknown `name`."""
    if matches := get_close_matches(name.lower(), known, n=1):
        return f"did you mean {matches[0]!r}?"
    choices = ", ".join(map(_quote_key, known[:20])) + (", ..." if len(known) > 20 else "")
    return f"use one of: {choices}" if known else "remove it"


def _quote_key(key: str) -> str:
    return key if key.replace("-", "_").isidentifier() else repr(key)


def _get_key_path(error: Mapping[str, Any], table: Any) -> list[str | int]:
    """Return the error's location, without the names of union members that Pydantic adds."""
    location, is_missing = error["loc"], error["type"] == "missing"
    key_path = []
    for key in location[:-1] if is_missing else location:
        is_index = isinstance(table, list) and isinstance(key, int)
        if is_index or (isinstance(table, dict) and key in table):
            key_path.append(key)
            table = table[key]
    return [*key_path, location[-1]] if is_missing else key_path


def _list_keys(model: type[BaseModel], key_path: Sequence[str | int]) -> list[str]:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    if not key_path:
        return list(fields)
    if key_path[0] not in fields:  # an entry of a list or a table of names
        return _list_keys(model, key_path[1:])
    models = _iterate_models(fields[str(key_path[0])].annotation)
    return list(dict.fromkeys(key for nested in models for key in _list_keys(nested, key_path[1:])))


def _iterate_models(annotation: Any) -> Iterator[type[BaseModel]]:
    for argument in get_args(annotation):
        yield from _iterate_models(argument)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation

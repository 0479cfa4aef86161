"""Loads the object that `file.py:name` refers to."""

import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from omo_agents._support.errors import InputError, OmoError
from omo_agents._support.inputs import get_module_path, is_user_module, record_inputs
from omo_agents._support.validation import suggest_name
from omo_agents.games.base import Game
from omo_agents.learners.base import Learner

_MODULE_NAME = "omo_user_file"

#: The local modules that the most recently loaded file imported.
local_module_names: set[str] = set()


def is_reference(text: str) -> bool:
    return text.endswith(".py") or text.rpartition(":")[0].endswith(".py")


def parse_reference(reference: str) -> tuple[str, str]:
    """Return the file and the name of `file.py:name`."""
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name:
        raise InputError(f"name the object to use, as in {reference.rstrip(':')}:game")
    return file, name


@contextmanager
def translate_user_errors() -> Iterator[None]:
    """Convert an exception from a loaded file's functions to an `InputError` with its location."""
    try:
        yield
    except OmoError:
        raise
    except Exception as error:
        if (location := _find_error_location(error)) is None:
            raise
        raise InputError(f"{location}: {type(error).__name__}: {error}") from error


def _find_error_location(error: BaseException) -> str | None:
    locations = [
        f"{frame.f_code.co_filename}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") == _MODULE_NAME
    ]
    return locations[-1] if locations else None


def load_object(path: Path, name: str, inputs: set[Path]) -> Any:
    """Execute the file and return its `name`, or the result of calling that factory or class.

    The file, and the local modules and data files that it loads, are added to `inputs`.
    """
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    spec = importlib.util.spec_from_file_location(_MODULE_NAME, path)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    # The module is removed afterwards, so that Ray pickles its classes by value.
    sys.modules[_MODULE_NAME] = module
    try:
        with _import_from(path.parent.absolute()), record_inputs(inputs):
            exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
            value = vars(module).get(name)
            value = value() if callable(value) and not isinstance(value, Game | Learner) else value
    except (Exception, SystemExit) as error:
        location = _find_error_location(error) or path
        raise InputError(f"{location}: {type(error).__name__}: {error}") from error
    finally:
        del sys.modules[_MODULE_NAME]
    if name not in vars(module):
        public_names = [key for key in vars(module) if not key.startswith("_")]
        raise InputError(f"{path} does not define {name!r}; {suggest_name(name, public_names)}")
    return value


@contextmanager
def _import_from(directory: Path) -> Iterator[None]:
    """Put `directory` on the import path, and make imports read its modules from disk again."""
    for name in local_module_names:
        sys.modules.pop(name, None)
    callers_modules = {name: sys.modules.pop(name) for name in _list_local_modules(directory)}
    search_path, dont_write_bytecode = sys.path, sys.dont_write_bytecode
    # Bytecode would hide an edit that keeps a file's size within the same second.
    sys.path, sys.dont_write_bytecode = [str(directory), *sys.path], True
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path, sys.dont_write_bytecode = search_path, dont_write_bytecode
        local_module_names.clear()
        local_module_names.update(_list_local_modules(directory) - callers_modules.keys())
        sys.modules.update(callers_modules)


def _list_local_modules(directory: Path) -> set[str]:
    """Return the names of the imported Python modules that were found in `directory`."""
    return {
        name
        for name, module in list(sys.modules.items())
        if is_user_module(module)
        and (path := get_module_path(module))
        and path.suffix == ".py"
        and path.with_suffix("").is_relative_to(directory / name.partition(".")[0])
    }

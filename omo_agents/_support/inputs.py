"""Records the files that a block of code reads, so that a result can be tied to its inputs."""

import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

# These read caches, configuration and source code for their own purposes.
_IGNORED_READERS = ("importlib", "_frozen_importlib", "linecache", "numba", "matplotlib")
_SYSTEM_DIRECTORIES = ("/dev/", "/etc/", "/proc/", "/sys/")

# Maps each absolute path that the innermost `record_inputs` has seen to whether it was only read.
_accesses: ContextVar[dict[Path, bool] | None] = ContextVar("accesses", default=None)


@contextmanager
def record_inputs(inputs: set[Path]) -> Iterator[None]:
    """Add to `inputs` the user's files, directories and modules that the block reads."""
    _install_audit_hook()
    accesses: dict[Path, bool] = {}
    modules_before, token = set(sys.modules), _accesses.set(accesses)
    try:
        yield
    finally:
        _accesses.reset(token)
    modules = [sys.modules[name] for name in sys.modules.keys() - modules_before]
    paths = [get_module_path(module) for module in modules if is_user_module(module)]
    paths += [path for path, is_read_only in accesses.items() if is_read_only]
    inputs.update(path for path in paths if path and (path.is_file() or path.is_dir()))
    for path in inputs:
        declare_input(path)


def declare_input(path: Path) -> None:
    """Record a file that native code opens, which raises no audit event."""
    if (accesses := _accesses.get()) is not None:
        accesses.setdefault(path.absolute(), True)


def get_module_path(module: object) -> Path | None:
    # `getattr` would trigger the imports of a lazy module.
    file_name = getattr(module, "__dict__", {}).get("__file__")
    return Path(file_name).absolute() if isinstance(file_name, str) else None


def is_user_module(module: object) -> bool:
    """Return whether `module` is a file that belongs to neither Python nor an installed package."""
    path = get_module_path(module)
    return path is not None and is_user_code(vars(module).get("__name__"), str(path))


def is_user_code(module_name: object, file_name: str) -> bool:
    """Return whether code from `file_name`, in the module `module_name`, is the user's own."""
    if str(module_name).partition(".")[0] == "omo_agents" or file_name.startswith("<frozen "):
        return False
    return not file_name.startswith(_list_installed_directories())


@cache
def _list_installed_directories() -> tuple[str, ...]:
    paths = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts")]
    paths += [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    paths.append(str(Path(__file__).parents[1]))
    return (*(path + os.sep for path in paths), *_SYSTEM_DIRECTORIES)


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_record_access)


def _record_access(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "os.listdir", "os.scandir") or (accesses := _accesses.get()) is None:
        return
    name = "." if arguments[0] is None else arguments[0]
    if isinstance(name, int) or _is_ignored_reader(sys._getframe(1)):
        return
    path = Path(os.fsdecode(name)).absolute()
    if not str(path).startswith(_list_installed_directories()):
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        accesses[path] = accesses.get(path, True) and not is_write


def _is_ignored_reader(frame: FrameType | None) -> bool:
    """Return whether one of `_IGNORED_READERS` lies between `frame` and the user's code."""
    while frame is not None:
        module_name = str(frame.f_globals.get("__name__"))
        if module_name.startswith(_IGNORED_READERS):
            return True
        if is_user_code(module_name, frame.f_code.co_filename):
            return False
        frame = frame.f_back
    return False

"""Compiles kernels with Numba. This is the only module that uses Numba's private names."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.runtime import rtsys

from omo_agents._support.timer import excluded_time, pause_timer

log = logging.getLogger("omo_agents")

_CACHED_MESSAGE = "Compiling for this machine. It happens once, and takes under 30 s."
_UNCACHED_MESSAGE = (
    "Compiling, which takes under 30 s. No cache directory is writable: "
    "set NUMBA_CACHE_DIR to a writable directory, and it happens only once."
)
# Numba's own cache key has the versions that matter.
_UNHASHED_PACKAGES = ("numba", "numpy", "llvmlite", "math")


def kernel[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]:
    """Return a `numba.njit` decorator with a disk cache, no GIL and NumPy's division by zero.

    The cache is invalidated when the kernel, a function that it calls, or a global constant that
    either reads has changed.

    Args:
        options: Further options of `numba.njit`.
    """

    def compile_lazily(function: Function) -> Function:
        compiled = numba.njit(**{"nogil": True, "error_model": "numpy", **options})(function)
        try:
            compiled._cache = _Cache(function)
        except RuntimeError:  # Neither the source directory nor the user's cache is writable.
            _compile_logger.message = _UNCACHED_MESSAGE
        # Numba calls this to select a specialization when it meets new argument types.
        compiled.typeof_pyval = pause_timer()(compiled.typeof_pyval)
        return cast(Function, compiled)

    return compile_lazily


class _Cache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Skip the base method's import of the compiler, which takes longer than most solves."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Add the kernel's dependencies to the key, since Numba watches only its own file."""
        return super()._index_key(signature, codegen), _hash_dependencies(self._py_func)


def _hash_dependencies(root: FunctionType) -> bytes:
    """Hash the source files of the functions reachable from `root`, and the constants they read."""
    digest, functions = hashlib.sha256(), [root]
    for function in functions:
        digest.update(_hash_source(function.__code__.co_filename))
        for value in _iterate_references(function):
            if isinstance(value, Dispatcher | _Intrinsic):
                value = value.py_func if isinstance(value, Dispatcher) else value._defn
            if isinstance(value, FunctionType):
                if value not in functions and not _is_unhashed(value.__module__):
                    functions.append(value)
            else:
                digest.update(_serialize_constant(value))
    return digest.digest()


def _iterate_references(function: FunctionType) -> Iterator[Any]:
    """Yield the defaults, closure variables, globals and module attributes of `function`."""
    yield function.__defaults__
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    names, namespaces = list_global_names(function.__code__), [function.__globals__]
    for namespace in namespaces:
        for value in (namespace[name] for name in names if name in namespace):
            if not isinstance(value, ModuleType):
                yield value
            elif not _is_unhashed(value.__name__) and all(vars(value) is not n for n in namespaces):
                namespaces.append(vars(value))


def list_global_names(code: CodeType) -> list[str]:
    """Return the global and attribute names that `code` and its nested functions use."""
    nested = (list_global_names(c) for c in code.co_consts if isinstance(c, CodeType))
    return sorted(set(code.co_names).union(*nested))


def _serialize_constant(value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape}".encode() + value.tobytes()
    if isinstance(value, tuple):
        return b"(%b)" % b",".join(map(_serialize_constant, value))
    # `isinstance` would search all subclasses of Numba's abstract class, which takes milliseconds.
    if isinstance(value, ir.Type) or numba.types.Type in type(value).__mro__:
        return str(value).encode()
    if isinstance(value, int | float | complex | str | bytes | np.generic | np.dtype | type):
        return f"{value!r}{getattr(value, '_fields', '')};".encode()
    return b""


def _is_unhashed(module_name: str) -> bool:
    return module_name.partition(".")[0] in _UNHASHED_PACKAGES


@cache
def _hash_source(file_name: str) -> bytes:
    path = Path(file_name)
    return hashlib.sha256(path.read_bytes()).digest() if path.is_file() else b""


class _TimerPause(event.Listener):  # type: ignore[misc]
    def on_start(self, _: object) -> None:
        excluded_time.start_pause()

    def on_end(self, _: object) -> None:
        excluded_time.end_pause()


class _CompileLogger(event.Listener):  # type: ignore[misc]
    message = _CACHED_MESSAGE
    has_logged = False

    def on_start(self, _: object) -> None:
        if not self.has_logged:
            self.has_logged = True
            log.info(self.message)

    def on_end(self, _: object) -> None:
        pass


_compile_logger = _CompileLogger()
# Numba holds this lock both while it compiles and while it loads from the cache.
event.register("numba:compiler_lock", _TimerPause())
event.register("numba:compile", _compile_logger)

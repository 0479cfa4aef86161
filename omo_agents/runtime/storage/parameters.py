"""Hashes everything that defines an object, under dotted paths such as "nature.hold".

An object of this library is defined by its constructor's parameters, so its caches do not count.
A user's function or class is defined by its code and by the values that the code refers to.
"""

import dis
import hashlib
import inspect
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, cached_property, partial
from numbers import Integral, Real
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, cast

import numpy as np
from scipy import sparse

from omo_agents._support.files import compute_checksum
from omo_agents._support.inputs import get_module_path, is_user_code, is_user_module
from omo_agents.jit import list_global_names

# Labels do not affect a run, and a network's name is that of its directory.
_LABELS = ("name", "notes")
# These define a set or a market, although its constructor has no parameter of that name.
_EXTRA_ATTRIBUTES = ("block_sizes", "geometry", "parameters")
# A set that computes its start on demand derives it from its other parameters.
_DERIVED_PROPERTIES = ("centre",)
_MAX_DEPTH = 40
# Bytecode is comparable only within one minor release of Python.
_CODE_KEY = f"<code for {sys.implementation.cache_tag}>"
# Dropping these bits tolerates the rounding differences between machines.
_IGNORED_MANTISSA_BITS = np.uint64(20)


def hash_parameters(roots: Mapping[str, object]) -> dict[str, str]:
    """Return a digest for each parameter path below the named objects in `roots`."""
    hasher = _ParameterHasher()
    for name, root in roots.items():
        hasher.add_value(name, root, 0)
    return {path: digest.hexdigest() for path, digest in hasher.digests.items()}


def get_parameters(instance: object) -> dict[str, Any]:
    """Return the attributes that hold the constructor arguments of `instance`.

    This includes its public flags, and for a user's class all its public attributes.
    """
    instance_class: Any = type(instance)
    slots = (
        n
        for c in instance_class.__mro__
        for n, m in vars(c).items()
        if inspect.ismemberdescriptor(m)
    )
    attributes = {name: getattr(instance, name, None) for name in slots}
    attributes |= getattr(instance, "__dict__", {})
    parameters, is_user_class = {}, _is_user_class(instance_class)
    for name in _list_parameter_names(instance_class):
        is_property = isinstance(getattr(instance_class, name, None), property | cached_property)
        if is_property and name not in _DERIVED_PROPERTIES:
            parameters[name] = getattr(instance, name)
        elif not is_property and (keys := attributes.keys() & {name, f"_{name}"}):
            parameters[name] = attributes[min(keys)]
    for name, value in attributes.items():
        is_cache = isinstance(getattr(instance_class, name, None), cached_property)
        if name[0] != "_" and not is_cache and (is_user_class or isinstance(value, bool)):
            parameters.setdefault(name, value)
    return parameters


@cache
def _list_parameter_names(instance_class: type) -> tuple[str, ...]:
    constructors = (vars(base).get("__init__") for base in instance_class.__mro__)
    signatures = (inspect.getargs(f.__code__) for f in constructors if isinstance(f, FunctionType))
    names = [name for s in signatures for name in (*s.args[1:], s.varargs) if name]
    return (*dict.fromkeys(names), *_EXTRA_ATTRIBUTES)


def _is_user_class(instance_class: type) -> bool:
    module = sys.modules.get(instance_class.__module__)
    if module is None or module.__name__ == "__main__":
        return True
    return get_module_path(module) is not None and is_user_module(module)


def _is_library_class(instance_class: type) -> bool:
    return any(base.__module__.startswith("omo_agents.") for base in instance_class.__mro__)


class _ParameterHasher:
    def __init__(self) -> None:
        self.digests: dict[str, Any] = {}
        # These hold the objects, which prevents the reuse of their ids.
        self._visited: dict[int, object] = {}
        self._array_digests: dict[int, tuple[object, bytes]] = {}

    def _add_data(self, path: str, data: str | bytes) -> None:
        digest = self.digests.setdefault(path, hashlib.blake2b(digest_size=8))
        digest.update(data.encode(errors="backslashreplace") if isinstance(data, str) else data)
        digest.update(b"\0")

    def add_value(self, path: str, value: Any, depth: int) -> None:
        if isinstance(value, Path) or (isinstance(value, str) and value.startswith("/")):
            # A path may move with its project, so only the content counts.
            if Path(value).is_file():
                self._add_data(f"{path}.<content>", compute_checksum(Path(value)))
        elif isinstance(value, Real | np.bool_):
            is_integer = isinstance(value, Integral) or float(value).is_integer()
            self._add_data(
                path, hex(int(cast(float, value))) if is_integer else f"{float(value):.10g}"
            )
        elif value is None or isinstance(value, str | bytes | complex | range | slice | Enum):
            self._add_data(path, repr(value))
        elif isinstance(value, np.ndarray):
            self._add_data(path, self._hash_array(value))
        elif depth < _MAX_DEPTH:
            self._add_data(path, _get_type_label(value))
            for suffix, child in self._iterate_children(value):
                self.add_value(path + suffix, child, depth + 1)

    def _hash_array(self, array: np.ndarray) -> bytes:
        if id(array) not in self._array_digests:
            content: Any
            if array.dtype.kind in "biuf":
                bits = (np.ascontiguousarray(array, np.float64) + 0.0).view(np.uint64)
                half = np.uint64(1) << (_IGNORED_MANTISSA_BITS - np.uint64(1))
                content = bits if array.dtype.kind != "f" else bits + half >> _IGNORED_MANTISSA_BITS
            else:
                content = repr(array.tolist()).encode(errors="backslashreplace")
            digest = hashlib.sha256(content).digest() + str(array.shape).encode()
            self._array_digests[id(array)] = (array, digest)
        return self._array_digests[id(array)][1]

    def _iterate_children(self, value: Any) -> Iterator[tuple[str, Any]]:
        """Yield the values that define `value`, each with the suffix of its path."""
        if isinstance(value, Mapping):
            yield from (("", entry) for item in value.items() for entry in item)
        elif isinstance(value, list | tuple | set | frozenset):
            yield from _iterate_entries(value)
        elif sparse.issparse(value):
            matrix = value.tocsr().sorted_indices()
            yield "", (matrix.shape, matrix.data, matrix.indices, matrix.indptr)
        elif isinstance(value, partial):
            yield from (("", value.func), ("", value.args), ("", value.keywords))
        elif isinstance(value, MethodType):
            yield from (("", value.__func__), ("", value.__self__))
        elif type(value).__module__.startswith("omo_agents."):
            yield from _iterate_parameters(value)
        elif id(value) not in self._visited:
            self._visited[id(value)] = value
            yield from _iterate_foreign_children(value)


def _get_type_label(value: Any) -> str:
    if isinstance(value, list | tuple | set | frozenset | Mapping):
        return str(len(value))
    if isinstance(value, FunctionType) and _is_user_function(value):
        return "function"
    if isinstance(value, type | ModuleType | np.ufunc) or inspect.isroutine(value):
        return str(getattr(value, "__name__", ""))
    return "sparse" if sparse.issparse(value) else type(value).__name__


def _iterate_entries(entries: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(entries, set | frozenset):
        entries = sorted(repr(e) for e in entries if isinstance(e, str | Real | tuple))
    types = set(map(type, entries))
    if len(entries) > 100 and (types <= {int, float} or types == {str}):
        yield "", repr(list(entries)).encode(errors="backslashreplace")
    else:
        yield from (("", entry) for entry in entries)


def _iterate_parameters(instance: object) -> Iterator[tuple[str, Any]]:
    labels = _LABELS if _is_library_class(type(instance)) else ()
    parameters = get_parameters(instance)
    yield from ((f".{name}", value) for name, value in parameters.items() if name not in labels)


def _iterate_foreign_children(value: Any) -> Iterator[tuple[str, Any]]:
    """Handle functions, classes, and the objects of users and of other libraries."""
    if isinstance(value, FunctionType):
        yield from _iterate_function_children(value)
    elif isinstance(value, type):
        for base in filter(_is_user_class, value.__mro__):
            for name, member in vars(base).items():
                if name == "__call__" or not name.startswith(("__", "_abc_")):
                    yield f".{name}", member
    elif isinstance(value, property | cached_property):
        yield "", value.fget if isinstance(value, property) else value.func
    elif isinstance(value, ModuleType):
        return
    elif isinstance(value, Namespace | SimpleNamespace):
        yield "", vars(value)
    elif _is_user_class(type(value)) or _is_library_class(type(value)):
        yield "", type(value)
        yield from _iterate_parameters(value)
    elif hasattr(value, "__wrapped__"):
        yield "", value.__wrapped__
    elif hasattr(type(value), "state_dict"):  # a PyTorch module
        yield "", value.state_dict()
    elif hasattr(type(value), "tolist"):  # a tensor, a series, or another library's array
        yield "", value.tolist()
    elif hasattr(type(value), "to_numpy"):
        yield "", value.to_numpy()


def _is_user_function(function: FunctionType) -> bool:
    return is_user_code(function.__module__, function.__code__.co_filename)


def _iterate_function_children(function: FunctionType) -> Iterator[tuple[str, Any]]:
    code = function.__code__
    if not (_is_user_function(function) or str(function.__module__).startswith("omo_agents.")):
        yield "", getattr(function, "__wrapped__", None)
        return
    yield "", (function.__defaults__, function.__kwdefaults__)
    references = {}
    if _is_user_function(function):
        yield f".{_CODE_KEY}", _describe_code(code)
        names = sorted(_list_loaded_globals(code) & function.__globals__.keys())
        references = {name: function.__globals__[name] for name in names if name[:2] != "__"}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            references[name] = cell.cell_contents
    for name, value in references.items():
        # Of a module or a script's options, only the attributes that the code names matter.
        has_attributes = isinstance(value, Namespace) or (
            isinstance(value, ModuleType) and is_user_module(value)
        )
        attributes = vars(value) if has_attributes else {}
        used = [n for n in list_global_names(code) if n in attributes and n[:2] != "__"]
        yield from [(f".{name}.{n}", attributes[n]) for n in used] or [(f".{name}", value)]


def _describe_code(code: CodeType) -> list[Any]:
    """Return the instructions of `code`, without its name, docstring, file or line numbers."""
    constants = code.co_consts[1:] if code.co_flags & inspect.CO_HAS_DOCSTRING else code.co_consts
    described = [_describe_code(c) if isinstance(c, CodeType) else c for c in constants]
    return [code.co_code, code.co_names, described]


def _list_loaded_globals(code: CodeType) -> set[str]:
    names = {i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL"}
    nested = (_list_loaded_globals(c) for c in code.co_consts if isinstance(c, CodeType))
    return names.union(*nested)

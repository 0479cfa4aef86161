"""Every exported name documents its arguments and result."""

import ast
import inspect
import re
import textwrap
from annotationlib import Format
from dataclasses import dataclass
from functools import cached_property

import pytest

import omo_agents as omo


def get_written_docstring(value):
    """Return the docstring in the source; `dataclass` and `NamedTuple` generate a `__doc__`."""
    return ast.get_docstring(ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]) or ""


def find_omissions(label, function, docstring):
    if not docstring:
        yield f"{label}: no docstring"
        return
    signature = inspect.signature(function, annotation_format=Format.STRING)
    for name in signature.parameters:
        is_documented = re.search(rf"`\**{name}`|^ +(\w+, )*\**{name}(, \w+)*:", docstring, re.M)
        if name not in ("self", "cls") and not name.startswith("_") and not is_documented:
            yield f"{label}: parameter {name}"
    has_result = signature.return_annotation not in (None, "None", signature.empty)
    if has_result and not inspect.isclass(function) and not re.search("Return|Yield", docstring):
        yield f"{label}: result"


def find_class_omissions(cls):
    if not get_written_docstring(cls):
        yield f"{cls.__name__}: no docstring"
        return
    bases = [base for base in cls.__mro__ if base.__module__.startswith(("omo_agents", __name__))]
    if not issubclass(cls, Exception) or "__init__" in vars(cls):
        docstring = "\n".join(map(get_written_docstring, bases))
        yield from find_omissions(cls.__name__, cls, docstring)
    for name in sorted({name for base in bases for name in vars(base) if name[0] != "_"}):
        member = inspect.getattr_static(cls, name)
        # An override inherits the contract that its base class documents.
        definitions = [vars(base)[name] for base in cls.__mro__ if name in vars(base)]
        docstring = "\n".join(inspect.cleandoc(each.__doc__ or "") for each in definitions).strip()
        if isinstance(member, property | cached_property):
            if not docstring and f"{name}:" not in "".join(map(get_written_docstring, bases)):
                yield f"{cls.__name__}.{name}: no docstring"
        elif inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            yield from find_omissions(f"{cls.__name__}.{name}", getattr(cls, name), docstring)


@pytest.mark.parametrize("name", omo.__all__)
def test_exported_name_is_documented(name):
    value = getattr(omo, name)
    if inspect.isclass(value):
        assert list(find_class_omissions(value)) == []
    elif inspect.isfunction(value):
        assert list(find_omissions(name, value, inspect.getdoc(value))) == []
    else:
        assert type(value).__name__ == "TypeAliasType"


@dataclass
class Undocumented:
    size: int


class PartlyDocumented:
    """A class with one incomplete method."""

    def scale_vector(self, vector, factor) -> float:
        """Scale `vector`."""


def test_missing_documentation_is_detected():
    assert list(find_class_omissions(Undocumented)) == ["Undocumented: no docstring"]
    assert list(find_class_omissions(PartlyDocumented)) == [
        "PartlyDocumented.scale_vector: parameter factor",
        "PartlyDocumented.scale_vector: result",
    ]

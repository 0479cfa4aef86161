import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from support.sources import SOURCES

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))[
    "project"
]


def normalize_name(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def iterate_imported_packages():
    for file in SOURCES.values():
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_imported_library_is_declared():
    extras = PROJECT["optional-dependencies"].values()
    declared = {
        normalize_name(name) for names in (PROJECT["dependencies"], *extras) for name in names
    }
    distributions = packages_distributions()
    packages = set(iterate_imported_packages()) - sys.stdlib_module_names - {"omo_agents"}
    assert {normalize_name(distributions.get(p, [p])[0]) for p in packages} - declared == set()

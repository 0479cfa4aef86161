"""Import cost and doctests."""

import doctest
import subprocess
import sys
from importlib import import_module

import pytest
from support.sources import SOURCES

SLOW_IMPORTS = {"ray", "cvxpy", "numba", "pandas", "matplotlib", "pettingzoo"}


def list_loaded_modules(code):
    script = f"{code}\nimport sys; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


@pytest.mark.parametrize("module", ["omo_agents", "omo_agents.cli"])
def test_import_loads_no_slow_library(module):
    assert not list_loaded_modules(f"import {module}") & SLOW_IMPORTS


def test_local_run_loads_only_numba_and_no_environment():
    code = "import omo_agents as omo; omo.play(omo.load('mln'), rounds=5).verdict"
    modules = list_loaded_modules(code)
    assert modules & SLOW_IMPORTS == {"numba"}
    assert "omo_agents.envs" not in modules


@pytest.mark.parametrize(
    "name", [".".join(parts) for parts, file in SOURCES.items() if b">>>" in file.read_bytes()]
)
def test_doctests_pass(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed_count, attempted_count = doctest.testmod(import_module(f"omo_agents.{name}"))
    assert attempted_count and not failed_count

import os
import subprocess
import sys

import pytest

CALLEE = """
from constants import SCALE
from omo_agents.jit import kernel

@kernel()
def get_level():
    return SCALE * {}
"""
CALLER = """
import logging
import numpy as np
import constants
from callee import get_level
from omo_agents.jit import kernel

@kernel()
def fill_row():
    row = np.empty(1)
    row[0] = get_level() + constants.OFFSETS[1]
    return row

logging.basicConfig(level=logging.INFO)
print(fill_row()[0])
"""


@pytest.fixture
def run_kernel(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    # A file with the name of the cache directory blocks writing, even for root.
    (tmp_path / "__pycache__").touch()
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
    environment |= dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "home"))

    def run_in_subprocess(level, scale=1, offset=0):
        (tmp_path / "callee.py").write_text(CALLEE.format(level))
        constants = f"import numpy\nSCALE = {scale}\nOFFSETS = numpy.array([0, {offset}])"
        (tmp_path / "constants.py").write_text(constants)
        command = [sys.executable, "-B", "-c", "import caller"]
        result = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert result.stdout == f"{scale * level + offset}\n", result.stderr
        return result.stderr

    return run_in_subprocess


def test_cache_is_reused_until_a_callee_or_constant_changes(run_kernel):
    assert run_kernel(1.5).count("It happens once") == 1
    assert run_kernel(1.5) == ""
    assert "It happens once" in run_kernel(2.5)
    assert "It happens once" in run_kernel(2.5, scale=2)
    assert "It happens once" in run_kernel(2.5, scale=2, offset=7)


@pytest.mark.skipif(sys.platform == "win32", reason="the cache directory does not follow HOME")
def test_kernel_compiles_without_writable_cache(run_kernel, tmp_path):
    (tmp_path / "home").touch()
    assert run_kernel(1.5).count("set NUMBA_CACHE_DIR") == 1

"""The command's streams: failures, unusual names, and progress."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from rich.console import Console

from omo_agents.cli import console

GAME = (
    '[game]\nmodel = "affine"\nmatrix = [[1]]\noffset = [-1]\n'
    'players = [{{name = "{}", set = "orthant"}}]'
)


def run_subprocess(*arguments, **options):
    command = [sys.executable, "-m", "omo_agents", *arguments]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("failure", ["full", "broken pipe", "closed"])
def test_failing_standard_output_gives_one_line_and_status_2(failure):
    reader, writer = os.pipe()
    os.close(reader)
    with Path("/dev/full").open("w") as full, os.fdopen(writer, "w") as pipe:
        options = {
            "full": {"stdout": full},
            "broken pipe": {"stdout": pipe},
            "closed": {"preexec_fn": lambda: os.close(1)},
        }
        result = run_subprocess("--version", **options[failure])
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert "cannot write to standard output" in result.stderr


def test_name_that_the_terminal_cannot_encode_is_escaped(tmp_path):
    (tmp_path / "e.toml").write_text(GAME.format("日本"), "utf-8")
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = run_subprocess("solve", tmp_path / "e.toml", env=environment, stdout=subprocess.PIPE)
    assert (result.returncode, r"\u65e5\u672c" in result.stdout) == (0, True)


@pytest.mark.parametrize("arguments", ["run", "solve", "run --set learners.x=ogd"])
def test_control_characters_in_names_are_escaped(arguments, run_cli):
    Path("e.toml").write_text(GAME.format(r"a\u001b[2J\u009b\r\u0007b"))
    result = run_cli(*arguments.split(), "e.toml")
    assert r"a\x1b[2J\x9b\r\x07b" in result.out + result.err
    assert (result.out + result.err).replace("\n", "").isprintable()


@pytest.mark.parametrize("is_terminal", [False, True])
def test_status_is_shown_during_a_phase_that_reports_nothing(is_terminal, run_cli, monkeypatch):
    monkeypatch.setattr(console, "messages", Console(stderr=True, force_terminal=is_terminal))
    monkeypatch.setenv("TERM", "xterm")
    for interval in ("LOG_INTERVAL_SECONDS", "TERMINAL_INTERVAL_SECONDS"):
        monkeypatch.setattr(console, interval, 0.02)
    code = "import time, omo_agents\ntime.sleep(1)\ngame = omo_agents.load('rotation')"
    Path("slow.py").write_text(code)
    assert run_cli("check", "slow.py:game").err.count("checking (0:00:0") >= 3

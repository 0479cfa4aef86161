import logging
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from omo_agents.cli import main

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def external_data_directory():
    """The directory of outside test data, which is not part of the project."""
    if not SHARED.is_dir():
        pytest.skip("needs ../shared")
    return SHARED


@pytest.fixture
def run_cli(monkeypatch, capsys, tmp_path):
    """Runs `omo` in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)
    log = logging.getLogger("omo_agents")
    for setting in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, setting, getattr(log, setting))

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["omo", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return run_command


@pytest.fixture
def without_report(monkeypatch):
    """Write an empty report.html, since its charts take longer than a short run."""
    monkeypatch.setattr("omo_agents.reporting.results.write_page", lambda path, *_: path.touch())


@pytest.fixture
def closed_port():
    """A loopback port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]

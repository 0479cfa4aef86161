"""The private cluster uses loopback only, and leaves no process or file behind."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import ray
from support.small_games import make_random_game, make_simplex_players

import omo_agents as omo


@contextmanager
def run_isolated(*arguments):
    """Start `omo` with a home, temporary and working directory that must stay empty."""
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:  # short, for Ray's socket paths
        with subprocess.Popen(
            [sys.executable, "-m", "omo_agents", *arguments],
            cwd=directory,
            env={**os.environ, "HOME": directory, "TMPDIR": directory},
            stdout=subprocess.PIPE,
            start_new_session=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()
        assert list(Path(directory).iterdir()) == []


def wait_for_child(process, title):
    while True:
        assert process.poll() is None
        with suppress(psutil.NoSuchProcess):
            child_processes = psutil.Process(process.pid).children(recursive=True)
            if any(title in " ".join(child.cmdline()) for child in child_processes):
                return child_processes
        time.sleep(0.1)


def assert_all_exited(processes):
    running = [each for each in processes if each.is_running()]
    assert [each for each in running if each.status() != psutil.STATUS_ZOMBIE] == []


def test_command_on_ray_matches_in_process_run():
    with run_isolated("run", "mln", "--ray", "--rounds", "100", "--json") as process:
        summary = json.loads(process.communicate()[0])
    expected = omo.play(omo.load("mln"), rounds=100).summary()
    assert {**summary, "seconds": 0} == {**expected, "seconds": 0}


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_cluster_uses_loopback_and_token_and_exits_cleanly_on_signal(signal_number):
    with run_isolated("run", "mln", "--workers", "1", "--rounds", "10000000") as process:
        child_processes = wait_for_child(process, "ray::WorkerActor")
        connections = [
            connection for child in child_processes for connection in child.net_connections()
        ]
        addresses = {
            end.ip
            for connection in connections
            for end in (connection.laddr, connection.raddr)
            if end
        }
        raylet = next(child for child in child_processes if child.name() == "raylet")
        mode = raylet.environ()["RAY_AUTH_MODE"]
        # Ctrl-C and `timeout` signal Ray's processes too.
        os.killpg(process.pid, signal_number)
        assert process.wait(timeout=30) == 128 + signal_number
    if signal_number == signal.SIGTERM:
        # The kernel may still be tearing down the workers that the signal itself ended.
        psutil.wait_procs(child_processes, timeout=2)
    assert mode == "token"
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert_all_exited(child_processes)


def test_interrupt_during_start_leaves_no_process():
    with run_isolated("run", "mln", "--workers", "1", "--rounds", "10000000") as process:
        child_processes = set(wait_for_child(process, "raylet/raylet"))
        os.killpg(process.pid, signal.SIGINT)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                child_processes.update(psutil.Process(process.pid).children(recursive=True))
            time.sleep(0.05)
        assert process.returncode == 130
    assert_all_exited(child_processes)


def test_cluster_respects_cpu_quota_and_refuses_what_can_never_fit(monkeypatch):
    monkeypatch.setattr("ray._private.utils._get_docker_cpus", lambda: 1.0)
    with omo.ray_session():
        assert ray.cluster_resources()["CPU"] == 1
        with pytest.raises(omo.ClusterError, match="private Ray cluster has 0 licence"):
            omo.play(omo.load("mln"), actor_options={"resources": {"licence": 1}})
        with pytest.raises(omo.ClusterError, match=r"9 actors with 1 CPU each.*has 1 CPU"):
            omo.play(make_random_game(0, make_simplex_players(9)), workers=9)

"""Joining a user's cluster."""

import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest
import ray
from ray._private import ray_constants
from ray._private.runtime_env import uv_runtime_env_hook
from support.ray_cluster import assert_runs_equal, start_cluster

import omo_agents as omo


@pytest.fixture(scope="module")
def cluster():
    with start_cluster(head_cpu_count=1) as cluster:
        yield cluster


def join_cluster(address=None):
    with omo.ray_session(address):
        return ray.get_runtime_context().gcs_address


def test_ray_address_variable_is_joined(cluster, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    assert join_cluster() == cluster.address


def test_ray_address_variable_is_ignored_without_ray(monkeypatch, closed_port):
    monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{closed_port}")
    assert omo.play(omo.load("rotation"), rounds=2).rounds == 2
    with pytest.raises(omo.ClusterError, match=r"\(from RAY_ADDRESS\): Connection refused"):
        omo.play(omo.load("rotation"), ray=True)


def test_open_session_accepts_only_its_own_address(cluster, closed_port):
    alias = cluster.address.replace("127.0.0.1", "localhost")
    with omo.ray_session(alias):
        assert join_cluster(alias) == join_cluster(cluster.address)
        with pytest.raises(omo.ClusterError, match="already connected"):
            join_cluster(f"127.0.0.1:{closed_port}")


def test_uv_run_does_not_upload_the_working_directory(cluster, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RAY_ENABLE_UV_RUN_RUNTIME_ENV")
    monkeypatch.setattr(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", True)
    monkeypatch.setattr(uv_runtime_env_hook, "_get_uv_run_cmdline", lambda: ["uv", "run", "omo"])
    with omo.ray_session(cluster.address):
        assert "working_dir" not in ray.get_runtime_context().runtime_env


def test_version_mismatch_names_both_versions(cluster, monkeypatch):
    expected_message = f"Version mismatch.*Ray: {ray.__version__}.*Ray: 2.0.0"
    monkeypatch.setattr(ray, "__version__", "2.0.0")
    with pytest.raises(omo.ClusterError, match=expected_message):
        join_cluster(cluster.address)
    assert not ray.is_initialized()


@pytest.mark.parametrize(
    ("reply", "expected_message"),
    [(b"", "no reply within"), (b"HTTP/1.1 400 Bad Request\r\n\r\n", "dashboard")],
)
def test_server_that_is_not_ray_is_refused_quickly(reply, expected_message, monkeypatch):
    monkeypatch.setattr("omo_agents.runtime.ray.session._CONNECT_TIMEOUT_SECONDS", 1)

    def send_reply():
        with server.accept()[0] as connection, suppress(ConnectionResetError):
            connection.sendall(reply)
            while connection.recv(1024):
                pass

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=send_reply, daemon=True).start()
        with pytest.raises(omo.ClusterError, match=expected_message):
            join_cluster(f"127.0.0.1:{server.getsockname()[1]}")


def test_client_address_gives_the_same_result(cluster):
    pytest.importorskip("grpc")
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    command = [sys.executable, "-m", "ray.util.client.server", "--mode=legacy"]
    command += [f"--address={cluster.address}", "--host=127.0.0.1", f"--port={port}"]
    with subprocess.Popen(command) as server:
        try:
            while server.poll() is None and not is_listening(port):
                time.sleep(0.1)
            game, address = omo.load("rotation"), f"ray://127.0.0.1:{port}"
            with omo.ray_session(address):
                run = omo.play(game, rounds=20, workers=1, address=address)
        finally:
            server.kill()
    assert_runs_equal(run, omo.play(game, rounds=20))


def is_listening(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0

"""A private Ray cluster on this machine, which listens on loopback only and contacts nothing."""

import logging
import os
import secrets
import shutil
import signal
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from time import monotonic, sleep
from typing import Any

import psutil
import ray
from ray._private import ray_constants
from ray._private.node import Node
from ray._private.utils import get_num_cpus
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

from omo_agents._support.errors import ClusterError
from omo_agents._support.threads import get_thread_count
from omo_agents.runtime.ray.signals import defer_signals, handle_signal

_OBJECT_STORE_BYTES = 256 * 2**20
_MAX_INLINE_BYTES = 4 * 2**20
_MAX_TEMP_ROOT_LENGTH = 25  # the paths of Ray's Unix sockets must fit in about 100 bytes
_TERMINATION_TIMEOUT_SECONDS = 5
#: Set for the processes of a private cluster, which has a fixed size.
_PRIVATE_CLUSTER_VARIABLE = "OMO_PRIVATE_RAY"


def is_private_cluster() -> bool:
    """Return whether this process belongs to a cluster of `start_local_cluster`."""
    return _PRIVATE_CLUSTER_VARIABLE in os.environ


@contextmanager
def start_local_cluster() -> Iterator[None]:
    """Run a private cluster inside the block, and remove its processes and files afterwards."""
    # Ray's count respects a container's CPU quota, and ours respects the CPU affinity.
    quota = int(get_num_cpus(override_docker_cpu_warning=True))
    cpu_count = max(1, min(get_thread_count(), quota))
    with (
        isolate_local_cluster() as directory,
        set_environment({_PRIVATE_CLUSTER_VARIABLE: "1"}),
    ):
        try:
            with defer_signals():
                ray.init(
                    address="local",
                    include_dashboard=False,
                    num_cpus=cpu_count,
                    resources={"TPU": 0},  # detecting TPUs contacts a cloud metadata server
                    object_store_memory=_OBJECT_STORE_BYTES,
                    logging_level=logging.ERROR,
                    _temp_dir=str(directory),
                )
            yield
        finally:
            with defer_signals():
                ray.shutdown()


@contextmanager
def isolate_local_cluster() -> Iterator[Path]:
    """Confine any Ray started inside the block to this machine and to the yielded directory."""
    if not hasattr(Node, "start_api_server") or not hasattr(ray_constants, "ENABLE_RAY_CLUSTER"):
        raise ClusterError(f"Ray {ray.__version__} cannot be kept private; install Ray 2.61")
    root = tempfile.gettempdir()
    root = root if len(root) <= _MAX_TEMP_ROOT_LENGTH else "/tmp"
    directory, token = tempfile.mkdtemp(prefix="omo", dir=root), secrets.token_hex(32)
    variables = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to loopback, on Linux too
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": token,
        "RAY_TMPDIR": directory,
        # A city's link costs are faster inside a call than through the object store.
        "RAY_max_direct_call_object_size": str(_MAX_INLINE_BYTES),
        # Otherwise a process that sets its title erases the token by which it is found.
        "SPT_NOENV": "1",
    }
    with ExitStack() as stack:
        stack.callback(reload_ray_settings)
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            handler = partial(_exit_on_signal, token, directory)
            stack.enter_context(handle_signal(signal.SIGTERM, handler))
        stack.callback(_remove_cluster, token, directory)
        stack.enter_context(set_environment(variables))
        # Ray reads these two variables at import.
        for name in ("ENABLE_RAY_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"):
            stack.enter_context(set_attribute(ray_constants, name, False))
        # This server queries cloud metadata addresses, and has no option to prevent that.
        stack.enter_context(set_attribute(Node, "start_api_server", lambda *_, **__: None))
        reload_ray_settings()
        yield Path(directory)


@contextmanager
def set_attribute(target: object, name: str, value: object) -> Iterator[None]:
    """Set the attribute `name` of `target` to `value` inside the block."""
    previous_value = getattr(target, name)
    setattr(target, name, value)
    try:
        yield
    finally:
        setattr(target, name, previous_value)


@contextmanager
def set_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set the environment `variables` inside the block."""
    previous_values = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(previous_values)


def reload_ray_settings() -> None:
    """Make Ray read its settings and its token from the environment again."""
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


def _exit_on_signal(token: str, directory: str, signal_number: int, _frame: object) -> None:
    """Exit without calling Ray: if its servers got the signal too, a call blocks for a minute."""
    _remove_cluster(token, directory)
    os._exit(128 + signal_number)


def _remove_cluster(token: str, directory: str) -> None:
    with defer_signals():
        _terminate_processes(token, directory)
        shutil.rmtree(directory, ignore_errors=True)


def _terminate_processes(token: str, directory: str) -> None:
    """Kill the cluster's remaining processes, including any that they start meanwhile."""
    deadline = monotonic() + _TERMINATION_TIMEOUT_SECONDS
    while monotonic() < deadline:
        candidates = psutil.process_iter()
        processes = [each for each in candidates if _is_cluster_process(each, token, directory)]
        if not processes:
            return
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        sleep(0.02)


def _is_cluster_process(process: Any, token: str, directory: str) -> bool:
    """A process that the user's code started inside the block has the token, but not the title."""
    with suppress(psutil.Error):
        if process.environ().get("RAY_AUTH_TOKEN") == token:
            command = " ".join(process.cmdline())
            return directory in command or command.startswith("ray::")
    return False

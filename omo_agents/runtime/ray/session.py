"""Opens a Ray session: the user's own, one at an address, or a private one on this machine."""

import logging
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from urllib.parse import urlsplit

from omo_agents._support.errors import ClusterError
from omo_agents._support.timer import pause_timer
from omo_agents.runtime.ray.signals import defer_signals, handle_signal

_CONNECT_TIMEOUT_SECONDS = 3
_DEFAULT_CLIENT_PORT = 10001
#: The HTTP/2 connection preface and an empty SETTINGS frame, which every gRPC server answers.
_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])

log = logging.getLogger("omo_agents")


@contextmanager
def ray_session(address: str | None = None) -> Iterator[None]:
    """Use Ray inside the block. A session that is already open is used as it is, and left open.

    Without an address, this starts a private cluster that listens on loopback only, needs a
    token, contacts nothing, and leaves no process or file behind.

    Args:
        address: The cluster to join: "HOST:PORT", "ray://HOST:PORT", or "auto" for the one that
            runs on this machine. "local" starts a private cluster. The default is the environment
            variable `RAY_ADDRESS`.

    Returns:
        A context manager.

    Raises:
        ClusterError: The cluster cannot be joined, or the open session belongs to another one.
    """
    stack = ExitStack()
    try:
        with pause_timer():
            with defer_signals():
                import ray

                from omo_agents.runtime.ray.local_cluster import start_local_cluster
            selected_address = address or os.environ.get("RAY_ADDRESS") or "local"
            if ray.is_initialized():
                _check_same_cluster(address)
            elif selected_address == "local":
                stack.enter_context(start_local_cluster())
            else:
                source = "" if address else " (from RAY_ADDRESS)"
                stack.enter_context(_connect_to_cluster(selected_address, source))
        yield
    finally:
        with pause_timer():
            stack.close()


def _check_same_cluster(address: str | None) -> None:
    import ray

    if address in (None, "auto", "local"):
        return
    if ray.util.client.ray.is_connected():
        current_address = f"ray://{ray.util.client.ray.get_context().client_worker._conn_str}"
    else:
        current_address = ray.get_runtime_context().gcs_address
    try:
        is_same = bool(_resolve_endpoints(address) & _resolve_endpoints(current_address))
    except OSError, ValueError:
        is_same = False
    if not is_same:
        raise ClusterError(
            f"Ray is already connected to {current_address}; omit address={address!r}"
        )


def _parse_address(address: str) -> tuple[str, int]:
    is_client_address = "://" in address
    parts = urlsplit(address if is_client_address else f"//{address}")
    port = parts.port or (_DEFAULT_CLIENT_PORT if is_client_address else None)
    if not parts.hostname or port is None or parts.scheme not in ("", "ray"):
        raise ValueError("it is not of the form HOST:PORT or ray://HOST:PORT")
    return parts.hostname, port


def _resolve_endpoints(address: str) -> set[tuple[object, ...]]:
    """Return the IP addresses and port of `address`. Ray maps loopback to this node's address."""
    from ray._private.services import resolve_ip_for_localhost

    host, port = _parse_address(address)
    hosts = {str(entry[4][0]) for entry in socket.getaddrinfo(host, port)}
    return {(resolve_ip_for_localhost(ip_address), port) for ip_address in hosts}


@contextmanager
def _connect_to_cluster(address: str, source: str) -> Iterator[None]:
    import ray

    try:
        try:
            _initialize_driver(address)
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
            raise ClusterError(f"cannot join a Ray cluster at {address}{source}: {cause}") from None
        log.info("Joined the Ray cluster at %s%s.", address, source)
        yield
    finally:
        with defer_signals():
            ray.shutdown()


def _initialize_driver(address: str) -> None:
    import ray
    from ray._private import ray_constants
    from ray._private.services import canonicalize_bootstrap_address_or_die

    from omo_agents.runtime.ray.local_cluster import set_attribute

    if address == "auto":
        address = canonicalize_bootstrap_address_or_die("auto")
    if address.startswith("ray://") and not find_spec("grpc"):
        raise ValueError("a ray:// address needs Ray Client; install omo-agents[client]")
    _check_server_responds(address)
    # Under `uv run`, Ray would by default upload the working directory and build an environment
    # from it on every node.
    uv_variable = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"
    is_uv_enabled = uv_variable in os.environ and getattr(ray_constants, uv_variable)
    with (
        set_attribute(ray_constants, uv_variable, is_uv_enabled),
        # Ray replaces the SIGTERM handler with one that prints a stack trace.
        handle_signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM)),
    ):
        ray.init(address=address, logging_level=logging.ERROR)


def _check_server_responds(address: str) -> None:
    """Fail within seconds on an address that Ray itself would retry for minutes."""
    endpoint = _parse_address(address)
    try:
        with socket.create_connection(endpoint, _CONNECT_TIMEOUT_SECONDS) as connection:
            connection.sendall(_HTTP2_PREFACE)
            reply = connection.recv(4)
    except OSError as error:
        cause = error.strerror or f"no reply within {_CONNECT_TIMEOUT_SECONDS} s"
        raise ConnectionError(f"{cause}; check the address and that the cluster is up") from None
    if reply == b"HTTP":
        raise ConnectionError(
            "this port serves web pages, as Ray's dashboard does; use the port of the cluster's "
            "GCS, which is 6379 by default"
        )

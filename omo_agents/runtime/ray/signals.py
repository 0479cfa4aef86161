"""Signal handling around calls into Ray, which must not be interrupted halfway."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def handle_signal(signal_number: signal.Signals, handler: Any) -> Iterator[None]:
    """Install `handler` inside the block. Outside the main thread, Python cannot do so."""
    previous_handler = signal.getsignal(signal_number)
    if previous_handler is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal_number, handler)
    try:
        yield
    finally:
        signal.signal(signal_number, previous_handler)


@contextmanager
def defer_signals() -> Iterator[None]:
    """Deliver a SIGINT or SIGTERM that arrives inside the block only once the block exits.

    This also removes any handler that Ray installs inside the block.
    """
    received: list[int] = []
    try:
        with ExitStack() as stack:
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                handler = handle_signal(signal_number, lambda number, _: received.append(number))
                stack.enter_context(handler)
            yield
    finally:
        if received:
            signal.raise_signal(received[0])

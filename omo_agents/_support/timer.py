"""The clock behind every reported `seconds`.

The entry points pause it while they read input files, write results or start Ray, and Numba
pauses it while it compiles.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter


class _ExcludedTime:
    """Accumulates the time during which at least one thread has paused the clock."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depth = 0
        self._start_time = 0.0
        self.seconds = 0.0

    def start_pause(self) -> None:
        with self._lock:
            if self._depth == 0:
                self._start_time = perf_counter()
            self._depth += 1

    def end_pause(self) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth == 0:
                self.seconds += perf_counter() - self._start_time


excluded_time = _ExcludedTime()


@contextmanager
def pause_timer() -> Iterator[None]:
    """Exclude the enclosed work from every reported `seconds`."""
    excluded_time.start_pause()
    try:
        yield
    finally:
        excluded_time.end_pause()


def get_compute_time() -> float:
    """Return a time in seconds that does not advance while the clock is paused."""
    return perf_counter() - excluded_time.seconds

"""Distributes compiled work over threads.

Callers partition work by its size alone and combine the results in order, so the thread count
changes no result.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from omo_agents._support.arrays import Ints, as_count, compute_offsets

_thread_count: int | None = None


def set_threads(count: int | None) -> None:
    """Set the number of threads that compute on road networks.

    Args:
        count: The thread count, or None for one thread per usable CPU.

    Raises:
        InputError: If `count` is not a positive integer.
    """
    global _thread_count
    _thread_count = None if count is None else as_count("the number of threads", count)


def get_thread_count() -> int:
    return _thread_count or os.process_cpu_count() or 1


def map_in_threads[Part, Result](
    function: Callable[[Part], Result], parts: Sequence[Part]
) -> list[Result]:
    """Return `[function(part) for part in parts]`, computed by this thread and a thread pool."""
    if len(parts) == 1:
        return [function(parts[0])]
    pending, results = list(enumerate(parts))[::-1], {}

    def process_pending() -> None:
        while True:
            try:
                index, part = pending.pop()
            except IndexError:
                return
            results[index] = function(part)

    thread_count = get_thread_count()
    futures = [
        _get_thread_pool(os.getpid(), thread_count - 1).submit(process_pending)
        for _ in range(min(thread_count, len(parts)) - 1)
    ]
    try:
        process_pending()
    finally:
        pending.clear()
        # A future that has not started may be queued behind another caller's work.
        for future in futures:
            if not future.cancel():
                future.result()
    return [results[index] for index in range(len(parts))]


def split_evenly(work: Ints, min_work: int, max_part_count: int = 16) -> list[range]:
    """Partition items into consecutive ranges of similar total `work`, about `min_work` or more."""
    offsets = compute_offsets(work)
    part_count = 1 << (int(min(max(offsets[-1] // min_work, 1), max_part_count)).bit_length() - 1)
    if part_count == 1 and len(work):
        return [range(len(work))]
    doubled_midpoints = offsets[:-1] + offsets[1:]
    targets = np.arange(1, part_count) * 2 * offsets[-1] / part_count
    cuts = np.searchsorted(doubled_midpoints, targets).tolist()
    return [range(a, b) for a, b in zip([0, *cuts], [*cuts, len(work)], strict=True) if a < b]


@cache
def _get_thread_pool(process_id: int, thread_count: int) -> ThreadPoolExecutor:
    """The cache key has `process_id`, since a forked child inherits a pool but not its threads."""
    return ThreadPoolExecutor(thread_count, thread_name_prefix="omo-roads")

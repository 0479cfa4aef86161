"""Helpers of the benchmarks that run learners on Ray."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import omo_agents as omo
from omo_agents.runtime.executor_config import ExecutorConfig


@contextmanager
def limit_threads(thread_count: int) -> Iterator[None]:
    omo.set_threads(thread_count)
    try:
        yield
    finally:
        omo.set_threads(None)


def start_actors(coordinator: omo.Coordinator, stack: ExitStack, **options: Any) -> omo.Coordinator:
    """Run the learners of `coordinator` on actors until `stack` closes, and return it."""
    stack.enter_context(ExecutorConfig(ray=True, **options).attach_executor(coordinator))
    return coordinator

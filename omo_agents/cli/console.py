"""The two output streams, and the progress display on standard error."""

import builtins
import errno
import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from datetime import timedelta
from time import monotonic
from typing import TYPE_CHECKING, Any

from rich.console import Console

from omo_agents._support.formatting import escape_controls
from omo_agents._support.timer import pause_timer

if TYPE_CHECKING:
    from omo_agents.runtime.batch.coordinator import BatchCoordinator
    from omo_agents.runtime.coordinator import Coordinator

#: The time between updates of the progress bar on a terminal.
TERMINAL_INTERVAL_SECONDS = 0.25
#: The time between status lines when standard error is not a terminal.
LOG_INTERVAL_SECONDS = 5.0


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Raise an error that Typer does not turn into status 1, which means "not reached"."""
        self.quiet = True
        raise OSError(errno.EBADF, "its reader has closed it")


# Names come from users' files, so nothing printed is parsed as markup.
results = _Console(markup=False, highlight=False, emoji=False)
messages = _Console(markup=False, highlight=False, emoji=False, stderr=True)


def print_line(text: object = "", style: str | None = None) -> None:
    """Print one line on standard output."""
    results.print(escape_controls(text), style=style, soft_wrap=True)


def print_message(text: object, keep_newlines: bool = False) -> None:
    """Print one line on standard error. A failure to do so must not end a run."""
    with suppress(OSError, ValueError):
        messages.print(escape_controls(text, keep_newlines), soft_wrap=True)


class ProgressDisplay:
    """Shows the current phase from its own thread, so that no phase is silent."""

    def __init__(self) -> None:
        self._status: tuple[str, int, int | None] = ("loading", 0, None)
        self._has_total = False
        self._start_time = monotonic()
        self._is_closed = threading.Event()
        self._thread = threading.Thread(target=self._display_status, daemon=True)

    def report_phase(self, text: str) -> None:
        self._status = (text, 0, None)

    def report_count(self, text: str, completed_count: int, total: int) -> None:
        self._status, self._has_total = (text, completed_count, total), True

    def report_round(self, coordinator: Coordinator | BatchCoordinator, round_count: int) -> None:
        from omo_agents.runtime.batch.coordinator import BatchCoordinator

        if isinstance(coordinator, BatchCoordinator):
            count, finished_count = len(coordinator.seeds), coordinator.finished_count
            text = f"round {coordinator.round:,} of {count:,} replicas"
            if finished_count:
                self.report_count(f"replica {finished_count:,} of {count:,}", finished_count, count)
            else:
                self.report_count(text, coordinator.round, round_count)
            return
        evaluator, is_finished = coordinator.evaluator, coordinator.round == round_count
        snapshots = evaluator.regret_tracker.snapshots
        error = evaluator.compute_error() if is_finished or not snapshots else snapshots[-1].error
        text = f"round {coordinator.round:,}, {coordinator.game.error_name} {error:.1e}"
        self.report_count(text, coordinator.round, round_count)

    def report_iteration(self, iteration: int, gap: float) -> None:
        self.report_phase(f"iteration {iteration}, gap {gap:.1e}")

    def report_trial(self, completed_count: int, trial_count: int) -> None:
        text = f"cell {completed_count:,} of {trial_count:,}"
        self.report_count(text, completed_count, trial_count)

    def start_thread(self) -> None:
        self._thread.start()

    def stop_thread(self) -> None:
        self._is_closed.set()
        self._thread.join()

    def _format_status(self) -> str:
        text, completed_count, total = self._status
        is_analyzing = completed_count == total and not self._is_closed.is_set()
        elapsed = timedelta(seconds=round(monotonic() - self._start_time))
        return f"{text}{', computing the results' * is_analyzing} ({elapsed})"

    def _display_status(self) -> None:
        if messages.is_terminal and not messages.is_dumb_terminal:
            if not self._is_closed.wait(2 * TERMINAL_INTERVAL_SECONDS):
                with suppress(OSError):
                    self._animate_bar()
            return
        while not self._is_closed.wait(LOG_INTERVAL_SECONDS):
            print_message(self._format_status())

    def _animate_bar(self) -> None:
        from rich.progress import BarColumn, Progress, TextColumn

        columns = BarColumn(), TextColumn("{task.description}", markup=False)
        options: dict[str, Any] = {"auto_refresh": False, "transient": True}
        with Progress(
            *columns, console=messages, redirect_stdout=False, redirect_stderr=False, **options
        ) as bar:
            bar.add_task("", total=None)
            (task,) = bar.tasks
            while not self._is_closed.wait(TERMINAL_INTERVAL_SECONDS):
                _, task.completed, task.total = self._status
                task.description = escape_controls(self._format_status())
                bar.refresh()

    def print_final_status(self) -> None:
        if self._has_total:
            print_message(self._format_status())


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


@contextmanager
def _exclude_import_time() -> Iterator[None]:
    """Pause the clock behind `seconds` while a library is imported at its first use."""
    import_module = builtins.__import__

    def import_untimed(name: str, *arguments: Any, **options: Any) -> Any:
        if name in sys.modules:
            return import_module(name, *arguments, **options)
        with pause_timer():
            return import_module(name, *arguments, **options)

    builtins.__import__ = import_untimed
    try:
        yield
    finally:
        builtins.__import__ = import_module


@contextmanager
def capture_progress(is_json: bool = False) -> Iterator[ProgressDisplay]:
    """Show progress and log messages while the block runs."""
    log = logging.getLogger("omo_agents")
    log.handlers, log.propagate = [_ConsoleHandler()], False
    log.setLevel(logging.INFO)
    display = ProgressDisplay()
    display.start_thread()
    try:
        # With --json, what a user's code prints must not reach standard output.
        with redirect_stdout(sys.stderr if is_json else sys.stdout), _exclude_import_time():
            yield display
    finally:
        display.stop_thread()
    display.print_final_status()

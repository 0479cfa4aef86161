"""The `omo` command."""

import atexit
import errno
import gc
import io
import os
import sys
from contextlib import suppress
from typing import NoReturn

from omo_agents._support.errors import OmoError, PlayError
from omo_agents.cli.commands import app

_INTERRUPTED_STATUS = 130


def main() -> None:
    """Run the command, and report each error that a user can act on as one line."""
    # Garbage collection among the libraries' objects, at import and exit, took 25% of a solve.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    if sys.stdout is None:
        _exit_with_error("cannot write to standard output: it is closed")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app(prog_name="omo")
        finally:
            sys.stdout.flush()
    except OmoError as error:
        # A `PlayError` includes the traceback of the user's learner.
        _exit_with_error(error, error.exit_status, keep_newlines=isinstance(error, PlayError))
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED_STATUS)
    except MemoryError as error:
        _exit_with_error(f"out of memory ({error}); use a smaller problem")
    except OSError as error:
        if error.filename is None and error.errno in (errno.ENOSPC, errno.EPIPE, errno.EBADF):
            _exit_on_output_error(error)
        _exit_with_error(error)


def _exit_on_output_error(error: OSError) -> NoReturn:
    # Python flushes standard output again at exit, which would fail in the same way.
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    _exit_with_error(f"cannot write to standard output: {error.strerror}")


def _exit_with_error(message: object, status: int = 2, keep_newlines: bool = False) -> NoReturn:
    from omo_agents.cli.console import print_message

    print_message(f"omo: {message}", keep_newlines)
    sys.exit(status)

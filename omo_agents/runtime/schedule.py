"""The arrival schedule of an asynchronous run, as an array and as a table."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omo_agents._support.arrays import Bools
from omo_agents._support.errors import InputError

#: `run.schedule`, or the path of a run's schedule.csv.
type ScheduleLike = ArrayLike | PathLike[str]


def build_schedule_columns(schedule: Bools) -> dict[str, Any]:
    """Return one row for each query, with 1 for each worker that received its feedback."""
    round_count, queries_per_round, worker_count = schedule.shape
    round_indices, query_indices = np.indices((round_count, queries_per_round)).reshape(2, -1)
    worker_columns = schedule.reshape(-1, worker_count).T.astype(np.uint8)
    return {
        "round": round_indices + 1,
        "query": query_indices + 1,
        **{f"worker_{index}": column for index, column in enumerate(worker_columns)},
    }


def as_schedule(schedule: ScheduleLike) -> Bools:
    """Return `schedule` as booleans of shape (rounds, queries per round, workers).

    Raises:
        InputError: `schedule` has another form, or its file cannot be read.
    """
    if isinstance(schedule, str | PathLike):
        return _read_schedule(schedule)
    entries = np.asarray(schedule, dtype=None if isinstance(schedule, np.ndarray) else object)
    if entries.ndim != 3 or entries.size == 0 or not np.isin(entries, (0, 1)).all():
        raise InputError(
            "schedule must be the `run.schedule` of an asynchronous run: booleans of shape "
            f"(rounds, queries per round, workers); got {schedule!r:.60}"
        )
    return entries.astype(bool)


def _read_schedule(path: str | PathLike[str]) -> Bools:
    import pandas as pd

    try:
        with Path(path).open("rb") as file:
            table = pd.read_csv(file, dtype=np.int64)
        shape = (-1, int(table["query"].max()), len(table.columns) - 2)
        schedule = as_schedule(table.iloc[:, 2:].to_numpy().reshape(shape))
        if table.equals(pd.DataFrame(build_schedule_columns(schedule), dtype=np.int64)):
            return schedule
    except OSError as error:
        raise InputError(f"cannot read the schedule {path}: {error.strerror}") from None
    except ValueError, KeyError, OverflowError:
        pass
    raise InputError(
        f"{path} is not the schedule.csv of an asynchronous run: it needs the columns round, "
        "query, worker_0, ..., a row for each query in order, and 0 or 1 for each worker"
    )

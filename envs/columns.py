"""Index operations on flat arrays that hold one row per replica of an environment."""

from itertools import pairwise

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents.jit import kernel


def offsets_to_slices(offsets: Ints) -> list[slice]:
    return [slice(*edges) for edges in pairwise(offsets.tolist())]


@kernel()
def copy_columns(
    source: Floats, source_columns: Ints, target: Floats, target_columns: Ints, row_count: int
) -> None:
    """Set `target[:, target_columns] = source[:, source_columns]`, on flat row-major arrays."""
    source_width, target_width = len(source) // row_count, len(target) // row_count
    for row in range(row_count):
        source_start, target_start = row * source_width, row * target_width
        for index in range(len(source_columns)):
            # Unsigned indices spare Numba its check for negative ones.
            value = source[np.uint64(source_start + source_columns[index])]
            target[np.uint64(target_start + target_columns[index])] = value


@kernel()
def select_columns(source: Floats, columns: Ints, row_count: int) -> Floats:
    """Return `source[:, columns]`, on flat row-major arrays."""
    target = np.empty(row_count * len(columns))
    copy_columns(source, columns, target, np.arange(len(columns)), row_count)
    return target

"""Builds each agent's observation: one flat vector of the signals that it observes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from omo_agents._support.arrays import Floats, Ints, compute_offsets, concatenate_ranges
from omo_agents._support.errors import InputError
from omo_agents.envs.columns import offsets_to_slices
from omo_agents.jit import kernel

#: The maximum number of values in all agents' observations of one step.
MAX_OBSERVATION_SIZE = 20_000_000
#: Normalized observations are clipped to this magnitude.
MAX_NORMALIZED_VALUE = 10.0
_EMPTY_SIGNALS = (np.empty(0),) * 5  # one for each kind of signal
_BLOCK_ROW_COUNT = 16


class SignalSlices(NamedTuple):
    """Agent i observes the entries `columns[starts[i] : starts[i] + sizes[i]]` of a signal."""

    columns: Ints
    starts: Ints
    sizes: Ints


class ObservationEncoder:
    """Splits the signals named in `observe`, a subset of `available`, among the agents.

    With `is_padded`, zeros extend each agent's slice of a signal to the largest such slice.
    """

    def __init__(
        self, observe: str | Sequence[str], available: Mapping[str, SignalSlices], is_padded: bool
    ) -> None:
        self.signal_names = _validate_signal_names(observe, available)
        signals = [available[name] for name in self.signal_names]
        # These arrays have a row for each agent and a column for each signal.
        self._sizes = np.column_stack([signal.sizes for signal in signals])
        self._widths = np.maximum(self._sizes, self._sizes.max(axis=0) * is_padded)
        self._starts = compute_offsets(self._widths.ravel())[:-1].reshape(self._sizes.shape)
        self.size = int(self._widths.sum())
        if self.size > MAX_OBSERVATION_SIZE:
            raise InputError(
                f"the agents would observe {self.size:,} values per step, but the limit is "
                f'{MAX_OBSERVATION_SIZE:,}; remove "public" from observe'
            )
        self.slices = offsets_to_slices(compute_offsets(self._widths.sum(axis=1)))
        self._has_padding = bool((self._widths > self._sizes).any())
        self._factors: Floats | None = None
        copies = [
            (columns[concatenate_ranges(starts, sizes)], concatenate_ranges(targets, sizes))
            for (columns, starts, sizes), targets in zip(signals, self._starts.T, strict=True)
        ]
        self._columns = np.hstack(copies).astype(np.uint32)
        self._column_offsets = compute_offsets(self._sizes.sum(axis=0))

    def set_scales(self, scales: Mapping[str, Floats]) -> None:
        """Normalize from now on: divide agent i's slice of a signal by `scales[name][i]`."""
        agent_scales = np.column_stack([scales[name] for name in self.signal_names])
        self._factors = np.repeat(1 / agent_scales.ravel(), self._widths.ravel())

    def get_layout(self, agent_index: int) -> dict[str, slice]:
        starts = (self._starts[agent_index] - self._starts[agent_index, 0]).tolist()
        entries = zip(self.signal_names, starts, self._sizes[agent_index].tolist(), strict=True)
        return {name: slice(start, start + size) for name, start, size in entries}

    def create_space(self, agent_index: int) -> spaces.Box:
        return create_box(int(self._widths[agent_index].sum()), self._factors is not None)

    def gather_signals(self, signals: Mapping[str, Floats], replica_count: int) -> Floats:
        """Return all agents' observations in the game's units, replica by replica."""
        values = (np.zeros if self._has_padding else np.empty)(replica_count * self.size)
        # One tuple length for all choices of signals avoids compiling the kernel for each.
        arrays = [np.ascontiguousarray(signals[name], np.float64) for name in self.signal_names]
        sources = (*arrays, *_EMPTY_SIGNALS[len(arrays) :])
        _copy_signals(sources, self._columns, self._column_offsets, values, replica_count)
        return values

    def split_observations(self, values: Floats, batch_shape: tuple[int, ...]) -> list[Floats]:
        """Return each agent's part of `values`, normalized if `set_scales` was called."""
        if self._factors is not None:
            values = scale_and_clip(values, self._factors)
        if not batch_shape:
            return [values[span] for span in self.slices]
        rows = values.reshape(-1, self.size)
        return [rows[:, span] for span in self.slices]


@kernel(_nrt=False)
def _copy_signals(
    sources: tuple[Floats, ...], columns: Ints, offsets: Ints, target: Floats, row_count: int
) -> None:
    """Copy `columns[0]` of each source to `columns[1]` of `target`, a few rows at a time."""
    width = len(target) // row_count
    for first_row in range(0, row_count, _BLOCK_ROW_COUNT):
        for index in range(len(offsets) - 1):
            source, source_width = sources[index], len(sources[index]) // row_count
            for row in range(first_row, min(first_row + _BLOCK_ROW_COUNT, row_count)):
                source_row, target_row = source[row * source_width :], target[row * width :]
                for i in range(np.uint64(offsets[index]), np.uint64(offsets[index + 1])):
                    target_row[columns[1, i]] = source_row[columns[0, i]]


def create_box(size: int, is_normalized: bool) -> spaces.Box:
    if is_normalized:
        return spaces.Box(-MAX_NORMALIZED_VALUE, MAX_NORMALIZED_VALUE, (size,), np.float32)
    return spaces.Box(-np.inf, np.inf, (size,), np.float64)


@kernel()
def scale_and_clip(values: Floats, factors: Floats) -> Any:
    """Return each row of `values` times `factors`, clipped, as a flat float32 array."""
    result = np.empty(len(values), np.float32)
    for start in range(0, len(values), len(factors)):
        source, target = values[start : start + len(factors)], result[start : start + len(factors)]
        for i in range(len(source)):
            target[i] = min(
                max(source[i] * factors[i], -MAX_NORMALIZED_VALUE), MAX_NORMALIZED_VALUE
            )
    return result


def _validate_signal_names(
    observe: str | Sequence[str], available: Mapping[str, SignalSlices]
) -> tuple[str, ...]:
    names = list(observe) if isinstance(observe, list | tuple) else [observe]
    if not names or not all(isinstance(name, str) and name in available for name in names):
        raise InputError(
            f"observe must list one or more of {', '.join(map(repr, available))}; "
            f"got {observe!r:.60}"
        )
    return tuple(dict.fromkeys(map(str, names)))

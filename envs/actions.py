"""Converts agents' actions to strategies, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from omo_agents._support.arrays import (
    Bools,
    Floats,
    Ints,
    as_vector,
    compute_offsets,
    concatenate_ranges,
)
from omo_agents._support.errors import InputError, PlayError
from omo_agents.envs.columns import offsets_to_slices, select_columns
from omo_agents.jit import kernel
from omo_agents.sets.base import StrategySet
from omo_agents.sets.box import Box
from omo_agents.sets.simplex import Simplex

#: A learner's rounding error may exceed a bound by this fraction of the box's size.
_BOUND_TOLERANCE = 1e-9


def find_simplex_coordinates(space: StrategySet) -> Bools:
    """Return whether each coordinate of `space` belongs to a simplex."""
    is_simplex = [isinstance(factor, Simplex) for factor in space.factor_sets]
    return np.repeat(is_simplex, [factor.dimension for factor in space.factor_sets])


class ContinuousActionCodec:
    """An action is the agent's strategy, except that a simplex takes weights from 0 to 1.

    Any finite action is repaired: it is clipped to the bounds, weights are scaled to their total
    (all zeros are an even split), and a point outside any other set is projected onto it.

    Args:
        names: The agents' names.
        space: The agents' sets.
        box: The lower bound, starting value and upper bound of each coordinate, as three rows.
        is_normalized: Whether the actions −1, 0 and 1 stand for the three rows of `box`.
        is_padded: Whether every action has the size of the largest set.
    """

    def __init__(
        self,
        names: Sequence[str],
        space: StrategySet,
        box: Floats,
        is_normalized: bool,
        is_padded: bool,
    ) -> None:
        self.names, self.space, self._is_normalized = names, space, is_normalized
        self._box, self._totals = box.copy(), np.ones(space.dimension)
        self._box[:, find_simplex_coordinates(space)] = [[0.0], [0.5], [1.0]]
        self._slices = offsets_to_slices(space.block_offsets)
        sizes = space.block_sizes
        action_sizes = np.full_like(sizes, sizes.max()) if is_padded else sizes
        self.action_sizes: list[int] = action_sizes.tolist()
        self._used_columns = concatenate_ranges(compute_offsets(action_sizes)[:-1], sizes)
        self._has_padding = bool((action_sizes > sizes).any())
        spans = offsets_to_slices(compute_offsets([part.dimension for part in space.factor_sets]))
        factors = zip(space.factor_sets, spans, strict=True)
        self._non_box_sets = [(part, span) for part, span in factors if not isinstance(part, Box)]
        for factor, span in self._non_box_sets:
            if isinstance(factor, Simplex):
                self._totals[span] = factor.spread(factor.total)

    def create_space(self, agent_index: int) -> spaces.Space[Any]:
        if self._is_normalized:
            return spaces.Box(-1, 1, (self.action_sizes[agent_index],), np.float32)
        low, _, high = self._box[:, self._slices[agent_index]]
        return spaces.Box(low, high, dtype=np.float64)

    def create_masks(self) -> Any:
        """Return an int8 row for each agent, with 1 for each entry that is not padding."""
        return (np.arange(max(self.action_sizes)) < self.space.block_sizes[:, None]).view(np.int8)

    def sample_actions(self, rng: np.random.Generator) -> Sequence[Any]:
        """Return a uniformly random normalized action for each agent."""
        offsets = compute_offsets(self.action_sizes)
        return np.split(rng.uniform(-1, 1, offsets[-1]), offsets[1:-1])

    def decode_actions(self, actions: Sequence[Any], batch_shape: tuple[int, ...] = ()) -> Floats:
        """Return the agents' strategies as one flat array, replica by replica.

        Args:
            actions: For each agent, an array of shape `(*batch_shape, action_size)`.
            batch_shape: `(num_envs,)` in a vector environment, and otherwise empty.
        """
        try:
            array = np.concatenate(actions, axis=-1, dtype=np.float64)
            sizes = [np.shape(a)[-1] for a in actions] if batch_shape else list(map(len, actions))
            is_valid = array.shape[:-1] == batch_shape and sizes == self.action_sizes
        except TypeError, ValueError:
            is_valid = False
        if is_valid:
            values: Floats = array.ravel()
            if self._has_padding:
                values = select_columns(values, self._used_columns, array.size // array.shape[-1])
            if _map_to_box(values, self._box, self._is_normalized):
                return self._map_to_sets(values)
        entries = zip(self.names, actions, self.action_sizes, strict=True)
        arrays = [_as_action(name, action, (*batch_shape, size)) for name, action, size in entries]
        return self.decode_actions(arrays, batch_shape)

    def _map_to_sets(self, values: Floats) -> Floats:
        for factor, span in self._non_box_sets:
            rows = values.reshape(-1, self.space.dimension)
            if isinstance(factor, Simplex):
                _normalize_weights(rows, span.start + factor.block_offsets, factor.total)
            else:
                rows[:, span] = [factor.project(row[span]) for row in rows]
        return values

    def encode_action(self, agent_index: int, strategy: Floats) -> Any:
        """Return the action that plays `strategy`."""
        span = self._slices[agent_index]
        values, (low, start, high) = strategy / self._totals[span], self._box[:, span]
        clipped = np.clip(values, low, high)
        excess = np.abs(values - clipped)
        if not excess.max() <= _BOUND_TOLERANCE * (high - low).max():
            index = int(excess.argmax())
            raise PlayError(
                f"the learner of {self.names[agent_index]!r} plays {values[index]:.4g}, outside "
                f"its action bounds of {low[index]:.4g} to {high[index]:.4g}; raise the "
                "environment's limit, or lower the learner's step"
            )
        if not self._is_normalized:
            return clipped
        action = np.zeros(self.action_sizes[agent_index], np.float32)
        width = np.where(clipped > start, high - start, start - low)
        np.divide(clipped - start, width, out=action[: len(width)], where=width > 0)
        return action


class DiscreteActionCodec(ContinuousActionCodec):
    """An action is the index of the one coordinate that gets the agent's whole total.

    An index in the padding is taken modulo the agent's number of coordinates.
    """

    def create_space(self, agent_index: int) -> spaces.Space[Any]:
        return spaces.Discrete(self.action_sizes[agent_index])

    def sample_actions(self, rng: np.random.Generator) -> Any:
        return rng.integers(self.space.block_sizes)

    def decode_actions(self, actions: Sequence[Any], batch_shape: tuple[int, ...] = ()) -> Floats:
        try:
            choices = np.array(actions).T
        except ValueError:
            choices = np.empty(0)
        is_valid = choices.dtype.kind in "iu" and choices.shape == (*batch_shape, len(self.names))
        if not (is_valid and ((choices >= 0) & (choices < self.action_sizes)).all()):
            entries = zip(self.names, actions, self.action_sizes, strict=True)
            choices = np.array([_as_choice(*entry, batch_shape) for entry in entries]).T
        columns = self.space.block_offsets[:-1] + choices.astype(np.int64) % self.space.block_sizes
        values = np.zeros((*batch_shape, self.space.dimension))
        np.put_along_axis(values, columns, self._totals[columns], axis=-1)
        return values.ravel()

    def encode_action(self, agent_index: int, strategy: Floats) -> Any:
        if np.count_nonzero(strategy) > 1:
            raise PlayError(
                f"the learner of {self.names[agent_index]!r} splits its flow over several routes, "
                "but a driver takes one; call learner_policies with draw=True to sample it"
            )
        return int(strategy.argmax())


def _as_action(name: str, action: Any, shape: tuple[int, ...]) -> Floats:
    description = f"the action of {name!r}"
    is_batch = len(shape) > 1
    vector = as_vector(description, np.array(action, object).ravel() if is_batch else action)
    actual_shape = np.shape(action) if is_batch else vector.shape
    if actual_shape != shape:
        raise InputError(f"{description} must have shape {shape}, got {np.shape(action)}")
    return vector.reshape(shape)


def _as_choice(name: str, action: Any, size: int, batch_shape: tuple[int, ...]) -> Any:
    choices = np.array(action, object)
    is_scalar = isinstance(action, np.ndarray) and action.size == 1 and not batch_shape
    is_in_range = all(isinstance(i, int | np.integer) and 0 <= i < size for i in choices.flat)
    if is_in_range and (is_scalar or choices.shape == batch_shape):
        return choices.astype(np.int64).reshape(batch_shape)
    expected = f"{batch_shape[0]} integers" if batch_shape else "an integer"
    raise InputError(
        f"the action of {name!r} must be {expected} from 0 to {size - 1}, got {action!r:.60}"
    )


@kernel()
def _map_to_box(values: Floats, box: Floats, is_normalized: bool) -> bool:
    """Scale and clip each row of `values` in place. Return whether all values are finite."""
    nonfinite_count = 0
    for i in range(len(values)):
        nonfinite_count += not abs(values[i]) < np.inf
    low, start, high = box[0], box[1], box[2]
    for offset in range(0, len(values), len(low)):
        row = values[offset : offset + len(low)]
        # These loops have no branches, so that they are vectorized.
        for i in range(len(row) if is_normalized else 0):
            increase = max(row[i], 0.0) * (high[i] - start[i])
            row[i] = start[i] + increase + min(row[i], 0.0) * (start[i] - low[i])
        for i in range(len(row)):
            row[i] = min(max(row[i], low[i]), high[i])
    return nonfinite_count == 0


@kernel()
def _normalize_weights(rows: Floats, offsets: Ints, totals: Floats) -> None:
    for weights in rows:
        for block in range(len(totals)):
            start, end, mass = offsets[block], offsets[block + 1], 0.0
            for i in range(start, end):
                mass += weights[i]
            for i in range(start, end):
                weights[i] = totals[block] * (weights[i] / mass if mass > 0 else 1 / (end - start))

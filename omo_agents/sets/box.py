"""Boxes and orthants."""

from copy import copy
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from omo_agents._support.arrays import Floats, Ints, as_count, as_vector
from omo_agents._support.errors import InputError
from omo_agents.jit import kernel
from omo_agents.sets.base import StrategySet
from omo_agents.sets.blocks import compute_block_max
from omo_agents.sets.operators import (
    DiagonalPlusLowRank,
    SymmetricOperator,
)


class Box(StrategySet):
    """The points x with low ≤ x ≤ high.

    Args:
        low: The lower bounds, or one for all coordinates. They may be −∞.
        high: The upper bounds, or one for all coordinates. They may be ∞.
        start: The learners' first point. The default is the point nearest to zero.

    Raises:
        InputError: If the bounds differ in length, the box is empty, or `start` is outside it.

    >>> Box([0, 0], [1, 2]).project(np.array([3.0, -1.0]))
    array([1., 0.])
    """

    _coordinate_fields: ClassVar[tuple[str, ...]] = ("centre", "low", "high")

    def __init__(self, low: ArrayLike, high: ArrayLike, start: ArrayLike | None = None) -> None:
        dimension = as_count("a Box's dimension", max(np.size(low), np.size(high)))
        self.low = as_vector("low", low, dimension, finite=False)
        self.high = as_vector("high", high, dimension, finite=False)
        is_empty = (self.low > self.high) | (self.low == np.inf) | (self.high == -np.inf)
        if is_empty.any():
            index = int(is_empty.argmax())
            raise InputError(
                f"the Box is empty: low[{index}] is {self.low[index]} "
                f"and high[{index}] is {self.high[index]}"
            )
        super().__init__(np.clip(0.0, self.low, self.high))
        if start is not None:
            self._set_start(as_vector("start", start, dimension))

    def split_into_players(self, block_sizes: ArrayLike) -> Self:
        """Return this box as the sets of several players.

        Args:
            block_sizes: Each player's number of coordinates.

        Raises:
            InputError: Unless `block_sizes` are positive and sum to `dimension`.
        """
        sizes = np.asarray(block_sizes, dtype=np.int64)
        if sizes.ndim != 1 or sizes.sum() != self.dimension or sizes.min() < 1:
            raise InputError(
                f"block_sizes must be positive and sum to {self.dimension}, got {block_sizes!r:.60}"
            )
        result = copy(self)
        result._set_block_sizes(sizes)
        return result

    def project(self, x: Floats) -> Floats:
        return _clip_to_bounds(self.check_vector("x", x), self.low, self.high)

    def mirror_scaled(self, factors: Floats, scores: Floats) -> Floats:
        if type(self) not in (Box, Orthant):  # A subclass may have another `mirror` or `project`.
            return super().mirror_scaled(factors, scores)
        factors = self._check_player_values("factors", factors)
        scores, offsets = self.check_vector("scores", scores), self.block_offsets
        return _clip_scaled_scores(factors, scores, *self._mirror_parameters, offsets)

    @cached_property
    def _mirror_parameters(self) -> tuple[Any, Any, Any]:
        """`centre`, `low` and `high`, as scalars if all are constant, which saves memory reads."""
        centre, low, high = arrays = self.centre, self.low, self.high
        is_constant = all((array == array[0]).all() for array in arrays)
        return (centre.item(0), low.item(0), high.item(0)) if is_constant else arrays

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cache, because callers of `copy` replace the arrays."""
        return {name: value for name, value in vars(self).items() if name != "_mirror_parameters"}

    def best_response(self, cost: Floats) -> Floats:
        cost = self.check_vector("cost", cost)
        return np.where(cost > 0, self.low, np.where(cost < 0, self.high, self.centre))

    @property
    def regularizer_range(self) -> Floats:
        max_distance = np.maximum(self.high - self.centre, self.centre - self.low)
        return self.totals(max_distance**2) / 2

    @property
    def diameter(self) -> Floats:
        return np.sqrt(self.totals((self.high - self.low) ** 2))

    def compute_squared_local_norm(self, vector: Floats, point: Floats | None = None) -> Floats:
        if point is None:
            return self.inner(vector, vector)
        vector, point = self.check_vector("vector", vector), self.check_vector("point", point)
        return _compute_free_squared_norm(vector, point, self.low, self.high, self.block_offsets)

    def inner_ball(self, length: float) -> tuple[Floats, Floats]:
        width = np.where(self.high > self.low, self.high - self.low, np.inf)
        radius = np.minimum(-compute_block_max(-width, self.block_offsets) / 2, length)
        margin = self.project_onto_tangent_space(self.spread(radius))
        return np.clip(self.centre, self.low + margin, self.high - margin), radius

    def project_onto_tangent_space(self, vector: Floats) -> Floats:
        return np.where(self.high > self.low, self.check_vector("vector", vector), 0.0)

    @property
    def affine_dimension(self) -> Ints:
        return self.totals(1.0 * (self.high > self.low)).astype(np.int64)

    def with_coordinate_weights(self, weights: Floats) -> StrategySet:
        return self if (weights == 1).all() else WeightedBox(self, weights)

    def truncate_to_radius(self, radius: float) -> Self:
        truncated = copy(self)
        truncated.low = np.where(np.isinf(self.low), self.centre - radius, self.low)
        truncated.high = np.where(np.isinf(self.high), self.centre + radius, self.high)
        return truncated

    @property
    def bounding_box(self) -> tuple[Floats, Floats]:
        return self.low, self.high

    def compute_projection_jacobian(self, z: Floats, x: Floats) -> SymmetricOperator:
        return self.build_tangent_projector(1.0 * (z == x))

    def build_tangent_projector(self, weights: Floats) -> SymmetricOperator:
        return DiagonalPlusLowRank(self.project_onto_tangent_space(weights))

    def equalize_weights(self, weights: Floats) -> Floats:
        return weights

    def build_cvxpy_form(
        self, step: Any, gain: Any, origin: Floats, unit: Floats
    ) -> tuple[list[Any], Any]:
        import cvxpy as cp

        constraints, support = [], 0.0
        for sign, bound in ((-1, (self.low - origin) / unit), (1, (self.high - origin) / unit)):
            if len(indices := np.flatnonzero(np.isfinite(bound))):
                multipliers = cp.Variable(len(indices), nonneg=True)
                constraints.append(sign * step[indices] <= sign * bound[indices])
                support += sign * bound[indices] @ multipliers
                selection = scipy.sparse.eye_array(self.dimension, format="csc")[:, indices]
                gain = gain - sign * selection @ multipliers
        return [*constraints, gain == 0], support


class WeightedBox(Box):
    """A box with the regulariser Σ (x − centre)² / (2·weights). Bounded players have weights 1."""

    _coordinate_fields = (*Box._coordinate_fields, "weights")

    def __init__(self, box: Box, weights: Floats) -> None:
        vars(self).update(vars(box))
        self.weights = box.check_vector("weights", weights)

    def mirror(self, scores: Floats) -> Floats:
        return super().mirror(self.weights * self.check_vector("scores", scores))

    def compute_dual_point(self, x: Floats) -> Floats:
        return super().compute_dual_point(x) / self.weights

    def divergence(self, u: Floats, x: Floats) -> Floats:
        difference = self.check_vector("u", u) - self.check_vector("x", x)
        return self.inner(difference, difference / self.weights) / 2

    def dual_norm(self, vector: Floats) -> Floats:
        return np.sqrt(self.compute_squared_local_norm(vector))

    def compute_squared_local_norm(self, vector: Floats, point: Floats | None = None) -> Floats:
        scaled = np.sqrt(self.weights) * self.check_vector("vector", vector)
        return super().compute_squared_local_norm(scaled, point)


class Orthant(Box):
    """The points x ≥ 0.

    Args:
        dimension: The number of coordinates.
        start: The learners' first point. The default is zero.

    Raises:
        InputError: If `dimension` is not a positive integer, or `start` has a negative entry.
    """

    def __init__(self, dimension: int, start: ArrayLike | None = None) -> None:
        super().__init__(np.zeros(as_count("dimension", dimension)), np.inf, start)


@kernel()
def _clip_value(value: float, low: float, high: float) -> float:
    """Clip `value`, and propagate NaN."""
    value = low if value < low else value
    return high if value > high else value


@kernel()
def _clip_to_bounds(x: Floats, low: Floats, high: Floats) -> Floats:
    result = np.empty(len(x))
    for i in range(len(x)):
        result[i] = _clip_value(x[i], low[i], high[i])
    return result


@kernel()
def _get_entry(values: Floats | float, index: int) -> Any:
    if isinstance(values, float):
        return values
    return values[index]


@kernel()
def _clip_scaled_scores(
    factors: Floats,
    scores: Floats,
    centre: Floats | float,
    low: Floats | float,
    high: Floats | float,
    offsets: Ints,
) -> Floats:
    result = np.empty(len(scores))
    for block in range(len(factors)):
        factor = factors[block]
        for i in range(np.uint64(offsets[block]), np.uint64(offsets[block + 1])):
            value = _get_entry(centre, i) + factor * scores[i]
            result[i] = _clip_value(value, _get_entry(low, i), _get_entry(high, i))
    return result


@kernel(fastmath={"reassoc", "contract"})
def _compute_free_squared_norm(
    gradient: Floats, x: Floats, low: Floats, high: Floats, offsets: Ints
) -> Floats:
    """Return each block's Σ g², omitting entries whose descent direction leaves the box."""
    result = np.empty(len(offsets) - 1)
    for block in range(len(result)):
        total = 0.0
        for i in range(np.uint64(offsets[block]), np.uint64(offsets[block + 1])):
            g = gradient[i]
            is_blocked = ((g > 0) & (x[i] <= low[i])) | ((g < 0) & (x[i] >= high[i]))
            total += 0.0 if is_blocked else g * g
        result[block] = total
    return result

"""Scaled simplices, in the entropic and the Euclidean geometry."""

from copy import copy
from itertools import pairwise
from math import sqrt
from typing import Any, Self, get_args

import numpy as np
import scipy
from numpy.typing import ArrayLike

from omo_agents._support.arrays import Floats, Ints, as_count, as_positive, as_vector
from omo_agents._support.errors import InputError
from omo_agents._support.threads import get_thread_count, map_in_threads
from omo_agents.jit import kernel
from omo_agents.sets.base import Geometry, Scales, StrategySet
from omo_agents.sets.blocks import compute_block_max, find_block_argmax
from omo_agents.sets.operators import (
    SymmetricOperator,
    build_block_rank_one,
)

#: Smaller exponents give nearly subnormal numbers, on which arithmetic is many times slower.
_MIN_EXPONENT = -650.0
_START_SMOOTHING = 1e-8
#: Below this many coordinates, starting threads costs more than it saves.
_MIN_THREADED_SIZE = 100_000


def as_geometry(geometry: Geometry) -> Geometry:
    if geometry not in get_args(Geometry.__value__):
        raise InputError(f'geometry must be "entropy" or "euclidean", got {geometry!r}')
    return geometry


class Simplex(StrategySet):
    """The points x ≥ 0 with Σx = total.

    Args:
        dimension: The number of coordinates.
        total: The positive sum of the coordinates.
        geometry: With "entropy", h(x) = Σ x log(x / start) and `mirror` is the logit map. With
            "euclidean", `mirror` is a projection.
        start: The learners' first point, positive under "entropy". The default is uniform.

    Raises:
        InputError: If an argument is out of range, or `start` is outside the simplex.

    >>> Simplex(2, total=4).mirror(np.log([1.0, 3.0]))
    array([1., 3.])
    """

    _coordinate_fields = ("centre",)
    _player_fields = ("total",)
    #: Makes `supports_operation("simplex")` true.
    simplex = True

    def __init__(
        self,
        dimension: int,
        total: float = 1.0,
        geometry: Geometry = "entropy",
        start: ArrayLike | None = None,
    ) -> None:
        self.total: Floats = np.array([as_positive("total", total)])
        super().__init__(np.full(as_count("dimension", dimension), total / dimension))
        if start is not None:
            self._set_start(as_vector("start", start, dimension))
        self._set_geometry(geometry)

    @classmethod
    def from_block_sizes(
        cls, block_sizes: Ints, totals: Floats, geometry: Geometry = "entropy"
    ) -> Self:
        """Return the simplices of many players as one set.

        Args:
            block_sizes: Each player's number of coordinates.
            totals: Each player's sum of coordinates.
            geometry: "entropy" or "euclidean".

        Raises:
            InputError: If a size is not positive, or `totals` has another length.
        """
        sizes = np.asarray(block_sizes, dtype=np.int64)
        if sizes.ndim != 1 or sizes.min(initial=1) < 1:
            raise InputError(f"block_sizes must list positive integers, got {block_sizes!r:.60}")
        result = cls(1, geometry=geometry)
        result._set_block_sizes(sizes)
        result.total = as_vector("totals", totals, len(sizes))
        result.centre = result.spread(result.total / sizes)
        return result

    def _set_geometry(self, geometry: Geometry) -> None:
        self.geometry = as_geometry(geometry)
        if geometry == "entropy" and self.centre.min() <= 0:
            raise InputError(
                "the entropy geometry needs a start whose entries are all positive, "
                f"but start[{self.centre.argmin()}] is {self.centre.min()}"
            )

    def with_start(self, start: Floats) -> StrategySet:
        result = super().with_start(start)
        # The entropic mirror map could never leave a face, so each coordinate keeps some mass.
        uniform = self.spread(self.total / self.block_sizes)
        result.centre = (1 - _START_SMOOTHING) * result.centre + _START_SMOOTHING * uniform
        return result

    def with_geometry(self, geometry: Geometry) -> Self:
        result = copy(self)
        result._set_geometry(geometry)
        return result

    def project(self, x: Floats) -> Floats:
        return project_onto_simplices(self.check_vector("x", x), self.total, self.block_offsets)

    def mirror(self, scores: Floats) -> Floats:
        return self.normalize_scores(scores)[0]

    def normalize_scores(self, scores: Floats) -> tuple[Floats, Floats]:
        scores = self.check_vector("scores", scores)
        if self.geometry == "entropy":
            return apply_logit_map(scores, self.centre, self.total, self.block_offsets)
        x = self.project(self.centre + scores)
        return x, x - self.centre

    def compute_dual_point(self, x: Floats) -> Floats:
        if self.geometry == "euclidean":
            return super().compute_dual_point(x)
        with np.errstate(divide="ignore"):
            return np.log(self.check_vector("x", x) / self.centre)

    def divergence(self, u: Floats, x: Floats) -> Floats:
        if self.geometry == "euclidean":
            return super().divergence(u, x)
        u, x = self.check_vector("u", u), self.check_vector("x", x)
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.totals(np.where(u > 0, u * np.log(u / x), 0.0))

    def dual_norm(self, vector: Floats) -> Floats:
        if self.geometry == "euclidean":
            return super().dual_norm(vector)
        return compute_block_max(np.abs(self.check_vector("vector", vector)), self.block_offsets)

    def best_response(self, cost: Floats) -> Floats:
        vertex = np.zeros(self.dimension)
        vertex[find_block_argmax(-self.check_vector("cost", cost), self.block_offsets)] = self.total
        return vertex

    @property
    def strong_convexity(self) -> Floats:
        return 1 / self.total if self.geometry == "entropy" else super().strong_convexity

    @property
    def regularizer_range(self) -> Floats:
        return self.divergence(self.best_response(self.centre), self.centre)

    @property
    def diameter(self) -> Floats:
        return self.total * (2.0 if self.geometry == "entropy" else sqrt(2))

    def compute_squared_local_norm(self, vector: Floats, point: Floats | None = None) -> Floats:
        # A constant added to all of a player's costs does not change its update.
        if self.geometry == "euclidean":
            return super().compute_squared_local_norm(self.project_onto_tangent_space(vector))
        vector, offsets = self.check_vector("vector", vector), self.block_offsets
        span = compute_block_max(vector, offsets) + compute_block_max(-vector, offsets)
        return self.total * span * span / 4

    def compute_adagrad_constants(self, scales: Scales) -> tuple[Floats, Floats]:
        if self.geometry == "euclidean":
            return super().compute_adagrad_constants(scales)
        radius = np.sqrt(2 * np.maximum(self.regularizer_range, self.total / 2))
        return radius, scales.cost**2 * self.total

    def inner_ball(self, length: float) -> tuple[Floats, Floats]:
        uniform_value = self.total / self.block_sizes
        return self.spread(uniform_value), uniform_value

    def project_onto_tangent_space(self, vector: Floats) -> Floats:
        return vector - self.spread(self.totals(vector) / self.block_sizes)

    @property
    def affine_dimension(self) -> Ints:
        return self.block_sizes - 1

    @property
    def bounding_box(self) -> tuple[Floats, Floats]:
        return np.zeros(self.dimension), self.spread(self.total)

    def compute_projection_jacobian(self, z: Floats, x: Floats) -> SymmetricOperator:
        return self.build_tangent_projector(1.0 * (x > 0))

    def build_tangent_projector(self, weights: Floats) -> SymmetricOperator:
        return build_block_rank_one(weights, weights, -1 / self.totals(weights), self.block_offsets)

    def build_cvxpy_form(
        self, step: Any, gain: Any, origin: Floats, unit: Floats
    ) -> tuple[list[Any], Any]:
        import cvxpy as cp

        block_sums = scipy.sparse.csr_array(
            (np.ones(self.dimension), np.arange(self.dimension), self.block_offsets)
        )
        slack = block_sums.T @ cp.Variable(self.player_count) - gain
        return [step >= -origin / unit, block_sums @ step == 0, slack >= 0], slack @ (origin / unit)


def apply_logit_map(
    scores: Floats, prior: Floats, totals: Floats, offsets: Ints
) -> tuple[Floats, Floats]:
    """Return x ∝ prior·exp(scores), scaled to each block's total, and log(x / prior)."""
    if len(scores) < _MIN_THREADED_SIZE:
        return _allocate_logit_map(scores, prior, totals, offsets)
    x, dual_point = np.empty(len(scores)), np.empty(len(scores))

    def fill_blocks(blocks: tuple[int, int]) -> None:
        _fill_logit_map(scores, prior, totals[slice(*blocks)], offsets[blocks[0] :], x, dual_point)

    cuts = np.linspace(0, len(totals), get_thread_count() + 1).astype(int).tolist()
    map_in_threads(fill_blocks, list(pairwise(cuts)))
    return x, dual_point


@kernel()
def _allocate_logit_map(
    scores: Floats, prior: Floats, totals: Floats, offsets: Ints
) -> tuple[Floats, Floats]:
    x, dual_point = np.empty(len(scores)), np.empty(len(scores))
    _fill_logit_map(scores, prior, totals, offsets, x, dual_point)
    return x, dual_point


@kernel()
def _fill_logit_map(
    scores: Floats, prior: Floats, totals: Floats, offsets: Ints, x: Floats, dual_point: Floats
) -> None:
    for block in range(len(totals)):
        first, end = np.uint64(offsets[block]), np.uint64(offsets[block + 1])
        maximum = scores[first]
        for i in range(first, end):
            maximum = max(maximum, scores[i])
        mass = 0.0
        for i in range(first, end):
            exponent = scores[i] - maximum
            x[i] = 0.0 if exponent < _MIN_EXPONENT else prior[i] * np.exp(exponent)
            mass += x[i]
        scale = totals[block] / mass
        log_scale = np.log(scale)
        for i in range(first, end):
            x[i] *= scale
            dual_point[i] = (scores[i] - maximum) + log_scale


@kernel()
def project_onto_simplices(y: Floats, totals: Floats, offsets: Ints) -> Floats:
    """Project by Michelot's method. Subtracting each block's maximum keeps large inputs exact."""
    x = np.empty(len(y))
    for block in range(len(totals)):
        first, end = offsets[block], offsets[block + 1]
        maximum = y[first]
        for i in range(first, end):
            maximum = max(maximum, y[i])
        threshold, previous_count = -totals[block], end - first + 1
        while True:
            support_count, mass = 0, 0.0
            for i in range(first, end):
                if y[i] - maximum > threshold:
                    support_count += 1
                    mass += y[i] - maximum
            if support_count >= previous_count:
                break
            threshold, previous_count = (mass - totals[block]) / support_count, support_count
        for i in range(first, end):
            x[i] = max(y[i] - maximum - threshold, 0.0)
    return x

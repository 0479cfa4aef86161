"""Euclidean balls."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omo_agents._support.arrays import Floats, as_count, as_positive, as_vector
from omo_agents.sets.base import StrategySet
from omo_agents.sets.operators import (
    SymmetricOperator,
    build_block_rank_one,
)


class Ball(StrategySet):
    """The points x with ‖x − middle‖ ≤ radius.

    Args:
        dimension: The number of coordinates.
        radius: The positive radius.
        middle: The ball's midpoint, or one number for all coordinates.
        start: The learners' first point. The default is `middle`.

    Raises:
        InputError: If an argument is out of range, or `start` is outside the ball.

    >>> Ball(2, radius=5).project(np.array([6.0, 8.0]))
    array([3., 4.])
    """

    _coordinate_fields = ("centre", "middle")
    _player_fields = ("radius",)

    def __init__(
        self,
        dimension: int,
        radius: float = 1.0,
        middle: ArrayLike = 0.0,
        start: ArrayLike | None = None,
    ) -> None:
        self.middle = as_vector("middle", middle, as_count("dimension", dimension))
        self.radius: Floats = np.array([as_positive("radius", radius)])
        super().__init__(self.middle)
        if start is not None:
            self._set_start(as_vector("start", start, dimension))

    def project(self, x: Floats) -> Floats:
        offset = self.check_vector("x", x) - self.middle
        factor = self.radius / np.maximum(self.dual_norm(offset), self.radius)
        return self.middle + offset * self.spread(factor)

    def best_response(self, cost: Floats) -> Floats:
        cost = self.check_vector("cost", cost)
        norm = self.dual_norm(cost)
        return self.middle - cost * self.spread(self.radius / np.where(norm > 0, norm, 1.0))

    @property
    def regularizer_range(self) -> Floats:
        return (self.radius + self.dual_norm(self.centre - self.middle)) ** 2 / 2

    @property
    def diameter(self) -> Floats:
        return 2 * self.radius

    def inner_ball(self, length: float) -> tuple[Floats, Floats]:
        return self.middle, self.radius

    @property
    def bounding_box(self) -> tuple[Floats, Floats]:
        return self.middle - self.spread(self.radius), self.middle + self.spread(self.radius)

    def compute_projection_jacobian(self, z: Floats, x: Floats) -> SymmetricOperator:
        offset = z - self.middle
        distance = np.maximum(self.dual_norm(offset), self.radius)
        factor = self.radius / distance
        return build_block_rank_one(
            self.spread(factor),
            offset / self.spread(distance),
            -factor * (factor < 1),
            self.block_offsets,
        )

    def build_cvxpy_form(
        self, step: Any, gain: Any, origin: Floats, unit: Floats
    ) -> tuple[list[Any], Any]:
        import cvxpy as cp

        middle, radii = (self.middle - origin) / unit, self.radius / unit[self.block_offsets[:-1]]
        blocks = [slice(*self.block_offsets[i : i + 2]) for i in range(self.player_count)]
        constraints = [
            cp.norm(step[b] - middle[b]) <= r for b, r in zip(blocks, radii, strict=True)
        ]
        return constraints, gain @ middle + radii @ cp.hstack([cp.norm(gain[b]) for b in blocks])

"""Spectrahedra: symmetric matrices whose eigenvalues lie in a simplex."""

from collections.abc import Callable
from copy import copy
from typing import Any, Self

import numpy as np

from omo_agents._support.arrays import Floats, Ints, as_count
from omo_agents.sets.base import Geometry, Scales, StrategySet
from omo_agents.sets.operators import (
    SymmetricOperator,
    build_operator,
)
from omo_agents.sets.simplex import Simplex


class Spectrahedron(StrategySet):
    """The symmetric positive semidefinite matrices of a given trace, flattened by rows.

    Args:
        side: The number of rows. The set has side² coordinates.
        trace: The positive trace.
        geometry: With "entropy", h is the von Neumann entropy and `mirror` maps Y to
            trace·exp(Y) / tr exp(Y). With "euclidean", `mirror` is a projection.

    Raises:
        InputError: If an argument is out of range.

    >>> Spectrahedron(2).mirror(np.array([np.log(3), 0, 0, 0]))
    array([0.75, 0.  , 0.  , 0.25])
    """

    def __init__(self, side: int, trace: float = 1.0, geometry: Geometry = "entropy") -> None:
        self.side = as_count("side", side)
        self.spectrum = Simplex(side, trace, geometry)
        self.trace = float(trace)
        self.geometry = geometry
        self._start_scores: Floats | float = 0.0  # ∇h(centre), for the regularizer of `spectrum`
        super().__init__(np.diag(self.spectrum.centre).ravel())

    def with_geometry(self, geometry: Geometry) -> Self:
        result = copy(self)
        result.spectrum, result.geometry = self.spectrum.with_geometry(geometry), geometry
        return result.with_start(self.centre) if np.any(self._start_scores) else result

    def with_start(self, start: Floats) -> Self:
        result, projection = copy(self), super().with_start(start).centre
        result.centre = self._map_eigenvalues(
            lambda values: self.spectrum.with_start(values).centre, projection
        )
        result._start_scores = self._map_eigenvalues(
            self.spectrum.compute_dual_point, result.centre
        )
        return result

    def _to_symmetric_matrix(self, vector: Floats) -> Floats:
        matrix = self.check_vector("a flattened matrix", vector).reshape(self.side, self.side)
        return (matrix + matrix.T) / 2

    def _compute_eigenvalues(self, vector: Floats) -> Floats:
        return np.linalg.eigvalsh(self._to_symmetric_matrix(vector))

    def _map_eigenvalues(self, function: Callable[[Floats], Floats], vector: Floats) -> Floats:
        eigenvalues, basis = np.linalg.eigh(self._to_symmetric_matrix(vector))
        return _compose_matrix(function(eigenvalues), basis)

    def project(self, x: Floats) -> Floats:
        return self._map_eigenvalues(self.spectrum.project, x)

    def _shift_scores(self, scores: Floats) -> Floats:
        return self.check_vector("scores", scores) + self._start_scores

    def mirror(self, scores: Floats) -> Floats:
        return self._map_eigenvalues(self.spectrum.mirror, self._shift_scores(scores))

    def normalize_scores(self, scores: Floats) -> tuple[Floats, Floats]:
        eigenvalues, basis = np.linalg.eigh(self._to_symmetric_matrix(self._shift_scores(scores)))
        weights, dual_point = self.spectrum.normalize_scores(eigenvalues)
        return _compose_matrix(weights, basis), _compose_matrix(
            dual_point, basis
        ) - self._start_scores

    def compute_dual_point(self, x: Floats) -> Floats:
        # The zero eigenvalues of a singular point may be rounded to negative numbers.
        min_eigenvalue = np.finfo(float).tiny
        return (
            self._map_eigenvalues(
                lambda values: self.spectrum.compute_dual_point(np.maximum(values, min_eigenvalue)),
                x,
            )
            - self._start_scores
        )

    def divergence(self, u: Floats, x: Floats) -> Floats:
        if self.geometry == "euclidean":
            return super().divergence(u, x)
        eigenvalues = np.maximum(self._compute_eigenvalues(u), 0)
        from_centre = self.spectrum.divergence(eigenvalues, self.spectrum.centre)
        return from_centre - self.inner(u, self.compute_dual_point(x) + self._start_scores)

    def dual_norm(self, vector: Floats) -> Floats:
        return self.spectrum.dual_norm(self._compute_eigenvalues(vector))

    def best_response(self, cost: Floats) -> Floats:
        return self._map_eigenvalues(self.spectrum.best_response, cost)

    @property
    def strong_convexity(self) -> Floats:
        return self.spectrum.strong_convexity

    @property
    def regularizer_range(self) -> Floats:
        if not np.any(self._start_scores):
            return self.spectrum.regularizer_range
        return self.spectrum.with_start(self._compute_eigenvalues(self.centre)).regularizer_range

    @property
    def diameter(self) -> Floats:
        return self.spectrum.diameter

    def compute_squared_local_norm(self, vector: Floats, point: Floats | None = None) -> Floats:
        return self.spectrum.compute_squared_local_norm(self._compute_eigenvalues(vector))

    def compute_adagrad_constants(self, scales: Scales) -> tuple[Floats, Floats]:
        # `side` eigenvalues have the same norm as side² entries, so each is √side times larger.
        factor = self.side**0.5
        return self.spectrum.compute_adagrad_constants(
            scales._replace(length=scales.length * factor, cost=scales.cost * factor)
        )

    def inner_ball(self, length: float) -> tuple[Floats, Floats]:
        return np.diag(self.spectrum.centre).ravel(), self.spectrum.inner_ball(length)[1]

    def project_onto_tangent_space(self, vector: Floats) -> Floats:
        matrix = self._to_symmetric_matrix(vector)
        return np.ravel(matrix - np.trace(matrix) / self.side * np.eye(self.side))

    @property
    def affine_dimension(self) -> Ints:
        return np.array([self.side * (self.side + 1) // 2 - 1])

    def compute_projection_jacobian(self, z: Floats, x: Floats) -> SymmetricOperator:
        values, basis = np.linalg.eigh(self._to_symmetric_matrix(z))
        weights = self.spectrum.project(values)
        is_positive = weights > 0
        # In the eigenbasis, each entry is scaled by a divided difference (Daleckii and Krein).
        ratios = 1.0 * np.outer(is_positive, is_positive)
        is_mixed = is_positive[:, None] != is_positive
        ratios[is_mixed] = (weights[:, None] - weights)[is_mixed] / (values[:, None] - values)[
            is_mixed
        ]

        def multiply_vector(vector: Floats) -> Floats:
            rotated = basis.T @ vector.reshape(basis.shape) @ basis
            scaled = ratios * (rotated + rotated.T) / 2
            scaled -= np.diag(is_positive * np.trace(scaled) / is_positive.sum())
            return np.ravel(basis @ scaled @ basis.T)

        return build_operator(multiply_vector, len(z))

    def build_cvxpy_form(
        self, step: Any, gain: Any, origin: Floats, unit: Floats
    ) -> tuple[list[Any], Any]:
        import cvxpy as cp

        offset, trace = origin / unit, self.trace / unit[0]
        point, gains = (cp.reshape(v, (self.side,) * 2, order="C") for v in (offset + step, gain))
        constraints = [cp.upper_tri(point - point.T) == 0] if self.side > 1 else []
        constraints += [point >> 0, cp.trace(point) == trace]
        return constraints, trace * cp.lambda_max((gains + gains.T) / 2) - gain @ offset


def _compose_matrix(eigenvalues: Floats, basis: Floats) -> Floats:
    return np.ravel((basis * eigenvalues) @ basis.T)

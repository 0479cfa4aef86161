"""Projections onto the cones that CVXPY reduces constraints to, with their derivatives."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq

from omo_agents._support.arrays import Floats

type Projector = Callable[[Floats], tuple[Floats, Floats]]


class Cones(NamedTuple):
    """A product of cones, in Clarabel's order."""

    zero: int
    nonnegative: int
    second_order: tuple[int, ...]
    semidefinite: tuple[int, ...]
    exponential: int
    power: tuple[float, ...]

    def to_clarabel(self) -> list[Any]:
        import clarabel

        return [
            clarabel.ZeroConeT(self.zero),
            clarabel.NonnegativeConeT(self.nonnegative),
            *map(clarabel.SecondOrderConeT, self.second_order),
            *map(clarabel.PSDTriangleConeT, self.semidefinite),
            *(clarabel.ExponentialConeT() for _ in range(self.exponential)),
            *map(clarabel.PowerConeT, self.power),
        ]

    def list_curved_cones(self) -> list[tuple[slice, Projector]]:
        """Return the rows and the projection of each cone that is not polyhedral."""
        projectors: list[tuple[int, Projector]] = [
            *((size, _project_second_order) for size in self.second_order),
            *(
                (side * (side + 1) // 2, partial(_project_semidefinite, side))
                for side in self.semidefinite
            ),
            *[(3, _project_exponential)] * self.exponential,
            *((3, partial(_project_power, exponent)) for exponent in self.power),
        ]
        ends = self.zero + self.nonnegative + np.cumsum([size for size, _ in projectors])
        return [
            (slice(end - size, end), f) for (size, f), end in zip(projectors, ends, strict=True)
        ]


def _project_second_order(v: Floats) -> tuple[Floats, Floats]:
    height, norm = float(v[0]), float(v[1:] @ v[1:]) ** 0.5
    if norm <= abs(height):
        return (v, np.eye(len(v))) if height > 0 else (0 * v, np.zeros((len(v), len(v))))
    ray = v / norm
    ray[0] = 1.0
    factor = (height + norm) / (2 * norm)
    derivative = ray[:, None] * (ray / 2)
    derivative[1:, 1:] *= -height / norm
    derivative.flat[len(v) + 1 :: len(v) + 1] += factor
    return factor * norm * ray, derivative


def _project_semidefinite(side: int, v: Floats) -> tuple[Floats, Floats]:
    """Project `v`, a lower triangle whose off-diagonal entries are scaled by √2."""
    rows, columns = np.tril_indices(side)
    scale = np.where(rows == columns, 1.0, 2**0.5)
    matrix = np.zeros((side, side))
    matrix[rows, columns] = v / scale
    values, basis = np.linalg.eigh(matrix)
    positive_part = np.maximum(values, 0)
    magnitudes = np.abs(values[rows]) + np.abs(values[columns])
    ratios = (positive_part[rows] + positive_part[columns]) / np.where(
        magnitudes > 0, magnitudes, 1.0
    )
    first, second = basis[rows], basis[columns]
    basis_change = first[:, rows] * second[:, columns] + first[:, columns] * second[:, rows]
    basis_change *= np.outer(scale, scale) / 2
    return ((basis * positive_part) @ basis.T)[rows, columns] * scale, (
        basis_change * ratios
    ) @ basis_change.T


def _project_exponential(v: Floats) -> tuple[Floats, Floats]:
    """Project onto the cone y·exp(x / y) ≤ z."""
    x, y, z = v
    if y > 0 and z > 0 and x <= y * np.log(z / y):
        return v, np.eye(3)
    if x <= 0 and y <= 0:
        return np.array([x, 0, max(z, 0)]), np.diag([1.0, 0.0, z > 0])

    def evaluate_ray(t: Any) -> Floats:
        low, high = np.exp(-np.maximum(t, 0)), np.exp(np.minimum(t, 0))
        # The largest entry is normalized to a constant, so that its derivative does not dominate.
        decaying_term, growing_term = low * (t > 0), high * (t <= 0)
        first_derivative, second_derivative = (
            [low - t * decaying_term, -decaying_term, growing_term],
            [(t - 2) * decaying_term, decaying_term, growing_term],
        )
        return np.array([[t * low, low, high], first_derivative, second_derivative])

    return _project_onto_surface(evaluate_ray, v)


def _project_power(exponent: float, v: Floats) -> tuple[Floats, Floats]:
    """Project onto the cone |z| ≤ x^exponent · y^(1 − exponent)."""
    x, y, z = v
    if x >= 0 and y >= 0 and abs(z) <= x**exponent * y ** (1 - exponent):
        return v, np.eye(3)

    def evaluate_ray(t: Any) -> Floats:
        rates = np.subtract.outer([1.0, 0.0, exponent], 1.0 * (t > 0))
        ray = (np.exp(t * rates).T * [1, 1, np.copysign(1, z)]).T
        return np.array([ray, ray * rates, ray * rates**2])

    return _project_onto_surface(evaluate_ray, v)


_GRID = np.sinh(np.linspace(-37, 37, 741))


def _project_onto_surface(
    evaluate_ray: Callable[[Any], Floats], v: Floats
) -> tuple[Floats, Floats]:
    """Project onto a curve of rays. `evaluate_ray(t)` returns a ray and its two derivatives."""

    def compute_alignment_slope(t: Any) -> Any:
        ray, first_derivative, _ = evaluate_ray(t)
        return (v @ first_derivative) * (ray * ray).sum(0) - (v @ ray) * (
            ray * first_derivative
        ).sum(0)

    grid_slopes = compute_alignment_slope(_GRID)
    maxima = np.flatnonzero((grid_slopes[:-1] > 0) & (grid_slopes[1:] < 0))
    candidates = [brentq(compute_alignment_slope, *_GRID[i : i + 2], xtol=1e-15) for i in maxima]
    candidates += [*_GRID[grid_slopes == 0][:1], _GRID[0], _GRID[-1]]
    ray, first_derivative, second_derivative = max(
        map(evaluate_ray, candidates), key=lambda r: v @ r[0] / np.linalg.norm(r[0])
    )
    length = v @ ray / (ray @ ray)
    if length <= 0:
        return 0 * v, np.zeros((3, 3))
    normal_derivative = first_derivative - ray * (ray @ first_derivative) / (ray @ ray)
    curvature = length * (normal_derivative @ normal_derivative) + abs(
        (v - length * ray) @ second_derivative
    )
    derivative = np.outer(ray, ray) / (ray @ ray)
    return length * ray, derivative + length * np.outer(normal_derivative, normal_derivative) / (
        curvature or 1.0
    )

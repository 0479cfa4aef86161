"""Any convex set that CVXPY can describe."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omo_agents._support.arrays import Floats, Ints, as_count, as_vector
from omo_agents._support.errors import AccuracyError, InputError, NoSolutionError
from omo_agents.sets.base import StrategySet
from omo_agents.sets.cones import Cones
from omo_agents.sets.conic import ConicForm, ConicSolution
from omo_agents.sets.operators import (
    SymmetricOperator,
    build_operator,
)

type Constraints = Callable[[Any], Sequence[Any]]

_REFINED_TOLERANCE = 1e-12
_ACCEPTABLE_TOLERANCE = 1e-6


class ConvexSet(StrategySet):
    """The points that satisfy a list of CVXPY constraints.

    Args:
        dimension: The number of coordinates.
        constraints: Maps a CVXPY variable of that length to a list of convex constraints.
        start: The learners' first point. The default is the point nearest to zero.

    Raises:
        InputError: If a constraint is not convex by CVXPY's rules, or `start` violates one.
        NoSolutionError: If the set is empty.
        AccuracyError: From any operation on which Clarabel does not converge.

    >>> triangle = ConvexSet(2, lambda x: [x >= 0, x[0] + 2 * x[1] <= 2])
    >>> triangle.project(np.array([2.0, 2.5])).round(12)
    array([1. , 0.5])
    """

    def __init__(
        self,
        dimension: int,
        constraints: Constraints,
        start: ArrayLike | None = None,
    ) -> None:
        super().__init__(np.zeros(as_count("dimension", dimension)))
        self.constraints = constraints
        self._form = _compile_constraints(dimension, constraints)
        self._truncated: tuple[float, ConvexSet] | None = None
        if "PrimalInfeasible" in self._form.minimize_quadratic(0.0, self.centre).status:
            raise NoSolutionError("the ConvexSet is empty: no point meets all of its constraints")
        self.centre = self.project(self.centre)
        if start is not None:
            self._set_start(as_vector("start", start, dimension))

    def project(self, x: Floats) -> Floats:
        x = self.check_vector("x", x)
        return self._solve_projection(x)[0].x if np.isfinite(x).all() else np.full(len(x), np.nan)

    def _solve_projection(self, x: Floats) -> tuple[ConicSolution, float]:
        max_entry = float(np.abs(x).max()) or 1.0
        length, attempts = 1.0, []
        # Clarabel needs a solution of magnitude near 1. A failed attempt estimates the scale.
        for _ in range(5):
            weight = min(1.0, length / max_entry)
            solution = self._form.minimize_quadratic(weight, -weight / length * x, length)
            magnitude = float(np.abs(solution.x).max()) if solution.error < np.inf else max_entry
            if length == 1 or magnitude > length / 1e3:
                attempts.append((solution, weight))
                if solution.error <= _REFINED_TOLERANCE:
                    break
            length = (
                magnitude if magnitude > 0 and not 0.5 < magnitude / length < 2 else length / 30
            )
        solution, weight = min(attempts, key=lambda attempt: attempt[0].error)
        # Rounding errors are set to zero, so that they are not taken for the set's scale.
        is_noise = np.abs(_check_accuracy(solution).x) < 1e-15 * min(1.0, max_entry)
        return solution._replace(x=np.where(is_noise, 0.0, solution.x)), weight

    def best_response(self, cost: Floats) -> Floats:
        cost = self.check_vector("cost", cost)
        if not cost.any():
            return self.centre.copy()
        solution = self._form.minimize_quadratic(0.0, cost / np.abs(cost).max())
        if "DualInfeasible" in solution.status:
            ray = solution.x / np.abs(solution.x).max()
            return np.where(np.abs(ray) > 1e-6, np.copysign(np.inf, ray), self.centre)
        return _check_accuracy(solution).x

    @cached_property
    def _extent(self) -> tuple[Floats, Floats]:
        """The distances from `centre` to the set's lower and upper bound on each axis."""
        below, above = np.full((2, self.dimension), np.inf)
        for axis in range(self.dimension):
            for sign, distance in ((1.0, below), (-1.0, above)):
                solution = self._form.minimize_quadratic(
                    0.0, sign * np.eye(1, self.dimension, axis)[0]
                )
                # On a parabolic set, an unbounded problem has no certificate and stops early.
                if solution.error <= (
                    _ACCEPTABLE_TOLERANCE if solution.status == "Solved" else _REFINED_TOLERANCE
                ):
                    distance[axis] = abs(solution.x[axis] - self.centre[axis])
        return below, above

    @property
    def regularizer_range(self) -> Floats:
        return self.totals(np.maximum(*self._extent) ** 2) / 2

    @property
    def diameter(self) -> Floats:
        return self.dual_norm(np.add(*self._extent))

    def truncate_to_radius(self, radius: float) -> ConvexSet:
        if self.supports_operation("bounded"):
            return self
        if self._truncated is None or self._truncated[0] != radius:
            below, above = (np.flatnonzero(np.isinf(distance)) for distance in self._extent)
            constraints = partial(_bound_axes, self.constraints, self.centre, radius, below, above)
            self._truncated = radius, ConvexSet(self.dimension, constraints, self.centre)
        return self._truncated[1]

    @cached_property
    def _affine_hull(self) -> tuple[Floats, Floats]:
        """An orthonormal basis of the tangent space, as rows, and a relative interior point."""
        bounded = self.truncate_to_radius(1 + float(np.abs(self.centre).max()))
        rng, distance = np.random.default_rng(0), 2 * bounded.diameter[0]
        basis, boundary_points = np.zeros((0, self.dimension)), [self.centre]
        while len(basis) < self.dimension:
            direction = _orthonormalize_vector(rng.normal(size=self.dimension), basis)
            pair = [
                bounded.project(self.centre + side * direction) for side in (-distance, distance)
            ]
            chord = pair[1] - pair[0]
            if chord @ direction <= 1e-7 * np.abs([*pair, *boundary_points]).max():
                break
            basis = np.vstack([basis, _orthonormalize_vector(chord, basis)])
            boundary_points += pair
        return basis, np.mean(boundary_points, axis=0)

    def project_onto_tangent_space(self, vector: Floats) -> Floats:
        vector, basis = self.check_vector("vector", vector), self._affine_hull[0]
        return vector if len(basis) == self.dimension else basis @ vector @ basis

    @property
    def affine_dimension(self) -> Ints:
        return np.array([len(self._affine_hull[0])])

    def inner_ball(self, length: float) -> tuple[Floats, Floats]:
        """Return the ball inscribed in a feasible cross-polytope of size up to `length`."""
        basis, interior_point, length = *self._affine_hull, np.asarray(length).item()
        max_step = min(length * len(basis) ** 0.5, float(self.diameter[0]) / 2)
        steps = np.array(
            [self._find_feasible_step(interior_point, direction, max_step) for direction in basis]
        )
        return interior_point, np.array([np.sum(steps**-2.0) ** -0.5 if len(steps) else length])

    def _find_feasible_step(self, interior_point: Floats, direction: Floats, step: float) -> float:
        for sign in (1, -1):
            for _ in range(200):
                end = interior_point + sign * step * direction
                if np.abs(self.project(end) - end).max() <= 1e-12 * (step + np.abs(end).max()):
                    break
                step *= 0.75
        return step

    def compute_projection_jacobian(self, z: Floats, x: Floats) -> SymmetricOperator:
        solution, weight = self._solve_projection(z)
        return build_operator(lambda vector: solution.apply_sensitivity(weight * vector), len(z))

    def build_cvxpy_form(
        self, step: Any, gain: Any, origin: Floats, unit: Floats
    ) -> tuple[list[Any], Any]:
        import cvxpy as cp

        point, other, offset = (
            cp.Variable(self.dimension),
            cp.Variable(self.dimension),
            origin / unit,
        )
        support = cp.suppfunc(other, list(self.constraints(other)))(gain) / unit[0]
        return [point / unit[0] == offset + step, *self.constraints(point)], support - gain @ offset


def _bound_axes(
    constraints: Constraints, centre: Floats, radius: float, below: Ints, above: Ints, x: Any
) -> list[Any]:
    """Return `constraints(x)`, and bounds at `radius` from `centre` on the given axes."""
    sides = [(axes, sign) for axes, sign in ((below, -1), (above, 1)) if len(axes)]
    return [*constraints(x), *(sign * (x[axes] - centre[axes]) <= radius for axes, sign in sides)]


def _orthonormalize_vector(vector: Floats, basis: Floats) -> Floats:
    for _ in range(2):
        vector = vector - basis @ vector @ basis
    return np.asarray(vector / np.linalg.norm(vector))


def _check_accuracy(solution: ConicSolution) -> ConicSolution:
    if not solution.error <= _ACCEPTABLE_TOLERANCE:
        raise AccuracyError(
            f"Clarabel could not minimise over the ConvexSet ({solution.status}); "
            "choose units that bring the numbers in its constraints nearer to 1"
        )
    return solution


def _compile_constraints(dimension: int, constraints: Constraints) -> ConicForm:
    import cvxpy as cp

    x = cp.Variable(dimension, name="x")
    example = "as in lambda x: [x >= 0, cvxpy.sum(x) <= 1]"
    if not callable(constraints):
        raise InputError(
            f"constraints must be a function of a CVXPY variable, {example}; "
            f"got {constraints!r:.60}"
        )
    try:
        constraint_list = constraints(x)
    except (ValueError, TypeError, IndexError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"constraints failed on {dimension} variables: {reason}") from error
    if not isinstance(constraint_list, Sequence) or not all(
        isinstance(c, cp.Constraint) for c in constraint_list
    ):
        raise InputError(f"constraints must return a list of CVXPY constraints, {example}")
    for index, constraint in enumerate(constraint_list):
        is_integer = cp.Problem(cp.Minimize(0), [constraint]).is_mixed_integer()
        if is_integer or not constraint.is_dcp():
            raise InputError(
                f"constraint {index} is not convex by CVXPY's rules; "
                "write it as convex <= concave, or affine == affine"
            )
    # The objective's coefficients identify the columns of x among the solver's variables.
    objective = cp.Minimize(np.arange(1, dimension + 1) @ x)
    problem = cp.Problem(objective, [*(constraint_list or [0 * x[0] <= 1])])
    data = problem.get_problem_data(cp.CLARABEL, ignore_dpp=True)[0]
    dims = data["dims"]
    if getattr(dims, "pnd", None):
        raise InputError("ConvexSet takes power cones of three variables; leave out approx=False")
    if not np.isfinite(data["A"].data).all() or not (data["b"] > -np.inf).all():
        raise InputError("the numbers in constraints must be finite")
    cones = Cones(dims.zero, dims.nonneg, (*dims.soc,), (*dims.psd,), dims.exp, (*dims.p3d,))
    # An infinite bound becomes the row 0 ≤ 1.
    is_finite = np.isfinite(data["b"])
    matrix, bound = data["A"].multiply(is_finite[:, None]), np.where(is_finite, data["b"], 1.0)
    return ConicForm(matrix, bound, cones, np.argsort(data["c"])[-dimension:])

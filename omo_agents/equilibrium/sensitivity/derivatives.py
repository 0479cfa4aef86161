"""The derivative of an equilibrium, and the adjoint gradient of a function of it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omo_agents._support.arrays import Floats, as_vector
from omo_agents._support.errors import AccuracyError, InputError, NoSolutionError, SensitivityError
from omo_agents.equilibrium.monotonicity.check import check_monotone
from omo_agents.equilibrium.monotonicity.counterexamples import CounterexampleSearch
from omo_agents.equilibrium.result import Equilibrium
from omo_agents.equilibrium.sensitivity.families import (
    GameBuilder,
    GameFamily,
    Parameters,
    create_family,
)
from omo_agents.equilibrium.sensitivity.linearization import GameLinearization, Linearization
from omo_agents.equilibrium.solve import solve
from omo_agents.roads.lookup import get_network

#: Maps the equilibrium x and the parameter vector to a number.
type Objective = Callable[[Floats, Floats], float]
#: Maps x and the parameter vector to the objective's partial gradients in each of the two.
type ObjectiveGradient = Callable[[Floats, Floats], tuple[ArrayLike, ArrayLike]]

MAX_ENTRY_COUNT = 200_000_000
_RESTART_COUNT = 10


class ParametricEquilibrium:
    """The equilibrium of one game of a family, with its linearization.

    If `is_checked` is false, a derivative at a kink is that of one adjacent face, as an optimizer
    needs.
    """

    def __init__(
        self, family: GameFamily, parameters: Floats, start: Any, is_checked: bool
    ) -> None:
        problem = family.build_problem(parameters)
        self.parameters, self._is_checked = parameters, is_checked
        self.linearization: Linearization
        if get_network(problem) is None:
            self.equilibrium = solve(problem, start=start)
            self.linearization = GameLinearization(problem, self.equilibrium.x, is_checked)
            if is_checked and start is None and not check_monotone(problem).monotone:
                _check_no_other_equilibrium(self.equilibrium, self.linearization.lengths)
        else:
            from omo_agents.equilibrium.sensitivity.roads import EXACT_GAP, RoadLinearization

            self.equilibrium = solve(problem, EXACT_GAP, start=start)
            self.linearization = RoadLinearization(self.equilibrium, is_checked)
        self._partials = family.compute_partials(problem, parameters, self.linearization)
        self._tolerance = max(1e-6, 10 * self.linearization.differentiator.precision**0.5)

    def compute_jacobian(self) -> Floats:
        """Return the derivative of x, with a row for each variable."""
        linearization, lengths = self.linearization, self.linearization.lengths
        if len(lengths) * len(self.parameters) > MAX_ENTRY_COUNT:
            raise InputError(
                f"the sensitivity has {len(lengths):,} × {len(self.parameters):,} entries, "
                f"above the limit of {MAX_ENTRY_COUNT:,}; use compute_objective_gradient"
            )
        solvers = linearization.factor_faces()
        if not linearization.is_unique(solvers):
            raise SensitivityError(
                "the equilibrium is not unique, F is singular at it, or an unused route is tied, "
                "so it has no derivative; compute_objective_gradient differentiates the "
                "quantities that are unique"
            )
        costs, shifts = (partial.T.tocsr() for partial in self._partials)
        jacobian = np.empty((len(lengths), len(self.parameters)))
        for index in range(len(self.parameters)):
            shift = shifts[[index]].toarray()[0]
            rhs = linearization.multiply_coupling(shift) - costs[[index]].toarray()[0]
            sides = [shift + solve_response(rhs)[0] for solve_response in solvers]
            magnitude = (
                np.abs(sides[0] / lengths).max() + np.abs(rhs / linearization.cost_scales).max()
            )
            if (np.ptp(sides, axis=0) / lengths).max() > self._tolerance * magnitude:
                raise _create_kink_error("equilibrium", index)
            jacobian[:, index] = sides[0]
        return jacobian

    def compute_gradient(self, objective: Objective, gradient: ObjectiveGradient | None) -> Floats:
        """Return the total derivative of `objective` with respect to the parameters."""
        linearization = self.linearization
        x_gradient, direct_gradient = self._differentiate_objective(objective, gradient)
        sides = []
        for solve_adjoint in linearization.factor_faces(is_transposed=True):
            adjoint, remainder = solve_adjoint(x_gradient)
            if self._is_checked and (
                remainder is not None or self._is_ambiguous(solve_adjoint, objective)
            ):
                raise SensitivityError(
                    "the equilibrium is not unique, and the objective differs between equilibria "
                    "or jumps with the parameters, so it has no gradient"
                )
            sides.append(self._apply_adjoint(adjoint, x_gradient) + direct_gradient)
        if len(sides) == 1:
            return np.asarray(sides[0])
        magnitudes = self._estimate_magnitudes(adjoint, x_gradient)
        is_kink = np.ptp(sides, axis=0) > self._tolerance * (magnitudes + np.abs(sides[0]))
        if is_kink.any():
            raise _create_kink_error("objective", int(is_kink.argmax()))
        return np.asarray(sides[0])

    def _apply_adjoint(self, adjoint: Floats, x_gradient: Floats) -> Floats:
        """Return the part of the gradient that acts through x."""
        cost, shift = self._partials
        coupling = self.linearization.multiply_coupling(adjoint, is_transposed=True)
        return np.asarray((x_gradient + coupling) @ shift - adjoint @ cost)

    def _estimate_magnitudes(self, adjoint: Floats, x_gradient: Floats) -> Floats:
        """Return a bound on the size of the terms that `_apply_adjoint` sums."""
        cost, shift = self._partials
        lengths, cost_scales = self.linearization.lengths, self.linearization.cost_scales
        scale = np.abs(x_gradient * lengths).max() + np.abs(adjoint * cost_scales).max()
        return np.asarray(scale * ((1 / cost_scales) @ abs(cost) + (1 / lengths) @ abs(shift)))

    def _is_ambiguous(self, solve_adjoint: Any, objective: Objective) -> bool:
        """Return True if a parameter or `objective` varies along a continuum of equilibria."""
        cost_scales = self.linearization.cost_scales
        null_vector = solve_adjoint(
            np.random.default_rng(0).normal(size=len(cost_scales)) * cost_scales
        )[1]
        if null_vector is None:
            return False
        effect = self._apply_adjoint(null_vector, 0 * null_vector)
        magnitudes = self._estimate_magnitudes(null_vector, 0 * null_vector)
        if np.any(np.abs(effect) > 10 * self._tolerance * magnitudes):
            return True
        if self._other_equilibrium is None:
            return False
        # The gradient misses a variation of second order, as at a symmetric equilibrium.
        value, other_value = (
            evaluate_objective(objective, x, self.parameters)
            for x in (self.equilibrium.x, self._other_equilibrium)
        )
        return abs(other_value - value) > self._tolerance * self._estimate_scale(objective)

    def _estimate_scale(self, objective: Objective) -> float:
        """Return the magnitude of `objective`. Its value alone is zero at a perfect fit."""
        x, linearization = self.equilibrium.x, self.linearization
        value = evaluate_objective(objective, x, self.parameters)
        nearby = x + linearization.is_movable * linearization.lengths / 100
        with np.errstate(all="ignore"):
            change = abs(float(np.sum(objective(nearby, self.parameters.copy()))) - value)
        return max(abs(value), 100 * change if change < np.inf else 0.0) or 1.0

    @cached_property
    def _other_equilibrium(self) -> Floats | None:
        """The equilibrium from a nearby start, or None on roads, where a start is no point."""
        if not isinstance(self.linearization, GameLinearization):
            return None
        x, lengths = self.equilibrium.x, self.linearization.lengths
        start = x + lengths * np.random.default_rng(0).uniform(-0.1, 0.1, len(x))
        return solve(self.equilibrium.problem, start=start).x

    def _differentiate_objective(
        self, objective: Objective, gradient: ObjectiveGradient | None
    ) -> tuple[Floats, Floats]:
        linearization, x, parameters = self.linearization, self.equilibrium.x, self.parameters
        if gradient is not None:
            x_gradient, direct_gradient = gradient(x.copy(), parameters.copy())
            given = (
                as_vector("the gradient in x", x_gradient, len(x)),
                as_vector("the gradient in the parameters", direct_gradient, len(parameters)),
            )
            if not self._is_checked:
                return given
        point = np.concatenate([x, parameters])
        lengths = np.concatenate([linearization.lengths, np.maximum(np.abs(parameters), 1.0)])
        value = evaluate_objective(objective, x, parameters)
        scale = self._estimate_scale(objective)

        def evaluate_scaled(point: Floats) -> Floats:
            return np.asarray(np.ravel(objective(point[: len(x)], point[len(x) :])) / scale, float)

        is_needed = linearization.is_movable | (abs(self._partials.shift).sum(axis=1) > 0)
        if gradient is not None:
            steps = np.append(
                is_needed * linearization.lengths, np.where(parameters, parameters, 1)
            )
            direction = steps * np.random.default_rng(0).uniform(0.1, 1, len(point))
            expected = np.array([np.concatenate(given) @ direction / scale])
            linearization.differentiator.verify_derivative(
                evaluate_scaled, point, direction, expected, "objective", "gradient"
            )
            return given
        partials, scaled_value = np.zeros(len(point)), np.array([value / scale])
        for index in (*np.flatnonzero(is_needed), *range(len(x), len(point))):
            name = f"x[{index}]" if index < len(x) else f"parameters[{index - len(x)}]"
            description = f"the derivative of objective in {name}"
            partials[index] = (
                scale
                * linearization.differentiator.compute_partial(
                    evaluate_scaled, point, scaled_value, index, lengths[index], description
                )[0]
            )
        return partials[: len(x)], partials[len(x) :]


def evaluate_objective(objective: Objective, x: Floats, parameters: Floats) -> float:
    """Return `objective(x, parameters)`, or raise `InputError` unless it is one finite number."""
    if not callable(objective):
        raise InputError(f"objective must be a function of (x, parameters), got {objective!r:.60}")
    return float(as_vector("the result of objective", objective(x.copy(), parameters.copy()), 1)[0])


def _create_kink_error(subject: str, index: int) -> SensitivityError:
    return SensitivityError(
        f"the {subject} is not differentiable in parameters[{index}]: a constraint is active with "
        "a zero multiplier or an unused route is tied, and the one-sided derivatives differ; "
        "evaluate at a nearby point"
    )


def _check_no_other_equilibrium(equilibrium: Equilibrium, lengths: Floats) -> None:
    """Search a non-monotone game, whose equilibria can be isolated, for a second one."""
    sampler = CounterexampleSearch(equilibrium.problem, seed=0)
    for _ in range(_RESTART_COUNT):
        try:
            other = solve(equilibrium.problem, method="newton", start=sampler.sample_point())
        except AccuracyError, NoSolutionError:
            continue
        if np.abs((other.x - equilibrium.x) / lengths).max() > 1e-4:
            raise SensitivityError(
                f"the equilibrium is not unique: F is not monotone, and both {equilibrium.x!s:.60} "
                f"and {other.x!s:.60} solve the game; pass start= to select one"
            )


def compute_sensitivity(
    build_game: GameBuilder, parameters: Parameters, *, start: ArrayLike | Equilibrium | None = None
) -> Floats:
    """Differentiate the equilibrium with respect to parameters, by the implicit function theorem.

    Args:
        build_game: A function from a parameter vector to a game or a road network. The parameters
            may enter F, the sets and the shared constraints. Or a built-in market.
        parameters: The parameter vector. For a market, the name of a parameter or a list of names.
        start: A point or an earlier result, from which the equilibrium is solved. It selects one
            of a non-monotone game's isolated equilibria.

    Returns:
        An array of shape (variables, parameters).

    Raises:
        SensitivityError: If the equilibrium is not unique or not differentiable.
        InputError: If an argument is invalid, or the result would exceed 200 million entries.
        AccuracyError: If the equilibrium cannot be solved.

    >>> import omo_agents as omo
    >>> firms = {"a": omo.Orthant(1), "b": omo.Orthant(1)}
    >>> def build_game(offset):
    ...     return omo.AffineGame([[2, 1], [1, 2]], offset, firms)
    >>> compute_sensitivity(build_game, [-9, -12]).round(3)
    array([[-0.667,  0.333],
           [ 0.333, -0.667]])
    """
    family = create_family(build_game, parameters)
    return ParametricEquilibrium(family, family.initial_parameters, start, True).compute_jacobian()


def compute_objective_gradient(
    build_game: GameBuilder,
    parameters: Parameters,
    objective: Objective,
    *,
    gradient: ObjectiveGradient | None = None,
    start: ArrayLike | Equilibrium | None = None,
) -> Floats:
    """Differentiate a function of the equilibrium, with one adjoint solve for all parameters.

    The equilibrium need not be unique if `objective` has the same value at all equilibria.

    Args:
        build_game: As for `compute_sensitivity`.
        parameters: As for `compute_sensitivity`.
        objective: A function from the equilibrium x and the parameter vector to a number.
        gradient: A function of the same arguments that returns the objective's partial gradients
            in x and in the parameters. By default they are finite differences.
        start: As for `compute_sensitivity`.

    Returns:
        The total derivative of `objective` with respect to each parameter.

    Raises:
        SensitivityError: If the objective is not unique or not differentiable.
        InputError: If an argument is invalid.
        AccuracyError: If the equilibrium cannot be solved.
    """
    family = create_family(build_game, parameters)
    solution = ParametricEquilibrium(family, family.initial_parameters, start, True)
    return solution.compute_gradient(objective, gradient)

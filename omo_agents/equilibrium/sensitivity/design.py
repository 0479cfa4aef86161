"""Minimizes a function of the equilibrium over the parameters of a game."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import Bounds, OptimizeResult, minimize

from omo_agents._support.arrays import Floats, as_count, as_vector
from omo_agents._support.errors import AccuracyError, InputError
from omo_agents.equilibrium.result import Equilibrium
from omo_agents.equilibrium.sensitivity.derivatives import (
    Objective,
    ObjectiveGradient,
    ParametricEquilibrium,
    evaluate_objective,
)
from omo_agents.equilibrium.sensitivity.families import GameBuilder, Parameters, create_family

LOCAL_OPTIMUM_NOTE = (
    "The optimum is local: an objective of an equilibrium is not convex in general, so other "
    "starting values may give a lower one."
)
#: The violation of a constraint, relative to its scale, that counts as feasible.
_FEASIBILITY_TOLERANCE = 1e-7
#: As a fraction of each range. A long first step can end on a plateau where a player has left.
_INITIAL_STEP = 0.02


@dataclass(frozen=True, eq=False)
class Design:
    """A local optimum of an objective of the equilibrium.

    Attributes:
        parameters: The parameter vector that was found.
        objective: The objective's value there.
        initial_objective: The objective's value at the starting parameters.
        equilibrium: The equilibrium under `parameters`, with its measured error.
        converged: Whether the optimizer met its stopping test.
        message: The optimizer's reason for stopping.
        solve_count: The number of equilibria that were solved.
    """

    parameters: Floats
    objective: float
    initial_objective: float
    equilibrium: Equilibrium = field(repr=False)
    converged: bool
    message: str
    solve_count: int

    def __str__(self) -> str:
        status = "Converged" if self.converged else f"Stopped ({self.message})"
        return (
            f"{status} after {self.solve_count} solves: the objective went from "
            f"{self.initial_objective:.8g} to {self.objective:.8g}. {LOCAL_OPTIMUM_NOTE}"
        )


def optimize_parameters(
    build_game: GameBuilder,
    parameters: Parameters,
    objective: Objective,
    bounds: tuple[ArrayLike, ArrayLike],
    *,
    constraints: Sequence[Objective] = (),
    gradient: ObjectiveGradient | None = None,
    max_iterations: int = 500,
) -> Design:
    """Find parameters that locally minimize a function of the equilibrium.

    The optimizer is SciPy's L-BFGS-B, or SLSQP if there are constraints, with adjoint gradients.
    Each equilibrium is solved from the previous one.

    Args:
        build_game: A function from a parameter vector to a game or network, or a built-in market.
        parameters: The starting vector. For a market, the names of the parameters to vary.
        objective: A function from the equilibrium x and the parameter vector to a number.
        bounds: The lower and upper bounds, each a number or one number per parameter.
        constraints: Functions like `objective` whose values must not exceed zero.
        gradient: The objective's partial gradients, as for `compute_objective_gradient`.
        max_iterations: The optimizer's iteration limit.

    Returns:
        The parameters, with their objective and equilibrium. The optimum is local.

    Raises:
        InputError: If an argument is invalid, or the starting vector is outside `bounds`.
        AccuracyError: If an equilibrium cannot be solved, or no parameters were found that meet
            `constraints`. In the second case its `best` is the last `Design`.

    >>> import omo_agents as omo
    >>> def build_game(tax):
    ...     return omo.AffineGame([[2]], tax - 8, {"firm": omo.Orthant(1)})
    >>> design = optimize_parameters(build_game, [1], lambda x, tax: -tax @ x, (0, 8))
    >>> design.parameters.round(6)
    array([4.])
    """
    family = create_family(build_game, parameters)
    initial = family.initial_parameters
    low, high = validate_bounds(bounds, initial)
    if not isinstance(constraints, Sequence) or not all(map(callable, constraints)):
        raise InputError(f"constraints must be a list of functions, got {constraints!r:.60}")
    max_iterations = as_count("max_iterations", max_iterations)
    # Optimizing over parameters / units makes the stopping tests independent of their scale.
    width = high - low
    units = _INITIAL_STEP * np.where(
        (width > 0) & (width < np.inf), width, np.abs(initial).max() or 1.0
    )
    start, solve_count = None, 0

    @lru_cache(maxsize=2)
    def solve_at(key: bytes) -> ParametricEquilibrium:
        nonlocal start, solve_count
        solution = ParametricEquilibrium(
            family, np.clip(np.frombuffer(key) * units, low, high), start, False
        )
        start, solve_count = solution.equilibrium, solve_count + 1
        return solution

    def build_evaluator(function: Objective, partials: ObjectiveGradient | None) -> Evaluator:
        def evaluate_function(point: Floats) -> tuple[float, Floats]:
            solution = solve_at(point.tobytes())
            value = evaluate_objective(function, solution.equilibrium.x, solution.parameters)
            return value, units * solution.compute_gradient(function, partials)

        return evaluate_function

    evaluate_design = build_evaluator(objective, gradient)
    evaluators = [build_evaluator(constraint, None) for constraint in constraints]
    result = minimize_scaled(
        evaluate_design,
        initial / units,
        Bounds(low / units, high / units),
        evaluators,
        {"maxiter": max_iterations},
    )
    solution = solve_at(result.x.tobytes())
    value = evaluate_objective(objective, solution.equilibrium.x, solution.parameters)
    design = Design(
        solution.parameters,
        value,
        result.initial_value,
        solution.equilibrium,
        bool(result.success),
        str(result.message),
        solve_count,
    )
    if result.violation > _FEASIBILITY_TOLERANCE:
        values = [
            evaluate_objective(c, solution.equilibrium.x, solution.parameters) for c in constraints
        ]
        raise AccuracyError(
            f"no parameters were found that meet constraints, whose last values are {values}; "
            "widen bounds, relax the constraints or start from other parameters",
            design,
        )
    return design


#: Returns a function's value and gradient.
type Evaluator = Callable[[Floats], tuple[float, Floats]]


def validate_bounds(bounds: tuple[ArrayLike, ArrayLike], initial: Floats) -> tuple[Floats, Floats]:
    """Return `bounds` as two vectors that enclose `initial`."""
    is_pair = isinstance(bounds, Sequence | np.ndarray) and len(bounds) == 2
    if not is_pair or any(bound is None for bound in bounds):
        raise InputError(
            f"bounds must be a pair (lower, upper), with ±inf for none; got {bounds!r:.60}"
        )
    low, high = (as_vector("bounds", bound, len(initial), finite=False) for bound in bounds)
    if (is_outside := (initial < low) | (initial > high)).any():
        index = int(is_outside.argmax())
        raise InputError(
            f"parameters[{index}] is {initial[index]:g}, outside its bounds [{low[index]:g}, "
            f"{high[index]:g}]; bounds is a pair (all lower bounds, all upper bounds)"
        )
    return low, high


def minimize_scaled(
    evaluate_function: Evaluator,
    initial: Floats,
    bounds: Bounds,
    constraints: Sequence[Evaluator],
    options: dict[str, Any],
) -> OptimizeResult:
    """Minimize with each function divided by the norm of its gradient at `initial`.

    The result also has `initial_value`, and the maximum scaled `violation` of `constraints` ≤ 0.
    """

    def normalize_evaluator(evaluate: Evaluator) -> tuple[Evaluator, float]:
        value, gradient = evaluate(initial)
        scale = float(np.abs(gradient).max()) or abs(value) or 1.0

        @lru_cache(maxsize=1)
        def evaluate_normalized(key: bytes) -> tuple[float, Floats]:
            result = (value, gradient) if key == initial.tobytes() else evaluate(np.frombuffer(key))
            return result[0] / scale, result[1] / scale

        return lambda point: evaluate_normalized(point.tobytes()), value

    function, initial_value = normalize_evaluator(evaluate_function)
    normalized = [normalize_evaluator(constraint)[0] for constraint in constraints]
    inequalities = [
        {"type": "ineq", "fun": lambda p, c=c: -c(p)[0], "jac": lambda p, c=c: -c(p)[1]}
        for c in normalized
    ]
    method, tolerances = (
        ("SLSQP", {"ftol": 1e-12})
        if constraints
        else ("L-BFGS-B", {"ftol": 1e-14, "gtol": 1e-9, "maxcor": 30})
    )
    result = minimize(
        function,
        initial,
        jac=True,
        method=method,
        bounds=bounds,
        constraints=inequalities,
        options=tolerances | options,
    )
    result.initial_value = initial_value
    result.violation = max((constraint(result.x)[0] for constraint in normalized), default=0.0)
    return result

"""Selects and sequences the solvers for a game whose variables are its players' strategies."""

import numpy as np
from numpy.typing import ArrayLike

from omo_agents._support.arrays import Floats, as_vector, check_real
from omo_agents._support.errors import AccuracyError, InputError, NoSolutionError
from omo_agents.equilibrium.jacobians import MAX_DENSE_JACOBIAN_SIZE
from omo_agents.equilibrium.monotonicity.check import check_monotone
from omo_agents.equilibrium.monotonicity.counterexamples import CounterexampleSearch
from omo_agents.equilibrium.newton.entropic import has_infinite_boundary
from omo_agents.equilibrium.newton.interior_point import is_polyhedral
from omo_agents.equilibrium.newton.normal_map import DEFAULT_TOLERANCE, NormalMapSolver
from omo_agents.equilibrium.result import Equilibrium
from omo_agents.games.affine import AffineGame
from omo_agents.games.base import Game


def solve_game(
    game: Game, tolerance: float | None = None, method: str = "auto", start: ArrayLike | None = None
) -> Equilibrium:
    """Return an equilibrium of `game`. `omo_agents.solve` documents the arguments and errors."""
    tolerance = DEFAULT_TOLERANCE if tolerance is None else tolerance
    if method not in ("auto", "newton", "cvxpy"):
        raise InputError(f'method must be "auto", "newton" or "cvxpy", got {method!r}')
    with np.errstate(all="ignore"):
        initial_point, cost = _find_initial_point(game, start)
        # Where all costs are tiny, a point far from equilibrium has a small residual too.
        solver = NormalMapSolver(
            game, initial_point, tolerance, target_residual=tolerance * min(1.0, np.abs(cost).max())
        )
        if method != "cvxpy" and (solver.is_solved or _solve_with_newton(solver, initial_point)):
            return _build_result(solver, "newton")
        if (
            method != "newton"
            and solver.recession_direction is None
            and _solve_with_cvxpy(solver, initial_point, method)
        ):
            return _build_result(solver, "cvxpy")
        return _restart_or_raise(solver, method)


def _build_result(solver: NormalMapSolver, method: str) -> Equilibrium:
    game, x = solver.game, solver.best_x
    if solver.is_solved and solver.has_stopped_at_rounding and not solver.is_accurate_at_scale(x):
        # If units differ by 1e14 or more, one variable's rounding error hides another's residual.
        rescaled = NormalMapSolver(game, x, solver.tolerance, solver.target_residual, 0.0)
        if rescaled.run_proximal_point(x) and solver.is_accurate_at_scale(rescaled.best_x):
            x = rescaled.best_x
    return Equilibrium(x, game.error(x), method, game, solver.is_solved)


def _find_initial_point(game: Game, start: ArrayLike | None) -> tuple[Floats, Floats]:
    space = game.space
    x = space.project(space.centre if start is None else as_vector("start", start, space.dimension))
    cost = game(x)
    check_real("F", cost)
    if np.isfinite(cost).all():
        return x, cost
    # A logarithm or a price may be infinite on the boundary alone.
    x = CounterexampleSearch(game, seed=0).interior_point
    if not np.isfinite(cost := game(x)).all():
        raise InputError(
            f"F is not finite at the starting point {x!s:.60}; pass a start where it is"
        )
    return x, cost


def _solve_with_newton(solver: NormalMapSolver, x: Floats) -> bool:
    game = solver.game
    has_central_path = (
        len(x) > MAX_DENSE_JACOBIAN_SIZE
        and isinstance(game, AffineGame)
        and is_polyhedral(game.space)
    )
    if solver.run_block_pivoting(x) or solver.run_newton(
        x, max_stalled_steps=0 if has_central_path else 4
    ):
        return True
    if not isinstance(game, AffineGame) and has_infinite_boundary(game):
        return solver.run_entropic_proximal_point() or solver.run_proximal_point(x)
    if has_central_path:
        # The central path ignores the start, so the user's start is tried first.
        is_warm_start = not np.array_equal(x, game.space.centre)
        if (
            is_warm_start and solver.run_proximal_point(x, proximal_weight=1e-2, max_iterations=15)
        ) or solver.run_interior_point():
            return True
    return solver.run_proximal_point(x)


def _solve_with_cvxpy(solver: NormalMapSolver, x: Floats, method: str) -> bool:
    from omo_agents.equilibrium.newton.convex_program import (
        InfeasibleProblemError,
        UnsupportedProblemError,
        solve_convex_programs,
    )

    try:
        approximate_x = solve_convex_programs(solver, x)
    except InfeasibleProblemError:
        # Clarabel can report a feasible problem as infeasible, so confirm by proximal steps.
        solver.run_proximal_point(x)
        return False
    except UnsupportedProblemError as reason:
        if method == "cvxpy":
            raise InputError(f'method="cvxpy" cannot solve this game: {reason}') from None
        return False
    return solver.run_newton(approximate_x) or solver.run_proximal_point(
        approximate_x, proximal_weight=1e-3
    )


def _restart_or_raise(solver: NormalMapSolver, method: str) -> Equilibrium:
    """Retry a non-monotone game from random starts, then raise an error with the cause."""
    game, recession_direction = solver.game, solver.recession_direction
    if solver.is_solved:
        return _build_result(solver, "newton")
    is_monotone = check_monotone(game).monotone
    if not is_monotone and method != "cvxpy":
        sampler = CounterexampleSearch(game, seed=0)
        for _ in range(1 + 500 // max(game.space.dimension, 25)):
            if _solve_with_newton(solver, sampler.sample_point()):
                return _build_result(solver, "newton")
    if recession_direction is not None and (
        is_monotone or (method != "newton" and _is_infeasible(game))
    ):
        player_index = game.space.get_player_index(int(np.abs(recession_direction).argmax()))
        raise NoSolutionError(
            f"{game.name} has no equilibrium: the variables of {game.names[player_index]!r} grow "
            "without bound. If they are prices, the shared constraints are infeasible; if not, "
            "bound them"
        )
    result = _build_result(solver, "cvxpy" if method == "cvxpy" else "newton")
    cause = "F may be discontinuous, or the tolerance below rounding"
    if not is_monotone:
        cause = "F is not monotone, so there may be no equilibrium; try another start"
    raise AccuracyError(
        f"the residual stopped at {result.residual:.3g}, above {solver.tolerance:.3g}: {cause}",
        result,
    )


def _is_infeasible(game: Game) -> bool:
    from omo_agents.equilibrium.newton.convex_program import UnsupportedProblemError, has_finite_gap

    try:
        return isinstance(game, AffineGame) and not has_finite_gap(game)
    except UnsupportedProblemError:
        return False

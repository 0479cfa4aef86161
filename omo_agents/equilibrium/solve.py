"""The one entry point for the equilibria of games and road networks."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from omo_agents._support.arrays import as_positive
from omo_agents._support.errors import AccuracyError, InputError
from omo_agents.equilibrium.result import Equilibrium
from omo_agents.games.aggregative import AggregativeGame
from omo_agents.games.base import Game

if TYPE_CHECKING:
    from omo_agents.roads.network import Network


def solve(
    game: Game | Network,
    gap: float | None = None,
    *,
    method: str = "auto",
    start: ArrayLike | Equilibrium | None = None,
    objective: str = "user",
    progress: Callable[[int, float], object] | None = None,
    max_iterations: int | None = None,
) -> Equilibrium:
    """Find a point x of the players' sets with ⟨F(x), y − x⟩ ≥ 0 for every y in them.

    Args:
        game: A game or a road network. A game's nature is ignored.
        gap: The accuracy to reach: the residual (1e-10 by default), or on roads the relative gap
            (1e-8 by default). If rounding error in F exceeds it, the solver stops at that error.
        method: "newton" takes safeguarded Newton steps, "cvxpy" solves convex programs and refines
            the result, and "auto" tries them in that order. Roads take "auto" or "cvxpy".
        start: An earlier result to start from, or, except on roads, a point.
        objective: Roads only. "user" for the user equilibrium, "system" for the system optimum.
        progress: Roads only. Called with each iteration's number and gap.
        max_iterations: Roads only. The iteration limit, 100,000 by default.

    Returns:
        The equilibrium with its measured error. On roads it is a `NetworkEquilibrium`.

    Raises:
        InputError: If an argument is invalid, or does not apply to this kind of game.
        NoSolutionError: If the game has no equilibrium.
        AccuracyError: If `gap` was not reached. Its `best` is the most accurate result.

    >>> import omo_agents as omo
    >>> omo.solve(omo.load("dafermos")).x.round(9)
    array([120.,  90.,   0.,  70.,  50.])
    """
    gap = None if gap is None else as_positive("gap", gap)
    if not isinstance(game, Game) or isinstance(game, AggregativeGame):
        return _solve_on_roads(game, gap, method, start, objective, progress, max_iterations)
    if (objective, progress, max_iterations) != ("user", None, None):
        raise InputError(
            f"{objective=}, {progress=} and {max_iterations=} apply to road networks only, "
            f"and {game.name} is not one; omit them"
        )
    # The solvers are imported on use, so that a market never loads the road kernels.
    from omo_agents.equilibrium.newton.driver import solve_game

    return solve_game(game, gap, method, start.x if isinstance(start, Equilibrium) else start)


def _solve_on_roads(
    problem: Any,
    gap: float | None,
    method: str,
    start: Any,
    objective: str,
    progress: Callable[[int, float], object] | None,
    max_iterations: int | None,
) -> Equilibrium:
    from omo_agents.equilibrium.assignment import wardrop
    from omo_agents.roads.hierarchy.shortest import relative_gap
    from omo_agents.roads.lookup import get_network

    if (network := get_network(problem)) is None:
        raise InputError(
            f'game must be a Game or a Network, such as omo.load("mln"); got {problem!r:.60}'
        )
    gap = gap or wardrop.DEFAULT_GAP
    max_iterations = wardrop.DEFAULT_MAX_ITERATIONS if max_iterations is None else max_iterations
    result = wardrop.solve_network(network, gap, objective, method, start, progress, max_iterations)
    if problem is network:
        return result
    if np.array_equal(costs := problem(result.x), network.compute_class_costs(result.x)):
        return result
    # A subclass has overridden the map, so the network's gap is not the game's.
    measured_gap = relative_gap(network, result.x, costs)
    result = replace(result, residual=measured_gap, reached=measured_gap <= gap)
    if not result.reached:
        raise AccuracyError(
            f"the gap under {type(problem).__name__}'s own costs is {measured_gap:.3g}, above "
            f"gap={gap:g}; give the costs to the network with with_costs()",
            result,
        )
    return result

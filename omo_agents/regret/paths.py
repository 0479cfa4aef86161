"""Sums of path integrals of nonlinear maps, and their minimization over the common endpoint."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.equilibrium.jacobians import FiniteDifferenceJacobian, as_factored, compute_jacobian
from omo_agents.games.affine import AffineGame
from omo_agents.games.base import Game, Players
from omo_agents.games.matrix import FactoredMatrix, sum_weighted_matrices
from omo_agents.games.quadrature import get_gauss_rule
from omo_agents.regret.references import solve_best_effort

_NODE_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128)
_MAX_ITERATION_COUNT = 40
_MIN_STEP_LENGTH = 1e-3


class PathTerm(NamedTuple):
    """`weight` times the integral of `game` from `endpoint` to a variable point."""

    game: Game
    endpoint: Floats
    weight: float


def integrate_paths(
    games: Sequence[Game], starts: Floats, ends: Floats, tolerance: float, scale: float = 0.0
) -> Floats:
    """Return the integral of each game from its row of `starts` to its row of `ends`.

    All paths use the Gauss rule that suffices for the longest one.

    Args:
        games: The map of each path.
        starts: The start of each path, or one point for all.
        ends: The end of each path, or one point for all.
        tolerance: The error of each integral, relative to `scale` or to the longest path's.
        scale: The magnitude below which integrals need no relative accuracy.
    """
    starts, ends = np.broadcast_arrays(np.atleast_2d(starts), np.atleast_2d(ends))
    if games[0].has_potential and all(game.has_potential for game in games):
        return np.array([g.integral(a, b) for g, a, b in zip(games, starts, ends, strict=True)])
    steps = ends - starts
    if not steps.any():
        return np.zeros(len(games))

    def apply_rule(indices: Sequence[int], node_count: int) -> Floats:
        nodes, weights = get_gauss_rule(node_count)
        points = starts[indices, None] + nodes[:, None] * steps[indices, None]
        values = [games[i](x) for i, path in zip(indices, points, strict=True) for x in path]
        return np.asarray(np.vecdot(weights @ np.reshape(values, points.shape), steps[indices]))

    longest = int(np.abs(steps).sum(axis=1).argmax())
    # Rules do not converge quickly on a map with kinks, so many paths share a smaller limit.
    node_counts = _NODE_COUNTS if len(games) <= 16 else _NODE_COUNTS[:-3]
    node_count, estimate = 1, apply_rule([longest], 1)[0]
    for next_count in node_counts[1:]:
        previous, estimate = estimate, apply_rule([longest], next_count)[0]
        if abs(estimate - previous) <= tolerance * max(abs(estimate), scale):
            break
        node_count = next_count
    integrals = np.zeros(len(games))
    integrals[longest] = estimate
    others = [i for i in np.flatnonzero(steps.any(axis=1)).tolist() if i != longest]
    if others and not abs(estimate) < tolerance**2 * scale:
        integrals[others] = apply_rule(others, node_count)
    return integrals


def minimize_path_integrals(
    terms: Sequence[PathTerm],
    linear_term: Floats,
    players: Players,
    start: Floats,
    tolerance: float,
    node_count: int,
) -> Floats:
    """Return a local minimizer over u of Σ weight·I(endpoint→u) + ⟨linear_term, u⟩.

    This is sequential quadratic programming with backtracking. The model's Hessian is the mean
    symmetric part of the Jacobians along the paths, which is exact for affine maps.

    Args:
        terms: The path integrals.
        linear_term: The coefficients of the linear term.
        players: The bounded set of u.
        start: The first iterate.
        tolerance: The search stops when the model predicts a smaller decrease than this.
        node_count: The number of Gauss nodes on each path.
    """
    rule = list(zip(*get_gauss_rule(node_count), strict=True))

    def evaluate_objective(u: Floats) -> tuple[float, Floats]:
        """Return the objective, and the part of its gradient that needs no Jacobian."""
        value, gradient = float(linear_term @ u), linear_term.copy()
        for game, endpoint, weight in terms:
            mean_map = sum(w * game(endpoint + s * (u - endpoint)) for s, w in rule)
            value += weight * float(mean_map @ (u - endpoint))
            gradient += weight * mean_map
        return value, gradient

    u = players.space.project(start)
    value, gradient = evaluate_objective(u)
    for iteration in range(_MAX_ITERATION_COUNT):
        if (derivatives := _differentiate_terms(terms, u, rule)) is None:
            break
        gradient, hessian = gradient + derivatives[0], derivatives[1]
        model = AffineGame(hessian, gradient - hessian @ u, players)
        step = solve_best_effort(model, u).x - u
        decrease = -float((gradient + hessian @ step / 2) @ step)
        if not decrease > tolerance:
            # Keeping a start that is already optimal spares the caller its integrals.
            return u + step if decrease > 0 and iteration else u
        step_length = 1.0
        while not (trial := evaluate_objective(u + step_length * step))[0] < value:
            if (step_length := step_length / 4) < _MIN_STEP_LENGTH:
                return u
        u, (value, gradient) = u + step_length * step, trial
    return u


def _differentiate_terms(
    terms: Sequence[PathTerm], u: Floats, rule: Sequence[tuple[float, float]]
) -> tuple[Floats, FactoredMatrix] | None:
    """Return the Jacobians' part of the gradient and the model's Hessian, if they exist."""
    gradient, jacobians, weights = np.zeros(len(u)), [], []
    for game, endpoint, weight in terms:
        for node, node_weight in rule:
            jacobian = compute_jacobian(game, endpoint + node * (u - endpoint))
            if isinstance(jacobian, FiniteDifferenceJacobian):
                return None
            gradient += weight * node * node_weight * (jacobian.T @ (u - endpoint))
            jacobians.append(as_factored(jacobian))
            weights.append(2 * weight * node * node_weight)
    hessian = sum_weighted_matrices(jacobians, weights).symmetric_part
    if hessian.dense is None:
        return gradient, hessian
    # A map that is not monotone, or rounding error in a skew one, would make the model nonconvex.
    eigenvalues, eigenvectors = np.linalg.eigh(hessian.dense)
    return gradient, FactoredMatrix(eigenvectors * np.abs(eigenvalues) @ eigenvectors.T)

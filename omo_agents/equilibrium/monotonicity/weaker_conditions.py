"""Searches for violations of pseudo-monotonicity and of variational stability.

Monotone implies pseudo-monotone, which implies that every equilibrium is variationally stable.
"""

import numpy as np
from scipy.optimize import brentq

from omo_agents._support.arrays import Floats
from omo_agents.equilibrium.jacobians import FiniteDifferenceJacobian, compute_jacobian
from omo_agents.equilibrium.monotonicity.counterexamples import CounterexampleSearch
from omo_agents.games.base import Game

type Pair = tuple[Floats, Floats]

_DIRECTION_COUNT = 20
_POINT_COUNT = 30
_DESCENT_START_COUNT = 6
_DESCENT_STEP_COUNT = 25


def find_pseudomonotonicity_violation(game: Game, witness: Pair, seed: int) -> Pair | None:
    """Return x and y with ⟨F(x), y − x⟩ > 0 > ⟨F(y), y − x⟩, or None if none were found.

    Such a pair lies along a direction d in which F decreases, around a root of ⟨F, d⟩. `witness`
    is a violation of monotonicity, and gives the first direction.
    """
    search = CounterexampleSearch(game, seed)
    pair: Pair | None = witness
    for _ in range(_DIRECTION_COUNT):
        if pair is not None and (violation := _search_roots(search, *pair)):
            return violation
        other = search.search_random_pairs(_POINT_COUNT) or search.search_eigenvectors(2)
        pair = other and (other.x, other.y)
    return None


def _search_roots(search: CounterexampleSearch, start: Floats, end: Floats) -> Pair | None:
    game, direction = search.game, end - start
    middle = 0.99 * (start + end) / 2 + 0.01 * search.interior_point
    slope = game(middle) @ direction
    for _ in range(_POINT_COUNT):
        offset = 0.99 * search.sample_point() + 0.01 * search.interior_point - middle
        if not -np.inf < slope * (game(middle + offset) @ direction) < 0:
            continue
        fraction = brentq(
            lambda t, offset: game(middle + t * offset) @ direction, 0, 1, (offset,), disp=False
        )
        root = middle + fraction * offset
        for step in 0.1 ** np.arange(7):
            x, y = (search.space.project(root + sign * step * direction) for sign in (-1, 1))
            if _is_uphill(game, x, y) and _is_uphill(game, y, x):
                return x, y
    return (start, end) if _is_uphill(game, start, end) and _is_uphill(game, end, start) else None


def find_stability_violation(game: Game, equilibrium: Floats, seed: int) -> Floats | None:
    """Return x with ⟨F(x), x − `equilibrium`⟩ < 0, or None if sampling and descent found none."""
    search = CounterexampleSearch(game, seed)

    def compute_product(x: Floats) -> float:
        return float(np.nan_to_num(game(x) @ (x - equilibrium), nan=np.inf))

    def compute_cosine(x: Floats) -> float:
        norms = np.linalg.norm(game(x)) * np.linalg.norm(x - equilibrium)
        return float(np.nan_to_num(compute_product(x) / norms, nan=np.inf))

    points = sorted((search.sample_point() for _ in range(10 * _POINT_COUNT)), key=compute_cosine)
    for x in points[:_DESCENT_START_COUNT]:
        for _ in range(_DESCENT_STEP_COUNT):
            if _is_uphill(game, x, equilibrium):
                return x
            jacobian = compute_jacobian(game, x)
            if isinstance(jacobian, FiniteDifferenceJacobian):
                break
            # Descending the product over the squared distance does not end at the equilibrium.
            offset = x - equilibrium
            gradient = (
                game(x) + jacobian.T @ offset - 2 * compute_product(x) * offset / (offset @ offset)
            )
            step = np.linalg.norm(offset) / np.linalg.norm(gradient) * gradient
            if not np.isfinite(step).all():
                break
            trials = [
                game.space.project(x - step_length * step) for step_length in 0.3 ** np.arange(8)
            ]
            x = min(
                [x, *trials],
                key=lambda y: np.nan_to_num(
                    compute_product(y) / np.sum((y - equilibrium) ** 2), nan=np.inf
                ),
            )
    return None


def _is_uphill(game: Game, x: Floats, y: Floats) -> bool:
    """Return True if ⟨F(x), y − x⟩ is positive by more than the error of F, x and y."""
    cost = game(x)
    magnitude = (np.abs(cost) + np.abs(game(y))) @ (np.abs(x) + np.abs(y))
    return bool(max(1e-9, 100 * game.precision) * magnitude < cost @ (y - x) < np.inf)

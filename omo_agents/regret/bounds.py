"""Upper bounds on linearized regret, evaluated with the constants of one run."""

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.games.aggregative import AggregativeGame
from omo_agents.games.base import Game
from omo_agents.regret.sums import RegretSums
from omo_agents.regret.tracker import Snapshot


def compute_reference_bound(sums: RegretSums, u: Floats) -> float:
    """Return the bound of projected descent with step D/√(2 Σ‖g‖²), within distance D of `u`."""
    distance = float(np.linalg.norm(u - sums.initial_point)) + sums.max_displacement
    return distance * float(np.sqrt(2 * sums.squared_gradient_sum))


def compute_player_bounds(bound_terms: Floats, divergences: Floats) -> Floats:
    """Return each player's bound, from the rows of its `Guarantee` and its D(u, x₁)."""
    divergence_weight, max_divergence, stability_term = bound_terms
    radius = np.sqrt(np.where(divergence_weight > 0, divergences, 0.0)) + np.sqrt(max_divergence)
    return np.asarray(divergence_weight * radius**2 + stability_term)


def compute_theorem_bound(game: Game, snapshot: Snapshot, u: Floats, divergences: Floats) -> float:
    """Return the sum of the learners' own bounds against `u`, up to the round of `snapshot`."""
    if snapshot.bound_terms is None:
        return np.nan
    total = float(compute_player_bounds(snapshot.bound_terms, divergences).sum())
    return total + compute_unlisted_route_cost(game, snapshot.sums, u)


def compute_unlisted_route_cost(game: Game, sums: RegretSums, u: Floats) -> float:
    """Return what `u` saves over the best point of the players' sets, if it lies outside them."""
    if not isinstance(game, AggregativeGame) or game.has_complete_sets:
        return 0.0
    min_cost = float(game.compute_min_costs(sums.gradient_sum).sum())
    return max(min_cost - float(sums.gradient_sum @ u), 0.0)

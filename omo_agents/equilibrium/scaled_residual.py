"""The residual in a game's own units, which is small only near an equilibrium.

The natural residual ‖x − P(x − F(x))‖∞ is small everywhere if payoffs or variables are tiny.
"""

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.games.base import Game


def estimate_cost_scales(game: Game, x: Floats, lengths: Floats) -> Floats:
    """Return the magnitude of each entry of F within `lengths` of `x`, or 1 where F is zero."""
    space = game.space
    # An equidistributed sequence avoids cancellation, like a random draw, at a lower cost.
    offset = lengths * np.cos(2.4 * np.arange(1, len(x) + 1))
    magnitudes: Floats = np.zeros(len(x))
    with np.errstate(all="ignore"):
        for point in (space.centre, space.project(x + offset), space.project(x - offset)):
            cost = np.abs(space.project_onto_tangent_space(game(point)))
            magnitudes = np.fmax(magnitudes, np.where(cost < np.inf, cost, 0.0))
    magnitudes = space.equalize_weights(magnitudes)
    return np.where(magnitudes > 0, magnitudes, 1.0)


def compute_scaled_residual(game: Game, x: Floats, min_lengths: Floats | float = 0.0) -> float:
    """Return the natural residual after dividing variables and costs by their magnitudes.

    Args:
        game: A game that is not aggregative. The relative gap of those has no unit already.
        x: A point of the game's set.
        min_lengths: For each variable, a distance that is known to be typical of it.

    Returns:
        A number that does not change with the unit of any variable or payoff.
    """
    space = game.space
    lengths = space.equalize_weights(
        np.maximum(np.maximum(np.abs(x), np.abs(space.centre)), min_lengths)
    )
    costs = estimate_cost_scales(game, x, lengths)
    # A variable at zero has no length of its own.
    lengths = np.where(lengths > 0, lengths, lengths.max() or 1.0)
    return float((np.abs(x - space.project(x - lengths / costs * game(x))) / lengths).max())

"""Central differences, to compare a game's map with its payoffs and its Jacobian."""

import numpy as np


def compute_central_differences(function, x, step=1e-5):
    """The derivative of `function`: a row for each output and a column for each variable."""
    moves = step * np.eye(len(x))
    return np.column_stack([(function(x + h) - function(x - h)) / (2 * step) for h in moves])


def compute_map_from_payoffs(game, x):
    slopes = compute_central_differences(getattr(game, "compute_lagrangians", game.utilities), x)
    owner = game.space.spread(np.arange(game.space.player_count))
    return -getattr(game, "ascent_sign", 1) * slopes[owner, np.arange(len(x))]


def compute_min_eigenvalue(matrix):
    return np.linalg.eigvalsh(matrix + matrix.T)[0] / 2

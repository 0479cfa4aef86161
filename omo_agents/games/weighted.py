"""Games in which each player's payoff is multiplied by a positive weight."""

from typing import Any

import numpy as np
from scipy import sparse

from omo_agents._support.arrays import Floats
from omo_agents.games.affine import AffineGame
from omo_agents.games.base import Game
from omo_agents.games.mapped import MapGame
from omo_agents.games.matrix import FactoredMatrix


def apply_player_weights(game: Game, weights: Floats) -> Game:
    """Return `game` with each player's block of F times its weight. The equilibria are the same."""
    factors = game.space.spread(weights)
    if isinstance(game, AffineGame):
        return AffineGame(
            _scale_rows(game.matrix, factors), factors * game.offset, game.players, game.name
        )
    weighted = MapGame(
        lambda x: factors * game(x),
        game.players,
        jacobian=lambda x: _scale_rows(game.jacobian(x), factors),
        name=game.name,
    )
    weighted.precision = game.precision
    return weighted


def _scale_rows(matrix: Any, factors: Floats) -> Any:
    diagonal = sparse.diags_array(factors)
    if isinstance(matrix, FactoredMatrix):
        return FactoredMatrix(diagonal @ matrix.sparse_part, diagonal @ matrix.left, matrix.right)
    return diagonal @ (matrix if sparse.issparse(matrix) else np.array(matrix, float, ndmin=2))

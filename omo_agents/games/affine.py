"""Games whose map is F(x) = Mx + b."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omo_agents._support.arrays import Floats, as_vector
from omo_agents._support.errors import InputError
from omo_agents.games.base import Game, Players
from omo_agents.games.matrix import (
    FactoredMatrix,
    MatrixLike,
    multiply_vector,
    sum_weighted_matrices,
)
from omo_agents.games.precision import DOUBLE_PRECISION
from omo_agents.sets.base import StrategySet


class AffineGame(Game):
    """The game with F(x) = matrix @ x + offset.

    Args:
        matrix: A square matrix with a row for each variable: dense, sparse or a `FactoredMatrix`.
        offset: F(0), or one number for all variables.
        players: Each player's name and set, in the order of their blocks.
        name: The game's name in reports.

    Raises:
        InputError: If `matrix` or `offset` is not finite, or does not match the players' dimension.

    >>> from omo_agents.sets.box import Orthant
    >>> duopoly = AffineGame([[2, 1], [1, 2]], [-9, -9], {"a": Orthant(1), "b": Orthant(1)})
    >>> duopoly(np.array([3.0, 3.0])), duopoly.utilities(np.array([3.0, 3.0]))
    (array([0., 0.]), array([9., 9.]))
    """

    precision = DOUBLE_PRECISION

    def __init__(
        self,
        matrix: MatrixLike,
        offset: ArrayLike,
        players: Mapping[str, StrategySet] | Players,
        name: str = "affine game",
    ) -> None:
        super().__init__(players)
        self.name = name
        self.matrix = matrix if isinstance(matrix, FactoredMatrix) else FactoredMatrix(matrix)
        if self.matrix.size != self.space.dimension:
            raise InputError(
                f"matrix is {self.matrix.size} × {self.matrix.size}, but the players' sets "
                f"have {self.space.dimension} variables in all"
            )
        self.offset = as_vector("offset", offset, self.space.dimension)

    def __call__(self, x: Floats) -> Floats:
        return multiply_vector(*self.matrix.rows, self.space.check_vector("x", x), self.offset)

    @cached_property
    def diagonal_blocks(self) -> FactoredMatrix:
        """The block-diagonal part of `matrix`, with one block for each player."""
        return self.matrix.get_diagonal_blocks(self.space.block_sizes)

    def jacobian(self, x: Floats) -> FactoredMatrix:
        return self.matrix

    def integral(self, start: Floats, end: Floats) -> float:
        return float(self((start + end) / 2) @ (end - start))

    def utilities(self, strategies: Floats) -> Floats:
        """Return each player's payoff at `strategies`, normalized to 0 where its block is zero."""
        return self.space.inner(
            strategies, self.diagonal_blocks @ strategies / 2 - self(strategies)
        )

    def sum_in_closed_form(
        self, games: Sequence[Game], weights: Sequence[float]
    ) -> AffineGame | None:
        affine_games = [game for game in games if isinstance(game, AffineGame)]
        if len(affine_games) < len(games):
            return None
        matrix = sum_weighted_matrices([game.matrix for game in affine_games], weights)
        offset = np.dot(weights, [game.offset for game in affine_games])
        return AffineGame(matrix, offset, self.players, self.name)

    def to_arrays(self) -> dict[str, Any]:
        return {"matrix": self.matrix.to_arrays(), "offset": self.offset}

    def from_arrays(self, arrays: Mapping[str, Any]) -> AffineGame:
        matrix = FactoredMatrix.from_arrays(arrays["matrix"])
        return AffineGame(matrix, arrays["offset"], self.players, self.name)

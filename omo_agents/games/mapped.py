"""Games given by a function for F."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omo_agents._support.arrays import Floats, check_real
from omo_agents._support.errors import InputError
from omo_agents.games.base import Game, Players
from omo_agents.sets.base import StrategySet


class MapGame(Game):
    """The game whose map F is a function of the joint vector.

    Args:
        operator: Returns F(x).
        players: Each player's name and set, in the order of their blocks.
        utilities: Returns the players' payoffs at x. The default integrates F.
        potential: Returns the value at x of a function whose gradient is F, if there is one.
        jacobian: Returns the derivative of F at x. The default uses finite differences.
        name: The game's name in reports.

    Raises:
        InputError: If `operator` is not callable, or a function returns the wrong shape.

    >>> from omo_agents.sets.box import Box
    >>> game = MapGame(lambda x: x**3 - 8, {"a": Box(0, 5)})
    >>> game.error(np.array([2.0]))
    0.0
    """

    def __init__(
        self,
        operator: Callable[[Floats], ArrayLike],
        players: Mapping[str, StrategySet] | Players,
        *,
        utilities: Callable[[Floats], ArrayLike] | None = None,
        potential: Callable[[Floats], float] | None = None,
        jacobian: Callable[[Floats], Any] | None = None,
        name: str = "game",
    ) -> None:
        super().__init__(players)
        if not callable(operator):
            raise InputError(
                f"operator must be a function of the joint vector, got {operator!r:.60}; "
                "use AffineGame for a matrix"
            )
        self.name = name
        self.has_potential = potential is not None
        self._operator, self._utilities = operator, utilities
        self._potential, self._jacobian = potential, jacobian

    def __call__(self, x: Floats) -> Floats:
        return _check_result_shape(
            "operator", self._operator(np.array(x)), self.space.dimension, "variable"
        )

    def potential(self, x: Floats) -> float:
        return super().potential(x) if self._potential is None else float(self._potential(x.copy()))

    def jacobian(self, x: Floats) -> Any:
        return super().jacobian(x) if self._jacobian is None else self._jacobian(x.copy())

    def utilities(self, strategies: Floats) -> Floats:
        if self._utilities is None:
            return super().utilities(strategies)
        return _check_result_shape(
            "utilities", self._utilities(strategies.copy()), self.space.player_count, "player"
        )


def _check_result_shape(function_name: str, result: ArrayLike, size: int, unit: str) -> Floats:
    vector = np.array(result, ndmin=1)
    if vector.dtype != np.float64:
        check_real(f"the result of {function_name}", vector)
        vector = vector.astype(np.float64)
    if vector.shape != (size,):
        raise InputError(
            f"{function_name} must return {size} numbers, one for each {unit}, "
            f"but returned shape {vector.shape}"
        )
    return vector

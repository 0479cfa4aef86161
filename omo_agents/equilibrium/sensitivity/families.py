"""Families of games that are indexed by a parameter vector."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from omo_agents._support.arrays import Floats, as_vector
from omo_agents._support.errors import InputError
from omo_agents.equilibrium.sensitivity.linearization import Linearization
from omo_agents.models.markets import Market

#: A function from a parameter vector to a game or a network, or a built-in market.
type GameBuilder = Callable[[Floats], Any] | Market
#: A parameter vector, or for a market the names of its parameters.
type Parameters = ArrayLike | str | Sequence[str]


class Partials(NamedTuple):
    """Sparse matrices with a row for each variable and a column for each parameter."""

    cost: Any  # the derivative of F at fixed x
    shift: Any  # the derivative of the point x as its set moves


class GameFamily:
    """Games from a user's function, whose partial derivatives are finite differences."""

    def __init__(self, build_game: Callable[[Floats], Any], parameters: Floats) -> None:
        self._build_game, self.initial_parameters = build_game, parameters

    def build_problem(self, parameters: Floats) -> Any:
        return self._build_game(parameters.copy())

    def compute_partials(
        self, problem: Any, parameters: Floats, linearization: Linearization
    ) -> Partials:
        """Return the partial derivatives at `parameters`, for which the game is `problem`."""
        scales = np.concatenate([linearization.cost_scales, linearization.lengths])

        def evaluate_scaled(nearby: Floats) -> Floats:
            return (
                np.concatenate(linearization.evaluate_problem(self.build_problem(nearby))) / scales
            )

        value = np.concatenate(linearization.evaluate_problem(problem)) / scales
        rows = []
        for index, length in enumerate(np.maximum(np.abs(parameters), 1.0)):
            description = f"the derivative of the game in parameters[{index}]"
            partial = linearization.differentiator.compute_partial(
                evaluate_scaled, parameters, value, index, length, description
            )
            rows.append(sparse.csr_array(scales * partial[None]))
        stacked, size = sparse.vstack(rows).T, len(linearization.x)
        return Partials(stacked[:size], stacked[size:])


class MarketFamily(GameFamily):
    """A built-in market with some of its named parameters free, whose derivatives are exact."""

    def __init__(self, market: Market, names: Sequence[str]) -> None:
        self._market, self._names = market, names
        vectors = [market.get_parameter_vector(name) for name in names]
        self.initial_parameters = np.concatenate(vectors)
        self._offsets = np.cumsum([len(vector) for vector in vectors])[:-1]

    def build_problem(self, parameters: Floats) -> Market:
        vectors = np.split(parameters, self._offsets)
        return self._market.with_parameters(**dict(zip(self._names, vectors, strict=True)))

    def compute_partials(
        self, problem: Any, parameters: Floats, linearization: Linearization
    ) -> Partials:
        blocks = [problem.compute_parameter_jacobian(name, linearization.x) for name in self._names]
        cost = sparse.hstack(blocks, format="csc")
        return Partials(cost, sparse.csc_array(cost.shape))


def create_family(build_game: GameBuilder, parameters: Parameters) -> GameFamily:
    """Return the family that the public functions' first two arguments describe."""
    if isinstance(build_game, Market):
        names: Any = [parameters] if isinstance(parameters, str) else parameters
        is_list = isinstance(names, Sequence) and all(isinstance(name, str) for name in names)
        if not is_list or not 0 < len(names) == len(set(names)):
            raise InputError(
                f"for a market, parameters must be a name or a list of distinct names, such as "
                f'"demand_intercept"; got {parameters!r:.60}'
            )
        return MarketFamily(build_game, names)
    if not callable(build_game) or hasattr(build_game, "space"):
        raise InputError(
            "build_game must be a function from a parameter vector to a game, or a built-in "
            f"market; got {build_game!r:.60}"
        )
    if not len(vector := as_vector("parameters", parameters)):
        raise InputError("parameters must have at least one entry, got none")
    return GameFamily(build_game, vector)

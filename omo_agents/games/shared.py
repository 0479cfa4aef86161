"""Constraints shared by all players. An additional player holds their Lagrange multipliers."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from omo_agents._support.arrays import Floats, as_vector
from omo_agents._support.errors import InputError
from omo_agents.games.affine import AffineGame
from omo_agents.games.aggregative import AggregativeGame
from omo_agents.games.base import Game, Players
from omo_agents.games.matrix import FactoredMatrix, MatrixLike, as_sparse
from omo_agents.games.tables import build_dataframe
from omo_agents.sets.box import Orthant
from omo_agents.sets.product import stack_sets

if TYPE_CHECKING:
    from pandas import DataFrame

PRICE_SETTER = "prices"


def with_shared_constraints(game: Game, matrix: MatrixLike, limit: ArrayLike) -> LagrangianGame:
    """Add the constraints matrix @ x ≤ limit to a game.

    Each player pays the prices on its own use, and the price setter earns price × excess use. The
    equilibrium is the variational one, in which all players face the same prices.

    Args:
        game: A game without a nature. It may not be a road game.
        matrix: A dense or sparse matrix of shape (constraint count, variable count).
        limit: Each constraint's upper limit.

    Returns:
        The game with an additional last player, "prices", whose variables are the multipliers.

    Raises:
        InputError: If a shape does not match, or `game` already has shared constraints or a nature.

    >>> duopoly = AffineGame([[2, 1], [1, 2]], [-9, -9], {"a": Orthant(1), "b": Orthant(1)})
    >>> with_shared_constraints(duopoly, [[1, 1]], [4]).error(np.array([2.0, 2.0, 3.0]))
    0.0
    """
    _check_base_game(game)
    rows = as_sparse("matrix", matrix)
    if rows.shape[1] != game.space.dimension or not rows.shape[0]:
        raise InputError(
            f"matrix must have a row for each constraint and {game.space.dimension} columns, "
            f"one for each variable; got shape {rows.shape}"
        )
    if np.any((getattr(game, "ascent_sign", 1) * abs(rows).sum(axis=0)) < 0):
        raise InputError("matrix must be zero in the columns of the game's own multipliers")
    game_class = _AffineLagrangianGame if isinstance(game, AffineGame) else _LinearLagrangianGame
    return game_class(game, rows, as_vector("limit", limit, rows.shape[0]))


def with_convex_constraints(
    game: Game,
    use: Callable[[Floats], ArrayLike],
    limit: ArrayLike,
    jacobian: Callable[[Floats], MatrixLike],
) -> LagrangianGame:
    """Add the constraints use(x) ≤ limit to a game.

    Nonlinear use cannot be split among the players, so each of them pays price × excess use.

    Args:
        game: A game without a nature. It may not be a road game.
        use: A convex function of the joint vector, with one value for each constraint.
        limit: Each constraint's upper limit.
        jacobian: Returns the derivative of `use`, with a row for each constraint.

    Returns:
        The game with an additional last player, "prices", whose variables are the multipliers.

    Raises:
        InputError: If a shape does not match, or `game` already has shared constraints or a nature.
    """
    _check_base_game(game)
    limits = as_vector("limit", limit)
    for name, function, shape in (
        ("use", lambda x: np.atleast_1d(use(x)), limits.shape),
        ("jacobian", jacobian, (len(limits), game.space.dimension)),
    ):
        if (actual_shape := np.shape(function(game.space.centre.copy()))) != shape:
            raise InputError(
                f"{name} must return shape {shape} to match limit, but gave {actual_shape}"
            )
    return LagrangianGame(game, use, limits, jacobian)


def _check_base_game(game: Game) -> None:
    if not isinstance(game, Game):
        raise InputError(f"game must be a Game, got {game!r:.60}")
    if isinstance(game, AggregativeGame):
        raise InputError(
            f"game is the road game {game}, which does not support shared constraints; "
            "add tolls to the link costs to limit flows"
        )
    if PRICE_SETTER in game.names:
        raise InputError(
            f"game already has a player called {PRICE_SETTER!r}; "
            "rename it, or add all shared constraints in one call"
        )
    if game.nature is not None:
        raise InputError(
            f"game has the nature {type(game.nature).__name__}; "
            "add shared constraints first, and then call against(nature)"
        )


class LagrangianGame(Game):
    """`base_game` under the constraints use(x) ≤ limit, with a last player for the multipliers."""

    def __init__(
        self,
        base_game: Game,
        use: Callable[[Floats], Any],
        limit: Floats,
        use_jacobian: Callable[[Floats], Any],
    ) -> None:
        space = stack_sets([base_game.space, Orthant(len(limit))])
        Game.__init__(self, Players((*base_game.names, PRICE_SETTER), space))
        self.base_game, self.limit = base_game, limit
        self._use, self._use_jacobian = use, use_jacobian
        self.name, self.notes = base_game.name, base_game.notes
        self.ascent_sign = np.ones(space.dimension)
        self.ascent_sign[: -len(limit)] = getattr(base_game, "ascent_sign", 1)

    def split_prices(self, joint: Floats) -> tuple[Floats, Floats]:
        """Return the base game's variables and the prices in the joint vector `joint`."""
        joint = self.space.check_vector("x", joint)
        return joint[: -len(self.limit)].copy(), joint[-len(self.limit) :]

    def __call__(self, x: Floats) -> Floats:
        base_point, prices = self.split_prices(x)
        marginal_costs = self.base_game(base_point) + prices @ self._use_jacobian(base_point)
        return np.concatenate([marginal_costs, self._compute_slack(base_point)])

    def _compute_slack(self, x: Floats) -> Floats:
        return self.limit - np.asarray(self._use(x), dtype=np.float64)

    def compute_charges(self, x: Floats, prices: Floats) -> Floats:
        """Return what each player of `base_game` pays at `x` under `prices`."""
        return np.full(len(self.base_game.names), -prices @ self._compute_slack(x))

    def _subtract_charges(self, payoffs: Callable[[Floats], Floats], joint: Floats) -> Floats:
        x, prices = self.split_prices(joint)
        return np.append(
            payoffs(x) - self.compute_charges(x, prices), -prices @ self._compute_slack(x)
        )

    def utilities(self, strategies: Floats) -> Floats:
        """Return each player's payoff at `strategies`, net of its charges."""
        return self._subtract_charges(self.base_game.utilities, strategies)

    def compute_lagrangians(self, x: Floats) -> Floats:
        """Return each player's function at `x` whose gradient is −`ascent_sign`·F on its block."""
        return self._subtract_charges(
            getattr(self.base_game, "compute_lagrangians", self.base_game.utilities), x
        )

    def tables(self, x: Floats) -> dict[str, DataFrame]:
        base_point, prices = self.split_prices(x)
        constraints = {
            "constraint": np.arange(len(prices)),
            "use": self.limit - self._compute_slack(base_point),
            "limit": self.limit,
            "price": prices,
        }
        charges = {
            "player": self.base_game.names,
            "utility_before_charge": self.base_game.utilities(base_point),
            "charge": self.compute_charges(base_point, prices),
        }
        constraint_tables = {
            "shared_constraints": build_dataframe(constraints),
            "charges": build_dataframe(charges),
        }
        return self.base_game.tables(base_point) | constraint_tables


class _LinearLagrangianGame(LagrangianGame):
    def __init__(self, base_game: Game, rows: sparse.csr_array, limit: Floats) -> None:
        super().__init__(base_game, rows.dot, limit, self._get_constraint_matrix)
        self._rows = rows
        # Prices enter F skew-symmetrically, which preserves monotonicity.
        self.monotonicity_proof = base_game.monotonicity_proof

    def _get_constraint_matrix(self, _: Floats) -> sparse.csr_array:
        return self._rows

    def compute_charges(self, x: Floats, prices: Floats) -> Floats:
        return self.base_game.space.inner(x, prices @ self._rows)

    def jacobian(self, x: Floats) -> FactoredMatrix:
        base_jacobian = self.base_game.jacobian(self.split_prices(x)[0])
        base_jacobian = (
            base_jacobian
            if isinstance(base_jacobian, FactoredMatrix)
            else FactoredMatrix(base_jacobian)
        )
        padding = sparse.csr_array((len(self.limit), base_jacobian.rank))
        return FactoredMatrix(
            sparse.block_array([[base_jacobian.sparse_part, self._rows.T], [-self._rows, None]]),
            sparse.vstack([base_jacobian.left, padding]),
            sparse.hstack([base_jacobian.right, padding.T]),
        )


class _AffineLagrangianGame(_LinearLagrangianGame, AffineGame):
    def __init__(self, base_game: Game, rows: sparse.csr_array, limit: Floats) -> None:
        super().__init__(base_game, rows, limit)
        origin = np.zeros(self.space.dimension)
        self.matrix, self.offset = super().jacobian(origin), super().__call__(origin)

    __call__ = AffineGame.__call__
    jacobian = AffineGame.jacobian

"""Classic test problems of the variational-inequality literature, and small instructive games."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from omo_agents._support.arrays import Floats, as_count, as_positive, as_vector
from omo_agents._support.errors import InputError
from omo_agents.games.affine import AffineGame
from omo_agents.games.base import Game, Players
from omo_agents.games.mapped import MapGame
from omo_agents.games.matrix import FactoredMatrix
from omo_agents.games.shared import with_shared_constraints
from omo_agents.models.markets import as_names, as_nonnegative
from omo_agents.models.matrix_games import matching_pennies, pennies_ring, rock_paper_scissors
from omo_agents.sets.box import Box, Orthant
from omo_agents.sets.convex import ConvexSet
from omo_agents.sets.simplex import Simplex
from omo_agents.sets.spectrahedron import Spectrahedron

#: The maximum number of variables of a problem whose matrix is dense.
MAX_DENSE_SIZE = 5_000


def _make_scalar_players(role: str, box: Box) -> Players:
    return Players(
        as_names(role, box.dimension, role), box.split_into_players(np.ones(box.dimension, int))
    )


def _declare_monotone[AnyGame: Game](game: AnyGame, proof: str) -> AnyGame:
    game.monotonicity_proof = proof
    return game


def _make_diagonal_plus_rank_one(diagonal: Floats, weight: Floats) -> FactoredMatrix:
    """Return diag(diagonal) + weight·1ᵀ, the Jacobian of a game that depends on a total."""
    return FactoredMatrix(sparse.diags_array(diagonal), weight[:, None], np.ones((1, len(weight))))


def linear_cournot(
    firms: int = 10, intercept: float = 100.0, slope: float = 1.0, costs: ArrayLike | None = None
) -> AffineGame:
    """Cournot competition among any number of firms, with linear demand and costs.

    Args:
        firms: The number of firms.
        intercept: The price at zero output. The price is intercept − slope·Σq.
        slope: The price decrease for each unit sold.
        costs: Each firm's unit cost. The default is evenly spaced from 10 to 20.

    Raises:
        InputError: If `firms`, `intercept` or `slope` is not positive.
    """
    slopes = np.full(as_count("firms", firms), as_positive("slope", slope))
    unit_costs = np.linspace(10, 20, firms) if costs is None else as_vector("costs", costs, firms)
    game = AffineGame(
        _make_diagonal_plus_rank_one(slopes, slopes),
        unit_costs - as_positive("intercept", intercept),
        _make_scalar_players("firm", Orthant(firms)),
        "linear Cournot",
    )
    return _declare_monotone(game, "its matrix, slope·(I + 11ᵀ), is positive definite")


_COURNOT_UNIT_COSTS = np.array([10, 8, 6, 4, 2])
_COURNOT_EXPONENTS = 1 / np.array([1.2, 1.1, 1, 0.9, 0.8])
_COURNOT_ELASTICITY = 1.1


def five_firm_cournot() -> MapGame:
    """The nonlinear five-firm Cournot oligopoly of Murphy, Sherali and Soyster (1982)."""
    # F is undefined at zero output, so outputs are limited to a box around the equilibrium.
    game = MapGame(
        _compute_cournot_map,
        _make_scalar_players("firm", Box(np.ones(5), 100, start=10)),
        utilities=_compute_cournot_profits,
        jacobian=_compute_cournot_jacobian,
        name="five-firm Cournot",
    )
    return _declare_monotone(game, "costs are convex, and demand has a constant elasticity above 1")


def _compute_cournot_price(q: Floats) -> Any:
    return (5000 / q.sum()) ** (1 / _COURNOT_ELASTICITY)


def _compute_cournot_profits(q: Floats) -> Any:
    variable_cost = (q / 5) ** _COURNOT_EXPONENTS / (1 + _COURNOT_EXPONENTS)
    return q * (_compute_cournot_price(q) - _COURNOT_UNIT_COSTS - variable_cost)


def _compute_cournot_map(q: Floats) -> Any:
    marginal_revenue = _compute_cournot_price(q) * (1 - q / (_COURNOT_ELASTICITY * q.sum()))
    return _COURNOT_UNIT_COSTS + (q / 5) ** _COURNOT_EXPONENTS - marginal_revenue


def _compute_cournot_jacobian(q: Floats) -> Any:
    demand_slope = _compute_cournot_price(q) / (_COURNOT_ELASTICITY * q.sum())
    total_derivative = demand_slope * (1 - (1 + 1 / _COURNOT_ELASTICITY) * q / q.sum())
    cost_derivative = _COURNOT_EXPONENTS / 5 * (q / 5) ** (_COURNOT_EXPONENTS - 1)
    return np.diag(cost_derivative + demand_slope) + total_derivative[:, None]


def dafermos_traffic() -> AffineGame:
    """Two-way traffic between two towns, with asymmetric link costs (Dafermos, 1980)."""
    slopes = np.diag([10, 15, 20, 20, 25])
    slopes[[0, 1, 3, 4], [3, 4, 0, 1]] = 5, 5, 2, 1
    players = {"outward": Simplex(3, total=210), "back": Simplex(2, total=120)}
    return AffineGame(slopes, [1000, 950, 3000, 1000, 1300], players, "Dafermos traffic")


def river_basin() -> Game:
    """Three firms share two pollution limits that a fourth player prices (Haurie and Krawczyk)."""
    linear, quadratic = np.array([0.10, 0.12, 0.15]), np.array([0.01, 0.05, 0.01])
    firms = _make_scalar_players("firm", Orthant(3))
    market = AffineGame(0.01 + np.diag(0.01 + 2 * quadratic), linear - 3, firms, "river basin")
    pollution = [[3.25, 1.25, 4.125], [2.2915, 1.5625, 2.8125]]
    return with_shared_constraints(market, pollution, [100, 100])


def fukushima() -> MapGame:
    """A cubic map on an ellipsoid (Fukushima, 1986)."""
    return _make_fukushima_game(_list_ellipsoid_constraints)


def fukushima_cut() -> MapGame:
    """Fukushima's cubic map on two ellipsoids and a half-space."""
    return _make_fukushima_game(_list_cut_constraints)


_FUKUSHIMA_LINEAR = np.array([[2, -0.5, 0.1], [-0.5, 1, 0], [0.5, -0.2, 2]])
_FUKUSHIMA_CUBIC = np.array([0.2, 0.1, 0])


def _list_ellipsoid_constraints(x: Any) -> list[Any]:
    return [[1, 0.4, 0.6] @ x**2 <= 1]


def _list_cut_constraints(x: Any) -> list[Any]:
    return [np.array([[1, 0.4, 0.6], [0.6, 0.4, 1]]) @ x**2 <= 1, x.sum() >= 3**0.5]


def _compute_fukushima_map(x: Floats) -> Any:
    return _FUKUSHIMA_LINEAR @ x + _FUKUSHIMA_CUBIC * x**3 + [-4, 0.5, -0.5]


def _compute_fukushima_jacobian(x: Floats) -> Any:
    return _FUKUSHIMA_LINEAR + np.diag(3 * _FUKUSHIMA_CUBIC * x**2)


def _make_fukushima_game(constraints: Callable[[Any], list[Any]]) -> MapGame:
    players = {"player": ConvexSet(3, constraints)}
    game = MapGame(
        _compute_fukushima_map, players, jacobian=_compute_fukushima_jacobian, name="Fukushima"
    )
    return _declare_monotone(game, "it adds increasing cubes to a positive definite linear map")


class KellyAuction(Game):
    """Bidders share a good in proportion to their bids, and each pays its bid.

    Bidder i earns valueᵢ·xᵢ / (reserve + Σx) − xᵢ. F is divided by each bidder's value, which
    preserves the equilibrium and makes F monotone when the values differ.

    Args:
        values: Each bidder's positive value of the whole good.
        reserve: The seller's positive bid.

    Raises:
        InputError: If an argument is not positive.
    """

    name = "Kelly auction"
    monotonicity_proof = "payoffs are measured in units of each bidder's value"

    def __init__(self, values: ArrayLike, reserve: float) -> None:
        count = as_count("the number of values", np.size(values))
        self.values = as_nonnegative("values", values, count, allow_zero=False)
        self.reserve = as_positive("reserve", reserve)
        super().__init__(_make_scalar_players("bidder", Orthant(count)))

    def __call__(self, x: Floats) -> Floats:
        total = self.reserve + float(x.sum())
        return 1 / self.values - (total - x) / total**2

    def jacobian(self, x: Floats) -> FactoredMatrix:
        total = self.reserve + float(x.sum())
        return _make_diagonal_plus_rank_one(np.full(len(x), total**-2), (total - 2 * x) / total**3)

    def compute_lagrangians(self, x: Floats) -> Floats:
        """Return each bidder's payoff at `x` divided by its value, whose gradient is −F."""
        return x / (self.reserve + float(x.sum())) - x / self.values

    def utilities(self, strategies: Floats) -> Floats:
        return self.values * self.compute_lagrangians(strategies)


def kelly_auction(values: ArrayLike = (6, 4, 3, 1), reserve: float = 0.28) -> KellyAuction:
    """Kelly's proportional auction, among four bidders with unequal values.

    The arguments are those of `KellyAuction`.
    """
    return KellyAuction(values, reserve)


def _validate_dense_size(size: int) -> int:
    if as_count("size", size) > MAX_DENSE_SIZE:
        raise InputError(
            f"size must be at most {MAX_DENSE_SIZE:,}, as the matrix is dense; got {size}"
        )
    return size


def murty(size: int = 8) -> AffineGame:
    """Murty's complementarity problem, on which pivoting takes exponential time.

    Args:
        size: The number of variables.

    Raises:
        InputError: If `size` is not between 1 and `MAX_DENSE_SIZE`.
    """
    matrix = np.eye(_validate_dense_size(size)) + 2 * np.tri(size, k=-1).T
    game = AffineGame(matrix, -1, _make_scalar_players("player", Orthant(size)), "Murty")
    return _declare_monotone(game, "its matrix has the symmetric part 11ᵀ")


def harker_pang(size: int = 10, seed: int = 0) -> AffineGame:
    """A random, strongly monotone complementarity problem of Harker and Pang (1990).

    Args:
        size: The number of variables.
        seed: The seed of the matrix and the offset.

    Raises:
        InputError: If `size` is not between 1 and `MAX_DENSE_SIZE`.
    """
    rng = np.random.default_rng(as_count("seed", seed, minimum=0))
    root = rng.uniform(-5, 5, (_validate_dense_size(size), size))
    upper = np.triu(rng.uniform(-5, 5, (size, size)), 1)
    matrix = root.T @ root + upper - upper.T + np.diag(rng.uniform(0, 0.3, size))
    players = _make_scalar_players("player", Orthant(size))
    game = AffineGame(matrix, rng.uniform(-500, 0, size), players, "Harker-Pang")
    return _declare_monotone(game, "its matrix is AᵀA plus a skew part and a positive diagonal")


def rotation() -> AffineGame:
    """The rotation field (−y, x) on a square: no regret, yet plain descent spirals outward."""
    players = {"x": Box(-1, 1, start=0.5), "y": Box(-1, 1, start=0.5)}
    game = AffineGame([[0, -1], [1, 0]], 0, players, "rotation")
    return _declare_monotone(game, "its matrix is skew-symmetric")


def quantum_pennies() -> AffineGame:
    """A zero-sum game on spectrahedra: each player picks a 2 × 2 density matrix.

    With X and Z the Pauli matrices, `matcher` picks A and wins from `mismatcher`, who picks B,
    (⟨Z, A⟩ − 0.5)(⟨Z, B⟩ + 0.2) + (⟨X, A⟩ − 0.3)(⟨X, B⟩ − 0.6). At equilibrium all four are zero.
    """
    pauli, identity = np.array([[1, 0, 0, -1], [0, 1, 1, 0]]), np.eye(2).ravel()
    first, second = (pauli - np.outer(mean, identity) for mean in ([0.5, 0.3], [-0.2, 0.6]))
    payoff_matrix = first.T @ second
    players = {"matcher": Spectrahedron(2), "mismatcher": Spectrahedron(2)}
    game = AffineGame(
        np.block([[0 * payoff_matrix, -payoff_matrix], [payoff_matrix.T, 0 * payoff_matrix]]),
        0,
        players,
        "quantum pennies",
    )
    return _declare_monotone(game, "it is zero-sum and bilinear")


def paper_counterexample() -> MapGame:
    """Gemp and Mahadevan's counterexample as printed, which is not monotone."""
    return _make_quadratic_game([[1, -1, 1], [1, -1, 1]], "the paper's counterexample")


def corrected_counterexample() -> MapGame:
    """A monotone game whose path-integral loss is not convex."""
    game = _make_quadratic_game([[1, 2, 1], [-2, 2, 1]], "corrected counterexample")
    return _declare_monotone(
        game, "its Jacobian's symmetric part has the eigenvalues 3r and r + 4c"
    )


def _make_quadratic_game(coefficients: ArrayLike, name: str) -> MapGame:
    """Return the game on the unit square whose map is `coefficients` @ (r², rc, c²)."""
    weights = np.array(coefficients, dtype=float)
    return MapGame(
        partial(_compute_quadratic_map, weights),
        {"r": Box(0, 1, start=1), "c": Box(0, 1, start=0.5)},
        utilities=partial(_compute_quadratic_utilities, weights),
        jacobian=partial(_compute_quadratic_jacobian, weights),
        name=name,
    )


def _compute_quadratic_map(weights: Floats, x: Floats) -> Any:
    return weights @ np.array([x[0] ** 2, x[0] * x[1], x[1] ** 2])


def _compute_quadratic_utilities(weights: Floats, x: Floats) -> Any:
    # Integrating a term over a player's own variable divides it by that variable's new exponent.
    return -x * _compute_quadratic_map(weights / [[3, 2, 1], [1, 2, 3]], x)


def _compute_quadratic_jacobian(weights: Floats, x: Floats) -> Any:
    return weights @ np.array([[2 * x[0], 0], [x[1], x[0]], [0, 2 * x[1]]])


CLASSIC_GAMES: dict[str, Callable[[], Game]] = {
    "cournot": five_firm_cournot,
    "linear-cournot": linear_cournot,
    "dafermos": dafermos_traffic,
    "river-basin": river_basin,
    "fukushima": fukushima,
    "fukushima-cut": fukushima_cut,
    "kelly-auction": kelly_auction,
    "murty": murty,
    "harker-pang": harker_pang,
    "matching-pennies": matching_pennies,
    "rock-paper-scissors": rock_paper_scissors,
    "pennies-ring": pennies_ring,
    "rotation": rotation,
    "quantum-pennies": quantum_pennies,
    "paper-counterexample": paper_counterexample,
    "corrected-counterexample": corrected_counterexample,
}

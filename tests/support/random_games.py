"""Seeded monotone games that have an equilibrium, on every kind of set."""

import cvxpy as cp
import numpy as np
from scipy import sparse

import omo_agents as omo

POLYHEDRAL = ("orthant", "box", "simplex")
KINDS = (*POLYHEDRAL, "ball", "spectrahedron", "product", "convex")
SHAPES = ("strong", "skew", "low rank", "symmetric", "zero")


def make_random_set(rng, kind, max_size=6):
    size = int(rng.integers(1, max_size + 1))
    if kind == "orthant":
        return omo.Orthant(size)
    if kind == "box":
        low, width = rng.normal(size=size), rng.choice([0, 1, 3, np.inf], size)
        return omo.Box(np.where(rng.random(size) < 0.2, -np.inf, low), low + width)
    if kind == "simplex":
        return omo.Simplex(size, total=rng.uniform(0.5, 5))
    if kind == "ball":
        return omo.Ball(size, rng.uniform(0.5, 3), rng.normal(size=size))
    if kind == "spectrahedron":
        return omo.Spectrahedron(int(rng.integers(1, 5)), rng.uniform(0.5, 3))
    if kind == "product":
        return omo.Product(*(make_random_set(rng, other, 3) for other in rng.choice(KINDS[:5], 2)))
    rows, weights = rng.normal(size=(3, size + 1)), rng.uniform(0.3, 2, size + 1)
    choices = [
        lambda x: [rows @ x <= 1],
        lambda x: [rows @ x <= 1, weights @ x**2 <= 2],
        lambda x: [cp.norm1(x) <= 2, cp.sum(x) == 1],
        lambda x: [cp.log_sum_exp(x) <= 3, x >= -2],
    ]
    return omo.ConvexSet(size + 1, choices[rng.integers(len(choices))])


def make_monotone_matrix(rng, size, shape):
    factor = rng.normal(size=(size, size if shape == "strong" else max(1, size // 3)))
    skew_source = rng.normal(size=(size, size)) * (rng.random((size, size)) < 0.4)
    symmetric, skew = factor @ factor.T / size**0.5, skew_source - skew_source.T
    return {
        "strong": symmetric + skew + 0.1 * np.eye(size),
        "skew": skew,
        "low rank": symmetric + skew,
        "symmetric": symmetric,
        "zero": 0 * skew,
    }[shape]


def sample_solution(rng, space):
    """Return a point and a cost for which it is optimal, with some degenerate active bounds."""
    z = 3 * rng.normal(size=space.dimension)
    x = space.project(z)
    is_strictly_complementary = space.spread(rng.random(space.player_count) < 0.7)
    return x, (x - z) * is_strictly_complementary


def make_random_game(seed, kinds=KINDS, shape=None, nonlinear=False, player_count=3, max_size=6):
    """A monotone game, and one of its equilibria."""
    rng = np.random.default_rng(seed)
    sets = {f"p{i}": make_random_set(rng, rng.choice(kinds), max_size) for i in range(player_count)}
    space = omo.MapGame(np.copy, sets).space
    matrix = make_monotone_matrix(rng, space.dimension, shape or rng.choice(SHAPES))
    x, cost = sample_solution(rng, space)
    if not nonlinear:
        return omo.AffineGame(matrix, cost - matrix @ x, sets), x
    weights = rng.normal(size=(3, space.dimension)) / space.dimension**0.5
    activation = [np.arctan, np.tanh, lambda v: v**3, lambda v: np.exp(v / 2)][rng.integers(4)]

    def evaluate_map(y):
        return matrix @ y + activation(weights @ y) @ weights

    offset = cost - evaluate_map(x)
    return omo.MapGame(lambda y: evaluate_map(y) + offset, sets), x


def make_badly_scaled_game(seed, decades, size=20, shape=None):
    """A complementarity problem whose variables each have their own unit, and an equilibrium."""
    rng = np.random.default_rng(seed)
    matrix = make_monotone_matrix(rng, size, shape or rng.choice(SHAPES[:4]))
    x, cost = sample_solution(rng, omo.Orthant(size).split_into_players(np.ones(size, int)))
    unit = 10 ** rng.uniform(-decades / 2, decades / 2, size)
    game = omo.AffineGame(
        matrix / np.outer(unit, unit), (cost - matrix @ x) / unit, {"p": omo.Orthant(size)}
    )
    return game, x * unit


def make_sparse_game(seed, size, weight):
    """A large skew problem on a ring, with `weight` on half of its diagonal, and an equilibrium."""
    rng = np.random.default_rng(seed)
    rows = np.arange(size).repeat(2)
    columns = (rows + rng.integers(1, 10, len(rows))) % size
    skew_source = sparse.csr_array((rng.normal(size=len(rows)), (rows, columns)), (size, size))
    matrix = skew_source - skew_source.T + sparse.diags_array(weight * (rng.random(size) < 0.5))
    x, cost = sample_solution(rng, omo.Orthant(size).split_into_players(np.ones(size, int)))
    return omo.AffineGame(matrix, cost - matrix @ x, {"p": omo.Orthant(size)}), x

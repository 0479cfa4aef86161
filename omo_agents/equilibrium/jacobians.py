"""The Jacobian of F, in the most efficient representation for the game's size."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from omo_agents._support.arrays import Floats, check_real
from omo_agents._support.errors import InputError
from omo_agents.games.base import Game
from omo_agents.games.mapped import MapGame
from omo_agents.games.matrix import FactoredMatrix, sum_weighted_matrices
from omo_agents.games.mixture import Mixture

#: Up to this many variables, LAPACK is faster than any sparse method.
MAX_DENSE_JACOBIAN_SIZE = 128
MAX_FINITE_DIFFERENCE_SIZE = 1000
#: The absolute values of a matrix's factors and of its transpose's, which equilibration reuses.
_absolute_factors: WeakKeyDictionary[FactoredMatrix, Any] = WeakKeyDictionary()


class FiniteDifferenceJacobian:
    """Jacobian-vector products by finite differences, for a large game with no `jacobian`."""

    def __init__(self, game: Game, x: Floats) -> None:
        self._game, self._x, self._cost = game, x, game(x)
        self._step = 7 * game.precision**0.5 * (float(np.abs(x).max()) or 1.0)
        signs = np.random.default_rng(0).choice(np.array([-1.0, 1.0]), len(x))
        #: An estimate of the infinity norm.
        self.norm = float(np.abs(self @ signs).max())

    def __matmul__(self, vector: Floats) -> Floats:
        step_length = self._step / (np.abs(vector).max() or 1.0)
        x, project = self._x, self._game.space.project
        forward_point = project(x + step_length * vector)
        # F may be undefined outside the set. Infeasible components use a backward difference.
        backward_point = project(forward_point - step_length * vector)
        backward_cost = (
            self._cost
            if np.abs(backward_point - x).max() < 1e-6 * self._step
            else self._game(backward_point)
        )
        return np.asarray((self._game(forward_point) - backward_cost) / step_length)


type Jacobian = Floats | FactoredMatrix | FiniteDifferenceJacobian


def compute_jacobian(game: Game, x: Floats) -> Jacobian:
    """Return the Jacobian of `game` at `x` as a dense, factored or matrix-free operator."""
    size = len(x)
    if size > MAX_FINITE_DIFFERENCE_SIZE and not has_analytic_jacobian(game):
        return FiniteDifferenceJacobian(game, x)
    matrix = _evaluate_jacobian(game, x)
    shape = (matrix.size,) * 2 if isinstance(matrix, FactoredMatrix) else matrix.shape
    if shape != (size, size):
        raise InputError(f"jacobian must return a {size} × {size} matrix, got shape {shape}")
    if isinstance(matrix, np.ndarray):
        return matrix
    return (
        matrix.toarray()
        if size <= MAX_DENSE_JACOBIAN_SIZE or matrix.sparse_part.nnz > size**2 / 10
        else matrix
    )


def has_analytic_jacobian(game: Game) -> bool:
    if isinstance(game, Mixture):
        return all(map(has_analytic_jacobian, game.terms))
    if type(game).jacobian is MapGame.jacobian:
        return getattr(game, "_jacobian", None) is not None
    return type(game).jacobian is not Game.jacobian


def _evaluate_jacobian(game: Game, x: Floats) -> Floats | FactoredMatrix:
    if isinstance(game, Mixture) and has_analytic_jacobian(game):
        terms = [as_factored(_evaluate_jacobian(term, x)) for term in game.terms]
        return sum_weighted_matrices(terms, list(game.terms.values()))
    matrix = game.jacobian(x)
    check_real("the result of jacobian", matrix)
    if isinstance(matrix, FactoredMatrix) or sparse.issparse(matrix):
        return as_factored(matrix)
    # The derivative of a root is infinite at zero; a finite value lets Newton steps proceed.
    return np.nan_to_num(np.array(matrix, dtype=np.float64, ndmin=2), posinf=0.0, neginf=0.0)


def as_factored(matrix: Any) -> FactoredMatrix:
    return matrix if isinstance(matrix, FactoredMatrix) else FactoredMatrix(matrix)


def multiply_absolute(matrix: Jacobian, vector: Floats, transposed: bool = False) -> Floats:
    """Return |matrix| @ vector, which bounds the rounding error of a product with `matrix`."""
    if isinstance(matrix, FiniteDifferenceJacobian):
        return np.full(len(vector), matrix.norm * vector.max())
    if isinstance(matrix, np.ndarray):
        return vector @ np.abs(matrix) if transposed else np.abs(matrix) @ vector
    if matrix not in _absolute_factors:
        sparse_part, left, right = abs(matrix.sparse_part), abs(matrix.left), abs(matrix.right)
        _absolute_factors[matrix] = (sparse_part, left, right), (sparse_part.T, right.T, left.T)
    sparse_part, left, right = _absolute_factors[matrix][transposed]
    return np.asarray(sparse_part @ vector + left @ (right @ vector))


def equilibrate_matrix(
    game: Game, x: Floats, matrix: Jacobian, iteration_count: int, min_row_norm: float = 0.0
) -> Floats:
    """Return s such that diag(s)·`matrix`·diag(s) has rows of about unit norm, by Ruiz's method.

    `matrix` is the Jacobian of `game` at `x`. Rows below `min_row_norm` are not rescaled.
    """
    scaling = np.ones(len(x))
    max_row_sum = multiply_absolute(matrix, scaling).max()
    scaling /= np.sqrt(max_row_sum or (np.abs(game(x)).max() or 1.0) / (np.abs(x).max() or 1.0))
    for _ in range(iteration_count):
        sums = multiply_absolute(matrix, scaling) + multiply_absolute(matrix, scaling, True)
        row_norms = game.space.equalize_weights(scaling * sums / 2)
        scaling /= np.sqrt(np.where(row_norms > min_row_norm, row_norms, 1.0))
    return scaling

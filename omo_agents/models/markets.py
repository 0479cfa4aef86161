"""The base class and the parameter validation of the two market models."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from omo_agents._support.arrays import Floats, Ints, as_count, as_vector
from omo_agents._support.errors import InputError
from omo_agents.games.affine import AffineGame
from omo_agents.games.base import Players
from omo_agents.games.matrix import FactoredMatrix, MatrixLike, as_sparse
from omo_agents.games.tables import build_dataframe
from omo_agents.sets.box import Orthant

if TYPE_CHECKING:
    from pandas import DataFrame

type Names = int | Sequence[str]
#: Rows, columns and values of some entries of a matrix.
type Entries = tuple[Ints, Ints, Floats | float]


class Market(AffineGame):
    """An affine game on the orthant, whose model orders its variables by kind.

    A game orders them by player. `model_to_joint_index` maps a model index to a joint index.
    """

    #: A named tuple of the constructor's numeric arguments, as arrays.
    parameters: Any

    def __init__(
        self,
        names: Sequence[str],
        player_indices: Ints,
        *,
        sparse_part: Iterable[Entries],
        left: Iterable[Entries],
        right: Iterable[Entries],
        rank: int,
    ) -> None:
        """Build F = (sparse_part + left @ right) x + offset from entries in the model's order."""
        size = len(player_indices)
        self._joint_to_model_index = np.argsort(player_indices, kind="stable")
        self.model_to_joint_index: Ints = np.argsort(self._joint_to_model_index)
        index = self.model_to_joint_index
        matrix = FactoredMatrix(
            assemble_sparse_matrix(
                ((index[i], index[j], values) for i, j, values in sparse_part), (size, size)
            ),
            assemble_sparse_matrix(((index[i], j, values) for i, j, values in left), (size, rank)),
            assemble_sparse_matrix(((i, index[j], values) for i, j, values in right), (rank, size)),
        )
        players = Players(
            tuple(names), Orthant(size).split_into_players(np.bincount(player_indices))
        )
        super().__init__(matrix, self.from_model_order(self._compute_offset()), players, self.name)

    def get_parameter_vector(self, name: str) -> Floats:
        """Return a copy of the parameter `name`, flattened by rows.

        For `demand_slopes` the vector holds the stored entries. Raises `InputError` if the model
        has no such parameter.
        """
        if name not in self.parameters._fields:
            raise InputError(
                f"{self.name} has no parameter {name!r}; "
                f"it has {', '.join(self.parameters._fields)}"
            )
        value = getattr(self.parameters, name)
        return np.array(value.data if sparse.issparse(value) else value).ravel()

    def with_parameters(self, **values: Any) -> Self:
        """Return this market with the parameters in `values` replaced, and with no nature.

        A value has the form that the constructor takes, or that of `get_parameter_vector`. Raises
        `InputError` for an unknown name or an invalid value.
        """
        parameters = self.parameters._asdict()
        for name, value in values.items():
            if self.get_parameter_vector(name).shape == np.shape(value):
                old = parameters[name]
                is_sparse = sparse.issparse(old)
                value = (
                    sparse.csr_array((value, old.indices, old.indptr), old.shape)
                    if is_sparse
                    else np.reshape(value, old.shape)
                )
            parameters[name] = value
        if values.keys() != {"demand_intercept"}:
            return type(self)(**self._get_structure(), **parameters)
        # The intercepts enter only the offset, so calibrating them need not rebuild the matrix.
        market, size = self.against(None), len(self.parameters.demand_intercept)
        intercepts = as_nonnegative("demand_intercept", parameters["demand_intercept"], size)
        market.parameters = self.parameters._replace(demand_intercept=intercepts)
        market.offset = self.from_model_order(market._compute_offset())
        return market

    def compute_parameter_jacobian(self, name: str, x: Floats) -> sparse.csr_array:
        """Return the derivative of F(`x`) with respect to the flattened parameter `name`."""
        shape = (self.space.dimension, len(self.get_parameter_vector(name)))
        entries = self._list_partial_derivatives(name, self.space.check_vector("x", x))
        return assemble_sparse_matrix(
            ((self.model_to_joint_index[i], j, v) for i, j, v in entries), shape
        )

    def _get_structure(self) -> dict[str, Any]:
        """Return the constructor's arguments other than `parameters`."""
        raise NotImplementedError

    def _compute_offset(self) -> Floats:
        """Return F(0) in the model's order."""
        raise NotImplementedError

    def _list_partial_derivatives(self, name: str, x: Floats) -> list[Entries]:
        """Return the entries of `compute_parameter_jacobian`, with rows in the model's order."""
        raise NotImplementedError

    def to_model_order(self, x: ArrayLike) -> Floats:
        """Return the joint vector `x` ordered by kind. Raises `InputError` for a wrong length."""
        return as_vector("x", x, len(self.model_to_joint_index), finite=False)[
            self.model_to_joint_index
        ]

    def from_model_order(self, x: ArrayLike) -> Floats:
        """Return the joint vector for `x`, ordered by kind. Raises `InputError` if malformed."""
        return as_vector("x", x, len(self.model_to_joint_index), finite=False)[
            self._joint_to_model_index
        ]


def assemble_sparse_matrix(entries: Iterable[Entries], shape: tuple[int, int]) -> sparse.csr_array:
    """Return the matrix with `entries`. Duplicate entries are summed."""
    parts = zip(*(np.broadcast_arrays(*part) for part in entries), strict=True)
    rows, columns, values = map(np.concatenate, parts)
    return sparse.csr_array((values, (rows, columns)), shape)


def get_entries(matrix: sparse.sparray) -> Entries:
    coo = matrix.tocoo()
    return coo.row, coo.col, coo.data


def compute_revenue_slopes(demand_slopes: sparse.csr_array, seller: Ints) -> sparse.csr_array:
    """Return minus the Jacobian of marginal revenue, where `seller` owns each price."""
    slopes = demand_slopes.tocoo()
    is_same_seller = seller[slopes.row] == seller[slopes.col]
    transposed_entries = (
        slopes.col[is_same_seller],
        slopes.row[is_same_seller],
        slopes.data[is_same_seller],
    )
    return assemble_sparse_matrix([get_entries(slopes), transposed_entries], slopes.shape)


def differentiate_revenue_slopes(
    demand_slopes: sparse.csr_array, seller: Ints, sales: Floats
) -> sparse.csr_array:
    """Return the derivative of `compute_revenue_slopes(...) @ sales` in each stored slope."""
    rows, columns, _ = get_entries(demand_slopes)
    index, is_same_seller = np.arange(len(rows)), seller[rows] == seller[columns]
    entries = [(rows, index, sales[columns]), (columns, index, is_same_seller * sales[rows])]
    return assemble_sparse_matrix(entries, (len(sales), len(index)))


def as_names(argument: str, value: Names, role: str) -> tuple[str, ...]:
    """Return the names in `value`, or `value` names of the form `role`_0, `role`_1, ..."""
    if isinstance(value, str) or not isinstance(value, Sequence):
        return tuple(f"{role}_{index}" for index in range(as_count(argument, value)))
    if not value or not all(isinstance(name, str) for name in value):
        raise InputError(f"{argument} must be a count or a list of names, got {value!r:.60}")
    check_distinct(argument, value)
    return tuple(value)


def check_distinct(description: str, items: Iterable[object]) -> None:
    for item, count in Counter(items).items():
        if count > 1:
            raise InputError(
                f"{item!r} appears {count} times among the {description}; list it once"
            )


def as_nonnegative(name: str, value: ArrayLike, size: int, allow_zero: bool = True) -> Floats:
    values = as_vector(name, value, size)
    index = int(values.argmin())
    if values[index] < 0 or (values[index] == 0 and not allow_zero):
        requirement = "zero or more" if allow_zero else "positive"
        raise InputError(f"{name} must be {requirement}, but entry {index} is {values[index]}")
    return values


def as_slopes(value: MatrixLike, size: int, unit: str) -> sparse.csr_array:
    slopes = as_sparse("demand_slopes", value)
    if slopes.shape != (size, size):
        raise InputError(
            f"demand_slopes must be {size} × {size}, a row and a column for each {unit}, "
            f"got shape {slopes.shape}"
        )
    if slopes.data.min(initial=0) < 0:
        raise InputError(
            f"demand_slopes must be zero or more, got {slopes.data.min()}: "
            "each is how far a price falls for a unit sold"
        )
    return slopes


def is_diagonally_dominant(matrix: sparse.csr_array, diagonal_shift: Floats | float = 0.0) -> bool:
    """Test by Gershgorin whether sym(matrix) − diag(diagonal_shift) is PSD, for matrix ≥ 0."""
    totals = (matrix.sum(axis=0) + matrix.sum(axis=1)) / 2
    return bool(np.all(2 * matrix.diagonal() - diagonal_shift >= totals))


def average_parameters(pool: Sequence[Any], market_class: type[Market]) -> dict[str, Any]:
    """Return the mean of each parameter over `pool`, whose games have the same layout."""
    if not pool or not all(isinstance(game, market_class) for game in pool):
        raise InputError(
            f"pool must be a list of one or more {market_class.__name__} games, got {pool!r:.60}"
        )
    if any(game.layout != pool[0].layout for game in pool):
        raise InputError("the games in pool must differ in their parameters alone")
    return {
        name: sum(getattr(game.parameters, name) for game in pool) / len(pool)
        for name in pool[0].parameters._fields
    }


def build_dataframes(**tables: dict[str, Any]) -> dict[str, DataFrame]:
    return {name: build_dataframe(columns) for name, columns in tables.items()}


def select_names(names: Sequence[str], index: Ints) -> Any:
    return np.array(names, dtype=object)[index]

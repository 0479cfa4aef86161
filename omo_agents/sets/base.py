"""The base class of strategy sets. Its defaults implement the Euclidean geometry."""

from collections.abc import Hashable, Sequence
from copy import copy
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from omo_agents._support.arrays import Floats, Ints, as_vector, compute_offsets, concatenate_ranges
from omo_agents._support.errors import InputError
from omo_agents.sets.blocks import (
    combine_scaled_blocks,
    compute_block_inner,
    compute_block_max,
    compute_block_sums,
)
from omo_agents.sets.operators import (
    DiagonalPlusLowRank,
    SymmetricOperator,
    build_operator,
    estimate_projection_jacobian,
)

type Geometry = Literal["euclidean", "entropy"]


class Scales(NamedTuple):
    """A game's typical magnitudes. They are public, and make default step sizes dimensionless.

    Attributes:
        length: The distance that a coordinate typically has to move.
        cost: The magnitude of an entry of F.
        lipschitz: The Lipschitz constant of F in the Euclidean norm.
        by_player: The same three in each player's own unit, with a column for each player, or
            None if all players have the same.
        coordinate_weights: Each coordinate's squared unit relative to its player's, or None if
            all are 1. Only the prices of shared constraints differ from their player.
    """

    length: float
    cost: float
    lipschitz: float
    by_player: Floats | None = None
    coordinate_weights: Floats | None = None

    def select_players(self, space: StrategySet, players: Ints) -> Scales:
        """Return the scales of the `players` of `space`."""
        if len(players) == space.player_count:
            return self
        by_player, weights = self.by_player, self.coordinate_weights
        if weights is not None:
            weights = weights[space.get_coordinate_indices(players)]
        by_player = None if by_player is None else by_player[:, players]
        return self._replace(by_player=by_player, coordinate_weights=weights)

    def tile_players(self, count: int) -> Scales:
        """Return the scales of `count` stacked copies of the players."""
        by_player, weights = (None if v is None else np.tile(v, count) for v in self[3:])
        return self._replace(by_player=by_player, coordinate_weights=weights)

    def to_player_units(self) -> Scales:
        """Return scales whose length, cost and Lipschitz constant may have one entry a player."""
        return self if self.by_player is None else Scales(*self.by_player)


class StrategySet:
    """A closed convex set with a regulariser h whose minimizer is `centre`.

    One object may hold the sets of several players as consecutive blocks. Vectors are then
    concatenated over the players, and norms and divergences have one entry per player.

    A Euclidean subclass implements `project`. If it is bounded, it also implements `best_response`
    and `regularizer_range`. Every method raises `InputError` for a vector of the wrong shape.

    Args:
        centre: The point of the set at which learners start.

    Attributes:
        dimension: The total number of coordinates.
        player_count: The number of blocks.
        block_sizes: Each player's number of coordinates.
        block_offsets: The index of each player's first coordinate, followed by `dimension`.
    """

    geometry: Geometry = "euclidean"
    #: The array attributes that stacking concatenates. A set that lists none is never stacked.
    _coordinate_fields: ClassVar[tuple[str, ...]] = ()
    _player_fields: ClassVar[tuple[str, ...]] = ()

    def __init__(self, centre: ArrayLike) -> None:
        self.centre = as_vector("centre", centre)
        self._set_block_sizes([len(self.centre)])

    def _set_block_sizes(self, block_sizes: ArrayLike) -> None:
        self.block_sizes: Ints = np.asarray(block_sizes, dtype=np.int64)
        self.block_offsets = compute_offsets(self.block_sizes)
        self.player_count = len(self.block_sizes)
        self.dimension = int(self.block_offsets[-1])
        self._shape = (self.dimension,)

    def _set_start(self, start: Floats) -> None:
        projection = self.project(start)
        if not np.allclose(projection, start, rtol=1e-9, atol=1e-12):
            raise InputError(f"start must lie in the set, got {start}; the nearest is {projection}")
        self.centre = projection

    def __repr__(self) -> str:
        players = f" for {self.player_count} players" if self.player_count > 1 else ""
        return f"{type(self).__name__}({self.dimension} variables{players}, {self.geometry})"

    def check_vector(self, name: str, vector: Floats) -> Floats:
        """Return `vector` as an array, or raise `InputError` unless its shape is `(dimension,)`.

        Compiled kernels do not check bounds, so public methods call this first. `name` is the
        parameter that the error reports.
        """
        if isinstance(vector, np.ndarray) and vector.shape == self._shape:
            return vector
        return _convert_vector(name, vector, self.dimension, "variable")

    def _check_player_values(self, name: str, values: Floats) -> Floats:
        if isinstance(values, np.ndarray) and values.shape == self.block_sizes.shape:
            return values
        return _convert_vector(name, values, self.player_count, "player")

    # Geometry

    def project(self, x: Floats) -> Floats:
        """Return the point of the set nearest to `x` in the Euclidean norm, in any geometry."""
        raise NotImplementedError

    def mirror(self, scores: Floats) -> Floats:
        """Return the point x that maximizes ⟨`scores`, x⟩ − h(x)."""
        return self.project(self.centre + self.check_vector("scores", scores))

    def mirror_scaled(self, factors: Floats, scores: Floats) -> Floats:
        """Return `mirror` of `scores` times `factors`, which has an entry per player."""
        return self.mirror(self.spread(factors) * self.check_vector("scores", scores))

    def compute_dual_point(self, x: Floats) -> Floats:
        """Return ∇h(`x`): the scores that `mirror` maps to `x`."""
        return self.check_vector("x", x) - self.centre

    def normalize_scores(self, scores: Floats) -> tuple[Floats, Floats]:
        """Return `mirror` of `scores`, and its dual point, which is computed without underflow."""
        x = self.mirror(scores)
        return x, self.compute_dual_point(x)

    def prox(self, x: Floats, step: Floats) -> Floats:
        """Return the point u that maximizes ⟨`step`, u⟩ − D(u, `x`)."""
        return self.mirror(self.compute_dual_point(x) + self.check_vector("step", step))

    def divergence(self, u: Floats, x: Floats) -> Floats:
        """Return each player's Bregman divergence D(`u`, `x`)."""
        difference = self.check_vector("u", u) - self.check_vector("x", x)
        return self.inner(difference, difference) / 2

    def dual_norm(self, vector: Floats) -> Floats:
        """Return the dual norm of each player's block of `vector`."""
        vector = self.check_vector("vector", vector)
        return np.sqrt(self.inner(vector, vector))

    def best_response(self, cost: Floats) -> Floats:
        """Return a point x that minimizes ⟨`cost`, x⟩. It is infinite where that is unbounded."""
        raise NotImplementedError

    @property
    def strong_convexity(self) -> Floats:
        """Each player's strong convexity modulus K of h."""
        return np.ones(self.player_count)

    @property
    def regularizer_range(self) -> Floats:
        """Each player's upper bound on max h − min h. It is infinite on an unbounded set."""
        return np.full(self.player_count, np.inf)

    @property
    def diameter(self) -> Floats:
        """Each player's upper bound on the distance between two points, in the geometry's norm."""
        return 2 * np.sqrt(2 * self.regularizer_range)

    # Inputs of step sizes

    def compute_squared_local_norm(self, vector: Floats, point: Floats | None = None) -> Floats:
        """Return each player's ‖`vector`‖*² / K, omitting components that cannot move `point`."""
        return self.inner(vector, vector)

    def compute_adagrad_constants(self, scales: Scales) -> tuple[Floats, Floats]:
        """Return each player's R and G² of the step size R / √(G² + Σ‖g‖*² / K), for `scales`."""
        typical_distance = scales.length * np.sqrt(self.block_sizes)
        radius = np.minimum(np.sqrt(2 * self.regularizer_range), typical_distance)
        return np.where(radius > 0, radius, scales.length), scales.cost**2 * self.block_sizes

    # Inputs of payoff-only feedback

    def inner_ball(self, length: float) -> tuple[Floats, Floats]:
        """Return the centre and each player's radius of a ball in the set's relative interior.

        An unbounded set limits the radius to about `length`.
        """
        raise NotImplementedError

    def project_onto_tangent_space(self, vector: Floats) -> Floats:
        """Return the component of `vector` that is parallel to the set's affine hull."""
        return self.check_vector("vector", vector)

    @property
    def affine_dimension(self) -> Ints:
        """The dimension of each player's affine hull."""
        return self.block_sizes

    # Variants

    def supports_operation(self, operation: str) -> bool:
        """Return whether the set has the method `operation`, or is "bounded" or a "simplex"."""
        if operation == "bounded":
            return bool(np.isfinite(self.regularizer_range).all())
        if operation in ("project", "best_response", "inner_ball"):
            return getattr(type(self), operation) is not getattr(StrategySet, operation)
        return hasattr(self, operation)

    def with_start(self, start: Floats) -> StrategySet:
        """Return this set with `centre`, the learners' first point, at `start`.

        Raises:
            InputError: If `start` is outside the set.
        """
        result = copy(self)
        result.centre = self.project(self.check_vector("start", start))
        if (distance := np.abs(result.centre - start).max()) > 1e-6 * np.abs(result.centre).max():
            raise InputError(f"start must lie in {self}, but is outside it by {distance:.3g}")
        return result

    def with_geometry(self, geometry: Geometry) -> StrategySet:
        """Return the same points with the regulariser of `geometry`, or raise `InputError`."""
        if geometry != self.geometry:
            raise InputError(f"{self} has no {geometry} geometry")
        return self

    def with_coordinate_weights(self, weights: Floats) -> StrategySet:
        """Return this set with the steps of each unbounded box coordinate scaled by `weights`."""
        return self

    def truncate_to_radius(self, radius: float) -> StrategySet:
        """Return this set with each unbounded direction limited to `radius` from `centre`."""
        return self

    # Blocks of several players

    @property
    def factor_sets(self) -> Sequence[StrategySet]:
        """The elementary sets whose Cartesian product is this set, in order."""
        return (self,)

    def inner(self, a: Floats, b: Floats) -> Floats:
        """Return the inner product of each player's blocks of `a` and `b`."""
        a, b = self.check_vector("a", a), self.check_vector("b", b)
        return compute_block_inner(a, b, self.block_offsets)

    def totals(self, vector: Floats) -> Floats:
        """Return the sum of each player's block of `vector`."""
        return compute_block_sums(self.check_vector("vector", vector), self.block_offsets)

    def spread(self, values: Floats) -> Floats:
        """Return each player's entry of `values`, repeated over the player's coordinates."""
        return self._check_player_values("values", values).repeat(self.block_sizes)

    def combine_blocks(self, p: Floats, a: Floats, q: Floats, b: Floats) -> Floats:
        """Return `p`·`a` + `q`·`b` in one pass, where `p` and `q` have an entry per player."""
        p, q = self._check_player_values("p", p), self._check_player_values("q", q)
        a, b = self.check_vector("a", a), self.check_vector("b", b)
        return combine_scaled_blocks(p, a, q, b, self.block_offsets)

    def get_player_index(self, coordinate: int) -> int:
        """Return the index of the player whose block contains the index `coordinate`."""
        return int(np.searchsorted(self.block_offsets, coordinate, side="right")) - 1

    def get_coordinate_indices(self, players: Ints) -> Ints:
        """Return the indices of all coordinates of the players at the indices `players`."""
        return concatenate_ranges(self.block_offsets[:-1][players], self.block_sizes[players])

    def select_players(self, players: Ints) -> StrategySet:
        """Return the sets of the players at the ascending indices `players`."""
        if len(players) == self.player_count:
            return self
        selection = copy(self)
        selection._set_block_sizes(self.block_sizes[players])
        for fields, indices in (
            (self._coordinate_fields, self.get_coordinate_indices(players)),
            (self._player_fields, players),
        ):
            for field in fields:
                setattr(selection, field, getattr(self, field)[indices])
        return selection

    def split_into_shards(self, count: int) -> Sequence[StrategySet]:
        """Return up to `count` sets whose mirror images of the same scores sum to this set's."""
        return (self,)

    @property
    def stacking_key(self) -> Hashable:
        """A key that is equal for sets that `concatenate_sets` can merge."""
        return (type(self), self.geometry) if self._coordinate_fields else object()

    def concatenate_sets(self, others: Sequence[Self]) -> Self:
        """Return one set for this set's players and those of `others`, of equal `stacking_key`."""
        if not others:
            return self
        members, result = (self, *others), copy(self)
        result._set_block_sizes(np.concatenate([member.block_sizes for member in members]))
        for field in (*self._coordinate_fields, *self._player_fields):
            setattr(result, field, np.concatenate([getattr(member, field) for member in members]))
        return result

    # Inputs of the equilibrium solvers and the environments

    @property
    def bounding_box(self) -> tuple[Floats, Floats]:
        """The lower and upper bounds of each coordinate. They are infinite where unknown."""
        if not self.supports_operation("best_response"):
            return np.full(self.dimension, -np.inf), np.full(self.dimension, np.inf)
        axes = np.arange(self.dimension)
        low, high = (
            [self.best_response(sign * (axes == i))[i] for i in axes] for sign in (1.0, -1.0)
        )
        return np.array(low), np.array(high)

    def compute_projection_jacobian(self, z: Floats, x: Floats) -> SymmetricOperator:
        """Return the Jacobian of `project` at `z`, whose projection is `x`."""
        return estimate_projection_jacobian(self.project, z, x)

    def build_tangent_projector(self, weights: Floats) -> SymmetricOperator:
        """Return the projector onto the tangent space.

        Boxes and simplices use the metric diag(1 / `weights`); other sets take only unit weights.
        """
        if np.array_equal(self.affine_dimension, self.block_sizes):
            return DiagonalPlusLowRank(self.project_onto_tangent_space(weights))
        return build_operator(self.project_onto_tangent_space, self.dimension)

    def equalize_weights(self, weights: Floats) -> Floats:
        """Return `weights`, raised to be equal over coordinates that a constraint couples.

        A diagonal scaling with this property commutes with the projection.
        """
        return self.spread(
            compute_block_max(self.check_vector("weights", weights), self.block_offsets)
        )

    def build_cvxpy_form(
        self, step: Any, gain: Any, origin: Floats, unit: Floats
    ) -> tuple[list[Any], Any]:
        """Describe the set to CVXPY, in the coordinates x = `origin` + `unit` · `step`.

        Args:
            step: A CVXPY expression with one entry per coordinate.
            gain: An affine CVXPY expression of the same shape.
            origin: A point of the set.
            unit: Positive scales that `equalize_weights` leaves unchanged.

        Returns:
            The constraints that x lies in the set, and a convex expression for the maximum of
            ⟨`gain`, s⟩ over all feasible steps s.

        Raises:
            NotImplementedError: If the set has no CVXPY form.
        """
        raise NotImplementedError(f"{type(self).__name__} has no CVXPY form; use a ConvexSet")


def _convert_vector(name: str, value: ArrayLike, size: int, unit: str) -> Floats:
    expected = f"{name} must have shape ({size},), one number for each {unit}"
    try:
        vector = np.array(value, dtype=np.float64, ndmin=1)
    except TypeError, ValueError:
        raise InputError(f"{expected}; got {value!r:.60}") from None
    if vector.shape != (size,):
        raise InputError(f"{expected}; got shape {np.shape(value)}")
    return vector

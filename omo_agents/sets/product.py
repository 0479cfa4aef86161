"""Cartesian products of sets of different kinds, for several players or for one."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from omo_agents._support.arrays import Floats, Ints, compute_offsets
from omo_agents._support.errors import InputError
from omo_agents.sets.base import Geometry, Scales, StrategySet
from omo_agents.sets.operators import (
    SymmetricOperator,
    build_block_diagonal,
)


def stack_sets(sets: Iterable[StrategySet]) -> StrategySet:
    """Return one set for all players of `sets`. Adjacent sets of one kind share their arrays."""
    flattened = [
        member
        for space in sets
        for member in (space.members if type(space) is StackedSet else [space])
    ]
    groups = [list(group) for _, group in groupby(flattened, key=lambda space: space.stacking_key)]
    members = [first.concatenate_sets(others) for first, *others in groups]
    return members[0] if len(members) == 1 else StackedSet(members)


def stack_replicas(spaces: Sequence[StrategySet]) -> StrategySet:
    """Return `stack_sets(spaces)`, with few members if all `spaces` have the same structure."""
    stacks = [space for space in spaces if type(space) is StackedSet]
    layouts = {tuple(tuple(m.block_sizes) for m in s.members) for s in dict.fromkeys(stacks)}
    if len(stacks) < max(len(spaces), 2) or len(layouts) > 1:
        return stack_sets(spaces)
    members_by_index = zip(*(space.members for space in stacks), strict=True)
    return _InterleavedSet([stack_sets(members) for members in members_by_index], len(spaces))


class StackedSet(StrategySet):
    """The sets of several players. Each operation is applied to each of `members`."""

    def __init__(self, members: Sequence[StrategySet]) -> None:
        self.members = tuple(members)
        self.centre = np.concatenate([member.centre for member in members])
        self._set_block_sizes(np.concatenate([member.block_sizes for member in members]))
        offsets = compute_offsets([member.dimension for member in members])
        self._member_coordinates: Sequence[slice | Ints] = [slice(*e) for e in pairwise(offsets)]
        is_euclidean = all(member.geometry == "euclidean" for member in members)
        self.geometry = "euclidean" if is_euclidean else "entropy"

    def _map_members(self, method: str, *vectors: Floats | None, **options: Any) -> list[Any]:
        """Call `method` on each member, with its coordinates of `vectors` and all of `options`."""
        checked = [v if v is None else self.check_vector(f"{method}'s vector", v) for v in vectors]
        return [
            getattr(member, method)(*(v if v is None else v[indices] for v in checked), **options)
            for member, indices in zip(self.members, self._member_coordinates, strict=True)
        ]

    def _merge_vectors(self, vectors: Sequence[Floats]) -> Floats:
        """Return the joint vector that has one of `vectors` at each member's coordinates."""
        return np.concatenate(vectors)

    def _reduce_per_player(self, values: Sequence[Floats], reduce: Callable[..., Any]) -> Floats:
        """Return one value per player. `reduce` merges the values of one player's factors."""
        return np.concatenate(values)

    def _split_player_values(self, values: float | Floats) -> list[Any]:
        """Return each member's part of `values`, which is a number or has one entry a player."""
        if not isinstance(values, np.ndarray):
            return [values] * len(self.members)
        by_coordinate, pairs = (
            self.spread(values),
            zip(self.members, self._member_coordinates, strict=True),
        )
        return [by_coordinate[indices][member.block_offsets[:-1]] for member, indices in pairs]

    def _with_members(self, members: Sequence[StrategySet]) -> StrategySet:
        return stack_sets(members)

    def project(self, x: Floats) -> Floats:
        return self._merge_vectors(self._map_members("project", x))

    def mirror(self, scores: Floats) -> Floats:
        return self._merge_vectors(self._map_members("mirror", scores))

    def compute_dual_point(self, x: Floats) -> Floats:
        return self._merge_vectors(self._map_members("compute_dual_point", x))

    def normalize_scores(self, scores: Floats) -> tuple[Floats, Floats]:
        points, dual_points = zip(*self._map_members("normalize_scores", scores), strict=True)
        return self._merge_vectors(points), self._merge_vectors(dual_points)

    def best_response(self, cost: Floats) -> Floats:
        return self._merge_vectors(self._map_members("best_response", cost))

    def project_onto_tangent_space(self, vector: Floats) -> Floats:
        return self._merge_vectors(self._map_members("project_onto_tangent_space", vector))

    def divergence(self, u: Floats, x: Floats) -> Floats:
        return self._reduce_per_player(self._map_members("divergence", u, x), np.sum)

    def dual_norm(self, vector: Floats) -> Floats:
        return self._reduce_per_player(self._map_members("dual_norm", vector), np.linalg.norm)

    def compute_squared_local_norm(self, vector: Floats, point: Floats | None = None) -> Floats:
        norms = self._map_members("compute_squared_local_norm", vector, point)
        return self._reduce_per_player(norms, np.sum)

    def compute_adagrad_constants(self, scales: Scales) -> tuple[Floats, Floats]:
        values = (self._split_player_values(value) for value in scales[:3])
        member_scales = map(Scales, *values, strict=True)
        pairs = zip(self.members, member_scales, strict=True)
        constants = [member.compute_adagrad_constants(local) for member, local in pairs]
        radii, squared_norms = zip(*constants, strict=True)
        radius = self._reduce_per_player(radii, np.linalg.norm)
        return radius, self._reduce_per_player(squared_norms, np.sum)

    def inner_ball(self, length: float) -> tuple[Floats, Floats]:
        pairs = zip(self.members, self._split_player_values(length), strict=True)
        centres, radii = zip(*(member.inner_ball(local) for member, local in pairs), strict=True)
        return self._merge_vectors(centres), self._reduce_per_player(radii, np.min)

    @property
    def strong_convexity(self) -> Floats:
        return self._reduce_per_player([member.strong_convexity for member in self.members], np.min)

    @property
    def regularizer_range(self) -> Floats:
        return self._reduce_per_player([m.regularizer_range for m in self.members], np.sum)

    @property
    def diameter(self) -> Floats:
        return self._reduce_per_player([member.diameter for member in self.members], np.linalg.norm)

    @property
    def affine_dimension(self) -> Ints:
        dimensions = [1.0 * member.affine_dimension for member in self.members]
        return self._reduce_per_player(dimensions, np.sum).astype(np.int64)

    @property
    def factor_sets(self) -> Sequence[StrategySet]:
        return [factor for member in self.members for factor in member.factor_sets]

    def supports_operation(self, operation: str) -> bool:
        return all(member.supports_operation(operation) for member in self.members)

    def with_start(self, start: Floats) -> StrategySet:
        return self._with_members(self._map_members("with_start", start))

    def with_geometry(self, geometry: Geometry) -> StrategySet:
        return self._with_members(self._map_members("with_geometry", geometry=geometry))

    def with_coordinate_weights(self, weights: Floats) -> StrategySet:
        return self._with_members(self._map_members("with_coordinate_weights", weights))

    def truncate_to_radius(self, radius: float) -> StrategySet:
        return self._with_members(self._map_members("truncate_to_radius", radius=radius))

    def select_players(self, players: Ints) -> StrategySet:
        if len(players) == self.player_count:
            return self
        offsets = compute_offsets([member.player_count for member in self.members])
        selections = np.split(players, np.searchsorted(players, offsets[1:-1]))
        return stack_sets(
            member.select_players(selection - offset)
            for member, selection, offset in zip(self.members, selections, offsets, strict=False)
            if len(selection)
        )

    @property
    def bounding_box(self) -> tuple[Floats, Floats]:
        lows, highs = zip(*(member.bounding_box for member in self.members), strict=True)
        return self._merge_vectors(lows), self._merge_vectors(highs)

    def compute_projection_jacobian(self, z: Floats, x: Floats) -> SymmetricOperator:
        return build_block_diagonal(
            self._map_members("compute_projection_jacobian", z, x), self._member_coordinates
        )

    def build_tangent_projector(self, weights: Floats) -> SymmetricOperator:
        return build_block_diagonal(
            self._map_members("build_tangent_projector", weights), self._member_coordinates
        )

    def equalize_weights(self, weights: Floats) -> Floats:
        return self._merge_vectors(self._map_members("equalize_weights", weights))

    def build_cvxpy_form(
        self, step: Any, gain: Any, origin: Floats, unit: Floats
    ) -> tuple[list[Any], Any]:
        forms = [
            member.build_cvxpy_form(step[block], gain[block], origin[block], unit[block])
            for member, block in zip(self.members, self._member_coordinates, strict=True)
        ]
        return [each for constraints, _ in forms for each in constraints], sum(
            form[1] for form in forms
        )


class _InterleavedSet(StackedSet):
    """Replicas of a `StackedSet`. Member i stacks member i of all `replica_count` replicas."""

    def __init__(self, members: Sequence[StrategySet], replica_count: int) -> None:
        self._replica_count = replica_count
        super().__init__(members)
        self.centre = self._merge_vectors([member.centre for member in members])
        self._set_block_sizes(self._merge_vectors([1.0 * m.block_sizes for m in members]))
        indices = np.arange(self.dimension).reshape(replica_count, -1)
        offsets = compute_offsets([member.dimension // replica_count for member in members])
        self._member_coordinates = [indices[:, a:b].ravel() for a, b in pairwise(offsets)]

    def _merge_vectors(self, vectors: Sequence[Floats]) -> Floats:
        return np.hstack([vector.reshape(self._replica_count, -1) for vector in vectors]).ravel()

    def _reduce_per_player(self, values: Sequence[Floats], reduce: Callable[..., Any]) -> Floats:
        return self._merge_vectors(values)

    def _with_members(self, members: Sequence[StrategySet]) -> StrategySet:
        return _InterleavedSet(members, self._replica_count)


class Product(StackedSet):
    """One player's Cartesian product of sets. Its regulariser is the sum of the factors'.

    Args:
        *factors: One or more strategy sets, in the order of their coordinates.

    Raises:
        InputError: If there is no factor, or one is not a `StrategySet`.

    >>> from omo_agents.sets.box import Box
    >>> from omo_agents.sets.simplex import Simplex
    >>> Product(Box(0, 1), Simplex(2)).project(np.array([7.0, 1.0, 1.0]))
    array([1. , 0.5, 0.5])
    """

    def __init__(self, *factors: StrategySet) -> None:
        if not factors or not all(isinstance(factor, StrategySet) for factor in factors):
            raise InputError(
                "Product takes one or more sets, as in Product(Box(0, 1), Simplex(3)); "
                f"got factors={factors!r:.60}"
            )
        stacked = stack_sets(factors)
        super().__init__(stacked.members if type(stacked) is StackedSet else [stacked])
        self._set_block_sizes([self.dimension])

    def _reduce_per_player(self, values: Sequence[Floats], reduce: Callable[..., Any]) -> Floats:
        return np.array([reduce(np.concatenate(values))])

    def _with_members(self, members: Sequence[StrategySet]) -> StrategySet:
        return Product(*members)

    def supports_operation(self, operation: str) -> bool:
        return operation != "simplex" and super().supports_operation(operation)

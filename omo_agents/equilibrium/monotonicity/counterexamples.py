"""Searches for two points at which a map violates monotonicity."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from omo_agents._support.arrays import Floats, check_real
from omo_agents.equilibrium.jacobians import (
    FiniteDifferenceJacobian,
    compute_jacobian,
    multiply_absolute,
)
from omo_agents.equilibrium.monotonicity.definiteness import ROUNDING, Eigenpair, QuadraticForm
from omo_agents.games.affine import AffineGame
from omo_agents.games.base import Game


class Witness(NamedTuple):
    x: Floats
    y: Floats
    product: float  # ⟨F(y) − F(x), y − x⟩


class CounterexampleSearch:
    """Samples boundary and interior points of a game's set, at many scales, and tests pairs."""

    def __init__(self, game: Game, seed: int) -> None:
        self.game, self.space = game, game.space
        self.rng = np.random.default_rng(seed)
        self.length = float(np.abs(self.space.centre).max()) or 1.0
        #: The number of tested pairs at which F was finite.
        self.pair_count = 0

    def sample_point(self) -> Floats:
        displacement = self._sample_direction() * self.length * 10 ** self.rng.uniform(-2, 4)
        x = self.space.project(self.space.centre + displacement)
        return x if self.rng.random() < 0.5 else x + self.rng.random() * (self.interior_point - x)

    def _sample_direction(self) -> Floats:
        """Return a random direction. Half are sparse, to expose violations in few coordinates."""
        size = self.space.dimension
        direction = self.rng.normal(size=size)
        if self.rng.random() < 0.5:
            direction[self.rng.permutation(size)[int(size ** self.rng.random()) :]] = 0
        return direction

    @cached_property
    def interior_point(self) -> Floats:
        """A point of the relative interior, exact if the set implements `inner_ball`."""
        if self.space.supports_operation("inner_ball"):
            return self.space.inner_ball(self.length)[0]
        moves = self.length * self.rng.normal(size=(16, self.space.dimension))
        endpoints = [
            self.space.project(self.space.centre + displacement)
            for displacement in (*moves, *-moves)
        ]
        return np.asarray(np.mean(endpoints, axis=0))

    def verify_pair(self, x: Floats, y: Floats) -> Witness | None:
        """Return the pair if its inner product is negative by more than the rounding error."""
        cost_x, cost_y, displacement = self.game(x), self.game(y), y - x
        check_real("F", cost_x)
        product = float((cost_y - cost_x) @ displacement)
        self.pair_count += bool(np.isfinite(product))
        if not -np.inf < product < 0:
            return None
        distance, size = np.abs(displacement), np.abs(x) + np.abs(y)
        if isinstance(self.game, AffineGame):
            matrix = self.game.matrix
            # Rounding also displaces the two points from the set's affine hull.
            normal_component = np.abs(
                displacement - self.space.project_onto_tangent_space(displacement)
            )
            rounding_error = multiply_absolute(matrix, distance) @ (
                ROUNDING / 10 * distance + 2 * normal_component
            )
            return (
                Witness(x, y, product)
                if displacement @ (matrix @ displacement) < -rounding_error
                else None
            )
        secant_slope = np.abs(cost_y - cost_x).max() / distance.max()
        terms = np.abs(cost_x) + np.abs(cost_y) + secant_slope * size.max()
        relative_error = max(1e-11, 16 * self.game.precision)
        rounding_error = relative_error * (terms @ distance + np.abs(cost_y - cost_x) @ size)
        return Witness(x, y, product) if product < -rounding_error else None

    def search_direction(self, x: Floats, direction: Floats) -> Witness | None:
        """Test segments of decreasing length along `direction`, centered near `x`."""
        unit = direction / (np.abs(direction).max() or 1.0)
        max_distance = max(float(np.abs(x).max()), self.length)
        for fraction in 0.25 ** np.arange(12):
            midpoint = x + fraction * (self.interior_point - x) / 4
            endpoints = (
                self.space.project(midpoint + sign * fraction * max_distance * unit)
                for sign in (-1, 1)
            )
            if witness := self.verify_pair(*endpoints):
                return witness
        return None

    def search_random_pairs(self, sample_count: int) -> Witness | None:
        for index in range(sample_count):
            x = self.sample_point()
            max_distance = (np.abs(x).max() or self.length) * 10 ** self.rng.uniform(-3, 0)
            y = (
                self.sample_point()
                if index % 2
                else self.space.project(x + max_distance * self._sample_direction())
            )
            if witness := self.verify_pair(x, y):
                return witness
        return None

    def search_segments(self, sample_count: int) -> Witness | None:
        """Test short subintervals of random segments, since long ones hide local violations."""
        for _ in range(sample_count):
            start = self.sample_point()
            displacement = self.sample_point() - start
            fractions = (np.arange(32) + self.rng.random()) / 32
            increments = np.diff(
                [
                    self.game(start + fraction * displacement) @ displacement
                    for fraction in fractions
                ]
            )
            min_index = int(np.nan_to_num(increments, nan=np.inf).argmin())
            if witness := self.verify_pair(
                *(
                    start + fraction * displacement
                    for fraction in fractions[min_index : min_index + 2]
                )
            ):
                return witness
        return None

    def search_eigenvectors(self, sample_count: int) -> Witness | None:
        """Test the Jacobian's minimum eigenvector at random points, then by local search."""
        best_point, min_eigenvalue, search_radius = self.interior_point, np.inf, 0.5
        for index in range(sample_count):
            x = self.sample_point() if index else best_point
            if index >= sample_count / 2:
                displacement = (
                    np.abs(best_point) + np.abs(best_point).mean()
                ) * self._sample_direction()
                x = self.space.project(best_point + search_radius * displacement)
            eigenpair = self._find_min_eigenpair(x)
            if eigenpair is None:
                continue
            if eigenpair.value < -1e-7 and (
                witness := self.search_direction(x, eigenpair.direction)
            ):
                return witness
            if index >= sample_count / 2:
                search_radius = min(
                    1.0, search_radius * (2 if eigenpair.value < min_eigenvalue else 0.85)
                )
            if eigenpair.value < min_eigenvalue:
                best_point, min_eigenvalue = x, eigenpair.value
        return None

    def _find_min_eigenpair(self, x: Floats) -> Eigenpair | None:
        if not np.isfinite(self.game(x)).all():
            return None
        matrix = compute_jacobian(self.game, x)
        return (
            None
            if isinstance(matrix, FiniteDifferenceJacobian)
            else QuadraticForm(matrix, self.space).find_min_eigenpair(20)
        )

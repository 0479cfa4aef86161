"""Searches a game's feasible aggregates, such as link flows, for a violation of monotonicity."""

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.equilibrium.monotonicity.counterexamples import Witness
from omo_agents.games.aggregative import AggregativeGame

#: The number of best responses, of vertices adjacent to each, and of points tested among those.
_QUICK_EFFORT, _THOROUGH_EFFORT = (2, 6, 2), (10, 24, 6)
_STEPS = (1.0, 1e-2)
#: A product must be this far below zero, relative to the terms that cancel in it.
_ROUNDING = 1e-10


class AggregateSearch:
    """Tests pairs of convex combinations of best responses, which are all feasible."""

    def __init__(self, game: AggregativeGame, seed: int) -> None:
        self._game, self._rng = game, np.random.default_rng(seed)
        self._vertices = [game.aggregate_strategies(game.space.centre)]
        costs = np.abs(game(0 * self._vertices[0]))
        self._base_costs = costs + 0.1 * (costs.mean() or 1.0)
        #: The number of pairs tested.
        self.pair_count = 0

    def sample_point(self) -> Floats:
        """Return a random convex combination of the feasible points found so far."""
        weights = self._rng.dirichlet(np.full(len(self._vertices), 0.3))
        point: Floats = weights @ np.array(self._vertices)
        return point

    def find_counterexample(self, is_thorough: bool) -> Witness | None:
        base_count, vertex_count, point_count = _THOROUGH_EFFORT if is_thorough else _QUICK_EFFORT
        for _ in range(base_count):
            costs = self._base_costs * self._rng.lognormal(0, 1, len(self._base_costs))
            vertices = self._find_adjacent_vertices(costs, vertex_count)
            self._vertices.append(vertices[self._rng.integers(len(vertices))])
            for _ in range(point_count):
                if witness := self._search_near_vertices(vertices):
                    return witness
        return None

    def _search_near_vertices(self, vertices: Floats) -> Witness | None:
        """Test the directions between `vertices` from a random point that has some of each."""
        fraction = self._rng.uniform(0.01, 1)
        x = (1 - fraction) * self.sample_point() + fraction * vertices.mean(axis=0)
        # That much of each vertex can be moved without leaving the feasible set.
        directions = fraction / len(vertices) * (vertices[1:] - vertices[0])
        gradient = self._game(x)
        for direction in (*directions, self._find_least_curvature(x, directions)):
            for step in _STEPS:
                if witness := self._test_pair(x, gradient, x + step * direction):
                    return witness
        return None

    def _find_adjacent_vertices(self, costs: Floats, count: int) -> Floats:
        """Return the best response to `costs`, then to `costs` with one used entry made costly.

        Their differences are local, so the curvature elsewhere cannot hide a violation.
        """
        first = self._compute_best_response(costs)
        candidates = self._rng.permutation(np.flatnonzero(first > 1e-9 * first.max()))
        changed_costs = (
            np.where(np.arange(len(costs)) == index, 1e3 * costs.max(), costs)
            for index in candidates[:count]
        )
        return np.array([first, *map(self._compute_best_response, changed_costs)])

    def _compute_best_response(self, costs: Floats) -> Floats:
        game = self._game
        strategies = game.space.best_response(game.compute_player_gradients(costs))
        return game.aggregate_strategies(strategies)

    def _find_least_curvature(self, x: Floats, directions: Floats) -> Floats:
        """Return the feasible combination of `directions` along which F increases least."""
        changes = np.array([self._game(x + 1e-3 * d) for d in directions]) - self._game(x)
        products = directions @ changes.T
        weights = np.linalg.eigh(products + products.T)[1][:, 0]
        direction: Floats = weights @ directions / np.abs(weights).sum()
        return direction

    def _test_pair(self, x: Floats, first: Floats, y: Floats) -> Witness | None:
        """Test x and y, given that `first` is F(x)."""
        self.pair_count += 1
        second = self._game(y)
        product = float((second - first) @ (y - x))
        magnitude = (np.abs(first) + np.abs(second)) @ np.abs(y - x)
        return Witness(x, y, product) if product < -_ROUNDING * magnitude else None

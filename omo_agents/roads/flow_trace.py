"""Recovers every O/D pair's cumulative cost from a learner that keeps link flows only.

Each play is a weighted average of mirror images, and a pair's part of a mirror image follows from
its scores. The trace records those averages. One backward pass then gives each image the link
costs of all the rounds that it contributed to, as in reverse-mode differentiation.
"""

from collections import deque
from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents._support.errors import InputError
from omo_agents.games.base import Game, Players
from omo_agents.roads.route_set import RouteSet
from omo_agents.sets.product import stack_sets

#: The maximum number of floats in a trace: two or three for each link and round.
MAX_TRACE_SIZE = 2**28


class _Node(NamedTuple):
    """A mirror image of `scores`, or else a weighted sum of the earlier nodes in `terms`."""

    scores: Floats | None
    terms: tuple[tuple[float, int], ...] = ()


class TracedRouteSet(RouteSet):
    """A copy of a `RouteSet` that records how its points were computed.

    Attributes:
        is_complete: False once a play could not be traced, as when the learner runs on Ray.
    """

    def __init__(self, space: RouteSet) -> None:
        vars(self).update(vars(space))
        vars(self).pop("centre", None)
        inherited_names = set(vars(self))
        self._nodes: list[_Node] = []
        self._node_indices: dict[int, int] = {}
        self._recent_points: deque[tuple[int, Floats]] = deque(maxlen=8)
        self._costs: dict[int, Floats] = {}
        self._cost_sum = np.zeros(self.dimension)
        self.is_complete = True
        self._trace_names = {*vars(self), "_trace_names"} - inherited_names

    def __repr__(self) -> str:
        return super().__repr__().removeprefix("Traced")

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Shards, and copies in other processes, record nothing.
        state = {k: v for k, v in self.__getstate__().items() if k not in self._trace_names}
        return object.__new__, (RouteSet,), state

    def mirror(self, scores: Floats) -> Floats:
        flows = super().mirror(scores)
        self._add_node(flows, _Node(np.array(scores)))
        return flows

    def combine_blocks(self, p: Floats, a: Floats, q: Floats, b: Floats) -> Floats:
        result = super().combine_blocks(p, a, q, b)
        if (first := self._find_node(a)) is not None and (second := self._find_node(b)) is not None:
            self._add_node(result, _Node(None, ((p[0], first), (q[0], second))))
        return result

    def _find_node(self, flows: Floats) -> int | None:
        return self._node_indices.get(hash(flows.tobytes()))

    def _add_node(self, flows: Floats, node: _Node) -> int:
        index = len(self._nodes)
        if self.is_complete:
            self._node_indices[hash(flows.tobytes())] = index
            self._recent_points.append((index, flows.copy()))
            self._nodes.append(node)
        return index

    def _fit_node(self, flows: Floats) -> int | None:
        """Explain a point that the learner computed itself by the most recent points."""
        from scipy.optimize import nnls

        if not self._recent_points:
            return None
        indices, points = zip(*self._recent_points, strict=True)
        norm = np.linalg.norm(flows)
        matrix = np.vstack((np.column_stack(points) / norm, np.ones(len(points))))
        weights, residual = nnls(matrix, np.append(flows / norm, 1))
        terms = tuple((w, index) for w, index in zip(weights, indices, strict=True) if w)
        return self._add_node(flows, _Node(None, terms)) if residual <= 1e-7 else None

    def record_play(self, flows: Floats, costs: Floats) -> None:
        """Record that `flows` was played at the link costs `costs`."""
        if not self.is_complete:
            return
        index = self._find_node(flows)
        if index is None and (index := self._fit_node(flows)) is None:
            self.is_complete = False
            return
        self._costs[index] = self._costs.get(index, 0.0) + costs
        self._cost_sum = self._cost_sum + costs
        if len(self._nodes) * self.dimension > MAX_TRACE_SIZE:
            raise InputError(
                f'track="all" stores link vectors for every round, and passed its limit of '
                f"{MAX_TRACE_SIZE:,} numbers; play fewer rounds, or list the pairs to track"
            )

    def get_costs(self) -> tuple[dict[int, Floats], Floats]:
        """Return the costs of the plays so far and their sum. Later rounds do not change them."""
        return dict(self._costs), self._cost_sum

    def compute_pair_regrets(self, costs: dict[int, Floats], cost_sum: Floats) -> Floats:
        """Return each pair's regret, in batch order, for the result of `get_costs`."""
        adjoints = dict(costs)
        total = np.zeros(len(self._demand))
        for index in range(max(adjoints), -1, -1):
            if (adjoint := adjoints.pop(index, None)) is None:
                continue
            scores, terms = self._nodes[index]
            if scores is not None:
                total += self._compute_expected_costs(scores, adjoint)
            for weight, earlier in terms:
                if weight:
                    adjoints[earlier] = adjoints.get(earlier, 0.0) + weight * adjoint
        return np.asarray(self._demand * (total + self._loader.compute_max_route_sums(-cost_sum)))

    def _compute_expected_costs(self, scores: Floats, costs: Floats) -> Floats:
        """Return each pair's mean route cost: its log-partition function's slope along `costs`."""
        step = max(1e-3, 1e-9 * np.abs(scores).max()) / (np.abs(costs).max() or 1.0)
        log_weights = scores + self.log_prior
        upper, lower = (
            self._loader.compute_log_sums(log_weights + sign * step * costs) for sign in (1, -1)
        )
        return np.asarray((upper - lower) / (2 * step))


class FlowTrace:
    """Traces the sets of all players of a `RoadGame`.

    Attributes:
        game: A copy of the game with traced sets, from which the learners get theirs.
    """

    def __init__(self, game: Game) -> None:
        self._sets = [TracedRouteSet(s) for s in game.space.factor_sets if isinstance(s, RouteSet)]
        self.game = copy(game)
        self.game.players = Players(game.names, stack_sets(self._sets))
        self.game.space = self.game.players.space

    @property
    def is_complete(self) -> bool:
        """Whether every play so far was traced."""
        return all(space.is_complete for space in self._sets)

    def record_round(self, strategies: Floats, gradients: Floats) -> None:
        """Record the players' link flows and link costs, both concatenated."""
        shape = (len(self._sets), -1)
        rows = zip(self._sets, strategies.reshape(shape), gradients.reshape(shape), strict=True)
        for space, flows, costs in rows:
            space.record_play(flows, costs)

    def defer_pair_regrets(self) -> Callable[[], list[Floats]]:
        """Return a function that computes each player's pair regrets up to the present round."""
        costs = [space.get_costs() for space in self._sets]
        return lambda: [s.compute_pair_regrets(*c) for s, c in zip(self._sets, costs, strict=True)]

"""The road game in which each O/D pair is a player of its own, with a list of routes."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import reduce
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from omo_agents._support.arrays import (
    Floats,
    Ints,
    as_count,
    as_vector,
    compute_offsets,
)
from omo_agents._support.errors import InputError
from omo_agents._support.threads import map_in_threads, split_evenly
from omo_agents.games.aggregative import ColumnUpdate
from omo_agents.games.base import Players
from omo_agents.jit import kernel
from omo_agents.roads.game import TrafficGame, format_class_pair_names, validate_network
from omo_agents.roads.given_routes import parse_route_lists
from omo_agents.roads.hierarchy.shortest import compute_shortest_costs
from omo_agents.roads.labels import PairIndex
from omo_agents.roads.network import Network
from omo_agents.roads.route_set import build_pair_batches
from omo_agents.roads.routes.k_shortest import find_k_shortest_routes, select_routes
from omo_agents.roads.routes.pool import Routes, find_shortest_routes
from omo_agents.roads.tables import build_class_route_table
from omo_agents.sets.base import Scales
from omo_agents.sets.blocks import compute_block_max, find_block_argmax
from omo_agents.sets.simplex import Simplex

if TYPE_CHECKING:
    from pandas import DataFrame

type RouteLists = Literal["grow"] | int | Mapping[Any, Any]

#: The limit on the total number of routes that `routes=k` generates.
MAX_ROUTES = 20_000_000
_LINKS_PER_SHARD = 200_000
#: A new route must improve on the listed ones by this fraction, which exceeds rounding error.
_MIN_RELATIVE_IMPROVEMENT = 1e-11


class RouteListGame(TrafficGame):
    """The road game in which each O/D pair, named like "3>17", chooses among its own routes.

    The gap is still measured against all routes of the network. With classes, each pair of each
    routed class is a player, named like "truck:3>17".

    Args:
        network: The links, their costs and the demand.
        routes: "grow" for lists that start with the shortest free-flow route and gain each
            shorter route that appears; an integer k for the k shortest free-flow routes; or a
            mapping from (origin, destination) to a list of routes. With classes, it may map each
            routed class's name to such a mapping.
        given_as: Whether a route in the mapping lists its "nodes" or the indices of its "links".

    Attributes:
        routes: All lists. `pair` is a player's index, and `links` are indices into `x`.

    Raises:
        InputError: A route is invalid, a pair has none, or there are more than `MAX_ROUTES`.

    >>> from omo_agents.roads.examples import braess
    >>> RouteListGame(braess(), routes=3).space
    Simplex(3 variables, entropy)
    """

    def __init__(
        self,
        network: Network,
        routes: RouteLists = "grow",
        given_as: Literal["nodes", "links"] = "nodes",
    ) -> None:
        self.has_growing_sets = isinstance(routes, str) and routes == "grow"
        members = validate_network(network).class_networks
        lists = _stack_class_routes(
            network,
            [
                _build_initial_routes(member, _select_lists(network, index, routes), given_as)
                for index, member in enumerate(members)
            ],
        )
        names = [
            name
            for index, member in enumerate(members)
            for name in format_class_pair_names(network, index, np.arange(len(member.demand)))
        ]
        self.player_classes = np.arange(len(members)).repeat(
            np.diff(_compute_pair_offsets(network))
        )
        super().__init__(network, Players(names, _build_simplices(network, lists)))
        self._set_routes(lists)

    def _set_routes(self, routes: Routes) -> None:
        self.routes, self.space = routes, _build_simplices(self.network, routes)
        self.players = Players(self.names, self.space)
        self._shards = split_evenly(np.diff(routes.starts), _LINKS_PER_SHARD, 8)
        self._incidence = routes.starts.astype(np.int64), routes.links.astype(np.uint32)

    def _with_routes(self, routes: Routes) -> Self:
        changed = copy(self)
        changed._set_routes(routes)
        return changed

    def aggregate_strategies(self, strategies: Floats) -> Floats:
        route_flows = _validate_length("strategies", strategies, self.space.dimension)

        def load_shard(shard: range) -> Floats:
            flows = np.zeros(self.network.class_offsets.size)
            _accumulate_link_flows(*self._incidence, shard.start, shard.stop, route_flows, flows)
            return flows

        first, *others = map_in_threads(load_shard, self._shards)
        return sum(others, first)

    def compute_player_gradients(self, gradient: Floats) -> Floats:
        link_costs = _validate_length("gradient", gradient, self.network.class_offsets.size)
        route_costs = np.empty(self.space.dimension)

        def sum_shard(shard: range) -> None:
            _sum_route_costs(*self._incidence, shard.start, shard.stop, link_costs, route_costs)

        map_in_threads(sum_shard, self._shards)
        return route_costs

    def compute_min_costs(self, gradient: Floats) -> Floats:
        if self.has_growing_sets:
            return self._get_routed_demand() * self._find_shortest_costs(gradient)
        return super().compute_min_costs(gradient)

    def _find_shortest_costs(self, gradient: Floats) -> Floats:
        members = self.network.class_networks
        rows = zip(members, gradient.reshape(len(members), -1), strict=True)
        return np.concatenate([compute_shortest_costs(member, costs) for member, costs in rows])

    def get_analytic_scales(self) -> Scales:
        all_or_nothing_flow = self._compute_all_or_nothing_flow()
        flow = np.maximum(all_or_nothing_flow, self.aggregate_strategies(self.space.centre))
        # The Lipschitz constant is the largest row sum of the Hessian at `flow`.
        network, class_count = self.network, len(self.network.class_networks)
        route_counts = self.aggregate_strategies(np.ones(self.space.dimension))
        derivative = network.costs.compute_derivative(network.compute_total_flow(flow))
        row_sums = derivative * route_counts.reshape(class_count, -1).sum(axis=0)
        lipschitz = float(self.compute_player_gradients(np.tile(row_sums, class_count)).max())
        length = float(self._get_routed_demand().mean())
        cost = self._estimate_cost_scales(all_or_nothing_flow)[0]
        return Scales(length, cost, lipschitz or cost / length)

    def generate_columns(
        self, round_number: int, strategies: Floats, gradient: Floats
    ) -> ColumnUpdate | None:
        """Add each pair's shortest route, in rounds 1 to 8 and then four times in each doubling.

        The decreasing frequency keeps the lists short under noise, where some unlisted route is
        shortest in every round.
        """
        if not self.has_growing_sets or round_number % (1 << max(round_number.bit_length() - 3, 0)):
            return None
        network, offsets = self.network, self.space.block_offsets
        min_listed_costs = -compute_block_max(-self.compute_player_gradients(gradient), offsets)
        thresholds = min_listed_costs * (1 - _MIN_RELATIVE_IMPROVEMENT)
        is_improvable = self._find_shortest_costs(gradient) < thresholds
        if not len(improvable_pairs := np.flatnonzero(is_improvable)):
            return None
        members = network.class_networks
        class_masks = np.split(is_improvable, _compute_pair_offsets(network)[1:-1])
        class_costs = gradient.reshape(len(members), -1)
        new_routes = map(
            _find_shortest_routes,
            members,
            class_costs,
            map(np.flatnonzero, class_masks),
            strict=True,
        )
        routes = _concatenate_routes(self.routes, _stack_class_routes(network, list(new_routes)))
        # A new route copies the learner state of its pair's route with the highest flow.
        source = np.append(
            np.arange(offsets[-1]), find_block_argmax(strategies, offsets)[improvable_pairs]
        )
        order = routes.pair.argsort(kind="stable")
        return ColumnUpdate(
            self._with_routes(select_routes(routes, order)), source[order], order >= offsets[-1]
        )

    def route_table(self, strategies: Floats) -> DataFrame:
        """Return a table of every listed route, with its flow in `strategies` and its cost."""
        x = self.aggregate_strategies(strategies)
        return build_class_route_table(self.network, x, self.list_class_routes(strategies))

    def list_class_routes(self, strategies: Floats) -> list[Routes]:
        """Return the lists of each of `network.class_networks`, with the flows `strategies`."""
        routes, offsets = self.routes._replace(flow=strategies), _compute_pair_offsets(self.network)
        if len(offsets) == 2:
            return [routes]
        bounds = pairwise(routes.pair.searchsorted(offsets))
        parts = (select_routes(routes, np.arange(*bound)) for bound in bounds)
        return [
            part._replace(pair=part.pair - offset, links=part.links % len(self.network.tail))
            for part, offset in zip(parts, offsets, strict=False)
        ]

    def to_arrays(self) -> dict[str, Any]:
        lists = {f"route_{name}": getattr(self.routes, name) for name in Routes._fields[:3]}
        return super().to_arrays() | (lists if self.has_growing_sets else {})

    def from_arrays(self, arrays: Mapping[str, Any]) -> Self:
        game = super().from_arrays(arrays)
        if not self.has_growing_sets:
            return game
        pair, starts, links = (arrays[f"route_{name}"] for name in Routes._fields[:3])
        # The kernels index with these arrays unchecked.
        expected_starts = compute_offsets(np.abs(np.diff(starts)))
        if not (
            np.array_equal(starts, expected_starts)
            and (pair.shape, links.shape) == ((len(starts) - 1,), (starts[-1],))
            and np.array_equal(np.unique(pair), np.arange(len(self.names)))
            and ((links >= 0) & (links < self.network.class_offsets.size)).all()
        ):
            raise InputError("the stored routes do not belong to this network")
        return game._with_routes(Routes(pair, starts, links, np.zeros(len(pair))))


def _validate_length(name: str, vector: Floats, size: int) -> Floats:
    return vector if getattr(vector, "shape", None) == (size,) else as_vector(name, vector, size)


def _build_initial_routes(network: Network, routes: RouteLists, given_as: str) -> Routes:
    if given_as not in ("nodes", "links"):
        raise InputError(f'given_as must be "nodes" or "links", got {given_as!r:.60}')
    if isinstance(routes, Mapping):
        return parse_route_lists(network, routes, given_as)
    free_flow_costs = network.costs(np.zeros(len(network.tail)))
    if isinstance(routes, str) and routes == "grow":
        return _find_shortest_routes(network, free_flow_costs, None)
    route_count = as_count('routes, unless it is "grow" or a mapping,', routes)
    if route_count * len(network.demand) > MAX_ROUTES:
        raise InputError(
            f"routes={route_count:,} for each of {len(network.demand):,} pairs is over the limit "
            f'of {MAX_ROUTES:,} routes; use fewer, or routes="grow"'
        )
    return find_k_shortest_routes(network, free_flow_costs, route_count)


def _find_shortest_routes(network: Network, cost: Floats, pairs: Ints | None) -> Routes:
    if pairs is not None and not len(pairs):
        return Routes(pairs, np.zeros(1, np.int64), np.zeros(0, np.int32), np.zeros(0))
    demand = network.demand[slice(None) if pairs is None else pairs]
    routes = find_shortest_routes(build_pair_batches(network, pairs)[0], demand, cost)
    return routes if pairs is None else routes._replace(pair=pairs[routes.pair])


def _concatenate_routes(first: Routes, second: Routes) -> Routes:
    shifted = second._replace(starts=second.starts[1:] + first.starts[-1])
    return Routes._make(map(np.concatenate, zip(first, shifted, strict=True)))


def _build_simplices(network: Network, routes: Routes) -> Simplex:
    demand = np.concatenate([member.demand for member in network.class_networks])
    return Simplex.from_block_sizes(np.bincount(routes.pair), demand)


def _compute_pair_offsets(network: Network) -> Ints:
    return compute_offsets([len(member.demand) for member in network.class_networks])


def _stack_class_routes(network: Network, class_routes: Sequence[Routes]) -> Routes:
    """Concatenate the classes' routes, with pairs numbered as players and links as in `x`."""
    shifted = (
        routes._replace(pair=routes.pair + offset, links=routes.links + index * len(network.tail))
        for index, (routes, offset) in enumerate(
            zip(class_routes, _compute_pair_offsets(network), strict=False)
        )
    )
    return reduce(_concatenate_routes, shifted) if network.classes else class_routes[0]


def _select_lists(network: Network, class_index: int, routes: Any) -> Any:
    """Return the part of the argument `routes` that applies to one routed class."""
    if not network.classes or not isinstance(routes, Mapping):
        return routes
    entry = network.routed_classes[class_index]
    if entry.name in routes:
        return routes[entry.name]
    if not all(isinstance(key, tuple) and len(key) == 2 for key in routes):
        raise InputError(f"routes has no entry for class {entry.name}, got {routes!r:.60}")
    pair_index, pairs = PairIndex(network), set(entry.pairs.tolist())
    return {key: lists for key, lists in routes.items() if pair_index.find_pair(*key) in pairs}


@kernel(_nrt=False)
def _accumulate_link_flows(
    offsets: Ints, links: Ints, start: int, stop: int, flow: Floats, loads: Floats
) -> None:
    for route in range(start, stop):
        route_flow = flow[route]
        for index in range(np.uint64(offsets[route]), np.uint64(offsets[route + 1])):
            loads[links[index]] += route_flow


@kernel(_nrt=False)
def _sum_route_costs(
    offsets: Ints, links: Ints, start: int, stop: int, cost: Floats, totals: Floats
) -> None:
    for route in range(start, stop):
        total = 0.0
        for index in range(np.uint64(offsets[route]), np.uint64(offsets[route + 1])):
            total += cost[links[index]]
        totals[route] = total

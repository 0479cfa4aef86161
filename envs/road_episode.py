"""Road networks for agents: fixed route lists, for O/D pairs or for single drivers."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from omo_agents._support.arrays import Floats, as_positive
from omo_agents._support.errors import InputError
from omo_agents.envs.actions import DiscreteActionCodec
from omo_agents.envs.bounds import list_known_games
from omo_agents.envs.columns import offsets_to_slices
from omo_agents.envs.episode import Episode
from omo_agents.envs.options import EnvOptions
from omo_agents.equilibrium.assignment.wardrop import solve_network
from omo_agents.games.base import Players
from omo_agents.roads.examples import grid_city
from omo_agents.roads.game import TrafficGame
from omo_agents.roads.network import Network
from omo_agents.roads.route_lists import RouteListGame, RouteLists
from omo_agents.roads.routes.pool import Routes
from omo_agents.sets.base import Scales
from omo_agents.sets.simplex import Simplex

DEFAULT_ROUTE_COUNT = 3
MAX_DRIVER_COUNT = 1_000_000
_SMALL_TOWN_SCALE = 0.02


def build_small_town() -> Network:
    """Return a network of nine junctions and 72 pairs, with few enough trips for one agent each."""
    city = grid_city(3)
    town = city.with_costs(city.costs.with_capacity(_SMALL_TOWN_SCALE))
    return replace(town, demand=np.ceil(_SMALL_TOWN_SCALE * city.demand), name="small-town")


def build_agent_game(game: TrafficGame, options: EnvOptions) -> TrafficGame:
    """Return the form of `game` whose players are the agents: O/D pairs, or drivers."""
    if not isinstance(options.drivers, bool | None):
        raise InputError(f"drivers must be True or False, got {options.drivers!r:.60}")
    pair_game = _build_route_list_game(game, options.routes)
    if not options.drivers:
        return pair_game
    trips_per_driver = options.trips_per_driver
    return DriverGame(pair_game, 1 if trips_per_driver is None else trips_per_driver)


def _build_route_list_game(game: TrafficGame, routes: RouteLists | None) -> RouteListGame:
    """Return `game` on fixed lists, extended by every route that an equilibrium uses."""
    network = game.network
    if routes is None and isinstance(game, RouteListGame) and not game.has_growing_sets:
        initial_game = game
    else:
        initial_game = RouteListGame(network, DEFAULT_ROUTE_COUNT if routes is None else routes)
    if initial_game.has_growing_sets:
        raise InputError('action spaces cannot grow; give routes a number in place of "grow"')
    route_sets = [initial_game.list_class_routes(initial_game.routes.flow)]
    for known_game in list_known_games(game):
        if not isinstance(known_game, TrafficGame):
            raise InputError(f"on a road network nature must select road games, got {known_game}")
        route_sets.append(list(solve_network(known_game.network).class_routes))
    lists = list(
        map(_merge_routes, network.class_networks, zip(*route_sets, strict=True), strict=True)
    )
    by_class = {entry.name: lists[index] for index, entry in enumerate(network.routed_classes)}
    return RouteListGame(network, by_class or lists[0], given_as="links")


def _merge_routes(network: Network, route_sets: Iterable[Routes]) -> dict[Any, Any]:
    """Return the distinct routes of each (origin, destination) of a single-class network."""
    # Each dict is an ordered set of routes.
    lists: list[dict[tuple[int, ...], None]] = [{} for _ in network.demand]
    for pair, links in chain.from_iterable(map(_iterate_routes, route_sets)):
        lists[pair][links] = None
    endpoints = network.nodes[np.column_stack([network.origin, network.destination])].tolist()
    return dict(zip(map(tuple, endpoints), map(list, lists), strict=True))


def _iterate_routes(routes: Routes) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yield the pair index and the links of each route."""
    links = routes.links.tolist()
    link_tuples = (tuple(links[span]) for span in offsets_to_slices(routes.starts))
    return zip(routes.pair.tolist(), link_tuples, strict=True)


class DriverGame(TrafficGame):
    """Divides each pair's trips evenly among drivers, who are named like "3>17#0"."""

    def __init__(self, pair_game: RouteListGame, trips_per_driver: float = 1.0) -> None:
        network = pair_game.network
        demand = np.concatenate([member.demand for member in network.class_networks])
        trips = np.concatenate([entry.demand for entry in network.routed_classes] or [demand])
        counts = np.maximum(np.round(trips / as_positive("trips_per_driver", trips_per_driver)), 1)
        if counts.sum() > MAX_DRIVER_COUNT:
            raise InputError(
                f"trips_per_driver={trips_per_driver:g} gives {pair_game.name} {counts.sum():,.0f} "
                f"drivers, but the limit is {MAX_DRIVER_COUNT:,}; raise trips_per_driver"
            )
        counts = counts.astype(np.int64)
        pairs = np.arange(len(demand)).repeat(counts)
        pair_counts = zip(pair_game.names, counts, strict=True)
        names = [f"{name}#{index}" for name, count in pair_counts for index in range(count)]
        sizes = pair_game.space.block_sizes[pairs]
        space = Simplex.from_block_sizes(sizes, (demand / counts)[pairs])
        super().__init__(pair_game.network, Players(names, space))
        self.pair_game, self.player_classes = pair_game, np.take(pair_game.player_classes, pairs)
        self._route_indices = pair_game.space.get_coordinate_indices(pairs)

    def aggregate_strategies(self, strategies: Floats) -> Floats:
        route_flows: Any = np.bincount(self._route_indices, strategies)
        return self.pair_game.aggregate_strategies(route_flows)

    def compute_player_gradients(self, gradient: Floats) -> Floats:
        return self.pair_game.compute_player_gradients(gradient)[self._route_indices]

    def get_analytic_scales(self) -> Scales:
        length, cost, lipschitz = self.pair_game.get_analytic_scales()[:3]
        max_driver_count = float(np.bincount(self._route_indices).max())
        driver_length = length * len(self.pair_game.names) / len(self.names)
        return Scales(driver_length, cost, lipschitz * max_driver_count)


class DriverEpisode(Episode):
    """An episode in which an action is the index of one route."""

    codec_class = DiscreteActionCodec

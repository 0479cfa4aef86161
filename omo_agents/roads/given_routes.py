"""Validates the routes that a user lists for each O/D pair."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise, zip_longest
from numbers import Integral
from typing import Any

import numpy as np

from omo_agents._support.arrays import compute_offsets
from omo_agents._support.errors import InputError
from omo_agents.roads.labels import PairIndex
from omo_agents.roads.network import Network
from omo_agents.roads.routes.pool import Routes


def parse_route_lists(network: Network, lists: Mapping[Any, Any], given_as: str) -> Routes:
    """Convert a mapping from (origin, destination) to routes into flat arrays."""
    parser = _RouteParser(network, given_as)
    routes_by_pair: list[list[tuple[int, ...]]] = [[] for _ in network.demand]
    for endpoints, routes in lists.items():
        if not isinstance(endpoints, tuple) or len(endpoints) != 2 or not _is_list(routes):
            raise InputError(
                "routes must map (origin, destination) to a list of routes, "
                f"got {endpoints!r:.40}: {routes!r:.40}"
            )
        pair = parser.pair_index.find_pair(*endpoints)
        routes_by_pair[pair] += [parser.parse_route(pair, route) for route in routes]
    for pair, pair_routes in enumerate(routes_by_pair):
        if not pair_routes or len(set(pair_routes)) < len(pair_routes):
            problem = "the same route twice" if pair_routes else "no route"
            raise InputError(f"routes lists {problem} {network.format_pair(pair)}; give each once")
    all_routes = [route for pair_routes in routes_by_pair for route in pair_routes]
    pairs = np.repeat(
        np.arange(len(routes_by_pair)), [len(pair_routes) for pair_routes in routes_by_pair]
    )
    links = np.array([link for route in all_routes for link in route], np.int32)
    return Routes(
        pairs,
        compute_offsets([len(route) for route in all_routes]),
        links,
        np.zeros(len(all_routes)),
    )


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


class _RouteParser:
    def __init__(self, network: Network, given_as: str) -> None:
        self.network, self.given_as, self.pair_index = network, given_as, PairIndex(network)
        self.tail, self.head = network.tail.tolist(), network.head.tolist()
        self.links_by_nodes: dict[tuple[int, int], list[int]] = defaultdict(list)
        self.turn_links: dict[tuple[int, int], int] = {}
        junction = [
            *range(network.road_node_count),
            *(network.turns.junction if network.turns else ()),
        ]
        for link in np.flatnonzero(network.open_links).tolist():
            tail, head = self.tail[link], self.head[link]
            if link < network.road_link_count:
                self.links_by_nodes[junction[tail], junction[head]].append(link)
            else:
                self.turn_links[tail, head] = link

    def parse_route(self, pair: int, route: Any) -> tuple[int, ...]:
        try:
            if not _is_list(route):
                raise InputError(f"it must be a list of {self.given_as}")
            links = list(route) if self.given_as == "links" else self._convert_nodes_to_links(route)
            self._validate_link_indices(links)
            links = self._insert_turn_links(pair, links)
            self._validate_route(pair, links)
        except InputError as error:
            pair_label = self.network.format_pair(pair)
            raise InputError(f"the route {route!r:.60} {pair_label} is invalid: {error}") from None
        return tuple(links)

    def _convert_nodes_to_links(self, labels: Iterable[Any]) -> list[int]:
        links = []
        for tail, head in pairwise(labels):
            candidates = self.links_by_nodes[
                self.pair_index.find_node(tail), self.pair_index.find_node(head)
            ]
            if not candidates:
                raise InputError(f"no open link leads from {tail} to {head}")
            if len(candidates) > 1:
                raise InputError(
                    f"the links {candidates} all lead from {tail} to {head}; "
                    'list link indices, with given_as="links"'
                )
            links += candidates
        return links

    def _validate_link_indices(self, links: Sequence[Any]) -> None:
        for link in links:
            if not isinstance(link, Integral) or not 0 <= int(link) < len(self.tail):
                raise InputError(
                    f"link indices must be integers from 0 to {len(self.tail) - 1}, got {link!r}"
                )

    def _insert_turn_links(self, pair: int, links: list[int]) -> list[int]:
        """Return `links` with the link of each expanded junction that lies between two of them."""
        ends = [self.network.origin[pair], *(self.head[link] for link in links)]
        starts = [*(self.tail[link] for link in links), self.network.destination[pair]]
        turns = map(self.turn_links.get, zip(ends, starts, strict=True))
        return [link for step in zip_longest(turns, links) for link in step if link is not None]

    def _validate_route(self, pair: int, links: Sequence[int]) -> None:
        network, nodes = self.network, [int(self.network.origin[pair])]
        for link in links:
            if self.tail[link] != nodes[-1]:
                if network.nodes[self.tail[link]] == network.nodes[nodes[-1]]:
                    raise InputError(f"its turn at {network.nodes[nodes[-1]]} is banned")
                raise InputError(f"it must continue from {network.nodes[nodes[-1]]}")
            if not network.open_links[link]:
                raise InputError(f"{network.format_link(link)} is closed")
            if len(nodes) > 1 and network.closed[nodes[-1]]:
                raise InputError(f"{network.nodes[nodes[-1]]} is closed to through traffic")
            nodes.append(self.head[link])
        if nodes[-1] != network.destination[pair]:
            raise InputError("it must end at the destination")
        if len(set(nodes)) < len(nodes):
            raise InputError("it visits a node twice")

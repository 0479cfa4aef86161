"""Samples loop-free routes whose expected link loads equal a given flow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from omo_agents._support.arrays import Floats, Ints, as_count, compute_offsets
from omo_agents._support.rng import mix_splitmix64, sample_uniform
from omo_agents._support.threads import map_in_threads
from omo_agents.jit import kernel
from omo_agents.roads.labels import PairIndex
from omo_agents.roads.network import Network
from omo_agents.roads.transitions import (
    CDF_COLUMN,
    CDF_MAX,
    INVALID_STATE,
    LINK_COLUMN,
    NEXT_STATE_COLUMN,
    TERMINAL_STATE,
    TransitionTable,
)

_REQUESTS_PER_CHUNK = 16_384


@dataclass(frozen=True, eq=False, repr=False)
class Recommendations:
    """A batch of sampled routes. Indexing or iterating gives each route's node labels.

    Attributes:
        network: The network of the routes.
        starts: Route i has the links `links[starts[i]:starts[i + 1]]`.
        links: The link indices of all routes, concatenated.
    """

    network: Network
    starts: Ints
    links: Ints

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __repr__(self) -> str:
        return f"<{len(self):,} routes on {self.network.name}>"

    def __getitem__(self, request: int) -> list[Any]:
        index = range(len(self))[request]
        return _get_route_nodes(
            self.network, self.links[self.starts[index] : self.starts[index + 1]]
        )

    def loads(self, trips: ArrayLike = 1.0) -> Floats:
        """Return the flow on each link.

        Args:
            trips: The number of trips that a request represents: a scalar, or one for each.
        """
        weights = np.repeat(np.broadcast_to(trips, len(self)), np.diff(self.starts))
        return np.bincount(self.links, weights, len(self.network.tail)).astype(np.float64)


class Recommender:
    """Samples routes for (origin, destination) requests. `omo.recommender` creates one.

    The k-th route depends only on the seed, k and its pair, however the requests are batched.

    Args:
        network: The network of the routes.
        tables: Transition tables that together cover all pairs of `network`.
        seed: The seed of the random draws.
    """

    def __init__(self, network: Network, tables: Sequence[TransitionTable], seed: int = 0) -> None:
        self.network, self._pair_index, self._request_count = network, PairIndex(network), 0
        self._key = np.random.SeedSequence(as_count("seed", seed, 0)).generate_state(1, np.uint64)
        # For each pair: its initial state, and 1 if its table is reversed.
        self._initial_states = np.empty((len(network.demand), 2), np.int32)
        offsets = compute_offsets([len(table.transitions) for table in tables])
        self._transitions = np.concatenate([table.transitions for table in tables])
        for table, offset in zip(tables, offsets[:-1].tolist(), strict=True):
            self._initial_states[table.pairs, 0] = table.initial_states + offset
            self._initial_states[table.pairs, 1] = table.is_reversed
            rows = slice(offset, offset + len(table.transitions))
            next_states = self._transitions[rows, NEXT_STATE_COLUMN]
            next_states[next_states >= 0] += offset
        self._link_ends = np.array([network.head, network.tail], np.uint32)

    def __repr__(self) -> str:
        return f"Recommender({self.network})"

    def route(self, origin: Any, destination: Any) -> list[Any]:
        """Sample one route from `origin` to `destination`.

        Returns:
            The route's node labels.

        Raises:
            InputError: The network has no demand between these nodes.
        """
        pair = np.array([self._pair_index.find_pair(origin, destination)])
        return _get_route_nodes(
            self.network, self._sample_routes(pair, self._reserve_request_indices(1))[1]
        )

    def routes(self, origins: ArrayLike, destinations: ArrayLike) -> Recommendations:
        """Sample one route for each request.

        Args:
            origins: The origin label of each request.
            destinations: The destination label of each request.

        Returns:
            The routes, in the order of the requests.

        Raises:
            InputError: The arguments differ in length, or a pair has no demand.
        """
        pairs = self._pair_index.find_pairs(origins, destinations)
        first_request = self._reserve_request_indices(len(pairs))
        chunks = map_in_threads(
            lambda index: self._sample_routes(
                pairs[index : index + _REQUESTS_PER_CHUNK], first_request + index
            ),
            range(0, max(len(pairs), 1), _REQUESTS_PER_CHUNK),
        )
        lengths, links = map(np.concatenate, zip(*chunks, strict=True))
        return Recommendations(self.network, compute_offsets(lengths), links)

    def _reserve_request_indices(self, request_count: int) -> int:
        self._request_count += request_count
        return self._request_count - request_count

    def _sample_routes(self, pairs: Ints, first_request: int) -> tuple[Ints, Ints]:
        tables = self._transitions, self._initial_states, self._link_ends, len(self.network.nodes)
        return _sample_loop_erased_walks(*tables, self._key, first_request, pairs)


def _get_route_nodes(network: Network, links: Ints) -> list[Any]:
    nodes, links = network.nodes, links[links < network.road_link_count]
    return [nodes.item(network.tail[links[0]]), *nodes[network.head[links]].tolist()]


@kernel()
def _sample_loop_erased_walks(
    transitions: Ints,
    initial_states: Ints,
    link_ends: Ints,
    node_count: int,
    key: Ints,
    first_request: int,
    pairs: Ints,
) -> tuple[Ints, Ints]:
    """Return each route's length and the concatenated links. A loop is erased when it closes."""
    lengths, links = (
        np.empty(len(pairs), np.int64),
        np.empty(node_count + 32 * len(pairs), np.int32),
    )
    # Node v lies on the route if visited[depth[v]] is v, so neither array needs clearing.
    visited, depth, link_total = (
        np.empty(node_count + 1, np.uint32),
        np.empty(node_count, np.uint32),
        0,
    )
    for request in range(len(pairs)):
        if link_total + node_count > len(links):
            links = np.concatenate((links, links))
        stream, draw_count = mix_splitmix64(key[0] + np.uint64(first_request + request)), 0
        state, is_reversed, length = INVALID_STATE, initial_states[pairs[request], 1], 0
        while state != TERMINAL_STATE:
            if state == INVALID_STATE:  # the walk is new, or followed a negligible flow
                state, length = initial_states[pairs[request], 0], 0
                origin = link_ends[1 - is_reversed, transitions[state, LINK_COLUMN]]
                visited[0], depth[origin] = origin, 0
            if transitions[state, CDF_COLUMN] < CDF_MAX:
                threshold, draw_count = sample_uniform(stream, draw_count) * CDF_MAX, draw_count + 1
                while transitions[state, CDF_COLUMN] < threshold:
                    state += 1
            link, state = transitions[state, LINK_COLUMN], transitions[state, NEXT_STATE_COLUMN]
            node = link_ends[is_reversed, link]
            if depth[node] <= length and visited[depth[node]] == node:
                length = depth[node]
            else:
                links[link_total + length] = link
                length += 1
                visited[length], depth[node] = node, length
        for index in range(length // 2 * is_reversed):
            low, high = link_total + index, link_total + length - 1 - index
            links[low], links[high] = links[high], links[low]
        lengths[request], link_total = length, link_total + length
    return lengths, links[:link_total]

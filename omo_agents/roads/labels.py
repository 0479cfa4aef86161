"""Conversions between the user's node labels and a network's indices."""

from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import count, product
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from omo_agents._support.arrays import Bools, Ints
from omo_agents._support.errors import InputError

if TYPE_CHECKING:
    from omo_agents.roads.network import Network

#: The maximum size of a direct lookup table, per key.
_MAX_TABLE_SIZE_PER_KEY = 64


def format_pair_names(network: Network, pairs: Ints) -> list[str]:
    """Return a name such as "3>17" for each pair index in `pairs`."""
    if not len(pairs):
        return []
    labels = [str(label) for label in network.nodes.tolist()]
    ends = zip(network.origin[pairs].tolist(), network.destination[pairs].tolist(), strict=True)
    return [f"{labels[origin]}>{labels[destination]}" for origin, destination in ends]


class _KeyIndex:
    """Maps distinct integer keys to their indices, and any other key to -1."""

    def __init__(self, keys: Ints) -> None:
        self._table: Ints | None = None
        if keys.min() >= 0 and keys.max() < _MAX_TABLE_SIZE_PER_KEY * len(keys):
            self._table = np.full(keys.max() + 3, -1, np.int32)
            self._table[keys + 1] = np.arange(len(keys))
        else:
            self._order = np.argsort(keys)
            self._sorted = keys[self._order]

    def __call__(self, keys: Ints) -> Ints:
        if self._table is not None:
            return self._table.take(keys + 1, mode="clip")
        index = self._sorted.searchsorted(keys)
        is_match = self._sorted.take(index, mode="clip") == keys
        return np.where(is_match, self._order.take(index, mode="clip"), -1)


class NodeIndex:
    """Looks up nodes by label. A label also matches its text, such as "17"."""

    def __init__(self, network: Network) -> None:
        self._network = network
        labels = network.nodes[: network.road_node_count].tolist()
        self._nodes = {str(label): index for index, label in enumerate(labels)}
        self._nodes.update(zip(labels, range(len(labels)), strict=True))

    def find_node(self, label: Any) -> int:
        try:
            return self._nodes[label]
        except KeyError, TypeError:
            raise InputError(f"{self._network.name} has no node {label!s:.60}") from None


class LinkIndex:
    """Looks up road links by id (by index if there are no ids), or by (from_node, to_node)."""

    def __init__(self, network: Network) -> None:
        self._network = network

    def find_links(self, key: Any) -> list[int]:
        """Return the matching links. Parallel links and both directions of a road may match."""
        if isinstance(key, tuple | list):
            return self._links_by_nodes.get(tuple(map(str, key)), [])
        return self._links_by_id.get(str(key), [])

    def find_turns(self, in_key: Any, out_key: Any) -> list[tuple[int, int]]:
        """Return the pairs of matching links in which the first ends where the second starts."""
        tail, head = self._network.tail, self._network.head
        pairs = product(self.find_links(in_key), self.find_links(out_key))
        return [(first, second) for first, second in pairs if head[first] == tail[second]]

    def to_mask(self, name: str, keys: Any) -> Bools:
        """Return one flag per road link, from a list of keys or from such flags."""
        mask = np.zeros(self._network.road_link_count, np.bool_)
        if isinstance(keys, str) or not isinstance(keys, Collection):
            raise InputError(f"{name} must be a list of links, got {keys!r:.60}")
        if len(keys) == len(mask) and all(isinstance(key, bool | np.bool_) for key in keys):
            return np.array(keys, np.bool_)
        for key in keys:
            if not (links := self.find_links(key)):
                by = "index" if self._network.link_ids is None else "link_id"
                raise InputError(
                    f"{name} has {key!r:.60}, which is not a link of {self._network.name}; "
                    f"give a link by its {by} or as [from_node, to_node]"
                )
            mask[links] = True
        return mask

    @cached_property
    def _links_by_id(self) -> dict[Any, list[int]]:
        ids = self._network.link_ids
        return self._group_links(map(str, count() if ids is None else ids.tolist()))

    @cached_property
    def _links_by_nodes(self) -> dict[Any, list[int]]:
        network = self._network
        ends = (map(str, network.nodes[end].tolist()) for end in (network.tail, network.head))
        return self._group_links(zip(*ends, strict=True))

    def _group_links(self, keys: Iterable[Any]) -> dict[Any, list[int]]:
        groups: dict[Any, list[int]] = {}
        for link, key in zip(range(self._network.road_link_count), keys, strict=False):
            groups.setdefault(key, []).append(link)
        return groups


class PairIndex(NodeIndex):
    """Looks up O/D pairs by node label."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self._pairs = _KeyIndex(network.origin * len(network.nodes) + network.destination)

    def find_pair(self, origin: Any, destination: Any) -> int:
        key = self.find_node(origin) * len(self._network.nodes) + self.find_node(destination)
        pair = int(self._pairs(np.int64(key)))  # type: ignore[arg-type]
        if pair < 0:
            raise InputError(
                f"{self._network.name} has no trips from {origin} to {destination}; "
                "name a pair that has demand"
            )
        return pair

    def find_pairs(self, origins: ArrayLike, destinations: ArrayLike) -> Ints:
        origin_labels, destination_labels = np.asarray(origins), np.asarray(destinations)
        if origin_labels.ndim != 1 or origin_labels.shape != destination_labels.shape:
            raise InputError(
                "origins and destinations must be flat lists of one length, "
                f"got shapes {origin_labels.shape} and {destination_labels.shape}"
            )
        origin_nodes, destination_nodes = (
            self._find_nodes(origin_labels),
            self._find_nodes(destination_labels),
        )
        pairs = self._pairs(origin_nodes * len(self._network.nodes) + destination_nodes)
        if (is_missing := (pairs < 0) | (origin_nodes < 0) | (destination_nodes < 0)).any():
            self.find_pair(
                origin_labels[is_missing.argmax()], destination_labels[is_missing.argmax()]
            )
        return pairs.astype(np.int64)

    @cached_property
    def _integer_label_index(self) -> _KeyIndex:
        return _KeyIndex(self._network.nodes[: self._network.road_node_count].astype(np.int64))

    def _find_nodes(self, labels: Any) -> Ints:
        if labels.dtype.kind == self._network.nodes.dtype.kind == "i":
            return self._integer_label_index(labels.astype(np.int64, copy=False)).astype(np.int64)
        return np.array([self.find_node(label) for label in labels.tolist()], np.int64)

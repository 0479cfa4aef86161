"""The network's nodes: their ids, coordinates and centroid flags."""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from omo_agents._support.arrays import Bools, Floats, Ints
from omo_agents._support.errors import InputError
from omo_agents.roads.readers import headers
from omo_agents.roads.readers.table import (
    TEXT,
    Cells,
    Column,
    InputTable,
    format_list,
    to_object_array,
)

# An id with a leading zero is a name. A column with gaps is often saved as 7.0.
_INTEGER_ID = re.compile(r"(0|-?[1-9][0-9]{0,99})(?:\.0+)?")


def parse_integer_id(label: Hashable) -> Hashable:
    """Return the integer that an id represents, or else the id itself."""
    match = _INTEGER_ID.fullmatch(str(label)) if isinstance(label, str | float) else None
    return int(match[1]) if match else label


def to_label_array(labels: Sequence[Hashable]) -> Cells:
    if all(type(label) is int and abs(label) < 2**63 for label in labels):
        return np.array(labels, dtype=np.int64)
    return to_object_array(labels)


class IdIndex:
    """Maps ids to indices. An integer id matches in any form: 7, 7.0 or "7"."""

    def __init__(self, labels: Sequence[Hashable], indices: Iterable[int] | None = None) -> None:
        self._exact = dict(zip(labels, indices or range(len(labels)), strict=True))
        self._normalized = {parse_integer_id(label): i for label, i in self._exact.items()}

    def find_labels(self, labels: Iterable[Hashable]) -> Ints:
        """Return the index of each id, or -1."""
        exact, normalized = self._exact, self._normalized
        indices = [
            exact[label] if label in exact else normalized.get(parse_integer_id(label), -1)
            for label in labels
        ]
        return np.array(indices, dtype=np.int64)

    def find_rows(self, column: Column) -> Ints:
        labels, codes = column.factorize_ids()
        return self.find_labels(labels)[codes]


class Nodes:
    """The nodes in `labels`, or else the links' ends: sorted if integers, else in input order."""

    def __init__(self, tails: Column, heads: Column, labels: list[Hashable] | None = None) -> None:
        (tail_ids, tail), (head_ids, head) = tails.factorize_ids(), heads.factorize_ids()
        ids: list[Any] = [*tail_ids, *head_ids]
        if labels is None:
            ids = _normalize_ids(ids, is_text=tails.cells.dtype == TEXT)
            are_integers = all(type(label) is int for label in ids)
            labels = sorted(set(ids)) if are_integers else list(dict.fromkeys(ids))
        self.labels = labels
        self.index = IdIndex(self.labels)
        self.tail = self.index.find_labels(ids[: len(tail_ids)])[tail]
        self.head = self.index.find_labels(ids[len(tail_ids) :])[head]
        self.closed: Bools = np.zeros(len(labels), dtype=bool)
        self.is_centroid: Bools = np.zeros(len(labels), dtype=bool)
        self.coordinates: Floats | None = None
        self.has_longitude_header = False

    def close_nodes(self, labels: Iterable[Hashable]) -> None:
        if isinstance(labels, str) or not isinstance(labels, Iterable):
            raise InputError(f"closed must be a list of node ids, got {labels!r:.60}")
        labels = list(labels)
        indices = self.index.find_labels(labels)
        if (indices < 0).any():
            raise InputError(f"closed holds {labels[indices.argmin()]!r}, which no link touches")
        self.closed[indices] = True

    def find_nodes_below(self, limit: float) -> Bools:
        """Return which nodes have an integer id below `limit`."""
        return np.array([type(label) is int and label < limit for label in self.labels], np.bool_)

    def apply_node_table(self, table: InputTable) -> Ints:
        """Read flags and coordinates from a node table. Return each row's node, or -1."""
        ids = table.pop_column(*headers.NODE) or table.pop_column(headers.OSM_NODE)
        indices = self.index.find_rows(ids or table.raise_missing_column("node column"))
        is_linked = indices >= 0
        if flag := table.pop_column("closed"):
            self.closed[indices[is_linked & flag.parse_booleans(empty=False)]] = True
        if flag := table.pop_column("is_centroid"):
            self.is_centroid[indices[is_linked & flag.parse_booleans(empty=False)]] = True
        if node_type := table.pop_column("node_type"):
            self.is_centroid[indices[is_linked & np.isin(node_type.parse_texts(), "centroid")]] = (
                True
            )
        if axes := table.pop_column_pair(headers.COORDINATES):
            coordinates = np.full((len(self.labels), 2), np.nan)
            values = np.column_stack([axis.parse_numbers() for axis in axes])
            coordinates[indices[is_linked]] = values[is_linked]
            if len(missing := np.flatnonzero(~np.isfinite(coordinates).all(axis=1))):
                names = format_list((self.labels[node] for node in missing), max_count=3)
                table.add_note(f"no coordinates are kept, as it has none for node {names}")
            else:
                self.coordinates = coordinates
                self.has_longitude_header = axes[0].header.lower().startswith("lon")
        return indices

    def merge_nodes(self, sources: list[int], target: int) -> None:
        for ends in (self.tail, self.head):
            ends[np.isin(ends, sources)] = target

    def add_centroids(self, zones: dict[Hashable, list[int]]) -> Ints:
        """Append a closed node for each zone, and connectors to and from the zone's nodes."""
        first, existing = len(self.labels), set(self.labels)
        for zone in zones:
            label = f"zone {zone}"
            while label in existing:
                label += "'"
            self.labels.append(label)
        centroids = np.arange(first, len(self.labels))
        members = np.concatenate(list(zones.values()))
        member_centroids = np.repeat(centroids, [len(nodes) for nodes in zones.values()])
        self.tail = np.concatenate((self.tail, member_centroids, members))
        self.head = np.concatenate((self.head, members, member_centroids))
        self.closed = np.append(self.closed, np.ones(len(zones), dtype=bool))
        self.is_centroid = np.append(self.is_centroid, np.ones(len(zones), dtype=bool))
        if self.coordinates is not None:
            means = [self.coordinates[nodes].mean(axis=0) for nodes in zones.values()]
            self.coordinates = np.vstack((self.coordinates, means))
        return centroids


def _normalize_ids(labels: list[Hashable], is_text: bool) -> list[Any]:
    """Convert ids to integers if all represent one, unless a user's frame holds them as text."""
    parsed = [parse_integer_id(label) for label in labels]
    if not is_text and all(isinstance(label, str) for label in labels):
        return labels
    if all(type(label) is int for label in parsed):
        return parsed
    # pandas reads a column as numbers until it meets a name, so one node can be both 7 and "7".
    numeric = {label for label in labels if not isinstance(label, str)}
    return [n if n in numeric else label for n, label in zip(parsed, labels, strict=True)]

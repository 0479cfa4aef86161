"""Zones and centroids: the nodes at which the demand's origins and destinations lie."""

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from omo_agents._support.arrays import Ints
from omo_agents._support.errors import InputError
from omo_agents.roads.readers import headers
from omo_agents.roads.readers.link_columns import LinkColumns
from omo_agents.roads.readers.nodes import IdIndex, Nodes, parse_integer_id
from omo_agents.roads.readers.table import Column, InputTable


class Zones(NamedTuple):
    """`members` maps each zone id to its linked nodes. `table` is the file that defines them."""

    members: dict[Hashable, list[int]]
    table: InputTable


class DemandEnds(NamedTuple):
    """`node_index` maps the demand's ids to nodes. `unknown` explains an id that it lacks."""

    node_index: IdIndex
    unknown: str


def read_node_zones(table: InputTable, row_nodes: Ints) -> Zones | None:
    """Return the zones of a node table's zone_id column. `row_nodes` has each row's node or -1."""
    column = table.pop_column("zone_id")
    if column is None or not (has_zone := column.get_nonempty_mask()).any():
        return None
    members: dict[Hashable, list[int]] = {}
    for row in np.flatnonzero((row_nodes >= 0) & has_zone):
        members.setdefault(parse_integer_id(column.cells.item(row)), []).append(row_nodes[row])
    return Zones(members, table)


def read_zone_table(table: InputTable, nodes: Nodes) -> Zones:
    """Return the zones of a table that lists their nodes, as Path4GMNS's zone.csv does."""
    labels, codes = table.require_column("zone_id", "zone").factorize_ids()
    members: dict[Hashable, list[int]] = {}
    for code, cell in zip(codes, table.require_column(*headers.ZONE_NODES).cells, strict=True):
        indices = nodes.index.find_labels(map(str.strip, re.split("[;,]", str(cell))))
        zone = parse_integer_id(labels[code])
        if linked := indices[indices >= 0].tolist():
            members[zone] = list(dict.fromkeys([*members.get(zone, ()), *linked]))
    return Zones(members, table)


def mark_centroids(links: LinkColumns, nodes: Nodes, zones: Zones | None) -> None:
    """Mark the centroids that are implied by node numbers, and close all centroids."""
    options = links.options
    if options.first_through_node is not None:
        nodes.is_centroid |= nodes.find_nodes_below(options.first_through_node)
    elif zones and links.convention.has_numbered_centroids:
        numbered = [
            node
            for zone, members in zones.members.items()
            for node in members
            if parse_integer_id(nodes.labels[node]) == zone
        ]
        # A few matches are a coincidence. If every node is a zone, as in Sioux Falls, all are open.
        if len(zones.members.keys() - {0}) / 2 < len(numbered) < len(nodes.labels):
            nodes.is_centroid[numbered] = True
            zones.table.add_note(f"centroids, whose zone_id is their node_id: {len(numbered):,}")
    if options.close_centroids is not False:
        nodes.closed |= nodes.is_centroid


def locate_demand_ends(
    links: LinkColumns, nodes: Nodes, zones: Zones | None, ends: Sequence[Column]
) -> DemandEnds:
    """Decide whether the ids in `ends` are zones or nodes, and add the centroids of zones."""
    meaning, header = links.options.demand_ids, ends[0].header.lower()
    unknown_node = f"no usable link of {links.table.name} touches such a node"
    if zones is None and meaning == "zone":
        raise InputError('demand_ids is "zone", but no node or zone table gives a zone_id')
    if zones is None or meaning == "node" or (meaning is None and "node" in header):
        if zones is None and meaning is None and "zone" in header:
            links.table.add_note("no table gives a zone_id, so the demand's zones are node ids")
            unknown_node += ", and no node table gives a zone_id"
        return DemandEnds(nodes.index, unknown_node)

    ids = {parse_integer_id(label) for end in ends for label in end.factorize_ids()[0]}
    unknown_zone = f"no linked node of {zones.table.name} has this zone_id"
    if meaning is None and ids - zones.members.keys() and nodes.index.find_labels(ids).min() >= 0:
        for end in ends:
            end.reject_rows(
                IdIndex(list(zones.members)).find_rows(end) < 0,
                f"{unknown_zone}, but every id of the demand is a node, so set "
                'demand_ids="node" (or demand_ids="zone" if they are zones)',
            )
    if meaning is None and not re.search("zone|taz", header):
        zones.table.add_note("the demand's origins and destinations are read as its zone_id values")
    members = {zone: inside for zone, inside in zones.members.items() if zone in ids}
    centroids = {zone: _find_centroid(zones, nodes, zone) for zone in members}
    if without_centroid := {zone: members[zone] for zone, node in centroids.items() if node < 0}:
        added = nodes.add_centroids(without_centroid).tolist()
        centroids.update(zip(without_centroid, added, strict=True))
        zones.table.add_note(
            f"zones of several nodes, each joined to a new centroid by free links: {len(added):,}"
        )
    return DemandEnds(IdIndex(list(centroids), list(centroids.values())), unknown_zone)


def _find_centroid(zones: Zones, nodes: Nodes, zone: Hashable) -> int:
    """Return a zone's centroid or closed node, or else its only node, or else -1."""
    members = zones.members[zone]
    centroids = [node for node in members if nodes.closed[node] or nodes.is_centroid[node]]
    if len(centroids) > 1:
        if not nodes.closed[centroids].any():
            return -1
        # No connector can lead through a closed node, so the first takes the others' links.
        nodes.merge_nodes(centroids[1:], target=centroids[0])
        label = nodes.labels[centroids[0]]
        zones.table.add_note(f"the centroids of zone {zone} are merged into node {label}")
    return centroids[0] if centroids else members[0] if len(members) == 1 else -1

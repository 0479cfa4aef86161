"""Link geometry from well-known text (WKT), and distances between coordinates."""

import re

import numpy as np

from omo_agents._support.arrays import Bools, Floats, Ints, compute_offsets
from omo_agents.roads.geometry import LinkGeometry
from omo_agents.roads.readers import headers
from omo_agents.roads.readers.directions import IS_REVERSED
from omo_agents.roads.readers.nodes import Nodes
from omo_agents.roads.readers.table import InputTable
from omo_agents.roads.readers.travel_times import StraightDistances

_EARTH_RADIUS_METERS = 6_371_009
_POINT = re.compile(r"[(,]\s*([-+.\d][^\s,()]*)\s+([^\s,()]+)")


def read_geometry(table: InputTable, nodes: Nodes) -> LinkGeometry | None:
    """Return the links' polylines. They also give `nodes` coordinates if those are missing."""
    is_reversed: Bools = table.require_column(IS_REVERSED).cells
    column = table.pop_column(*headers.GEOMETRY)
    texts = column.parse_texts() if column else []
    lines = [_POINT.findall(text) if "linestring" in text else [] for text in texts]
    try:
        vertices = np.array([(float(x), float(y)) for line in lines for x, y in line])
    except ValueError:
        vertices = np.array([np.nan])
    if not len(vertices) or not np.isfinite(vertices).all():
        if any(texts):
            table.add_note("geometry is not kept, as it is not valid LINESTRING text")
        return None
    offsets = compute_offsets([len(line) for line in lines])
    links = np.flatnonzero(np.diff(offsets))
    first, last = vertices[offsets[links]], vertices[offsets[links + 1] - 1]
    if nodes.coordinates is None:
        _set_coordinates(nodes, links, first, last, is_reversed[links])
    if nodes.coordinates is not None:
        tails = nodes.coordinates[nodes.tail[links]]
        to_first, to_last = (np.linalg.norm(end - tails, axis=1) for end in (first, last))
        if np.median(np.minimum(to_first, to_last)) > np.ptp(nodes.coordinates, axis=0).max():
            table.add_note("geometry is not kept, as it is far from the nodes' coordinates")
            return None
        is_reversed = is_reversed.copy()
        is_reversed[links] = to_last < to_first
    link, index = np.repeat(np.arange(len(lines)), np.diff(offsets)), np.arange(len(vertices))
    mirrored = offsets[link] + offsets[link + 1] - 1 - index
    return LinkGeometry(vertices[np.where(is_reversed[link], mirrored, index)], offsets)


def _set_coordinates(
    nodes: Nodes, links: Ints, first: Floats, last: Floats, is_reversed: Bools
) -> None:
    coordinates = np.full((len(nodes.labels), 2), np.nan)
    coordinates[np.where(is_reversed, nodes.head[links], nodes.tail[links])] = first
    coordinates[np.where(is_reversed, nodes.tail[links], nodes.head[links])] = last
    if not np.isnan(coordinates).any():
        nodes.coordinates = coordinates


def is_geographic(nodes: Nodes, crs: str | None) -> bool:
    """Return whether the coordinates are longitudes and latitudes."""
    coordinates = nodes.coordinates
    if coordinates is None or (np.abs(coordinates).max(axis=0) > (180, 90)).any():
        return False
    if nodes.has_longitude_header or re.search(
        r"\b(4326|4269)\b|wgs ?84|crs84", (crs or "").lower()
    ):
        return True
    # A sketch has round coordinates or lies around the origin, and a real region does neither.
    distance_from_origin = np.linalg.norm(coordinates.mean(axis=0))
    is_remote = distance_from_origin > max(3 * float(np.ptp(coordinates, axis=0).max()), 5)
    return bool(is_remote and (coordinates != coordinates.round(1)).any())


def compute_straight_distances(nodes: Nodes, is_spherical: bool) -> StraightDistances | None:
    """Return the distances between the links' ends, or None if the coordinates have no scale."""
    if nodes.coordinates is None:
        return None
    tails, heads = nodes.coordinates[nodes.tail], nodes.coordinates[nodes.head]
    if is_spherical:
        longitude, latitude = np.sin(np.radians(heads - tails) / 2).T ** 2
        scale = np.cos(np.radians(tails[:, 1])) * np.cos(np.radians(heads[:, 1]))
        angles = 2 * np.arcsin(np.sqrt(np.minimum(latitude + scale * longitude, 1)))
        return StraightDistances(_EARTH_RADIUS_METERS * angles, is_geographic=True)
    if np.abs(nodes.coordinates).max() < 1e4:  # too small for a map projection
        return None
    return StraightDistances(np.linalg.norm(heads - tails, axis=1), is_geographic=False)

"""The shape of each link, from the tables "links", "nodes" and "link_geometry"."""

from typing import NamedTuple

import numpy as np
from pandas import DataFrame, Index

from omo_agents._support.arrays import Bools, Floats, Ints, compute_offsets, concatenate_ranges
from omo_agents.reporting.formatting import Tables, as_floats, as_text, has_columns


class Polylines(NamedTuple):
    """Link i passes through `vertices[offsets[i]:offsets[i + 1]]`. An unknown point is NaN."""

    vertices: Floats
    offsets: Ints

    @property
    def is_located(self) -> Bools:
        """Whether all points of each link are known."""
        return ~np.logical_or.reduceat(np.isnan(self.vertices).any(axis=1), self.offsets[:-1])

    def join_links(self, links: Ints) -> Floats:
        """Return the vertices of `links`, with a NaN row after each link."""
        counts = np.diff(self.offsets)[links]
        vertices = self.vertices[concatenate_ranges(self.offsets[links], counts)]
        return np.insert(vertices, counts.cumsum(), np.nan, axis=0)


def build_polylines(tables: Tables) -> Polylines | None:
    """Return each link's geometry, or else the line between its nodes. None if neither exists."""
    has_nodes = has_columns(tables.get("nodes"), "node", "x", "y")
    has_geometry = has_columns(tables.get("link_geometry"), "link", "x", "y")
    if not has_columns(tables.get("links"), "from", "to") or not (has_nodes or has_geometry):
        return None
    link_count = len(tables["links"])
    links, vertices = np.arange(link_count).repeat(2), np.full((2 * link_count, 2), np.nan)
    if has_nodes:
        vertices = _find_endpoints(tables["links"], tables["nodes"])
    if has_geometry:
        shaped_links = tables["link_geometry"]["link"].to_numpy(np.int64)
        is_shaped = np.bincount(shaped_links, minlength=link_count) > 1
        is_kept = np.r_[~is_shaped[links], is_shaped[shaped_links]]
        links = np.r_[links, shaped_links][is_kept]
        vertices = np.vstack([vertices, _get_points(tables["link_geometry"])])[is_kept]
    order = np.argsort(links, kind="stable")
    return Polylines(vertices[order], compute_offsets(np.bincount(links)))


def _find_endpoints(links: DataFrame, nodes: DataFrame) -> Floats:
    # The last row is for a node that the table lacks, whose index is −1.
    points = np.vstack([_get_points(nodes), [np.nan, np.nan]])
    labels = Index(as_text(nodes["node"]))
    indices = [labels.get_indexer(as_text(links[column])) for column in ("from", "to")]
    return points.take(np.column_stack(indices).ravel(), axis=0)


def _get_points(table: DataFrame) -> Floats:
    return np.column_stack([as_floats(table["x"]), as_floats(table["y"])])

"""The shapes of links on a map."""

from typing import NamedTuple

import numpy as np

from omo_agents._support.arrays import Floats, Ints


class LinkGeometry(NamedTuple):
    """One polyline per link, from its tail to its head.

    Attributes:
        vertices: The points of all polylines, with shape `(point_count, 2)`.
        offsets: Link i has the points `vertices[offsets[i]:offsets[i + 1]]`. A link with no points
            is a straight line between its nodes.
    """

    vertices: Floats
    offsets: Ints

    def append_straight_links(self, count: int) -> LinkGeometry:
        """Return the geometry with `count` more links that have no points."""
        return self._replace(offsets=np.pad(self.offsets, (0, count), mode="edge"))

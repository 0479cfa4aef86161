"""Select-link analysis: where the trips that use given links come from and go."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from omo_agents._support.arrays import Bools, Floats, concatenate_ranges
from omo_agents.games.tables import build_dataframe
from omo_agents.roads.network import Network
from omo_agents.roads.routes.pool import Routes
from omo_agents.roads.tables import iterate_class_routes

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False)
class SelectLinkResult:
    """The trips that use at least one of the selected links. Each trip counts once.

    Attributes:
        flow: Those trips' flow on each road link, in car equivalents.
        od: A table with `origin`, `destination`, `demand` and `selected_demand` in vehicles, and
            any `class`. It has a row for each pair with such trips.
    """

    flow: Floats = field(repr=False)
    od: DataFrame


def select_routes(
    network: Network, class_routes: Sequence[Routes], is_selected: Bools
) -> SelectLinkResult:
    """Return the trips on `class_routes`, and on fixed routes, that use a selected road link."""
    from pandas import concat

    is_selected = np.pad(is_selected, (0, len(network.tail) - len(is_selected)))
    flow, tables = np.zeros(len(network.tail)), []
    for entry, routes in iterate_class_routes(network, class_routes):
        matches = np.flatnonzero(
            np.logical_or.reduceat(is_selected[routes.links], routes.starts[:-1])
        )
        lengths = np.diff(routes.starts)[matches]
        links = routes.links[concatenate_ranges(routes.starts[matches], lengths)]
        flow += np.bincount(links, routes.flow[matches].repeat(lengths), len(flow))
        rows, route_rows = np.unique(routes.pair[matches], return_inverse=True)
        pairs = entry.pairs[rows] if entry else rows
        columns = {
            "origin": network.nodes[network.origin[pairs]],
            "destination": network.nodes[network.destination[pairs]],
            "demand": (entry or network).demand[rows],
            "selected_demand": np.bincount(route_rows, routes.flow[matches])
            / (entry.pce if entry else 1.0),
        }
        tables.append(build_dataframe(columns | ({"class": entry.name} if entry else {})))
    return SelectLinkResult(flow[: network.road_link_count], concat(tables, ignore_index=True))

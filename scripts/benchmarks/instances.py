"""The road networks that the benchmarks run on.

They come from Transportation Networks for Research (github.com/bstabler/TransportationNetworks).
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import omo_agents as omo
from omo_agents.roads.hierarchy.shortest import compute_shortest_costs

_SMALL, _LARGE = ("Anaheim", "Winnipeg", "Chicago-Sketch"), ("Berlin-Center",)
_MANHATTAN, _MANHATTAN_TRIPS = "Manhattan scale", 759_000
_MINUTES_TO_DECAY = 10
_FACTORS: dict[str, Any] = {"Chicago-Sketch": {"toll_factor": 0.02, "distance_factor": 0.04}}


def load_networks(directory: Path, quick: bool) -> Iterator[tuple[str, omo.Network]]:
    """Yield the networks in `directory`, with their cost factors. `quick` skips the two largest."""
    for name in _SMALL if quick else _SMALL + _LARGE:
        if (directory / name).is_dir():
            yield name, omo.read_network(directory / name, **_FACTORS.get(name, {}))
    if not quick and (directory / "Chicago-Sketch").is_dir():
        yield _MANHATTAN, build_manhattan_scale(directory / "Chicago-Sketch")


def build_manhattan_scale(chicago_sketch: Path) -> omo.Network:
    """Chicago-Sketch's roads, costed by time alone, with trips between all 869,556 pairs of nodes.

    The demand is synthetic: it falls exponentially with the free-flow time.
    """
    roads = omo.read_network(chicago_sketch, toll_factor=0, distance_factor=0)
    all_pairs = roads.with_demand(1, *np.nonzero(1 - np.eye(len(roads.nodes))))
    weights = np.exp(-compute_shortest_costs(all_pairs, roads.costs(0)) / _MINUTES_TO_DECAY)
    return replace(all_pairs, demand=_MANHATTAN_TRIPS * weights / weights.sum(), name=_MANHATTAN)


def copy_without_caches(network: omo.Network) -> omo.Network:
    """A copy without the hierarchy and other caches, so that a timing includes building them."""
    return replace(network)

"""Skims: the time, distance and cost of the cheapest route between all zones."""

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents._support.errors import InputError
from omo_agents.jit import kernel
from omo_agents.roads.classes import get_class_network
from omo_agents.roads.hierarchy.batches import build_batches
from omo_agents.roads.hierarchy.shortest import compute_distances, validate_link_costs
from omo_agents.roads.network import Network
from omo_agents.roads.routes.pricing import Pricing
from omo_agents.roads.routes.segments import build_segment_layout, unpack_alternative

MAX_ZONE_COUNT = 10_000
_CHUNK_PAIR_COUNT = 4_000_000


def compute_skim_matrices(network: Network, x: Floats) -> dict[str, Floats]:
    """Return the matrices between `network.zones`, by name, under the costs at the point `x`."""
    check_zone_count(network)
    flow = network.compute_total_flow(x)
    attributes = {"time": network.costs.compute_travel_time(flow), "distance": network.lengths}
    known = {name: values for name, values in attributes.items() if values is not None}
    networks = {f"_{entry.name}": get_class_network(network, entry) for entry in network.classes}
    matrices: dict[str, Floats] = {}
    for suffix, class_network in (networks or {"": network}).items():
        link_values = known | {"cost": validate_link_costs(network, class_network.costs(flow))}
        sums = _sum_along_routes(class_network, network.zones, link_values)
        matrices |= {name + suffix: matrix for name, matrix in sums.items()}
    return matrices


def check_zone_count(network: Network) -> None:
    if len(network.zones) > MAX_ZONE_COUNT:
        raise InputError(
            f"{network.name} has {len(network.zones):,} zones, but skims are limited to "
            f"{MAX_ZONE_COUNT:,}; the O/D table has the cost of each pair with demand"
        )


def _sum_along_routes(
    network: Network, zones: Ints, link_values: dict[str, Floats]
) -> dict[str, Floats]:
    """Sum each of `link_values` along the routes that minimize `link_values["cost"]`."""
    count, cost = len(zones), link_values["cost"]
    matrices = {name: np.where(np.eye(count, dtype=np.bool_), 0, np.inf) for name in link_values}
    for chunk in np.array_split(np.arange(count), -(-(count**2) // _CHUNK_PAIR_COUNT)):
        rows, columns = np.nonzero(np.arange(count)[:, None] != chunk)
        columns = chunk[columns]
        batches = build_batches(network, zones[rows], zones[columns])
        distances = compute_distances(batches.hierarchy, batches.layout, batches.arc_counts, cost)
        # Pricing requires a route for every pair.
        if len(reachable := batches.order[np.isfinite(distances)]) < len(rows):
            rows, columns = rows[reachable], columns[reachable]
            if not len(rows):
                continue
            batches = build_batches(network, zones[rows], zones[columns])
        segments = build_segment_layout(batches)
        pricing = Pricing(batches, segments)
        pricing.set_costs(np.where(network.open_links, cost, np.inf))
        entries = (rows * count + columns)[batches.order]
        for name, values in link_values.items():
            matrices[name].put(
                entries, _sum_segments(pricing.shortest, values)[segments.first_pair :]
            )
    return matrices


@kernel()
def _sum_segments(alternatives: Ints, link_values: Floats) -> Floats:
    """Extend `link_values` to every segment, each of which consists of two earlier ones."""
    sums = np.zeros(len(alternatives))
    sums[: len(link_values)] = link_values
    for segment in range(len(link_values) + 1, len(alternatives)):
        first, second = unpack_alternative(alternatives[segment])
        sums[segment] = sums[first] + sums[second]
    return sums

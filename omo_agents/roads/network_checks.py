"""Validation of a network's arrays, costs and demand."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from omo_agents._support.arrays import Ints
from omo_agents._support.errors import InputError
from omo_agents.roads.costs import LinkCosts

if TYPE_CHECKING:
    from omo_agents.roads.network import Network


class UnreachableDemandError(InputError):
    """Some O/D pairs have no route. Readers catch this to name the row, or to skip the trips."""

    #: The node indices of those pairs.
    origin: Ints
    destination: Ints
    #: The class that they belong to, or None if no class has a route.
    class_name: str | None = None


def validate_node_indices(name: str, value: ArrayLike, node_count: int) -> Ints:
    indices = np.asarray(value)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise InputError(f"{name} must be a flat list of indices into nodes, got {value!r:.60}")
    if (is_invalid := (indices < 0) | (indices >= node_count)).any():
        raise InputError(
            f"{name} must hold indices into nodes, from 0 to {node_count - 1}, "
            f"but entry {is_invalid.argmax()} is {indices[is_invalid.argmax()]}"
        )
    return indices.astype(np.int64)


def check_length(name: str, array: NDArray[Any], size: int, unit: str) -> None:
    if array.shape != (size,):
        raise InputError(f"{name} must have one entry per {unit} ({size}), got shape {array.shape}")


def check_shapes(network: Network) -> None:
    link_count, labels = len(network.tail), network.nodes[: network.road_node_count]
    if len(set(labels.tolist())) != len(labels):
        raise InputError(f"nodes must be a flat list of distinct labels, got {labels!r:.60}")
    if not link_count:
        raise InputError(f"{network.name} has no links")
    check_length("head", network.head, link_count, "link")
    check_length("destination", network.destination, len(network.origin), "origin")
    if network.link_ids is not None:
        check_length("link_ids", network.link_ids, link_count, "link")
    if network.geometry is not None:
        check_length("geometry.offsets[1:]", network.geometry.offsets[1:], link_count, "link")
    expected = (len(network.nodes), 2)
    if network.coordinates is not None and network.coordinates.shape != expected:
        raise InputError(f"coordinates must have shape {expected}, got {network.coordinates.shape}")


def check_costs(network: Network, costs: LinkCosts) -> None:
    if not isinstance(costs, LinkCosts) or len(costs) != len(network.tail):
        raise InputError(
            f"costs must be a LinkCosts of {len(network.tail)} links, got {costs!r:.60}"
        )
    free_flow = costs(np.zeros(len(costs)))
    if (is_invalid := ~(np.isfinite(free_flow) & (free_flow >= 0))).any():
        link = int(is_invalid.argmax())
        raise InputError(
            f"{network.format_link(link)} costs {free_flow[link]:g} at zero flow; "
            "a cost, with its toll, must be zero or a positive number"
        )


def check_demand(network: Network) -> None:
    demand = network.demand
    if not len(demand):
        raise InputError(f"{network.name} has no trips between different nodes; add some demand")
    if demand.min() <= 0:
        pair = int(demand.argmin())
        raise InputError(
            f"demand {network.format_pair(pair)} is {demand[pair]:g}; it must be positive"
        )
    if (is_intrazonal := network.origin == network.destination).any():
        pair = int(is_intrazonal.argmax())
        raise InputError(f"demand {network.format_pair(pair)} uses no road; leave it out")
    keys = network.origin * len(network.nodes) + network.destination
    if not (keys[1:] > keys[:-1]).all():
        order = np.argsort(keys, kind="stable")
        if (is_duplicate := np.diff(keys[order]) == 0).any():
            pair = int(order[is_duplicate.argmax()])
            raise InputError(f"demand {network.format_pair(pair)} is listed twice; add the two up")


def check_reachability(network: Network) -> None:
    from omo_agents.roads.reachability import find_unreachable_pairs

    tail, head = network.tail[network.open_links], network.head[network.open_links]
    pairs = find_unreachable_pairs(tail, head, network.closed, network.origin, network.destination)
    if len(pairs):
        count = f"{len(pairs):,} O/D pairs have" if len(pairs) > 1 else "1 O/D pair has"
        closures = "" if network.open_links.all() else ", reopen links of infinite cost"
        error = UnreachableDemandError(
            f"{network.name}: no route {network.format_pair(pairs[0])} ({count} none, with "
            f"{network.demand[pairs].sum():,.10g} trips); add the missing links{closures} "
            "or remove that demand"
        )
        error.origin, error.destination = network.origin[pairs], network.destination[pairs]
        raise error

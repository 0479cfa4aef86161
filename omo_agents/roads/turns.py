"""Turn penalties and bans, modelled by expanding a junction into one link per turn.

Each link into or out of an expanded junction gets an end node of its own, a *port*, that has the
junction's label. Turn links of constant cost join the ports. The junction's own node becomes a
closed node with free access links to its ports, so trips can still start and end there. The
result is an ordinary network, on which every solver and learner runs unchanged.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from omo_agents._support.arrays import (
    Bools,
    Floats,
    Ints,
    as_vector,
    compute_offsets,
    concatenate_ranges,
)
from omo_agents._support.errors import InputError
from omo_agents.roads.labels import LinkIndex

if TYPE_CHECKING:
    from omo_agents.roads.network import Network

MAX_TURN_COUNT = 5_000_000


class Turns(NamedTuple):
    """The nodes and links that were appended to a network.

    Attributes:
        junction: For each port, the index of its junction's node.
        in_link: For each appended link, the road link that it follows, or -1 where trips start.
        out_link: For each appended link, the road link that it precedes, or -1 where trips end.
    """

    junction: Ints
    in_link: Ints
    out_link: Ints


def resolve_turns(
    network: Network, penalties: Mapping[tuple[Any, ...], float]
) -> tuple[Ints, Ints, Floats]:
    """Return the incoming link, the outgoing link and the penalty of each turn in `penalties`."""
    if not isinstance(penalties, Mapping):
        raise InputError(f"penalties must map turns to times, got {penalties!r:.60}")
    times = as_vector("penalties", list(penalties.values()), len(penalties), finite=False)
    index, turns = LinkIndex(network), []
    for row, key in enumerate(penalties):
        if not isinstance(key, tuple) or len(key) not in (2, 3) or times[row] < 0:
            raise InputError(
                "penalties must map (from_node, via_node, to_node) or (from_link, to_link) to a "
                f"time of zero or more, got {key!r:.60}: {times[row]:g}"
            )
        if not (matches := index.find_turns(*((key[:2], key[1:]) if len(key) == 3 else key))):
            raise InputError(f"penalties has {key!r:.60}, which is not a turn of {network.name}")
        turns += [(*match, row) for match in matches]
    in_link, out_link, rows = np.array(turns, np.int64).reshape(-1, 3).T
    return in_link, out_link, times[rows]


def list_turns(network: Network, in_links: Ints) -> tuple[Ints, Ints]:
    """Return every (incoming, outgoing) pair of links that starts with one of `in_links`."""
    out_degree = np.bincount(network.tail, minlength=len(network.nodes))
    junction = network.head[in_links]
    if (turn_count := out_degree[junction].sum()) > MAX_TURN_COUNT:
        raise InputError(
            f"{network.name} would have {turn_count:,} turns, above the limit of {MAX_TURN_COUNT:,}"
        )
    ranges = concatenate_ranges(compute_offsets(out_degree)[junction], out_degree[junction])
    out_links = np.argsort(network.tail, kind="stable")[ranges]
    return np.repeat(in_links, out_degree[junction]), out_links


def expand_turns(
    network: Network, in_link: Ints, out_link: Ints, penalty: Floats, allow_u_turns: bool
) -> Network:
    """Implement `Network.with_turns`. `penalty` has one entry per turn, or a row of them per class.

    Where a turn is listed twice, the last entry applies.
    """
    if network.turns or len(network.routed_classes) < len(network.classes):
        raise InputError(f"{network.name} already has turns or fixed routes; add all turns first")
    link_count = len(network.tail)
    turn_in, turn_out = list_turns(network, np.flatnonzero(~network.closed[network.head]))
    times = np.zeros((max(len(network.classes), 1), len(turn_in)))
    if not allow_u_turns:
        is_u_turn = network.tail[turn_in] == network.head[turn_out]
        has_exit = np.bincount(turn_in, ~is_u_turn & network.open_links[turn_out], link_count) > 0
        times[:, is_u_turn & has_exit[turn_in]] = np.inf
    # No route turns at a closed node.
    is_used = ~network.closed[network.head[in_link]]
    keys = (in_link * link_count + out_link)[is_used]
    times[:, np.searchsorted(turn_in * link_count + turn_out, keys)] = penalty[..., is_used]

    is_expanded = np.zeros(len(network.nodes), np.bool_)
    is_expanded[network.head[turn_in[times.any(axis=0)]]] = True
    if not is_expanded.any():
        return network
    is_kept = is_expanded[network.head[turn_in]] & np.isfinite(times).any(axis=0)
    return _append_turn_links(
        network, is_expanded, turn_in[is_kept], turn_out[is_kept], times[:, is_kept]
    )


def _append_turn_links(
    network: Network, is_expanded: Bools, turn_in: Ints, turn_out: Ints, times: Floats
) -> Network:
    incoming = np.flatnonzero(is_expanded[network.head])
    outgoing = np.flatnonzero(is_expanded[network.tail])
    junction = np.concatenate((network.head[incoming], network.tail[outgoing]))
    ports = len(network.nodes) + np.arange(len(junction))
    tail, head = network.tail.copy(), network.head.copy()
    head[incoming], tail[outgoing] = np.split(ports, [len(incoming)])
    in_link = np.concatenate((turn_in, incoming, np.full(len(outgoing), -1)))
    out_link = np.concatenate((turn_out, np.full(len(incoming), -1), outgoing))
    times = np.pad(times, ((0, 0), (0, len(junction))))
    node_rows = np.concatenate((np.arange(len(network.nodes)), junction))
    return replace(
        network,
        nodes=network.nodes[node_rows],
        tail=np.concatenate((tail, np.where(in_link < 0, network.tail[out_link], head[in_link]))),
        head=np.concatenate((head, np.where(out_link < 0, network.head[in_link], tail[out_link]))),
        closed=np.pad(network.closed | is_expanded, (0, len(junction))),
        coordinates=None if network.coordinates is None else network.coordinates[node_rows],
        turns=Turns(junction, in_link, out_link),
        **_extend_link_data(network, times),
    )


def _extend_link_data(network: Network, times: Floats) -> dict[str, Any]:
    """Return the network's per-link fields, extended by links whose cost by class is `times`."""
    count, common = times.shape[1], times.min(axis=0)

    def pad_amounts(values: Floats | None) -> Floats | None:
        return None if values is None else np.pad(values, (0, count))

    classes = tuple(
        replace(
            entry,
            fixed_cost=np.append(entry.fixed_cost, np.where(np.isinf(row), 0, row - common)),
            allowed=np.append(entry.allowed, np.isfinite(row)),
            tolls=pad_amounts(entry.tolls),
        )
        for entry, row in zip(network.classes, times, strict=False)
    )
    ids = network.link_ids
    if ids is not None:
        ids = np.append(ids, np.full(count, -1 if ids.dtype.kind == "i" else "turn"))
    return {
        "costs": network.costs.append_constant_links(common),
        "link_ids": ids,
        "lengths": pad_amounts(network.lengths),
        "tolls": pad_amounts(network.tolls),
        "geometry": network.geometry and network.geometry.append_straight_links(count),
        "classes": classes,
    }

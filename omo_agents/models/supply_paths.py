"""A supply chain's links, and the paths along them from each firm to the markets."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np
from scipy import sparse

from omo_agents._support.arrays import Floats, Ints, compute_offsets
from omo_agents._support.errors import InputError
from omo_agents.models.markets import assemble_sparse_matrix, check_distinct

MAX_PATHS = 1_000_000
#: The maximum total number of links on all paths, which determines the memory.
MAX_STEPS = 10_000_000


class Link(NamedTuple):
    """One activity of a firm, such as making, shipping or storing, between two of its nodes.

    Attributes:
        firm: The name of the firm that owns the link.
        start: The tail node. A firm's paths start at the node with the firm's own name.
        end: The head node. Paths end at a market's name. Other nodes are private to the firm.
        name: Distinguishes parallel links, such as "rail" and "road".
    """

    firm: str
    start: str
    end: str
    name: str = ""

    def __repr__(self) -> str:
        label = f" {self.name!r}" if self.name else ""
        return f"the link{label} of {self.firm!r} from {self.start!r} to {self.end!r}"


class Paths(NamedTuple):
    """Every path, firm by firm and then in the order of its links."""

    firm: Ints
    market: Ints
    incidence: sparse.csr_array  # a row for each link and a column for each path
    #: For the first step, the second and so on: the paths that take one, and the links they take.
    steps: list[tuple[Ints, Ints]]


def as_links(links: Sequence[Link], firms: Sequence[str], markets: Sequence[str]) -> list[Link]:
    try:
        checked = [Link(*link) for link in links]
    except TypeError:
        raise InputError(
            f"links must each be (firm, start, end) or a Link; got {links!r:.60}"
        ) from None
    check_distinct("firms and markets", [*firms, *markets])
    check_distinct("links (parallel links need different names)", checked)
    firm_names, market_names = set(firms), set(markets)
    for link in checked:
        if link.firm not in firm_names:
            raise InputError(f"{link!r} belongs to none of the firms; check the firm's name")
        if link.start in market_names:
            raise InputError(f"{link!r} leaves a market, where paths end; start it at another node")
    return checked


def find_paths(links: Sequence[Link], firms: Sequence[str], markets: Sequence[str]) -> Paths:
    # Nodes are numbered markets first, then the firms' origins, then the rest.
    market_node = {market: node for node, market in enumerate(markets)}
    nodes = {(firm, firm): len(markets) + index for index, firm in enumerate(firms)}

    def get_node_index(firm: str, node: str) -> int:
        if node in market_node:
            return market_node[node]
        return nodes.setdefault((firm, node), len(markets) + len(nodes))

    tail = np.array([get_node_index(link.firm, link.start) for link in links], dtype=np.int64)
    head = np.array([get_node_index(link.firm, link.end) for link in links], dtype=np.int64)
    origins = len(markets) + np.arange(len(firms))
    _check_connected(links, firms, tail, head, origins)
    try:
        path_counts, total_lengths = _count_paths(
            tail, head, len(markets), len(markets) + len(nodes)
        )
    except CycleError as error:
        cycle = [list(nodes)[node - len(markets)] for node in error.args[1][::-1][:20]]
        raise InputError(
            f"the links of {cycle[0][0]!r} form a cycle, "
            f"{' → '.join(repr(node) for _, node in cycle)}; remove one of them"
        ) from None
    if path_counts[origins].sum() > MAX_PATHS or total_lengths[origins].sum() > MAX_STEPS:
        raise InputError(
            f"the links form more than {MAX_PATHS:,} paths, or paths with more than {MAX_STEPS:,} "
            "links in all, which is the limit; merge or remove parallel links"
        )
    return _enumerate_paths(tail, head, origins, path_counts.astype(np.int64))


def _check_connected(
    links: Sequence[Link], firms: Sequence[str], tail: Ints, head: Ints, origins: Ints
) -> None:
    """Raise `InputError` for a link on no path, which usually means a misspelt node name."""
    for link_index in np.flatnonzero(~np.isin(tail, np.concatenate([head, origins]))).tolist():
        link = links[link_index]
        raise InputError(
            f"nothing leads to {link!r}; start it at {link.firm!r}, or where another link ends"
        )
    for link_index in np.flatnonzero(~np.isin(head, tail) & (head >= origins[0])).tolist():
        raise InputError(
            f"{links[link_index]!r} leads nowhere; end it at a market, or where another link starts"
        )
    for firm_index in np.flatnonzero(~np.isin(origins, tail)).tolist():
        raise InputError(
            f"{firms[firm_index]!r} has no link that starts at {firms[firm_index]!r}; add one"
        )


def _count_paths(tail: Ints, head: Ints, market_count: int, node_count: int) -> Floats:
    """Return each node's number of paths and their total length, as floats to avoid overflow."""
    heads: dict[int, list[int]] = {}
    for start, end in zip(tail.tolist(), head.tolist(), strict=True):
        heads.setdefault(start, []).append(end)
    path_counts, total_lengths = [1.0] * node_count, [0.0] * node_count
    for node in TopologicalSorter(heads).static_order():
        if node >= market_count:
            path_counts[node] = sum(path_counts[end] for end in heads[node])
            total_lengths[node] = path_counts[node] + sum(total_lengths[end] for end in heads[node])
    return np.array([path_counts, total_lengths])


def _enumerate_paths(tail: Ints, head: Ints, origins: Ints, path_counts: Ints) -> Paths:
    """Trace all paths in parallel. A path's rank among its node's paths selects its next link."""
    by_tail = np.argsort(tail, kind="stable")
    path_offsets = compute_offsets(path_counts[head[by_tail]])
    node_offsets = path_offsets[np.searchsorted(tail[by_tail], np.arange(len(path_counts)))]
    firm = np.repeat(np.arange(len(origins)), path_counts[origins])
    node, path = origins[firm], np.arange(len(firm))
    rank = path - compute_offsets(path_counts[origins])[firm]
    steps: list[tuple[Ints, Ints]] = []
    while len(path):
        global_rank = node_offsets[node[path]] + rank[path]
        sorted_link_index = np.searchsorted(path_offsets, global_rank, side="right") - 1
        steps.append((path, by_tail[sorted_link_index]))
        node[path], rank[path] = (
            head[by_tail[sorted_link_index]],
            global_rank - path_offsets[sorted_link_index],
        )
        path = path[node[path] >= origins[0]]
    incidence = assemble_sparse_matrix(
        ((link, path, 1.0) for path, link in steps), (len(tail), len(firm))
    )
    return Paths(firm, node, incidence, steps)

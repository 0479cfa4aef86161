"""A customisable contraction hierarchy (Dibbelt, Strasser and Wagner, 2016).

It is the fill pattern of sparse Gaussian elimination, so it depends on the graph alone.
"""

from typing import NamedTuple

import numpy as np

from omo_agents._support.arrays import Bools, Ints, compute_offsets
from omo_agents.jit import kernel
from omo_agents.roads.hierarchy.ordering import (
    MAX_TRIANGLES,
    compute_elimination_order,
    create_density_error,
)

_MAX_TERMINAL_DEGREE = 64


class ContractionHierarchy(NamedTuple):
    """Vertices numbered by rank, the arcs between them, and the triangles of arcs.

    With ⊕ for the choice between two routes, customisation computes the weight of every directed
    arc. After it, each simple path is exactly one upward path followed by one downward path:

        for w in range(terminal_count, vertex_count), and arcs i < j of w:
            shortcut = the next entry of triangle_shortcut
            weight[2 * shortcut] ⊕= weight[2 * i + 1] + weight[2 * j]
            weight[2 * shortcut + 1] ⊕= weight[2 * j + 1] + weight[2 * i]

        value[sink[destination]] = 0            # and "no route" elsewhere
        for v ascending, a in arcs of v:   value[arc_head[a]] ⊕= weight[2 * a + 1] + value[v]
        for v descending, a in arcs of v:  value[v] ⊕= weight[2 * a] + value[arc_head[a]]

    `arc_offsets`, `arc_head` and `triangle_shortcut` are uint32, so that kernels omit the test for
    a negative index. The other arrays are int64.

    Attributes:
        source: For each node, the vertex at which its routes start.
        sink: For each node, the vertex at which its routes end. It differs from `source` only for a
            closed node that has very many links or is adjacent to another closed node.
        terminal_count: The vertices below this number are terminals: the other closed nodes. They
            have no triangles and are the head of no arc, so no route passes through them.
        parent: Each vertex's lowest higher neighbour, or -1 for roots and terminals. The higher
            neighbours of a non-terminal are its ancestors. Subtrees are numbered consecutively.
        arc_offsets: Vertex v owns the arcs from `arc_offsets[v]` to `arc_offsets[v + 1]`.
        arc_head: Each arc's higher vertex, ascending within the arcs of one vertex.
        link_to_directed_arc: Each link's directed arc, 2a upward or 2a + 1 downward along arc a,
            or -1 for closed links and self-loops. A directed arc may represent no route.
        triangle_offsets: The index of each vertex's first triangle.
        triangle_shortcut: For every two arcs i < j of a non-terminal, the arc from `arc_head[i]`
            up to `arc_head[j]`.
    """

    source: Ints
    sink: Ints
    terminal_count: int
    parent: Ints
    arc_offsets: Ints
    arc_head: Ints
    link_to_directed_arc: Ints
    triangle_offsets: Ints
    triangle_shortcut: Ints

    @property
    def vertex_count(self) -> int:
        return len(self.parent)

    @property
    def arc_count(self) -> int:
        return len(self.arc_head)

    def to_reversed(self) -> ContractionHierarchy:
        """Return the hierarchy of the same network with every link reversed."""
        directed_arc = np.where(self.link_to_directed_arc < 0, -1, self.link_to_directed_arc ^ 1)
        return self._replace(source=self.sink, sink=self.source, link_to_directed_arc=directed_arc)


def build_hierarchy(
    tail: Ints, head: Ints, open_links: Bools, closed: Bools
) -> ContractionHierarchy:
    """Order and contract the graph of `open_links`, with no route through a `closed` node."""
    usable = np.flatnonzero(open_links & (tail != head))
    source, sink, is_terminal = _split_closed_nodes(tail[usable], head[usable], closed)
    start, end = source[tail[usable]], sink[head[usable]]
    rank = _compute_ranks(start, end, is_terminal)
    start, end, terminal_count = rank[start], rank[end], int(is_terminal.sum())

    edges = _sort_edges(start, end, len(rank))
    parent, degree = _count_arcs(edges, len(rank), terminal_count)
    triangle_counts = degree * (degree - 1) // 2
    triangle_counts[:terminal_count] = 0
    if triangle_counts.sum() > MAX_TRIANGLES:
        raise create_density_error()
    arc_offsets, triangle_offsets = compute_offsets(degree), compute_offsets(triangle_counts)
    arc_head = np.empty(arc_offsets[-1], np.uint32)
    _compute_fill_in(
        *edges, terminal_count, parent, np.full(len(rank), -1), arc_offsets[:-1].copy(), arc_head
    )
    triangle_shortcut = np.empty(triangle_offsets[-1], np.uint32)
    _enumerate_triangles(arc_offsets, arc_head, terminal_count, triangle_shortcut)

    arc_keys = np.arange(len(rank)).repeat(degree) * len(rank) + arc_head
    keys = np.minimum(start, end) * len(rank) + np.maximum(start, end)
    link_to_directed_arc = np.full(len(tail), -1)
    link_to_directed_arc[usable] = 2 * arc_keys.searchsorted(keys) + (start > end)
    return ContractionHierarchy(
        rank[source],
        rank[sink],
        terminal_count,
        parent,
        arc_offsets.astype(np.uint32),
        arc_head,
        link_to_directed_arc,
        triangle_offsets,
        triangle_shortcut,
    )


def _split_closed_nodes(tail: Ints, head: Ints, closed: Bools) -> tuple[Ints, Ints, Bools]:
    """Return each node's unranked source and sink vertex, and the mask of terminals."""
    ends = np.concatenate((tail, head))
    is_split = closed & (np.bincount(ends, minlength=len(closed)) > _MAX_TERMINAL_DEGREE)
    joins_closed = closed[tail] & closed[head]
    is_split[tail[joins_closed]] = is_split[head[joins_closed]] = True
    source = np.arange(len(closed))
    sink = np.where(is_split, len(closed) - 1 + is_split.cumsum(), source)
    return source, sink, np.concatenate((closed & ~is_split, np.zeros(is_split.sum(), np.bool_)))


def _compute_ranks(start: Ints, end: Ints, is_terminal: Bools) -> Ints:
    """Rank the terminals first, then the other vertices in a postorder of the elimination tree."""
    size, is_inner = len(is_terminal), ~(is_terminal[start] | is_terminal[end])
    first, second = start[is_inner], end[is_inner]
    keys = np.sort(np.minimum(first, second) * size + np.maximum(first, second))
    is_first = keys != np.concatenate(([-1], keys[:-1]))
    low, high = np.divmod(keys[is_first], size)
    rank = _invert_permutation(compute_elimination_order(low, high, size))
    parent, _ = _count_arcs(_sort_edges(rank[low], rank[high], size), size, 0)
    postorder = np.empty(size, np.int64)
    _compute_postorder(parent, np.ones(size, np.int64), postorder)
    postorder = postorder[rank]
    # A terminal sorts by the index of one neighbour, so that nearby terminals share a batch.
    for endpoint, neighbour in ((start, end), (end, start)):
        mask = is_terminal[endpoint]
        postorder[endpoint[mask]] = postorder[neighbour[mask]] - size
    postorder[is_terminal & (postorder >= 0)] = -1
    return _invert_permutation(np.argsort(postorder * size + np.arange(size)))


def _invert_permutation(order: Ints) -> Ints:
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    return rank


def _sort_edges(start: Ints, end: Ints, size: int) -> tuple[Ints, Ints]:
    """Return the edges as (higher ends, lower ends), sorted by higher end."""
    return np.divmod(np.sort(np.maximum(start, end) * size + np.minimum(start, end)), size)


def _count_arcs(edges: tuple[Ints, Ints], size: int, terminal_count: int) -> tuple[Ints, Ints]:
    """Return each vertex's parent and arc count."""
    parent, degree = np.full(size, -1), np.zeros(size, np.int64)
    _compute_fill_in(
        *edges, terminal_count, parent, np.full(size, -1), degree, np.empty(0, np.uint32)
    )
    return parent, degree


@kernel(_nrt=False)
def _compute_fill_in(
    high: Ints,
    low: Ints,
    terminal_count: int,
    parent: Ints,
    seen: Ints,
    arc_cursor: Ints,
    arc_head: Ints,
) -> None:
    """For each edge, add an arc to its higher end from its lower end and that end's ancestors.

    Sets `parent` and increments `arc_cursor` per arc. If `arc_head` is empty, only counts arcs.
    """
    for edge in range(len(high)):
        vertex, upper = low[edge], high[edge]
        while vertex != upper and seen[vertex] != upper:
            seen[vertex] = upper
            if len(arc_head):
                arc_head[arc_cursor[vertex]] = upper
            arc_cursor[vertex] += 1
            if vertex < terminal_count:
                break
            if parent[vertex] < 0:
                parent[vertex] = upper
            vertex = parent[vertex]


@kernel(_nrt=False)
def _compute_postorder(parent: Ints, size: Ints, postorder: Ints) -> None:
    for vertex in range(len(parent)):
        if parent[vertex] >= 0:
            size[parent[vertex]] += size[vertex]
    # Once a vertex is numbered, its `size` is the end of the index range left for its children.
    roots_end = len(parent)
    for vertex in range(len(parent) - 1, -1, -1):
        if parent[vertex] < 0:
            postorder[vertex] = roots_end - 1
            roots_end -= size[vertex]
        else:
            postorder[vertex] = size[parent[vertex]] - 1
            size[parent[vertex]] -= size[vertex]
        size[vertex] = postorder[vertex]


@kernel(_nrt=False)
def _enumerate_triangles(
    arc_offsets: Ints, arc_head: Ints, terminal_count: int, triangle_shortcut: Ints
) -> None:
    triangle = 0
    for vertex in range(terminal_count, len(arc_offsets) - 1):
        for i in range(arc_offsets[vertex], arc_offsets[vertex + 1]):
            upper = arc_offsets[arc_head[i]]
            for j in range(i + 1, arc_offsets[vertex + 1]):
                while arc_head[upper] != arc_head[j]:
                    upper += 1
                triangle_shortcut[triangle] = upper
                triangle += 1
                upper += 1

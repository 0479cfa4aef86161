"""The greedy elimination order of the hierarchy, by approximate minimum fill."""

import math

import numpy as np

from omo_agents._support.arrays import Ints, compute_offsets
from omo_agents._support.errors import InputError
from omo_agents.jit import kernel

MAX_TRIANGLES = 250_000_000

_DONE, _BUFFER_FULL, _TOO_DENSE = 0, 1, 2


def create_density_error() -> InputError:
    return InputError(
        f"the network is too large or too densely linked: it needs over {MAX_TRIANGLES:,} "
        "triangles of shortcuts; extract a smaller area or omit minor links"
    )


def compute_elimination_order(low: Ints, high: Ints, size: int) -> Ints:
    """Return the `size` vertices in elimination order. Each edge (`low`, `high`) is given once."""
    degree = np.bincount(low, minlength=size) + np.bincount(high, minlength=size)
    # Hubs are ranked last unscored: updating a hub once per neighbour takes quadratic time.
    is_hub = degree > 16 + 4 * math.sqrt(size)
    is_kept = ~(is_hub[low] | is_hub[high])
    low, high = low[is_kept], high[is_kept]
    capacity = 64 * (len(low) + size)
    while True:
        order, start, length, limit, stamp = np.zeros((5, size), np.int64)
        start[:] = compute_offsets(degree)[:-1]
        limit[:] = start + degree
        queue, adjacency = np.empty((2, 2 * size + 3), np.int64), np.empty(capacity, np.uint32)
        queue[:] = np.arange(2 * size + 3)
        status = _eliminate_vertices(
            low, high, adjacency, start, length, limit, stamp, queue, order
        )
        if status == _TOO_DENSE:
            raise create_density_error()
        if status == _DONE:
            return np.concatenate((order[~is_hub[order]], np.flatnonzero(is_hub)))
        capacity *= 4


@kernel(_nrt=False)
def _move_to_bucket(queue: Ints, vertex: int | np.integer, bucket: int | np.integer) -> None:
    """Append `vertex` to the circular list of `bucket`, or remove it if the two are equal."""
    previous, following = queue[0, vertex], queue[1, vertex]
    queue[1, previous], queue[0, following] = following, previous
    last = queue[0, bucket]
    if bucket != vertex:
        queue[0, vertex], queue[1, vertex] = last, bucket
        queue[1, last] = queue[0, bucket] = vertex


@kernel(_nrt=False)
def _eliminate_vertices(
    low: Ints,
    high: Ints,
    adjacency: Ints,
    start: Ints,
    length: Ints,
    limit: Ints,
    stamp: Ints,
    queue: Ints,
    order: Ints,
) -> int:
    """Fill `order`. Vertex v's neighbours are adjacency[start[v]:][:length[v]], up to limit[v].

    Scores below 2 count as 2 and ties are first in, first out, so that a chain is bisected
    recursively and its elimination tree stays shallow.
    """
    size = len(order)
    for edge in range(len(low)):
        for vertex, neighbour in ((low[edge], high[edge]), (high[edge], low[edge])):
            adjacency[start[vertex] + length[vertex]] = neighbour
            length[vertex] += 1
    for vertex in range(size):
        _move_to_bucket(queue, vertex, size + max(length[vertex], 2))
    used_size, eliminated_count, triangle_count, bucket = limit[size - 1], 0, 0, size
    while eliminated_count < size:
        while queue[1, bucket] == bucket:
            bucket += 1
        pivot = queue[1, bucket]
        _move_to_bucket(queue, pivot, pivot)
        order[eliminated_count] = pivot
        eliminated_count += 1
        clique = adjacency[start[pivot] : start[pivot] + length[pivot]]
        stamp[pivot] = mark = eliminated_count
        for vertex in clique:
            stamp[vertex] = mark

        # Keep only edges that leave the clique. A vertex with none is eliminated with the pivot.
        remaining_count = 0
        for vertex in clique:
            write_index = start[vertex]
            for neighbour in adjacency[write_index : write_index + length[vertex]]:
                adjacency[write_index] = neighbour
                write_index += stamp[neighbour] != mark
            length[vertex] = write_index - start[vertex]
            if length[vertex] or len(clique) <= 2:
                clique[remaining_count] = vertex
                remaining_count += 1
            else:
                _move_to_bucket(queue, np.int64(vertex), np.int64(vertex))
                order[eliminated_count] = vertex
                eliminated_count += 1
        for degree in range(remaining_count, len(clique) + 1):
            triangle_count += degree * (degree - 1) // 2
        if triangle_count + remaining_count**3 // 7 > MAX_TRIANGLES:
            return _TOO_DENSE

        for vertex in clique[:remaining_count]:
            degree = length[vertex] + remaining_count - 1
            if start[vertex] + degree > limit[vertex]:
                if used_size + 2 * degree > len(adjacency):
                    return _BUFFER_FULL
                for index in range(length[vertex]):
                    adjacency[used_size + index] = adjacency[start[vertex] + index]
                start[vertex] = used_size
                limit[vertex] = used_size = used_size + 2 * degree
            end = start[vertex] + length[vertex]
            for neighbour in clique[:remaining_count]:
                if neighbour != vertex:
                    adjacency[end] = neighbour
                    end += 1
            length[vertex] = degree
            # Pairs of neighbours inside the new clique are joined already, and add no fill.
            score = max(
                int(math.sqrt(degree * degree - (remaining_count - 1) * (remaining_count - 2))), 2
            )
            _move_to_bucket(queue, np.int64(vertex), size + score)
            bucket = min(bucket, size + score)
    return _DONE

"""Kernels on consecutive blocks of a vector. A block's result is independent of the others.

`offsets` holds each block's first index, followed by the vector's length. Callers check shapes.
"""

import numpy as np

from omo_agents._support.arrays import Floats, Ints
from omo_agents.jit import kernel


@kernel(fastmath={"reassoc", "contract"})
def compute_block_inner(a: Floats, b: Floats, offsets: Ints) -> Floats:
    result = np.empty(len(offsets) - 1)
    for block in range(len(result)):
        total = 0.0
        for i in range(np.uint64(offsets[block]), np.uint64(offsets[block + 1])):
            total += a[i] * b[i]
        result[block] = total
    return result


@kernel()
def compute_block_sums(a: Floats, offsets: Ints) -> Floats:
    result = np.zeros(len(offsets) - 1)
    for block in range(len(result)):
        for i in range(offsets[block], offsets[block + 1]):
            result[block] += a[i]
    return result


@kernel()
def find_block_argmax(a: Floats, offsets: Ints) -> Ints:
    """Return the index in `a` of each block's first maximum."""
    result = offsets[:-1].copy()
    for block in range(len(result)):
        for i in range(offsets[block] + 1, offsets[block + 1]):
            if a[i] > a[result[block]]:
                result[block] = i
    return result


@kernel()
def compute_block_max(a: Floats, offsets: Ints) -> Floats:
    result = np.empty(len(offsets) - 1)
    for block in range(len(result)):
        maximum = -np.inf
        for i in range(np.uint64(offsets[block]), np.uint64(offsets[block + 1])):
            maximum = a[i] if a[i] > maximum else maximum
        result[block] = maximum
    return result


@kernel()
def combine_scaled_blocks(p: Floats, a: Floats, q: Floats, b: Floats, offsets: Ints) -> Floats:
    """Return p·a + q·b, where `p` and `q` have one entry per block."""
    result = np.empty(len(a))
    for block in range(len(offsets) - 1):
        for i in range(np.uint64(offsets[block]), np.uint64(offsets[block + 1])):
            result[i] = p[block] * a[i] + q[block] * b[i]
    return result

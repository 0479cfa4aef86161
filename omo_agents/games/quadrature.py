"""Path integrals of a map along a segment."""

from collections.abc import Callable
from functools import cache

import numpy as np

from omo_agents._support.arrays import Floats

_NODE_COUNTS = (2, 4, 8, 16, 32, 64, 128)
_TOLERANCE = 1e-10


@cache
def get_gauss_rule(node_count: int) -> tuple[Floats, Floats]:
    """Return `node_count` Gauss–Legendre nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(node_count)
    return (nodes + 1) / 2, weights / 2


def compute_path_integral(
    operator: Callable[[Floats], Floats], start: Floats, end: Floats
) -> float:
    """Return ∫⟨F, dx⟩ from `start` to `end`, doubling the nodes until two estimates agree."""
    step = end - start
    previous_estimate = np.inf
    for node_count in _NODE_COUNTS:
        nodes, weights = get_gauss_rule(node_count)
        values = np.array([operator(start + node * step) for node in nodes])
        estimate = float(weights @ values @ step)
        # The second term covers the rounding error of F, which dominates near an equilibrium.
        magnitude = float(weights @ np.abs(values) @ np.abs(step)) + _TOLERANCE * float(
            np.abs(step).sum()
        )
        if abs(estimate - previous_estimate) <= _TOLERANCE * magnitude:
            break
        previous_estimate = estimate
    return estimate

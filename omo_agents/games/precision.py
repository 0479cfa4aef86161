"""Detects whether a map is computed in single precision."""

from collections.abc import Callable

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents.sets.base import StrategySet

DOUBLE_PRECISION = float(np.finfo(np.float64).eps)
SINGLE_PRECISION = float(np.finfo(np.float32).eps)
_SPACING = 1e-6
#: Between the relative noise of double precision (1e-15) and of single precision (1e-7).
_NOISE_THRESHOLD = 1e-10


def estimate_precision(operator: Callable[[Floats], Floats], space: StrategySet) -> float:
    """Return the machine epsilon of `operator`, from its values along a segment in `space`.

    The result's dtype does not tell, because float32 values are often converted to float64.
    """
    length = float(np.abs(space.centre).max()) or 1.0
    direction = length * np.random.default_rng(0).uniform(-1, 1, space.dimension)
    start, end = (space.project(space.centre + sign * direction) for sign in (1, -1))
    start, end = (0.83 * point + 0.17 * space.centre for point in (start, end))
    fractions = [*(0.382 + _SPACING * np.arange(7)), 0.7]
    with np.errstate(all="ignore"):
        values = np.array([operator(start + fraction * (end - start)) for fraction in fractions])
        if not np.isfinite(values).all():
            return DOUBLE_PRECISION
        # High-order differences cancel the smooth part and leave the rounding noise.
        noise = np.abs(np.diff(values[:-1], 4, axis=0)).max()
        magnitude = np.abs(values).max() + np.abs(values[1] - values[0]).max() / _SPACING
        # A large constant term can hide the noise, but not the length of the mantissa.
        mantissas = np.frexp(values)[0]
        fills_float32 = not (mantissas * 2**24 % 1).any() and (mantissas * 2**12 % 1).any()
    return (
        SINGLE_PRECISION
        if fills_float32 or noise > _NOISE_THRESHOLD * magnitude
        else DOUBLE_PRECISION
    )

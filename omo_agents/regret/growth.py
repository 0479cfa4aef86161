"""Fits the exponent p of a curve that grows like T^p."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from omo_agents._support.arrays import as_vector
from omo_agents._support.errors import InputError

_MIN_POINT_COUNT = 4
_STANDARD_ERRORS = 2.5


class Growth(NamedTuple):
    """A fitted power law T^p.

    Attributes:
        exponent: The exponent p.
        uncertainty: The half-width of a plausible interval for p.
    """

    exponent: float
    uncertainty: float

    def __str__(self) -> str:
        return f"T^{self.exponent:z.2f} (exponent ± {self.uncertainty:.2f})"


def fit_growth(rounds: ArrayLike, values: ArrayLike) -> Growth | None:
    """Fit a power law to a curve, by least squares on logarithmic axes.

    The points of one run are correlated, so the standard error understates the uncertainty. The
    uncertainty is therefore at least the change of exponent in the later half of the points.

    Args:
        rounds: The round of each value, in ascending order.
        values: The curve. Values that are not positive are ignored.

    Returns:
        The exponent and its uncertainty, or None if fewer than four values are positive.

    Raises:
        InputError: The arguments differ in length, or `rounds` is not positive and increasing.

    >>> print(fit_growth([10, 20, 40, 80], [1, 2, 4, 8]))
    T^1.00 (exponent ± 0.00)
    """
    x = as_vector("rounds", rounds)
    y = as_vector("values", values, len(x), finite=False)
    if (np.diff(x, prepend=0) <= 0).any():
        raise InputError(f"rounds must be positive and increasing, got {rounds!r:.60}")
    if np.count_nonzero(y > 0) < _MIN_POINT_COUNT:
        return None
    x, y = np.log(x[y > 0]), np.log(y[y > 0])
    slope, standard_error = _fit_line(x, y)
    later_slope, _ = _fit_line(x[len(x) // 2 - 1 :], y[len(x) // 2 - 1 :])
    return Growth(slope, max(_STANDARD_ERRORS * standard_error, abs(later_slope - slope)))


def _fit_line(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Return the least-squares slope and its standard error."""
    x, y = x - x.mean(), y - y.mean()
    slope = float(x @ y / (x @ x))
    residuals = y - slope * x
    return slope, float(np.sqrt(residuals @ residuals / (len(x) - 2) / (x @ x)))

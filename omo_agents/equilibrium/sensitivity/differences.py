"""Finite differences with an error estimate, which detects points without a derivative."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from omo_agents._support.arrays import Floats
from omo_agents._support.errors import InputError, SensitivityError

#: Rounding affects the eighth digit of a smaller derivative.
_MIN_SCALED_DERIVATIVE = 1e-4


class Differentiator(NamedTuple):
    """Differentiates functions whose values are scaled to a magnitude of about 1.

    Attributes:
        precision: The machine epsilon of the functions.
        is_checked: Whether to verify each derivative, at twice the number of evaluations.
    """

    precision: float
    is_checked: bool

    def compute_partial(
        self,
        function: Callable[[Floats], Floats],
        point: Floats,
        value: Floats,
        index: int,
        length: float,
        description: str,
    ) -> Floats:
        """Return the derivative of `function` in coordinate `index` of `point`.

        The difference is one-sided where the other side is invalid, as at a parameter's bound.

        Args:
            function: Returns a vector. Outside its domain it raises `InputError` or is not finite.
            point: The argument.
            value: `function(point)`.
            index: The coordinate.
            length: The coordinate's typical magnitude.
            description: The derivative's name in the error message.

        Raises:
            SensitivityError: If no step gives consistent differences.
        """

        @cache
        def compute_change(step: float) -> Floats:
            shifted = point.copy()
            shifted[index] += step * length
            with suppress(InputError), np.errstate(all="ignore"):
                return function(shifted) - value
            return np.full(len(value), np.nan)

        if not self.is_checked:
            step = self.precision ** (1 / 3)
            derivative = (compute_change(step) - compute_change(-step)) / (2 * step)
            if np.isfinite(derivative).all():
                return np.asarray(derivative / length)
        max_step, tolerance = self.precision**0.2, max(1e-6, 10 * self.precision**0.5)
        for fraction in (1, 1e-2, 1e-4, abs(point[index]) / length or 1e-6):
            step = fraction * max_step
            derivative, jump, error = _extrapolate_differences(compute_change, step)
            rounding, size = 10 * self.precision / step, max(np.abs(derivative).max(), jump)
            if fraction == 1 and rounding < size < _MIN_SCALED_DERIVATIVE:
                # The coordinate's scale exceeds `length`, so a longer step is more accurate.
                with suppress(ArithmeticError, ValueError):
                    long_derivative, long_jump, long_error = _extrapolate_differences(
                        compute_change, step * _MIN_SCALED_DERIVATIVE / size
                    )
                    if jump > rounding and abs(long_jump - jump) < rounding:
                        break
                    if np.abs(long_derivative - derivative).max() + long_error < rounding:
                        derivative = long_derivative
            error += jump + rounding / 10
            is_accurate = error <= tolerance * max(1.0, np.abs(derivative).max())
            if is_accurate or (not self.is_checked and np.isfinite(error)):
                return derivative / length
        raise SensitivityError(
            f"{description} does not exist: the differences on its two sides disagree, or do not "
            "converge; evaluate at a nearby point"
        )

    def verify_derivative(
        self,
        function: Callable[[Floats], Floats],
        point: Floats,
        direction: Floats,
        expected: Floats,
        name: str,
        source: str,
    ) -> None:
        """Raise `SensitivityError` unless `function` has the slope `expected` along `direction`.

        In messages, `name` is the function, and `source` the argument that gave `expected`.
        """
        actual = self.compute_partial(
            lambda step: function(point + step * direction),
            np.zeros(1),
            function(point),
            0,
            1.0,
            f"the derivative of {name} at the equilibrium",
        )
        error = np.abs(actual - expected).max() / max(1.0, np.abs(actual).max())
        if not error <= max(1e-5, 100 * self.precision**0.5):
            raise SensitivityError(
                f"{source} differs from finite differences of {name} by {error:.2g} relatively; "
                "correct it, or omit it"
            )


def _extrapolate_differences(
    compute_change: Callable[[float], Floats], step: float
) -> tuple[Floats, float, float]:
    """Return Richardson's estimate of the derivative, its jump at a kink, and its error."""
    has_forward, has_backward = (np.isfinite(compute_change(h)).all() for h in (step, -step))
    steps, jump = (step, step / 2), 0.0
    if has_forward and has_backward:
        coarse, fine = ((compute_change(h) - compute_change(-h)) / (2 * h) for h in steps)
        # The two one-sided slopes differ by a term that halves with the step, except at a kink.
        coarse_jump, fine_jump = ((compute_change(h) + compute_change(-h)) / h for h in steps)
        jump = float(np.abs(2 * fine_jump - coarse_jump).max())
    else:
        steps = steps if has_forward else (-step, -step / 2)
        coarse, fine = ((4 * compute_change(h / 2) - compute_change(h)) / h for h in steps)
    return (4 * fine - coarse) / 3, jump, float(np.abs(fine - coarse).max()) / 10

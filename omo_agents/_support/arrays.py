"""Array types, and the validation of numeric arguments."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from omo_agents._support.errors import InputError

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]


def check_real(name: str, value: object) -> None:
    """Raise `InputError` for a complex array, whose imaginary part a conversion would discard."""
    if getattr(getattr(value, "dtype", None), "kind", "") == "c":
        raise InputError(
            f"{name} must be real, got complex values; represent each complex variable by two "
            "real ones, its real and imaginary parts"
        )


def as_vector(name: str, value: ArrayLike, size: int | None = None, finite: bool = True) -> Floats:
    """Return a float64 copy of the argument `name`. A scalar is repeated `size` times.

    NaN is always rejected, and infinite entries are rejected if `finite` is true.
    """
    check_real(name, value)
    try:
        vector = np.array(value, dtype=np.float64)
    except TypeError, ValueError, OverflowError:
        raise InputError(f"{name} must hold numbers, got {value!r:.60}") from None
    if vector.ndim == 0:
        vector = np.full(1 if size is None else size, vector)
    if vector.ndim != 1 or size not in (None, len(vector)):
        expected = "a flat list of numbers" if size is None else f"{size} numbers"
        raise InputError(f"{name} must be {expected}, got shape {vector.shape}")
    is_invalid = ~np.isfinite(vector) if finite else np.isnan(vector)
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise InputError(f"{name} must be finite, but entry {index} is {vector[index]}")
    return vector


def as_count(name: str, value: object, minimum: int = 1, maximum: int | None = None) -> int:
    """Return the argument `name` as an int between `minimum` and `maximum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, got {value!r:.60}")
    if maximum is not None and int(value) > maximum:
        raise InputError(f"{name} must be at most {maximum:,}, got {value!r:.60}")
    return int(value)


def as_positive(name: str, value: object, allow_zero: bool = False) -> float:
    """Return the argument `name` as a finite, positive float."""
    number = float(value) if isinstance(value, Real) else np.nan
    if not (0 < number < np.inf or (allow_zero and number == 0)):
        expected = "zero or a positive number" if allow_zero else "a positive number"
        raise InputError(f"{name} must be {expected}, got {value!r:.60}")
    return number


def compute_offsets(sizes: ArrayLike) -> Ints:
    """Return the start index of each consecutive block, followed by the total size."""
    counts = np.asarray(sizes, np.int64)
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, out=offsets[1:])
    return offsets


def concatenate_ranges(starts: Ints, sizes: Ints) -> Ints:
    """Return the concatenation of range(start, start + size) over `starts` and `sizes`."""
    offsets = compute_offsets(sizes)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], sizes)

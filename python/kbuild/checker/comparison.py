"""Whether a result is what a reference says, given that floating-point sums have no one order."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from kbuild.calls.elements import ELEMENTS
from kbuild.checker.arrays import Array

# Two steps of a narrow type, and for a wide one room for the rounding of long sums.
TOLERANCES = {"f64": 1e-12, "f32": 3e-5, "f16": 2**-9, "bf16": 2**-6, "e4m3": 2**-3, "e5m2": 2**-2}
_SATURATION = {"float8_e4m3fn": 448, "float8_e5m2": 57344}


def dtype_of(element: str) -> np.dtype[Any]:
    name = ELEMENTS[element].dtype
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes  # which takes longer to import than most exports take to check

    scalar: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar)


def suited_tolerance(element: str, others: Iterable[str]) -> float:
    """An f64 result that is made from narrower floats need be no better than an f32."""
    narrowed = element == "f64" and any(each in TOLERANCES and each != "f64" for each in others)
    return TOLERANCES["f32" if narrowed else element]


def wrong_integers(actual: Array, expected: Array, tolerance: float | None) -> Array:
    wrong: Array = actual != expected
    if tolerance:
        wrong &= ~(abs(actual.astype(float) - expected) <= tolerance)
    return wrong


def wrong_floats(actual: Array, expected: Array, tolerance: float, least_scale: float) -> Array:
    """The error is relative to the value plus the typical value, since terms may cancel."""
    wanted = _rounded(expected, actual.dtype)
    sizes = abs(wanted[np.isfinite(wanted) & (wanted != 0)])
    scale = max(least_scale, np.median(sizes) if sizes.size else 0)
    got = actual.astype(float)
    same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    close = np.isfinite(wanted) & (abs(got - wanted) <= tolerance * (abs(wanted) + scale))
    wrong: Array = ~(same | close)
    return wrong


def beyond_conditioning(actual: Array, expected: Array, disturbed: Callable[[], Array]) -> Array:
    """The errors that are larger than what inputs off by the tolerance do to the reference.

    A lone sum that happens to cancel has no typical value to go by.
    """
    reach = np.max([abs(disturbed() - expected) for _ in range(6)], axis=0)
    wrong: Array = ~(np.isfinite(reach) & (abs(actual.astype(float) - expected) <= reach))
    return wrong


def where(wrong: Array) -> tuple[tuple[int, ...], str]:
    """The first wrong element's index, and words for all of them."""
    first = tuple(int(each) for each in np.unravel_index(wrong.argmax(), wrong.shape))
    return first, f"{wrong.sum()} of {wrong.size} elements, first at {list(first)}"


def _rounded(values: Array, dtype: np.dtype[Any]) -> Array:
    if largest := _SATURATION.get(dtype.name):
        values = np.clip(values, -largest, largest)
    return values.astype(dtype).astype(float)

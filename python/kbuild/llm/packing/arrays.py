"""How arrays enter and leave the packing helpers: checked on the way in, and bridged to torch."""

import importlib
import sys
from collections.abc import Collection
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from kbuild.errors import BoundaryMismatch

Array: TypeAlias = NDArray[Any]
Half: TypeAlias = Literal["float16", "bfloat16"]
# A number is required as it stands; a name stands for any positive extent.
Shape: TypeAlias = tuple[int | str, ...]

WORDS = ("int32", "uint32")
INTEGERS = ("int8", "uint8", "int16", "uint16", *WORDS, "int64", "uint64")
FLOATS = ("float16", "bfloat16", "float32", "float64")
E4M3 = ("float8_e4m3fn", "uint8")

# torch exchanges these with NumPy only as the integers of the same width.
_CARRIERS = {"bfloat16": "int16", "float8_e4m3fn": "uint8", "float8_e8m0fnu": "uint8"}


def to_torch(array: Array, device: str = "cuda") -> Any:
    """The array as a torch tensor, bfloat16 and FP8 included. It suits `Weight.to`."""
    torch = importlib.import_module("torch")
    name = array.dtype.name
    tensor = torch.tensor(array.view(_CARRIERS.get(name, name)), device=device)
    return tensor.view(getattr(torch, name))


def as_array(value: Any) -> Array:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return np.asarray(value)
    name = str(value.dtype).removeprefix("torch.")
    carried: Array = value.detach().cpu().view(getattr(torch, _CARRIERS.get(name, name))).numpy()
    return carried.view(name)


def checked(name: str, value: ArrayLike, types: Collection[str], shape: Shape) -> Array:
    array = as_array(value)
    if array.dtype.name not in types:
        raise BoundaryMismatch(name, f"element type {' or '.join(types)}", array.dtype.name)
    if array.ndim != len(shape) or not all(
        extent > 0 if isinstance(wanted, str) else extent == wanted
        for extent, wanted in zip(array.shape, shape, strict=True)
    ):
        raise BoundaryMismatch(name, f"shape {spell(shape)}", spell(array.shape))
    return array


def within(name: str, array: Array, lowest: int, highest: int) -> Array:
    for value in (int(array.min()), int(array.max())) if array.size else ():
        if not lowest <= value <= highest:
            raise BoundaryMismatch(name, f"values from {lowest} to {highest}", str(value))
    return array


def one_of(name: str, value: object, allowed: Collection[object]) -> None:
    if value not in allowed:
        raise BoundaryMismatch(name, " or ".join(map(repr, allowed)), repr(value))


def multiple_of(name: str, what: str, extent: int, step: int) -> None:
    if extent % step:
        raise BoundaryMismatch(name, f"{what} to be a multiple of {step}", str(extent))


def narrowed(name: str, array: Array, dtype: str, factor: float = 1.0) -> Array:
    """The array times `factor` in a narrower type, which must hold every value."""
    if array.dtype == dtype and factor == 1 and np.isfinite(array).all():
        return array
    wide = array.astype(np.float64)
    limit = float(ml_dtypes.finfo(dtype).max) / factor  # type: ignore[no-untyped-call]
    largest = float(np.abs(wide).max(initial=0))
    if not largest <= limit:  # also true of NaN
        expected = f"finite values up to {limit:g}, the most that the {dtype} kernels take"
        raise BoundaryMismatch(name, expected, f"{largest:g}")
    return (wide * factor).astype(dtype)


def spell(shape: Shape) -> str:
    return f"[{', '.join(map(str, shape))}]"

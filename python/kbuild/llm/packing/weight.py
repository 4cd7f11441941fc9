"""A quantised weight in Marlin's layout, with all that its product reads."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, TypeAlias, TypeVar

import numpy as np

from kbuild.errors import BoundaryMismatch
from kbuild.llm.packing.arrays import Array, Half, spell
from kbuild.llm.packing.words import TILE_K

Tensor = TypeVar("Tensor", covariant=True)
Moved = TypeVar("Moved")
Format: TypeAlias = Literal["u4b8", "u4", "u8b128", "fp8", "nvfp4", "mxfp4"]

_TENSORS = ("values", "scales", "zeros", "bias", "g_idx", "perm", "global_scale")
BITS = {"u4b8": 4, "u4": 4, "u8b128": 8, "fp8": 8, "nvfp4": 4, "mxfp4": 4}


@dataclass(frozen=True, slots=True, eq=False)
class Weight(Generic[Tensor]):
    """A matrix [k, n], or one for each expert along a leading axis of every tensor."""

    format: Format
    group_size: int  # -1: one group; 0: uneven groups, as in a shard of an act-order layer
    values: Tensor
    scales: Tensor
    zeros: Tensor | None = None
    bias: Tensor | None = None
    g_idx: Tensor | None = None  # act-order: each row's group, sorted
    perm: Tensor | None = None  # act-order: the checkpoint's row for each of ours
    global_scale: Tensor | None = None
    dtype: Half = "float16"  # of the activations that it was packed for

    @property
    def k(self: "Weight[Any]") -> int:
        return int(self.values.shape[-2]) * TILE_K

    @property
    def n(self: "Weight[Any]") -> int:
        return int(self.values.shape[-1]) * 2 // BITS[self.format]

    def to(self: "Weight[Any]", put: Callable[[Any], Moved]) -> "Weight[Moved]":
        """This weight with `put`, such as `cupy.asarray`, applied to each of its tensors."""
        moved: dict[str, Any] = {name: put(tensor) for name, tensor in _tensors(self).items()}
        return replace(self, **moved)

    def flattened(self) -> tuple[Any, ...]:
        """Its fields, as a torch operator takes them."""
        optional = self.zeros, self.bias, self.g_idx, self.perm, self.global_scale
        return self.format, self.group_size, self.values, self.scales, *optional, self.dtype


def stack(weights: Iterable[Weight[Array]]) -> Weight[Array]:
    """The experts of one layer as one weight."""
    experts = list(weights)
    if not experts:
        raise BoundaryMismatch("weights", "at least one expert", "none")
    first = _describe(experts[0])
    for index, expert in enumerate(experts):
        if _describe(expert) != first:
            raise BoundaryMismatch(f"weights[{index}]", f"the first's {first}", _describe(expert))
    stacked: dict[str, Any] = {
        name: np.stack([getattr(expert, name) for expert in experts])
        for name in _tensors(experts[0])
    }
    return replace(experts[0], **stacked)


def _tensors(weight: Weight[Any]) -> dict[str, Any]:
    return {name: tensor for name in _TENSORS if (tensor := getattr(weight, name)) is not None}


def _describe(weight: Weight[Array]) -> str:
    tensors = (f"{name} {t.dtype.name} {spell(t.shape)}" for name, t in _tensors(weight).items())
    return (
        f"{weight.dtype} x {weight.format}, group size {weight.group_size} ({', '.join(tensors)})"
    )

"""The last step for a weight: its words become Marlin's tiles, on the host or on the GPU."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kbuild.llm.formats import AWQ
from kbuild.llm.loading.sources import WeightSource
from kbuild.llm.packing.arrays import Array
from kbuild.llm.packing.assembly import tiled
from kbuild.llm.packing.weight import BITS, Weight, stack
from kbuild.llm.packing.words import contiguous

if TYPE_CHECKING:
    from kbuild.llm.kernels import Kernels

Put = Callable[[Any], Any]

AWQ_REPACK = "ferrum_awq_repack"
_BLOCK_FP8_REPACK = "ferrum_block_fp8_group128_repack"


def device_repack(source: WeightSource, put: Put, kernels: "Kernels | None") -> str | None:
    """The export that repacks this weight, or None where the host must."""
    transform = source.operation.transform
    if not (kernels and transform and transform.export in kernels.exports and _can_be_written(put)):
        return None
    if stays_awq(source) and AWQ_REPACK in kernels.exports:
        return AWQ_REPACK
    return transform.export


def stays_awq(source: WeightSource) -> bool:
    """The host pads, takes stacks apart and cuts within eight columns only in GPTQ's words."""
    transform = source.operation.transform
    sizes = (size for span in source.product.spans for size in span.mixed or [span.size])
    odd_heads = any(size > 1 and size % 8 for size in sizes)
    reshaped = (transform and transform.padded) or source.stack or odd_heads
    return source.product.format.layout == AWQ and not reshaped


def repacked(
    untiled: Iterable[Weight[Array]],
    experts: bool,
    export: str | None,
    put: Put,
    kernels: "Kernels | None",
) -> Weight[Any]:
    """`untiled` has one weight for each expert, or just one for a linear layer."""
    if kernels is None or export is None:
        weights = map(tiled, untiled)
        return (stack(weights) if experts else next(weights)).to(put)

    pending = list(untiled)
    bits, n = BITS[pending[0].format], pending[0].scales.shape[-1]
    blank = np.zeros(pending[0].values.size, np.int32).reshape(-1, n * bits // 2)
    blanks = [replace(each, values=blank) for each in pending]
    weight = (stack(blanks) if experts else blanks[0]).to(put)
    for index, each in enumerate(pending):
        out = weight.values[index] if experts else weight.values
        if export == _BLOCK_FP8_REPACK:
            kernels.repack_block_fp8(put(contiguous(each.values.T).view(np.uint8)), out)
            continue
        words = put(contiguous(each.values).view(np.int32))
        if export == AWQ_REPACK:
            kernels.calls.ferrum_awq_repack(words, out)
        else:
            kernels.repack_gptq(words, out, bits=bits, perm=weight.perm)
    return weight


def _can_be_written(put: Put) -> bool:
    """JAX would not know of a kernel's writes, and indexing one of its arrays makes a copy."""
    return not type(put(np.zeros(1, np.int32))).__module__.startswith("jax")

"""The last step for a weight: its words become Marlin's tiles, on the host or on the GPU."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kbuild.llm.admission.report import Operation
from kbuild.llm.packing.arrays import Array
from kbuild.llm.packing.assembly import tiled
from kbuild.llm.packing.weight import BITS, Weight, stack
from kbuild.llm.packing.words import TILE_K, contiguous

if TYPE_CHECKING:
    from kbuild.llm.kernels import Kernels

Put = Callable[[Any], Any]

_BLOCK_FP8_REPACK = "ferrum_block_fp8_group128_repack"


def repacked(
    untiled: Iterable[Weight[Array]], operation: Operation, put: Put, kernels: "Kernels | None"
) -> Weight[Any]:
    """`untiled` has one weight for each expert, or just one for a linear layer."""
    export = operation.transform.export if operation.transform else None
    experts = operation.kind == "experts"
    if kernels is None or export not in kernels.exports or not _can_be_written(put):
        weights = map(tiled, untiled)
        return (stack(weights) if experts else next(weights)).to(put)

    pending = list(untiled)
    bits, (rows, n) = BITS[pending[0].format], pending[0].values.shape
    blank = np.zeros((rows * 32 // bits // TILE_K, n * bits // 2), np.int32)
    blanks = [replace(each, values=blank) for each in pending]
    weight = (stack(blanks) if experts else blanks[0]).to(put)
    for index, each in enumerate(pending):
        out = weight.values[index] if experts else weight.values
        if export == _BLOCK_FP8_REPACK:
            kernels.repack_block_fp8(put(contiguous(each.values.T).view(np.uint8)), out)
        else:
            words = put(contiguous(each.values).view(np.int32))
            kernels.repack_gptq(words, out, bits=bits, perm=weight.perm)
    return weight


def _can_be_written(put: Put) -> bool:
    """JAX would not know of a kernel's writes, and indexing one of its arrays makes a copy."""
    return not type(put(np.zeros(1, np.int32))).__module__.startswith("jax")

"""From a checkpoint's tensors to the layouts that the kernels read, in NumPy."""

from kbuild.llm.packing.arrays import to_torch
from kbuild.llm.packing.float_formats import block_fp8, fp8, mxfp4, nvfp4
from kbuild.llm.packing.integer_formats import awq, compressed_tensors, gptq, integers
from kbuild.llm.packing.layouts import (
    pack_zero_points,
    padded_shape,
    permute_bias,
    permute_scales,
    tile_weights,
)
from kbuild.llm.packing.routing import Routing, route
from kbuild.llm.packing.weight import Weight, stack

__all__ = [
    "Routing",
    "Weight",
    "awq",
    "block_fp8",
    "compressed_tensors",
    "fp8",
    "gptq",
    "integers",
    "mxfp4",
    "nvfp4",
    "pack_zero_points",
    "padded_shape",
    "permute_bias",
    "permute_scales",
    "route",
    "stack",
    "tile_weights",
    "to_torch",
]

"""FP8 and FP4 checkpoints, which store a matrix as [N, K]. A weight is value * scale.

The kernels widen a small float by moving its bits into place, which leaves it too small by the
difference of the two exponent biases. The scales made here carry that factor.
"""

import math
from dataclasses import replace

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike

from kbuild.errors import BoundaryMismatch
from kbuild.llm.packing.arrays import (
    E4M3,
    FLOATS,
    Array,
    Half,
    as_array,
    checked,
    multiple_of,
    narrowed,
    one_of,
)
from kbuild.llm.packing.layouts import unpack_words
from kbuild.llm.packing.weight import Weight, assemble

_EXPONENT_BIAS = {"float16": 15, "bfloat16": 127}
_E4M3_BIAS, _E2M1_BIAS = 7, 1
_E4M3_MAX = 448
_FP8_BLOCK, _MXFP4_GROUP, _NVFP4_GROUP = 128, 32, 16
# The kernel reads an NVFP4 scale as an unsigned E5M3, worth this many times the checkpoint's.
_E5M3_FACTOR = 128


def fp8(
    weight: ArrayLike,
    scales: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    dtype: Half = "float16",
    pad: bool = False,
) -> Weight[Array]:
    """E4M3 values [N, K] with one scale, or one for each of the N channels."""
    weight = checked("weight", weight, E4M3, ("N", "K"))
    scales = as_array(scales)
    if scales.size == 1:
        scales = scales.reshape(1).repeat(len(weight))
    scales = checked("scales", scales, FLOATS, (len(weight), 1)[: max(scales.ndim, 1)])
    return _fp8(weight, scales.reshape(1, -1), -1, bias, dtype, pad)


def block_fp8(
    weight: ArrayLike,
    scales: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    dtype: Half = "float16",
    pad: bool = False,
) -> Weight[Array]:
    """E4M3 values [N, K] with a scale (`weight_scale_inv`) for each block of 128 by 128.

    Scales [N, K / 128] are for blocks of one row.
    """
    weight = checked("weight", weight, E4M3, ("N", "K"))
    n, scales = len(weight), as_array(scales)
    rows = 1 if scales.shape[:1] == (n,) else _FP8_BLOCK
    blocks = -(-n // rows), -(-weight.shape[1] // _FP8_BLOCK)
    by_column = checked("scales", scales, FLOATS, blocks).repeat(rows, axis=0)[:n]
    return _fp8(weight, by_column.T, _FP8_BLOCK, bias, dtype, pad)


def mxfp4(
    blocks: ArrayLike, scales: ArrayLike, *, bias: ArrayLike | None = None, pad: bool = False
) -> Weight[Array]:
    """One expert, for bfloat16: bytes [N, K / 2] or [N, K / 32, 16], and E8M0 [N, K / 32]."""
    blocks = as_array(blocks)
    if blocks.ndim == 3 and blocks.shape[2] == _MXFP4_GROUP // 2:
        blocks = blocks.reshape(len(blocks), -1)
    values = _fp4_values("blocks", blocks, _MXFP4_GROUP)
    k, n = values.shape
    scales = checked("scales", scales, ("float8_e8m0fnu", "uint8"), (n, k // _MXFP4_GROUP))
    exponents = scales.view(np.uint8).T
    bias = np.zeros(n) if bias is None else bias  # the kernel always adds one
    return assemble("mxfp4", _MXFP4_GROUP, values, exponents, bias=bias, dtype="bfloat16", pad=pad)


def nvfp4(
    weight: ArrayLike,
    scales: ArrayLike,
    global_scale: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    dtype: Half = "float16",
    pad: bool = False,
) -> Weight[Array]:
    """Bytes [N, K / 2], E4M3 scales [N, K / 16], and one number that multiplies them all.

    That is ModelOpt's `weight_scale_2`, or 1 / `weight_global_scale` of compressed-tensors.
    """
    one_of("dtype", dtype, _EXPONENT_BIAS)
    values = _fp4_values("weight", weight, _NVFP4_GROUP)
    k, n = values.shape
    scales = checked("scales", scales, E4M3, (n, k // _NVFP4_GROUP))
    real = scales.view(ml_dtypes.float8_e4m3fn).astype(np.float32).T
    if not real.min() >= 0:
        raise BoundaryMismatch("scales", "no negative value and no NaN", f"{real.min():g}")
    encoded, gain = _as_e5m3(real, dtype)
    factor = 2.0 ** (_EXPONENT_BIAS[dtype] - _E2M1_BIAS) / gain
    overall = checked("global_scale", as_array(global_scale).reshape(-1), FLOATS, (1,))
    return replace(
        assemble("nvfp4", _NVFP4_GROUP, values, encoded, bias=bias, dtype=dtype, pad=pad),
        global_scale=narrowed("global_scale", overall, "float32", factor),
    )


def _fp8(
    weight: Array, scales: Array, group_size: int, bias: ArrayLike | None, dtype: Half, pad: bool
) -> Weight[Array]:
    one_of("dtype", dtype, _EXPONENT_BIAS)
    scales = narrowed("scales", scales, dtype, 2.0 ** (_EXPONENT_BIAS[dtype] - _E4M3_BIAS))
    values = weight.view(np.uint8).T
    return assemble("fp8", group_size, values, scales, bias=bias, dtype=dtype, pad=pad)


def _fp4_values(name: str, pairs: ArrayLike, group_size: int) -> Array:
    values = unpack_words(checked(name, pairs, ("uint8",), ("N", "K / 2")), 4).T
    multiple_of(name, "K", len(values), group_size)
    return values


def _as_e5m3(scales: Array, dtype: Half) -> tuple[Array, float]:
    """The scales' bytes for the kernel, and the power of two by which they have grown."""
    gain = float(_E5M3_FACTOR)
    if dtype == "bfloat16" and scales.any():
        # Widening to bfloat16 works only on values of 2 or more. Moving the largest scale to the
        # top of the range leaves out only those some 2**14 times smaller, which count as zero.
        gain *= 2 ** math.floor(math.log2(_E4M3_MAX / scales.max()))
        scales = np.where(scales * gain >= 2, scales, 0)
    halves = (scales * gain).astype(np.float16).view(np.uint16)
    return (halves >> 7).astype(np.uint8), gain

"""FP8 and FP4 checkpoints, which store a matrix as [N, K]. A weight is value * scale."""

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike

from kbuild.errors import BoundaryMismatch
from kbuild.llm.packing.arrays import E4M3, FLOATS, Array, Half, as_array, checked, multiple_of
from kbuild.llm.packing.assembly import assemble
from kbuild.llm.packing.matrix import Matrix
from kbuild.llm.packing.weight import Weight
from kbuild.llm.packing.words import words_from_bytes

_FP8_BLOCK, _MXFP4_GROUP, _NVFP4_GROUP = 128, 32, 16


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
    return assemble(fp8_matrix(weight, scales.reshape(-1, 1)), bias, dtype, pad)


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
    by_channel = checked("scales", scales, FLOATS, blocks).repeat(rows, axis=0)[:n]
    return assemble(fp8_matrix(weight, by_channel), bias, dtype, pad)


def mxfp4(
    blocks: ArrayLike, scales: ArrayLike, *, bias: ArrayLike | None = None, pad: bool = False
) -> Weight[Array]:
    """One expert, for bfloat16: bytes [N, K / 2] or [N, K / 32, 16], and E8M0 [N, K / 32]."""
    return assemble(mxfp4_matrix(blocks, scales), bias, "bfloat16", pad)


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
    return assemble(nvfp4_matrix(weight, scales, global_scale), bias, dtype, pad)


def fp8_matrix(weight: Array, scales: Array) -> Matrix:
    """Scales are [N, 1] or [N, K / 128]."""
    group_size = -1 if scales.shape[1] == 1 else _FP8_BLOCK
    words = words_from_bytes(weight.view(np.uint8))
    return Matrix("fp8", weight.shape[1], group_size, words, scales.T)


def mxfp4_matrix(blocks: ArrayLike, scales: ArrayLike) -> Matrix:
    blocks = as_array(blocks)
    if blocks.ndim == 3 and blocks.shape[2] == _MXFP4_GROUP // 2:
        blocks = blocks.reshape(len(blocks), -1)
    words, k, n = _fp4_words("blocks", blocks, _MXFP4_GROUP)
    scales = checked("scales", scales, ("float8_e8m0fnu", "uint8"), (n, k // _MXFP4_GROUP))
    return Matrix("mxfp4", k, _MXFP4_GROUP, words, scales.view(np.uint8).T)


def nvfp4_matrix(weight: ArrayLike, scales: ArrayLike, global_scale: ArrayLike) -> Matrix:
    words, k, n = _fp4_words("weight", weight, _NVFP4_GROUP)
    scales = checked("scales", scales, E4M3, (n, k // _NVFP4_GROUP))
    real = scales.view(ml_dtypes.float8_e4m3fn).astype(np.float32).T
    if not real.min() >= 0:
        raise BoundaryMismatch("scales", "no negative value and no NaN", f"{real.min():g}")
    overall = checked("global_scale", as_array(global_scale).reshape(-1), FLOATS, (1,))
    return Matrix("nvfp4", k, _NVFP4_GROUP, words, real, global_scale=overall)


def _fp4_words(name: str, pairs: ArrayLike, group_size: int) -> tuple[Array, int, int]:
    pairs = checked(name, pairs, ("uint8",), ("N", "K / 2"))
    n, k = len(pairs), 2 * pairs.shape[1]
    multiple_of(name, "K", k, group_size)
    return words_from_bytes(pairs), k, n

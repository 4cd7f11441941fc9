"""From a matrix to the weight that a kernel reads: padded, permuted and tiled.

The kernels widen a small float by moving its bits into place, which leaves it too small by the
difference of the two exponent biases. The scales made here carry that factor.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from kbuild.errors import BoundaryMismatch
from kbuild.llm.packing import layouts
from kbuild.llm.packing.arrays import FLOATS, Array, Half, checked, narrowed, one_of, spell
from kbuild.llm.packing.matrix import Matrix
from kbuild.llm.packing.weight import BITS, Weight
from kbuild.llm.packing.words import filled_word, tile, tile_awq, tile_permuted

_ZERO_CODE = {"u4b8": 8, "u8b128": 128}
_EXPONENT_BIAS = {"float16": 15, "bfloat16": 127}
_E4M3_BIAS, _E2M1_BIAS = 7, 1
_E4M3_MAX = 448
# The kernel reads an NVFP4 scale as an unsigned E5M3, worth this many times the checkpoint's.
_E5M3_FACTOR = 128


def assemble(matrix: Matrix, bias: ArrayLike | None, dtype: Half, pad: bool) -> Weight[Array]:
    """All of it on the host, in the smallest shape that the kernels take."""
    shape = matrix.k, matrix.n
    if matrix.g_idx is not None and layouts.padded_shape(*shape) != shape:
        raise BoundaryMismatch("weight", "whole tiles: act-order is never padded", spell(shape))
    padded = shape if matrix.g_idx is not None else layouts.padded_shape(*shape, matrix.group_size)
    if padded != shape and not pad:
        expected = f"[K, N] in whole tiles and groups (pad=True makes it {list(padded)})"
        raise BoundaryMismatch("weight", expected, spell(shape))
    if bias is not None:
        matrix = replace(matrix, bias=checked("bias", bias, FLOATS, (matrix.n,)))
    return tiled(untiled(matrix, *padded, dtype))


def untiled(matrix: Matrix, k: int, n: int, dtype: Half) -> Weight[Array]:
    """The weight [k, n], but that its `values` are the matrix's words, which await the repack."""
    one_of("dtype", dtype, _EXPONENT_BIAS)
    size, zeros, bias = matrix.group_size, matrix.zeros, matrix.bias
    g_idx = perm = None
    if matrix.g_idx is not None:
        perm = np.argsort(matrix.g_idx, kind="stable").astype(np.int32)
        g_idx = matrix.g_idx[perm].astype(np.int32)
        if size and (k % size or not np.array_equal(g_idx, np.arange(k) // size)):
            size = 0
    groups = k // size if size > 0 else len(matrix.scales)
    scales, global_scale = _kernel_scales(matrix, dtype)
    permute = layouts.permute_byte_scales if scales.itemsize == 1 else layouts.permute_scales
    if zeros is not None:
        zeros = layouts.pack_zero_points(_extended(zeros, groups, n))
    if bias is None and matrix.format == "mxfp4":
        bias = np.zeros(n)  # the kernel always adds one
    if bias is not None:
        bias = layouts.permute_bias(narrowed("bias", _extended(bias[None], 1, n)[0], dtype))
    return Weight(
        matrix.format,
        -1 if size == k else size,
        _extended_words(matrix, k, n),
        permute(_extended(scales, groups, n)),
        zeros,
        bias,
        g_idx,
        perm,
        global_scale,
        dtype,
    )


def tiled(weight: Weight[Array]) -> Weight[Array]:
    """The repack, on the host."""
    bits, words = BITS[weight.format], weight.values
    if words.shape[1] != weight.scales.shape[1]:  # an AwqMatrix's
        return replace(weight, values=tile_awq(words))
    if weight.perm is not None:
        return replace(weight, values=tile_permuted(words, weight.perm, bits))
    return replace(weight, values=tile(words, bits))


def _kernel_scales(matrix: Matrix, dtype: Half) -> tuple[Array, Array | None]:
    if matrix.format == "mxfp4":
        return matrix.scales, None
    if matrix.global_scale is not None:
        encoded, gain = _as_e5m3(matrix.scales, dtype)
        factor = 2.0 ** (_EXPONENT_BIAS[dtype] - _E2M1_BIAS) / gain
        return encoded, narrowed("global_scale", matrix.global_scale, "float32", factor)
    factor = 2.0 ** (_EXPONENT_BIAS[dtype] - _E4M3_BIAS) if matrix.format == "fp8" else 1
    return narrowed("scales", matrix.scales, dtype, factor), None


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


def _extended_words(matrix: Matrix, k: int, n: int) -> Array:
    if (k, n) == (matrix.k, matrix.n):
        return matrix.words
    # New rows may share a real scale, so they take the code that is worth zero.
    codes = np.full(n, _ZERO_CODE.get(matrix.format, 0))
    if matrix.zeros is not None:
        codes[: matrix.n] = matrix.zeros[-1]
    filler = filled_word(codes, matrix.bits)
    words = np.tile(filler, (k * matrix.bits // 32, 1))
    words[: len(matrix.words), : matrix.n] = matrix.words
    last, used = divmod(matrix.k * matrix.bits, 32)
    if used:
        real = np.uint32(2**used - 1)
        words[last] = words[last] & real | filler & ~real
    return words


def _extended(matrix: Array, rows: int, columns: int) -> Array:
    extended = np.zeros((rows, columns), matrix.dtype)
    extended[: matrix.shape[0], : matrix.shape[1]] = matrix
    return extended

"""Integer checkpoints: GPTQ, AWQ and compressed-tensors. A weight is (q - zero) * scale."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from kbuild.errors import BoundaryMismatch
from kbuild.llm.packing.arrays import (
    FLOATS,
    INTEGERS,
    WORDS,
    Array,
    Half,
    as_array,
    checked,
    one_of,
    within,
)
from kbuild.llm.packing.assembly import assemble
from kbuild.llm.packing.matrix import AwqMatrix, Matrix
from kbuild.llm.packing.weight import Format, Weight
from kbuild.llm.packing.words import filled_word, unpack_words, words_from_awq, words_from_values

_GROUP_SIZES = (32, 64, 128)


def integers(
    q: ArrayLike,
    scales: ArrayLike,
    *,
    bits: int = 4,
    zeros: ArrayLike | None = None,
    g_idx: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    dtype: Half = "float16",
    pad: bool = False,
) -> Weight[Array]:
    """Unpacked values [K, N], with scales and zeros [groups, N] and each row's group [K].

    Without `zeros`, the zero is the middle of the range: 8 or 128.
    """
    one_of("bits", bits, (4, 8))
    q = within("q", checked("q", q, INTEGERS, ("K", "N")), 0, 2**bits - 1)
    words = words_from_values(q.astype(np.uint8, copy=False), bits)
    return assemble(integer_matrix(words, len(q), bits, scales, zeros, g_idx), bias, dtype, pad)


def gptq(
    qweight: ArrayLike,
    scales: ArrayLike,
    *,
    qzeros: ArrayLike | None = None,
    g_idx: ArrayLike | None = None,
    bits: int = 4,
    checkpoint_format: Literal["gptq", "gptq_v2"] = "gptq",
    bias: ArrayLike | None = None,
    dtype: Half = "float16",
    pad: bool = False,
) -> Weight[Array]:
    """A GPTQ layer, or a shard of one: qweight is [K * bits / 32, N]."""
    matrix = gptq_matrix(qweight, scales, qzeros, g_idx, bits, checkpoint_format)
    return assemble(matrix, bias, dtype, pad)


def awq(
    qweight: ArrayLike,
    scales: ArrayLike,
    qzeros: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    dtype: Half = "float16",
    pad: bool = False,
) -> Weight[Array]:
    """An AWQ layer of the `gemm` version: qweight is [K, N / 8] and qzeros [groups, N / 8]."""
    read = awq_matrix if pad else stored_awq_matrix
    return assemble(read(qweight, scales, qzeros), bias, dtype, pad)


def compressed_tensors(
    weight_packed: ArrayLike,
    weight_scale: ArrayLike,
    *,
    bits: int = 4,
    zero_point: ArrayLike | None = None,
    g_idx: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    dtype: Half = "float16",
    pad: bool = False,
) -> Weight[Array]:
    """A `pack-quantized` layer: [N, K * bits / 32], and scales [N, groups] or one for all.

    The zero points are packed along N, or are signed bytes in the shape of the scales.
    """
    matrix = compressed_matrix(weight_packed, weight_scale, zero_point, g_idx, bits)
    return assemble(matrix, bias, dtype, pad)


def integer_matrix(
    words: Array,
    k: int,
    bits: int,
    scales: ArrayLike,
    zeros: ArrayLike | None = None,
    g_idx: ArrayLike | None = None,
) -> Matrix:
    """A `g_idx` that leaves each row in its own group is dropped."""
    n = words.shape[1]
    scales = checked("scales", scales, FLOATS, ("groups", n))
    groups = len(scales)
    format: Format = "u4b8" if bits == 4 else "u8b128"
    if zeros is not None:
        if bits != 4:
            raise BoundaryMismatch("zeros", "none, as the 8-bit kernels are symmetric", "some")
        zeros = within("zeros", checked("zeros", zeros, INTEGERS, (groups, n)), 0, 15)
        format = "u4"

    size = k if groups == 1 else next((g for g in _GROUP_SIZES if -(-k // g) == groups), 0)
    if g_idx is not None:
        g_idx = within("g_idx", checked("g_idx", g_idx, INTEGERS, (k,)), 0, groups - 1)
        if size and np.array_equal(g_idx, np.arange(k) // size):
            g_idx = None
    elif not size:
        expected = f"one group, or groups of 32, 64 or 128 of the {k} rows"
        raise BoundaryMismatch("scales", expected, f"{groups} groups")
    size = -1 if groups == 1 else size
    return Matrix(format, k, size, words.view(np.uint32), scales, zeros, g_idx=g_idx)


def gptq_matrix(
    qweight: ArrayLike,
    scales: ArrayLike,
    qzeros: ArrayLike | None,
    g_idx: ArrayLike | None,
    bits: int,
    checkpoint_format: str,
) -> Matrix:
    one_of("bits", bits, (4, 8))
    one_of("checkpoint_format", checkpoint_format, ("gptq", "gptq_v2"))
    qweight = checked("qweight", qweight, WORDS, ("K * bits / 32", "N"))
    n = qweight.shape[1]
    scales = checked("scales", scales, FLOATS, ("groups", n))
    zeros = None
    if qzeros is not None:
        qzeros = checked("qzeros", qzeros, WORDS, (len(scales), -(-n * bits // 32)))
        zeros = _gptq_zeros(qzeros, n, bits, checkpoint_format)
    return integer_matrix(qweight, len(qweight) * 32 // bits, bits, scales, zeros, g_idx)


def awq_matrix(qweight: ArrayLike, scales: ArrayLike, qzeros: ArrayLike) -> Matrix:
    awq = stored_awq_matrix(qweight, scales, qzeros)
    return Matrix(
        awq.format, awq.k, awq.group_size, words_from_awq(awq.words), awq.scales, awq.zeros
    )


def stored_awq_matrix(qweight: ArrayLike, scales: ArrayLike, qzeros: ArrayLike) -> AwqMatrix:
    qweight = checked("qweight", qweight, WORDS, ("K", "N / 8"))
    k, words = qweight.shape
    scales = checked("scales", scales, FLOATS, ("groups", 8 * words))
    zeros = _unpack_awq(checked("qzeros", qzeros, WORDS, (len(scales), words)))
    rest = integer_matrix(np.empty((0, 8 * words), np.uint32), k, 4, scales, zeros)
    return AwqMatrix(rest.format, k, rest.group_size, qweight.view(np.uint32), scales, rest.zeros)


def compressed_matrix(
    weight_packed: ArrayLike,
    weight_scale: ArrayLike,
    zero_point: ArrayLike | None,
    g_idx: ArrayLike | None,
    bits: int,
) -> Matrix:
    one_of("bits", bits, (4, 8))
    words = checked("weight_packed", weight_packed, WORDS, ("N", "K * bits / 32"))
    n, k = len(words), words.shape[1] * 32 // bits
    scales = checked("weight_scale", _for_each_row(weight_scale, n), FLOATS, (n, "groups")).T
    zeros = None if zero_point is None else _compressed_zeros(zero_point, bits, *scales.shape)
    return integer_matrix(words.T, k, bits, scales, zeros, g_idx)


def _gptq_zeros(qzeros: Array, n: int, bits: int, checkpoint_format: str) -> Array | None:
    """The real zero points, or None for a symmetric layer."""
    offset = 1 if checkpoint_format == "gptq" else 0
    # The first format subtracts 0x11111111 (or 0x01010101) from each word: a 0 borrows.
    zeros = unpack_words(qzeros.astype(np.uint32) + filled_word(offset, bits), bits)[:, :n]
    middle = 2 ** (bits - 1)
    if (zeros == middle).all():
        return None
    if (zeros == middle + (1 if offset else -1)).all():
        other = "gptq_v2" if offset else "gptq"
        expected = f"{other!r}, since qzeros is that of a symmetric layer in that format"
        raise BoundaryMismatch("checkpoint_format", expected, repr(checkpoint_format))
    return zeros


def _compressed_zeros(zero_point: ArrayLike, bits: int, groups: int, n: int) -> Array | None:
    """Packing adds the middle of the range to a signed zero point, as it does to each value."""
    if as_array(zero_point).dtype != np.int8:
        packed = checked("zero_point", zero_point, (*WORDS, "int8"), (-(-n * bits // 32), groups))
        return unpack_words(packed.T, bits)[:, :n]
    middle = 2 ** (bits - 1)
    signed = checked("zero_point", _for_each_row(zero_point, n), ("int8",), (n, groups))
    within("zero_point", signed, -middle, middle - 1)
    return signed.T.astype(np.int16) + middle if signed.any() else None


def _for_each_row(tensor: ArrayLike, n: int) -> Array:
    array = as_array(tensor)
    return array.reshape(1, 1).repeat(n, axis=0) if array.size == 1 else array


def _unpack_awq(words: Array) -> Array:
    """A word holds its even columns first, then its odd ones."""
    return unpack_words(words, 4).reshape(-1, 2, 4).swapaxes(1, 2).reshape(len(words), -1)

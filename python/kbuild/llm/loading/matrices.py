"""A module's tensors as a matrix, in exactly the format for which admission chose a kernel."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from kbuild.errors import BoundaryMismatch
from kbuild.llm import formats
from kbuild.llm.checkpoints.model import Projection
from kbuild.llm.formats import Format
from kbuild.llm.packing.arrays import Array
from kbuild.llm.packing.float_formats import fp8_matrix, mxfp4_matrix, nvfp4_matrix
from kbuild.llm.packing.integer_formats import (
    awq_matrix,
    compressed_matrix,
    gptq_matrix,
    integer_matrix,
    stored_awq_matrix,
)
from kbuild.llm.packing.layouts import permute_scales
from kbuild.llm.packing.matrix import Matrix
from kbuild.llm.packing.words import unpack_words, untile


def stored_matrix(
    product: Projection, tensors: Mapping[str, Array], gptq_format: str, keep_awq: bool
) -> Matrix:
    """The packing helpers drop zero points and orders that say nothing. The plan keeps them."""
    format = product.format
    matrix = replace(_matrix(format, tensors, gptq_format, keep_awq), bias=_bias(product, tensors))
    if format.has_zero_points and matrix.zeros is None:
        matrix = replace(matrix, format="u4", zeros=np.full(matrix.scales.shape, 8, np.uint8))
    if matrix.zeros is not None and not format.has_zero_points:
        raise BoundaryMismatch("zero points", f"those of a symmetric layer, for {format}", "others")
    if format.act_order and matrix.g_idx is None and matrix.group_size > 0:
        matrix = replace(matrix, g_idx=np.arange(matrix.k) // matrix.group_size)
    if matrix.g_idx is not None and not format.act_order:
        raise BoundaryMismatch("g_idx", f"each row in its own group, for {format}", "act-order")
    return matrix


def _bias(product: Projection, tensors: Mapping[str, Array]) -> Array | None:
    bias = tensors.get("bias")
    if bias is None or product.bias or not product.experts:
        return bias
    if bias.any():
        raise BoundaryMismatch("bias", "zeros, since the config gives the experts none", "others")
    return None


def _matrix(
    format: Format, tensors: Mapping[str, Array], gptq_format: str, keep_awq: bool
) -> Matrix:
    def first(*leaves: str) -> Array:
        return next(tensors[leaf] for leaf in leaves if leaf in tensors)

    bits = format.bits
    match format.layout:
        case formats.GPTQ:
            zeros, g_idx = tensors.get("qzeros"), tensors.get("g_idx")
            if zeros is not None and not format.has_zero_points and _is_symmetric(zeros, bits):
                zeros = None
            return gptq_matrix(first("qweight"), first("scales"), zeros, g_idx, bits, gptq_format)
        case formats.AWQ:
            read = stored_awq_matrix if keep_awq else awq_matrix
            return read(first("qweight"), first("scales"), first("qzeros"))
        case formats.COMPRESSED:
            zeros, g_idx = tensors.get("weight_zero_point"), tensors.get("weight_g_idx")
            values, scales = first("weight_packed"), first("weight_scale")
            return compressed_matrix(values, scales, zeros, g_idx, bits)
        case formats.MARLIN:
            return _marlin(first("qweight", "B"), first("s", "scales"), bits)
        case formats.FP8:
            return _fp8(first("weight"), first("weight_scale_inv", "weight_scale"), format.columns)
        case formats.MXFP4:
            values = first("weight_packed", "blocks", "weight")
            return mxfp4_matrix(values, first("scales", "weight_scale"))
    if "weight_packed" in tensors:
        overall = 1 / first("weight_global_scale").astype(np.float64)
        return nvfp4_matrix(first("weight_packed"), first("weight_scale"), overall)
    return nvfp4_matrix(first("weight"), first("weight_scale"), first("weight_scale_2"))


def _is_symmetric(qzeros: Array, bits: int) -> bool:
    """In either of GPTQ's formats: symmetric checkpoints often name the wrong one."""
    zeros, middle = unpack_words(qzeros, bits), 2 ** (bits - 1)
    return bool((zeros == middle).all() or (zeros == middle - 1).all())


def _marlin(tiles: Array, scales: Array, bits: int) -> Matrix:
    places = permute_scales(np.arange(scales.size, dtype=np.float64).reshape(scales.shape))
    logical = scales.take(places.argsort(axis=None)).reshape(scales.shape)
    words = untile(tiles, bits)
    return integer_matrix(words, len(words) * 32 // bits, bits, logical)


def _fp8(weight: Array, scales: Array, columns: int) -> Matrix:
    n = len(weight)
    blocks = scales.reshape(len(scales) if scales.ndim else 1, -1)
    return fp8_matrix(weight, blocks.repeat(n if len(blocks) == 1 else columns, axis=0)[:n])

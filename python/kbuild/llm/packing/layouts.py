"""Marlin's layouts. Each is a transposition, once the axes are split as the kernel splits them."""

import math

import numpy as np
from numpy.typing import ArrayLike

from kbuild.llm.formats import MARLIN_TILES
from kbuild.llm.formats.weights import round_up
from kbuild.llm.packing.arrays import FLOATS, INTEGERS, Array, checked, multiple_of, one_of, within
from kbuild.llm.packing.words import TILE_K, TILE_N, pack_words, tile, words_from_values


def tile_weights(values: ArrayLike, bits: int = 4) -> Array:
    """Unsigned values [K, N] as Marlin's int32 [K / 16, N * bits / 2]."""
    one_of("bits", bits, (4, 8))
    matrix = within("values", checked("values", values, INTEGERS, ("K", "N")), 0, 2**bits - 1)
    k, n = matrix.shape
    multiple_of("values", "K", k, TILE_K)
    multiple_of("values", "N", n, TILE_N)
    return tile(words_from_values(matrix.astype(np.uint8, copy=False), bits), bits)


def permute_scales(scales: ArrayLike) -> Array:
    """Scales [groups, N] in the order in which the kernel's threads read them."""
    matrix = checked("scales", scales, (*FLOATS, "uint8"), ("groups", "N"))
    multiple_of("scales", "N", matrix.shape[1], TILE_N)
    if len(matrix) == 1:
        return matrix.reshape(-1, 4, 4, 2).swapaxes(1, 2).reshape(matrix.shape)
    return matrix.reshape(-1, 8, 8).swapaxes(1, 2).reshape(matrix.shape)


def permute_byte_scales(scales: Array) -> Array:
    """The same for the one-byte scales of MXFP4 and NVFP4, which are widened four at a time."""
    return permute_scales(scales).reshape(-1, 2, 2).swapaxes(1, 2).reshape(scales.shape)


def permute_bias(bias: ArrayLike) -> Array:
    """A bias [N], which is ordered like the scales of a single group."""
    row = checked("bias", bias, FLOATS, ("N",))
    multiple_of("bias", "N", len(row), TILE_N)
    return permute_scales(row[None]).reshape(-1)


def pack_zero_points(zeros: ArrayLike) -> Array:
    """Four-bit zero points [groups, N] as int32 [groups, N / 8]."""
    matrix = within("zeros", checked("zeros", zeros, INTEGERS, ("groups", "N")), 0, 15)
    multiple_of("zeros", "N", matrix.shape[1], TILE_N)
    ordered = matrix.astype(np.uint8).reshape(-1, 4, 2, 8).transpose(0, 3, 2, 1)
    return pack_words(ordered.reshape(matrix.shape), 4)


def padded_shape(k: int, n: int, group_size: int = -1) -> tuple[int, int]:
    """The smallest [K, N] that holds this one, in whole groups and whole tiles."""
    shapes = (
        (round_up(k, math.lcm(step_k, max(group_size, 1))), round_up(n, step_n))
        for step_k, step_n in MARLIN_TILES
    )
    return min(shapes, key=lambda shape: (math.prod(shape), sum(shape)))

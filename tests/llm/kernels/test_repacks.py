"""The repacks: bit for bit against the layouts' definitions, and then through a product."""

from dataclasses import replace

import numpy as np
import pytest

from kbuild import packing
from tests.llm.kernels import reference
from tests.llm.kernels.layers import DTYPES, Layer, random_e4m3, shuffled_groups
from tests.support.words import pack_rows

pytestmark = pytest.mark.units


def tiles_of_bytes(matrix):
    """8-bit values [K, N] in Marlin's tiles, word by word as the C interface describes them."""
    k_tile, n_tile, word, byte = np.ogrid[: len(matrix) // 16, : matrix.shape[1] // 64, :256, :4]
    thread, slot = divmod(word, 8)
    rows = 16 * k_tile + 2 * (thread % 4) + np.array([0, 8, 1, 9])[byte]
    columns = 64 * n_tile + 16 * (slot // 2) + 8 * (slot % 2) + thread // 4
    return matrix[rows, columns].astype(np.uint8).reshape(len(matrix) // 16, -1).view(np.int32)


def repack_gptq(problems, q, bits, perm=None):
    device, (k, n) = problems.device, q.shape
    out = device.empty((k // 16, n * bits // 2), np.int32)
    perm = None if perm is None else device.array(perm, np.int32)
    problems.kernels.repack_gptq(device.array(pack_rows(q, bits)), out, bits=bits, perm=perm)
    return out.numpy()


def repack_block_fp8(problems, codes, scales):
    device, (n, k) = problems.device, codes.shape
    tiles = device.empty((k // 16, 4 * n), np.int32)
    permuted = device.empty((k // 128, n), np.float16)
    problems.kernels.repack_block_fp8(device.array(codes), tiles)
    problems.kernels.repack_block_fp8_scales(device.array(scales), permuted)
    return tiles.numpy(), permuted.numpy()


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(("k", "n"), [(16, 64), (80, 704), (256, 128)])
@pytest.mark.parametrize("bits", [4, 8])
def test_the_gptq_repack_gives_the_tiles_that_numpy_does(problems, bits, k, n, shuffled):
    q = problems.rng.integers(0, 2**bits, (k, n))
    perm = problems.rng.permutation(k) if shuffled else None
    ordered = q[perm] if shuffled else q
    expected = tiles_of_bytes(ordered) if bits == 8 else packing.tile_weights(ordered)
    assert np.array_equal(repack_gptq(problems, q, bits, perm), expected)


def test_a_product_of_act_order_weights_repacked_on_the_device(problems):
    rng = problems.rng
    q, g_idx = rng.integers(0, 16, (256, 128)), shuffled_groups(rng, 256, 64)
    scales = rng.uniform(0.005, 0.02, (4, 128)).astype(np.float16)
    perm = g_idx.argsort().astype(np.int32)
    tiles = repack_gptq(problems, q, 4, perm)
    weight = packing.Weight("u4b8", 64, tiles, packing.permute_scales(scales))
    weight = replace(weight, g_idx=g_idx[perm], perm=perm)
    layer = Layer((q - 8) * scales.astype(np.float64)[g_idx], np.zeros(128), weight)
    problems.linear_of(layer, rng.normal(size=(11, 256)).astype(np.float16)).check()


@pytest.mark.parametrize(("k", "n"), [(128, 128), (128, 384), (384, 256)])
def test_the_block_fp8_repacks_and_their_product(problems, k, n):
    codes = random_e4m3(problems.rng, (n, k))
    scales = problems.rng.uniform(2e-4, 1e-3, (n // 128, k // 128)).astype(DTYPES["bf16"])
    by_column = scales.astype(np.float64).repeat(128, axis=0).T
    tiles, permuted = repack_block_fp8(problems, codes, scales)

    assert np.array_equal(tiles, tiles_of_bytes(codes.T))
    assert np.array_equal(tiles, repack_gptq(problems, codes.T, 8))
    # The permutation stays within 64 columns, and those share a scale.
    assert np.array_equal(permuted, 256 * by_column)

    dense = reference.small_float(codes.T, 4, 3) * by_column.repeat(128, axis=0)
    weight = packing.Weight("fp8", 128 if k > 128 else -1, tiles, permuted)
    a = problems.rng.normal(size=(11, k)).astype(np.float16)
    problems.linear_of(Layer(dense, np.zeros(n), weight), a).check()

"""The helpers against the layouts as the C interface defines them, one element at a time."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbuild import packing
from kbuild.errors import BoundaryMismatch
from kbuild.llm.admission.lowering import candidates
from kbuild.llm.admission.sharding import Shard
from kbuild.llm.formats import MARLIN, Format
from kbuild.llm.packing import words
from tests.support.words import INTERLEAVED, words_of

K, N = 256, 128
E4M3 = ml_dtypes.float8_e4m3fn


def random_codes(shape, bits=4):
    return np.random.default_rng(shape).integers(0, 2**bits, shape, np.uint8)


def random_scales(shape):
    return np.random.default_rng(shape).uniform(0.01, 1, shape).astype(np.float16)


def in_chunks(matrix, size, source):
    return matrix.reshape(-1, size)[:, [source(d) for d in range(size)]].reshape(matrix.shape)


def grouped_order(matrix):
    return in_chunks(matrix, 64, lambda d: d // 8 + 8 * (d % 8))


def single_order(matrix):
    return in_chunks(matrix, 32, lambda d: 2 * (d // 8) + (0, 1, 8, 9, 16, 17, 24, 25)[d % 8])


def byte_order(matrix):
    return in_chunks(matrix, 64, lambda d: d // 8 + 8 * (0, 2, 1, 3, 4, 6, 5, 7)[d % 8])


def first_format(zeros):
    """Four-bit zero points as GPTQModel saves them: packed, and then lessened word by word."""
    return words_of(zeros) - np.int32(0x11111111)


def assert_same(actual, expected):
    assert (actual.format, actual.group_size) == (expected.format, expected.group_size)
    for name in ("values", "scales", "zeros", "bias", "g_idx", "perm"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), strict=True)


@pytest.mark.parametrize("bits", [4, 8])
def test_tiles(bits):
    codes = random_codes((32, 128), bits)
    expected = []
    for top, left, thread, block in np.ndindex(2, 2, 32, 4):
        # A thread's eight values of a 16 x 16 block, as the tensor core wants them.
        fragment = [
            codes[16 * top + 2 * (thread % 4) + down, 64 * left + 16 * block + thread // 4 + right]
            for right in (0, 8)
            for down in (0, 1, 8, 9)
        ]
        expected += [
            *words_of(np.array(fragment), bits, INTERLEAVED if bits == 4 else (0, 2, 1, 3))
        ]
    assert packing.tile_weights(codes, bits).tolist() == np.reshape(expected, (2, -1)).tolist()


def test_scales_and_bias():
    scales = random_scales((3, N))
    assert (packing.permute_scales(scales) == grouped_order(scales)).all()
    assert (packing.permute_scales(scales[:1]) == single_order(scales[:1])).all()
    assert (packing.permute_bias(scales[0]) == single_order(scales[0])).all()


@pytest.mark.parametrize("groups", [1, 3])
def test_zero_points(groups):
    zeros = random_codes((groups, N))
    words = packing.pack_zero_points(zeros)
    for group, chunk, word, nibble in np.ndindex(groups, N // 64, 8, 8):
        column = 64 * chunk + word + 8 * INTERLEAVED[nibble]
        assert words[group, 8 * chunk + word] >> 4 * nibble & 15 == zeros[group, column]


@pytest.mark.parametrize(("groups", "size"), [(1, -1), (2, 128), (4, 64), (8, 32)])
@pytest.mark.parametrize("bits", [4, 8])
def test_symmetric_checkpoints(bits, groups, size):
    codes, scales = random_codes((K, N), bits), random_scales((groups, N))
    order = single_order if groups == 1 else grouped_order
    format = "u4b8" if bits == 4 else "u8b128"
    expected = packing.Weight(format, size, packing.tile_weights(codes, bits), order(scales))
    assert (expected.k, expected.n) == (K, N)

    rows, middle = words_of(codes.T, bits), np.full((groups, N), 2 ** (bits - 1))
    assert_same(packing.compressed_tensors(rows, scales.T, bits=bits), expected)
    layer = {"qweight": rows.T, "scales": scales, "bits": bits, "g_idx": np.arange(K) * groups // K}
    assert_same(packing.gptq(**layer, qzeros=words_of(middle - 1, bits)), expected)
    second = {"qzeros": words_of(middle, bits), "checkpoint_format": "gptq_v2"}
    assert_same(packing.gptq(**layer, **second), expected)


def test_checkpoints_with_zero_points():
    codes, scales, zeros = random_codes((K, N)), random_scales((4, N)), random_codes((4, N))
    tensors = packing.tile_weights(codes), grouped_order(scales), packing.pack_zero_points(zeros)
    expected = packing.Weight("u4", 64, *tensors)
    awq = words_of(codes, 4, INTERLEAVED), scales, words_of(zeros, 4, INTERLEAVED)
    assert_same(packing.awq(*awq), expected)
    rows = words_of(codes.T)
    assert_same(packing.gptq(rows.T, scales, qzeros=first_format(zeros)), expected)
    assert_same(packing.compressed_tensors(rows, scales.T, zero_point=words_of(zeros).T), expected)


@given(st.lists(st.sampled_from([0, 0, 1, 1, 2, 8, 15]), min_size=8, max_size=8))
def test_a_gptq_zero_point_of_zero_borrows_within_its_word(word):
    zeros = random_codes((2, N))
    zeros[0, 8:16] = word
    expected = packing.integers(CODES, SCALES, zeros=zeros)
    stored = first_format(zeros)
    assert_same(packing.gptq(QWEIGHT, SCALES, qzeros=stored), expected)
    assert (stored == first_format(zeros)).all()
    second = {"qzeros": words_of(zeros), "checkpoint_format": "gptq_v2"}
    assert_same(packing.gptq(QWEIGHT, SCALES, **second), expected)


def test_symmetric_awq_keeps_its_zero_points():
    eights = np.full((2, N), 8)
    weight = packing.awq(words_of(CODES, 4, INTERLEAVED), SCALES, words_of(eights))
    assert_same(weight, packing.integers(CODES, SCALES, zeros=eights))


def test_compressed_tensors_with_a_signed_byte_for_each_zero_point():
    def packed(scales, zero_point):
        return packing.compressed_tensors(QWEIGHT.T, scales, zero_point=np.int8(zero_point))

    zeros = random_codes((2, N))
    assert_same(
        packed(SCALES.T, zeros.T - np.int8(8)), packing.integers(CODES, SCALES, zeros=zeros)
    )
    assert_same(packed(SCALES.T, np.zeros((N, 2))), packing.integers(CODES, SCALES))
    one_for_all = packing.integers(CODES, np.full((1, N), 0.5), zeros=np.full((1, N), 5))
    assert_same(packed([0.5], [-3]), one_for_all)


@pytest.mark.parametrize(("rows", "size"), [(512, 128), (256, 0), (128, 0)])
def test_act_order_and_its_shards(rows, size):
    codes, scales = random_codes((rows, N)), random_scales((4, N))
    g_idx = np.random.default_rng(0).permutation(np.arange(512) // 128)[:rows]
    weight = packing.integers(codes, scales, g_idx=g_idx)
    assert weight.group_size == size
    assert sorted(weight.perm) == list(range(rows))
    assert weight.g_idx.tolist() == g_idx[weight.perm].tolist() == sorted(g_idx)
    assert (weight.values == packing.tile_weights(codes[weight.perm])).all()
    assert (weight.scales == grouped_order(scales)).all()


@pytest.mark.parametrize(("dtype", "factor"), [("float16", 2.0**8), ("bfloat16", 2.0**120)])
def test_fp8_scales_carry_the_exponent_bias(dtype, factor):
    codes, channels = random_codes((N, K), 8), random_scales((N, 1)).astype(dtype)
    weight = packing.fp8(codes.view(E4M3), channels, dtype=dtype)
    assert (weight.values == packing.tile_weights(codes.T, 8)).all()
    assert (weight.scales.astype(float) == single_order(channels.T.astype(float)) * factor).all()
    assert (packing.fp8(codes, 0.5, dtype=dtype).scales.astype(float) == factor / 2).all()


def test_block_fp8_with_a_last_block_that_is_not_whole():
    blocks = random_scales((2, 2))
    weight = packing.block_fp8(random_codes((192, K), 8), blocks)
    logical = np.array([[256 * blocks[n // 128, g] for n in range(192)] for g in range(2)])
    assert weight.group_size == 128
    assert (weight.scales == grouped_order(logical)).all()


def test_block_fp8_with_blocks_of_one_row():
    weight = packing.block_fp8(BYTES, SCALES.T)
    assert weight.group_size == 128
    assert (weight.scales == grouped_order(256 * SCALES)).all()


def test_mxfp4():
    codes, exponents = random_codes((N, K)), random_codes((N, K // 32), 8)
    pairs = codes[:, ::2] + 16 * codes[:, 1::2]
    weight = packing.mxfp4(pairs.reshape(N, -1, 16), exponents)
    assert (weight.values == packing.tile_weights(codes.T)).all()
    assert (weight.scales == byte_order(exponents.T)).all()
    assert (weight.dtype, weight.bias.dtype.name, weight.bias.any()) == ("bfloat16", "bfloat16", 0)
    assert_same(packing.mxfp4(pairs, exponents), weight)


@pytest.mark.parametrize(("dtype", "shrink"), [("float16", 2.0**-14), ("bfloat16", 2.0**-126)])
def test_nvfp4_scales_multiply_back_to_the_checkpoints(dtype, shrink):
    scales = random_codes((N, K // 16), 6).view(E4M3)  # zero and subnormals among them
    weight = packing.nvfp4(random_codes((N, K // 2), 8), scales, 0.25, dtype=dtype)
    decoded = (weight.scales.astype(np.uint16) << 7).view(np.float16).astype(float)
    overall = float(weight.global_scale[0]) * shrink
    assert (decoded * overall == byte_order(scales.T.astype(float)) * 0.25).all()
    assert dtype == "float16" or decoded[decoded > 0].min() >= 2


@given(st.integers(1, 3000), st.integers(1, 3000), st.sampled_from([-1, 16, 32, 128]))
def test_the_padded_shape_is_the_smallest_that_fits(k, n, size):
    fitting = [
        (rows, columns)
        for rows in range(k + -k % 64, k + 256, 64)
        for columns in range(n + -n % 64, n + 256, 64)
        if (rows % 128 == 0 or columns % 128 == 0) and rows % size == 0
    ]
    rows, columns = packing.padded_shape(k, n, size)
    assert (rows, columns) in fitting
    assert rows * columns == min(a * b for a, b in fitting)


@pytest.mark.parametrize("zero", [None, 3])
def test_padding_is_worth_zero(zero):
    codes, scales, bias = random_codes((200, 40)), random_scales((2, 40)), random_scales(40)
    zeros = zero and np.full((2, 40), zero)
    padded = packing.integers(codes, scales, zeros=zeros, bias=bias, pad=True)

    whole = np.full((256, 64), 0 if zero else 8)
    whole[:, :40] = zero or 8
    whole[:200, :40] = codes
    wider = ((0, 0), (0, 24))
    options = {"zeros": zero and np.pad(zeros, wider), "bias": np.pad(bias, (0, 24))}
    assert_same(padded, packing.integers(whole, np.pad(scales, wider), **options))


@given(st.data(), st.integers(1, 9), st.integers(1, 4), st.sampled_from([8, 16, 32, 48, 64]))
def test_routing_lists_each_pair_once_in_a_block_of_its_expert(data, experts, top_k, size):
    slots = st.lists(st.integers(-1, experts - 1), min_size=top_k, max_size=top_k)
    choices = np.array(data.draw(st.lists(slots, min_size=1, max_size=40)))
    routing = packing.route(choices, experts, size)
    blocks = routing.sorted_token_ids[: routing.padded_count[0]].reshape(-1, size)
    listed = [
        (pair, expert)
        for block, expert in zip(blocks, routing.expert_ids, strict=False)
        for pair in block[block < choices.size]
    ]
    assert sorted(listed) == list(enumerate(choices.flat))
    assert (blocks[:, 0] < choices.size).all()
    other = packing.route(np.zeros_like(choices), experts, size)
    assert other.sorted_token_ids.shape == routing.sorted_token_ids.shape


def test_torch_tensors_in_and_out_with_the_types_that_numpy_lacks():
    import torch

    codes, scales = random_codes((N, K), 8), random_scales((1, 2)).astype("bfloat16")
    given_scales = torch.nn.Parameter(packing.to_torch(scales, "cpu"))
    given_codes = torch.tensor(codes).view(torch.float8_e4m3fn)
    weight = packing.block_fp8(given_codes, given_scales, dtype="bfloat16")
    assert_same(weight, packing.block_fp8(codes, scales, dtype="bfloat16"))
    moved = weight.to(lambda array: packing.to_torch(array, "cpu"))
    assert moved.scales.dtype == torch.bfloat16
    assert moved.scales.tolist() == weight.scales.astype(float).tolist()


CODES, SCALES, BYTES = random_codes((K, N)), random_scales((2, N)), random_codes((N, K), 8)
QWEIGHT, EIGHTS = words_of(CODES.T).T, words_of(np.full((2, N), 8))
REFUSALS = {
    "qweight: expected element type int32": lambda: packing.gptq(QWEIGHT * 1.0, SCALES),
    "scales: expected shape [groups, 128], got [128, 2]": lambda: packing.gptq(QWEIGHT, SCALES.T),
    "scales: expected one group, or groups of": lambda: packing.gptq(QWEIGHT, np.ones((3, N))),
    "scales: expected finite values": lambda: packing.gptq(QWEIGHT, SCALES * np.nan),
    "scales: expected finite values up to 255.875": lambda: packing.fp8(BYTES, 300.0),
    "scales: expected shape [128], got [256]": lambda: packing.fp8(BYTES, np.ones(K)),
    "scales: expected shape [1, 2], got [2, 1]": lambda: packing.block_fp8(BYTES, np.ones((2, 1))),
    "scales: expected no negative": lambda: packing.nvfp4(BYTES, BYTES[:, :32] | 128, 1.0),
    "bits: expected 4 or 8, got 3": lambda: packing.gptq(QWEIGHT, SCALES, bits=3),
    "dtype: expected 'float16' or": lambda: packing.gptq(QWEIGHT, SCALES, dtype="float32"),
    "checkpoint_format: expected 'gptq_v2'": lambda: packing.gptq(QWEIGHT, SCALES, qzeros=EIGHTS),
    "g_idx: expected values from 0 to 1": lambda: packing.gptq(QWEIGHT, SCALES, g_idx=range(K)),
    "bias: expected shape [128]": lambda: packing.gptq(QWEIGHT, SCALES, bias=np.ones(K)),
    "q: expected values from 0 to 15, got -8": lambda: packing.integers(CODES - np.int8(8), SCALES),
    "zeros: expected none": lambda: packing.integers(CODES, SCALES, bits=8, zeros=CODES[:2]),
    "blocks: expected K to be a multiple of 32": lambda: packing.mxfp4(BYTES[:, :24], BYTES[:, :1]),
    "weight: expected [K, N] in whole tiles and groups (pad=True makes it [256, 128])": lambda: (
        packing.integers(CODES[:, :96], SCALES[:, :96])
    ),
    "weight: expected whole tiles: act-order": lambda: packing.integers(
        CODES[:, :96], SCALES[:, :96], g_idx=np.arange(K) % 2, pad=True
    ),
    "weights: expected at least one": lambda: packing.stack([]),
    "weights[1]: expected the first's": lambda: packing.stack(
        packing.integers(CODES, scales) for scales in (SCALES, SCALES[:1])
    ),
    "topk_ids: expected values from -1 to 3, got 4": lambda: packing.route([[0, 4]], 4),
    "block_size: expected 8 or 16": lambda: packing.route([[0]], 4, 24),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal(message):
    with pytest.raises(BoundaryMismatch) as caught:
        REFUSALS[message]()
    assert str(caught.value).startswith(message)


@given(st.integers(1, 40), st.integers(1, 3000), st.sampled_from([-1, 32, 64, 128]))
def test_padding_gives_the_shape_that_admission_reports(steps, n, size):
    k = 128 + 32 * steps
    first, *_ = candidates(Format(MARLIN, "u4b8", 4, size), Shard(k, n, k))
    assert packing.padded_shape(k, n, size) == (first.k, first.n)


@pytest.mark.parametrize(("k", "n"), [(16, 64), (80, 192), (144, 128)])
def test_the_short_ways_to_tiles_agree_with_the_long_one(k, n):
    rng = np.random.default_rng(k)
    awq, perm = rng.integers(0, 2**32, (k, n // 4), np.uint32)[:, : n // 8], rng.permutation(k)
    gptq = words.words_from_awq(awq)
    np.testing.assert_array_equal(words.tile_awq(awq), words.tile(gptq, 4))
    selected = words.select_rows(gptq, perm, 4)
    np.testing.assert_array_equal(words.tile_permuted(gptq, perm, 4), words.tile(selected, 4))

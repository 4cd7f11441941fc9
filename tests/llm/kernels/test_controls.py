"""Negative controls: each of these mistakes must make the comparison fail."""

from dataclasses import replace

import numpy as np
import pytest

from kbuild import packing
from tests.devices.virtual import Found
from tests.llm.kernels import raw, reference
from tests.llm.kernels.caches import CacheFormat
from tests.llm.kernels.layers import Format, shuffled_groups
from tests.llm.kernels.reference import WrongAnswer

pytestmark = pytest.mark.units

AWQ = Format("u4", 64)


def refused(problem, **changes):
    problem.check()
    problem["out"].assign(np.nan)
    with pytest.raises(WrongAnswer):
        problem.check(**changes)


def altered(problems, array, change):
    return problems.device.array(change(array.numpy()))


def swap_neighbours(values):
    return values.reshape(-1, 2)[:, ::-1].reshape(values.shape)


@pytest.mark.parametrize(
    ("tensor", "change"),
    [
        ("values", swap_neighbours),
        ("values", np.ndarray.byteswap),
        ("scales", lambda scales: packing.permute_scales(scales.reshape(1, -1)).reshape(4, -1)),
        ("scales", lambda scales: scales[::-1]),
        ("zeros", swap_neighbours),
        ("bias", packing.permute_bias),
        ("perm", np.argsort),
    ],
    ids=["words", "bytes", "scales", "groups", "zero points", "bias", "inverse act-order"],
)
def test_a_wrong_permutation(problems, tensor, change):
    g_idx = shuffled_groups(problems.rng, 256, 64)
    problem = problems.linear(AWQ, 9, 256, 128, bias=True, g_idx=g_idx)
    weight = problem["weight"]
    wrong = altered(problems, getattr(weight, tensor), lambda old: change(old).astype(old.dtype))
    refused(problem, weight=replace(weight, **{tensor: wrong}))


def test_one_wrong_weight_among_thousands(problems):
    problem = problems.linear(Format(), 9, 256, 128)
    words = problem["weight"].values.numpy()
    words[3, 77] ^= 1 << 13
    refused(problem, weight=replace(problem["weight"], values=problems.device.array(words)))


def test_the_wrong_columns(problems):
    refused(problems.classic(Format(), 9, 256, 256, columns=slice(64, 192)), first_column=128)


def test_swapped_router_weights(problems):
    problem = problems.experts(Format("mxfp4", 32, "bf16"), [[0, 1], [2, 0]], 256, 128)
    refused(problem, topk_weights=altered(problems, problem["topk_weights"], swap_neighbours))


def test_a_skipped_pair_that_is_computed_after_all(problems):
    problem = problems.experts(Format(), [[0, 1], [-1, 0]], 256, 128)
    refused(problem, routing=packing.route([[0, 1], [1, 0]], 3).to(problems.device.array))


def test_swapped_keys_and_values(problems):
    problem = problems.attention(CacheFormat(), [32, 48])
    keys, values = problem["key_cache"], problem["value_cache"]
    refused(problem, key_cache=values.reshape(keys.shape), value_cache=keys.reshape(values.shape))


def test_swapped_scales_of_an_fp8_cache(problems):
    problem = problems.attention(CacheFormat(128, "bf16", "fp8"), [32])
    refused(problem, k_scale=problem["v_scale"], v_scale=problem["k_scale"])


@pytest.mark.parametrize("length", [512, 514])
def test_one_token_too_few_or_too_many(problems, length):
    problem = problems.attention(CacheFormat(), [513], max_seq_len=514)
    refused(problem, seq_lens=problems.device.array([length], np.int32))


def test_n_and_k_swapped_in_a_c_call(problems):
    problem = problems.linear(Format(group=-1), 9, 256, 128)
    values = raw.linear_values(problem, problems.device)
    roomy = {"C": problems.device.empty((9, 256), np.float16), "n": 256, "k": 128}
    roomy["s"] = problems.device.array(np.tile(values["s"].numpy(), 2))
    raw.call(problems.kernels, "ferrum_marlin_mm_f16_u4b8", raw.MARLIN_F16_U4B8, values | roomy)
    with pytest.raises(WrongAnswer):
        reference.assert_close(roomy["C"].numpy()[:, :128], problem.expected)


def test_a_real_kernel_that_overruns_its_buffer(emulated):
    problem = emulated.classic(Format(), 9, 256, 128)
    raw.call(emulated.kernels, "marlin_cuda", raw.CLASSIC, raw.product_values(problem) | {"m": 10})
    with pytest.raises(Found, match="OutOfBounds"):
        problem.compare()

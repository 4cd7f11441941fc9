"""The quantised product of vllm_marlin."""

import ml_dtypes
import numpy as np
import pytest

from kbuild import packing
from tests.devices.gpus import RTX_4090, small
from tests.llm.kernels.layers import Format, Layer, random_layer, shuffled_groups
from tests.llm.kernels.variants import LINEAR
from tests.support.words import pack_rows

pytestmark = pytest.mark.units

GPTQ, AWQ = Format("u4b8", 128), Format("u4", 64)
SHARD = Format("u4b8", 0)
TILE_FAMILIES = pytest.mark.parametrize(("k", "n"), [(384, 192), (320, 384)])


@TILE_FAMILIES
@pytest.mark.parametrize("rows", [1, 8, 9, 16, 17, 64, 65, 129, 200])
def test_row_counts_on_both_sides_of_each_step(problems, rows, k, n):
    problems.linear(AWQ, rows, k, n, bias=True).check()


@pytest.mark.parametrize("variant", LINEAR, ids=str)
def test_the_identity_reads_back_every_single_weight(problems, variant):
    """A sum can hide one wrong weight among its roundings; this cannot."""
    layer = random_layer(problems.rng, variant.format, 256, 128)
    problem = problems.linear_of(layer, np.eye(256, dtype=variant.format.dtype))
    problem.launch()
    limits = ml_dtypes.finfo(variant.format.dtype)
    np.testing.assert_allclose(
        problem["out"].numpy().astype(np.float64),
        layer.dense,
        rtol=float(limits.eps),
        atol=float(limits.smallest_subnormal),
    )


@pytest.mark.parametrize("variant", LINEAR, ids=str)
def test_a_k_that_goes_round_the_pipeline_many_times(problems, variant):
    problems.linear(variant.format, 13, 2304, 512).check()


@pytest.mark.parametrize("weight", ["u4b8", "u4", "fp8"])
@pytest.mark.parametrize("rows", [5, 40])
def test_a_group_as_long_as_k(problems, weight, rows):
    problems.linear(Format(weight, 128), rows, 128, 256).check()


@pytest.mark.parametrize("format", [GPTQ, Format("u4b8", -1), Format("fp8", -1)], ids=str)
@pytest.mark.parametrize("rows", [3, 33])
@pytest.mark.parametrize(
    ("atomic_add", "fp32_reduce"), [(False, False), (True, False), (True, True)]
)
def test_each_way_of_adding_partial_sums(problems, format, rows, atomic_add, fp32_reduce):
    problem = problems.linear(format, rows, 1024, 128, bias=True)
    problem.check(atomic_add=atomic_add, fp32_reduce=fp32_reduce)


@pytest.mark.parametrize("weight", ["u4b8", "u4"])
@pytest.mark.parametrize("group", [32, 64, 128])
def test_act_order_with_full_k(problems, weight, group):
    g_idx = shuffled_groups(problems.rng, 384, group)
    problem = problems.linear(Format(weight, group), 19, 384, 128, g_idx=g_idx)
    assert problem["weight"].group_size == group
    problem.check()


@pytest.mark.parametrize("rows", [4, 35])
@pytest.mark.parametrize(
    ("k", "group", "shards"), [(256, 128, 2), (512, 32, 2), (1024, 128, 8), (2048, 64, 4)]
)
def test_act_order_with_partial_k(problems, rows, k, group, shards):
    """Upstream takes some rows' scales from the wrong group here; the recipe mends that."""
    g_idx = shuffled_groups(problems.rng, k, group, shards)
    problem = problems.linear(SHARD, rows, k, 512, g_idx=g_idx)
    assert problem["weight"].group_size == 0
    problem.check()


@pytest.mark.parametrize("format", [GPTQ, SHARD], ids=str)
def test_activations_that_are_columns_of_a_wider_matrix(problems, format):
    problem = problems.linear(format, 70, 256, 128)
    columns = problems.device.empty((70, 400), np.float16)[:, 72:328]
    columns.assign(problem["a"].numpy())
    problem.check(a=columns)


@pytest.mark.parametrize("format", [GPTQ, AWQ, Format("u4b8", -1), Format("fp8", 128)], ids=str)
def test_a_layer_that_is_padded_to_whole_tiles(problems, format):
    layer = random_layer(problems.rng, format, 224, 200, bias=True, pad=True)
    extra_k, extra_n = layer.packed.k - 224, layer.packed.n - 200
    dense = np.pad(layer.dense, ((0, extra_k), (0, extra_n)))
    padded = Layer(dense, np.pad(layer.bias, (0, extra_n)), layer.packed)
    a = problems.rng.normal(size=(9, layer.packed.k)).astype(np.float16)
    problems.linear_of(padded, a).check()


def test_a_compressed_tensors_layer(problems):
    q, zeros = problems.rng.integers(0, 16, (256, 128)), problems.rng.integers(0, 16, (4, 128))
    scales = problems.rng.uniform(0.005, 0.02, (4, 128)).astype(np.float16)
    dense = (q - zeros.repeat(64, axis=0)) * scales.astype(np.float64).repeat(64, axis=0)
    packed = packing.compressed_tensors(
        pack_rows(q, 4).T, scales.T, zero_point=pack_rows(zeros.T, 4)
    )
    a = problems.rng.normal(size=(6, 256)).astype(np.float16)
    problems.linear_of(Layer(dense, np.zeros(128), packed), a).check()


def test_no_rows_is_no_launch(emulated):
    emulated.linear(GPTQ, 0, 256, 128).launch()
    assert emulated.device.launches == []


@pytest.mark.parametrize("format", [AWQ, SHARD, Format("fp8", 128)], ids=str)
@pytest.mark.parametrize("n", [192, 512])
def test_kernels_stay_inside_the_smaller_shared_memory_of_an_rtx_4090(emulated, format, n):
    emulated.device.imitate(small(RTX_4090))
    emulated.linear(format, 64, 1024, n, bias=True).check()

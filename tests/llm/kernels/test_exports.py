"""Each of the 20 exports, called by its name with its C arguments."""

import json
from functools import partial

import numpy as np
import pytest

from kbuild import packing
from kbuild.llm.ferrum import find_recipe
from tests.llm.kernels import raw
from tests.llm.kernels.caches import CacheFormat
from tests.llm.kernels.layers import DTYPES, Format, random_e4m3
from tests.support.words import pack_rows

pytestmark = pytest.mark.units


def solve(problems, export, problem, order, values):
    raw.call(problems.kernels, export, order, values)
    problem.compare()


def classic(problems, export, k=384, rows=21, **changes):
    problem = problems.classic(Format(), rows, k, 256)
    solve(problems, export, problem, raw.CLASSIC, raw.product_values(problem) | changes)


def grouped(problems, export, k=384, **changes):
    problem = problems.grouped(Format(), [5, 0, 17, 1], k, 256)
    solve(problems, export, problem, raw.GROUPED, raw.grouped_values(problem) | changes)


def linear(order, format, problems, export, k=384, rows=21, **changes):
    problem = problems.linear(format, rows, k, 256, bias=order is raw.MARLIN_FIELDS)
    solve(problems, export, problem, order, raw.linear_values(problem, problems.device) | changes)


def experts(order, format, problems, export, k=384, **changes):
    problem = problems.experts(format, problems.choices(7, 2, 3), k, 256)
    solve(problems, export, problem, order, raw.experts_values(problem) | changes)


def attention(version, head_size, addressed, problems, export):
    problem = problems.attention(CacheFormat(head_size), [520, 3, 30], 4, 2, addressed=addressed)
    values = raw.attention_values(problem, problems.device, kv_heads=2)
    solve(problems, export, problem, raw.attention_order(version, addressed), values)


def repack(problems, export, source, expected, before, after):
    source, out = (
        problems.device.array(source),
        problems.device.empty(expected.shape, expected.dtype),
    )
    problems.kernels.function(export)(source.pointer, *before, out.pointer, *after)
    assert np.array_equal(out.numpy(), expected)


def gptq_repack(problems, export):
    q = problems.rng.integers(0, 16, (48, 128))
    repack(problems, export, pack_rows(q, 4), packing.tile_weights(q), [0], [48, 128, 4, 0, 0, 0])


def fp8_repack(problems, export):
    codes = random_e4m3(problems.rng, (256, 128))
    repack(problems, export, codes, packing.tile_weights(codes.T, 8), [], [128, 256, 0])


def fp8_scales(problems, export):
    scales = np.array([[1, 2, 3], [4, 5, 6]], DTYPES["bf16"])
    expected = (256 * scales).astype(np.float16).T.repeat(128, axis=1)
    repack(problems, export, scales, expected, [], [384, 256, 0])


COMPUTING = {
    "marlin_cuda": classic,
    "marlin_cuda_moe": grouped,
    "ferrum_marlin_mm": partial(linear, raw.MARLIN_FIELDS, Format("u4", 64)),
    "ferrum_marlin_mm_f16_u4b8": partial(linear, raw.MARLIN_F16_U4B8, Format()),
    "ferrum_vllm_gptq_marlin_repack": gptq_repack,
    "ferrum_block_fp8_group128_repack": fp8_repack,
    "ferrum_block_fp8_group128_scales": fp8_scales,
    "ferrum_vllm_marlin_moe_f16": partial(experts, raw.EXPERTS, Format("u4", 32)),
    "ferrum_vllm_marlin_moe_fp8_f16": partial(experts, raw.EXPERTS, Format("fp8")),
    "ferrum_vllm_marlin_moe_mxfp4_bf16": partial(
        experts, raw.MXFP4_EXPERTS, Format("mxfp4", 32, "bf16")
    ),
} | {
    name.format(f"vllm_paged_attention_v{version}_f16_h{head_size}_b16"): partial(
        attention, version, head_size, "addressed" in name
    )
    for name in ("ferrum_{}", "ferrum_vnext_{}_addressed")
    for version in (1, 2)
    for head_size in (128, 256)
}
SET_PROFILE = "ferrum_vllm_marlin_moe_set_profile_config"
CLEAR_PROFILE = "ferrum_vllm_marlin_moe_clear_profile_config"


def test_no_export_of_the_required_units_is_left_out():
    recipe = find_recipe("ferrum")
    exports = [export for unit in recipe.required_units for export in recipe.units[unit].exports]
    assert len(exports) == 20
    assert sorted(exports) == sorted([*COMPUTING, SET_PROFILE, CLEAR_PROFILE])


@pytest.mark.parametrize("export", COMPUTING)
def test_a_computing_export_matches_the_reference(problems, export):
    COMPUTING[export](problems, export)


def test_the_profile_exports_start_and_stop_the_log(problems, tmp_path, monkeypatch):
    monkeypatch.setenv("FERRUM_VLLM_MOE_LOG_CONFIG", "1")
    log, problem = tmp_path / "log.jsonl", problems.experts(Format(), [[0]], 256, 128)
    problems.kernels.function(SET_PROFILE)(str(log), "abc", "sha256:12", "demo", 7, '{"x": 1}')
    problem.launch()
    problems.kernels.function(CLEAR_PROFILE)()
    problem.check()
    labels = {"commit_sha": "abc", "env_hash": "sha256:12", "model": "demo", "concurrency": 7}
    assert json.loads(log.read_text()).items() >= (labels | {"runtime_flags": {"x": 1}}).items()


# What only a C caller can ask for.


@pytest.mark.parametrize(
    "export",
    [
        "marlin_cuda",
        "marlin_cuda_moe",
        "ferrum_marlin_mm_f16_u4b8",
        "ferrum_vllm_marlin_moe_fp8_f16",
    ],
)
def test_a_group_size_equal_to_k_means_one_group(problems, export):
    COMPUTING[export](problems, export, k=128, group=128)


@pytest.mark.parametrize("export", ["marlin_cuda", "ferrum_marlin_mm", "ferrum_marlin_mm_f16_u4b8"])
@pytest.mark.parametrize(("rows", "thread_k", "thread_n"), [(12, 128, 128), (21, 64, 256)])
@pytest.mark.parametrize("sms", [1, 3])
def test_a_forced_tile_on_fewer_multiprocessors(problems, export, rows, thread_k, thread_n, sms):
    COMPUTING[export](problems, export, rows=rows, thread_k=thread_k, thread_n=thread_n, sms=sms)


@pytest.mark.parametrize(("thread_k", "thread_n"), [(128, 128), (64, 256)])
def test_grouped_experts_far_below_their_bound_with_a_forced_tile(problems, thread_k, thread_n):
    grouped(problems, "marlin_cuda_moe", m=64, thread_k=thread_k, thread_n=thread_n, sms=3)


def test_few_rows_in_the_wide_tile(problems):
    classic(problems, "marlin_cuda", rows=12, thread_k=64, thread_n=256)


def test_one_slab_of_rows_at_a_time(problems):
    classic(problems, "marlin_cuda", rows=150, max_par=1)


def test_act_order_through_the_fixed_type_export(problems):
    linear(raw.MARLIN_F16_U4B8, Format(group=0), problems, "ferrum_marlin_mm_f16_u4b8")


def test_experts_that_are_all_on_this_rank(problems):
    experts(raw.EXPERTS, Format(), problems, "ferrum_vllm_marlin_moe_f16", is_ep=0)

"""The mixture-of-experts product of vllm_moe_marlin and vllm_moe_marlin_ext."""

import re
from dataclasses import replace

import numpy as np
import pytest

import kbuild
from kbuild import packing
from kbuild.errors import KernelError
from tests.devices.arrays import DeviceArray, layout_at
from tests.devices.gpus import A100, RTX_4090, small
from tests.llm.kernels import raw
from tests.llm.kernels.layers import Format, random_layer
from tests.llm.kernels.variants import EXPERTS

pytestmark = pytest.mark.units

GPTQ, AWQ = Format("u4b8", 128), Format("u4", 64)
FP8, MXFP4 = Format("fp8", 128), Format("mxfp4", 32, "bf16")
NVFP4, INT8 = Format("nvfp4", 16, "bf16"), Format("u8b128", 32)
FORMATS = pytest.mark.parametrize("format", [GPTQ, AWQ, FP8, MXFP4, NVFP4, INT8], ids=str)
EXTENDED = [variant for variant in EXPERTS if variant.unit == "vllm_moe_marlin_ext"]


@pytest.mark.parametrize(
    ("block", "tokens"), [(8, 1), (8, 8), (8, 9), (16, 16), (16, 17), (64, 64), (64, 65)]
)
def test_an_experts_rows_on_both_sides_of_a_block(problems, block, tokens):
    problems.experts(AWQ, [[2, 0]] * tokens, 256, 128, block=block).check()


@pytest.mark.parametrize("variant", EXPERTS, ids=str)
def test_a_long_k_without_the_routers_weights(problems, variant):
    problems.experts(variant.format, problems.choices(6, 2, 3), 1280, 256, weighted=False).check()


@pytest.mark.parametrize("variant", EXTENDED, ids=str)
@pytest.mark.parametrize("block", [8, 32])
def test_each_expert_adds_its_own_bias(problems, variant, block):
    options = {"block": block, "bias": True, "weighted": variant.format.weight != "nvfp4"}
    problems.experts(variant.format, problems.choices(9, 2, 4) - 1, 640, 256, **options).check()


def test_nvfp4_would_scale_its_bias_with_the_routers_weights_and_so_refuses_both(problems):
    with pytest.raises(KernelError, match="b_bias or topk_weights, not both"):
        problems.experts(NVFP4, [[0]], 256, 128, bias=True).launch()


def test_the_declared_call_checks_and_computes_the_same(problems):
    problem = problems.experts(NVFP4, problems.choices(5, 2, 3), 256, 128)
    weight, routing = problem["weight"], problem["routing"]
    arguments = {
        "b_type": raw.TYPES["nvfp4"],
        "group_size": 16,
        "A": problem["a"],
        "B": weight.values,
        "C": problem["out"].reshape(5, 2, 128),
        "b_scales": weight.scales,
        "global_scales": weight.global_scale,
        "sorted_token_ids": routing.sorted_token_ids,
        "expert_ids": routing.expert_ids,
        "num_tokens_past_padded": routing.padded_count,
        "topk_weights": problem["topk_weights"],
        "moe_block_size": routing.block_size,
        "workspace": problem["workspace"],
        "C_tmp": problem["scratch"],
    }
    call = problems.kernels.calls.ferrum_vllm_marlin_moe_ext
    with pytest.raises(ValueError, match="B: expected shape"):
        call(**arguments | {"b_type": raw.TYPES["u8b128"]})
    call(**arguments)
    problem.compare()


@pytest.mark.slow
def test_check_runs_each_variant_against_the_recipes_reference(ferrum_bundle, ferrum_public_key):
    result = kbuild.check(ferrum_bundle, units="vllm_moe_marlin_ext", trust=ferrum_public_key)
    (unit,) = result.units
    assert list(unit.compared) == ["ferrum_vllm_marlin_moe_ext"]
    variants = {re.sub(r"(Li\d+E){4}Lb[01]E", "", name) for name in unit.executed}  # less the tile
    assert len(variants) == len(EXTENDED)


@FORMATS
@pytest.mark.parametrize("block", [8, 32])
def test_pairs_of_another_ranks_experts_are_left_alone(problems, format, block):
    choices = problems.choices(21, 3, 5) - 2
    problems.experts(format, np.maximum(choices, -1), 256, 192, block=block).check()


@pytest.mark.parametrize("atomic_add", [False, True])
def test_a_skipped_block_between_others(problems, atomic_add):
    problem = problems.experts(GPTQ, [[0], [1], [2], [1]], 1024, 128)
    expert_ids = problem["routing"].expert_ids
    expert_ids.assign(np.where(expert_ids.numpy() == 1, -1, expert_ids.numpy()))
    problem.expected[[1, 3]] = np.nan
    problem.check(atomic_add=atomic_add)


@pytest.mark.parametrize("atomic_add", [False, True])
@pytest.mark.parametrize("multiprocessors", [1, 2, 3, 7])
def test_a_skipped_block_reads_no_weights(emulated, multiprocessors, atomic_add):
    """Wherever it lies among the blocks, and however these are shared out."""
    emulated.device.imitate(small(multiprocessors=multiprocessors))
    problem = emulated.experts(GPTQ, np.arange(7)[:, None], 384, 256)
    skipped, routing = [0, 2, 3, 6], problem["routing"]
    routing.expert_ids[: len(problem.expected)].assign([-1, 1, -1, -1, 2, 3, -1])
    problem.expected[skipped] = np.nan
    # The others become experts 1 to 3, and only their weights have memory behind them.
    weight, put, order = problem["weight"], emulated.device.array, [0, 1, 4, 5, 2, 3, 6, 7]
    kept = put(weight.values.numpy()[order[1:4]])
    layout = layout_at(kept.pointer - kept[:1].numpy().nbytes, weight.values.shape, kept.dtype)
    values, scales = DeviceArray(None, layout, kept.dtype, 0), put(weight.scales.numpy()[order])
    problem.check(weight=replace(weight, values=values, scales=scales), atomic_add=atomic_add)


@pytest.mark.parametrize(
    ("tokens", "block"), [(1, 8), (35, 8), (36, 16), (71, 16), (72, 32), (215, 48), (216, 64)]
)
def test_the_default_block_holds_an_experts_share_with_a_tenth_to_spare(tokens, block):
    assert packing.route(np.zeros((tokens, 2), int), 10).block_size == block


@pytest.mark.parametrize("experts", [1, 3, 16])
def test_buffers_for_some_tokens_serve_fewer_whose_blocks_are_smaller(emulated, experts):
    emulated.device.imitate(A100)
    put = emulated.device.array
    weight = packing.stack([random_layer(emulated.rng, GPTQ, 256, 128).packed] * experts).to(put)
    most_needed = 0
    for tokens in range(1, 300):
        routing = packing.route(np.zeros((tokens, 1), int), experts)
        needed = 128 * len(routing.sorted_token_ids) * (2 if routing.block_size == 8 else 1)
        most_needed = max(most_needed, needed)  # by the formula of the C interface
        assert emulated.kernels.experts_sizes(weight, routing.to(put)).scratch >= most_needed


def test_every_block_skipped(problems):
    problems.experts(GPTQ, [[-1, -1]] * 20, 256, 128).check()


@pytest.mark.parametrize("weight", ["u4b8", "u4", "fp8"])
def test_a_group_as_long_as_k(problems, weight):
    problems.experts(Format(weight, 128), problems.choices(5, 2, 3), 128, 128).check()


@FORMATS
@pytest.mark.parametrize("atomic_add", [False, True])
def test_each_way_of_adding_partial_sums(problems, format, atomic_add):
    problem = problems.experts(format, problems.choices(5, 2, 2), 1024, 128)
    problem.check(atomic_add=atomic_add, fp32_reduce=False)


def test_many_more_blocks_than_multiprocessors(problems):
    problems.experts(GPTQ, problems.choices(40, 4, 24), 256, 128, block=8).check()


@FORMATS
@pytest.mark.parametrize("block", [16, 64])
def test_kernels_stay_inside_the_smaller_shared_memory_of_an_rtx_4090(emulated, format, block):
    emulated.device.imitate(small(RTX_4090))
    emulated.experts(format, emulated.choices(block, 2, 2), 768, 256, block=block).check()


@pytest.mark.parametrize("bias", [False, True])
def test_a_tile_may_fill_the_shared_memory_of_an_rtx_4090_to_its_last_byte(emulated, bias):
    emulated.device.imitate(small(RTX_4090))
    emulated.experts(INT8, emulated.choices(70, 2, 2), 1280, 192, block=64, bias=bias).check()

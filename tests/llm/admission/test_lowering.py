"""Direct and transformed weights, padding, and shards under tensor parallelism."""

import pytest

from kbuild.llm import formats
from kbuild.llm.admission.lowering import Lowering, candidates
from kbuild.llm.admission.sharding import Shard
from tests.llm.admission.offers import default_bundle
from tests.support.checkpoints import (
    awq,
    compressed,
    config,
    fp8,
    gpt_oss,
    gptq,
    gptq_tensors,
    llama,
    operation,
)

IN_MARLINS_LAYOUT = gptq(checkpoint_format="marlin")


def qwen2_72b(quantization):
    return config("qwen2", 8192, 29568, 80, 64, 8, quantization_config=quantization)


def padded(report):
    return {
        each.name: each.transform.padded
        for each in report.operations
        if each.transform and each.transform.padded
    }


def test_a_weight_in_marlins_layout_is_direct(admit):
    served = operation(admit(llama(IN_MARLINS_LAYOUT)), "o_proj")
    assert (served.lowering, served.transform, served.variant) == ("direct", None, "f16_u4b8_g128")


@pytest.mark.parametrize(
    ("quantization", "target", "export"),
    [
        (gptq(), "Marlin u4b8", "ferrum_vllm_gptq_marlin_repack"),
        (awq(), "Marlin u4", "ferrum_vllm_gptq_marlin_repack"),
        (fp8(), "Marlin fp8", "ferrum_vllm_gptq_marlin_repack"),
        (fp8(weight_block_size=[128, 128]), "Marlin fp8", "ferrum_block_fp8_group128_repack"),
    ],
)
def test_a_transform_records_its_target(admit, quantization, target, export):
    served = operation(admit(llama(quantization)), "o_proj")
    assert served.lowering == "transform"
    assert (served.transform.target, served.transform.export) == (target, export)


def test_direct_support_does_not_stand_in_for_a_repack(admit, refuse):
    request = {"offered": default_bundle("marlin"), "only": "linear"}
    assert admit(llama(IN_MARLINS_LAYOUT), **request).needs == {"marlin": ("f16_u4b8_g128",)}
    assert "must be repacked" in refuse(llama(gptq()), **request).requirement


def test_a_repack_does_not_stand_in_for_a_direct_weight_that_cannot_be_split(admit, refuse):
    narrow = {"intermediate_size": 14400}  # halved, it ends inside a stored tile
    assert padded(admit(llama(gptq(-1), **narrow), tp=2))
    refusal = refuse(llama(IN_MARLINS_LAYOUT | {"group_size": -1}, **narrow), tp=2)
    assert refusal.requirement == "7200 is not divisible by the 64 columns of a stored tile"


def test_candidates_are_ordered_and_equal_ones_appear_once():
    stored = formats.integers(formats.GPTQ, 4, -1, symmetric=True)
    tiled = formats.integers(formats.MARLIN, 4, -1, symmetric=True)
    direct = Lowering(128, 128, -1, repacked=False, padded=False)
    assert candidates(tiled, Shard(128, 128, 128)) == (direct,)
    assert direct.is_direct
    assert [(c.k, c.n) for c in candidates(stored, Shard(96, 96, 96))] == [(128, 128)]
    assert [(c.k, c.n) for c in candidates(stored, Shard(192, 320, 192))] == [
        (192, 384),
        (256, 320),
    ]
    assert not any(c.is_direct for c in candidates(tiled, Shard(192, 320, 192)))


def test_per_channel_scales_fit_at_one_and_two_ranks_and_at_four_by_padding(admit):
    model = qwen2_72b(compressed(weights={"strategy": "channel", "group_size": None}))
    assert padded(admit(model)) == padded(admit(model, tp=2)) == {}
    report = admit(model, tp=4)
    assert operation(report, "down_proj").shape == {"k": 7392, "n": 8192}
    assert padded(report) == {
        "mlp.gate_proj": {"k": 8192, "n": 7424},
        "mlp.up_proj": {"k": 8192, "n": 7424},
        "mlp.down_proj": {"k": 7424, "n": 8192},
    }


def test_231_groups_cannot_be_halved(admit, refuse):
    assert padded(admit(qwen2_72b(gptq()))) == {}
    refusal = refuse(qwen2_72b(gptq()), tp=2)
    assert refusal.operation == "linear mlp.down_proj (layers 0-79)"
    assert refusal.requirement == (
        "231 groups cannot be split over 2 ranks (14784 is not divisible by group size 128), "
        "and padding cannot mend that"
    )
    assert refusal.remedy == "works at tensor-parallel 1"


def test_act_order_splits_groups_but_is_never_padded(admit, refuse):
    model = qwen2_72b(gptq(desc_act=True))
    report = admit(model, tp=2)
    assert operation(report, "down_proj").variant == "f16_u4b8_act_order"
    assert operation(report, "gate_proj").variant == "f16_u4b8_g128"
    refusal = refuse(model, tp=4)
    assert "act-order rules out padding" in refusal.requirement
    assert refusal.remedy == "works at tensor-parallel 1 or 2"


def test_a_short_last_group_is_padded_where_k_is_whole(admit):
    report = admit(config("llama", 576, 1536, 2, 9, 3, quantization_config=gptq()))
    assert padded(report)["self_attn.k_proj"] == {"k": 640, "n": 192}


@pytest.mark.parametrize(("intermediate", "tp"), [(128, 1), (256, 2)])
def test_a_shard_of_one_group_takes_the_per_channel_kernel(admit, intermediate, tp):
    report = admit(llama(gptq(), intermediate_size=intermediate), tp=tp)
    assert operation(report, "down_proj").variant == "f16_u4b8_g-1"


@pytest.mark.parametrize(
    ("model", "request_", "cause"),
    [
        (gpt_oss(intermediate_size=48), {}, "48 is not divisible by block size 32"),
        (gpt_oss(intermediate_size=96), {"tp": 2}, "48 is not divisible by block size 32"),
        (
            llama(fp8(weight_block_size=[128, 128]), head_dim=64),
            {"tp": 8},
            "64 is not divisible by block size 128",
        ),
        (
            llama(awq(), intermediate_size=4100),
            {},
            "4100 is not divisible by the 8 values in a word",
        ),
        (llama(gptq(), intermediate_size=2**31 - 8), {}, "passes the kernel's limits"),
    ],
)
def test_an_impossible_transform_keeps_its_cause(refuse, model, request_, cause):
    assert cause in str(refuse(model, only="linear,experts", **request_))


@pytest.mark.parametrize(("tp", "query", "kv"), [(1, 32, 8), (4, 8, 2), (8, 4, 1), (32, 1, 1)])
def test_kv_heads_are_split_and_then_replicated(admit, tp, query, kv):
    report = admit(llama(gptq(-1)), tp=tp)
    assert operation(report, "attention").shape == {
        "query_heads": query,
        "kv_heads": kv,
        "head_dim": 128,
    }
    assert operation(report, "k_proj").shape == {"k": 4096, "n": 128 * kv}
    assert operation(report, "o_proj").shape == {"k": 128 * query, "n": 4096}


def test_heads_that_cannot_be_split_name_the_sizes_that_work(refuse):
    refusal = refuse(config("phi3", 5120, 17920, 2, 40, 10), tp=4)
    assert refusal.requirement == "10 KV heads cannot be split over 4 ranks"
    assert refusal.remedy == "works at tensor-parallel 1, 2, 5, 10, 20 or 40"


def test_an_unquantised_layer_is_never_refused(admit):
    report = admit(llama(intermediate_size=1001), tp=2)
    assert {each.lowering for each in report.operations if each.kind == "linear"} == {"engine"}
    assert set(report.needs) == {"vllm_paged_attention_v2"}


def test_the_stored_layout_alone_picks_fused_or_separate_qkv(admit):
    as_phi = llama(gptq(), model_type="phi3")
    fused_tensor = gptq_tensors("model.layers.0.self_attn.qkv_proj", 4096, 6144)
    separate_tensor = gptq_tensors("model.layers.0.self_attn.q_proj", 4096, 4096)

    def qkv(report):
        served = [each for each in report.operations if 0 in each.layers]
        names = ("qkv_proj", "q_proj", "k_proj", "v_proj")
        return report.qkv, [each.shape["n"] for each in served if each.name.endswith(names)]

    assert qkv(admit(as_phi, tp=16)) == ("fused", [512])
    assert qkv(admit(llama(gptq()), fused_tensor)) == ("fused", [6144])
    assert qkv(admit(llama(gptq()))) == ("separate", [4096, 1024, 1024])
    assert qkv(admit(as_phi, separate_tensor)) == ("separate", [4096, 1024, 1024])
    assert qkv(admit(llama(awq(), num_key_value_heads=32))) == ("separate", [4096] * 3)

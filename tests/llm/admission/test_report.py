"""State, parts of a model, and what a report records."""

import pytest

import kbuild
from kbuild.errors import InvalidArtifact, InvalidUsage, UnsupportedTarget
from kbuild.targets.arch_list import parse_arch_list
from tests.support.checkpoints import compressed, gpt_oss, gptq, llama, operation, qwen_moe


def state(served):
    return [(each.name, each.dtype, each.placement) for each in served.state]


@pytest.mark.parametrize(("dtype", "half"), [("float16", "f16"), ("bfloat16", "bf16")])
def test_state_is_in_order_and_only_the_activations_follow_the_dtype(admit, dtype, half):
    report = admit(llama(gptq(desc_act=True), torch_dtype=dtype))
    assert state(operation(report, "attention")) == [
        ("key_cache", half, "paged"),
        ("value_cache", half, "paged"),
        ("block_tables", "int32", "device"),
        ("seq_lens", "int32", "device"),
        ("exp_sums", "f32", "device"),
        ("max_logits", "f32", "device"),
        ("tmp_out", half, "device"),
    ]
    assert state(operation(report, "o_proj")) == [
        ("workspace", "int32", "device"),
        ("c_tmp", "f32", "device"),
        ("group_index", "int32", "device"),
        ("permutation", "int32", "device"),
        ("a_tmp", half, "device"),
    ]


def test_experts_need_their_routing_tables(admit):
    names = [each.name for each in operation(admit(qwen_moe(gptq())), "down_proj").state]
    assert names[:3] == ["sorted_token_ids", "expert_ids", "num_tokens_past_padded"]


def test_an_fp8_cache_is_paged_and_has_scales(admit):
    served = operation(admit(llama(), kv_dtype="fp8"), "attention")
    assert (served.unit, served.variant) == ("vllm_paged_attention_ext", "f16_kvfp8_h128")
    assert state(served)[:4] == [
        ("key_cache", "fp8", "paged"),
        ("value_cache", "fp8", "paged"),
        ("k_scale", "f32", "device"),
        ("v_scale", "f32", "device"),
    ]


def test_a_declared_cache_type_holds_unless_it_is_overridden(admit):
    model = llama(compressed(kv_cache_scheme={"type": "float", "num_bits": 8}))
    assert admit(model).kv_dtype == admit(model, kv_dtype="auto").kv_dtype == "fp8"
    assert admit(model, kv_dtype="float16").kv_dtype == "f16"


@pytest.mark.parametrize("dtype", ["f32", "int8", "fp8_e5m2", "bf16"])
def test_a_refused_cache_refuses_the_whole_and_is_never_downgraded(refuse, dtype):
    assert refuse(llama(gptq()), kv_dtype=dtype).storage == f"paged {dtype} KV cache"


def test_a_request_with_no_attention_asks_nothing_about_it(admit):
    report = admit(llama(gptq(), head_dim=384, sliding_window=16), kv_dtype="int8", only="linear")
    assert report.kv_dtype is None
    assert report.needs == {"vllm_marlin": ("f16_u4b8_g128",)}


def test_only_attention_asks_nothing_about_the_weights(admit):
    report = admit(llama({"quant_method": "bitsandbytes"}), only="attention")
    assert [each.kind for each in report.operations] == ["attention"]


def test_gpt_oss_experts_are_served_though_its_attention_is_not(admit):
    report = admit(gpt_oss(), only="experts")
    assert report.needs == {"vllm_marlin": (), "vllm_moe_marlin": ("bf16_mxfp4_g32",)}
    down = operation(report, "down_proj")
    assert down.exports == ("ferrum_vllm_marlin_moe_mxfp4_bf16",)
    assert down.shape == {"k": 2880, "n": 2880, "experts": 32, "top_k": 4}
    assert down.transform.padded == {"k": 2944, "n": 2880}


def test_a_dense_model_has_no_experts_to_refuse(admit):
    report = admit(llama(), only="experts")
    assert (report.operations, report.notes) == ((), ("the model has no experts",))


@pytest.mark.parametrize(
    "request_", [{"tp": 0}, {"tp": 10**9}, {"kv_dtype": "f17"}, {"only": "attention,mlp"}]
)
def test_a_wrong_request_is_a_usage_error(admit, request_):
    with pytest.raises(InvalidUsage):
        admit(llama(), **request_)


def test_equal_inputs_give_an_equal_report(folder):
    model = folder(qwen_moe(gptq()))
    report = kbuild.admit(model, only="linear, experts", tp=2)
    assert report == kbuild.admit(str(model), only=["experts", "linear"], tp=2)
    assert report != kbuild.admit(model, only="linear,experts")


def test_a_report_refuses_another_type_or_target(folder):
    report = kbuild.admit(folder(llama(gptq())), tp=2, gpu="H100")
    assert (report.dtype, report.kv_dtype, report.tp, report.gpu) == ("f16", "f16", 2, "sm_90")
    report.check_made_for(dtype="f16", kv_dtype="f16", tp=2, targets=parse_arch_list("8.0+PTX"))
    for other, named in [
        ({"dtype": "bf16"}, "f16, not bf16"),
        ({"kv_dtype": "fp8"}, "f16, not fp8"),
        ({"tp": 4}, "tensor-parallel 2, not 4"),
        ({"targets": parse_arch_list("8.0 10.0+PTX")}, "sm_90, not 8.0"),
    ]:
        with pytest.raises(InvalidArtifact, match=named):
            report.check_made_for(**other)


def test_a_gpu_too_old_for_a_needed_unit_is_refused(folder):
    with pytest.raises(UnsupportedTarget, match=r"vllm_marlin.*needs sm_80 or later"):
        kbuild.admit(folder(llama(gptq())), gpu="T4")

"""The order of refusals, their four parts, and their remedies."""

import shlex

import pytest

from tests.llm.admission.offers import default_bundle, without
from tests.support.checkpoints import config, gpt_oss, gptq, llama, qwen_moe


def test_the_order_is_kv_type_head_size_experts_then_linear_layers(admit, refuse):
    faults = {"head_dim": 100, "num_experts_per_tok": 5, "quantization_config": gptq(bits=2)}
    heads, experts = "query_heads=32, kv_heads=4, head_dim=", "intermediate=768, experts=4, top_k="

    def parts(**request):
        refusal = refuse(qwen_moe(**faults), **request)
        four = (refusal.operation, refusal.storage, refusal.geometry, refusal.requirement)
        assert all(part in str(refusal) for part in four)
        return four

    assert parts(kv_dtype="fp8_e5m2") == (
        "attention",
        "paged fp8_e5m2 KV cache",
        f"{heads}100",
        "the recipe has no attention for the KV type fp8_e5m2 with f16 queries",
    )
    assert parts()[3].startswith("the recipe has no head size 100, only 32, 64, 80,")
    faults["head_dim"] = 128
    assert parts() == (
        "experts mlp.experts.gate_up_proj (layers 0-1)",
        "GPTQ u2b2, group 128",
        f"hidden=2048, {experts}5",
        "top_k must be from 1 to the number of experts",
    )
    faults["num_experts_per_tok"] = 2
    faults["quantization_config"] = gptq(bits=2, dynamic={".*experts": {"bits": 4}})
    assert parts()[:3] == (
        "linear self_attn.q_proj (layers 0-1)",
        "GPTQ u2b2, group 128",
        f"hidden=2048, {heads}128",
    )
    assert admit(qwen_moe(gptq()))


@pytest.mark.parametrize("size", [127, 258, 512])
def test_a_head_size_is_even_and_at_most_256(refuse, size):
    refusal = refuse(llama(head_dim=size))
    assert refusal.requirement == f"a head size must be even and at most 256, not {size}"
    assert refusal.remedy == "cannot be built"


@pytest.mark.parametrize("field", ["hidden_size", "intermediate_size"])
def test_mxfp4_needs_multiples_of_32(refuse, field):
    assert "multiples of 32" in refuse(gpt_oss(**{field: 2896}), only="experts").requirement


def test_head_size_100_cannot_be_built_and_32_can(refuse):
    assert refuse(llama(head_dim=100), offered=default_bundle()).remedy.startswith(
        "cannot be built"
    )
    refusal = refuse(llama(head_dim=32), offered=default_bundle())
    assert refusal.requirement == "the bundle has no head size 32, only 64, 128, 256"
    assert refusal.remedy.startswith("rebuild with `kbuild build --model ")


def test_a_rebuild_repeats_the_request(refuse, tmp_path):
    request = {"tp": 2, "kv_dtype": "fp8_e4m3", "only": ["attention", "linear"]}
    remedy = refuse(llama(), offered=default_bundle(), **request).remedy
    assert shlex.split(remedy.split("`")[1]) == [
        *("kbuild", "build", "--model", str(tmp_path / "m0")),
        *("--tp", "2", "--kv-dtype", "fp8", "--only", "attention,linear"),
    ]


@pytest.mark.parametrize(
    ("model", "request_", "remedy"),
    [
        (
            llama(head_dim=100, torch_dtype="bfloat16"),
            {},
            "cannot be built: the recipe has no head",
        ),
        (llama(gptq(bits=3), head_dim=32), {}, "cannot be built for the whole model: for linear"),
        (
            config("qwen2", 896, 4864, 2, 28, 2, quantization_config=gptq()),
            {"tp": 2},
            "works at tensor-parallel 1, if you rebuild with `kbuild build --model",
        ),
        (llama(gptq(bits=3)), {"tp": 3}, "this part works at tensor-parallel 1, 2, 4, 8, 16 or 32"),
        (llama(), {"kv_dtype": "bf16"}, "; --kv-dtype f16 can be served"),
        (llama(torch_dtype="float32"), {}, "can be served as float16"),
        (gpt_oss(torch_dtype="float16"), {"only": "experts"}, "served as bfloat16"),
        (gpt_oss(causal=False), {}, "cannot be built; --only linear,experts asks about the rest"),
    ],
)
def test_no_rebuild_is_offered_that_would_not_help(refuse, model, request_, remedy):
    assert remedy in refuse(model, offered=default_bundle(), **request_).remedy


def qwen(model_type="qwen2", **others):
    return config(model_type, 4096, 14336, 24, 32, 8, sliding_window=4096) | others


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (llama(model_type="mistral"), "sliding window of 4096"),
        (llama(model_type="mistral", use_sliding_window=False), "sliding window of 4096"),
        (llama(sliding_window=1024), "sliding window of 1024"),
        (llama(model_type="phi3", sliding_window=2047), "sliding window of 2047"),
        (llama(model_type="gemma2", sliding_window=None), "soft-capping"),
        (llama(model_type="gemma2", attn_logit_softcapping=None), "sliding window"),
        (llama(model_type="gemma3_text", head_dim=128), "sliding window"),
        (qwen(use_sliding_window=True, max_window_layers=23), "sliding window"),
        (qwen(use_sliding_window=True, layer_types=["sliding_attention"] * 24), "sliding window"),
        (qwen("qwen2_moe", use_sliding_window=True), "sliding window"),
        (qwen("qwen3_moe", use_sliding_window=True), "sliding window"),
        (
            qwen("mistral", max_position_embeddings=4096, rope_scaling={"factor": 4}),
            "sliding window",
        ),
        (gpt_oss(sliding_window=None), "attention sinks"),
    ],
)
def test_a_bundle_without_the_feature_refuses_it_by_name(admit, refuse, model, name):
    assert name in refuse(model, offered=without("vllm_attention")).requirement
    assert admit(model).operations[0].unit == "vllm_attention"


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (llama(kv_lora_rank=512), "latent attention"),
        (llama(model_type="deepseek_v3", kv_lora_rank=512), "latent attention"),
        (llama(model_type="gemma", use_bidirectional_attention=True), "bidirectional"),
        (llama(model_type="qwen2", is_causal=False), "bidirectional"),
        (qwen(dual_chunk_attention_config={"chunk_size": 262144}), "chunked attention"),
        (qwen(layer_types=["linear_attention"] * 24), "linear_attention"),
        (llama(model_type="mamba", state_size=16), "state-space layers"),
        (llama(num_key_value_heads=5), "multiple of the KV heads"),
    ],
)
def test_what_the_kernels_would_compute_wrongly_is_refused_by_name(refuse, model, name):
    refusal = refuse(model)
    assert name in refusal.requirement
    assert refusal.remedy.startswith("cannot be built")


@pytest.mark.parametrize(
    "model",
    [
        llama(model_type="mistral", sliding_window=None),
        llama(model_type="mistral", sliding_window=32768, max_position_embeddings=32768),
        llama(model_type="mixtral"),
        llama(sliding_window=1024, use_sliding_window=False),
        llama(model_type="ministral", layer_types=["full_attention"] * 2),
        llama(model_type="gemma2", sliding_window=None, attn_logit_softcapping=None),
        llama(model_type="gemma3_text", sliding_window_pattern=1, final_logit_softcapping=30.0),
        qwen(),
        qwen(use_sliding_window=None, max_window_layers=0),
        qwen(use_sliding_window=True),
        qwen(use_sliding_window=True, max_window_layers=0, sliding_window=None),
        qwen("qwen2_moe", use_sliding_window=True, max_window_layers=0),
        qwen(layer_types=["sliding_attention"] * 24),
    ],
)
def test_a_window_that_never_acts_needs_no_kernel_for_it(admit, model):
    assert admit(model).operations[0].unit == "vllm_paged_attention_v2"

"""The dimensions of public models, each with a quantisation that people publish for it."""

import pytest

from tests.support.checkpoints import (
    awq,
    compressed,
    config,
    fp8,
    gpt_oss,
    gptq,
    operation,
)

BF16 = {"torch_dtype": "bfloat16"}
BLOCK_FP8 = fp8(weight_block_size=[128, 128])
QWEN2_WINDOW = {"sliding_window": 131072, "use_sliding_window": False}


def experts(count, top_k, width):
    return {"num_experts": count, "num_experts_per_tok": top_k, "moe_intermediate_size": width}


MODELS = {
    "Llama-2-13B": config("llama", 5120, 13824, 40, 40, 40),
    "Llama-3.1-8B": config("llama", 4096, 14336, 32, 32, 8),
    "Llama-3.1-405B": config("llama", 16384, 53248, 126, 128, 8, **BF16),
    "Llama-3.2-1B": config("llama", 2048, 8192, 16, 32, 8, head_dim=64, **BF16),
    "Llama-3.3-70B": config("llama", 8192, 28672, 80, 64, 8),
    "TinyLlama-1.1B": config("llama", 2048, 5632, 22, 32, 4),
    "OpenLLaMA-3B": config("llama", 3200, 8640, 26, 32, None),
    "Mistral-7B-v0.1": config(
        "mistral", 4096, 14336, 32, 32, 8, sliding_window=4096, max_position_embeddings=32768
    ),
    "Mistral-7B-v0.3": config("mistral", 4096, 14336, 32, 32, 8, sliding_window=None),
    "Mistral-Small-3.1-24B": {
        "model_type": "mistral3",
        "text_config": config("mistral", 5120, 32768, 40, 32, 8, head_dim=128, sliding_window=None)
        | BF16,
    },
    "Qwen2.5-0.5B": config("qwen2", 896, 4864, 24, 14, 2, **QWEN2_WINDOW),
    "Qwen2.5-7B": config("qwen2", 3584, 18944, 28, 28, 4, **QWEN2_WINDOW),
    "Qwen2.5-VL-7B": config("qwen2_5_vl", 3584, 18944, 28, 28, 4, **BF16),
    "Qwen3-0.6B": config("qwen3", 1024, 3072, 28, 16, 8, head_dim=128, **BF16),
    "Qwen3-32B": config("qwen3", 5120, 25600, 64, 64, 8, head_dim=128),
    "Phi-3-mini-4k": config("phi3", 3072, 8192, 32, 32, 32, sliding_window=2047),
    "Phi-3.5-mini": config(
        "phi3", 3072, 8192, 32, 32, 32, sliding_window=262144, max_position_embeddings=131072
    ),
    "Phi-4": config("phi3", 5120, 17920, 40, 40, 10, sliding_window=None),
    "Gemma-2B": config("gemma", 2048, 16384, 18, 8, 1),
    "Gemma-2-9B": config("gemma2", 3584, 14336, 42, 16, 8, **BF16),
    "Gemma-3-27B": {
        "model_type": "gemma3",
        "text_config": config("gemma3_text", 5376, 21504, 62, 32, 16, head_dim=128)
        | {"sliding_window": 1024, "query_pre_attn_scalar": 168},
    },
    "Mixtral-8x7B": config("mixtral", 4096, 14336, 32, 32, 8, num_local_experts=8),
    "Qwen1.5-MoE-A2.7B": config("qwen2_moe", 2048, 5632, 24, 16, 16, **experts(60, 4, 1408)),
    "Qwen3-30B-A3B": config(
        "qwen3_moe", 2048, 6144, 48, 32, 4, head_dim=128, **experts(128, 8, 768)
    ),
    "Qwen3-235B-A22B": config(
        "qwen3_moe", 4096, 12288, 94, 64, 4, head_dim=128, **experts(128, 8, 1536)
    ),
    "gpt-oss-20b": gpt_oss(),
    "DeepSeek-V3": config("deepseek_v3", 7168, 18432, 61, 128, 128, kv_lora_rank=512),
}

# The attention variant; then one product with its variant, and its shard's K and N.
ADMITTED = [
    (
        "Llama-2-13B",
        gptq(desc_act=True),
        2,
        "f16_kvf16_h128",
        "down_proj f16_u4b8_act_order 6912 5120",
    ),
    ("Llama-3.1-8B", gptq(), 1, "f16_kvf16_h128", "down_proj f16_u4b8_g128 14336 4096"),
    ("Llama-3.1-405B", fp8(), 16, "bf16_kvbf16_h128", "k_proj bf16_fp8_g-1 16384 128"),
    ("Llama-3.2-1B", compressed(), 1, "bf16_kvbf16_h64", "v_proj bf16_u4b8_g128 2048 512"),
    ("Llama-3.3-70B", awq(), 8, "f16_kvf16_h128", "up_proj f16_u4_g128 8192 3584"),
    ("TinyLlama-1.1B", gptq(32), 4, "f16_kvf16_h64", "k_proj f16_u4b8_g32 2048 64"),
    ("Mistral-7B-v0.3", gptq(bits=8), 2, "f16_kvf16_h128", "o_proj f16_u8b128_g128 2048 4096"),
    ("Mistral-Small-3.1-24B", awq(), 1, "bf16_kvbf16_h128", "q_proj bf16_u4_g128 5120 4096"),
    ("Qwen2.5-0.5B", gptq(), 1, "f16_kvf16_h64", "k_proj f16_u4b8_g128 896 128"),
    ("Qwen2.5-7B", awq(), 4, "f16_kvf16_h128", "down_proj f16_u4_g128 4736 3584"),
    ("Qwen2.5-VL-7B", awq(), 1, "bf16_kvbf16_h128", "k_proj bf16_u4_g128 3584 512"),
    ("Qwen3-0.6B", BLOCK_FP8, 1, "bf16_kvbf16_h128", "q_proj bf16_fp8_g128 1024 2048"),
    ("Qwen3-32B", awq(), 8, "f16_kvf16_h128", "o_proj f16_u4_g128 1024 5120"),
    ("Phi-3.5-mini", awq(), 1, "f16_kvf16_h96", "qkv_proj f16_u4_g128 3072 9216"),
    ("Phi-4", gptq(), 2, "f16_kvf16_h128", "gate_up_proj f16_u4b8_g128 5120 17920"),
    ("Gemma-2B", gptq(), 2, "f16_kvf16_h256", "k_proj f16_u4b8_g128 2048 256"),
    ("Mixtral-8x7B", awq(), 2, "f16_kvf16_h128", "experts.gate_up_proj f16_u4_g128 4096 14336"),
    ("Qwen1.5-MoE-A2.7B", gptq(), 1, "f16_kvf16_h128", "expert.down_proj f16_u4b8_g128 5632 2048"),
    ("Qwen3-30B-A3B", gptq(), 2, "f16_kvf16_h128", "experts.down_proj f16_u4b8_g128 384 2048"),
    ("Qwen3-235B-A22B", BLOCK_FP8, 4, "f16_kvf16_h128", "experts.down_proj f16_fp8_g128 384 4096"),
]

# The variant of vllm_attention; then the features and the scale of the first layer.
FEATURED = {
    "Mistral-7B-v0.1": ("f16_kvf16_h128", {"window": 4096}, 128**-0.5),
    "Phi-3-mini-4k": ("f16_kvf16_h96", {"window": 2047}, 96**-0.5),
    "Gemma-2-9B": ("bf16_kvbf16_h256", {"window": 4096, "softcap": 50}, 256**-0.5),
    "Gemma-3-27B": ("f16_kvf16_h128", {"window": 1024}, 168**-0.5),
    "gpt-oss-20b": ("bf16_kvbf16_h64", {"window": 128, "sinks": True}, 64**-0.5),
}

REFUSED = [
    ("OpenLLaMA-3B", None, 1, "no head size 100"),
    ("DeepSeek-V3", BLOCK_FP8, 8, "latent attention"),
    ("Qwen2.5-7B", gptq(), 8, "works at tensor-parallel 1, 2 or 4"),
    ("Qwen1.5-MoE-A2.7B", gptq(), 2, "11 groups cannot be split over 2 ranks"),
    ("Qwen3-235B-A22B", BLOCK_FP8, 8, "192 is not divisible by block size 128"),
]


@pytest.mark.parametrize(
    ("name", "quantization", "tp", "attention", "product"), ADMITTED, ids=[r[0] for r in ADMITTED]
)
def test_admitted(admit, name, quantization, tp, attention, product):
    report = admit(MODELS[name] | {"quantization_config": quantization}, tp=tp)
    assert operation(report, "attention").variant == attention
    module, variant, k, n = product.split()
    served = operation(report, module)
    assert (served.variant, served.shape["k"], served.shape["n"]) == (variant, int(k), int(n))
    assert served.layers == operation(report, "attention").layers


@pytest.mark.parametrize("name", FEATURED)
def test_admitted_with_features(admit, name):
    report = admit(MODELS[name])
    first = report.operations[0]
    assert (first.variant, first.features, first.scale) == FEATURED[name]
    assert report.needs["vllm_attention"] == (first.variant,)


@pytest.mark.parametrize(
    ("name", "quantization", "tp", "cause"), REFUSED, ids=[r[0] for r in REFUSED]
)
def test_refused(refuse, name, quantization, tp, cause):
    assert cause in str(refuse(MODELS[name] | {"quantization_config": quantization}, tp=tp))

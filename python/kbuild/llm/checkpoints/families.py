"""The model families, with the defaults that transformers gives to the fields a config omits."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

# Which layers slide when a config has a window but no `layer_types`.
WindowLayers = Literal["all", "even", "from_limit", "even_below_limit", "all_but_pattern"]

SIZE_FIELDS = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
    "max_position_embeddings",
)


class Family(Struct, frozen=True):
    sizes: tuple[int | None, ...]  # in the order of SIZE_FIELDS
    others: Mapping[str, object] = {}
    window_layers: WindowLayers = "all"
    fused: bool = False  # the checkpoint has qkv_proj and gate_up_proj
    sinks: bool = False
    moe_block: str = "mlp"
    router: str = "gate"
    gate_up_down: tuple[str, str, str] = ("gate_proj", "up_proj", "down_proj")  # of one expert

    @property
    def defaults(self) -> dict[str, object]:
        return {**dict(zip(SIZE_FIELDS, self.sizes, strict=True)), **self.others}


_WINDOW = {"sliding_window": 4096}
# transformers gives these families no window, but engines honour one that a config states.
_STATED_WINDOW = {"use_sliding_window": True}
_QWEN = {**_WINDOW, "use_sliding_window": False, "max_window_layers": 28}
_QWEN2_EXPERTS = {"num_experts": 60, "num_experts_per_tok": 4, "moe_intermediate_size": 1408}
_QWEN3_EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
_GEMMA = {"head_dim": 256, "tie_word_embeddings": True}
_MISTRAL = Family((4096, 14336, 32, 32, 8, 32000, 131072), _WINDOW)
_QWEN2_VL = Family(
    (8192, 29568, 80, 64, 8, 152064, 32768), {**_QWEN, "max_window_layers": 80}, "from_limit"
)

FAMILIES = {
    "llama": Family((4096, 11008, 32, 32, None, 32000, 2048), _STATED_WINDOW),
    "mistral": _MISTRAL,
    "ministral": _MISTRAL,
    "ministral3": Family((4096, 14336, 34, 32, 8, 131072, 262144), {"head_dim": 128}),
    "qwen2": Family((4096, 22016, 32, 32, 32, 151936, 32768), _QWEN, "from_limit"),
    "qwen2_vl": _QWEN2_VL,
    "qwen2_5_vl": _QWEN2_VL,
    "qwen3": Family(
        (4096, 22016, 32, 32, 32, 151936, 32768), {**_QWEN, "head_dim": 128}, "from_limit"
    ),
    "qwen3_vl": Family(
        (4096, 22016, 32, 32, 32, 151936, 128000), {**_STATED_WINDOW, "head_dim": 128}
    ),
    "phi3": Family((3072, 8192, 32, 32, None, 32064, 4096), fused=True),
    "gemma": Family((3072, 24576, 28, 16, 16, 256000, 8192), {**_GEMMA, **_STATED_WINDOW}),
    "gemma2": Family(
        (2304, 9216, 26, 8, 4, 256000, 8192),
        {**_GEMMA, **_WINDOW, "attn_logit_softcapping": 50.0},
        "even",
    ),
    "gemma3": Family(
        (2304, 9216, 26, 8, 4, 262208, 131072), {**_GEMMA, **_WINDOW}, "all_but_pattern"
    ),
    "mixtral": Family(
        (4096, 14336, 32, 32, 8, 32000, 131072),
        {"num_experts": 8, "num_experts_per_tok": 2},
        moe_block="block_sparse_moe",
        gate_up_down=("w1", "w3", "w2"),
    ),
    "qwen2_moe": Family(
        (2048, 5632, 24, 16, 16, 151936, 32768),
        {**_QWEN, **_QWEN2_EXPERTS, "shared_expert_intermediate_size": 5632},
        "even_below_limit",
    ),
    "qwen3_moe": Family((2048, 6144, 24, 32, 4, 151936, 32768), {**_QWEN, **_QWEN3_EXPERTS}),
    "qwen3_vl_moe": Family(
        (2048, 5632, 24, 16, 16, 151936, 128000), {**_STATED_WINDOW, **_QWEN2_EXPERTS}
    ),
    "gpt_oss": Family(
        (2880, 2880, 36, 64, 8, 201088, 131072),
        {"head_dim": 64, "sliding_window": 128, "num_experts": 128, "num_experts_per_tok": 4},
        "even",
        sinks=True,
        router="router",
    ),
}

# The language model inside a wrapper whose `text_config` does not name its own type.
WRAPPED = {"llava": "llama", "mistral3": "mistral", "paligemma": "gemma"}

"""The families whose keys mislead. Any other is judged by its keys and tensors alone.

A family is here because its code does something that no key says, because its configs leave out
keys whose defaults matter, or because its modules do not have Llama's names.
"""

from collections.abc import Callable, Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from kbuild.llm.checkpoints import names
from kbuild.llm.checkpoints.names import AttentionNames, ExpertNames, MlpNames

# Which layers slide when a config has a window but no `layer_types`.
WindowLayers = Literal["all", "from_limit", "even_below_limit"]

Sizes = Mapping[str, int]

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
    sizes: tuple[int | None, ...] = ()  # in the order of SIZE_FIELDS
    others: Mapping[str, object] = {}
    window_layers: WindowLayers = "all"
    fixed: Mapping[str, object] = {}  # what its code does, whatever the keys say
    lacks: str = ""  # what it computes in a way that no kernel does
    derive: Callable[[Sizes], Mapping[str, object]] | None = None  # fields that follow from sizes
    stack: str = "model.layers"
    attention: AttentionNames = names.SEPARATE
    mlp: MlpNames = names.GATED
    experts: ExpertNames = names.EXPERTS
    transposed: bool = False  # plain weights are stored as (K, N)
    scales_alibi: bool = False  # it adds the bias before the logits are scaled

    @property
    def defaults(self) -> dict[str, object]:
        return {**dict(zip(SIZE_FIELDS, self.sizes, strict=False)), **self.others}

    @property
    def knows_its_windows(self) -> bool:
        """Whether the table tells which layers slide, where no key does."""
        return (
            bool(self.sizes)
            or "sliding_window" in self.others
            or "use_sliding_window" in self.fixed
        )


def _four_times_as_wide(sizes: Sizes) -> Sizes:
    return {"intermediate_size": sizes.get("intermediate_size", 4 * sizes["hidden_size"])}


def _half_as_wide(sizes: Sizes) -> Sizes:
    """The stated width is that of the gate and the up projection together."""
    return {"intermediate_size": sizes.get("intermediate_size", 22016) // 2}


def _alibi_unless_7b(sizes: Sizes) -> Mapping[str, bool]:
    return {"alibi": sizes["hidden_size"] != 4096}


UNLISTED = Family()

_WINDOW = {"sliding_window": 4096}
_UNGROUPED = {"num_key_value_heads": None}
_ALWAYS = {"use_sliding_window": True}
_QWEN = {**_WINDOW, "use_sliding_window": False, "max_window_layers": 28}
_QWEN2_EXPERTS = {"num_experts": 60, "num_experts_per_tok": 4, "moe_intermediate_size": 1408}
_QWEN3_EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
_GEMMA = {"head_dim": 256, "tie_word_embeddings": True}
_MISTRAL = Family((4096, 14336, 32, 32, 8, 32000, 131072), _WINDOW, fixed=_ALWAYS)
_QWEN2_VL = Family(
    (8192, 29568, 80, 64, 8, 152064, 32768), {**_QWEN, "max_window_layers": 80}, "from_limit"
)
_GEMMA2 = Family(
    (2304, 9216, 26, 8, 4, 256000, 8192),
    {**_GEMMA, **_WINDOW, "query_pre_attn_scalar": 256, "attn_logit_softcapping": 50.0},
    fixed={**_ALWAYS, "sliding_window_pattern": 2},
)
_THREE_IN_FOUR = Family(others={**_WINDOW, "sliding_window_pattern": 4}, fixed=_ALWAYS)
_SINKS = Family(fixed={"attention_sinks": True})
_GLM = Family(others={"head_dim": 128}, mlp=names.FUSED_GATE)
_PHI3 = Family(attention=names.FUSED, mlp=names.FUSED_GATE)
_UNGATED = Family(mlp=names.UNGATED)
_LIKE_MIXTRAL = Family(experts=names.MIXTRAL_EXPERTS)
_GPT2 = Family(
    derive=_four_times_as_wide, stack="transformer.h", attention=names.GPT2, mlp=names.GPT2_MLP
)
_FALCON = Family(
    derive=_four_times_as_wide, stack="transformer.h", attention=names.FALCON, mlp=names.NEOX_MLP
)
_GEMMA4 = Family(lacks="heads of 512, as in its global layers")
_DIFFUSION = Family(fixed={"is_causal": False})

FAMILIES = {
    # Configs within a multimodal model leave out whatever equals these defaults.
    "llama": Family((4096, 11008, 32, 32, None, 32000, 2048)),
    "mistral": _MISTRAL,
    "ministral": _MISTRAL,
    "ministral3": Family(
        (4096, 14336, 34, 32, 8, 131072, 262144), {"head_dim": 128}, fixed=_ALWAYS
    ),
    "mixtral": Family(
        (4096, 14336, 32, 32, 8, 32000, 131072),
        {"num_experts": 8, "num_experts_per_tok": 2},
        fixed=_ALWAYS,
        experts=names.MIXTRAL_EXPERTS,
    ),
    "qwen2": Family((4096, 22016, 32, 32, 32, 151936, 32768), _QWEN, "from_limit"),
    "qwen2_vl": _QWEN2_VL,
    "qwen2_5_vl": _QWEN2_VL,
    "qwen2_moe": Family(
        (2048, 5632, 24, 16, 16, 151936, 32768),
        {**_QWEN, **_QWEN2_EXPERTS, "shared_expert_intermediate_size": 5632},
        "even_below_limit",
        experts=replace(names.EXPERTS, shared_gate=True),
    ),
    "qwen3": Family(
        (4096, 22016, 32, 32, 32, 151936, 32768), {**_QWEN, "head_dim": 128}, "from_limit"
    ),
    "qwen3_moe": Family((2048, 6144, 24, 32, 4, 151936, 32768), {**_QWEN, **_QWEN3_EXPERTS}),
    "qwen3_vl": Family((4096, 22016, 32, 32, 32, 151936, 128000), {"head_dim": 128}),
    "qwen3_vl_moe": Family((2048, 5632, 24, 16, 16, 151936, 128000), _QWEN2_EXPERTS),
    "phi3": replace(_PHI3, sizes=(3072, 8192, 32, 32, None, 32064, 4096), fixed=_ALWAYS),
    "gemma": Family((3072, 24576, 28, 16, 16, 256000, 8192), _GEMMA),
    "gemma2": _GEMMA2,
    "gemma3": Family(
        (2304, 9216, 26, 8, 4, 262208, 131072),
        {**_GEMMA, **_WINDOW, "query_pre_attn_scalar": 256, "sliding_window_pattern": 6},
        fixed=_ALWAYS,
    ),
    "cohere": Family((8192, 22528, 40, 64, None, 256000, 8192), {"tie_word_embeddings": True}),
    "cohere2": Family(
        (8192, 22528, 40, 64, None, 256000, 8192),
        {**_THREE_IN_FOUR.others, "tie_word_embeddings": True},
        fixed=_ALWAYS,
    ),
    # Their attention does more than their keys say.
    "gpt_oss": Family(
        (2880, 2880, 36, 64, 8, 201088, 131072),
        {"head_dim": 64, "sliding_window": 128, "num_experts": 128, "num_experts_per_tok": 4},
        fixed={**_SINKS.fixed, **_ALWAYS, "sliding_window_pattern": 2, "mlp_bias": True},
        experts=replace(names.EXPERTS, router="router"),
    ),
    "flint": _SINKS,
    "granite_swa": _SINKS,
    "granitemoe_swa": _SINKS,
    "mimo_v2_flash": _SINKS,
    "vaultgemma": _GEMMA2,
    "exaone4": _THREE_IN_FOUR,
    "olmo3": _THREE_IN_FOUR,
    "bloom": replace(_FALCON, fixed={"alibi": True}),
    "baichuan": Family(derive=_alibi_unless_7b, attention=names.BAICHUAN),
    "mpt": Family(
        others={"alibi": True},
        derive=_four_times_as_wide,
        stack="transformer.blocks",
        attention=names.MPT,
        mlp=names.MPT_MLP,
    ),
    "dots1": Family(others={**_WINDOW, "max_window_layers": 62}, window_layers="from_limit"),
    "gemma4": _GEMMA4,
    "gemma4_unified": _GEMMA4,
    "mllama_text_model": Family(lacks="cross-attention"),
    "unlimited_ocr": Family(lacks="a window that never drops the prompt"),
    "diffllama": Family(lacks="differential attention"),
    "doge": Family(lacks="attention with a learned mask"),
    "brumby": Family(lacks="power retention"),
    "bitnet": Family(lacks="ternary weights"),
    "diffusion_gemma": _DIFFUSION,
    "dream": _DIFFUSION,
    "llada": _DIFFUSION,
    "llada2_moe": _DIFFUSION,
    "sdar": _DIFFUSION,
    "sdar_moe": _DIFFUSION,
    # Their modules have other names.
    "apertus": _UNGATED,
    "arcee": _UNGATED,
    "jais2": _UNGATED,
    "nemotron": _UNGATED,
    "glm": _GLM,
    "glm4": _GLM,
    "glm4v": Family(mlp=names.FUSED_GATE),
    "phi3_v": _PHI3,
    "phi4mm": _PHI3,
    "phi4_multimodal": _PHI3,
    "phimoe": _LIKE_MIXTRAL,
    "minimax_m2": _LIKE_MIXTRAL,
    "starcoder2": Family(fixed=_ALWAYS, mlp=names.GPT2_MLP),
    "phi": Family(attention=names.PHI, mlp=names.PHI_MLP),
    "internlm2": Family(attention=names.INTERNLM, mlp=names.INTERNLM_MLP),
    "exaone": Family(stack="transformer.h", attention=names.EXAONE, mlp=names.EXAONE_MLP),
    "chatglm": Family(
        stack="transformer.encoder.layers", attention=names.CHATGLM, mlp=names.CHATGLM_MLP
    ),
    "gpt_neox": Family(stack="gpt_neox.layers", attention=names.NEOX, mlp=names.NEOX_MLP),
    "persimmon": Family(others=_UNGROUPED, attention=names.PERSIMMON, mlp=names.NEOX_MLP),
    "falcon": replace(_FALCON, others={"multi_query": True}, scales_alibi=True),
    "refinedweb": replace(_FALCON, fixed={"new_decoder_architecture": True}, scales_alibi=True),
    "refinedwebmodel": replace(_FALCON, scales_alibi=True),
    "qwen": replace(_GPT2, derive=_half_as_wide, mlp=names.QWEN_MLP),
    "bailing_moe": Family(attention=names.BAILING),
    "dbrx": Family(stack="transformer.blocks", attention=names.DBRX, experts=names.DBRX_EXPERTS),
    "gpt2": replace(_GPT2, transposed=True),
    "gpt_bigcode": replace(_GPT2, others={"multi_query": True}, attention=names.BIGCODE),
    "gptj": replace(_GPT2, attention=names.GPTJ, mlp=names.GPTJ_MLP),
    "opt": Family(
        others=_UNGROUPED, stack="model.decoder.layers", attention=names.OPT, mlp=names.OPT_MLP
    ),
}

# The language model inside a wrapper whose `text_config` does not name its own type.
WRAPPED = {"llava": "llama", "mistral3": "mistral", "paligemma": "gemma"}

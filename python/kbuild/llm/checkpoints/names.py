"""What checkpoints call the products of a decoder layer."""

from typing import Self

from msgspec import Struct
from msgspec.structs import replace


class AttentionNames(Struct, frozen=True):
    block: str
    inputs: tuple[str, ...]  # Q, K and V, or the one product for all three
    output: str
    interleaved: bool = False  # each KV head's rows follow those of its query heads


class MlpNames(Struct, frozen=True):
    block: str
    inputs: tuple[str, ...]
    output: str
    halves: int = 1  # 2: one product holds both the gate and the up projection

    def within(self, block: str) -> Self:
        return replace(self, block=block)


class ExpertNames(Struct, frozen=True):
    block: str
    gate_up_down: tuple[str, str, str]  # of one expert
    router: str = "gate"
    shared_gate: bool = False


_QKV = ("q_proj", "k_proj", "v_proj")
SEPARATE = AttentionNames("self_attn", _QKV, "o_proj")
FUSED = AttentionNames("self_attn", ("qkv_proj",), "o_proj")
BAICHUAN = AttentionNames("self_attn", ("W_pack",), "o_proj")
PHI = AttentionNames("self_attn", _QKV, "dense")
OPT = AttentionNames("self_attn", _QKV, "out_proj")
GPT2 = AttentionNames("attn", ("c_attn",), "c_proj")
BIGCODE = replace(GPT2, interleaved=True)
GPTJ = AttentionNames("attn", _QKV, "out_proj")
EXAONE = AttentionNames("attn.attention", _QKV, "out_proj")
CHATGLM = AttentionNames("self_attention", ("query_key_value",), "dense")
BAILING = replace(CHATGLM, block="attention")
MPT = AttentionNames("attn", ("Wqkv",), "out_proj")
DBRX = replace(MPT, block="norm_attn_norm.attn")
FALCON = replace(CHATGLM, interleaved=True)
NEOX = replace(FALCON, block="attention")
PERSIMMON = replace(FALCON, block="self_attn")
INTERNLM = AttentionNames("attention", ("wqkv",), "wo", interleaved=True)

GATED = MlpNames("mlp", ("gate_proj", "up_proj"), "down_proj")
FUSED_GATE = MlpNames("mlp", ("gate_up_proj",), "down_proj", halves=2)
UNGATED = MlpNames("mlp", ("up_proj",), "down_proj")
GPT2_MLP = MlpNames("mlp", ("c_fc",), "c_proj")
GPTJ_MLP = MlpNames("mlp", ("fc_in",), "fc_out")
PHI_MLP = MlpNames("mlp", ("fc1",), "fc2")
OPT_MLP = PHI_MLP.within("")
EXAONE_MLP = MlpNames("mlp", ("c_fc_0", "c_fc_1"), "c_proj")
NEOX_MLP = MlpNames("mlp", ("dense_h_to_4h",), "dense_4h_to_h")
CHATGLM_MLP = replace(NEOX_MLP, halves=2)
MPT_MLP = UNGATED.within("ffn")
QWEN_MLP = MlpNames("mlp", ("w2", "w1"), "c_proj")
GRANITE_MLP = MlpNames("shared_mlp", ("input_linear",), "output_linear", halves=2)
INTERNLM_MLP = MlpNames("feed_forward", ("w1", "w3"), "w2")

EXPERTS = ExpertNames("mlp", ("gate_proj", "up_proj", "down_proj"))
DBRX_EXPERTS = ExpertNames("ffn", ("w1", "v1", "w2"), router="router.layer")
MIXTRAL_EXPERTS = ExpertNames("block_sparse_moe", ("w1", "w3", "w2"))

# Those that a header alone identifies. `query_key_value` does not tell the order of its rows,
# nor `dense_h_to_4h` whether it holds a gate.
ATTENTIONS = (SEPARATE, FUSED, BAICHUAN, PHI, OPT, GPTJ, EXAONE, INTERNLM)
MLPS = (
    *(GATED, FUSED_GATE, UNGATED, GPT2_MLP, GPTJ_MLP, PHI_MLP, EXAONE_MLP, INTERNLM_MLP),
    *(GATED.within("feed_forward"), GRANITE_MLP),
)
EXPERT_BLOCKS = (EXPERTS, MIXTRAL_EXPERTS, replace(EXPERTS, block="feed_forward", router="router"))
ROUTERS = ("gate", "gate.wg", "router", "router.gate", "router.layer")
SHARED_EXPERTS = ("shared_expert", "shared_experts", "shared_mlp")


def products(names: AttentionNames | MlpNames) -> list[str]:
    """Their names within a layer, with the output's last."""
    return [f"{names.block}.{name}".lstrip(".") for name in (*names.inputs, names.output)]

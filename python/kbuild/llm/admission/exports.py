"""The exports that repack a weight, and the state that each kind of call needs."""

from kbuild.llm.admission.report import State
from kbuild.llm.formats import Format

GPTQ_REPACK = "ferrum_vllm_gptq_marlin_repack"
BLOCK_FP8_REPACK = "ferrum_block_fp8_group128_repack"
CLASSIC_PRODUCT = "marlin_cuda"

_LOCKS = State("workspace", "int32")
_SCRATCH = State("c_tmp", "f32")


def repack_export(format: Format, k: int, n: int) -> str:
    """Other layouts are first rearranged into GPTQ's on the host."""
    whole_blocks = (format.columns, format.group) == (128, 128) and n % 128 == 0 and k % 128 == 0
    return BLOCK_FP8_REPACK if whole_blocks else GPTQ_REPACK


def attention_state(activation: str, kv_dtype: str) -> tuple[State, ...]:
    scales = (State("k_scale", "f32"), State("v_scale", "f32")) if kv_dtype == "fp8" else ()
    return (
        State("key_cache", kv_dtype, "paged"),
        State("value_cache", kv_dtype, "paged"),
        *scales,
        State("block_tables", "int32"),
        State("seq_lens", "int32"),
        State("exp_sums", "f32"),
        State("max_logits", "f32"),
        State("tmp_out", activation),
    )


def linear_state(exports: tuple[str, ...], activation: str, act_order: bool) -> tuple[State, ...]:
    if CLASSIC_PRODUCT in exports:
        return (_LOCKS,)
    order = (
        State("group_index", "int32"),
        State("permutation", "int32"),
        State("a_tmp", activation),
    )
    return (_LOCKS, _SCRATCH, *(order if act_order else ()))


def experts_state() -> tuple[State, ...]:
    return (
        State("sorted_token_ids", "int32"),
        State("expert_ids", "int32"),
        State("num_tokens_past_padded", "int32"),
        State("topk_weights", "f32"),
        _LOCKS,
        _SCRATCH,
    )

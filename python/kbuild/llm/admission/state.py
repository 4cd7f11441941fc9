"""The buffers that each kind of call needs."""

from collections.abc import Collection

from kbuild.llm.admission.report import State

_LOCKS = State("workspace", "int32")
_SCRATCH = State("c_tmp", "f32")
_PER_HEAD = {"sinks": State("sinks", "f32"), "alibi": State("alibi_slopes", "f32")}


def attention_state(
    activation: str, kv_dtype: str, features: Collection[str], *, scratch: bool
) -> tuple[State, ...]:
    partitions = (
        State("exp_sums", "f32"),
        State("max_logits", "f32"),
        State("tmp_out", activation),
    )
    scales = (State("k_scale", "f32"), State("v_scale", "f32")) if kv_dtype == "fp8" else ()
    return (
        State("key_cache", kv_dtype, "paged"),
        State("value_cache", kv_dtype, "paged"),
        *scales,
        *(state for feature, state in _PER_HEAD.items() if feature in features),
        State("block_tables", "int32"),
        State("seq_lens", "int32"),
        *((State("scratch", "f32"),) if scratch else partitions),
    )


def linear_state(activation: str, *, scratch: bool, act_order: bool) -> tuple[State, ...]:
    order = (
        State("group_index", "int32"),
        State("permutation", "int32"),
        State("a_tmp", activation),
    )
    return (_LOCKS, *[_SCRATCH] * scratch, *(order if act_order else ()))


def experts_state(*, weighted: bool) -> tuple[State, ...]:
    return (
        State("sorted_token_ids", "int32"),
        State("expert_ids", "int32"),
        State("num_tokens_past_padded", "int32"),
        *[State("topk_weights", "f32")] * weighted,
        _LOCKS,
        _SCRATCH,
    )

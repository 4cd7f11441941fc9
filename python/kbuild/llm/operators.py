"""The built-in operations as torch operators. A Weight or a Routing is passed field by field."""

import re
from collections.abc import Callable, Collection
from dataclasses import fields

from kbuild.calls.operators import Operator
from kbuild.llm.packing.routing import Routing
from kbuild.llm.packing.weight import Weight

# In the order of `flattened()`.
_WEIGHT = (
    "str format, int group_size, Tensor values, Tensor scales, Tensor? zeros, Tensor? bias, "
    "Tensor? g_idx, Tensor? perm, Tensor? global_scale, str dtype"
)
_ROUTING = (
    "Tensor sorted_token_ids, Tensor expert_ids, Tensor padded_count, int block_size, int top_k"
)
_RECORDS = {_WEIGHT: ("weight", Weight), _ROUTING: ("routing", Routing)}

_OUT = "Tensor(a!) out"
_PRODUCT = f"{_OUT}, Tensor(b!) workspace"
_REDUCTION = "bool atomic_add=False, bool fp32_reduce=True"
# An operator's arguments that have no default come first, so `scratch` has none.
_SEQUENCES = f"Tensor seq_lens, {_OUT}, Tensor(b!)? scratch"
_SOFTMAX = (
    "SymInt max_seq_len, float? scale=None, Tensor? k_scale=None, Tensor? v_scale=None, "
    "int? version=None"
)
_FEATURES = "int? window=None, float? softcap=None, Tensor? sinks=None, Tensor? alibi_slopes=None"

_EXPERTS = {
    "experts": f"Tensor a, {_WEIGHT}, {_ROUTING}, {_PRODUCT}, Tensor(c!) scratch, "
    f"Tensor? topk_weights=None, {_REDUCTION}",
}
_ATTENTION = {
    "attention": "Tensor query, Tensor key_cache, Tensor value_cache, Tensor block_tables, "
    f"{_SEQUENCES}, {_SOFTMAX}, {_FEATURES}",
    "attention_addressed": "Tensor query, Tensor block_addresses, "
    f"{_SEQUENCES}, int kv_heads, {_SOFTMAX}",
}
_BY_UNIT = {
    "marlin": {
        "classic_linear": f"Tensor a, {_WEIGHT}, {_PRODUCT}, int first_column=0",
        "grouped_linear": f"Tensor a, {_WEIGHT}, {_PRODUCT}, Tensor row_offsets, "
        "Tensor row_counts, SymInt max_rows=64, Tensor? active_experts=None, int first_column=0",
    },
    "vllm_marlin": {
        "linear": f"Tensor a, {_WEIGHT}, {_PRODUCT}, Tensor(c!) scratch, {_REDUCTION}",
        "repack_gptq": f"Tensor qweight, {_OUT}, int bits=4, Tensor? perm=None",
        "repack_block_fp8": f"Tensor weight, {_OUT}",
        "repack_block_fp8_scales": f"Tensor scales, {_OUT}",
    },
    "vllm_moe_marlin": _EXPERTS,
    "vllm_moe_marlin_ext": _EXPERTS,
    "vllm_paged_attention_v2": _ATTENTION,
    "vllm_paged_attention_ext": _ATTENTION,
    "vllm_attention": {"attention": _ATTENTION["attention"]},
}


def built_in_operators(kernels: object, loaded: Collection[str]) -> list[Operator]:
    """For the methods of `kernels` that can run. `loaded` has its units' operators."""
    schemas = {
        name: arguments
        for unit, operations in _BY_UNIT.items()
        for name, arguments in operations.items()
        if f"ferrum.cuda.{unit}" in loaded
    }
    return [
        Operator(name, arguments, _regrouping(getattr(kernels, name), arguments))
        for name, arguments in schemas.items()
    ]


def _regrouping(method: Callable[..., object], arguments: str) -> Callable[..., object]:
    names = re.findall(r" (\w+)(?:[=,]|$)", arguments)
    records = [
        (name, record, [field.name for field in fields(record)])
        for spelling, (name, record) in _RECORDS.items()
        if spelling in arguments
    ]

    def call(*values: object) -> object:
        named = dict(zip(names, values, strict=False))  # torch leaves out the last defaults
        for name, record, parts in records:
            named[name] = record(*map(named.pop, parts))
        return method(**named)

    return call

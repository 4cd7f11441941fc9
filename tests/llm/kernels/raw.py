"""A problem's arguments as each C export takes them, in the order of the public headers."""

import ctypes
import struct
from collections import defaultdict

TYPES = {"float16": 1, "bfloat16": 2, "u4": 4, "u4b8": 5, "u8b128": 6, "nvfp4": 7, "fp8": 8}
HAS_BIAS, HAS_ACT_ORDER, IS_K_FULL, HAS_ZERO_POINTS, USE_FP32_REDUCE = 1, 2, 4, 8, 32
MARLIN_LAUNCH = struct.Struct("<2I14Q14i2I")

CLASSIC = "A B C s m n k workspace group dev stream thread_k thread_n sms max_par n_full"
GROUPED = """A B C s m n k workspace row_offsets row_counts active experts b_stride s_stride locks
    group dev stream thread_k thread_n sms n_full"""
MARLIN_FIELDS = """version size A B C scratch bias a_scales s global_scale zeros g_idx perm a_tmp
    workspace stream m n k lda a_type b_type a_type s_type groups group dev thread_k thread_n sms
    flags reserved"""
MARLIN_F16_U4B8 = """A B C scratch a_scales s g_idx perm a_tmp m n k lda workspace act_order k_full
    groups group dev stream thread_k thread_n sms atomic_add fp32_reduce"""
ROUTING = "workspace sorted_ids expert_ids padded router block top_k weighted is_ep m n k group"
EXPERTS = f"A B C scratch s zeros {ROUTING} has_zeros dev stream atomic_add fp32_reduce"
MXFP4_EXPERTS = f"A B C scratch bias s {ROUTING} dev stream atomic_add fp32_reduce"
EXTENDED_EXPERTS = """half b_type scale_kind group A B C s global_scale zeros bias sorted_ids
    expert_ids padded router block workspace scratch m n k top_k experts slots locks floats
    atomic_add fp32_reduce dev stream"""


def experts_export(activation, weight):
    """The export for these types, the order of its arguments, and those that state the types."""
    if weight == "mxfp4":
        return f"ferrum_vllm_marlin_moe_mxfp4_{activation}", MXFP4_EXPERTS, {}
    if activation == "f16" and weight in ("u4", "u4b8", "fp8"):
        name = "fp8_f16" if weight == "fp8" else "f16"
        return f"ferrum_vllm_marlin_moe_{name}", EXPERTS, {"has_zeros": int(weight == "u4")}
    half = int(activation == "bf16")
    types = {"half": half, "b_type": TYPES[weight], "scale_kind": 2 if weight == "nvfp4" else half}
    ample = {"experts": 1, "slots": 2**30, "locks": 2**40, "floats": 2**40}
    return "ferrum_vllm_marlin_moe_ext", EXTENDED_EXPERTS, types | ample


def attention_order(version, addressed):
    partitions = "exp_sums max_logits tmp_out" if version == 2 else ""
    caches = "" if addressed else "keys values"
    return f"""out {partitions} query {caches} kv_heads scale table seq_lens seqs heads width
        q_stride block_stride head_stride max_seq_len stream"""


def prepare(kernels, export, order, values, varying):
    """The call, as a function of one of its arguments."""
    function, names = kernels.function(export), order.split()
    arguments = [getattr(values[name], "pointer", values[name] or 0) for name in names]
    index, launch = names.index(varying), ctypes.create_string_buffer(MARLIN_LAUNCH.size)

    def call_with(value):
        arguments[index] = value
        if order is MARLIN_FIELDS:
            MARLIN_LAUNCH.pack_into(launch, 0, *arguments)
            function(ctypes.addressof(launch))
        else:
            function(*arguments)

    return call_with


def call(kernels, export, order, values):
    prepare(kernels, export, order, values, "stream")(0)


def product_values(problem):
    """What is not named is zero, or null."""
    weight, (m, k), n = problem["weight"], problem["a"].shape, problem["out"].shape[1]
    return defaultdict(
        int,
        {"A": problem["a"], "B": weight.values, "C": problem["out"], "s": weight.scales}
        | {"m": m, "n": n, "k": k, "lda": k, "group": weight.group_size}
        | {"groups": weight.scales.shape[-2], "zeros": weight.zeros, "bias": weight.bias}
        | {"workspace": problem["workspace"], "scratch": problem.arguments.get("scratch")}
        | {"thread_k": -1, "thread_n": -1, "sms": -1, "n_full": -1, "max_par": 16}
        | {"atomic_add": False, "fp32_reduce": True},
    )


def grouped_values(problem):
    values, experts = product_values(problem), problem["row_counts"].shape[0]
    return values | {
        "m": problem["max_rows"],
        "row_offsets": problem["row_offsets"],
        "row_counts": problem["row_counts"],
        "experts": experts,
        "b_stride": values["n"] * values["k"] // 32,
        "s_stride": values["groups"] * values["n"] // 8,
        "locks": problem["workspace"].shape[0] // experts,
    }


def linear_values(problem, device):
    weight, a = problem["weight"], problem["a"]
    act_order, k_full = weight.perm is not None, weight.group_size != 0
    flags = HAS_BIAS * (weight.bias is not None) + HAS_ZERO_POINTS * (weight.zeros is not None)
    return product_values(problem) | {
        "version": 1,
        "size": MARLIN_LAUNCH.size,
        "a_type": TYPES[a.dtype.name],
        "b_type": TYPES[weight.format],
        "s_type": TYPES["fp8" if weight.format == "nvfp4" else a.dtype.name],
        "global_scale": weight.global_scale,
        "g_idx": weight.g_idx,
        "perm": weight.perm,
        "a_tmp": device.empty(a.shape, a.dtype) if act_order else None,
        "act_order": act_order,
        "k_full": k_full,
        "flags": flags + HAS_ACT_ORDER * act_order + IS_K_FULL * k_full + USE_FP32_REDUCE,
    }


def experts_values(problem):
    routing = problem["routing"]
    return product_values(problem) | {
        "sorted_ids": routing.sorted_token_ids,
        "expert_ids": routing.expert_ids,
        "padded": routing.padded_count,
        "router": problem["topk_weights"],
        "block": routing.block_size,
        "top_k": routing.top_k,
        "weighted": int(problem["topk_weights"] is not None),
        "is_ep": 1,
        "global_scale": problem["weight"].global_scale,
        "has_zeros": int(problem["weight"].zeros is not None),
    }


def attention_values(problem, device, kv_heads):
    seqs, heads, head_size = problem["query"].shape
    table = problem.arguments.get("block_addresses") or problem["block_tables"]
    partitions = seqs, heads, -(-problem["max_seq_len"] // 512)
    return problem.arguments | {
        "exp_sums": device.empty(partitions, "float32"),
        "max_logits": device.empty(partitions, "float32"),
        "tmp_out": device.empty((*partitions, head_size), "float16"),
        "keys": problem.arguments.get("key_cache"),
        "values": problem.arguments.get("value_cache"),
        "kv_heads": kv_heads,
        "scale": head_size**-0.5,
        "table": table,
        "seqs": seqs,
        "heads": heads,
        "width": table.shape[1],
        "q_stride": heads * head_size,
        "block_stride": kv_heads * head_size * 16,
        "head_stride": head_size * 16,
        "stream": 0,
    }

"""The promised C interface: each export's parameters in order, with values that it accepts."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_float, c_int, c_int64, c_uint32, c_void_p
from dataclasses import dataclass


class Address(int):
    """A pointer's value. No memory is behind it: the stand-in only counts these launches."""


class Wide(int):
    """An int64_t."""


NULL, DEVICE, MISALIGNED = Address(0), Address(1 << 40), Address((1 << 40) + 8)
C_TYPES = {Address: c_void_p, int: c_int, Wide: c_int64, bool: c_bool, float: c_float}

F16, BF16, S8, U4, U4B8, U8B128, FE2M1F, FE4M3FN = range(1, 9)
BIAS, ACT_ORDER, K_FULL, ZERO_POINTS, ATOMIC_ADD, FP32_REDUCE, FLOAT_ZEROS = (
    1 << bit for bit in range(7)
)
PARTITIONED, ADDRESSED = 1, 2


@dataclass(frozen=True)
class Export:
    unit: str
    name: str
    arguments: dict
    returns_status: bool = True
    takes_struct: bool = False  # whose fields are the arguments


def pointers(names, value=DEVICE):
    return dict.fromkeys(names.split(), value)


SHAPE = {"prob_m": 16, "prob_n": 256, "prob_k": 256}
WHERE = {"dev": 0, "stream": NULL}
TILE = {"thread_k": -1, "thread_n": -1, "sms": -1}
TILE_INIT = {"thread_k_init": -1, "thread_n_init": -1, "sms": -1}
CLASSIC_START = pointers("A B C s") | SHAPE | pointers("workspace")
CLASSIC_END = {"groupsize": 128} | WHERE | TILE

CLASSIC = Export(
    "marlin", "marlin_cuda", CLASSIC_START | CLASSIC_END | {"max_par": 16, "prob_n_full": -1}
)
GROUPED = Export(
    "marlin",
    "marlin_cuda_moe",
    CLASSIC_START
    | pointers("A_row_offsets tokens_per_expert active_expert_ids")
    | {"expert_count": 3, "b_int4_per_expert": 2048, "s_int4_per_expert": 64}
    | {"locks_i32_per_expert": 32}
    | CLASSIC_END
    | {"prob_n_full": -1},
)
LINEAR = Export(
    "vllm_marlin",
    "ferrum_marlin_mm",
    {"abi_version": 1, "struct_size": 184}
    | pointers("a b c c_tmp")
    | {"b_bias": NULL, "a_scales": NULL, "b_scales": DEVICE}
    | pointers("global_scale zero_points group_index permutation a_tmp", NULL)
    | {"workspace": DEVICE, "stream": NULL}
    | SHAPE
    | {"lda": 256, "a_type": F16, "b_type": U4B8, "c_type": F16, "scale_type": F16}
    | {"num_groups": 2, "group_size": 128, "device": 0}
    | TILE_INIT
    | {"flags": FP32_REDUCE, "reserved": 0},
    returns_status=False,
    takes_struct=True,
)
FIXED_LINEAR = Export(
    "vllm_marlin",
    "ferrum_marlin_mm_f16_u4b8",
    pointers("A B C C_tmp")
    | {"a_s": NULL, "b_s": DEVICE}
    | pointers("g_idx perm a_tmp", NULL)
    | SHAPE
    | {"lda": 256, "workspace": DEVICE, "has_act_order": False, "is_k_full": True}
    | {"num_groups": 2, "group_size": 128}
    | WHERE
    | TILE_INIT
    | {"use_atomic_add": False, "use_fp32_reduce": True},
    returns_status=False,
)

SIZES = {"size_k": 256, "size_n": 256}
REPACK = Export(
    "vllm_marlin",
    "ferrum_vllm_gptq_marlin_repack",
    pointers("qweight_in perm_in qweight_out") | SIZES | {"num_bits": 4, "has_perm": 1} | WHERE,
)
FP8_REPACK, FP8_SCALES = (
    Export("vllm_marlin", name, pointers(tensors) | SIZES | {"stream": NULL})
    for name, tensors in [
        ("ferrum_block_fp8_group128_repack", "row_major marlin_packed"),
        ("ferrum_block_fp8_group128_scales", "inverse_scales_bf16 marlin_scales_f16"),
    ]
)


def experts(name, weights, groups):
    return Export(
        "vllm_moe_marlin",
        f"ferrum_vllm_marlin_moe_{name}",
        pointers("A B C C_tmp")
        | weights
        | pointers("workspace sorted_token_ids expert_ids num_tokens_past_padded topk_weights")
        | {"moe_block_size": 16, "top_k": 2, "mul_topk_weights": 1, "is_ep": 0}
        | SHAPE
        | groups
        | WHERE
        | {"use_atomic_add": 0, "use_fp32_reduce": 1},
    )


INT4_EXPERTS, FP8_EXPERTS = (
    experts(name, {"b_scales": DEVICE, "b_zeros": NULL}, {"group_size": 128, "has_zp": 0})
    for name in ("f16", "fp8_f16")
)
MXFP4_EXPERTS = experts("mxfp4_bf16", pointers("b_bias b_scales"), {"group_size": 32})
WIDER_EXPERTS = Export(
    "vllm_moe_marlin_ext",
    "ferrum_vllm_marlin_moe_ext",
    {"a_type": 1, "b_type": U4B8, "scale_type": 1, "group_size": 128}
    | pointers("A B C b_scales")
    | pointers("global_scales b_zeros b_bias", NULL)
    | pointers("sorted_token_ids expert_ids num_tokens_past_padded")
    | {"topk_weights": NULL, "moe_block_size": 16}
    | pointers("workspace C_tmp")
    | SHAPE
    | {"top_k": 2, "num_experts": 4, "num_slots": 96}
    | {"workspace_size": Wide(432), "C_tmp_size": Wide(96 * 256)}
    | {"use_atomic_add": False, "use_fp32_reduce": True}
    | WHERE,
)
EXPERTS = (INT4_EXPERTS, FP8_EXPERTS, MXFP4_EXPERTS, WIDER_EXPERTS)


def strides(head_size):
    return {
        "q_stride": 8 * head_size,
        "kv_block_stride": 2 * 16 * head_size,
        "kv_head_stride": 16 * head_size,
    }


def attention(version, head_size, addressed):
    name = f"vllm_paged_attention_v{version}_f16_h{head_size}_b16"
    return Export(
        "vllm_paged_attention_v2",
        f"ferrum_vnext_{name}_addressed" if addressed else f"ferrum_{name}",
        pointers("out exp_sums max_logits tmp_out query" if version == 2 else "out query")
        | pointers("" if addressed else "key_cache value_cache")
        | {"num_kv_heads": 2, "scale": 0.125}
        | pointers("block_addresses seq_lens" if addressed else "block_tables seq_lens")
        | {"num_seqs": 4, "num_heads": 8, "max_num_blocks_per_seq": 64}
        | strides(head_size)
        | {"max_seq_len": 1024, "stream": NULL},
        returns_status=False,
    )


ATTENTION = {
    (version, head_size, addressed): attention(version, head_size, addressed)
    for addressed in (False, True)
    for version in (1, 2)
    for head_size in (128, 256)
}
WIDER_ATTENTION = Export(
    "vllm_paged_attention_ext",
    "ferrum_vllm_paged_attention_ext",
    {"abi_version": 1, "struct_size": 168}
    | pointers("out exp_sums max_logits tmp_out query key_cache value_cache block_tables")
    | {"block_addresses": NULL}
    | pointers("seq_lens k_scale v_scale")
    | {"stream": NULL, "query_type": BF16, "cache_type": FE4M3FN, "head_size": 128}
    | {"num_seqs": 4, "num_heads": 8, "num_kv_heads": 2, "max_num_blocks_per_seq": 64}
    | strides(128)
    | {"max_seq_len": 1024, "scale": 0.125, "flags": PARTITIONED, "reserved": 0},
    takes_struct=True,
)

PRODUCTS = (CLASSIC, GROUPED, LINEAR, FIXED_LINEAR, *EXPERTS)
COMPUTING = (*PRODUCTS, REPACK, FP8_REPACK, FP8_SCALES, *ATTENTION.values(), WIDER_ATTENTION)


class Descriptor(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("abi_version", c_uint32),
        ("operator_name", c_char_p),
        ("take_error", CFUNCTYPE(c_char_p)),
    )


class Units:
    """A bundle's libraries, called as C calls them."""

    def __init__(self, bundle):
        self.libraries = {path.stem[3:]: ctypes.CDLL(str(path)) for path in bundle.glob("lib*.so")}

    def take_error(self, unit):
        descriptor = self.libraries[unit][f"kbuild_{unit}_descriptor"]
        descriptor.restype = POINTER(Descriptor)
        error = descriptor().contents.take_error()
        return error and error.decode()

    def call(self, export, **changes):
        """The status (None from a void export) and the last error."""
        types = {name: C_TYPES[type(value)] for name, value in export.arguments.items()}
        values = [types[name](value) for name, value in (export.arguments | changes).items()]
        if export.takes_struct:
            struct = type("Launch", (ctypes.Structure,), {"_fields_": list(types.items())})
            values = [ctypes.byref(struct(*values))]
        return self.call_with(export, *values)

    def call_with(self, export, *values):
        function = self.libraries[export.unit][export.name]
        function.restype = c_int if export.returns_status else None
        return function(*values), self.take_error(export.unit)

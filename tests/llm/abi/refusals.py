"""Bad arguments, by name: what to change in a good call, the status, and words of the message."""

from dataclasses import dataclass

from tests.llm.abi import exports as abi
from tests.llm.abi.exports import DEVICE, MISALIGNED, NULL

BAD_EXPERT_ARGUMENT = 0x60001


@dataclass(frozen=True)
class Refusal:
    export: abi.Export
    name: str
    changes: dict
    status: int | None
    words: str

    def __str__(self):
        return f"{self.export.name}: {self.name}"


def refusals(exports, status, cases):
    return [
        Refusal(export, name, changes, status if export.returns_status else None, words)
        for export in exports
        for name, (changes, words) in cases.items()
    ]


SHAPES = {
    "negative M": ({"prob_m": -1}, "prob_m is -1"),
    "negative N": ({"prob_n": -256}, "prob_n is -256"),
    "negative K": ({"prob_k": -256}, "prob_k is -256"),
    "N of no tile": ({"prob_n": 96}, "fit no tile"),
    "K of no tile": ({"prob_k": 96}, "fit no tile"),
    "N and K both odd multiples of 64": ({"prob_n": 192, "prob_k": 192}, "fit no tile"),
    "M past its limit": ({"prob_m": 2**31 - 1}, "at most 1073741824"),
    "N past its limit": ({"prob_n": 2**21}, "at most 1048576"),
    "too many weights": ({"prob_n": 2**17, "prob_k": 2**16}, "prob_n * prob_k"),
}

CLASSIC_SHAPES = SHAPES | {
    "K of no whole groups": ({"prob_k": 4160}, "multiple of the group size"),
    "tile that does not divide N": ({"prob_n": 128, "thread_k": 64, "thread_n": 256}, "divide"),
    "no multiprocessors": ({"sms": 0}, "sms is 0"),
    "negative device": ({"dev": -1}, "the device is -1"),
    "full width below N": ({"prob_n_full": 128}, "prob_n_full is 128"),
    "full width of no tile": ({"prob_n_full": 288}, "multiple of 64"),
}
CLASSIC_KERNELS = {
    "group 0": ({"groupsize": 0}, "it must be -1 or 128"),
    "group 64": ({"groupsize": 64}, "it must be -1 or 128"),
    "group that upstream rounds to 128": ({"groupsize": 130}, "group size is 130"),
    "unknown tile": ({"thread_k": 64, "thread_n": 128}, "tile 64x128"),
    "tile of zeros": ({"thread_k": 0, "thread_n": 0}, "tile 0x0"),
}
SLABS = {
    "no slabs": ({"max_par": 0}, "max_par is 0"),
    "too few locks for narrow tiles": ({"prob_n": 192, "max_par": 2}, "holds 2 locks"),
}
GROUPED_TABLES = {
    "more than 64 rows": ({"prob_m": 80}, "16, 32, 48 or 64"),
    "rows of no block": ({"prob_m": 20}, "16, 32, 48 or 64"),
    "negative experts": ({"expert_count": -1}, "expert_count is -1"),
    "more experts than a grid has rows": ({"expert_count": 65536}, "at most 65535"),
    "weights that overlap": ({"b_int4_per_expert": 2047}, "at least 2048"),
    "scales that overlap": ({"s_int4_per_expert": 63}, "at least 64"),
    "stride of the slice": ({"prob_n_full": 512}, "at least 4096"),
    "too few locks": ({"locks_i32_per_expert": 1}, "at least 2"),
    "misaligned expert list": ({"active_expert_ids": MISALIGNED}, "active_expert_ids"),
}

LINEAR = SHAPES | {
    "N of 0": ({"prob_n": 0}, "prob_n is 0"),
    "lda below K": ({"lda": 248}, "at least 256"),
    "lda of no 16 bytes": ({"lda": 260}, "multiple of 8"),
    "rows too far apart": ({"prob_m": 2048, "lda": 2**24}, "32-bit"),
    "group 0": ({"group_size": 0}, "group size is 0"),
    "group that upstream rounds to 128": ({"group_size": 130}, "-1, 32, 64 or 128"),
    "K of no whole groups": ({"prob_k": 4160, "lda": 4160, "num_groups": 32}, "group size, 128"),
    "wrong count of groups": ({"num_groups": 4}, "make it 2"),
    "no multiprocessors": ({"sms": 0}, "sms is 0"),
    "unknown tile": ({"thread_k_init": 128, "thread_n_init": 64}, "tile 128x64"),
    "square tile, many rows": (
        {"thread_k_init": 128, "thread_n_init": 128, "prob_m": 17},
        "up to 16 rows",
    ),
    "wide tile, a short last part": (
        {"thread_k_init": 64, "thread_n_init": 256, "prob_m": 70},
        "last 6 rows",
    ),
}

ORDERED = abi.pointers("group_index permutation a_tmp") | {"flags": abi.ACT_ORDER | abi.K_FULL}
SHARD = ORDERED | {"flags": abi.ACT_ORDER, "group_size": 0}
WITH_ZEROS = {"b_type": abi.U4, "flags": abi.ZERO_POINTS, "zero_points": DEVICE}
NVFP4 = {"b_type": abi.FE2M1F, "scale_type": abi.FE4M3FN, "group_size": 16, "num_groups": 16}
LINEAR_STRUCT = {
    "unknown a_type": ({"a_type": 0}, "a_type is 0, an unknown type"),
    "unknown b_type": ({"b_type": 9}, "b_type is 9, an unknown type"),
    "unknown c_type": ({"c_type": -1}, "c_type is -1, an unknown type"),
    "unknown scale_type": ({"scale_type": 99}, "scale_type is 99, an unknown type"),
    "output of another type": ({"c_type": abi.BF16}, "c_type is bf16"),
    "scales of another type": ({"scale_type": abi.BF16}, "scale_type is bf16"),
    "u4 without the flag": (WITH_ZEROS | {"flags": 0}, "HAS_ZERO_POINTS"),
    "u4 without zero points": (WITH_ZEROS | {"zero_points": NULL}, "zero_points is null"),
    "the flag without u4": (WITH_ZEROS | {"b_type": abi.U4B8}, "HAS_ZERO_POINTS"),
    "zero points without u4": ({"zero_points": DEVICE}, "only for u4"),
    "a_scales without s8": ({"a_scales": DEVICE}, "only for s8"),
    "s8 without a_scales": ({"a_type": abi.S8}, "a_scales is null"),
    "global scale without NVFP4": ({"global_scale": DEVICE}, "only for nvfp4"),
    "NVFP4 without global scale": (NVFP4, "global_scale is null"),
    "NVFP4 in groups of 32": (NVFP4 | {"group_size": 32}, "it must be 16"),
    "NVFP4 in one group": (NVFP4 | {"group_size": 256, "num_groups": 1}, "it must be 16"),
    "FP8 in groups of 64": ({"b_type": abi.FE4M3FN, "group_size": 64}, "-1 or 128"),
    "bias flag without bias": ({"flags": abi.BIAS}, "b_bias is null"),
    "act-order, one group": (ORDERED | {"group_size": -1, "num_groups": 1}, "more than one"),
    "act-order, a group of K": (ORDERED | {"group_size": 256, "num_groups": 1}, "more than one"),
    "act-order, full K, group 0": (ORDERED | {"group_size": 0}, "group size is 0"),
    "act-order, partial K, a group size": (SHARD | {"group_size": 128}, "it must be 0"),
    "act-order, partial K, no groups": (SHARD | {"num_groups": 0}, "num_groups is 0"),
    "act-order without g_idx": (SHARD | {"group_index": NULL}, "group_index is null"),
    "act-order without perm": (ORDERED | {"permutation": NULL}, "permutation is null"),
    "act-order without a_tmp": (ORDERED | {"a_tmp": NULL}, "a_tmp is null"),
    "act-order, too many rows": (ORDERED | {"prob_m": 2**26}, "32-bit"),
    "s8": ({"a_type": abi.S8, "a_scales": DEVICE}, "variant s8_u4b8_g128 was not built"),
    "float zero points": (
        WITH_ZEROS | {"flags": abi.ZERO_POINTS | abi.FLOAT_ZEROS},
        "variant f16_u4_g128_float_zero_points was not built",
    ),
    "zero points on a shard": (
        SHARD | WITH_ZEROS | {"flags": abi.ACT_ORDER | abi.ZERO_POINTS},
        "variant f16_u4_act_order was not built",
    ),
}

EXPERTS = SHAPES | {
    "group 0": ({"group_size": 0}, "group size is 0"),
    "group 16": ({"group_size": 16}, "group size is 16"),
    "no experts for a token": ({"top_k": 0}, "top_k is 0"),
    "block of 0": ({"moe_block_size": 0}, "8, 16, 32, 48 or 64"),
    "block of 24": ({"moe_block_size": 24}, "8, 16, 32, 48 or 64"),
    "too large an expert": ({"prob_n": 2**16, "prob_k": 2**15}, "32-bit"),
    "too many pairs": ({"prob_m": 2**24, "top_k": 8}, "32-bit"),
}
ZEROS = {
    "zero points without has_zp": ({"b_zeros": DEVICE}, "b_zeros is only for"),
    "K of no whole groups": ({"prob_k": 4160}, "multiple of the group size"),
}
INT4_EXPERTS = ZEROS | {"has_zp without zero points": ({"has_zp": 1}, "b_zeros is null")}
FP8_EXPERTS = ZEROS | {
    "has_zp": ({"has_zp": 1, "b_zeros": DEVICE}, "no zero points"),
    "group 64": ({"group_size": 64}, "-1 or 128"),
}
MXFP4_EXPERTS = {
    "group 128": ({"group_size": 128}, "it must be 32"),
    "a group of K": ({"group_size": 256}, "it must be 32"),
}
NVFP4_EXPERTS = {"b_type": abi.FE2M1F, "scale_type": 2, "group_size": 16}
WIDER_EXPERTS = {
    "unknown a_type": ({"a_type": 2}, "a_type is 2"),
    "unknown b_type": ({"b_type": abi.S8}, "b_type is 3"),
    "scales of another type": ({"scale_type": 0}, "scale_type is 0"),
    "u4 without zero points": ({"b_type": abi.U4}, "b_zeros is null"),
    "zero points without u4": ({"b_zeros": DEVICE}, "b_zeros is only for"),
    "NVFP4 without global scales": (NVFP4_EXPERTS, "global_scales is null"),
    "global scales without NVFP4": ({"global_scales": DEVICE}, "only for NVFP4"),
    "NVFP4 in groups of 32": (NVFP4_EXPERTS | {"group_size": 32}, "it must be 16"),
    "misaligned bias": ({"b_bias": MISALIGNED}, "b_bias is not 16-byte aligned"),
    "misaligned router weights": ({"topk_weights": MISALIGNED}, "topk_weights is not"),
    "no experts": ({"num_experts": 0}, "num_experts is 0"),
    "32 GiB of weights": ({"num_experts": 2**20}, "the size of B"),
    "fewer slots than pairs": ({"num_slots": 31}, "at least 32"),
    "too few locks": ({"workspace_size": 431}, "at least 432"),
    "too little scratch": ({"C_tmp_size": 96 * 256 - 1}, "at least 24576"),
    "the other unit's types": ({"a_type": 0, "scale_type": 0}, "f16_u4b8_g128 was not built"),
}

ATTENTION = {
    "negative sequences": ({"num_seqs": -1}, "num_seqs is -1"),
    "more sequences than a grid has rows": ({"num_seqs": 65536}, "at most 65535"),
    "no heads": ({"num_heads": 0}, "num_heads is 0"),
    "no KV heads": ({"num_kv_heads": 0}, "num_kv_heads is 0"),
    "heads in no whole groups": ({"num_kv_heads": 3}, "multiple of num_kv_heads"),
    "no tokens": ({"max_seq_len": 0}, "max_seq_len is 0"),
    "longer than the table": ({"max_seq_len": 1025}, "max_num_blocks_per_seq"),
    "longest int": ({"max_seq_len": 2**31 - 1, "max_num_blocks_per_seq": 2**28}, "at most"),
    "scale not a number": ({"scale": float("nan")}, "not finite"),
    "q_stride of no 8 bytes": ({"q_stride": 4098}, "multiple of 4"),
    "queries that overlap": ({"q_stride": 128}, "q_stride is 128"),
    "block stride of no 16 bytes": ({"kv_block_stride": 8196}, "kv_block_stride is 8196"),
    "head stride of no 16 bytes": ({"kv_head_stride": 4100}, "kv_head_stride is 4100"),
    "negative block stride": ({"kv_block_stride": -8192}, "kv_block_stride is -8192"),
    "heads that overlap": ({"kv_head_stride": 16}, "kv_head_stride is 16"),
    "too large a table": ({"max_num_blocks_per_seq": 2**30}, "32-bit"),
    "queries too far apart": ({"q_stride": 2**30}, "32-bit"),
    "KV heads too far apart": ({"kv_head_stride": 2**30}, "32-bit"),
    "too large an output": ({"num_seqs": 65535, "num_heads": 512, "q_stride": 2**17}, "32-bit"),
}
WIDER_ATTENTION = {
    "unknown query type": ({"query_type": 0}, "query_type is 0, an unknown type"),
    "FP8 stride of 8 bytes": ({"kv_block_stride": 4104}, "multiple of 16"),
    "addressed without addresses": ({"flags": abi.ADDRESSED}, "block_addresses is null"),
    "scales without FP8": ({"cache_type": abi.BF16, "head_size": 64}, "only for an FP8 cache"),
}
WIDER_ATTENTION_KERNELS = {
    "head 100": ({"head_size": 100}, "variant bf16_kvfp8_h100 was not built"),
    "head 120 with FP8": ({"head_size": 120}, "variant bf16_kvfp8_h120 was not built"),
    "mixed halves": ({"cache_type": abi.F16}, "variant bf16_kvf16_h128 was not built"),
}


def bad_pointer_status(export):
    if export in abi.EXPERTS:
        return BAD_EXPERT_ARGUMENT
    return 4 if export in (abi.REPACK, abi.FP8_REPACK, abi.FP8_SCALES) else 1


def pointer_refusals(export):
    """Each pointer that a good call gives, null and then misaligned."""
    fixed_names = {"A": "a", "B": "b", "C": "c", "C_tmp": "c_tmp", "b_s": "b_scales"}
    cases = {}
    for name, value in export.arguments.items():
        if value is DEVICE and name != "active_expert_ids":
            said = fixed_names.get(name, name) if export is abi.FIXED_LINEAR else name
            cases[f"null {name}"] = ({name: NULL}, f": {said} is null")
            cases[f"misaligned {name}"] = ({name: MISALIGNED}, f": {said} is not 16-byte aligned")
    return refusals([export], bad_pointer_status(export), cases)


def sizes(name, *values):
    return {f"{name} {value}": ({name: value}, f"{name} is {value}") for value in values}


BLOCK_FP8 = (abi.FP8_REPACK, abi.FP8_SCALES)
TOO_LARGE = {"too many weights": ({"size_k": 2**17, "size_n": 2**16}, "at most 32768")}
REFUSALS = [
    *refusals([abi.CLASSIC, abi.GROUPED], 1, CLASSIC_SHAPES),
    *refusals([abi.CLASSIC, abi.GROUPED], 2, CLASSIC_KERNELS),
    *refusals([abi.CLASSIC], 1, SLABS),
    *refusals([abi.GROUPED], 1, GROUPED_TABLES),
    *refusals([abi.LINEAR, abi.FIXED_LINEAR], None, LINEAR),
    *refusals([abi.LINEAR], None, LINEAR_STRUCT),
    *refusals([abi.REPACK], 1, sizes("size_k", 24, 0, -16, 2**21)),
    *refusals([abi.REPACK], 2, sizes("size_n", 96, 0, -64) | TOO_LARGE),
    *refusals([abi.REPACK], 3, sizes("num_bits", 0, 2, 16)),
    *refusals(BLOCK_FP8, 1, sizes("size_k", 64, 0, -128)),
    *refusals(BLOCK_FP8, 2, sizes("size_n", 64, 0, -128) | TOO_LARGE),
    *refusals(abi.EXPERTS, BAD_EXPERT_ARGUMENT, EXPERTS),
    *refusals([abi.INT4_EXPERTS], BAD_EXPERT_ARGUMENT, INT4_EXPERTS),
    *refusals([abi.FP8_EXPERTS], BAD_EXPERT_ARGUMENT, FP8_EXPERTS),
    *refusals([abi.MXFP4_EXPERTS], BAD_EXPERT_ARGUMENT, MXFP4_EXPERTS),
    *refusals([abi.WIDER_EXPERTS], BAD_EXPERT_ARGUMENT, WIDER_EXPERTS),
    *refusals([*abi.ATTENTION.values(), abi.WIDER_ATTENTION], 1, ATTENTION),
    *refusals([abi.WIDER_ATTENTION], 1, WIDER_ATTENTION),
    *refusals([abi.WIDER_ATTENTION], 2, WIDER_ATTENTION_KERNELS),
    *(refusal for export in abi.COMPUTING for refusal in pointer_refusals(export)),
]

"""For `kbuild check`: inputs of ferrum_vllm_marlin_moe_ext, and what it must make of them."""

import ml_dtypes
import numpy as np

from kbuild import packing
from kbuild.llm.packing.layouts import permute_byte_scales
from kbuild.llm.packing.words import unpack_words, untile

U4, U4B8, U8B128, NVFP4, FP8 = range(4, 9)
TYPES = {"u4": U4, "u4b8": U4B8, "u8b128": U8B128, "nvfp4": NVFP4, "fp8": FP8}
DTYPES = {"f16": "float16", "bf16": "bfloat16"}
EXPONENT_BIASES = {"f16": 15, "bf16": 127}
EXPERTS, TOP_K = 3, 2
SHAPES = ((256, 256), (256, 192), (384, 128))  # K and N
MOST_LOCKS = 1024


def make(variants, absent, skip, prob_m, moe_block_size, rng):
    if not variants:
        skip("no variant was built")
    activation, format, group = (variants[0][each] for each in ("activation", "weight", "group"))
    (k, n), rows = SHAPES[rng.integers(len(SHAPES))], np.clip(prob_m, 1, 70)
    weight = packing.stack(
        _expert(rng, format, group, k, n, DTYPES[activation]) for _ in range(EXPERTS)
    )
    routing = packing.route(rng.integers(-1, EXPERTS, (rows, TOP_K)), EXPERTS, moe_block_size)
    by_format = {"b_zeros": weight.zeros, "global_scales": weight.global_scale}
    absent = absent - by_format.keys() | {name for name in by_format if by_format[name] is None}
    if format == "nvfp4" and "topk_weights" not in absent:
        absent.add("b_bias")
    return by_format | {
        "absent": absent,
        "a_type": activation,
        "b_type": TYPES[format],
        "scale_type": "u8" if format == "nvfp4" else activation,
        "group_size": group,
        "A": rng.normal(size=(rows, k)),
        "B": weight.values,
        "C": np.ones((rows, TOP_K, n)),
        "b_scales": weight.scales,
        "sorted_token_ids": routing.sorted_token_ids,
        "expert_ids": routing.expert_ids,
        "num_tokens_past_padded": routing.padded_count,
        "topk_weights": rng.uniform(0.1, 1, (rows, TOP_K)),
        "workspace": np.zeros(MOST_LOCKS),
        "C_tmp_size": 2 * n * len(routing.sorted_token_ids),
    }


def _expert(rng, format, group, k, n, dtype):
    if format == "nvfp4":
        scales = rng.integers(0x58, 0x7F, (n, k // 16), np.uint8)  # 16 to 448
        pairs = rng.integers(256, size=(n, k // 2), dtype=np.uint8)
        return packing.nvfp4(pairs, scales, rng.uniform(1, 2, 1) / 8192, dtype=dtype)
    scales = rng.uniform(1, 2, (max(k // group, 1), n)) / k**0.5
    if format == "fp8":
        values = rng.normal(size=(n, k)).astype(ml_dtypes.float8_e4m3fn)
        pack = packing.fp8 if group == -1 else packing.block_fp8
        return pack(values, scales.T, dtype=dtype)
    bits = 8 if format == "u8b128" else 4
    zeros = rng.integers(16, size=scales.shape) if format == "u4" else None
    values = rng.integers(2**bits, size=(k, n))
    return packing.integers(values, 4 * scales / 2**bits, bits=bits, zeros=zeros, dtype=dtype)


def product(A, C, b_bias, topk_weights, sorted_token_ids, expert_ids, workspace, **others):
    rows, top_k, n = C.shape
    expert_of_slot = expert_ids.repeat(others["moe_block_size"])
    for expert in range(others["num_experts"]):
        pairs = sorted_token_ids[(expert_of_slot == expert) & (sorted_token_ids < rows * top_k)]
        tokens, slots = np.divmod(pairs, top_k)
        result = A[tokens] @ _dense(expert, **others)
        if b_bias is not None:
            result += _unpermuted(b_bias[expert].reshape(1, n), packing.permute_scales)
        if topk_weights is not None:
            result *= topk_weights[tokens, slots, None]
        C[tokens, slots] = result
    return {"C": C, "workspace": np.zeros_like(workspace)}


def _dense(expert, B, b_scales, b_zeros, global_scales, a_type, b_type, prob_k, **_):
    """[K, N]. Scales carry the factors that docs/c-interface.md gives."""
    bits = 8 if b_type in (U8B128, FP8) else 4
    codes = unpack_words(untile(B[expert], bits).T, bits).T
    if b_type == NVFP4:
        values = codes.view(ml_dtypes.float4_e2m1fn).astype(float)
        halves = _unpermuted(b_scales[expert], permute_byte_scales).astype(np.uint16) << 7
        overall = global_scales[expert] * 2.0 ** (1 - EXPONENT_BIASES[a_type])
        return values * halves.view(np.float16).repeat(16, axis=0) * overall
    scales = _unpermuted(b_scales[expert], packing.permute_scales)
    group = prob_k // len(scales)
    if b_type == FP8:
        values = codes.view(ml_dtypes.float8_e4m3fn).astype(float)
        values *= 2.0 ** (7 - EXPONENT_BIASES[a_type])
    elif b_type == U4:
        nibbles = unpack_words(b_zeros[expert], 4).reshape(-1, 8, 2, 4)
        zeros = nibbles.transpose(0, 3, 2, 1).reshape(scales.shape)
        values = codes.astype(float) - zeros.repeat(group, axis=0)
    else:
        values = codes - 2.0 ** (bits - 1)
    return values * scales.repeat(group, axis=0)


def _unpermuted(matrix, permute):
    places = permute(np.arange(matrix.size, dtype=float).reshape(matrix.shape))
    return matrix.take(places.argsort(axis=None)).reshape(matrix.shape)

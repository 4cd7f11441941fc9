"""A valid call of every operation, as its keyword arguments, for tests to run or to spoil."""

import numpy as np

from kbuild import packing

K, N, ROWS, EXPERTS = 256, 128, 4, 3
F16, BF16, F32, I32, U8 = "float16", "bfloat16", "float32", "int32", "uint8"


def int4(groups=2, **options):
    return packing.integers(np.zeros((K, N), U8), np.ones((groups, N)), **options)


def _linear(kernels, device, weight=None):
    weight = (weight or int4()).to(device.array)
    workspace, scratch = kernels.linear_sizes(weight, ROWS).allocate(device.array)
    a, out = device.zeros((ROWS, K), F16), device.zeros((ROWS, N), F16)
    return {"a": a, "weight": weight, "out": out, "workspace": workspace, "scratch": scratch}


def _act_order_linear(kernels, device):
    return _linear(kernels, device, int4(g_idx=np.arange(K) % 2, bias=np.ones(N)))


def _awq_linear(kernels, device):
    return _linear(kernels, device, int4(zeros=np.ones((2, N), U8)))


def _nvfp4_linear(kernels, device):
    weight = packing.nvfp4(np.zeros((N, K // 2), U8), np.zeros((N, K // 16), U8), 1.0)
    return _linear(kernels, device, weight)


def _classic(kernels, device):
    weight = int4().to(device.array)
    workspace, _ = kernels.classic_sizes(weight).allocate(device.array)
    a, out = device.zeros((ROWS, K), F16), device.zeros((ROWS, N), F16)
    return {"a": a, "weight": weight, "out": out, "workspace": workspace}


def _grouped(kernels, device):
    weight = packing.stack([int4()] * EXPERTS).to(device.array)
    return _classic(kernels, device) | {
        "weight": weight,
        "workspace": kernels.grouped_sizes(weight).allocate(device.array)[0],
        "row_offsets": device.array([0, 1, 2], I32),
        "row_counts": device.array([1, 1, 2], I32),
        "active_experts": device.array([0, 2], I32),
    }


def _experts(kernels, device, expert=None):
    weight = packing.stack([expert or int4()] * EXPERTS).to(device.array)
    routing = packing.route([[0, 2]] * ROWS, EXPERTS).to(device.array)
    workspace, scratch = kernels.experts_sizes(weight, routing).allocate(device.array)
    return {
        "a": device.zeros((ROWS, K), weight.dtype),
        "weight": weight,
        "routing": routing,
        "out": device.zeros((2 * ROWS, N), weight.dtype),
        "workspace": workspace,
        "scratch": scratch,
        "topk_weights": device.zeros((ROWS, 2), F32),
    }


def _mxfp4_experts(kernels, device):
    expert = packing.mxfp4(np.zeros((N, K // 2), U8), np.zeros((N, K // 32), U8))
    return _experts(kernels, device, expert)


def _nvfp4_experts(kernels, device):
    expert = packing.nvfp4(np.zeros((N, K // 2), U8), np.zeros((N, K // 16), U8), 1.0, dtype=BF16)
    return _experts(kernels, device, expert)


def _queries(kernels, device, dtype):
    query = device.zeros((2, 4, 128), dtype)
    return {
        "query": query,
        "seq_lens": device.array([1, 600], I32),
        "out": device.zeros((2, 4, 128), dtype),
        "scratch": kernels.attention_sizes(query, 600).allocate(device.array)[1],
        "max_seq_len": 600,
    }


def _attention(kernels, device):
    return _queries(kernels, device, F16) | {
        "key_cache": device.zeros((3, 2, 16, 16, 8), F16),
        "value_cache": device.zeros((3, 2, 128, 16), F16),
        "block_tables": device.zeros((2, 40), I32),
    }


def _fp8_attention(kernels, device):
    return _queries(kernels, device, BF16) | {
        "key_cache": device.zeros((3, 2, 8, 16, 16), U8),
        "value_cache": device.zeros((3, 2, 128, 16), U8),
        "block_tables": device.zeros((2, 40), I32),
        "k_scale": device.array([1], F32),
        "v_scale": device.array([1], F32),
    }


def _featured_attention(kernels, device):
    per_head = {name: device.zeros(4, F32) for name in ("sinks", "alibi_slopes")}
    scratch = kernels.attention_sizes(device.zeros((2, 4, 128), F16), 600, window=550)
    features = {"window": 550, "softcap": 30.0, "scratch": scratch.allocate(device.array)[1]}
    return _attention(kernels, device) | per_head | features


def _addressed(kernels, device):
    table = device.zeros((2, 40), "uint64")
    return _queries(kernels, device, F16) | {"block_addresses": table, "kv_heads": 2}


def _gptq_repack(kernels, device):
    return {
        "qweight": device.zeros((K // 8, N), I32),
        "out": device.zeros((K // 16, 2 * N), I32),
        "perm": device.array(np.arange(K), I32),
    }


def _fp8_repack(kernels, device):
    return {"weight": device.zeros((N, K), U8), "out": device.zeros((K // 16, 4 * N), I32)}


def _fp8_scales(kernels, device):
    return {"scales": device.zeros((2, 2), BF16), "out": device.zeros((2, 256), F16)}


CASES = {
    "linear": ("linear", _linear),
    "act-order": ("linear", _act_order_linear),
    "awq": ("linear", _awq_linear),
    "nvfp4": ("linear", _nvfp4_linear),
    "classic": ("classic_linear", _classic),
    "grouped": ("grouped_linear", _grouped),
    "experts": ("experts", _experts),
    "mxfp4": ("experts", _mxfp4_experts),
    "nvfp4-experts": ("experts", _nvfp4_experts),
    "attention": ("attention", _attention),
    "fp8-attention": ("attention", _fp8_attention),
    "featured-attention": ("attention", _featured_attention),
    "addressed": ("attention_addressed", _addressed),
    "gptq-repack": ("repack_gptq", _gptq_repack),
    "fp8-repack": ("repack_block_fp8", _fp8_repack),
    "fp8-scales": ("repack_block_fp8_scales", _fp8_scales),
}


def valid_call(case, kernels, device):
    method, arguments = CASES[case]
    return getattr(kernels, method), arguments(kernels, device)

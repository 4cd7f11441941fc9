"""Calls each built-in unit of the bundle that `kbuild check` is watching, on a few shapes.

It looks for findings alone. tests/llm/kernels has the values, and reaches every kernel.
"""

import os

import numpy as np

import kbuild
from kbuild import packing
from kbuild.checker.arrays import CudaDevice

ROWS = (7, 27, 60)
K, N, GROUP = 256, 256, 128
HEADS, KV_HEADS, BLOCK = 2, 1, 16

rng = np.random.default_rng(0)


def int4_weight():
    return packing.integers(rng.integers(0, 16, (K, N)), np.full((K // GROUP, N), 0.01, np.float16))


def halves(gpu, *shape):
    return gpu.array(rng.normal(size=shape), np.float16)


def linear(kernels, gpu):
    weight = int4_weight().to(gpu.array)
    for rows in ROWS:
        buffers = kernels.linear_sizes(weight, rows).allocate(gpu.array)
        yield kernels.linear(halves(gpu, rows, K), weight, gpu.empty((rows, N), "f2"), *buffers)


def classic(kernels, gpu):
    weight = int4_weight().to(gpu.array)
    workspace, _ = kernels.classic_sizes(weight).allocate(gpu.array)
    for rows in ROWS:
        out = gpu.empty((rows, N), "f2")
        yield kernels.classic_linear(halves(gpu, rows, K), weight, out, workspace)


def experts(kernels, gpu):
    weight = packing.stack([int4_weight(), int4_weight()]).to(gpu.array)
    for rows in ROWS:
        routing = packing.route(rng.integers(0, 2, (rows, 1)), 2).to(gpu.array)
        buffers = kernels.experts_sizes(weight, routing).allocate(gpu.array)
        out = gpu.empty((rows, N), "f2")
        yield kernels.experts(halves(gpu, rows, K), weight, routing, out, *buffers)


def attention(kernels, gpu):
    for head_size in (128, 256):
        for length in (37, 530):  # one for each version
            blocks = -(-length // BLOCK)
            query = halves(gpu, 1, HEADS, head_size)
            yield kernels.attention(
                query,
                halves(gpu, blocks, KV_HEADS, head_size // 8, BLOCK, 8),
                halves(gpu, blocks, KV_HEADS, head_size, BLOCK),
                gpu.array([rng.permutation(blocks)], np.int32),
                gpu.array([length], np.int32),
                gpu.empty(query.shape, query.dtype),
                kernels.attention_sizes(query, length).allocate(gpu.array)[1],
                max_seq_len=length,
            )


CALLS = {
    "marlin": classic,
    "vllm_marlin": linear,
    "vllm_moe_marlin": experts,
    "vllm_paged_attention_v2": attention,
}

if __name__ == "__main__":
    verified = kbuild.verify(
        os.environ["KBUILD_CHECK_BUNDLE"], trust=os.environ["KBUILD_CHECK_TRUST"]
    )
    kernels, gpu = kbuild.load(verified), CudaDevice()
    for unit in filter(CALLS.__contains__, kernels.units):
        for out in CALLS[unit](kernels, gpu):
            assert np.isfinite(out.numpy()).all(), unit

"""Random quantised layers: stored as a checkpoint stores them, and beside that what they mean."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from kbuild import packing
from tests.llm.kernels.reference import small_float
from tests.support.words import INTERLEAVED, pack_rows, words_of

DTYPES = {"f16": np.dtype(np.float16), "bf16": np.dtype(ml_dtypes.bfloat16)}


@dataclass(frozen=True)
class Format:
    """The traits of a variant. Group 0 is act-order on a shard of K."""

    weight: str = "u4b8"
    group: int = 128
    activation: str = "f16"

    def __str__(self):
        return f"{self.activation}_{self.weight}_g{self.group}"

    @property
    def dtype(self):
        return DTYPES[self.activation]


@dataclass(frozen=True)
class Layer:
    dense: np.ndarray  # float64 [K, N], from the format's definition
    bias: np.ndarray  # float64 [N]
    packed: packing.Weight  # from the checkpoint, by the code under test


def random_layer(rng, format, k, n, *, bias=False, g_idx=None, pad=False):
    """`g_idx` is each row's group, and makes an integer layer an act-order one."""
    bias_values = rng.normal(size=n).astype(format.dtype) if bias else np.zeros(n)
    options = {"bias": bias_values if bias else None, "pad": pad}
    if format.group == 0 and g_idx is None:
        g_idx = shuffled_groups(rng, k, 64, shards=2)
    if g_idx is not None:
        options["g_idx"] = g_idx
    if format.weight != "mxfp4":
        options["dtype"] = format.dtype.name
    dense, packed = MAKERS[format.weight](rng, format, k, n, options)
    return Layer(dense, bias_values.astype(np.float64), packed)


def shuffled_groups(rng, k, group, shards=1):
    """An act-order layer's g_idx, or the part of it that one of several ranks holds."""
    return rng.permutation(np.arange(k * shards) // group)[:k].astype(np.int32)


def random_e4m3(rng, shape):
    codes = rng.integers(0, 256, shape, dtype=np.uint8)
    return np.where(codes & 0x7F == 0x7F, 0x30, codes)  # all but NaN


def _groups(format, k, options):
    if "g_idx" in options:
        return options["g_idx"]
    return np.arange(k) // (k if format.group == -1 else format.group)


def _scales(rng, shape, typical_value, k, dtype):
    """They differ everywhere, and keep the product near 1."""
    return (rng.uniform(0.5, 2, shape) / (typical_value * np.sqrt(k))).astype(dtype)


def _gptq(rng, format, k, n, options):
    bits = 4 if format.weight == "u4b8" else 8
    q, groups = rng.integers(0, 2**bits, (k, n)), _groups(format, k, options)
    scales = _scales(rng, (groups.max() + 1, n), 2**bits / 4, k, format.dtype)
    dense = (q - 2 ** (bits - 1)) * scales.astype(np.float64)[groups]
    return dense, packing.gptq(pack_rows(q, bits), scales, bits=bits, **options)


def _awq(rng, format, k, n, options):
    q, groups = rng.integers(0, 16, (k, n)), _groups(format, k, options)
    zeros = rng.integers(0, 16, (groups.max() + 1, n))
    scales = _scales(rng, zeros.shape, 6, k, format.dtype)
    dense = (q - zeros[groups]) * scales.astype(np.float64)[groups]
    if "g_idx" in options:  # AWQ has no act-order; an asymmetric GPTQ layer does
        qzeros = words_of(zeros) - np.int32(0x11111111)
        return dense, packing.gptq(pack_rows(q, 4), scales, qzeros=qzeros, **options)
    return dense, packing.awq(
        words_of(q, order=INTERLEAVED), scales, words_of(zeros, order=INTERLEAVED), **options
    )


def _fp8(rng, format, k, n, options):
    codes = random_e4m3(rng, (n, k))
    shape = (n, 1) if format.group == -1 else (-(-n // 128), -(-k // 128))
    scales = _scales(rng, shape, 100, k, DTYPES["bf16"])
    by_element = scales.astype(np.float64)
    if format.group != -1:
        by_element = by_element.repeat(128, axis=0).repeat(128, axis=1)[:n, :k]
    pack = packing.fp8 if format.group == -1 else packing.block_fp8
    return (small_float(codes, 4, 3) * by_element).T, pack(codes, scales, **options)


def _random_e2m1(rng, k, n):
    codes = rng.integers(0, 16, (n, k), dtype=np.uint8)
    return small_float(codes, 2, 1), codes[:, ::2] | codes[:, 1::2] << 4


def _mxfp4(rng, format, k, n, options):
    values, pairs = _random_e2m1(rng, k, n)
    exponents = rng.integers(119, 124, (n, k // 32), dtype=np.uint8)
    dense = values * 2.0 ** (exponents.repeat(32, axis=1) - 127.0)
    return dense.T, packing.mxfp4(pairs, exponents, **options)


def _nvfp4(rng, format, k, n, options):
    values, pairs = _random_e2m1(rng, k, n)
    scales = rng.integers(0x58, 0x7F, (n, k // 16), dtype=np.uint8)  # 16 to 448
    overall = _scales(rng, 1, 500, k, np.float32)
    dense = values * small_float(scales, 4, 3).repeat(16, axis=1) * overall
    return dense.T, packing.nvfp4(pairs, scales, overall, **options)


MAKERS = {
    "u4b8": _gptq,
    "u8b128": _gptq,
    "u4": _awq,
    "fp8": _fp8,
    "mxfp4": _mxfp4,
    "nvfp4": _nvfp4,
}

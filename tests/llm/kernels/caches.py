"""Random key and value caches: as plain sequences, and laid out in blocks."""

from dataclasses import dataclass

import numpy as np

from tests.llm.kernels.layers import DTYPES
from tests.llm.kernels.reference import small_float

BLOCK = 16
UNUSED = 0xFF  # NaN in every type, so that attending to an unused slot shows
NO_BLOCK = 1 << 20
KEY_SCALE, VALUE_SCALE = 0.375, 1.75  # of an FP8 cache
# For two heads, and each strong enough to matter. The window spans two partitions.
FEATURES = {"window": 540, "softcap": 1.5, "sinks": [5.0, 2.5], "alibi_slopes": [2**-8, 2**-5]}


@dataclass(frozen=True)
class CacheFormat:
    head_size: int = 128
    activation: str = "f16"
    kv: str = "f16"

    def __str__(self):
        return f"{self.activation}_kv{self.kv}_h{self.head_size}"

    @property
    def dtype(self):
        return DTYPES[self.activation]


@dataclass(frozen=True)
class PagedCache:
    keys: list[np.ndarray]  # for each sequence, float64 [tokens, kv_heads, H]
    values: list[np.ndarray]
    key_blocks: np.ndarray  # [blocks, kv_heads, H / x, 16, x], where x elements take 16 bytes
    value_blocks: np.ndarray  # [blocks, kv_heads, H, 16]
    tables: np.ndarray


def random_cache(rng, format, lengths, kv_heads, window=None):
    """Each sequence's blocks are scattered, and one block belongs to none.

    Tokens before the window are not stored, and blocks of such tokens alone are in no table.
    """
    hidden = [max(length - (window or length), 0) for length in lengths]
    counts = [-(-length // BLOCK) for length in lengths]
    free_blocks = iter(rng.permutation(sum(counts) + 1))
    tables = np.full((len(lengths), max(counts) + 1), NO_BLOCK, np.int32)
    for table, count in zip(tables, counts, strict=True):
        table[:count] = [next(free_blocks) for _ in range(count)]

    def fill(scale):
        dtype = np.dtype(np.uint8) if format.kv == "fp8" else format.dtype
        shape = sum(counts) + 1, BLOCK, kv_heads, format.head_size * dtype.itemsize
        blocks, sequences = np.full(shape, UNUSED, np.uint8).view(dtype), []
        for table, length, first in zip(tables, lengths, hidden, strict=True):
            stored, meant = _random_entries(rng, format, (length, *blocks.shape[2:]), scale)
            token = np.arange(first, length)
            blocks[table[token // BLOCK], token % BLOCK] = stored[first:]
            sequences.append(meant)
        return sequences, blocks

    (keys, by_key), (values, by_value) = fill(KEY_SCALE), fill(VALUE_SCALE)
    for table, first in zip(tables, hidden, strict=True):
        table[: first // BLOCK] = NO_BLOCK
    in_chunks = by_key.reshape(*by_key.shape[:3], -1, 16 // by_key.itemsize)
    key_blocks, value_blocks = in_chunks.transpose(0, 2, 3, 1, 4), by_value.transpose(0, 2, 3, 1)
    return PagedCache(keys, values, key_blocks, value_blocks, tables)


def _random_entries(rng, format, shape, scale):
    if format.kv != "fp8":
        stored = rng.normal(size=shape).astype(format.dtype)
        return stored, stored.astype(np.float64)
    magnitudes = rng.integers(0, 0x50, shape, dtype=np.uint8)  # up to 7.5, subnormals included
    codes = magnitudes | rng.integers(0, 2, shape, dtype=np.uint8) << 7
    return codes, small_float(codes, 4, 3) * scale

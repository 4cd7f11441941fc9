"""Values of 4 or 8 bits, moved about without being unpacked.

Every format can pass through GPTQ's words, which the GPU's repack reads too: uint32
[K * bits / 32, N], with the first row in the lowest bits.
"""

import math
from collections.abc import Iterator

import numpy as np

from kbuild.llm.packing.arrays import Array

TILE_K, TILE_N = 16, 64

_BAND = 8  # rows of words that are worked on at a time, so that each step finds them in the cache
_TRANSPOSED = 64  # columns at a time, likewise
_EIGHT_WORDS = "V32"  # NumPy copies them faster as one item
_AWQ_COLUMNS = (0, 2, 4, 6, 1, 3, 5, 7)
_LOW_PARTS = {4: 0x0F0F0F0F, 8: 0x00FF00FF, 16: 0x0000FFFF}

# In a tile, row = 8 * half + 2 * pair + odd and column = 16 * block + 8 * side + lane. The thread
# 4 * lane + pair of a warp holds every half, odd, block and side. Within a word, the values go by
# (odd, side, half) at 4 bits, and by (odd, half) at 8. These exchanges, each an axis of `_split`
# and a width, bring them there, and leave the bits of `pair` on the axes.
_EXCHANGES = {4: ((1, 4), (2, 8), (1, 16)), 8: ((1, 8), (1, 16))}


def pack_words(values: Array, bits: int) -> Array:
    """Bytes of `bits` each, along the last axis, into int32 words; the first lands lowest."""
    packed = values[..., ::2] | values[..., 1::2] << 4 if bits == 4 else values
    return np.ascontiguousarray(packed).view(np.int32)


def unpack_words(words: Array, bits: int) -> Array:
    """The inverse of `pack_words`, for words of any width."""
    packed = np.ascontiguousarray(words).view(np.uint8)
    if bits == 8:
        return packed
    return np.stack([packed & 15, packed >> 4], axis=-1).reshape(*words.shape[:-1], -1)


def filled_word(code: Array | int, bits: int) -> Array:
    """`code` in every place of a word."""
    return np.asarray(code, np.uint32) * np.uint32((2**32 - 1) // (2**bits - 1))


def words_from_values(values: Array, bits: int) -> Array:
    """From a byte for each value, [K, N]."""
    rows = _whole(values, 32 // bits, 1)
    packed = rows[::2] | rows[1::2] << 4 if bits == 4 else rows
    return np.stack([packed[byte::4] for byte in range(4)], axis=-1).view(np.uint32)[..., 0]


def words_from_bytes(packed: Array) -> Array:
    """From [N, K * bits / 8], as a view."""
    return np.ascontiguousarray(_whole(packed, 1, 4)).view(np.uint32).T


def words_from_awq(qweight: Array) -> Array:
    """From [K, N / 8]."""
    source = _whole(qweight.view(np.uint32), 8, 1)
    squares = source.reshape(len(source) // 8, -1)
    words = np.empty((len(squares), source.shape[1], 8), np.uint32)
    for band in _bands(len(words)):
        rows = squares[band].copy()
        _transpose_squares(rows, 4)
        for place, column in enumerate(_AWQ_COLUMNS):
            words[band, :, column] = rows.reshape(len(rows), 8, -1)[:, place]
    return words.reshape(squares.shape)


def select_rows(words: Array, rows: Array, bits: int) -> Array:
    """The words of `values[rows]`."""
    per_word = 32 // bits
    source = contiguous(_whole(words, 1, per_word))
    squares = np.empty_like(source)
    for band in _bands(len(words)):
        squares[band] = source[band]
        _transpose_squares(squares[band], bits)
    by_row = squares.reshape(per_word * len(words), -1)  # one row of values each
    wanted = _whole(rows[None], 1, per_word).reshape(-1, per_word)
    selected = np.empty((len(wanted), source.shape[1]), np.uint32)
    for band in _bands(len(wanted)):
        by_row.take(wanted[band], 0, selected.reshape(*wanted.shape, -1)[band], "wrap")
        _transpose_squares(selected[band], bits)
    return selected[:, : words.shape[1]]


def tile(words: Array, bits: int) -> Array:
    """Marlin's int32 [K / 16, N * bits / 2]."""
    order = _tile_order(words.shape[1], bits)
    words, tiles = contiguous(words), np.empty(words.shape, np.uint32)
    for band in _bands(len(words)):
        rows = _split(words[band], bits).view(_EIGHT_WORDS).copy().view(np.uint32)
        for axis, width in _EXCHANGES[bits]:
            _exchange(rows, axis, width)
        out = tiles[band].reshape(len(rows), -1)
        rows.reshape(out.shape).take(order, 1, out, "wrap")  # the default mode buffers `out`
    return tiles.view(np.int32).reshape(-1, len(order))


def tile_awq(qweight: Array) -> Array:
    """`tile(words_from_awq(qweight), 4)`, in half the passes: the rows are apart already."""
    source = qweight.reshape(-1, 2, 4, 2, qweight.shape[1] // 2, 2)  # half, pair, odd, ..., side
    tiles = np.empty((len(source), 2, 2, 2, 4, qweight.shape[1] // 8, 4), np.uint32)
    order = _order("ijkpt->tjikp", tiles.shape[1:-1])  # `lane` is 4 * j + 2 * i + k
    for band in _bands(len(source), _BAND // 2):
        rows = source[band].transpose(0, 1, 5, 3, 2, 4).copy()
        for axis, width in ((1, 4), (2, 8), (3, 16)):
            _exchange(rows, axis, width)
        shape = len(rows), -1, 4
        rows.reshape(shape).take(order, 1, tiles[band].reshape(shape), "wrap")
    return tiles.view(np.int32).reshape(len(source), -1)


def tile_permuted(words: Array, perm: Array, bits: int) -> Array:
    """`tile(select_rows(words, perm, bits), bits)`, in half the passes at 4 bits."""
    if bits != 4:
        return tile(select_rows(words, perm, bits), bits)
    words, across = contiguous(words), words.shape[1] // TILE_N
    source = words.view(_EIGHT_WORDS).reshape(-1, across, 2, 2, 2).transpose(0, 2, 4, 3, 1)
    apart = np.empty(words.shape, np.uint32)
    for band in _bands(len(words)):
        apart.view(_EIGHT_WORDS).reshape(source.shape)[band] = source[band]
        _transpose_squares(apart[band], 4)
    # A word now has one row's values by (block, side, block): `side` is where it belongs.
    by_row, wanted = apart.reshape(len(perm), -1), perm.reshape(-1, 2, 4, 2).swapaxes(2, 3)
    order = _order("bcptl->tlpcb", (2, 2, 4, across, 8))
    tiles = np.empty((len(wanted), len(order)), np.uint32)
    for band in _bands(len(wanted), _BAND // 2):
        rows = by_row.take(wanted[band], 0)
        _exchange(rows, 1, 4)
        _exchange(rows, 2, 16)
        rows.reshape(len(rows), -1).take(order, 1, tiles[band], "wrap")
    return tiles.view(np.int32)


def untile(tiles: Array, bits: int) -> Array:
    """The inverse of `tile`."""
    n = tiles.shape[1] * 2 // bits
    words = np.empty((tiles.size // n, n), np.uint32)
    split = _split(words, bits)
    rows = tiles.view(np.uint32).take(_tile_order(n, bits).argsort(), 1).reshape(split.shape)
    for axis, width in reversed(_EXCHANGES[bits]):
        _exchange(rows, axis, width)
    split[...] = rows
    return words


def contiguous(words: Array) -> Array:
    """As `np.ascontiguousarray`, which would miss the cache at each word of a transposed view."""
    if words.flags.c_contiguous:
        return words
    copy = np.empty(words.shape, words.dtype)
    for start in range(0, words.shape[1], _TRANSPOSED):
        copy[:, start : start + _TRANSPOSED] = words[:, start : start + _TRANSPOSED]
    return copy


def _split(words: Array, bits: int) -> Array:
    """A view by row of tiles and half, then by side at 4 bits, or the high bit of `pair` at 8."""
    n = words.shape[1]
    if bits == 4:
        return words.reshape(-1, 2, n // 16, 2, 8).swapaxes(2, 3)
    return words.reshape(-1, 2, 2, n)


def _tile_order(n: int, bits: int) -> Array:
    """Where each word of a row of tiles lies after the exchanges. `pair` is 2 * p + q."""
    axes = "pqtbsl->tlpqbs" if bits == 4 else "qptbsl->tlpqbs"
    return _order(axes, (2, 2, n // TILE_N, 4, bits // 4, 8))


def _order(axes: str, shape: tuple[int, ...]) -> Array:
    """The indices for a `take` that transposes so, which is faster than a copy with short rows."""
    ordered: Array = np.einsum(axes, np.arange(math.prod(shape)).reshape(shape))
    return ordered.ravel()


def _transpose_squares(words: Array, bits: int) -> None:
    """Cut each row into as many parts as a word has places, and transpose parts with places."""
    widths = (16, 8, 4) if bits == 4 else (16, 8)
    parts = words.reshape(len(words), *[2] * len(widths), -1)
    for axis, width in enumerate(widths, start=1):
        _exchange(parts, axis, width)


def _exchange(words: Array, axis: int, width: int) -> None:
    """Transpose an axis of two words with each two neighbouring fields of `width` bits in them."""
    first, second = words.swapaxes(0, axis)
    difference = first >> width
    difference ^= second
    difference &= _LOW_PARTS[width]
    second ^= difference
    difference <<= width
    first ^= difference


def _bands(rows: int, size: int = _BAND) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, rows, size))


def _whole(matrix: Array, rows: int, columns: int) -> Array:
    """Extended with zeros to multiples of `rows` and `columns`."""
    missing = -len(matrix) % rows, -matrix.shape[1] % columns
    return np.pad(matrix, [(0, each) for each in missing]) if any(missing) else matrix

"""Unpacking GPU images, in memory that is in proportion to the input.

A device table that is nearly all zeros packs as well as any bomb. What tells them apart is that
nobody needs to read the table. So once the allowance for whole images is spent, they are unpacked
as a stream, their data is dropped, and only the rest counts.
"""

import mmap
import re
from collections.abc import Iterator

from kbuild.binary import limits
from kbuild.binary.fatbin import FatbinEntry
from kbuild.binary.limits import Malformed
from kbuild.binary.sections import ELF_MAGIC, Section, read_header, section_rows

_CHUNK_BYTES = 64 * 1024  # also the furthest that an LZ4 match reaches back
_HEAD_BYTES = 64
_SHF_WRITE, _SHT_NOBITS = 1, 8
_OPEN_INITIALISER = b"= {"
_INITIALISER = re.compile(rb"= \{[^}]*")
_LZ4_LENGTH = re.compile(rb"\xff*+[^\xff]")


class Unpacker:
    """For one pass over a library. `stored` is its size, or its size in the wheel that held it."""

    def __init__(self, stored: int) -> None:
        self._stored = stored
        self._whole_bytes = self._kept_bytes = 0

    def __call__(self, entry: FatbinEntry) -> memoryview:
        """An image's cubin or PTX text, perhaps without the values of its device variables."""
        compressed = entry.image.compression != "none"
        if compressed and self._whole_bytes + entry.size > limits.allowance(self._stored):
            limits.check_limit(entry.size, limits.IMAGE_BYTES, f"bytes in its {entry.image} image")
            return self._lean_ptx(entry) if entry.image.kind == "ptx" else self._lean_cubin(entry)
        return self.whole(entry)

    def whole(self, entry: FatbinEntry) -> memoryview:
        if entry.image.compression == "none":
            return entry.stored
        limits.check_limit(entry.size, limits.IMAGE_BYTES, f"bytes in its {entry.image} image")
        self._whole_bytes += entry.size
        limits.check_expansion(self._stored, self._whole_bytes, "its GPU code")
        data = _unpack_lz4(entry) if entry.image.compression == "lz4" else _unpack_zstd(entry)
        if len(data) != entry.size:
            raise _damaged(entry)
        return memoryview(data)

    def _keep(self, size: int) -> None:
        self._kept_bytes += size
        limits.check_expansion(self._stored, self._kept_bytes, "its GPU code")

    def _lean_ptx(self, entry: FatbinEntry) -> memoryview:
        text = bytearray()
        for chunk in _chunks(entry):
            # An initialiser that the last chunk left open goes on in this one.
            before, seam = len(text), -len(_OPEN_INITIALISER)
            text[seam:] = _INITIALISER.sub(_OPEN_INITIALISER, text[seam:] + chunk)
            self._keep(len(text) - before)
        return memoryview(text)

    def _lean_cubin(self, entry: FatbinEntry) -> memoryview:
        data = sorted(self._device_data(entry), reverse=True)
        # Pages that are never written take no memory.
        image, start = mmap.mmap(-1, entry.size, mmap.MAP_PRIVATE), 0
        for chunk in _chunks(entry):
            end = start + len(chunk)
            while data and data[-1][1] < end:
                data.pop()
            if not data or data[-1][0] > start:
                self._keep(len(chunk))
                image[start:end] = chunk
            start = end
        return memoryview(image)

    def _device_data(self, entry: FatbinEntry) -> list[tuple[int, int]]:
        """Where a cubin's writable sections start and end. Its section table comes last."""
        if not (head := first_bytes(entry)).startswith(ELF_MAGIC):
            limits.check_expansion(self._stored, entry.size, "its GPU code")
            return []
        header = read_header(memoryview(head))
        self._keep(max(entry.size - header.sections_at, 0))
        table, start = bytearray(), 0
        for chunk in _chunks(entry):
            table += chunk[max(header.sections_at - start, 0) :]
            start += len(chunk)
        sections = map(Section._make, section_rows(header, memoryview(table)))
        stored = [one for one in sections if one.type != _SHT_NOBITS]
        # A section that is read could lie over the data, and would then be copied in whole.
        others = sum(one.size for one in stored if not one.flags & _SHF_WRITE)
        limits.check_expansion(self._stored, others, "its GPU code")
        return [(one.offset, one.offset + one.size) for one in stored if one.flags & _SHF_WRITE]


def first_bytes(entry: FatbinEntry) -> bytes:
    """Enough of an image to hold an ELF header."""
    if entry.image.compression == "none":
        return bytes(entry.stored[:_HEAD_BYTES])
    return next(_chunks(entry, _HEAD_BYTES), b"")


def _damaged(entry: FatbinEntry) -> Malformed:
    return Malformed(f"its {entry.image} image is damaged: it does not decompress")


def _unpack_zstd(entry: FatbinEntry) -> bytes:
    return next(_zstd_chunks(entry, entry.size + 1), b"")


def _unpack_lz4(entry: FatbinEntry) -> bytes:
    import lz4.block

    try:
        return bytes(lz4.block.decompress(entry.stored, uncompressed_size=entry.size))
    except (lz4.block.LZ4BlockError, OverflowError) as error:
        raise _damaged(entry) from error


def _chunks(entry: FatbinEntry, size: int = _CHUNK_BYTES) -> Iterator[bytes]:
    left = entry.size
    for chunk in (_lz4_chunks if entry.image.compression == "lz4" else _zstd_chunks)(entry, size):
        left -= len(chunk)
        if left < 0:
            break
        yield chunk
    if left:
        raise _damaged(entry)


def _zstd_chunks(entry: FatbinEntry, size: int) -> Iterator[bytes]:
    import zstandard

    # A stream, since the one-shot call trusts the size that the frame claims.
    stream = zstandard.ZstdDecompressor().stream_reader(entry.stored)
    try:
        while chunk := stream.read(size):
            yield chunk
    except zstandard.ZstdError as error:
        raise _damaged(entry) from error


def _lz4_chunks(entry: FatbinEntry, size: int) -> Iterator[bytes]:
    """The lz4 package unpacks a block only all at once."""
    window, given = bytearray(), 0
    for literals, distance, length in _lz4_sequences(entry):
        window += literals
        if length and not 0 < distance <= len(window):
            raise _damaged(entry)
        while True:
            while len(window) - given >= size:
                yield bytes(window[given : given + size])
                spent = max(given + size - _CHUNK_BYTES, 0)
                del window[:spent]
                given += size - spent
            if not length:
                break
            # A match that is longer than its distance repeats itself.
            step, start = min(length, _CHUNK_BYTES), len(window) - distance
            window += (window[start : start + step] * -(-step // distance))[:step]
            length -= step
    yield bytes(window[given:])


def _lz4_sequences(entry: FatbinEntry) -> Iterator[tuple[memoryview, int, int]]:
    """Bytes to take as they are, then how far back a match starts, and its length."""
    block, at = entry.stored, 0

    def full_length(nibble: int) -> int:
        nonlocal at
        if nibble < 15:
            return nibble
        if not (more := _LZ4_LENGTH.match(block, at)):
            raise _damaged(entry)
        start, at = more.span()
        return nibble + 255 * (at - start - 1) + block[at - 1]

    while at < len(block):
        token, at = block[at], at + 1
        count = full_length(token >> 4)
        literals, at = block[at : at + count], at + count
        if at >= len(block):
            yield literals, 0, 0
            return
        distance, at = int.from_bytes(block[at : at + 2], "little"), at + 2
        yield literals, distance, full_length(token & 0xF) + 4

"""Fatbins: the containers in which nvcc embeds GPU code. Listing one decompresses nothing."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from kbuild.binary import limits
from kbuild.binary.limits import Malformed
from kbuild.binary.sections import span
from kbuild.targets.gpu_code import Compression, Image, Linkage

FATBIN_MAGIC = b"\x50\xed\x55\xba"
_CONTAINER = struct.Struct("<4xHHQ")  # version, header size, size of the entries
# kind, header size, stored size, compressed size, minor, major, architecture, flags, unpacked size
_ENTRY = struct.Struct("<H2xIQI4xHHI8xQ8xQ")
_PTX, _CUBIN = 1, 2
_LZ4, _ZSTD, _SUFFIX_A, _SUFFIX_F = 0x2000, 0x8000, 0x100000, 0x200000


class FatbinEntry(NamedTuple):
    image: Image
    stored: memoryview
    size: int  # once unpacked
    options: memoryview = memoryview(b"")  # the rest of its header, with the options for ptxas


class Fatbin(NamedTuple):
    entries: tuple[FatbinEntry, ...]
    linkage: Linkage
    opaque: int = 0  # entries of other kinds, such as LTO IR, which the driver does not launch


def fatbin_body(data: memoryview) -> tuple[memoryview, int]:
    """Of the fatbin that `data` starts with: its entries' bytes, and where it ends."""
    version, start, size = _CONTAINER.unpack(span(data, 0, _CONTAINER.size, "a fatbin header"))
    if version != 1:
        raise Malformed(f"it has a fatbin of version {version}, and kbuild reads version 1")
    if start < _CONTAINER.size:
        raise Malformed("its GPU code is damaged: a fatbin's header is too short")
    return span(data, start, size, "a fatbin"), start + size


def read_fatbin(body: memoryview, linkage: Linkage) -> Fatbin:
    entries = list(islice(_entries(body), limits.IMAGES + 1))
    known = tuple(entry for entry in entries if entry)
    return Fatbin(known, linkage, len(entries) - len(known))


def _entries(body: memoryview) -> Iterator[FatbinEntry | None]:
    offset = 0
    while offset < len(body):
        header = _ENTRY.unpack(span(body, offset, _ENTRY.size, "a GPU image's header"))
        kind, header_size, stored_size, compressed_size, minor, major, number, flags, size = header
        if header_size < _ENTRY.size:
            raise Malformed("its GPU code is damaged: an image's header is too short")
        stored = span(body, offset + header_size, stored_size, "a GPU image")
        options = body[offset + _ENTRY.size : offset + header_size]
        offset += header_size + stored_size
        if kind not in (_PTX, _CUBIN):
            yield None
            continue
        image = _image(kind, number, flags, major, minor)
        if image.compression == "none":
            yield FatbinEntry(image, stored, stored_size, options)
        else:
            packed = span(stored, 0, compressed_size, "a compressed GPU image")
            yield FatbinEntry(image, packed, size, options)


@lru_cache(maxsize=256)
def _image(kind: int, number: int, flags: int, major: int, minor: int) -> Image:
    suffix = "a" if flags & _SUFFIX_A else "f" if flags & _SUFFIX_F else ""
    compression: Compression = "zstd" if flags & _ZSTD else "lz4" if flags & _LZ4 else "none"
    if kind == _PTX:
        return Image("ptx", f"sm_{number}{suffix}", f"{major}.{minor}", compression)
    return Image("sass", f"sm_{number}{suffix}", None, compression)

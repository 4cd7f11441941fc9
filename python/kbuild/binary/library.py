"""The facts of a shared object, read from its bytes. Nothing here loads or runs it."""

import mmap
import struct
from collections.abc import Iterator

import msgspec

from kbuild.binary import limits
from kbuild.binary.containers import describe_containers
from kbuild.binary.dynamic import Export, read_dynamic
from kbuild.binary.limits import blaming
from kbuild.binary.search import find_gpu_code
from kbuild.binary.sections import span
from kbuild.binary.segments import PT_NOTE, HostFile, read_host_file
from kbuild.binary.unpacking import Unpacker
from kbuild.targets.floors import is_torch_symbol
from kbuild.targets.gpu_code import Container, Image, distinct_images, merge_alike
from kbuild.targets.releases import undotted

Buffer = bytes | bytearray | memoryview | mmap.mmap

_NOTE = struct.Struct("<III")  # sizes of the owner's name and of the payload, type
_NOTE_OWNER = b"kbuild\0"


class Library(msgspec.Struct, frozen=True, kw_only=True):
    is_library: bool  # one that dlopen takes: no program, and no object file
    soname: str | None
    machine: str
    exports: tuple[Export, ...]  # sorted
    needed: tuple[str, ...]
    symbol_versions: tuple[str, ...]  # those that it needs, such as GLIBC_2.14
    torch_symbols: tuple[str, ...]  # those that it needs
    each_container: tuple[Container, ...]  # in the file's order
    opaque_images: int  # neither SASS nor PTX, or embedded and not readable
    notes: tuple[tuple[int, bytes], ...]  # the types and payloads of kbuild's own

    @property
    def containers(self) -> tuple[Container, ...]:
        """The containers with equal ones folded together."""
        return merge_alike(self.each_container)

    @property
    def images(self) -> tuple[Image, ...]:
        return distinct_images(self.each_container)

    @property
    def toolkit(self) -> str | None:
        """The newest CUDA toolkit among those that compiled its GPU code."""
        versions = {container.toolkit for container in self.each_container if container.toolkit}
        return max(versions, key=undotted, default=None)


def read_library(data: Buffer, name: str, stored: int | None = None) -> Library:
    """Raises `InvalidArtifact`, under `name`, for a file that is damaged or past a limit.

    `stored` is the file's size in the archive that it came from.
    """
    with blaming(name):
        file = read_host_file(memoryview(data))
        dynamic = read_dynamic(file)
        containers, opaque_images = read_containers(file, stored)
        return Library(
            is_library=dynamic.is_library,
            soname=dynamic.soname,
            machine=file.processor,
            exports=dynamic.exports,
            needed=dynamic.needed,
            symbol_versions=dynamic.symbol_versions,
            torch_symbols=tuple(filter(is_torch_symbol, dynamic.undefined)),
            each_container=containers,
            opaque_images=opaque_images,
            notes=tuple(_notes(file)),
        )


def read_containers(file: HostFile, stored: int | None = None) -> tuple[tuple[Container, ...], int]:
    """In the file's order, and the number of images that are opaque."""
    fatbins, unreadable = find_gpu_code(file)
    containers = describe_containers(fatbins, Unpacker(stored or len(file.data)))
    return tuple(containers), unreadable + sum(fatbin.opaque for fatbin in fatbins)


def _notes(file: HostFile) -> Iterator[tuple[int, bytes]]:
    """Other owners' notes are only stepped over, and may be in any state: patchelf moves them."""
    count = total = 0
    for segment in file.segments:
        start = file.offset_of(segment.address, segment.size)
        if segment.type != PT_NOTE or start is None:
            continue
        notes, offset = file.data[start : start + segment.size], 0
        while offset + _NOTE.size <= len(notes):
            count += 1
            limits.check_limit(count, limits.DYNAMIC_ENTRIES, "or more notes")
            owner_size, size, kind = _NOTE.unpack_from(notes, offset)
            if not owner_size:  # padding between two objects' notes
                offset += 4
                continue
            owner = notes[offset + _NOTE.size :][:owner_size]
            offset += _NOTE.size + _aligned(owner_size)
            if owner == _NOTE_OWNER:
                total += size
                limits.check_limit(total, limits.NOTE_BYTES, "bytes of notes")
                yield kind, bytes(span(notes, offset, size, "a note"))
            offset += _aligned(size)


def _aligned(size: int) -> int:
    return size + -size % 4

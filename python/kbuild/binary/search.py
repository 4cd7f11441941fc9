"""Finding the GPU code of a file, by its own magic numbers, in all the bytes that get loaded.

Section headers are no part of what is loaded, so they can neither hide code nor add any. They
help only to tell nvcc's fatbins from those in ordinary data.
"""

import mmap
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from kbuild.binary import limits
from kbuild.binary.cubin import Cubin
from kbuild.binary.dynamic import RELOCATION, DynamicTables
from kbuild.binary.fatbin import FATBIN_MAGIC, Fatbin, FatbinEntry, fatbin_body, read_fatbin
from kbuild.binary.limits import Malformed
from kbuild.binary.ptx import ptx_kernels
from kbuild.binary.sections import ELF64_LITTLE, MACHINE_CUDA, read_elf, read_header, span
from kbuild.binary.segments import ET_REL, PAGE, HostFile
from kbuild.binary.unpacking import first_bytes
from kbuild.targets.gpu_code import Image, Linkage

_FATBIN = re.compile(re.escape(FATBIN_MAGIC))
_SECTIONS: dict[str, Linkage] = {".nv_fatbin": "whole", "__nv_relfatbin": "relocatable"}

# What the CUDA runtime is given as a library loads: magic, version, the address of a fatbin.
_WRAPPER, _WRAPPER_MAGIC = struct.Struct("<4xIQ"), b"\xb1\x43\x62\x46"
_COMPILED, _DEVICE_LINKED = 1, 2

_CUBIN_MAGIC = ELF64_LITTLE + b"\x01"
_CUBIN_MACHINE = MACHINE_CUDA.to_bytes(2, "little")
_PTX_MARK, _PTX_HEADER_BYTES = b".address_size", 512
_PTX_HEADER = re.compile(
    rb"\.version\s+([0-9]{1,3}\.[0-9]{1,3})\s(?:\s|//[^\n]*+)*+\.target\s+(sm_[0-9]{1,4}[af]?)\b"
)
_NUL = re.compile(rb"\0")
_SEARCHED_AT_ONCE = 256 * 1024  # which stays in the processor's cache
_RESIDENT_WINDOWS = 128


class GpuCode(NamedTuple):
    fatbins: list[Fatbin]  # embedded cubins and PTX count as fatbins too
    unreadable: int  # embedded cubins and fatbins that are damaged


def find_gpu_code(file: HostFile) -> GpuCode:
    return _Search(file.data, _loaded(file), _wrapped(file), fatbin_sections(file)).result()


def read_bare_fatbins(data: memoryview) -> list[Fatbin]:
    """Containers with no ELF file around them, as `nvcc -fatbin` writes and a runtime gets them."""
    whole = range(len(data))
    return _Search(data, [whole], {}, {whole: "whole"}).result().fatbins


class _Search:
    """Places are offsets in the file. `wrapped` gives the version of each fatbin's wrapper."""

    def __init__(
        self,
        data: memoryview,
        loaded: list[range],
        wrapped: dict[int, int],
        sections: dict[range, Linkage],
    ) -> None:
        self._data, self._wrapped, self._sections = data, wrapped, sections
        self._fatbins: dict[int, Fatbin] = {}
        self._bare: dict[int, tuple[FatbinEntry, frozenset[str]]] = {}
        self._images = self._unreadable = 0
        for region in loaded:
            for gap in self._take_fatbins(region):
                for rest in self._take_cubins(gap):
                    self._take_ptx(rest)

    def result(self) -> GpuCode:
        # Only where nothing else points to the GPU code is a section taken at its word.
        expected = self._wrapped or [one.start for one in self._sections if self._data[one.start]]
        for place in expected:
            if place not in self._fatbins and place not in self._bare:
                raise Malformed(f"its GPU code is damaged: no fatbin at byte {place:,}")
        any_inputs = any(fatbin.linkage == "relocatable" for fatbin in self._fatbins.values())
        fatbins = [
            fatbin._replace(linkage="linked")
            if any_inputs and self._wrapped.get(place) == _DEVICE_LINKED
            else fatbin
            for place, fatbin in self._fatbins.items()
        ]
        fatbins.sort(key=lambda one: (one.linkage == "embedded", one.linkage == "relocatable"))
        fatbins += self._alternatives()
        limits.check_limit(len(fatbins), limits.CONTAINERS, "fatbin containers")
        unpacked = sum(entry.size for fatbin in fatbins for entry in fatbin.entries)
        if unpacked > limits.DEVICE_DATA_FREE_BYTES:
            limits.check_expansion(len(self._data), unpacked, "its GPU code")
        return GpuCode(fatbins, self._unreadable)

    def _alternatives(self) -> list[Fatbin]:
        """Bare images with the same kernels are there for the library to choose among."""
        by_kernels: dict[frozenset[str], list[FatbinEntry]] = {}
        for _, (entry, kernels) in sorted(self._bare.items()):
            by_kernels.setdefault(kernels, []).append(entry)
        return [Fatbin(tuple(entries), "embedded") for entries in by_kernels.values()]

    def _count(self, images: int) -> None:
        self._images += max(images, 1)
        limits.check_limit(self._images, limits.IMAGES, "or more GPU images")

    def _take_fatbins(self, region: range) -> Iterator[range]:
        """Yields what lies between them."""
        taken = at = region.start
        for start, stop in _windows(self._data, FATBIN_MAGIC, region):
            while found := _FATBIN.search(self._data, max(at, start), stop):
                place, at = found.span()
                size = self._take_fatbin(place, self._data[place : region.stop])
                fatbin = self._fatbins.get(place)
                self._count(len(fatbin.entries) + fatbin.opaque if fatbin else 1)
                if size:
                    yield range(taken, place)
                    taken = at = place + size
        yield range(taken, region.stop)

    def _take_fatbin(self, place: int, data: memoryview) -> int:
        """Its size, which is 0 for the magic number alone, as code that handles fatbins has it."""
        said = next((linkage for one, linkage in self._sections.items() if place in one), None)
        if said is None and place not in self._wrapped:
            size = 0
            try:
                body, size = fatbin_body(data)
                self._fatbins[place] = read_fatbin(body, "embedded")
            except Malformed:
                self._unreadable += bool(size)
            return size
        body, size = fatbin_body(data)
        fatbin = read_fatbin(body, said or "whole")
        if said != "whole" and fatbin.entries:
            fatbin = fatbin._replace(linkage="relocatable" if _awaits_link(fatbin) else "whole")
        self._fatbins[place] = fatbin
        return size

    def _take_cubins(self, region: range) -> Iterator[range]:
        """Yields what lies between them."""
        taken = region.start
        for place in _places(self._data, _CUBIN_MAGIC, region):
            data = self._data[place : region.stop]
            if place < taken or data[18:20] != _CUBIN_MACHINE:
                continue
            self._count(1)
            yield range(taken, place)
            taken = place
            try:
                image = span(data, 0, _cubin_size(data), "a cubin")
                taken += len(image)
                cubin = Cubin(image)
                entry = FatbinEntry(Image("sass", str(cubin.arch)), image, len(image))
                self._bare[place] = entry, frozenset(cubin.kernel_names().values())
            except Malformed:
                self._unreadable += 1
        yield range(taken, region.stop)

    def _take_ptx(self, region: range) -> None:
        """A text ends with a NUL, or where the next begins."""
        headers = {}
        for mark in _places(self._data, _PTX_MARK, region):
            start = max(mark - _PTX_HEADER_BYTES, region.start)
            for header in _PTX_HEADER.finditer(self._data, start, mark):
                headers[header.start()] = Image("ptx", header[2].decode(), header[1].decode())
            self._count(1)
        for place, stop in pairwise([*sorted(headers), region.stop]):
            end = _NUL.search(self._data, place, stop)
            text = self._data[place : end.start() if end else stop]
            if kernels := frozenset(ptx_kernels(text)):
                self._bare[place] = FatbinEntry(headers[place], text, len(text)), kernels


def _cubin_size(data: memoryview) -> int:
    """Its two tables of headers come last."""
    header = read_header(data)
    return max(
        header.sections_at + header.sections * header.section_bytes,
        header.segments_at + header.segments * header.segment_bytes,
    )


def _awaits_link(fatbin: Fatbin) -> bool:
    entry = max(fatbin.entries, key=lambda entry: entry.image.kind == "sass")
    if entry.image.kind == "ptx":
        return b"--compile-only" in bytes(entry.options)
    return int.from_bytes(first_bytes(entry)[16:18], "little") == ET_REL


def _windows(data: memoryview, mark: bytes, region: range) -> Iterator[tuple[int, int]]:
    """Each mark lies whole in just one. A mapped file's pages are given back along the way."""
    for count, start in enumerate(region[::_SEARCHED_AT_ONCE], 1):
        yield start, min(start + _SEARCHED_AT_ONCE + len(mark) - 1, region.stop)
        if count % _RESIDENT_WINDOWS == 0 and isinstance(data.obj, mmap.mmap) and data.readonly:
            data.obj.madvise(mmap.MADV_DONTNEED)


def _places(data: memoryview, mark: bytes, region: range) -> Iterator[int]:
    for start, stop in _windows(data, mark, region):
        chunk = bytes(data[start:stop])
        # Backwards, since CPython then searches twice as fast.
        found, at = [], len(chunk)
        while (at := chunk.rfind(mark, 0, at)) >= 0:
            found.append(start + at)
        yield from reversed(found)


def _loaded(file: HostFile, *, writable: bool = False) -> list[range]:
    """The parts of the file that are mapped, each byte once. Of an object file, all may be."""
    if file.type == ET_REL:
        return [range(len(file.data))]
    regions: list[range] = []
    for load in sorted(file.loads, key=lambda load: load.offset):
        start, stop = load.offset, load.offset + load.size
        if writable and not load.writable:
            continue
        if regions and start < regions[-1].stop:
            start, stop = regions[-1].start, max(stop, regions.pop().stop)
        regions.append(range(start, stop))
    return regions


def _wrapped(file: HostFile) -> dict[int, int]:
    """Where the fatbins lie that get registered with the runtime, and their wrappers' versions."""
    wrappers: dict[int, tuple[int, int]] = {}  # by the place of the pointer
    for region in _loaded(file, writable=True):
        for place in _places(file.data, _WRAPPER_MAGIC, region):
            if place % 8 == 0 and place + _WRAPPER.size <= region.stop:
                wrappers[place + 8] = _WRAPPER.unpack_from(file.data, place)
                limits.check_limit(len(wrappers), limits.CONTAINERS, "or more fatbin containers")
    if wrappers:
        # The loader overwrites a pointer from its relocation, and some linkers leave it 0.
        in_page = {place % PAGE for place in wrappers}
        for address, symbol, addend in RELOCATION.iter_unpack(DynamicTables(file).relocations()):
            if address % PAGE in in_page and (pointer := file.offset_of(address)) in wrappers:
                wrappers[pointer] = wrappers[pointer][0], 0 if symbol else addend
    return {
        target: version
        for version, address in wrappers.values()
        if version in (_COMPILED, _DEVICE_LINKED)
        and address
        and (target := file.offset_of(address))
    }


def fatbin_sections(file: HostFile) -> dict[range, Linkage]:
    found = {}
    with suppress(Malformed):  # the section table may be absent, or anything at all
        elf = read_elf(file.data)
        for name, linkage in _SECTIONS.items():
            if (section := next(elf.named(name), None)) and elf.contents(section):
                found[range(section.offset, section.offset + section.size)] = linkage
    return found

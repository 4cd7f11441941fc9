"""A host ELF file as the dynamic loader sees it: its header and its program headers.

The loader never looks at the section table, so nothing here does.
"""

import struct
from bisect import bisect_right
from itertools import pairwise
from typing import NamedTuple

import msgspec

from kbuild.binary.limits import Malformed
from kbuild.binary.sections import MACHINE_CUDA, elf_header, span

PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_TLS, PT_GNU_STACK = 1, 2, 3, 4, 7, 0x6474E551
ET_REL, ET_EXEC, ET_DYN = 1, 2, 3

# Versions and operating system, padding, type, machine, version, then the program headers' place.
_HEADER = struct.Struct("<6xBBx7sHHI8xQ14xHH")
_SEGMENT = struct.Struct("<IIQQ8xQQ8x")
_SYSTEM_V, _GNU = 0, 3
_MACHINES = {21: "ppc64le", 62: "x86_64", 183: "aarch64"}
_EXECUTABLE, _WRITABLE = 1, 2
PAGE = 4096  # the smallest that Linux has on any processor with CUDA
_ADDRESS_SPACE = 1 << 47


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    size: int  # in the file
    memory_size: int

    @property
    def writable(self) -> bool:
        return bool(self.flags & _WRITABLE)

    @property
    def executable(self) -> bool:
        return bool(self.flags & _EXECUTABLE)


class HostFile(msgspec.Struct, frozen=True):
    data: memoryview
    type: int
    machine: int
    segments: tuple[Segment, ...]
    loads: tuple[Segment, ...]  # by address

    @property
    def processor(self) -> str:
        """As `uname -m` names it."""
        return _MACHINES.get(self.machine, f"ELF machine {self.machine}")

    def offset_of(self, address: int, size: int = 1) -> int | None:
        """Where in the file these bytes of memory come from, if they do."""
        load = self._load_at(address)
        if load is None or address + size > load.address + load.size:
            return None
        return load.offset + address - load.address

    def starting_at(self, address: int, what: str) -> memoryview:
        """The bytes from this address to the end of its segment."""
        load = self._load_at(address)
        if load is None:
            raise Malformed(f"it is damaged: {what} lies outside what is loaded")
        return self.data[load.offset + address - load.address : load.offset + load.size]

    def _load_at(self, address: int) -> Segment | None:
        before = bisect_right(self.loads, address, key=lambda load: load.address)
        load = self.loads[before - 1] if before else None
        return load if load and address < load.address + load.size else None


def read_host_file(data: memoryview) -> HostFile:
    """Refuses what cannot be mapped. An object file has no segments, and passes."""
    header = _HEADER.unpack_from(elf_header(data))
    version, system, padding, kind, machine, version_again, table, entry_size, count = header
    if machine == MACHINE_CUDA:
        raise Malformed("it is a bare cubin; give the shared object that holds it")
    if kind == ET_REL:
        return HostFile(data, kind, machine, (), ())
    if kind not in (ET_EXEC, ET_DYN):
        raise Malformed(f"it is an ELF file of type {kind}, neither a library nor a program")
    if system not in (_SYSTEM_V, _GNU):
        raise Malformed(f"it is not for Linux: its header names operating system {system}")
    if (version, version_again, entry_size) != (1, 1, _SEGMENT.size) or any(padding):
        raise Malformed("its ELF header is damaged")
    rows = span(data, table, count * entry_size, "the program headers")
    segments = tuple(map(Segment._make, _SEGMENT.iter_unpack(rows)))
    loads = tuple(segment for segment in segments if segment.type == PT_LOAD)
    _check_loads(data, loads)
    return HostFile(data, kind, machine, segments, loads)


def _check_loads(data: memoryview, loads: tuple[Segment, ...]) -> None:
    if not loads:
        raise Malformed("it cannot be mapped: it has no loadable segment")
    for load in loads:
        if load.size:
            span(data, load.offset, load.size, "a loadable segment")
        if (load.address - load.offset) % PAGE:
            raise Malformed(
                f"it cannot be mapped: the segment at {load.address:#x} is not page-aligned with "
                "its place in the file, as strip after patchelf can leave it; link it again"
            )
        if not load.size <= load.memory_size < _ADDRESS_SPACE - load.address:
            raise Malformed(f"it cannot be mapped: the segment at {load.address:#x} has a bad size")
    if any(_covers(later, earlier) for earlier, later in pairwise(loads)):
        raise Malformed("it cannot be mapped: its segments overlap or are out of order")


def _covers(later: Segment, earlier: Segment) -> bool:
    """Whole pages are mapped, so two segments may share one only if they agree on its bytes."""
    agree = later.address - later.offset == earlier.address - earlier.offset
    start = later.address if agree else later.address - later.address % PAGE
    return start < earlier.address + earlier.memory_size

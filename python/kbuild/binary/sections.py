"""The header and section table of an ELF file, with every offset checked.

A library holds up to thousands of cubins with thousands of sections each, which pyelftools would
take minutes to list. A cubin is read by its sections, and a host file by its `segments.py`.
"""

import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from kbuild.binary import limits
from kbuild.binary.limits import Malformed

ELF_MAGIC = b"\x7fELF"
ELF64_LITTLE = ELF_MAGIC + b"\x02\x01"
MACHINE_CUDA = 190

_HEADER = struct.Struct("<8xB7xHHI8xQQI2xHHHHH")
_SECTION = struct.Struct("<IIQQQQI20x")
_SHN_XINDEX = 0xFFFF


class Section(NamedTuple):
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


class Header(NamedTuple):
    abi_version: int
    type: int
    machine: int
    version: int
    segments_at: int
    sections_at: int
    flags: int
    segment_bytes: int
    segments: int
    section_bytes: int
    sections: int
    names_index: int


class Elf(msgspec.Struct, frozen=True):
    data: memoryview
    header: Header
    sections: tuple[Section, ...]

    def named(self, name: str) -> Iterator[Section]:
        return (section for section in self.sections if section.name == name)

    def contents(self, section: Section) -> memoryview:
        return span(self.data, section.offset, section.size, f"section {section.name[:80]}")


class Strings:
    """A string table. Names may share bytes, but not so many that they fill the memory."""

    def __init__(self, table: memoryview, on_read: Callable[[int], None] | None = None) -> None:
        limits.check_limit(len(table), limits.TABLE_BYTES, "bytes in one string table")
        self._table, self._on_read = bytes(table), on_read
        self._budget = 2 * len(table) + 8 * limits.MIB

    def __getitem__(self, offset: int) -> str:
        return self.raw(offset).decode(errors="replace")

    def raw(self, offset: int) -> bytes:
        end = self._table.find(b"\0", offset)
        self._budget -= end - offset
        if end < 0:
            raise Malformed("a string table is damaged")
        if self._budget < 0:
            raise Malformed("a string table is damaged: its names use the same bytes over and over")
        if self._on_read:
            self._on_read(end - offset)
        return self._table[offset:end]


def span(data: memoryview, offset: int, size: int, what: str) -> memoryview:
    if offset + size > len(data):
        raise Malformed(
            f"it is cut short or damaged: {what} would end at byte {offset + size:,} "
            f"of {len(data):,}"
        )
    return data[offset : offset + size]


def elf_header(data: memoryview) -> memoryview:
    if data[:4] != ELF_MAGIC:
        raise Malformed("it is not an ELF file" if data else "it is empty")
    header = span(data, 0, _HEADER.size, "the ELF header")
    if header[:6] != ELF64_LITTLE:
        raise Malformed("it is not 64-bit little-endian ELF, as all CUDA code is")
    return header


def read_header(data: memoryview) -> Header:
    return Header._make(_HEADER.unpack(elf_header(data)))


def section_rows(header: Header, table: memoryview) -> list[tuple[Any, ...]]:
    """A `Section`'s fields, with an offset for the name. `table` starts with the section table."""
    if not header.sections_at or header.section_bytes != _SECTION.size:
        raise Malformed("its ELF header is damaged")
    # Numbers that do not fit the header stand in the first section's entry.
    first = Section._make(_SECTION.unpack(span(table, 0, _SECTION.size, "the section table")))
    count = header.sections or first.size
    limits.check_limit(count, limits.SECTIONS, "sections")
    rows = span(table, 0, count * _SECTION.size, "the section table")
    return list(_SECTION.iter_unpack(rows))


def read_elf(data: memoryview) -> Elf:
    header = read_header(data)
    rows = section_rows(header, data[header.sections_at :])
    names = rows[0][-1] if rows and header.names_index == _SHN_XINDEX else header.names_index
    if not 0 < names < len(rows):
        raise Malformed("its ELF header is damaged")
    names_at = Section._make(rows[names])
    strings = Strings(span(data, names_at.offset, names_at.size, "the section names"))
    return Elf(data, header, tuple(Section(strings[row[0]], *row[1:]) for row in rows))

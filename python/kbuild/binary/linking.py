"""A file as the dynamic linker takes it: what it asks for, and what a lookup finds in it.

Neither record holds on to the file's bytes, so that thousands can be kept with no file open.
"""

import os
from collections.abc import Iterator
from itertools import compress
from operator import not_
from typing import NamedTuple

import msgspec

from kbuild.binary import limits
from kbuild.binary.dynamic import (
    NO_VERSION,
    RELOCATION,
    SYMBOL,
    VERSION_NUMBER,
    DynamicTables,
    NeededVersion,
    defined_versions,
    is_visible_definition,
    needed_versions,
)
from kbuild.binary.search import fatbin_sections
from kbuild.binary.sections import Strings, span
from kbuild.binary.segments import PT_GNU_STACK, PT_INTERP, PT_TLS, HostFile

_DF_STATIC_TLS, _DF_1_NODEFLIB = 0x10, 0x800
_GLOBAL = 1
_OLDEST_VERSION = 2
_PATH_BYTES = 4096


class Reference(NamedTuple):
    """A symbol that must be found in another file."""

    name: bytes
    version: str | None = None
    library: str | None = None  # the one that had that version at link time


class Needs(msgspec.Struct, frozen=True, kw_only=True):
    machine: str
    is_library: bool = True
    soname: str | None = None
    interpreter: str | None = None
    libraries: tuple[str, ...] = ()
    rpath: str | None = None  # which a RUNPATH cancels
    runpath: str | None = None
    shuns_system_folders: bool = False
    versions: tuple[NeededVersion, ...] = ()
    references: tuple[Reference, ...] = ()
    executable_stack: bool = False
    static_tls_bytes: int = 0
    has_fatbins: bool = False


def read_needs(file: HostFile) -> Needs:
    tables = DynamicTables(file)
    values, names = tables.values, tables.strings()
    segments = {segment.type: segment for segment in file.segments}

    def text(tag: str) -> str | None:
        return os.fsdecode(names.raw(values[tag])) if tag in values else None

    interpreter = None
    if named := segments.get(PT_INTERP):
        path = span(file.data, named.offset, min(named.size, _PATH_BYTES), "its loader's name")
        interpreter = os.fsdecode(bytes(path).partition(b"\0")[0])
    stack, tls = segments.get(PT_GNU_STACK), segments.get(PT_TLS)
    tls_is_static = values.get("DT_FLAGS", 0) & _DF_STATIC_TLS
    versions = needed_versions(tables, names)
    return Needs(
        machine=file.processor,
        is_library=tables.is_library,
        soname=text("DT_SONAME"),
        interpreter=interpreter,
        libraries=tuple(
            os.fsdecode(names.raw(value)) for tag, value in tables.entries if tag == "DT_NEEDED"
        ),
        rpath=None if "DT_RUNPATH" in values else text("DT_RPATH"),
        runpath=text("DT_RUNPATH"),
        shuns_system_folders=bool(values.get("DT_FLAGS_1", 0) & _DF_1_NODEFLIB),
        versions=tuple(versions),
        references=tuple(_references(tables, names, versions)),
        executable_stack=stack.executable if stack else file.processor == "x86_64",
        static_tls_bytes=tls.memory_size if tls and tls_is_static else 0,
        has_fatbins=bool(fatbin_sections(file)),
    )


def _references(
    tables: DynamicTables, names: Strings, versions: list[NeededVersion]
) -> Iterator[Reference]:
    """Only what a relocation names is looked up, and a weak symbol may be absent."""
    without_symbols = tables.values.get("DT_RELACOUNT", 0) * RELOCATION.size
    both = (tables.relocations()[without_symbols:], tables.relocations("DT_JMPREL", "DT_PLTRELSZ"))
    used = set().union(*(rows.cast("I")[3::6] for rows in both if rows))
    total = max(used, default=0) + 1
    limits.check_limit(total, limits.SYMBOLS, "dynamic symbols")
    if not (rows := tables.table("DT_SYMTAB", total * SYMBOL.size)):
        return
    undefined = compress(range(total), map(not_, rows.cast("H")[3::12]))
    table = tables.table("DT_VERSYM", total * 2)
    numbers = table.cast("H") if table else bytes(total)
    by_number = {version.number: version[:2] for version in versions}
    for index in filter(used.__contains__, undefined):
        name, info, _, _, _ = SYMBOL.unpack_from(rows, index * SYMBOL.size)
        if info >> 4 == _GLOBAL:
            yield Reference(names.raw(name), *by_number.get(numbers[index] & VERSION_NUMBER, ()))


class Definitions:
    """The symbols of a file, and the rules by which glibc matches their versions."""

    def __init__(self, file: HostFile, needs: Needs) -> None:
        tables = DynamicTables(file)
        names = tables.strings()
        self._hashed = tables.hash_table(lambda *place: memoryview(bytes(tables.read(*place))))
        total = self._hashed.symbols if self._hashed else 0
        self._rows = bytes(tables.table("DT_SYMTAB", total * SYMBOL.size))
        self._names = bytes(tables.table("DT_STRTAB", tables.values.get("DT_STRSZ", 0)))
        self._numbers = memoryview(bytes(tables.table("DT_VERSYM", total * 2))).cast("H")
        defined = defined_versions(tables, names)
        self.versions = frozenset(defined.values())
        # A program holds copies of its libraries' variables, under their versions.
        copied = {version.number: version.name for version in needs.versions}
        self._version_names = copied | defined
        self.has_version_table = bool(self._numbers and self._version_names)
        self._version_names.pop(NO_VERSION, None)

    def mentions(self, text: bytes) -> bool:
        return text in self._names

    def defines(self, name: bytes, version: str | None = None) -> bool:
        if not (self._hashed and self._rows and (candidates := self._hashed.candidates(name))):
            return False
        found = [index for index in candidates if self._is_definition_of(name, index)]
        if not self.has_version_table:
            return bool(found)
        numbers = [self._numbers[index] for index in found]
        defaults = [number for number in numbers if number <= VERSION_NUMBER]
        if version is None:
            oldest = any(number & VERSION_NUMBER <= _OLDEST_VERSION for number in numbers)
            return oldest or len(defaults) == 1
        versions = [self._version_names.get(number & VERSION_NUMBER) for number in numbers]
        return version in versions or any(number not in self._version_names for number in defaults)

    def _is_definition_of(self, name: bytes, index: int) -> bool:
        at, info, visibility, section, value = SYMBOL.unpack_from(self._rows, index * SYMBOL.size)
        return (
            section != 0
            and self._names.startswith(name + b"\0", at)
            and is_visible_definition(info, visibility, section, value)
        )

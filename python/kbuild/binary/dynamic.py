"""What a library gives to the dynamic loader and asks of it, from its dynamic segment.

pyelftools names the entries. The walk over them is ours, so that every offset is checked, and so
that nobody waits for the DWARF reader that its ELFFile imports.
"""

import struct
from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import Literal, NamedTuple, TypeVar

import msgspec
from elftools.elf.enums import ENUM_D_TAG_COMMON

from kbuild.binary import limits
from kbuild.binary.hash_tables import GnuHashTable, HashTable, SystemVHashTable
from kbuild.binary.limits import Malformed
from kbuild.binary.sections import Strings, span
from kbuild.binary.segments import ET_DYN, ET_EXEC, PT_DYNAMIC, HostFile

Binding = Literal["global", "weak", "unique"]
_Item = TypeVar("_Item")

SYMBOL = struct.Struct("<IBBHQ8x")  # name, binding and type, visibility, section, value
RELOCATION = struct.Struct("<Q4xIQ")  # place, symbol, addend
_ENTRY = struct.Struct("<qQ")  # of the dynamic segment: tag, value
_TAGS = {number: name for name, number in ENUM_D_TAG_COMMON.items()}
_SHN_UNDEF, _SHN_ABS = 0, 0xFFF1
_BINDINGS: dict[int, Binding] = {1: "global", 2: "weak", 10: "unique"}
_FUNCTIONS = (2, 10)  # FUNC, GNU_IFUNC
_TLS = 6
_DATA = (0, 1, 5, _TLS)  # with NOTYPE, OBJECT and COMMON
_INVISIBLE = (1, 2)  # INTERNAL, HIDDEN
_DF_1_NOOPEN, _DF_1_PIE = 0x40, 0x8000000
_VER_FLG_WEAK = 2
VERSION_NUMBER = 0x7FFF  # the bit above it hides a version
NO_VERSION = 1  # which stands for the file itself
_NOTHING = memoryview(b"")

# The links of the chains of versions. Each ends with the distance to the next.
_VERDEF = struct.Struct("<4xH6xII")  # number, the distance to its name
_VERNEED = struct.Struct("<H2xIII")  # format, file, the distance to its versions
_VERNAUX = struct.Struct("<4xHHII")  # flags, number, name


class Export(msgspec.Struct, frozen=True, order=True):
    name: str
    is_function: bool
    binding: Binding
    version: str = ""


class NeededVersion(NamedTuple):
    name: str
    library: str
    number: int  # by which its symbols name it
    weak: bool


class Dynamic(NamedTuple):
    is_library: bool  # one that dlopen takes: no program, and no object file
    soname: str | None
    needed: tuple[str, ...]
    exports: tuple[Export, ...]
    undefined: tuple[str, ...]
    symbol_versions: tuple[str, ...]


class DynamicTables:
    """The tables that the dynamic segment points to. All that is read counts against one limit."""

    def __init__(self, file: HostFile) -> None:
        self._file, self._bytes_read = file, 0
        self.entries = _bounded(self._entries(), "dynamic entries")
        self.values = dict(self.entries)  # of a repeated tag, the loader takes the last
        for tag in ("DT_SYMENT", "DT_RELAENT"):
            if (size := self.values.get(tag, SYMBOL.size)) != SYMBOL.size:
                raise Malformed(f"its dynamic tables are damaged: {tag} is {size}, not 24")

    @property
    def is_program(self) -> bool:
        return self._file.type == ET_EXEC or bool(self.values.get("DT_FLAGS_1", 0) & _DF_1_PIE)

    @property
    def is_library(self) -> bool:
        flags = self.values.get("DT_FLAGS_1", 0)
        return self._file.type == ET_DYN and not flags & (_DF_1_PIE | _DF_1_NOOPEN)

    def strings(self) -> Strings:
        return Strings(self.table("DT_STRTAB", self.values.get("DT_STRSZ", 0)), self.count)

    def hash_table(self, read: Callable[[int, int], memoryview]) -> HashTable | None:
        if "DT_GNU_HASH" in self.values:
            return GnuHashTable(read, self.values["DT_GNU_HASH"])
        if "DT_HASH" in self.values:
            return SystemVHashTable(read, self.values["DT_HASH"])
        return None

    def read(self, address: int, size: int) -> memoryview:
        self.count(size)
        what = "a dynamic table"
        return span(self._file.starting_at(address, what), 0, size, what) if size else _NOTHING

    def table(self, tag: str, size: int) -> memoryview:
        return self.read(self.values[tag], size) if tag in self.values else _NOTHING

    def relocations(self, tag: str = "DT_RELA", size_tag: str = "DT_RELASZ") -> memoryview:
        size = self.values.get(size_tag, 0)
        return self.table(tag, size - size % RELOCATION.size)

    def count(self, size: int) -> None:
        self._bytes_read += size
        limits.check_limit(self._bytes_read, limits.TABLE_BYTES, "or more bytes of dynamic tables")

    def _entries(self) -> Iterator[tuple[str, int]]:
        segments = [one for one in self._file.segments if one.type == PT_DYNAMIC and one.size]
        if not segments:
            if self._file.type == ET_DYN:
                raise Malformed("it cannot be loaded: it has no dynamic segment")
            return
        for address in count(segments[-1].address, _ENTRY.size):
            tag, value = _ENTRY.unpack(self.read(address, _ENTRY.size))
            if not tag:
                return
            yield _TAGS.get(tag, ""), value


def read_dynamic(file: HostFile) -> Dynamic:
    tables = DynamicTables(file)
    values, names = tables.values, tables.strings()
    exports, undefined = _symbols(tables, names)
    versions = (version.name for version in needed_versions(tables, names))
    return Dynamic(
        is_library=tables.is_library,
        soname=names[values["DT_SONAME"]] if "DT_SONAME" in values else None,
        needed=tuple(names[value] for tag, value in tables.entries if tag == "DT_NEEDED"),
        exports=tuple(sorted(set(exports))),
        undefined=tuple(sorted(set(undefined))),
        symbol_versions=tuple(sorted(set(versions))),
    )


def is_visible_definition(info: int, visibility: int, section: int, value: int) -> bool:
    """Whether a lookup that reaches this row of the symbol table takes it."""
    return (
        info >> 4 in _BINDINGS
        and info & 0xF in _FUNCTIONS + _DATA
        and bool(value or section == _SHN_ABS or info & 0xF == _TLS)
        and visibility & 3 not in _INVISIBLE
    )


def needed_versions(tables: DynamicTables, names: Strings) -> list[NeededVersion]:
    return _bounded(_needed_versions(tables, names), "symbol versions")


def defined_versions(tables: DynamicTables, names: Strings) -> dict[int, str]:
    """By their numbers."""
    if "DT_VERDEF" not in tables.values:
        return {}
    chain = _chain(tables, _VERDEF, tables.values["DT_VERDEF"])
    return {
        number & VERSION_NUMBER: names[tables.read(at + to_name, 4).cast("I")[0]]
        for at, number, to_name in _bounded(chain, "symbol versions")
    }


def _symbols(tables: DynamicTables, names: Strings) -> tuple[list[Export], list[str]]:
    """Nothing states how many there are. The loader reaches them by hash, or from a relocation."""
    hashed, is_program = tables.hash_table(tables.read), tables.is_program
    total = max(hashed.symbols if hashed else 0, _last_relocated_symbol(tables) + 1)
    limits.check_limit(total, limits.SYMBOLS, "dynamic symbols")
    rows = SYMBOL.iter_unpack(tables.table("DT_SYMTAB", total * SYMBOL.size))
    versions = defined_versions(tables, names)
    versions.pop(NO_VERSION, None)
    numbers = (tables.table("DT_VERSYM", total * 2) if versions else _NOTHING).cast("H")
    exports, undefined = [], []
    for index, (name, info, visibility, section, value) in enumerate(rows):
        binding, kind = _BINDINGS.get(info >> 4), info & 0xF
        if binding is None:
            continue
        # A program gives an import the address of its stub. In a library, dlsym would return that.
        if section == _SHN_UNDEF and (is_program or not value):
            undefined.append(names[name])
        elif (
            is_visible_definition(info, visibility, section, value)
            and hashed
            and hashed.finds(spelling := names.raw(name), index)
        ):
            text = spelling.decode(errors="replace")
            version = versions.get(numbers[index] & VERSION_NUMBER, "") if numbers else ""
            exports.append(Export(text, kind in _FUNCTIONS, binding, version))
    return exports, undefined


def _last_relocated_symbol(tables: DynamicTables) -> int:
    both = (tables.relocations(), tables.relocations("DT_JMPREL", "DT_PLTRELSZ"))
    return max((max(rows.cast("I")[3::6]) for rows in both if rows), default=0)


def _needed_versions(tables: DynamicTables, names: Strings) -> Iterator[NeededVersion]:
    """A chain of files, each with a chain of versions. The loader heeds neither one's count."""
    if "DT_VERNEED" not in tables.values:
        return
    for at, form, file, to_versions in _chain(tables, _VERNEED, tables.values["DT_VERNEED"]):
        if form != 1:
            raise Malformed("its table of symbol versions is damaged")
        for _, flags, number, name in _chain(tables, _VERNAUX, at + to_versions):
            weak = bool(flags & _VER_FLG_WEAK)
            yield NeededVersion(names[name], names[file], number & VERSION_NUMBER, weak)


def _chain(tables: DynamicTables, link: struct.Struct, at: int) -> Iterator[tuple[int, ...]]:
    """Each link's address, then its fields."""
    while True:
        *fields, to_next = link.unpack(tables.read(at, link.size))
        yield at, *fields
        if not to_next:
            return
        at += to_next


def _bounded(items: Iterator[_Item], what: str) -> list[_Item]:
    taken = list(islice(items, limits.DYNAMIC_ENTRIES + 1))
    limits.check_limit(len(taken), limits.DYNAMIC_ENTRIES, f"or more {what}")
    return taken

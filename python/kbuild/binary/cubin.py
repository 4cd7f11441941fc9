"""Cubins: one architecture's machine code, in an ELF file of its own."""

import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from kbuild.binary import limits
from kbuild.binary.limits import Malformed
from kbuild.binary.sass import sass_stub
from kbuild.binary.sections import MACHINE_CUDA, Section, Strings, read_elf, span
from kbuild.targets.arch import Arch
from kbuild.targets.gpu_code import Stub

_SHT_SYMTAB = 2
_SYMBOL = struct.Struct("<IBBHQQ")  # name, type and binding, other, section, value, size
_STT_FUNC, _IS_KERNEL = 2, 0x10

_ATTRIBUTE = struct.Struct("<BBH")  # format, attribute, then a value or the length of one
_SIZED = 4
_FRAME_SIZE, _MINIMUM_STACK, _REGISTERS = 0x11, 0x12, 0x2F
_OF_SYMBOL = struct.Struct("<II")
_PARAMETER, _WIDE_PARAMETER = 0x17, 0x45
_PARAMETER_INFO = struct.Struct("<4xH2xI")  # ordinal, a word that holds the size

_EXTERNS = 0x0F  # the symbols of the functions that the driver supplies to a kernel
_LAUNCH_BOUNDS = (0x05, 0x10, 0x3D)  # the most threads, the exact threads, a cluster's blocks
_ANNOTATIONS, _SPILL = 0x55, 1  # pairs of a kind and an instruction's offset

_LAST_OLD_ABI = 7
# The `a` of sm_90a is a bit of the header's flags, and since CUDA 13 a record in .nv.compat.
_OLD_SPECIFIC, _SPECIFIC, _SPECIFIC_RECORD = 0x800, 0x8, (2, 9, 1)


class Resources(msgspec.Struct, frozen=True):
    """What one kernel takes, in bytes but for the registers. PTX settles only the parameters."""

    parameters: tuple[int, ...]
    registers: int | None = None
    stack: int | None = None
    shared: int | None = None


class Symbol(NamedTuple):
    name: str
    section: str | None  # None for what the driver supplies
    value: int
    size: int


def is_cubin(data: bytes) -> bool:
    return data.startswith(b"\x7fELF") and int.from_bytes(data[18:20], "little") == MACHINE_CUDA


class Cubin:
    def __init__(self, data: memoryview) -> None:
        try:
            self._elf = read_elf(data)
        except Malformed as error:
            raise Malformed(f"one of its SASS images is damaged ({error})") from error
        self._sections = {section.name: section for section in self._elf.sections}
        self.size = len(data)

    @property
    def toolkit(self) -> tuple[int, int] | None:
        if self._elf.header.abi_version <= _LAST_OLD_ABI:
            version = self._elf.header.version
            return divmod(version, 10) if version > 1 else None
        note = self.contents(".note.nv.tkinfo")
        release = re.search(rb"release ([0-9]{1,3})\.([0-9]{1,3})", note)
        return (int(release[1]), int(release[2])) if release else None

    @property
    def arch(self) -> Arch:
        """Code for `sm_100f` is that for `sm_100`: only a fatbin tells them apart."""
        flags = self._elf.header.flags
        if self._elf.header.abi_version <= _LAST_OLD_ABI:
            return Arch(flags & 0xFF, "a" if flags & _OLD_SPECIFIC else "")
        records = (record for record, _ in _records(self.contents(".nv.compat")))
        specific = flags & _SPECIFIC or _SPECIFIC_RECORD in records
        return Arch(flags >> 8 & 0xFF, "a" if specific else "")

    def kernel_names(self) -> dict[int, str]:
        """The mangled names, by symbol index."""
        return self._functions(lambda other, _: bool(other & _IS_KERNEL))

    def stubs(self) -> dict[str, Stub]:
        """The kernels that do nothing, or nothing but fail."""
        imported = self._functions(lambda _, section: not section)
        stubs, number = {}, self.arch.number
        for name in self._kernels_with_sound_sections():
            calls = {
                imported.get(symbol, "")
                for attribute, value in _attributes(self.contents(f".nv.info.{name}"))
                if attribute == _EXTERNS
                for symbol in value[: len(value) & ~3].cast("I")
            }
            if stub := sass_stub(self.contents(f".text.{name}"), number, calls):
                stubs[name] = stub
        return stubs

    def kernels(self) -> dict[str, Resources]:
        by_symbol: dict[tuple[int, int], int] = {}
        for attribute, value in _attributes(self.contents(".nv.info")):
            if attribute in (_REGISTERS, _MINIMUM_STACK, _FRAME_SIZE):
                symbol, amount = _OF_SYMBOL.unpack(span(value, 0, _OF_SYMBOL.size, "an attribute"))
                by_symbol[symbol, attribute] = amount
        return {
            name: Resources(
                parameters=_parameters(self.contents(f".nv.info.{name}")),
                registers=by_symbol.get((symbol, _REGISTERS)),
                stack=by_symbol.get((symbol, _MINIMUM_STACK), by_symbol.get((symbol, _FRAME_SIZE))),
                shared=self._size(f".nv.shared.{name}"),
            )
            for name, symbol in self._kernels_with_sound_sections().items()
        }

    def launch_bounds(self, kernel: str) -> list[tuple[int, bytes]]:
        attributes = _attributes(self.contents(f".nv.info.{kernel}"))
        return sorted((one, bytes(value)) for one, value in attributes if one in _LAUNCH_BOUNDS)

    def spills(self, kernel: str) -> int | None:
        """How many instructions spill a register or refill one. An older ptxas marks none."""
        count = sum(
            value[: len(value) & ~7].cast("I")[::2].tolist().count(_SPILL)
            for attribute, value in _attributes(self.contents(f".nv.info.{kernel}"))
            if attribute == _ANNOTATIONS
        )
        return count if count or self._elf.header.abi_version > _LAST_OLD_ABI else None

    def symbols(self) -> list[Symbol]:
        names, rows = self._symbol_table()
        sections = dict(enumerate((section.name for section in self._elf.sections[1:]), 1))
        return [Symbol(names[name], sections.get(at), *extent) for name, _, _, at, *extent in rows]

    def section(self, name: str) -> Section | None:
        return self._sections.get(name)

    def contents(self, name: str) -> memoryview:
        section = self._sections.get(name)
        return self._elf.contents(section) if section else memoryview(b"")

    def _kernels_with_sound_sections(self) -> dict[str, int]:
        symbols = {name: symbol for symbol, name in self.kernel_names().items()}
        if sum(self._size(f".nv.info.{name}") for name in symbols) > len(self._elf.data):
            raise Malformed("one of its SASS images is damaged: its sections overlap")
        return symbols

    def _functions(self, wanted: Callable[[int, int], bool]) -> dict[int, str]:
        names, rows = self._symbol_table()
        return {
            index: names[name]
            for index, (name, info, other, section, _, _) in enumerate(rows)
            if info & 0xF == _STT_FUNC and wanted(other, section)
        }

    def _symbol_table(self) -> tuple[Strings, Iterator[tuple[int, ...]]]:
        sections = self._elf.sections
        table = next((section for section in sections if section.type == _SHT_SYMTAB), None)
        if table is None:
            return Strings(memoryview(b"")), iter(())
        if table.size % _SYMBOL.size or table.link >= len(sections):
            raise Malformed("the symbol table of one of its SASS images is damaged")
        limits.check_limit(table.size // _SYMBOL.size, limits.SYMBOLS, "symbols in one image")
        names = Strings(self._elf.contents(sections[table.link]))
        return names, _SYMBOL.iter_unpack(self._elf.contents(table))

    def _size(self, name: str) -> int:
        return self._sections[name].size if name in self._sections else 0


def _records(info: memoryview) -> Iterator[tuple[tuple[int, int, int], memoryview]]:
    offset = 0
    while offset + _ATTRIBUTE.size <= len(info):
        form, _, size = record = _ATTRIBUTE.unpack_from(info, offset)
        if not 0 < form <= _SIZED:
            raise Malformed("one of its SASS images is damaged: an attribute has no known format")
        data = span(info, offset + _ATTRIBUTE.size, size if form == _SIZED else 0, "an attribute")
        yield record, data
        offset += _ATTRIBUTE.size + len(data)


def _attributes(info: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The records of an `.nv.info` section that carry data of their own."""
    return ((attribute, data) for (form, attribute, _), data in _records(info) if form == _SIZED)


def _parameters(info: memoryview) -> tuple[int, ...]:
    sizes = {}
    for attribute, value in _attributes(info):
        if attribute in (_PARAMETER, _WIDE_PARAMETER):
            ordinal, word = _PARAMETER_INFO.unpack(span(value, 0, _PARAMETER_INFO.size, "a record"))
            sizes[ordinal] = word >> 18 if attribute == _PARAMETER else word & 0xFFFF
    return tuple(size for _, size in sorted(sizes.items()))

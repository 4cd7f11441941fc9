"""The digests of the kernels in a cubin.

A kernel's instructions depend on its neighbours in one way: all share a constant bank for their
`__constant__` variables, and one for the addresses of all else. So each offset into those is
replaced by what lies there. NVIDIA does not publish the encoding, and the tests hold this to what
ptxas writes. An offset that is not understood makes the whole bank count.
"""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from kbuild.binary import limits
from kbuild.binary.cubin import Cubin, Symbol
from kbuild.binary.digests.parts import (
    NUMBERED,
    KernelCode,
    Part,
    Parts,
    digest_of,
    is_source_path,
    with_stable_names,
)
from kbuild.binary.limits import Malformed

_VARIABLES, _ADDRESSES = 3, 4
_BANKS = {_VARIABLES: ".nv.constant3", _ADDRESSES: ".nv.constant4"}
# From each architecture on, where bank 0 has the address through which pointers reach variables.
_WINDOWS = {70: 0x50, 90: 0xD0, 100: 0x120}
_RELOCATIONS = {".rel": struct.Struct("<QII"), ".rela": struct.Struct("<QIIq")}
_SHT_NOBITS = 8
_ASSERT = "__assertfail"

# From sm_70 on. In an instruction's low word, a constant's offset ends at bit 53; its bank follows.
_INSTRUCTION_BYTES = 16
_FORMS_WITH_A_CONSTANT = (3, 5)  # in bits 9 to 11
_BARRIER = 0xB1D  # which has its number where a bank would be
_LOAD, _UNIFORM_LOAD, _INDEXED_UNIFORM_LOAD = 0xB82, 0x7AC, 0xABB
_MOVE, _MULTIPLY_ADDS = 0x802, (0x424, 0x431, 0x435)  # of a number; 0 * 0 + n is a move too
_CALL, _ZERO_REGISTER = 0x143, 0xFF
_LINE_REGISTER = 8  # the third argument of __assertfail
_NEARBY = 64  # instructions

_Key = Symbol | str  # a string names a whole section


class _Relocation(NamedTuple):
    offset: int
    type: int
    symbol: Symbol
    addend: int = 0


def sass_digests(image: memoryview) -> dict[str, KernelCode]:
    cubin = Cubin(image)
    parts = Parts[_Key](_Reader(cubin).part)
    kernels = {}
    for name, taken in cubin.kernels().items():
        launch = repr((parts.digest(f".text.{name}"), taken.parameters, cubin.launch_bounds(name)))
        resources = {
            "registers": taken.registers,
            "spills": cubin.spills(name) if taken.stack else 0,
            "stack": taken.stack,
            "shared": taken.shared,
        }
        known = tuple((what, amount) for what, amount in resources.items() if amount is not None)
        stable = with_stable_names(name.encode()).decode(errors="replace")
        kernels[stable] = KernelCode(digest_of(launch.encode()).hex()[:16], known)
    return kernels


class _Reader:
    def __init__(self, cubin: Cubin) -> None:
        self._cubin, self._symbols = cubin, cubin.symbols()
        self._relocations = cache(self._read_relocations)
        self._bytes_read = 0
        self._understood = cubin.arch.number >= 70
        self._window = max(
            (at for sm, at in _WINDOWS.items() if sm <= cubin.arch.number), default=0
        )
        self._banks = [bank for bank, name in _BANKS.items() if cubin.section(name)]
        self._slots = {one.offset: one for one in self._relocations(_BANKS[_ADDRESSES])}
        in_bank = (one for one in self._symbols if one.section == _BANKS[_VARIABLES] and one.size)
        self._variables = sorted(in_bank, key=lambda one: one.value)

    def part(self, key: _Key) -> Part[_Key]:
        if isinstance(key, str):
            return self._code(key) if key.startswith(".text.") else self._data(key, b"")
        name = with_stable_names(key.name.encode())
        if key.section is None:
            return Part(digest_of(name))
        if key.section.startswith(".text.") or not key.size:
            return Part(digest_of(b"%d" % key.value), [key.section])
        return self._data(key.section, b"" if NUMBERED.fullmatch(name) else name, key)

    def _data(self, section: str, name: bytes, variable: Symbol | None = None) -> Part[_Key]:
        data = self._stored(section)
        start, size = (variable.value, variable.size) if variable else (0, len(data))
        data = self._counted(data[start : start + size])
        if variable and not name and is_source_path(data):
            return Part(digest_of())
        relocations = self._relocations(section)
        first, last = (bisect_left(relocations, (at,)) for at in (start, start + size))
        within = relocations[first:last]
        places = [(one.offset - start, one.type, one.addend) for one in within]
        return Part(
            digest_of(name, data, repr((size, places)).encode()), [r.symbol for r in within]
        )

    def _code(self, section: str) -> Part[_Key]:
        code = bytearray(self._counted(self._stored(section)))
        words = memoryview(code)[: len(code) & -_INSTRUCTION_BYTES].cast("Q")[::2]
        mentions: list[tuple[int, _Key, object]] = [
            (one.offset // _INSTRUCTION_BYTES, one.symbol, (one.offset, one.type, one.addend))
            for one in self._relocations(section)
        ]
        if not self._understood:
            mentions += [(0, _BANKS[bank], None) for bank in self._banks]
        elif self._banks:
            mentions += [(at, *self._take_constant(words, at)) for at in _readers(words, _BANKS)]
            offsets = (_offset(words[at])[0] for at in _readers(words, [0]))
            if _VARIABLES in self._banks and self._window in offsets:
                mentions.append((0, _BANKS[_VARIABLES], None))
        for at, used, _ in mentions:
            if self._understood and isinstance(used, Symbol) and used.name == _ASSERT:
                _forget_the_line(words, at)
        literals = self._counted(self._stored(section.replace(".text.", ".nv.constant2.", 1)))
        places = repr([(at, detail) for at, _, detail in mentions]).encode()
        return Part(digest_of(code, literals, places), [used for _, used, _ in mentions])

    def _take_constant(self, words: memoryview, at: int) -> tuple[_Key, object]:
        """What an instruction reads, and where in that. Its offset is then cleared."""
        word = words[at]
        (opcode, _, index), bank = _fields(word), word >> 54 & 0x1F
        (offset, field), move = _offset(word), None
        if opcode in (_LOAD, _UNIFORM_LOAD, _INDEXED_UNIFORM_LOAD) and index != _ZERO_REGISTER:
            # So a function's address is loaded. An index into a variable is known only at run time.
            if (opcode, bank) == (_LOAD, _ADDRESSES):
                move = _last_number_put(words, at, index)
            if move is None:
                return _BANKS[bank], None
            offset += words[move] >> 32
        if not (found := self._at(bank, offset)):
            return _BANKS[bank], None
        words[at] &= ~field
        if move is not None:
            words[move] &= 0xFFFFFFFF
        return found

    def _at(self, bank: int, offset: int) -> tuple[_Key, object] | None:
        if bank == _ADDRESSES:
            slot = self._slots.get(offset & ~7)
            return slot and (slot.symbol, (offset & 7, slot.type, slot.addend))
        after = bisect_right(self._variables, offset, key=lambda one: one.value)
        if after and offset < (variable := self._variables[after - 1]).value + variable.size:
            return variable, offset - variable.value
        return None

    def _stored(self, name: str) -> memoryview:
        section = self._cubin.section(name)
        return self._cubin.contents(name if section and section.type != _SHT_NOBITS else "")

    def _counted(self, data: memoryview) -> memoryview:
        self._bytes_read += len(data)
        if self._bytes_read > 4 * self._cubin.size + limits.MIB:
            raise Malformed("one of its SASS images is damaged: its sections overlap")
        return data

    def _read_relocations(self, section: str) -> list[_Relocation]:
        found = []
        for prefix, row in _RELOCATIONS.items():
            table = self._counted(self._cubin.contents(prefix + section))
            rows = list(row.iter_unpack(table[: len(table) - len(table) % row.size]))
            if any(symbol >= len(self._symbols) for _, _, symbol, *_ in rows):
                raise Malformed("one of its SASS images is damaged: a relocation has no symbol")
            found += [_Relocation(at, kind, self._symbols[s], *more) for at, kind, s, *more in rows]
        return sorted(found, key=lambda one: (one.offset, one.type))


def _fields(word: int) -> tuple[int, int, int]:
    """The opcode, the destination and the first source."""
    return word & 0xFFF, word >> 16 & 0xFF, word >> 24 & 0xFF


def _offset(word: int) -> tuple[int, int]:
    """A constant's offset in its bank, and the bits that hold it."""
    shift = 37 if word & 0xFFF == _UNIFORM_LOAD else 38
    field = (1 << 54) - (1 << shift)
    return (word & field) >> shift, field


def _readers(words: memoryview, banks: Iterable[int]) -> Iterator[int]:
    """The instructions that read these banks."""
    for at in np.flatnonzero(np.isin(np.asarray(words) >> 54 & 0x1F, list(banks))).tolist():
        opcode = words[at] & 0xFFF
        if opcode >> 9 in _FORMS_WITH_A_CONSTANT and opcode != _BARRIER:
            yield at


def _last_number_put(words: memoryview, before: int, register: int) -> int | None:
    """The nearest instruction that sets this register to a number."""
    for at in reversed(range(max(before - _NEARBY, 0), before)):
        opcode, destination, source = _fields(words[at])
        is_move = opcode == _MOVE or (opcode in _MULTIPLY_ADDS and source == _ZERO_REGISTER)
        if is_move and destination == register:
            return at
    return None


def _forget_the_line(words: memoryview, mention: int) -> None:
    following = range(mention, min(mention + _NEARBY, len(words)))
    call = next((at for at in following if words[at] & 0x1FF == _CALL), 0)
    if (move := _last_number_put(words, call, _LINE_REGISTER)) is not None:
        words[move] &= 0xFFFFFFFF

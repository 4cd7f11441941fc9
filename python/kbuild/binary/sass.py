"""Just enough of SASS to tell a kernel that does nothing, or nothing but fail.

NVIDIA does not publish the encoding. These opcodes are those that ptxas writes for such kernels,
and the tests hold them to it. Any other instruction counts as work.
"""

import struct
from collections.abc import Collection, Iterator
from enum import Enum, auto

from kbuild.targets.gpu_code import Stub

_STUB_BYTES = 2048
_ALWAYS, _NEVER = 7, 15  # the guards that every thread passes, and that none does
_ASSERT, _PRINT = "__assertfail", "vprintf"


class _Role(Enum):
    IDLE = auto()
    WORK = auto()
    EXIT = auto()
    TRAP = auto()
    CALL = auto()  # of an absolute address, as the driver's functions have
    BRANCH = auto()


# From sm_70 on, by the low nine bits: MOV, IMAD, ULDC, NOP, LDC, LDCU, and the fence that -G adds.
_IDLE = (0x002, 0x024, 0x0B9, 0x118, 0x182, 0x1AC, 0x192, 0x1AB)
_ROLES = {
    **dict.fromkeys(range(0x140, 0x160), _Role.BRANCH),
    **dict.fromkeys(_IDLE, _Role.IDLE),
    0x143: _Role.CALL,
    0x14D: _Role.EXIT,
    0x14E: _Role.IDLE,  # LEPC, which takes the address to return to
    0x15C: _Role.TRAP,
}
# On sm_50 to sm_62, by the high twelve bits.
_MAXWELL_ROLES = {
    **dict.fromkeys(range(0xE20, 0xE40), _Role.BRANCH),
    0x4C9: _Role.IDLE,  # MOV
    0x50B: _Role.IDLE,  # NOP
    0xE20: _Role.CALL,  # JMX
    0xE27: _Role.IDLE,  # PRET, which takes the address to return to
    0xE30: _Role.EXIT,
    0xE3A: _Role.TRAP,
}


def sass_stub(code: memoryview, arch: int, imports: Collection[str]) -> Stub | None:
    """Follows the code for as long as every thread takes the same way.

    `imports` are the functions of the driver's that the kernel calls.
    """
    idle, called = True, False
    for role, guard in _instructions(code[: min(len(code) & ~15, _STUB_BYTES)], arch):
        if guard == _NEVER:
            continue
        if role in (_Role.IDLE, _Role.WORK):
            idle = idle and role is _Role.IDLE
        elif guard != _ALWAYS or role is _Role.BRANCH:
            return None
        elif role is _Role.TRAP:
            return "trap"
        elif role is _Role.EXIT:
            return "empty" if idle else "trap" if called and _ASSERT in imports else None
        elif imports and {_ASSERT, _PRINT}.issuperset(imports):
            idle, called = False, True
        else:
            return None
    return None


def _instructions(code: memoryview, arch: int) -> Iterator[tuple[_Role, int]]:
    if arch >= 70:
        for (word,) in struct.iter_unpack("<H14x", code):
            yield _ROLES.get(word & 0x1FF, _Role.WORK), word >> 12
    elif arch >= 50:
        for index, (word,) in enumerate(struct.iter_unpack("<Q", code)):
            if index % 4:  # the first of four words schedules the other three
                role = _MAXWELL_ROLES.get(word >> 52, _Role.WORK)
                yield role, _ALWAYS if role is _Role.TRAP else word >> 16 & 0xF

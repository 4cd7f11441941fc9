"""The kernels that a PTX text defines."""

import re
from collections.abc import Iterator
from itertools import islice

from kbuild.binary import limits
from kbuild.binary.cubin import Resources
from kbuild.targets.gpu_code import Stub

# The bounds keep the search linear, whatever the text.
_KERNEL = re.compile(rb"\.entry\s{1,64}([\w$%]+)\s{0,64}(?:\(([^()]*)\))?")
_PARAMETER = re.compile(rb"\.[a-z]{1,2}(8|16|32|64|128)\b[^,\[]*(?:\[([0-9]{1,9})\])?")

# What may be passed over, a brace, or a statement's guard, operation and operands.
_TOKEN = re.compile(
    rb"\s*+(?://[^\n]*|/\*.*?(?:\*/|\Z)|\.loc[^a-z][^\n]*|[\w$]+:(?!:)|([{}])"
    rb"|(@!?[\w$%]+\s+)?+([.\w]++)([^;]*+);)",
    re.DOTALL,
)
_OPENING = re.compile(rb"[^{;]*\{")
_STUB_BYTES = 16 * 1024  # a failed assertion takes about one kilobyte
_NO_EFFECT = re.compile(rb"\.|(ld\.param|mov|cvta)\b")
_ENDS, _TRAPS, _JUMPS = (b"ret", b"exit"), (b"trap", b"brkpt"), (b"bra", b"brx", b"call")


def ptx_kernels(text: memoryview) -> dict[str, Resources]:
    return {one[1].decode(): Resources(_parameter_sizes(one[2] or b"")) for one in _kernels(text)}


def ptx_stubs(text: memoryview) -> dict[str, Stub]:
    """The kernels that do nothing, or nothing but fail."""
    kernels = _kernels(text)
    ends = [*(kernel.start() for kernel in kernels[1:]), len(text)]
    return {
        kernel[1].decode(): stub
        for kernel, end in zip(kernels, ends, strict=False)
        if (stub := _stub(text[kernel.end() : end][:_STUB_BYTES]))
    }


def _kernels(text: memoryview) -> list[re.Match[bytes]]:
    kernels = list(islice(_KERNEL.finditer(text), limits.SYMBOLS + 1))
    limits.check_limit(len(kernels), limits.SYMBOLS, "or more kernels in one image")
    return kernels


def _stub(text: memoryview) -> Stub | None:
    """Follows the body for as long as every thread takes the same way."""
    idle = True
    for guard, instruction, operands in _statements(text):
        operation = instruction.partition(b".")[0]
        if guard and operation in _ENDS + _TRAPS + _JUMPS:
            return None
        if operation in _ENDS:
            return "empty" if idle else None
        if operation in _TRAPS or (operation == b"call" and b"__assertfail" in operands):
            return "trap"
        if operation in _JUMPS and b"vprintf" not in operands:
            return None
        idle = idle and bool(_NO_EFFECT.match(instruction))
    return None


def _statements(text: memoryview) -> Iterator[tuple[bytes | None, bytes, bytes]]:
    """Those of the first body in the text, whose closing brace is a `ret`."""
    token, depth = _OPENING.match(text), 1
    while token and (token := _TOKEN.match(text, token.end())):
        if token[1]:
            depth += 1 if token[1] == b"{" else -1
        elif token[3]:
            yield token[2], token[3], token[4]
        if not depth:
            yield None, b"ret", b""
            return


def _parameter_sizes(declarations: bytes) -> tuple[int, ...]:
    found = _PARAMETER.findall(declarations)
    return tuple(int(bits) // 8 * int(length or 1) for bits, length in found)

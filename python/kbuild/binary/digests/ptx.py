"""The digests of the kernels in a PTX text."""

import re
from collections.abc import Iterator

from kbuild.binary import limits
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

# One pass each, since a pattern that starts with a literal is found many times faster.
_NO_CODE = [
    re.compile(rb"\.(?:file|loc|version|target|address_size)[ \t][^\n]*"),
    re.compile(rb"/(?:/[^\n]*|\*.*?(?:\*/|\Z))", re.DOTALL),
    re.compile(rb"\$L__(?:tmp|func_begin|func_end)[0-9]+:"),
]
# Each is followed by a number that counts through the file.
_COUNTED = [
    re.compile(rb"(%b)[0-9]+" % prefix)
    for prefix in (rb"BB(?=[0-9]+_[0-9])", b"__local_depot", b"prototype_", b"L_brx_")
]

_HEAD = re.compile(rb'(?:[^;{"]++|"[^"]*+"\s*+;?)*+([;{])')
_BRACE = re.compile(rb"[{}]")
_FUNCTION = re.compile(rb"\.(entry|func)\s*+(?:\([^()]*+\)\s*+)?([\w$%]+)")
_VARIABLE = re.compile(rb"\s([A-Za-z_$%][\w$]*+)")
_INITIALISER = re.compile(rb"\{([0-9, ]{1,20000})\}")
_TO_WORDS = bytes.maketrans(b"[](){},;+-=", b" " * 11)

_ASSERT = b"__assertfail"
_LINE_ARGUMENT = re.compile(rb"(\[param2(?:\+0)?\], )[0-9]+(?=;[^{}]{0,400}%b)" % _ASSERT)


def ptx_digests(image: memoryview) -> dict[str, KernelCode]:
    text = with_stable_names(bytes(image))
    for pattern in _NO_CODE:
        text = pattern.sub(b"", text)
    items, kernels = {}, []
    for head, body in _items(text):
        function = _FUNCTION.search(head)
        if named := function or _VARIABLE.search(head):
            name = named[2] if function else named[1]
            if body or name not in items:  # a definition wins over its declaration
                items[name] = head + body
            if function and function[1] == b"entry" and body:
                kernels.append(name)
        limits.check_limit(len(items), limits.SYMBOLS, "or more symbols in one image")
    parts = Parts[bytes](lambda name: _part(name, items))
    return {name.decode(): KernelCode(parts.digest(name)) for name in kernels}


def _items(text: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each function or variable: what comes before its braces, and those with their content."""
    at = 0
    while head := _HEAD.match(text, at):
        end = head.end()
        if head[1] == b"{":
            depth = 0
            for brace in _BRACE.finditer(text, head.start(1)):
                depth += 1 if brace[0] == b"{" else -1
                if not depth:
                    end = brace.end()
                    break
            else:
                raise Malformed("one of its PTX images is damaged: a brace is never closed")
        yield text[at : head.start(1)], text[head.start(1) : end].removesuffix(b";")
        at = end
    if text[at:].strip(b"\0 \t\r\n"):
        raise Malformed("one of its PTX images is damaged: it ends within a statement")


def _part(name: bytes, items: dict[bytes, bytes]) -> Part[bytes]:
    text = b" ".join(items[name].split())
    if NUMBERED.fullmatch(name) and _holds_a_path(text):
        return Part(digest_of())
    for pattern in _COUNTED:
        text = pattern.sub(rb"\1", text)
    if _ASSERT in text:
        text = _LINE_ARGUMENT.sub(rb"\1", text)
    uses = list(filter(items.__contains__, text.translate(_TO_WORDS).split()))
    if any(map(NUMBERED.fullmatch, uses)):
        text = NUMBERED.sub(b"", text)
    return Part(digest_of(text), uses)


def _holds_a_path(variable: bytes) -> bool:
    values = _INITIALISER.search(variable)
    numbers = re.findall(rb"[0-9]{1,3}", values[1]) if values else []
    return is_source_path(bytes(int(number) & 0xFF for number in numbers))

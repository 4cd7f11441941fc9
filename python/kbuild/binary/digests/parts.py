"""What SASS and PTX share: a kernel is its own code, and the functions and data that it reaches."""

import hashlib
import re
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Generic, NamedTuple, TypeVar

from kbuild.binary import limits

_Key = TypeVar("_Key", bound=Hashable)

# nvcc names what is private to a source file after that file, and a hash of its path.
_PRIVATE = re.compile(rb"_(GLOBAL__N_|INTERNAL)(?:_[0-9a-f]{8})?_([0-9]{1,3})_")
_STATIC = re.compile(rb"__nv_static_([0-9]{1,3})_")
_LENGTH = re.compile(rb"[0-9]{2,3}\Z")
_STABLE = {b"GLOBAL__N_": b"12_GLOBAL__N_1", b"INTERNAL": b"9_INTERNAL"}

# Literals, which the compiler numbers through the file.
NUMBERED = re.compile(rb"\$str[\w$]*|__unnamed_[0-9]+|__const_?\$[\w$]*")
_SOURCE_PATH = re.compile(rb"[^\0\n%]{1,4096}\.(cuh?|h|hh|hpp|hxx|cc|cpp|cxx|inl)\0?")


class KernelCode(NamedTuple):
    """One kernel in one image. PTX settles no resources."""

    digest: str
    resources: tuple[tuple[str, int], ...] = ()


class Part(NamedTuple, Generic[_Key]):
    """A function or a variable, with every mention of another taken out and put in `uses`."""

    digest: bytes
    uses: Sequence[_Key] = ()


class Parts(Generic[_Key]):
    """Those of one image, each read when a kernel first reaches it."""

    def __init__(self, read: Callable[[_Key], Part[_Key]]) -> None:
        self._read, self._followed = cache(read), 0

    def digest(self, kernel: _Key) -> str:
        """Parts are numbered as they are reached, so their order in the image does not count."""
        whole, reached, numbers = hashlib.sha256(), [kernel], {kernel: 0}
        for key in reached:
            part = self._read(key)
            self._followed += len(part.uses)
            limits.check_limit(self._followed, limits.REFERENCES, "or more references in one image")
            for used in part.uses:
                if used not in numbers:
                    numbers[used] = len(reached)
                    reached.append(used)
            whole.update(part.digest + repr([numbers[used] for used in part.uses]).encode())
        return whole.hexdigest()[:16]


def digest_of(*pieces: bytes | bytearray | memoryview) -> bytes:
    whole = hashlib.sha256()
    for piece in pieces:
        whole.update(b"%d:" % len(piece))
        whole.update(piece)
    return whole.digest()


def is_source_path(literal: bytes | memoryview) -> bool:
    """As `assert` and `__FILE__` leave one."""
    return _SOURCE_PATH.fullmatch(literal) is not None


def with_stable_names(text: bytes) -> bytes:
    """Mangled names as they would be in any file."""
    pieces, done = [], 0
    for private in _PRIVATE.finditer(text):
        start = private.start()
        if start > done and (digits := _LENGTH.search(text, max(start - 3, done), start)):
            # The name before may end in a digit, so a third counts only if two are too few.
            enough = int(digits[0][-2:]) >= len(private[0]) + int(private[2])
            length = digits[0][-2:] if enough else digits[0]
            pieces += [text[done : start - len(length)], _STABLE[private[1]]]
            done = start + int(length)
    first, *rest = _STATIC.split(b"".join([*pieces, text[done:]]))
    pairs = zip(rest[::2], rest[1::2], strict=True)
    return first + b"".join(after[int(length) + 1 :] for length, after in pairs)

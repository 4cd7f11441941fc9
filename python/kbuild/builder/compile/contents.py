"""What a file holds, read once for as long as it stays untouched."""

import hashlib
import os
import re
import stat
import time
from pathlib import Path
from typing import NamedTuple

import msgspec

from kbuild.builder.cache import Cache, Entry
from kbuild.builder.digest import digest_of, file_digest
from kbuild.builder.sources.includes import without_comments

SECOND = 10**9

# Also matches a library's own macro for it, such as _CCCL_HAS_INCLUDE.
_QUESTION = re.compile(rb'(?i)has_include(?:_next)?(?:__)?\b(?:\s*\(\s*[<"]([^>"\n\0]+))?')
# Mentions that ask nothing: is the operator there, and the definition of such a macro.
_NO_QUESTION = re.compile(
    rb"(?im)\b(?:defined|ifdef|ifndef|undef)[\s(]+\w*has_include\w*"
    rb"|#\s*define\s+\w*has_include(?:_next)?\((\w+)\)\s*(?:0|\(?__has_include\w*\(\1\)\)?)\s*$"
)
_BOOT = Path("/proc/sys/kernel/random/boot_id")
_SETTLED_AFTER = 10 * SECOND
_MOST_REMEMBERED = 5000


class Content(NamedTuple):
    digest: str  # empty for what cannot be read
    asked: tuple[bytes, ...] = ()  # of __has_include; an empty name is one that a macro gives
    embeds: bool = False  # the assembler may read further files


class Stamp(NamedTuple):
    """Any write changes it, since nobody can set a file's ctime."""

    file: tuple[int, int]
    mode: int
    size: int
    changed: int


_Known = list[tuple[tuple[Stamp, bool], Content]]


class Contents:
    """A toolchain has some 200 MB, so what was read is remembered until the machine restarts."""

    def __init__(self, cache: Cache) -> None:
        self._cache, self._start = cache, time.time_ns()
        # Devices and inodes mean other files on another machine, and may after a restart.
        boot = _BOOT.read_bytes() if _BOOT.exists() else os.urandom(16)
        self._key = digest_of("contents", boot)
        entry = cache.get(self._key)
        self._known = dict(msgspec.msgpack.decode(entry.files["all"], type=_Known) if entry else ())
        self._has_news = False

    def of(self, path: str, stamp: Stamp | None, is_text: bool) -> Content:
        if not (stamp and stat.S_ISREG(stamp.mode)):
            return Content("")
        if known := self._known.get((stamp, True)) or self._known.get((stamp, is_text)):
            return known
        try:
            file = Path(path)
            content = _as_source(file.read_bytes()) if is_text else Content(file_digest(file))
        except OSError:
            return Content("")
        if stamp_of(path) != stamp:
            return Content("")  # it is being written
        self._has_news |= self._is_settled(stamp)
        return self._known.setdefault((stamp, is_text), content)

    def remember(self) -> None:
        if self._has_news:
            settled = [pair for pair in self._known.items() if self._is_settled(pair[0][0])]
            latest = msgspec.msgpack.encode(settled[-_MOST_REMEMBERED:])
            self._cache.put(self._key, Entry({"all": latest}))

    def _is_settled(self, stamp: Stamp) -> bool:
        """So long unchanged that a later write has another time. Whole seconds may be made up."""
        return bool(stamp.changed % SECOND) and stamp.changed < self._start - _SETTLED_AFTER


def stamp_of(path: str) -> Stamp | None:
    try:
        status = os.stat(path)  # noqa: PTH116  # thousands a build
    except OSError:
        return None
    return Stamp((status.st_dev, status.st_ino), status.st_mode, status.st_size, status.st_ctime_ns)


def _as_source(text: bytes) -> Content:
    lower, asked = text.lower(), []
    if b"has_include" in lower:
        asked = _QUESTION.findall(_NO_QUESTION.sub(b"", without_comments(text)))
    embeds = b"incbin" in lower or b".include" in lower
    return Content(hashlib.sha256(text).hexdigest(), tuple(asked), embeds)

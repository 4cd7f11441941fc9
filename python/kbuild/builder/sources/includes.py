"""Literal #include lines, in every branch: for shipped headers, and for a plan's fingerprint.

No compile depends on this reading. What a compile read, the compiler says.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kbuild.builder.tree import inside, is_file, read_source

_COMMENT_OR_LITERAL = re.compile(
    rb"""(?P<comment> //[^\n]* | /\*.*?(?:\*/|\Z) )
       | (?P<raw> R"(?P<mark>[^\s()\\]{0,16})\( .*? (?:\)(?P=mark)"|\Z) )
       | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])'""",
    re.DOTALL | re.VERBOSE,
)
_DIRECTIVE = re.compile(
    rb'^[ \t]*#[ \t]*include(_next)?\b[ \t]*(?:"([^"\n\0]+)"|<([^>\n\0]+)>)?', re.MULTILINE
)


class Include(NamedTuple):
    name: str
    file: Path
    beside: bool  # found from the including file's folder, and not in an include folder


class Scanned(NamedTuple):
    text: bytes
    includes: tuple[Include, ...]  # those that are found in the tree
    computed: bool  # it has an `#include MACRO`


def without_comments(source: bytes) -> bytes:
    """With continued lines joined, and without raw strings, whose lines are no directives."""
    lines = source.removeprefix(b"\xef\xbb\xbf").splitlines()
    joined = b"\n".join(lines).replace(b"\\\n", b"")
    return _COMMENT_OR_LITERAL.sub(lambda found: b" " if found.lastgroup else found[0], joined)


def reached_from(files: Iterable[Path], search: Sequence[Path]) -> dict[Path, Scanned]:
    """These files, and all that their literal includes lead to."""
    reached: dict[Path, Scanned] = {}
    waiting = list(files)
    while waiting:
        if (file := waiting.pop()) not in reached and (text := read_source(file)) is not None:
            reached[file] = _scan(file, text, search)
            waiting += (each.file for each in reached[file].includes)
    return reached


def _scan(file: Path, text: bytes, search: Sequence[Path]) -> Scanned:
    def found(name: str, folders: Sequence[Path], beside: bool) -> Iterator[Include]:
        holders = (folder for folder in folders if is_file(f"{folder}/{name}"))
        return (Include(name, inside(folder, name), beside) for folder in holders)

    includes, computed = [], False
    for is_next, quoted, bracketed in _DIRECTIVE.findall(without_comments(text)):
        name = os.fsdecode(quoted or bracketed)
        computed |= not name
        if not name or name.startswith("/"):
            continue
        near = found(name, [file.parent] if quoted and not is_next else [], beside=True)
        far = (each for each in found(name, search, False) if not is_next or each.file != file)
        if first := next(near, None) or next(far, None):
            includes.append(first)
    return Scanned(text, tuple(includes), computed)

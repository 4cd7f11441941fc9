"""All that a job's result depends on, given the files that its compiler listed as read.

That is their content, and also which files exist where the compiler may have looked in vain.
"""

import os
import stat
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from kbuild.builder.compile.contents import SECOND, Content, Contents, Stamp, stamp_of
from kbuild.builder.compile.identity import Identity


class Inputs(NamedTuple):
    programs: tuple[str, ...]  # their sha256
    read: dict[str, str]  # each file's sha256, in the order of reading; empty for one that is gone
    # Files that it did not read, but whose coming or going could change what it reads.
    nearby: dict[str, str]
    preprocessed: str | None  # only where __has_include is asked about a macro


class Snapshot:
    """The files as they are when first asked about. Names start from the work folder."""

    def __init__(self, folder: Path, contents: Contents) -> None:
        self._folder = str(folder)
        self._stamps: dict[str, Stamp | None] = {}
        self._contents = contents
        # Most jobs read the same few hundred headers.
        self._names_in, self._content = cache(self._list), cache(self._read)
        self._splits = cache(_splits)

    def anew(self) -> "Snapshot":
        return Snapshot(Path(self._folder), self._contents)

    def inputs(
        self, identity: Identity, read: Sequence[str], preprocess: Callable[[], str] | None
    ) -> Inputs:
        """`preprocess` is none for a job that compiles no source."""
        is_text = bool(preprocess)
        contents = {name: self._content(name, is_text) for name in read}
        asked = {os.fsdecode(name) for content in contents.values() for name in content.asked}
        folders = _folders(identity, read)
        # The names by which an #include may have found these files.
        wanted = {rest for name in read for above, rest in self._splits(name) if above in folders}
        digests = {name: content.digest for name, content in contents.items()}
        # `#pragma once` makes gcc pass over a copy of a header, and leave it out of its list.
        sizes = {stamp.size for name in read if (stamp := self._stamp(name))}
        originals = set(digests.values())
        nearby = {
            name: self._as_copy(name, originals) if stamp.size in sizes else ""
            for name in self._tried(folders, wanted | (asked - {""})) - digests.keys()
            if (stamp := self._stamp(name)) and stat.S_ISREG(stamp.mode)
        }
        return Inputs(
            programs=tuple(self.digest(name) for name in identity.programs),
            read=digests,
            nearby=dict(sorted(nearby.items())),
            preprocessed=preprocess() if preprocess and "" in asked else None,
        )

    def digest(self, name: str) -> str:
        return self._content(name, is_text=False).digest

    def embeds(self, read: Iterable[str]) -> bool:
        return any(self._content(name, is_text=True).embeds for name in read)

    def watched(self, identity: Identity, inputs: Inputs) -> list[str]:
        """All that must stay as it is while the job runs."""
        names = [*identity.programs, *inputs.read, *inputs.nearby]
        own = (name for name in inputs.read if name.startswith("jobs/"))
        if inputs.preprocessed or any(self._content(name, True).asked for name in own):
            # A file that was asked about may have gone, which only its folder shows.
            names += filter(self._stamp, _folders(identity, inputs.read))
        return names

    def touched(self, names: Iterable[str], before: "Snapshot", start: int) -> list[str]:
        """Those that may have changed between `before`, taken ahead of `start`, and this one."""

        @cache
        def was_relinked(path: PurePosixPath) -> bool:
            with suppress(OSError):
                link = os.lstat(self._path(str(path)))
                if stat.S_ISLNK(link.st_mode) and _is_after(link.st_ctime_ns, start):
                    return True
            return path != path.parent and was_relinked(path.parent)

        def is_touched(name: str) -> bool:
            if not (now := self._stamp(name)):
                return True
            # Stamps are compared where they can be, since a file server's clock may differ.
            if name in before._stamps:
                return before._stamps[name] != now
            return _is_after(now.changed, start) or was_relinked(PurePosixPath(name))

        return list(filter(is_touched, names))

    def _tried(self, folders: Iterable[str], names: set[str]) -> set[str]:
        """Each name in each folder: more than the compiler tried, and never less."""
        by_start: dict[str, list[str]] = {}
        for name in names:
            by_start.setdefault(name.partition("/")[0], []).append(name)
        absolute, starts = by_start.pop("", []), set(by_start)
        return {*absolute} | {
            f"{folder}/{name}"
            for folder in folders
            for start in self._names_in(folder) & starts
            for name in by_start[start]
        }

    def _as_copy(self, name: str, originals: set[str]) -> str:
        return digest if (digest := self.digest(name)) in originals else ""

    def _read(self, name: str, is_text: bool) -> Content:
        return self._contents.of(self._path(name), self._stamp(name), is_text)

    def _stamp(self, name: str) -> Stamp | None:
        if name not in self._stamps:
            self._stamps[name] = stamp_of(self._path(name))
        return self._stamps[name]

    def _list(self, folder: str) -> set[str]:
        try:
            return {".", "..", *os.listdir(self._path(folder))}  # noqa: PTH208
        except OSError:
            return set()

    def _path(self, name: str) -> str:
        return name if name.startswith("/") else f"{self._folder}/{name}"


def _folders(identity: Identity, read: Iterable[str]) -> set[str]:
    return {*identity.folders, *(name.rpartition("/")[0] for name in read)}


def _splits(path: str) -> list[tuple[str, str]]:
    """Each folder above a file, with the file's name from there."""
    folder, splits = path, []
    while folder := folder.rpartition("/")[0]:
        splits.append((folder, path[len(folder) :].lstrip("/")))
    return splits


def _is_after(changed: int, start: int) -> bool:
    # Some file systems round times down, to one second or two.
    return changed + (0 if changed % SECOND else 2 * SECOND) > start

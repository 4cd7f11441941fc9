"""An environment's files as its own programs would see them.

Every path here is one of this machine. An absolute path that is read from an image, in a link or
a run path, starts at the image's root, and `..` does not lead out of it.
"""

import fnmatch
import os
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from kbuild.binary import limits
from kbuild.binary.library import Buffer
from kbuild.binary.linking import Definitions, Needs, read_needs
from kbuild.binary.sections import ELF_MAGIC
from kbuild.binary.segments import read_host_file
from kbuild.errors import InvalidArtifact, UnreadableInput
from kbuild.inspection.sources import is_library_name, map_file

_LINKS_FOLLOWED = 40  # as by Linux
_ELF32 = ELF_MAGIC + b"\x01"
_LFS_POINTER = b"version https://git-lfs"
_FOLDER, _FILE = object(), object()


class ElfFile:
    """A library or a program. Raises `InvalidArtifact`. Its symbols are read when first needed."""

    def __init__(self, path: Path, contents: Callable[[], Buffer]) -> None:
        self.path, self._contents = path, contents
        with limits.blaming(str(path)):
            self.needs: Needs = read_needs(read_host_file(memoryview(contents())))

    @cached_property
    def definitions(self) -> Definitions:
        with limits.blaming(str(self.path)):
            return Definitions(read_host_file(memoryview(self._contents())), self.needs)

    def read_now(self) -> "ElfFile":
        """For contents that will not last, such as a member of a wheel."""
        _ = self.definitions
        self._contents = bytes
        return self


class Tree:
    """`added` and `removed` are the changes that installing a wheel would make, by real path."""

    def __init__(
        self, root: Path, added: Mapping[Path, ElfFile] = {}, removed: Iterable[Path] = ()
    ) -> None:
        self.root, self._added = root, added
        self._changes: dict[str, object] = dict.fromkeys(map(str, removed))
        self._changes |= dict.fromkeys(map(str, added), _FILE)
        self._new_folders = {str(folder) for path in added for folder in path.parents}
        self._node, self.resolve = cache(self._read_node), cache(self._resolve)
        self._elf = cache(self._read_elf)

    @property
    def is_this_machine(self) -> bool:
        return self.root == Path("/")

    def place(self, absolute: str) -> Path:
        return self.root / absolute.lstrip("/")

    def name(self, path: Path) -> str:
        """What the environment's own programs call it."""
        return str("/" / path.relative_to(self.root) if path.is_relative_to(self.root) else path)

    def is_folder(self, path: Path) -> bool:
        return self._node(str(self.resolve(path) or "")) is _FOLDER

    def elf(self, path: Path) -> ElfFile | InvalidArtifact | None:
        """None is for what the loader passes over: no file, a closed one, or one of 32 bits."""
        real = self.resolve(path)
        return self._elf(real) if real else None

    def is_meant_as_elf(self, path: Path) -> bool:
        """Linker scripts and checksums are named as libraries too."""
        head = self.read(path, len(_LFS_POINTER))
        return ELF_MAGIC.startswith(head[: len(ELF_MAGIC)]) or head == _LFS_POINTER

    def read(self, path: Path, limit: int = limits.TABLE_BYTES) -> bytes:
        """Nothing, where there is no regular file to read."""
        with suppress(UnreadableInput):
            if real := self.resolve(path):
                return bytes(map_file(real)[:limit])
        return b""

    def text(self, path: Path) -> str:
        return os.fsdecode(self.read(path)).removeprefix("\ufeff")

    def glob(self, folder: Path, pattern: str) -> list[Path]:
        found = [folder]
        for part in Path(pattern).parts:
            if any(mark in part for mark in "*?["):
                found = [
                    one / name for one in found for name in fnmatch.filter(self._in(one), part)
                ]
            else:
                found = [one / part for one in found]
        return [path for path in found if self.resolve(path)]

    def libraries(self, tops: Iterable[Path], without: Iterable[Path] = ()) -> Iterator[Path]:
        """All that is named as one. Links come last, so that a file is met by its own name."""
        waiting, seen = deque(tops), {str(self.resolve(folder)) for folder in without}
        links: list[Path] = []
        yield from self._added
        while waiting:
            if real := self.resolve(top := waiting.popleft()):
                for entry in _below(str(real), seen):
                    path = top / entry.path.removeprefix(str(real)).lstrip("/")
                    if not entry.is_symlink():
                        yield path
                    elif self.is_folder(path):
                        waiting.append(path)
                    elif is_library_name(entry.name):
                        links.append(path)
        yield from links

    def _in(self, folder: Path) -> list[str]:
        if (real := self.resolve(folder)) is None:
            return []
        below = (path.relative_to(real) for path in self._added if real in path.parents)
        names = {path.parts[0] for path in below}
        with suppress(OSError), os.scandir(real) as entries:
            names.update(entry.name for entry in entries)
        return sorted(names)

    def _resolve(self, path: Path) -> Path | None:
        """The real path of what is there."""
        root = str(self.root).rstrip("/")
        here, waiting, links = "", list(reversed(path.parts[1:])), 0
        while waiting:
            if (name := waiting.pop()) == "..":
                here = here if here == root else here.rpartition("/")[0]
                continue
            node = self._node(f"{here}/{name}")
            if isinstance(node, str) and (links := links + 1) <= _LINKS_FOLLOWED:
                if node.startswith("/"):
                    here = root if f"{here}/".startswith(f"{root}/") else ""
                waiting += [part for part in reversed(node.split("/")) if part not in ("", ".")]
            elif node is _FOLDER or (node is _FILE and not waiting):
                here = f"{here}/{name}"
            else:
                return None
        return Path(here or "/")

    def _read_node(self, path: str) -> object:
        """A link's target, `_FOLDER`, `_FILE` or None."""
        if path in self._changes:
            return self._changes[path]
        try:
            mode = os.lstat(path).st_mode
            if stat.S_ISLNK(mode):
                return os.readlink(path)  # noqa: PTH115
        except (OSError, ValueError):
            return _FOLDER if path in self._new_folders else None
        return _FOLDER if stat.S_ISDIR(mode) else _FILE

    def _read_elf(self, real: Path) -> ElfFile | InvalidArtifact | None:
        if real in self._added:
            return self._added[real]
        try:
            if not os.access(real, os.R_OK) or map_file(real)[: len(_ELF32)] == _ELF32:
                return None
            return ElfFile(real, lambda: map_file(real))
        except (InvalidArtifact, UnreadableInput) as error:
            return InvalidArtifact(str(real), error.reason)


def _below(top: str, seen: set[str]) -> Iterator[os.DirEntry[str]]:
    """Links, and files that are named as libraries. No Path is made for the many others."""
    waiting = [top]
    while waiting:
        if (folder := waiting.pop()) in seen:
            continue
        seen.add(folder)
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name == "__pycache__":
                    continue
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
                elif entry.is_symlink() or (".so" in entry.name and is_library_name(entry.name)):
                    yield entry

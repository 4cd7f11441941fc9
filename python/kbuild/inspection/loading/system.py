"""A system's C library, and the places in which its loader looks last."""

import os
import re
import struct
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from kbuild.inspection.loading.tree import ElfFile, Tree
from kbuild.targets.floors import floors
from kbuild.targets.table import Version


class _Platform(NamedTuple):
    triplet: str
    cache_flags: int  # how ldconfig marks its libraries


_PLATFORMS = {
    "x86_64": _Platform("x86_64-linux-gnu", 0x303),
    "aarch64": _Platform("aarch64-linux-gnu", 0xA03),
    "ppc64le": _Platform("powerpc64le-linux-gnu", 0x503),
}
_BANNER = re.compile(r" release version ([0-9]+\.[0-9]+)")
_CACHE_MAGIC = b"glibc-ld.so.cache1.1"  # before glibc 2.32, a table in an older form precedes it
_CACHE_HEADER = struct.Struct("<20xI24x")  # the number of entries
_CACHE_ENTRY = struct.Struct("<III4xQ")  # flags, name, path, the processor features that it needs


class System:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.libc = next(self._c_libraries(), None)
        self.is_musl = not self.libc and bool(tree.glob(tree.root, "lib/ld-musl-*"))
        self.machine = self.libc.needs.machine if self.libc else os.uname().machine
        # A distribution builds its loader for the folder in which it keeps libc.
        home = tree.name(self.libc.path.parent) if self.libc else "/lib"
        self.lib = home.removeprefix("/usr").lstrip("/")  # what $LIB stands for
        names = (self.lib, "lib") if self.lib.startswith("lib/") else (self.lib,)
        self.folders = [tree.root / top / name for name in names for top in ("", "usr")]

    @property
    def triplet(self) -> str:
        return _PLATFORMS[self.machine].triplet if self.machine in _PLATFORMS else self.machine

    @cached_property
    def glibc(self) -> Version | None:
        """Not every release adds a symbol version, so the one that it prints counts too."""
        if not self.libc:
            return None
        printed = _BANNER.findall(self._tree.text(self.libc.path))
        versions = (*self.libc.definitions.versions, *(f"GLIBC_{one}" for one in printed))
        release = floors(versions).get("GLIBC")
        major, minor, *_ = f"{release}.0".split(".")
        return (int(major), int(minor)) if release else None

    def cached(self, name: str) -> Path | None:
        """Where ld.so.cache leads. With no cache, where it will once ldconfig has run."""
        if self._cache is None:
            return self.configured(name)
        return self._tree.place(self._cache[name]) if name in self._cache else None

    def configured(self, name: str) -> Path | None:
        paths = (folder / name for folder in self._configured_folders)
        return next((path for path in paths if self._is_native(self._tree.elf(path))), None)

    def _is_native(self, file: object) -> bool:
        return isinstance(file, ElfFile) and file.needs.machine == self.machine

    def _c_libraries(self) -> Iterator[ElfFile]:
        """An image may hold other processors' too, so that of its shell comes first."""
        tree, own = self._tree, os.uname().machine
        shell = tree.elf(tree.place("/bin/sh"))
        first = shell.needs.machine if isinstance(shell, ElfFile) else own
        machines = sorted(_PLATFORMS, key=lambda machine: machine != first)
        for folder in (*(f"lib/{_PLATFORMS[one].triplet}" for one in machines), "lib64", "lib"):
            for top in ("", "usr"):
                if isinstance(file := tree.elf(tree.root / top / folder / "libc.so.6"), ElfFile):
                    yield file

    @cached_property
    def _cache(self) -> dict[str, str] | None:
        data = self._tree.read(self._tree.place("/etc/ld.so.cache"))
        if not data or self.machine not in _PLATFORMS:
            return None
        return read_cache(data, _PLATFORMS[self.machine].cache_flags)

    @cached_property
    def _configured_folders(self) -> list[Path]:
        return list(self._folders_in(self._tree.place("/etc/ld.so.conf"), set()))

    def _folders_in(self, file: Path, seen: set[Path | None]) -> Iterator[Path]:
        if (real := self._tree.resolve(file)) in seen:
            return
        seen.add(real)
        for line in self._tree.text(file).splitlines():
            entry = line.partition("#")[0].strip()
            if entry.split()[:1] == ["include"]:
                for pattern in entry.split()[1:]:
                    start = self._tree.root if pattern.startswith("/") else file.parent
                    for included in self._tree.glob(start, pattern.lstrip("/")):
                        yield from self._folders_in(included, seen)
            elif entry.startswith("/"):
                yield self._tree.place(entry.partition("=")[0].rstrip())


def read_cache(data: bytes, wanted_flags: int) -> dict[str, str]:
    """Each name's path. The loader ignores a cache that is damaged, and so does this."""
    data = data[data.find(_CACHE_MAGIC) :]
    if len(data) < _CACHE_HEADER.size:
        return {}
    (count,) = _CACHE_HEADER.unpack_from(data)
    rows = data[_CACHE_HEADER.size :][: count * _CACHE_ENTRY.size]
    if len(rows) != count * _CACHE_ENTRY.size:
        return {}

    def text(at: int) -> str:
        return os.fsdecode(data[at : at + 4096].partition(b"\0")[0])

    paths: dict[str, str] = {}
    for flags, name, path, features in _CACHE_ENTRY.iter_unpack(rows):
        if flags == wanted_flags and not features:
            paths.setdefault(text(name), text(path))
    return paths

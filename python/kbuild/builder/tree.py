"""The files that a build may read: the recipe's own, the pinned ones, and the engine's."""

import glob
import os
import posixpath
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from kbuild.errors import UnreadableInput
from kbuild.locations import SHARE

MAX_FILE_BYTES = 256 * 2**20

# The roots of a SourcePath, beside "@<pin>".
RELATIVE, ABSOLUTE, ENGINE = "recipe", "absolute", "kbuild"


class SourcePath(NamedTuple):
    root: str
    path: str  # absolute and normal: on disk, or from the top of a pin

    def __truediv__(self, name: str) -> "SourcePath":
        """As the system goes: `..` after a link to a folder starts from the real one."""
        folder, last = posixpath.split(posixpath.join(self.path, name))
        real = folder if self.pinned else os.path.realpath(folder)
        return SourcePath(self.root, posixpath.normpath(posixpath.join(real, last)))

    @property
    def parent(self) -> "SourcePath":
        return SourcePath(self.root, posixpath.dirname(self.path))

    @property
    def pinned(self) -> bool:
        return self.root.startswith("@")

    def is_under(self, folder: "SourcePath") -> bool:
        return self.root == folder.root and self.path.startswith(folder.path.rstrip("/") + "/")

    def __str__(self) -> str:
        return self.root + self.path if self.pinned else self.path


def pinned_path(written: str) -> SourcePath:
    pin, _, path = written.partition("/")
    return SourcePath(pin, "/") / path


ENGINE_INCLUDE_DIRS = tuple(
    SourcePath(ENGINE, str(SHARE / "csrc" / name)) for name in ("engine", "llm/include")
)


class SourceTree:
    """Finds the files that a recipe names."""

    def __init__(self, recipe_folder: Path, pinned: Mapping[SourcePath, bytes]) -> None:
        self.recipe_folder = SourcePath(RELATIVE, str(recipe_folder))
        self.pinned = pinned

    def locate(self, written: str) -> SourcePath:
        """Where a path points, as a recipe writes it."""
        if written.startswith("@"):
            return pinned_path(written)
        return (SourcePath(ABSOLUTE, "/") if written[0] == "/" else self.recipe_folder) / written

    def folder(self, written: str) -> SourcePath:
        return self.locate(f"{written}/.")

    def matches(self, pattern: str) -> list[SourcePath]:
        """The file of this name; failing that, the files that it matches as a glob."""
        exact = self.locate(pattern)
        if self.is_file(exact):
            return [exact]
        if exact.pinned:
            found, wanted = sorted(self.pinned), str(exact).split("/")
            return [file for file in found if _fits_glob(str(file).split("/"), wanted)]
        names = glob.glob(pattern, root_dir=self.recipe_folder.path, recursive=True)  # noqa: PTH207
        found = [self.locate(name if name.startswith("/") else f"./{name}") for name in names]
        return sorted(filter(self.is_file, found))

    def is_file(self, file: SourcePath) -> bool:
        return file in self.pinned if file.pinned else os.path.isfile(file.path)  # noqa: PTH113

    def is_folder(self, folder: SourcePath) -> bool:
        if folder.pinned:
            return any(file.is_under(folder) for file in self.pinned)
        return Path(folder.path).is_dir()

    def read(self, file: SourcePath) -> bytes | None:
        return self.pinned.get(file) if file.pinned else _read_from_disk(Path(file.path))


def _fits_glob(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not (parts and pattern):
        return not (parts or pattern)
    if pattern[0] == "**":
        return len(pattern) == 1 or _fits_glob(parts, pattern[1:]) or _fits_glob(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _fits_glob(parts[1:], pattern[1:])


def _read_from_disk(path: Path) -> bytes | None:
    try:
        if not path.is_file():
            return None
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UnreadableInput(str(path), f"a source may have at most {MAX_FILE_BYTES} bytes")
        return path.read_bytes()
    except OSError as error:
        raise UnreadableInput(str(path), str(error.strerror)) from error

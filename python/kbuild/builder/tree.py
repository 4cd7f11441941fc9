"""The files that a build may read: the recipe's own, the pinned ones, and the engine's."""

import glob
import os
import posixpath
from collections.abc import Mapping
from pathlib import Path

from kbuild.errors import UnreadableInput
from kbuild.locations import SHARE

MAX_FILE_BYTES = 256 * 2**20

ENGINE_INCLUDE_DIRS = tuple(SHARE / "csrc" / name for name in ("engine", "llm/include"))


class SourceTree:
    """Finds the files that a recipe names. A pin that has no folder here has no files."""

    def __init__(self, recipe_folder: Path, pins: Mapping[str, Path] = {}) -> None:
        self.recipe_folder, self._pins = recipe_folder, pins

    def locate(self, written: str) -> Path:
        """Where a path points, as a recipe writes it."""
        return inside(*self._start(written))

    def folder(self, written: str) -> Path:
        return self.locate(f"{written}/.")

    def matches(self, pattern: str) -> list[Path]:
        """The file of this name; failing that, the files that it matches as a glob."""
        if is_file(exact := self.locate(pattern)):
            return [exact]
        start, rest = self._start(pattern)
        names = glob.glob(rest, root_dir=start, recursive=True)  # noqa: PTH207
        return sorted(filter(is_file, (inside(start, name) for name in names)), key=str)

    def _start(self, written: str) -> tuple[Path, str]:
        if not written.startswith("@"):
            return self.recipe_folder, written
        pin, path = split_pinned(written)
        return self._pins.get(pin, Path(os.devnull)), path


def split_pinned(written: str) -> tuple[str, str]:
    """The pin of `@pin/path`, and a path that stays inside it."""
    pin, _, path = written[1:].partition("/")
    return pin, posixpath.normpath(f"/{path}").lstrip("/") or "."


def inside(folder: Path, name: str) -> Path:
    """As the system goes: `..` after a link to a folder starts from the real one."""
    above, last = posixpath.split(posixpath.join(folder, name))
    return Path(posixpath.normpath(posixpath.join(os.path.realpath(above), last)))


def is_file(path: Path | str) -> bool:
    return os.path.isfile(path)  # noqa: PTH113  # False for a name that is too long, too


def read_source(path: Path) -> bytes | None:
    try:
        if not is_file(path):
            return None
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UnreadableInput(str(path), f"a source may have at most {MAX_FILE_BYTES} bytes")
        return path.read_bytes()
    except OSError as error:
        raise UnreadableInput(str(path), str(error.strerror)) from error

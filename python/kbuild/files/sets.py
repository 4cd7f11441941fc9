"""Named files that can be read, wherever they lie: in a folder, in a wheel or in memory."""

import errno
import hashlib
import io
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

from msgspec import Struct

from kbuild.errors import ArtifactMismatch, InvalidArtifact, UnreadableInput

MAX_FILES = 20_000
MAX_DEPTH = 32

_CHUNK_BYTES = 16 << 20

CHANGED = "its sha256 is not the one in the attestation"
_NOT_REGULAR = "it is a link or a special file, and only plain files are taken"


class FileSet(Struct, frozen=True):
    sizes: Mapping[str, int]
    chunks: Callable[[str], Iterable[bytes]]  # never more in all than the file's size

    def read(self, name: str) -> bytes:
        if self.sizes[name] <= _CHUNK_BYTES:
            return b"".join(self.chunks(name))  # one chunk is not copied
        # Unlike a join, this never holds a large library twice.
        buffer = io.BytesIO()
        buffer.writelines(self.chunks(name))
        return buffer.getvalue()

    def sha256(self, name: str) -> str:
        digest = hashlib.sha256()
        for chunk in self.chunks(name):
            digest.update(chunk)
        return digest.hexdigest()

    def under(self, folder: str) -> "FileSet":
        prefix = f"{folder}/"
        sizes = {
            name.removeprefix(prefix): size
            for name, size in self.sizes.items()
            if name.startswith(prefix)
        }
        return FileSet(sizes, lambda name: self.chunks(prefix + name))

    def without(self, unwanted: Callable[[str], bool]) -> "FileSet":
        sizes = {name: size for name, size in self.sizes.items() if not unwanted(name)}
        return FileSet(sizes, self.chunks)

    def with_files(self, files: Mapping[str, bytes]) -> "FileSet":
        sizes = {**self.sizes, **{name: len(data) for name, data in files.items()}}
        return FileSet(sizes, lambda name: [files[name]] if name in files else self.chunks(name))


def in_memory(files: Mapping[str, bytes]) -> FileSet:
    return FileSet({name: len(data) for name, data in files.items()}, lambda name: [files[name]])


def in_folder(folder: Path, *, passing_over: str | None = None) -> FileSet:
    """Links and special files are listed, never followed, and refused when they are read.

    Folders named `passing_over` are not entered.
    """
    try:
        sizes = dict(_walk(folder, passing_over))
    except OSError as error:
        raise UnreadableInput(str(error.filename), error.strerror or str(error)) from error
    return FileSet(sizes, lambda name: _chunks(folder, name, sizes[name]))


def _walk(folder: Path, passing_over: str | None) -> Iterator[tuple[str, int]]:
    pending, seen = [""], 0
    while pending:
        prefix = pending.pop()
        if prefix.count("/") >= MAX_DEPTH:
            raise InvalidArtifact(
                str(folder), f"it is nested past the limit of {MAX_DEPTH} folders"
            )
        with os.scandir(folder / prefix) as entries:
            for entry in entries:
                seen += 1
                if seen > MAX_FILES:
                    raise InvalidArtifact(str(folder), f"it is past the limit of {MAX_FILES} files")
                if not entry.is_dir(follow_symlinks=False):
                    yield prefix + entry.name, entry.stat(follow_symlinks=False).st_size
                elif entry.name != passing_over:
                    pending.append(f"{prefix}{entry.name}/")


def _chunks(folder: Path, name: str, size: int) -> Iterator[bytes]:
    path = folder / name
    try:
        # Opening a device can have effects, and opening a pipe can wait for ever.
        if not stat.S_ISREG(path.lstat().st_mode):
            raise ArtifactMismatch(name, _NOT_REGULAR)
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        with os.fdopen(descriptor, "rb", buffering=0) as file:
            for chunk in iter(partial(file.read, min(size + 1, _CHUNK_BYTES)), b""):
                size -= len(chunk or b"")
                if chunk is None or size < 0:
                    raise ArtifactMismatch(name, "it changed while it was being read")
                yield chunk
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ELOOP):
            raise ArtifactMismatch(name, "it changed while it was being read") from error
        raise UnreadableInput(str(path), error.strerror or str(error)) from error


def file_errors(files: FileSet, listed: Mapping[str, str]) -> Iterator[ArtifactMismatch]:
    """Each file that is missing, surplus or changed."""
    for name in sorted(files.sizes.keys() | listed.keys()):
        if name not in files.sizes:
            yield ArtifactMismatch(name, "the attestation lists it, but it is missing")
        elif name not in listed:
            yield ArtifactMismatch(name, "it is surplus: the attestation does not list it")
        else:
            try:
                if files.sha256(name) != listed[name]:
                    yield ArtifactMismatch(name, CHANGED)
            except ArtifactMismatch as error:
                yield error


def stays_inside(path: str, depth: int = MAX_DEPTH) -> bool:
    parts = path.split("/")
    return len(parts) <= depth and "\0" not in path and not {"", ".", ".."} & set(parts)


def real_path(path: Path) -> Path:
    # Unlike Path.resolve, this leaves a loop of links for the next open to report.
    return Path(os.path.realpath(path))


def lies_inside(path: Path, folder: Path) -> bool:
    return real_path(folder) in real_path(path).parents

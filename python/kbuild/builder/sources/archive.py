"""Reads a tar or zip archive in memory, within limits. It writes nothing to disk."""

import io
import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import PurePosixPath
from typing import NamedTuple

MAX_ARCHIVE_BYTES = 2**30
MAX_MEMBERS = 500_000
MAX_UNPACKED_BYTES = 8 * 2**30
MAX_KEPT_BYTES = 2**30


class ArchiveFile(NamedTuple):
    filename: str
    data: bytes


class UnsafeArchive(Exception):
    pass


class Member(NamedTuple):
    path: PurePosixPath
    size: int
    executable: bool
    read: Callable[[], bytes]


def unpack(data: bytes, keep: Sequence[str]) -> dict[str, bytes]:
    """The regular files under the `keep` paths (or all), named from inside the one top folder.

    A wheel has none, and its files keep their names.
    """
    wanted = [PurePosixPath(path).parts for path in keep] or [()]
    files, tops, kept, depth = {}, set(), 0, 0 if _is_wheel(data) else 1
    for member in regular_files(data):
        tops.add(member.path.parts[:depth])
        inner = member.path.parts[depth:]
        if len(tops) > 1 or not inner:
            raise UnsafeArchive("its files do not lie in one top folder")
        if any(inner[: len(parts)] == parts for parts in wanted):
            kept += member.size
            _within(kept, MAX_KEPT_BYTES, "bytes to keep")
            files["/".join(inner)] = member.read()
    return files


def regular_files(data: bytes) -> Iterator[Member]:
    """No folder, link or device, and no path that leaves the archive."""
    unpacked = 0
    with _refusing_damage():
        for count, (name, size, mode, read) in enumerate(_entries(data), start=1):
            path = PurePosixPath(name)
            if path.is_absolute() or ".." in path.parts:
                raise UnsafeArchive(f"its member {name} leaves the archive")
            unpacked += size
            _within(count, MAX_MEMBERS, "members")
            _within(unpacked, MAX_UNPACKED_BYTES, "bytes when unpacked")
            if read:
                yield Member(path, size, bool(mode & stat.S_IXUSR), _refusing_damage()(read))


def _is_wheel(data: bytes) -> bool:
    paths = (member.path for member in regular_files(data)) if data.startswith(b"PK") else ()
    return any(len(path.parts) == 2 and path.match("*.dist-info/WHEEL") for path in paths)


def _entries(data: bytes) -> Iterator[tuple[str, int, int, Callable[[], bytes] | None]]:
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as zipped:
            for info in zipped.infolist():
                mode = info.external_attr >> 16
                regular = not info.is_dir() and not stat.S_ISLNK(mode)
                read = partial(zipped.read, info) if regular else None
                yield info.filename, info.file_size, mode, read
    else:
        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
            for entry in tar:
                file = tar.extractfile(entry) if entry.isfile() else None
                yield entry.name, entry.size, entry.mode, file.read if file else None


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        OSError,
    ) as error:
        raise UnsafeArchive("it is no sound tar or zip archive") from error


def _within(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise UnsafeArchive(f"it has more than {limit} {what}")

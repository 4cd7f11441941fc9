"""Unpacks a source archive into memory, so that no member's name ever picks a place on disk."""

import io
import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import PurePosixPath
from typing import NamedTuple

MAX_ARCHIVE_BYTES = 2**30
MAX_MEMBERS = 500_000
MAX_UNPACKED_BYTES = 8 * 2**30
MAX_KEPT_BYTES = 2**30


class Archive(NamedTuple):
    filename: str
    data: bytes


class UnsafeArchive(Exception):
    pass


class _Member(NamedTuple):
    name: str
    size: int
    read: Callable[[], bytes] | None  # none for a folder, a link or a device


def unpack(data: bytes, keep: Sequence[str]) -> dict[str, bytes]:
    """The regular files under the `keep` paths (or all), named from inside the one top folder."""
    wanted = [PurePosixPath(path).parts for path in keep] or [()]
    files, tops, unpacked, kept = {}, set(), 0, 0
    try:
        for count, member in enumerate(_members(data), start=1):
            path = PurePosixPath(member.name)
            if path.is_absolute() or ".." in path.parts:
                raise UnsafeArchive(f"its member {member.name} leaves the archive")
            unpacked += member.size
            _within(count, MAX_MEMBERS, "members")
            _within(unpacked, MAX_UNPACKED_BYTES, "bytes when unpacked")
            if not member.read:
                continue
            tops.add(path.parts[:1])
            inner = path.parts[1:]
            if len(tops) > 1 or not inner:
                raise UnsafeArchive("its files do not lie in one top folder")
            if any(inner[: len(parts)] == parts for parts in wanted):
                kept += member.size
                _within(kept, MAX_KEPT_BYTES, "bytes to keep")
                files["/".join(inner)] = member.read()
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        OSError,
    ) as error:
        raise UnsafeArchive("it is no sound tar or zip archive") from error
    return files


def _members(data: bytes) -> Iterator[_Member]:
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as zipped:
            for info in zipped.infolist():
                regular = not info.is_dir() and not stat.S_ISLNK(info.external_attr >> 16)
                yield _Member(
                    info.filename, info.file_size, partial(zipped.read, info) if regular else None
                )
    else:
        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
            for entry in tar:
                file = tar.extractfile(entry) if entry.isfile() else None
                yield _Member(entry.name, entry.size, file.read if file else None)


def _within(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise UnsafeArchive(f"it has more than {limit} {what}")

"""Writes that a kill or a full disk cannot leave half done: write beside it, then rename."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from kbuild.errors import WriteFailed

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def reporting_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteFailed(str(path), error.strerror or str(error)) from error


@contextmanager
def new_file(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A file that did not exist, and is on the disk when the block ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def replacing_file(path: Path, drafts: Path | None = None) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends well.

    Until then it lies beside `path`, or in the folder `drafts` on the same file system.
    """
    with _draft_of(path, drafts or path.parent) as draft:
        with new_file(draft) as file:
            yield file
        draft.replace(path)


def create_file(path: Path, data: bytes, mode: int = 0o666) -> bool:
    """Make a file unless it exists. Of several callers at once, exactly one is told True."""
    with _draft_of(path, path.parent) as draft:
        with new_file(draft, mode) as file:
            file.write(data)
        try:
            path.hardlink_to(draft)
        except FileExistsError:
            return False
        return True


@contextmanager
def folder_lock(folder: Path, kind: int) -> Iterator[int]:
    """Hold the folder itself: that leaves no lock file, and a killed holder lets go."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, kind)
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """For a writer, whose renames in the folder are on the disk when the block ends."""
    with folder_lock(folder, fcntl.LOCK_EX) as descriptor:
        yield
        os.fsync(descriptor)


def exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step. False where the file system cannot, as on NFS."""
    import ctypes  # `kbuild verify` imports this module, and never gets here

    renameat2 = ctypes.CDLL(None, use_errno=True).renameat2
    if renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0:
        return True
    code = ctypes.get_errno()
    if code in (errno.EINVAL, errno.ENOSYS, errno.EXDEV):
        return False
    raise OSError(code, os.strerror(code))


@contextmanager
def _draft_of(path: Path, folder: Path) -> Iterator[Path]:
    draft = folder / f".kbuild-{os.urandom(8).hex()}.draft"
    with reporting_failure(path):
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)

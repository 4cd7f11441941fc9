"""What a path that a user typed stands for: a wheel, or a folder that a rebuild may replace."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from kbuild.errors import BadSignature, KbuildError, UnreadableInput
from kbuild.files.atomic import folder_lock
from kbuild.files.sets import FileSet, in_folder, real_path
from kbuild.trust.statement import ATTESTATION

_Result = TypeVar("_Result")


def is_wheel(path: Path) -> bool:
    return path.suffix == ".whl" and not path.is_dir()


def open_bundle_folder(path: Path) -> FileSet:
    try:
        os.scandir(path).close()
    except NotADirectoryError as error:
        way_out = "unpack an archive first; `kbuild inspect` reads single libraries"
        raise UnreadableInput(str(path), f"it is not a bundle's folder: {way_out}") from error
    except OSError as error:
        raise UnreadableInput(str(path), error.strerror or str(error)) from error
    # Before the walk, which for a mistyped path could be a whole home folder.
    if not os.path.lexists(path / ATTESTATION):
        raise BadSignature(
            f"{path} has no {ATTESTATION}: it is no bundle, or has lost its signature"
        )
    return in_folder(path)


def read_steadily(bundle: Path, read: Callable[[], _Result]) -> _Result:
    """What `read` makes of one bundle, never of parts of two.

    The first try takes no lock, so readers and writers do not wait for each other as a rule.
    """
    before = _stamp(bundle)
    try:
        result = read()
        if _stamp(bundle) == before:
            return result
        del result  # it may hold gigabytes
    except KbuildError:
        # With no folder, this may be the moment between a writer's two renames.
        if os.access(bundle, os.F_OK) and _stamp(bundle) == before:
            raise
    with keeping_writers_out(bundle):
        return read()


@contextmanager
def keeping_writers_out(bundle: Path) -> Iterator[None]:
    """Share the lock that a writer takes on the folder above, where that can be had at all."""
    with ExitStack() as held:
        with suppress(OSError):
            held.enter_context(folder_lock(real_path(bundle).parent, fcntl.LOCK_SH))
        yield


def _stamp(bundle: Path) -> tuple[int, ...] | None:
    """Every write, a signing included, puts a new file in the attestation's place."""
    try:
        status = (bundle / ATTESTATION).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_ctime_ns

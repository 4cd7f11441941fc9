"""A store of build results by the digest of their inputs, shared by every checkout.

An entry is one file, renamed into place and checked when read, so builds need no lock: a killed
one leaves nothing that is trusted, and two at once write the same entry. What compilers must find
as files is kept in folders, each beside a stamp that is written last.
"""

import fcntl
import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from kbuild.builder.digest import digest_of
from kbuild.errors import InvalidUsage, WriteFailed
from kbuild.files.atomic import folder_lock
from kbuild.locations import cache_folder

DEFAULT_LIMIT = "5G"

_CHECKSUM_BYTES = 32
_KEY = "[0-9a-f]" * 64
_ABANDONED_AFTER_SECONDS = 3600


class Entry(msgspec.Struct, frozen=True):
    files: dict[str, bytes]


class Usage(msgspec.Struct, frozen=True):
    entries: int
    bytes: int


class Cache:
    def __init__(self) -> None:
        self.folder = cache_folder()
        self.limit = parse_size(os.environ.get("KBUILD_CACHE_SIZE") or DEFAULT_LIMIT)
        self._entries, self._folders = self.folder / "entries-1", self.folder / "folders-1"

    def get(self, key: str) -> Entry | None:
        """A damaged entry counts as absent."""
        path = self._entries / key
        try:
            stored = memoryview(path.read_bytes())
        except OSError:
            return None
        checksum, body = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum != _checksum(key, body):
            return None
        # The time orders pruning, and nothing else. A cache may be read-only.
        with suppress(OSError):
            os.utime(path)
        return msgspec.msgpack.decode(body, type=Entry)

    def put(self, key: str, entry: Entry) -> None:
        body = msgspec.msgpack.encode(entry)
        with (
            self._writing(self._entries),
            TemporaryDirectory(".partial", dir=self._entries) as drafts,
        ):
            Path(drafts, key).write_bytes(_checksum(key, body) + body)
            Path(drafts, key).replace(self._entries / key)

    def folder_of(self, key: str) -> Path:
        return self._folders / key / "files"

    @contextmanager
    def holding(self, key: str, files: Callable[[], Mapping[str, bytes]]) -> Iterator[None]:
        """Keep `folder_of(key)` filled with these files. It is filled again if one was touched."""
        home, folder = self._folders / key, self.folder_of(key)
        stamps = home / "stamps"
        with ExitStack() as held:
            with self._writing(self._folders):
                with folder_lock(self._folders, fcntl.LOCK_SH):  # against a prune between these two
                    stamps.mkdir(parents=True, exist_ok=True)
                    held.enter_context(folder_lock(home, fcntl.LOCK_SH))
                with folder_lock(stamps, fcntl.LOCK_EX):
                    if not (stamps / _stamp(folder)).exists():
                        _fill(folder, files())
                        (stamps / _stamp(folder)).touch()
            with suppress(OSError):
                os.utime(home)
            yield

    def usage(self) -> Usage:
        found = self._contents()
        return Usage(len(found), sum(size for _, size in found.values()))

    def prune(self, limit: int) -> None:
        """Drop what was used longest ago until the rest fits, and what killed builds left."""
        for path, stat in self._stats("*.partial/*").items():
            if time.time() - stat.st_mtime > _ABANDONED_AFTER_SECONDS:
                path.unlink(missing_ok=True)
                with suppress(FileNotFoundError):
                    path.parent.rmdir()
        kept = 0
        for path, (_, size) in sorted(self._contents().items(), key=lambda each: -each[1][0]):
            kept += size
            if kept > limit and path.parent == self._entries:
                path.unlink(missing_ok=True)
            elif kept > limit:
                at_once = fcntl.LOCK_EX | fcntl.LOCK_NB  # a folder that a build holds is spared
                with (
                    suppress(OSError),
                    folder_lock(self._folders, at_once),
                    folder_lock(path, at_once),
                ):
                    shutil.rmtree(path)

    @contextmanager
    def _writing(self, folder: Path) -> Iterator[None]:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            yield
        except OSError as error:
            way_out = "free some space, or set KBUILD_CACHE_DIR"
            raise WriteFailed(
                f"the cache in {self.folder}", f"{error.strerror}; {way_out}"
            ) from error

    def _contents(self) -> dict[Path, tuple[int, int]]:
        """When each entry and folder was last used, and its size."""
        found = {p: (stat.st_mtime_ns, stat.st_size) for p, stat in self._stats(_KEY).items()}
        for home in self._folders.glob(_KEY):
            with suppress(FileNotFoundError):
                sizes = (int(stamp.name.partition("-")[0]) for stamp in home.glob("stamps/*"))
                found[home] = (home.stat().st_mtime_ns, max(sizes, default=0))
        return found

    def _stats(self, pattern: str) -> dict[Path, os.stat_result]:
        found = {}
        for path in self._entries.glob(pattern):
            with suppress(FileNotFoundError):  # another build pruned it
                found[path] = path.stat()
        return found


def parse_size(text: str) -> int:
    """Bytes, from such as 0, 500M, 1.5 GiB or 5gb. The units are powers of 1024."""
    if not (found := re.fullmatch(r"\s*(\d{1,15}(?:\.\d+)?)\s*(?:([kmgt])i?)?b?\s*", text.lower())):
        raise InvalidUsage(f"{text!r} is no size; write it as 500M or 5G")
    return int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " "))


def _checksum(key: str, body: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(body)
    return digest.digest()


def _fill(folder: Path, files: Mapping[str, bytes]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
        (folder / name).chmod(0o444)


def _stamp(folder: Path) -> str:
    """A name that holds the folder's size, and changes with any write in it."""
    paths = (f"{at}/{name}" for at, _, names in os.walk(folder) for name in (".", *names))
    found = sorted((stat.st_ino, stat.st_ctime_ns, stat.st_size) for stat in map(os.lstat, paths))
    return f"{sum(size for _, _, size in found)}-{digest_of(found)}"

"""A store of build results by the digest of their inputs, shared by every checkout.

An entry is one file, renamed into place and checked when read, so builds need no lock: a killed
one leaves nothing that is trusted, and two at once write the same entry.
"""

import hashlib
import os
import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from kbuild.errors import InvalidUsage, WriteFailed
from kbuild.locations import cache_folder

DEFAULT_LIMIT = "5G"

_CHECKSUM_BYTES = 32
_ENTRY_NAME = "[0-9a-f]" * 64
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
        self._entries = self.folder / "entries-1"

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
        try:
            self._entries.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._entries, suffix=".partial") as folder:
                partial = Path(folder, key)
                partial.write_bytes(_checksum(key, body) + body)
                partial.replace(self._entries / key)
        except OSError as error:
            way_out = "free some space, or set KBUILD_CACHE_DIR"
            raise WriteFailed(
                f"the cache in {self.folder}", f"{error.strerror}; {way_out}"
            ) from error

    def usage(self) -> Usage:
        found = self._stats(_ENTRY_NAME)
        return Usage(len(found), sum(stat.st_size for stat in found.values()))

    def prune(self, limit: int) -> None:
        """Drop the entries used longest ago until the rest fits, and what killed builds left."""
        for path, stat in self._stats("*.partial/*").items():
            if time.time() - stat.st_mtime > _ABANDONED_AFTER_SECONDS:
                path.unlink(missing_ok=True)
                with suppress(FileNotFoundError):
                    path.parent.rmdir()
        kept = 0
        for path, stat in sorted(self._stats(_ENTRY_NAME).items(), key=lambda e: -e[1].st_mtime_ns):
            kept += stat.st_size
            if kept > limit:
                path.unlink(missing_ok=True)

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

"""The two tables in which the dynamic loader looks a name up. What it misses is no export."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

from kbuild.binary import limits
from kbuild.binary.limits import Malformed

_Read = Callable[[int, int], memoryview]  # the bytes at an address
_DAMAGED = "its hash table of symbols is damaged"


class GnuHashTable:
    """A Bloom filter, then buckets that each start a run of symbols, then those symbols' hashes."""

    def __init__(self, read: _Read, address: int) -> None:
        buckets, self._first, words, self._shift = read(address, 16).cast("I")
        if not words or words & (words - 1):
            raise Malformed(_DAMAGED)
        self._filter = read(address + 16, 8 * words).cast("Q")
        self._buckets = _words(read, address + 16 + 8 * words, buckets)
        if min(filter(None, self._buckets), default=self._first) < self._first:
            raise Malformed(_DAMAGED)

        hashes_at = address + 16 + 8 * words + 4 * buckets
        last = max(self._buckets, default=0)
        # An odd hash ends its run.
        while last and not _words(read, hashes_at + 4 * (last - self._first), 1)[0] & 1:
            last += 1
            limits.check_limit(last, limits.SYMBOLS, "or more dynamic symbols")
        self.symbols = last + 1
        limits.check_limit(self.symbols, limits.SYMBOLS, "dynamic symbols")
        self._hashes = _words(read, hashes_at, self.symbols - self._first if last else 0)

    def candidates(self, name: bytes) -> Sequence[int]:
        """The symbols whose names a lookup compares with this one."""
        hashed = _gnu_hash(name)
        if not self._passes_filter(hashed):
            return ()
        found = []
        if first := self._buckets[hashed % len(self._buckets)]:
            for index, stored in enumerate(self._hashes[first - self._first :], first):
                if stored | 1 == hashed | 1:
                    found.append(index)
                if stored & 1:
                    break
        return found

    def finds(self, name: bytes, index: int) -> bool:
        place = index - self._first
        if not 0 <= place < len(self._hashes):
            return False
        hashed = _gnu_hash(name)
        bucket = self._buckets[hashed % len(self._buckets)]
        return (
            self._passes_filter(hashed)
            and max(self._run_starts[place], 1) <= bucket <= index
            and self._hashes[place] | 1 == hashed | 1
        )

    def _passes_filter(self, hashed: int) -> bool:
        word = self._filter[hashed // 64 % len(self._filter)]
        both_bits = word >> hashed % 64 & word >> (hashed >> self._shift % 32) % 64 & 1
        return bool(both_bits and self._buckets)

    @cached_property
    def _run_starts(self) -> list[int]:
        starts = [self._first]
        for index, stored in enumerate(self._hashes, self._first):
            starts.append(index + 1 if stored & 1 else starts[-1])
        return starts


class SystemVHashTable:
    """Buckets that each start a linked list of symbols."""

    def __init__(self, read: _Read, address: int) -> None:
        self._buckets, _ = read(address, 8).cast("I")  # the loader ignores the count of symbols
        links_at = address + 8 + 4 * self._buckets
        self._bucket_of: dict[int, int] = {}
        for bucket, index in enumerate(_words(read, address + 8, self._buckets)):
            while index:
                if index in self._bucket_of:
                    raise Malformed(_DAMAGED)
                limits.check_limit(index + 1, limits.SYMBOLS, "or more dynamic symbols")
                self._bucket_of[index] = bucket
                (index,) = _words(read, links_at + 4 * index, 1)
        self.symbols = max(self._bucket_of, default=0) + 1

    def candidates(self, name: bytes) -> Sequence[int]:
        """The symbols whose names a lookup compares with this one."""
        return self._lists.get(_system_v_hash(name) % self._buckets, ()) if self._buckets else ()

    def finds(self, name: bytes, index: int) -> bool:
        bucket = self._bucket_of.get(index)
        return bucket is not None and bucket == _system_v_hash(name) % self._buckets

    @cached_property
    def _lists(self) -> dict[int, list[int]]:
        lists: dict[int, list[int]] = {}
        for index, bucket in self._bucket_of.items():
            lists.setdefault(bucket, []).append(index)
        return lists


HashTable = GnuHashTable | SystemVHashTable


@lru_cache(maxsize=1)  # a name is looked up in one library after another
def _gnu_hash(name: bytes) -> int:
    hashed = 5381
    for byte in name:
        hashed = (hashed * 33 + byte) & 0xFFFFFFFF
    return hashed


@lru_cache(maxsize=1)
def _system_v_hash(name: bytes) -> int:
    hashed = 0
    for byte in name:
        hashed = (hashed << 4) + byte
        hashed = (hashed ^ hashed >> 24 & 0xF0) & 0x0FFFFFFF
    return hashed


def _words(read: _Read, address: int, count: int) -> memoryview:
    return read(address, 4 * count).cast("I")

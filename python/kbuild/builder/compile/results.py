"""The results of jobs, each kept under the digest of all that it was made from.

Which files a job reads is known only once it has run. So the cache keeps, under a job's command,
the lists of files that its last runs read. With the files as they are now, a list gives a key.
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

from kbuild.builder.cache import Cache, Entry
from kbuild.builder.compile.contents import Contents
from kbuild.builder.compile.inputs import Inputs
from kbuild.builder.digest import digest_of

_LISTS_KEPT = 16


class Result(NamedTuple):
    output: bytes
    warnings: str
    inputs: Inputs


class Results:
    """`command` is the digest of all about a job but the files that it reads."""

    def __init__(self, cache: Cache) -> None:
        self._cache, self.contents = cache, Contents(cache)
        # Of this build, which must not depend on what another prunes.
        self._lists: dict[str, list[bytes]] = {}
        self._made: dict[str, Entry] = {}

    def read_lists(self, command: str) -> list[list[str]]:
        """The latest first."""
        return [os.fsdecode(each).split("\0")[:-1] for each in self._encoded_lists(command)]

    def add_read_list(self, command: str, read: Sequence[str]) -> None:
        latest, known = (
            os.fsencode("".join(f"{name}\0" for name in read)),
            self._encoded_lists(command),
        )
        if latest not in known:
            self._lists[command] = lists = [latest, *known][:_LISTS_KEPT]
            self._cache.put(command, Entry({str(age): each for age, each in enumerate(lists)}))

    def get(self, command: str, inputs: Inputs) -> Result | None:
        key = _key(command, inputs)
        if not (entry := self._made.get(key) or self._cache.get(key)):
            return None
        self._made[key] = entry
        return Result(entry.files["output"], os.fsdecode(entry.files["warnings"]), inputs)

    def put(self, command: str, result: Result, for_later_builds: bool) -> None:
        key = _key(command, result.inputs)
        self._made[key] = Entry({"output": result.output, "warnings": os.fsencode(result.warnings)})
        if for_later_builds:
            self._cache.put(key, self._made[key])

    def _encoded_lists(self, command: str) -> list[bytes]:
        if command not in self._lists:
            entry = self._cache.get(command)
            self._lists[command] = list(entry.files.values()) if entry else []
        return self._lists[command]


def _key(command: str, inputs: Inputs) -> str:
    # As ASCII, since a file's name need not be UTF-8.
    return digest_of("result", command, ascii(inputs))

"""From two sides to their difference."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, get_args

from msgspec.structs import replace

from kbuild.errors import InvalidArtifact
from kbuild.inspection.changes.demands import gpu_changes, host_changes, tag_changes
from kbuild.inspection.changes.interface import (
    export_changes,
    input_changes,
    product_changes,
    signature_changes,
)
from kbuild.inspection.changes.kernels import LibraryKernels, kernel_changes, read_what_is_in_doubt
from kbuild.inspection.changes.report import Change, Difference, Kind, NotCompared
from kbuild.inspection.changes.sides import Binary, Side, pairs

_Which = Literal["old", "new"]


def compare(old: Side, new: Side) -> Difference:
    comparison = _Comparison(old, new)
    if old.statement and new.statement:
        comparison.changes += product_changes(old.statement, new.statement)
    comparison.changes += tag_changes(old.name, new.name)
    for before, after in pairs(old, new):
        comparison.add(before, after)
    return Difference(tuple(comparison.changes), tuple(comparison.unread))


class _Comparison:
    def __init__(self, old: Side, new: Side) -> None:
        self._sides = old, new
        self.changes: list[Change] = []
        self.unread = [*_unread("old", old, new), *_unread("new", new, old)]

    def add(self, old: Binary | None, new: Binary | None) -> None:
        name = next(binary.path for binary in (new, old) if binary)
        if posixpath.isabs(name):
            name = posixpath.basename(name)
        changes = list(export_changes(old, new))
        if old and new:
            changes += [*signature_changes(old, new), *input_changes(old, new)]
        if new:
            changes += host_changes(old, new, self._sides)
        if not (old and new and old.digest == new.digest):
            with self._reading("new"):
                changes += gpu_changes(old, new)
            changes += self._kernel_changes(old, new)
            if old and new and not changes:
                changes.append(Change("input", "other code or data", old.digest, new.digest))
        changes.sort(key=lambda change: get_args(Kind).index(change.kind))
        self.changes += (replace(change, library=name) for change in changes)

    def _kernel_changes(self, old: Binary | None, new: Binary | None) -> list[Change]:
        binaries: dict[_Which, Binary | None] = {"old": old, "new": new}
        for which, binary in binaries.items():
            if binary and (count := binary.library.opaque_images):
                reason = f"{count} of its GPU images cannot be read as SASS or PTX"
                self.unread.append(NotCompared(which, binary.path, reason))
        before, after, unread = LibraryKernels(old), LibraryKernels(new), len(self.unread)
        with self._reading("old"):
            before.read(before.entries.keys() - after.entries.keys())
        with self._reading("new"):
            after.read(after.entries.keys() - before.entries.keys())
            read_what_is_in_doubt(before, after)
        return kernel_changes(before, after) if len(self.unread) == unread else []

    @contextmanager
    def _reading(self, which: _Which) -> Iterator[None]:
        try:
            yield
        except InvalidArtifact as error:
            self.unread.append(NotCompared(which, error.subject, error.reason, damaged=True))


def _unread(which: _Which, side: Side, other: Side) -> Iterator[NotCompared]:
    """A file of another kind has not changed if the other side has the same bytes."""
    same = set(other.unread_digests.values())
    for one in side.unread:
        if side.unread_digests.get(one.path) not in same:
            yield NotCompared(which, one.path, one.reason, damaged=one.error is not None)

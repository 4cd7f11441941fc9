"""Which kernels changed. An image that both libraries hold is read only if the answer needs it."""

import hashlib
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from kbuild.binary.containers import kernel_names_in
from kbuild.binary.demangle import demangle
from kbuild.binary.digests.parts import KernelCode, with_stable_names
from kbuild.binary.digests.ptx import ptx_digests
from kbuild.binary.digests.sass import sass_digests
from kbuild.binary.fatbin import FatbinEntry
from kbuild.binary.images import CUB_PROBE, launchable_fatbins
from kbuild.binary.limits import blaming
from kbuild.binary.unpacking import Unpacker
from kbuild.inspection.changes.report import Change
from kbuild.inspection.changes.sides import Binary

_Copies = dict[str, set[KernelCode]]  # by image; several source files may each have one
_Stored = tuple[str, bytes]  # an image's name, and the digest of its bytes as they are stored


class LibraryKernels:
    """Those of one library, as far as they have been read. Damage is an `InvalidArtifact`."""

    def __init__(self, binary: Binary | None) -> None:
        self.by_name: dict[str, _Copies] = {}
        self.entries: dict[_Stored, FatbinEntry] = {}
        self.images = binary.images if binary else []
        self._path, self._size = "", 0
        if binary and binary.library.each_container:
            self._path, self._size = binary.path, binary.found.stored or len(binary.found.data)
            with blaming(self._path):
                fatbins = launchable_fatbins(binary.found.data)
            for entry in (entry for fatbin in fatbins for entry in fatbin.entries):
                self.entries[str(entry.image), hashlib.sha256(entry.stored).digest()] = entry

    def read(self, which: set[_Stored], *twins: "LibraryKernels") -> None:
        """`twins` hold these images too."""
        unpack = Unpacker(self._size)
        with blaming(self._path):
            for image, entry in self._entries(which):
                digests = ptx_digests if entry.image.kind == "ptx" else sass_digests
                for name, code in digests(unpack.whole(entry)).items():
                    for kernels in () if CUB_PROBE.match(name) else (self, *twins):
                        kernels.by_name.setdefault(name, {}).setdefault(image, set()).add(code)

    def holding(self, names: set[str], among: set[_Stored]) -> set[_Stored]:
        unpack, wanted = Unpacker(self._size), {name.encode() for name in names}
        with blaming(self._path):
            return {
                stored
                for stored in among
                for name in kernel_names_in(self.entries[stored], unpack)
                if with_stable_names(name.encode()) in wanted
            }

    def _entries(self, which: set[_Stored]) -> Iterator[tuple[str, FatbinEntry]]:
        return ((stored[0], entry) for stored, entry in self.entries.items() if stored in which)


def read_what_is_in_doubt(old: LibraryKernels, new: LibraryKernels) -> None:
    """A kernel that only one side seems to have may stand in an image that both hold."""
    before, after = (
        {(name, image) for name, copies in side.by_name.items() for image in copies}
        for side in (old, new)
    )
    if doubtful := {name for name, _ in before ^ after}:
        new.read(new.holding(doubtful, old.entries.keys() & new.entries.keys()), old)


def kernel_changes(old: LibraryKernels, new: LibraryKernels) -> list[Change]:
    """Code is compared only in the images that both have: a new architecture changes no kernel."""
    common, changes = [image for image in old.images if image in new.images], []
    for name in old.by_name.keys() | new.by_name.keys():
        before, after = old.by_name.get(name), new.by_name.get(name)
        if before is None or after is None:
            changes.append(Change("kernel", name, before and _code(before), after and _code(after)))
            continue
        was, now = _code(before), _code(after)
        if images := [image for image in common if was.get(image) != now.get(image)]:
            changes.append(Change("kernel", name, _only(was, images), _only(now, images)))
        was, now = _resources(before), _resources(after)
        if images := [image for image in common if _moved(was.get(image), now.get(image))]:
            changes.append(Change("resources", name, _only(was, images), _only(now, images)))
    readable = demangle(change.name for change in changes)
    changes = [replace(change, name=readable[change.name]) for change in changes]
    return sorted(changes, key=lambda change: (change.kind, change.name))


def _code(copies: _Copies) -> dict[str, Any]:
    return {
        image: "+".join(sorted({code.digest for code in codes}))
        for image, codes in sorted(copies.items())
    }


def _resources(copies: _Copies) -> dict[str, Any]:
    """Of several copies, the most that one takes."""
    taken = {
        image: [pair for code in codes for pair in code.resources]
        for image, codes in copies.items()
    }
    return {image: dict(sorted(pairs)) for image, pairs in taken.items() if pairs}


def _moved(old: dict[str, int] | None, new: dict[str, int] | None) -> bool:
    """What only one side's compiler records has not moved."""
    return bool(old and new and any(new.get(what, taken) != taken for what, taken in old.items()))


def _only(by_image: dict[str, Any], images: list[str]) -> dict[str, Any]:
    return {image: by_image.get(image) for image in images}

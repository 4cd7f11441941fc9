"""Reading one side of a comparison, and finding each library's counterpart on the other."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from kbuild.binary.archive import open_archive
from kbuild.binary.digests.host import loaded_digest
from kbuild.binary.library import Library, read_library
from kbuild.binary.limits import MIB, blaming
from kbuild.binary.linking import Needs, read_needs
from kbuild.binary.segments import read_host_file
from kbuild.bundle.note import UnitNotes, decode_notes, library_name
from kbuild.errors import InvalidArtifact, KbuildError, UnreadableInput
from kbuild.files.sets import FileSet
from kbuild.inspection.sources import Found, Unread, failed, read_each
from kbuild.trust.envelope import read_envelope
from kbuild.trust.statement import ATTESTATION, Statement, decode_statement

_AUDITWHEELS_HASH = re.compile(r"-[0-9a-f]{8}(?=[.-])")
_WHEEL_DATA = re.compile(r"\A[^/]+\.data/(purelib|platlib)/")
_VERSIONS = re.compile(r"(\.(cpython-|pypy|abi3)[\w-]*)?\.so(\.[0-9][\w.]*)?\Z")


@dataclass(frozen=True, eq=False)
class Binary:
    """One library. Its bytes stay mapped only if it has GPU code."""

    found: Found
    digest: str
    library: Library
    needs: Needs
    unit: UnitNotes | None  # if kbuild built it

    @property
    def path(self) -> str:
        return self.found.path

    @property
    def place(self) -> str:
        """Its path once it is installed."""
        return _WHEEL_DATA.sub("", self.path)

    @property
    def images(self) -> list[str]:
        return list(dict.fromkeys(map(str, self.library.images)))


@dataclass
class Side:
    name: str
    binaries: list[Binary]
    unread: list[Unread]
    unread_digests: dict[str, str] = field(default_factory=dict)  # of those that are not damaged
    statement: Statement | None = None  # of the bundle that it is or carries

    @cached_property
    def places(self) -> set[str]:
        """Where its libraries are found. In a folder, a link gives one the name of its SONAME."""
        return {
            place
            for one in self.binaries
            for place in (
                one.place,
                posixpath.join(posixpath.dirname(one.place), one.library.soname or ""),
            )
        }

    @cached_property
    def exported(self) -> set[str]:
        return {each.name for binary in self.binaries for each in binary.library.exports}


Pair = tuple[Binary | None, Binary | None]


def read_side(path: Path) -> Side:
    """Raises `UnreadableInput` where there is no library at all to compare."""
    try:
        side = Side(path.name, *read_each(path, _binary))
        if not side.binaries:
            such_as = "".join(f" ({one.path}: {one.reason})" for one in side.unread[:1])
            raise UnreadableInput(str(path), f"it has no library that can be read{such_as}")
        if side.binaries[0].path != str(path):
            with _files(path, side) as files:
                _read_the_rest(side, files)
    except InvalidArtifact as error:
        raise UnreadableInput(str(path), error.reason) from error
    except OSError as error:
        raise UnreadableInput(str(error.filename or path), error.strerror or str(error)) from error
    return side


def pairs(old: Side, new: Side) -> list[Pair]:
    """A library whose counterpart could not be read is left out: it is neither lost nor new."""
    if len(old.binaries) == len(new.binaries) == 1 and not (old.unread or new.unread):
        return [(old.binaries[0], new.binaries[0])]
    before, after = list(old.binaries), list(new.binaries)
    matched: list[Pair] = []
    for key in _LIKENESSES:
        candidates = _by_unique(key, after)
        for likeness, binary in _by_unique(key, before).items():
            if likeness in candidates:
                matched.append((binary, candidates[likeness]))
        taken = {binary for pair in matched for binary in pair}
        before, after = ([one for one in rest if one not in taken] for rest in (before, after))
    lost, gained = _known_to_be_absent(before, new), _known_to_be_absent(after, old)
    return [*matched, *((one, None) for one in lost), *((None, one) for one in gained)]


def without_hash(name: str) -> str:
    """auditwheel names each library that it copies after its content."""
    return _AUDITWHEELS_HASH.sub("", name)


def stem_of(path: str) -> str:
    """Less all that changes from one release of a library to the next."""
    return _VERSIONS.sub("", without_hash(path))


_LIKENESSES: Sequence[Callable[[Binary], str | None]] = (
    lambda binary: binary.place,
    lambda binary: stem_of(binary.place),
    lambda binary: stem_of(posixpath.basename(binary.path)),
    lambda binary: stem_of(binary.library.soname or ""),
)


def _by_unique(key: Callable[[Binary], str | None], binaries: list[Binary]) -> dict[str, Binary]:
    counts = Counter(map(key, binaries))
    return {name: one for one in binaries if (name := key(one)) and counts[name] == 1}


def _known_to_be_absent(binaries: list[Binary], other: Side) -> list[Binary]:
    unread = {stem_of(posixpath.basename(one.path)) for one in other.unread if one.error}
    return [one for one in binaries if stem_of(posixpath.basename(one.path)) not in unread]


def _binary(found: Found) -> Binary:
    library = read_library(found.data, found.path, found.stored)
    unit = decode_notes(library.notes, found.path) if library.notes else None
    with blaming(found.path):
        needs = read_needs(read_host_file(memoryview(found.data)))
    kept = found if library.each_container else found._replace(data=b"")
    return Binary(kept, loaded_digest(found.data), library, needs, unit)


def _read_the_rest(side: Side, files: FileSet) -> None:
    """What a folder or a wheel has beside its libraries."""
    for one in side.unread:
        if not one.error and one.path in files.sizes:
            side.unread_digests[one.path] = files.sha256(one.path)
    homes = {posixpath.dirname(binary.path) for binary in side.binaries if binary.unit}
    if len(homes) != 1 or (name := posixpath.join(*homes, ATTESTATION)) not in files.sizes:
        return
    try:
        side.statement = decode_statement(read_envelope(files, name, "it").payload, "bundle")
    except KbuildError as error:
        side.unread.append(Unread(name, str(error), InvalidArtifact(name, str(error))))
        return
    seen = {one.path for one in side.binaries} | {one.path for one in side.unread}
    for unit in side.statement.product.units:
        if (library := posixpath.join(*homes, library_name(unit))) not in seen:
            side.unread.append(failed(library, InvalidArtifact(library, "the bundle has lost it")))


@contextmanager
def _files(path: Path, side: Side) -> Iterator[FileSet]:
    """At least those that `_read_the_rest` asks for. A folder may be too large to list again."""
    if not path.is_dir():
        with open_archive(path, strict=False) as archive:
            members = {member.filename: member for member in archive.members}
            sizes = {name: member.file_size for name, member in members.items()}
            yield FileSet(sizes, lambda name: archive.chunks(members[name]))
        return
    beside = (posixpath.join(posixpath.dirname(one.path), ATTESTATION) for one in side.binaries)
    names = {*beside, *(one.path for one in side.unread)}
    sizes = {name: (path / name).stat().st_size for name in names if (path / name).is_file()}
    yield FileSet(sizes, lambda name: _chunks(path / name))


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(MIB):
            yield chunk

"""A wheel as a set of files: reading one, and writing one with its envelope and its RECORD."""

import base64
import csv
import hashlib
import io
import re
import stat
import zipfile
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from kbuild.binary import limits
from kbuild.binary.archive import open_archive
from kbuild.bundle.layout import PACKAGED_BUNDLE
from kbuild.errors import ArtifactMismatch, InvalidArtifact
from kbuild.files.atomic import replacing_file
from kbuild.files.sets import FileSet
from kbuild.trust.envelope import MAX_ATTESTATION_BYTES, seal
from kbuild.trust.keys import SigningKey, holds_private_key
from kbuild.trust.statement import ATTESTATION, Product, Statement, encode_statement

_DIST_INFO = re.compile(r"([^/]+)-([^/-]+)\.dist-info(?=/WHEEL\Z)")
_PACKAGE_WITH_BUNDLE = re.compile(rf"([^/]+)/{PACKAGED_BUNDLE}/")


class Wheel(Struct, frozen=True):
    name: str  # as in the name of its .dist-info folder
    version: str
    files: FileSet
    executable: frozenset[str] = frozenset()

    @property
    def dist_info(self) -> str:
        return f"{self.name}-{self.version}.dist-info"

    @property
    def attestation(self) -> str:
        return f"{self.dist_info}/{ATTESTATION}"

    @property
    def record(self) -> str:
        return f"{self.dist_info}/RECORD"

    @property
    def attested_files(self) -> FileSet:
        """RECORD lists the envelope, so the envelope cannot list RECORD. It determines it."""
        return self.files.without({self.attestation, self.record}.__contains__)

    @property
    def package(self) -> str | None:
        """The package that carries a bundle, if one does."""
        matches = map(_PACKAGE_WITH_BUNDLE.match, self.files.sizes)
        packages = sorted({match[1] for match in matches if match})
        if len(packages) > 1:
            raise InvalidArtifact("the wheel", f"both {' and '.join(packages)} carry a bundle")
        return next(iter(packages), None)


@contextmanager
def open_wheel(path: Path) -> Iterator[Wheel]:
    with open_archive(path) as archive:
        members = {member.filename: member for member in archive.members}
        found = [match for match in map(_DIST_INFO.match, members) if match]
        if len(found) != 1:
            raise InvalidArtifact(str(path), f"it has {len(found)} .dist-info/WHEEL files, not one")
        sizes = {name: member.file_size for name, member in members.items()}
        executable = (name for name, each in members.items() if each.external_attr >> 16 & 0o100)
        files = FileSet(sizes, lambda name: archive.chunks(members[name]))
        yield Wheel(found[0][1], found[0][2], files, frozenset(executable))


def write_wheel(path: Path, wheel: Wheel, signers: Sequence[SigningKey]) -> None:
    """The same files and keys give the same bytes. `path` gets only what `open_wheel` takes."""
    with replacing_file(path) as file:
        members = _pack(file, wheel, signers, stored=())
        if _refusal(file):
            # What packs as well as a compression bomb does is left unpacked.
            dense = {
                each.filename
                for each in members
                if each.file_size > each.compress_size * limits.EXPANSION_RATIO
            }
            file.seek(0)
            file.truncate()
            _pack(file, wheel, signers, stored=dense)
            if reason := _refusal(file):
                raise InvalidArtifact(str(path), f"it is not written, since {reason}")


def _pack(
    file: BinaryIO, wheel: Wheel, signers: Sequence[SigningKey], stored: Container[str]
) -> list[zipfile.ZipInfo]:
    """Members are sorted and carry no time."""
    files = wheel.attested_files
    names = sorted(files.sizes, key=lambda name: (name.startswith(wheel.dist_info), name))
    with zipfile.ZipFile(file, "w") as archive:

        def add(name: str, size: int, chunks: Iterable[bytes]) -> str:
            header = _header(name, size, name in wheel.executable)
            header.compress_type = zipfile.ZIP_STORED if name in stored else zipfile.ZIP_DEFLATED
            return _add_member(archive, header, chunks)

        digests = {name: add(name, files.sizes[name], files.chunks(name)) for name in names}
        statement = Statement("wheel", Product(wheel.name, wheel.version), dict(digests))
        envelope = seal(encode_statement(statement), signers)
        digests[wheel.attestation] = add(wheel.attestation, len(envelope), [envelope])
        record = record_file(wheel, digests, {**files.sizes, wheel.attestation: len(envelope)})
        add(wheel.record, len(record), [record])
        return archive.infolist()


def _refusal(file: BinaryIO) -> str | None:
    file.flush()
    try:
        with open_wheel(Path(file.name)):
            return None
    except InvalidArtifact as error:
        return error.reason


def record_file(wheel: Wheel, digests: Mapping[str, str], sizes: Mapping[str, int]) -> bytes:
    text = io.StringIO()
    rows = [(name, _record_hash(digests[name]), sizes[name]) for name in sorted(digests)]
    csv.writer(text, lineterminator="\n").writerows([*rows, (wheel.record, "", "")])
    return text.getvalue().encode()


def check_against_record(wheel: Wheel) -> None:
    """That nothing was edited since a packaging tool last wrote the wheel."""
    if not 0 < wheel.files.sizes.get(wheel.record, 0) <= MAX_ATTESTATION_BYTES:
        raise ArtifactMismatch(wheel.record, "it is missing, empty or larger than the limit")
    try:
        rows = csv.reader(io.StringIO(wheel.files.read(wheel.record).decode(), newline=""))
        recorded = {row[0]: row[1:2] for row in rows if row}
    except (ValueError, csv.Error) as error:
        raise ArtifactMismatch(wheel.record, f"it is damaged ({error})") from error
    for name in sorted({*recorded, *wheel.files.sizes} - {wheel.record}):
        if name not in wheel.files.sizes:
            raise ArtifactMismatch(name, "RECORD lists it, but it is missing")
        if recorded.get(name) != [_record_hash(wheel.files.sha256(name))]:
            raise ArtifactMismatch(name, "RECORD does not list it with this sha256")


def _record_hash(sha256: str) -> str:
    return "sha256=" + base64.urlsafe_b64encode(bytes.fromhex(sha256)).rstrip(b"=").decode()


def _header(name: str, size: int, executable: bool) -> zipfile.ZipInfo:
    header = zipfile.ZipInfo(name)
    header.file_size = size  # zipfile picks the 64-bit form by it
    header.external_attr = (stat.S_IFREG | (0o755 if executable else 0o644)) << 16
    return header


def _add_member(archive: zipfile.ZipFile, header: zipfile.ZipInfo, chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    with archive.open(header, "w") as member:
        for chunk in chunks:
            if holds_private_key(chunk):
                raise InvalidArtifact(
                    header.filename, "it holds a private key, which must not go into a wheel"
                )
            digest.update(chunk)
            member.write(chunk)
    return digest.hexdigest()

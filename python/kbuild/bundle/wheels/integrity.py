"""That a wheel is what its envelope says: its signer, its members and its name."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from kbuild.bundle.wheels.files import (
    Wheel,
    record_file,
)
from kbuild.errors import ArtifactMismatch
from kbuild.files.sets import file_errors
from kbuild.trust.envelope import read_envelope
from kbuild.trust.keys import PublicKey
from kbuild.trust.statement import Product, Statement, decode_statement

_PARTS_OF_A_NAME = 5  # name, version and three tags


def authenticate_wheel(wheel: Wheel, trusted: Sequence[PublicKey]) -> tuple[PublicKey, Statement]:
    envelope = read_envelope(wheel.files, wheel.attestation, "the wheel")
    return envelope.signer(trusted, "the wheel"), decode_statement(envelope.payload, "wheel")


def member_errors(wheel: Wheel, statement: Statement) -> list[ArtifactMismatch]:
    return list(file_errors(wheel.attested_files, statement.files)) or list(
        _record_errors(wheel, statement)
    )


def name_errors(path: Path, signed: Product) -> list[ArtifactMismatch]:
    """Installers choose by the file's name. One that is no wheel's name claims nothing."""
    parts = path.stem.split("-")
    if len(parts) < _PARTS_OF_A_NAME or is_release(signed, *parts[:2]):
        return []
    return [ArtifactMismatch(path.name, f"what is signed is {signed.name} {signed.version}")]


def is_release(signed: Product, name: str, version: str) -> bool:
    return (canonicalize_name(signed.name), signed.version) == (canonicalize_name(name), version)


def _record_errors(wheel: Wheel, statement: Statement) -> Iterator[ArtifactMismatch]:
    digests = {**statement.files, wheel.attestation: wheel.files.sha256(wheel.attestation)}
    expected, files = record_file(wheel, digests, wheel.files.sizes), wheel.files
    if files.sizes.get(wheel.record) != len(expected) or files.read(wheel.record) != expected:
        yield ArtifactMismatch(wheel.record, "it is missing, or not that of the signed members")

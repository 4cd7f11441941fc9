"""Signs a finished wheel: the bundle in it, then all of its members."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from kbuild.bundle.envelope import read_envelope
from kbuild.bundle.integrity import file_errors
from kbuild.bundle.keys import PublicKey, SigningKey
from kbuild.bundle.layout import PACKAGED_BUNDLE
from kbuild.bundle.reader import read_bundle
from kbuild.bundle.statement import Product, Statement, decode_statement
from kbuild.bundle.wheel_bundle import with_bundle
from kbuild.bundle.wheel_files import (
    Wheel,
    check_against_record,
    open_wheel,
    record_file,
    write_wheel,
)
from kbuild.errors import ArtifactMismatch

_PARTS_OF_A_NAME = 5  # name, version and three tags


def sign_wheel(
    path: Path,
    *signers: SigningKey,
    trusted: Sequence[PublicKey] | None = None,
) -> Product:
    """Sign in place, and return what was signed: the wheel's bundle, or else the wheel.

    With `trusted`, the wheel must already be signed by one of those keys. Without, it need only
    agree with its RECORD, so that a wheel which auditwheel has rewritten can be signed again.
    """
    with open_wheel(path) as wheel:
        if trusted is None:
            check_against_record(wheel)
        else:
            for error in member_errors(wheel, authenticate_wheel(wheel, trusted)[1]):
                raise error
        product = Product(wheel.name, wheel.version)
        for error in name_errors(path, product):
            raise error
        if package := wheel.package:
            files = wheel.files.under(f"{package}/{PACKAGED_BUNDLE}")
            bundle = read_bundle(files, "the wheel's bundle")
            bundle = replace(bundle, envelope=bundle.envelope.signed(()))
            wheel, product = with_bundle(wheel, package, bundle, signers), bundle.statement.product
        write_wheel(path.resolve(), wheel, signers)
    return product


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

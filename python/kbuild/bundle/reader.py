"""Opens a bundle for the commands that take unsigned ones. Nothing here yields trust."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from kbuild.bundle.integrity import CheckedUnit, check_product, check_unit, read_listed
from kbuild.bundle.manifest import Manifest
from kbuild.bundle.places import open_bundle_folder, read_steadily
from kbuild.files.sets import FileSet
from kbuild.trust.envelope import Envelope, read_envelope
from kbuild.trust.keys import PublicKey
from kbuild.trust.statement import ATTESTATION, Statement, decode_statement


class SoundBundle(Struct, frozen=True):
    """Its files are those that it lists, and its manifests are true of its binaries."""

    envelope: Envelope
    statement: Statement
    files: dict[str, bytes]  # all but the attestation
    units: tuple[CheckedUnit, ...]

    @property
    def manifests(self) -> list[Manifest]:
        return [unit.manifest for unit in self.units]


def read_bundle(
    files: FileSet, subject: str, trusted: Sequence[PublicKey] | None = None
) -> SoundBundle:
    """With `trusted`, one of those keys must have signed it."""
    envelope = read_envelope(files, ATTESTATION, subject)
    if trusted is not None:
        envelope.signer(trusted, subject)
    statement = decode_statement(envelope.payload, "bundle")
    held, errors = read_listed(files, statement)
    if errors:
        raise errors[0]
    units = tuple(check_unit(unit, held, statement) for unit in statement.product.units)
    check_product(statement.product, [unit.manifest for unit in units])
    return SoundBundle(envelope, statement, held, units)


def read_bundle_folder(
    path: Path, subject: str, trusted: Sequence[PublicKey] | None
) -> SoundBundle:
    return read_steadily(path, lambda: read_bundle(open_bundle_folder(path), subject, trusted))

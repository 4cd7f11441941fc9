"""`kbuild sign`: sign a bundle or a wheel, for the first time or again."""

from collections.abc import Sequence
from pathlib import Path

from kbuild.bundle.places import is_wheel, keeping_writers_out
from kbuild.bundle.reader import read_bundle_folder
from kbuild.bundle.writer import replace_attestation
from kbuild.errors import InvalidUsage
from kbuild.packaging.wheel_signing import sign_wheel
from kbuild.trust.choice import KeyPaths, named_signers, trusted_keys
from kbuild.trust.keys import PublicKey
from kbuild.trust.statement import Product


def sign(
    path: Path, keys: Sequence[str | Path] = (), *, trust: KeyPaths | None = None
) -> tuple[Product, list[PublicKey]]:
    """Replace the signatures, after checking each manifest against its binary.

    With `trust`, one of those keys must have signed it before.
    """
    signers = named_signers(keys)
    if not signers:
        raise InvalidUsage(
            "name the private key with --key or KBUILD_SIGNING_KEY; `kbuild keygen` makes one"
        )
    trusted = None if trust is None else trusted_keys(trust, subject=path)
    if is_wheel(path):
        product = sign_wheel(path, *signers, trusted=trusted)
    else:
        # Or this bundle's attestation could land in the one that a rebuild has put in its place.
        with keeping_writers_out(path):
            bundle = read_bundle_folder(path, "the bundle", trusted)
            replace_attestation(path, bundle.envelope.signed(signers).encode())
        product = bundle.statement.product
    return product, [signer.public for signer in signers]

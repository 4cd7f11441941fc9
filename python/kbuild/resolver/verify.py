"""The resolver, applied to what is on the disk: a bundle, a wheel or an installed package."""

from collections.abc import Sequence
from pathlib import Path

from kbuild.bundle.layout import PACKAGED_KEY
from kbuild.bundle.places import is_wheel, open_bundle_folder, read_steadily
from kbuild.errors import ArtifactMismatch, UnreadableInput
from kbuild.files.sets import file_errors, in_folder
from kbuild.resolver.request import Request
from kbuild.resolver.resolve import Resolution, resolve
from kbuild.resolver.verified import VerifiedBundle
from kbuild.trust.envelope import read_envelope
from kbuild.trust.keys import PublicKey, load_public_keys
from kbuild.trust.statement import ATTESTATION, decode_statement

_BYTECODE = "__pycache__"  # which other processes may be writing at this moment


def verify_bundle(
    path: Path, trusted: Sequence[PublicKey], request: Request | None = None
) -> VerifiedBundle:
    return resolve_path(path, trusted, request or Request()).require()


def resolve_path(path: Path, trusted: Sequence[PublicKey], request: Request) -> Resolution:
    if is_wheel(path):
        # Imported here, so that a folder does not pay for the zip modules.
        from kbuild.resolver.wheels import resolve_wheel

        return resolve_wheel(path, trusted, request)
    return read_steadily(path, lambda: resolve(open_bundle_folder(path), trusted, request))


def resolve_installed(bundle: Path, trusted: Sequence[PublicKey], request: Request) -> Resolution:
    if not bundle.is_dir():
        raise UnreadableInput(
            "the installed bundle",
            "this kbuild was installed as the tool alone, with no kernels; "
            "name a bundle or a wheel, or install a kbuild wheel that was built with units",
        )
    resolution = resolve(in_folder(bundle), trusted, request)
    if resolution.verified and (errors := _package_errors(bundle.parent, trusted)):
        return Resolution(resolution.identity, errors)
    return resolution


def _package_errors(package: Path, trusted: Sequence[PublicKey]) -> tuple[ArtifactMismatch, ...]:
    """The package's files against the envelope of the wheel that it was installed from.

    These files are the verifier itself, so this finds accidents, not someone who can write here.
    """
    dist_info = max(package.parent.glob(f"{package.name}-*.dist-info"), default=None)
    if dist_info is None:  # a copy inside another program, which no installer put there
        return ()
    subject = "the installed package"
    envelope = read_envelope(in_folder(dist_info), ATTESTATION, subject)
    # The wheel may have been made under another key than its bundle.
    own_key = package / PACKAGED_KEY
    envelope.signer([*trusted, *(load_public_keys(own_key) if own_key.exists() else ())], subject)
    prefix = f"{package.name}/"
    listed = {
        name.removeprefix(prefix): sha256
        for name, sha256 in decode_statement(envelope.payload, "wheel").files.items()
        if name.startswith(prefix) and _BYTECODE not in name.split("/")
    }
    return tuple(file_errors(in_folder(package, passing_over=_BYTECODE), listed))

"""`kbuild merge`: one bundle from those that separate jobs built."""

from collections.abc import Sequence
from pathlib import Path

from kbuild.bundle.contents import BundleContents, bundle_files
from kbuild.bundle.merging import merged
from kbuild.bundle.reader import SoundBundle, read_bundle_folder
from kbuild.bundle.writer import check_destination, write_files
from kbuild.errors import ArtifactMismatch, InvalidUsage
from kbuild.files.sets import lies_inside
from kbuild.trust.choice import KeyPaths, named_signers, trusted_keys
from kbuild.trust.keys import PublicKey


def merge(
    parts: Sequence[Path],
    out: Path,
    *,
    key: str | Path | None = None,
    unsigned: bool = False,
    trust: KeyPaths | None = None,
) -> tuple[BundleContents, PublicKey | None]:
    """With no key the result is unsigned: the development key would vouch for unchecked parts.

    With `trust`, each part must be signed by one of those keys.
    """
    if unsigned and key is not None:
        raise InvalidUsage("give --key or --unsigned, not both")
    if not parts:
        raise InvalidUsage("name the bundles to merge")
    signers = [] if unsigned else named_signers([] if key is None else [key])
    for part in parts:
        if lies_inside(out, part):
            raise InvalidUsage(f"--out lies inside the bundle {part}; choose a folder outside it")
    check_destination(out)
    contents = merged({str(part): _read(part, trust) for part in parts})
    write_files(out, bundle_files(contents, signers))
    return contents, signers[0].public if signers else None


def _read(part: Path, trust: KeyPaths | None) -> SoundBundle:
    trusted = None if trust is None else trusted_keys(trust, subject=part)
    try:
        return read_bundle_folder(part, str(part), trusted)
    except ArtifactMismatch as error:
        raise ArtifactMismatch(str(part / error.file), error.reason) from error

"""`kbuild wheel`: a bundle as a wheel under its author's own name."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kbuild.bundle.reader import SoundBundle, read_bundle_folder
from kbuild.bundle.wheels.files import open_wheel, write_wheel
from kbuild.errors import InvalidUsage
from kbuild.files.sets import lies_inside
from kbuild.llm.ferrum import built_in_requirements
from kbuild.packaging.distribution import make_distribution
from kbuild.packaging.wheel_bundle import finding_cuda_wheels, with_bundle
from kbuild.resolver.coverage import check_coverage, requirements
from kbuild.resolver.request import Request
from kbuild.resolver.targets import check_targets
from kbuild.trust.choice import KeyPaths, choose_signer, trusted_keys
from kbuild.trust.keys import PublicKey, SigningKey

_LEFT_AS_SIGNED = (
    "another key has signed the bundle, so its .pc file stays as it is, as does its CMake package, "
    "with no path to NVIDIA's wheels; for C programs, `kbuild sign` the bundle with the wheel's "
    "key first"
)


@dataclass(frozen=True)
class BuiltWheel:
    path: Path
    package: str
    signer: PublicKey | None
    notices: Sequence[str]


def wheel(
    bundle: Path,
    out: Path,
    *,
    name: str | None = None,
    version: str | None = None,
    requires: Sequence[str] = (),
    key: str | Path | None = None,
    unsigned: bool = False,
    trust: KeyPaths | None = None,
) -> BuiltWheel:
    """The bundle must verify, under `trust` or else the usual keys and the one that signs.

    An `unsigned` wheel may be made of an unsigned bundle, and loads only after `kbuild sign`.
    """
    if unsigned and key is not None:
        raise InvalidUsage("give --key or --unsigned, not both")
    if lies_inside(out / "a.whl", bundle):
        raise InvalidUsage(f"--out lies inside the bundle {bundle}; choose a folder outside it")
    signer, notice = (None, None) if unsigned else choose_signer(key)
    signers = [signer] if signer else []
    trusted = None
    if trust is not None:
        trusted = trusted_keys(trust, subject=bundle)
    elif signer:
        trusted = [signer.public, *trusted_keys(None, subject=bundle)]

    sound = read_bundle_folder(bundle, "the bundle", trusted)
    _check_units(sound)
    file_name, plain = make_distribution(sound, name, version, requires)
    packed, notices = as_packed(sound, signer, trusted or ())
    write_wheel(out / file_name, with_bundle(plain, plain.name, packed, signers), signers)
    notices = [notice, *notices] if notice else notices
    return BuiltWheel(out / file_name, plain.name, signer.public if signer else None, notices)


def finish_own_wheel(path: Path, bundle: Path | None, signer: SigningKey) -> list[str]:
    """Put a bundle into kbuild's own wheel, and sign that in place. Returns notices.

    The bundle is packed here, since another tool may pack it past the limits on wheels.
    """
    notices: list[str] = []
    with open_wheel(path) as own:
        if bundle:
            trusted = [signer.public, *trusted_keys(None, subject=bundle)]
            sound = read_bundle_folder(bundle, "the bundle", trusted)
            _check_units(sound)
            packed, notices = as_packed(sound, signer, trusted)
            own = with_bundle(own, own.name, packed, [signer])
        write_wheel(path, own, [signer])
    return notices


def as_packed(
    bundle: SoundBundle, signer: SigningKey | None, trusted: Sequence[PublicKey]
) -> tuple[SoundBundle, list[str]]:
    """With the paths of an installed wheel, unless that costs another release key's signature."""
    packed = finding_cuda_wheels(bundle)
    if signer and packed is not bundle:
        dispensable = [signer.public, *(key for key in trusted if key.development)]
        if not bundle.envelope.is_signed_only_by(dispensable):
            return bundle, [_LEFT_AS_SIGNED]
    return packed, []


def _check_units(bundle: SoundBundle) -> None:
    """So that no wheel is made whose `load()` could only refuse."""
    held = {unit.manifest.operator: unit.manifest for unit in bundle.units}
    request = Request(known=built_in_requirements())
    for required in requirements(request, held):
        check_coverage(required, held[required.operator])
    for unit in bundle.units:
        check_targets(unit, request)

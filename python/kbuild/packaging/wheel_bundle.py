"""A bundle as it lies in a wheel: in a package, and once installed beside NVIDIA's wheels."""

import hashlib
from collections.abc import Sequence

from msgspec.structs import replace

from kbuild.bundle.layout import PACKAGED_BUNDLE, PACKAGED_KEY, pkg_config_name
from kbuild.bundle.pkgconfig import pkg_config_file
from kbuild.bundle.reader import SoundBundle
from kbuild.bundle.wheels.cuda_wheels import needed_wheels
from kbuild.bundle.wheels.files import Wheel
from kbuild.trust.envelope import PAYLOAD_TYPE, Envelope
from kbuild.trust.keys import SigningKey
from kbuild.trust.statement import ATTESTATION, encode_statement


def finding_cuda_wheels(bundle: SoundBundle) -> SoundBundle:
    """With a .pc file whose run path leads to the CUDA wheels. If that is new, it is unsigned.

    A loose bundle gets no such path: two folders above it, anybody may be able to write.
    """
    wheels = (wheel for _, wheel in needed_wheels(bundle.manifests) if wheel)
    folders = sorted({f"../../{wheel.folder}" for wheel in wheels})
    name = pkg_config_name(bundle.statement.product.name)
    text = pkg_config_file(bundle.statement.product, folders)
    if not folders or text == bundle.files[name]:
        return bundle
    digests = {**bundle.statement.files, name: hashlib.sha256(text).hexdigest()}
    statement = replace(bundle.statement, files=digests)
    envelope = Envelope(encode_statement(statement), PAYLOAD_TYPE)
    return SoundBundle(envelope, statement, bundle.files | {name: text}, bundle.units)


def with_bundle(
    wheel: Wheel, package: str, bundle: SoundBundle, signers: Sequence[SigningKey]
) -> Wheel:
    """Adds these signatures, and the public keys, which the package trusts once it is installed."""
    folder = f"{package}/{PACKAGED_BUNDLE}"
    files = {f"{folder}/{path}": data for path, data in bundle.files.items()}
    files[f"{folder}/{ATTESTATION}"] = bundle.envelope.signed(signers, keep=True).encode()
    if signers:
        files[f"{package}/{PACKAGED_KEY}"] = b"".join(sorted({key.public_pem for key in signers}))
    libraries = {f"{folder}/{manifest.library}" for manifest in bundle.manifests}
    return replace(
        wheel, files=wheel.files.with_files(files), executable=wheel.executable | libraries
    )

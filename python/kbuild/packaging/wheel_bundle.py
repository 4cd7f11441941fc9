"""A bundle as it lies in a wheel: in a package, and once installed beside NVIDIA's wheels."""

import hashlib
from collections.abc import Sequence

from msgspec.structs import replace

from kbuild.bundle.cmake import cmake_package
from kbuild.bundle.layout import PACKAGED_BUNDLE, PACKAGED_KEY, pkg_config_name
from kbuild.bundle.pkgconfig import pkg_config_file
from kbuild.bundle.reader import SoundBundle
from kbuild.bundle.wheels.cuda_wheels import needed_wheels
from kbuild.bundle.wheels.files import Wheel
from kbuild.trust.envelope import PAYLOAD_TYPE, Envelope
from kbuild.trust.keys import SigningKey
from kbuild.trust.statement import ATTESTATION, encode_statement


def finding_cuda_wheels(bundle: SoundBundle) -> SoundBundle:
    """With a .pc file and a CMake package that lead to the CUDA wheels. If new, it is unsigned.

    A loose bundle gets no such path: two folders above it, anybody may be able to write.
    """
    wheels = (wheel for _, wheel in needed_wheels(bundle.manifests) if wheel)
    folders = sorted({f"../../{wheel.folder}" for wheel in wheels})
    product = bundle.statement.product
    wanted = cmake_package(product, bundle.manifests, folders)
    wanted[pkg_config_name(product.name)] = pkg_config_file(product, folders)
    changed = {name: text for name, text in wanted.items() if bundle.files.get(name, text) != text}
    if not folders or not changed:
        return bundle
    digests = dict(bundle.statement.files)
    digests |= {name: hashlib.sha256(text).hexdigest() for name, text in changed.items()}
    statement = replace(bundle.statement, files=digests)
    envelope = Envelope(encode_statement(statement), PAYLOAD_TYPE)
    return SoundBundle(envelope, statement, bundle.files | changed, bundle.units)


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

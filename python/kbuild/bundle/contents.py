"""From what a build made to the files of a bundle. The same contents give the same bytes."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import msgspec

from kbuild.binary.library import read_library
from kbuild.bundle import layout
from kbuild.bundle.cmake import cmake_package
from kbuild.bundle.integrity import check_entry, check_product
from kbuild.bundle.manifest import Manifest, bundle_digest, describe, encode_manifest
from kbuild.bundle.note import library_name
from kbuild.bundle.pkgconfig import pkg_config_file
from kbuild.bundle.sbom import bill_of_materials
from kbuild.errors import InvalidArtifact
from kbuild.files.sets import MAX_FILES
from kbuild.trust.envelope import seal
from kbuild.trust.keys import SigningKey, holds_private_key
from kbuild.trust.statement import (
    ATTESTATION,
    CheckRecord,
    Material,
    Product,
    Statement,
    encode_statement,
)

__all__ = ["BundleContents", "Material", "bundle_files"]


@dataclass(frozen=True)
class BundleContents:
    name: str
    version: str
    libraries: Mapping[str, bytes] = field(repr=False)  # by unit, in order
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)  # include/, licenses/
    materials: Sequence[Material] = ()
    checks: Sequence[CheckRecord] = ()


def bundle_files(contents: BundleContents, signers: Sequence[SigningKey]) -> dict[str, bytes]:
    manifests = [_manifest(unit, library) for unit, library in contents.libraries.items()]
    digest = bundle_digest({manifest.unit: manifest.inputs_digest for manifest in manifests})
    product = Product(contents.name, contents.version, tuple(contents.libraries), digest)
    check_product(product, manifests)
    materials = tuple(sorted(set(contents.materials), key=msgspec.json.encode))

    files = _accompanying(contents.files) | cmake_package(product, manifests)
    for manifest in manifests:
        files[manifest.library] = contents.libraries[manifest.unit]
        files[layout.manifest_name(manifest.unit)] = encode_manifest(manifest)
    files[layout.pkg_config_name(product.name)] = pkg_config_file(product)
    files[layout.BILL_OF_MATERIALS] = bill_of_materials(product, manifests, materials)

    folders = {folder for path in files for folder in PurePosixPath(path).parents}
    if len(files) + len(folders) > MAX_FILES:
        raise InvalidArtifact("the bundle", f"it is past the limit of {MAX_FILES} files")

    digests = {path: hashlib.sha256(data).hexdigest() for path, data in files.items()}
    checks = tuple(contents.checks)
    statement = Statement("bundle", product, digests, materials, _toolchain(manifests), checks)
    return files | {ATTESTATION: seal(encode_statement(statement), signers)}


def _manifest(unit: str, library: bytes) -> Manifest:
    binary = read_library(library, library_name(unit))
    manifest = describe(
        binary, library_name(unit), hashlib.sha256(library).hexdigest(), len(library)
    )
    check_entry(unit, manifest, binary)
    return manifest


def _accompanying(files: Mapping[str, bytes]) -> dict[str, bytes]:
    for path, data in files.items():
        if not layout.is_accompanying(path):
            raise InvalidArtifact(path, "a bundle takes such files under include/ and licenses/")
        if holds_private_key(data):
            raise InvalidArtifact(path, "it holds a private key, which must not go into a bundle")
    return dict(files)


def _toolchain(manifests: Sequence[Manifest]) -> dict[str, str]:
    """Each tool's version; merged units may have several."""
    versions: dict[str, list[str]] = {}
    for tool, version in sorted({pair for each in manifests for pair in each.toolchain.items()}):
        versions.setdefault(tool, []).append(version)
    return {tool: ", ".join(known) for tool, known in versions.items()}

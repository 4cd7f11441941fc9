"""That a bundle's files are those of its list, and that each manifest is true of its binary."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct

from kbuild.binary.library import Library, read_library
from kbuild.bundle import layout
from kbuild.bundle.manifest import (
    Manifest,
    bundle_digest,
    decode_manifest,
    describe,
    first_difference,
)
from kbuild.bundle.note import descriptor_symbol, library_name
from kbuild.errors import ArtifactMismatch, FragmentMismatch, InvalidArtifact
from kbuild.files.sets import CHANGED, FileSet, file_errors
from kbuild.trust.statement import ATTESTATION, MAX_BUNDLE_BYTES, Product, Statement

# A larger file must show the right digest once before it is given memory.
_HELD_ON_SIGHT_BYTES = 64 << 20


class CheckedUnit(Struct, frozen=True):
    name: str
    manifest: Manifest
    library: bytes  # the very bytes that were hashed
    binary: Library

    @property
    def has_gpu_code(self) -> bool:
        binary = self.binary
        return bool(binary.opaque_images) or any(each.has_kernels for each in binary.containers)

    def __repr__(self) -> str:
        return f"<unit {self.name}, sha256 {self.manifest.sha256}>"


def read_listed(
    files: FileSet, statement: Statement
) -> tuple[dict[str, bytes], list[ArtifactMismatch]]:
    """A bundle's files, and what is wrong with them. What is returned is what was hashed."""
    _check_layout(statement)
    if sum(files.sizes.values()) > MAX_BUNDLE_BYTES:
        raise InvalidArtifact(
            "the bundle", f"it is larger than the limit of {MAX_BUNDLE_BYTES >> 30} GiB"
        )
    held: dict[str, bytes] = {}

    def read_and_hold(name: str) -> list[bytes]:
        large = files.sizes[name] > _HELD_ON_SIGHT_BYTES
        if large and files.sha256(name) != statement.files[name]:
            raise ArtifactMismatch(name, CHANGED)
        held[name] = files.read(name)
        return [held[name]]

    holding = FileSet(files.sizes, read_and_hold).without(lambda name: name == ATTESTATION)
    errors = list(file_errors(holding, statement.files))
    return ({} if errors else held), errors


def check_unit(unit: str, files: Mapping[str, bytes], statement: Statement) -> CheckedUnit:
    """`files` are those that `read_listed` returned."""
    name, library = library_name(unit), files[library_name(unit)]
    claimed = decode_manifest(files[layout.manifest_name(unit)], layout.manifest_name(unit))
    binary = read_library(library, name)
    actual = describe(binary, name, statement.files[name], len(library))
    check_entry(unit, actual, binary)
    if claimed.unit != actual.unit:
        raise FragmentMismatch(claimed.unit, actual.unit)
    if claimed.operator != actual.operator:
        raise FragmentMismatch(unit, f"the operator {actual.operator}, not {claimed.operator}")
    if difference := first_difference(claimed, actual):
        raise ArtifactMismatch(layout.manifest_name(unit), difference)
    return CheckedUnit(unit, actual, library, binary)


def check_entry(unit: str, actual: Manifest, binary: Library) -> None:
    """That a binary is this unit at all, whatever is required of it."""
    name, entry = library_name(unit), descriptor_symbol(unit)
    if actual.unit != unit:
        raise FragmentMismatch(unit, actual.unit)
    if not any(export.name == entry and export.is_function for export in binary.exports):
        raise ArtifactMismatch(name, f"it does not export its entry, the function {entry}")
    if not binary.is_library:
        raise ArtifactMismatch(name, "it is not a library that dlopen takes")
    if binary.soname != name:
        raise ArtifactMismatch(name, f"its SONAME is {binary.soname or 'not set'}, not its name")
    if not actual.exports and not actual.data_exports:
        raise InvalidArtifact(name, "it exports nothing but its descriptor; a unit needs an export")


def check_product(product: Product, manifests: Sequence[Manifest]) -> None:
    """What only all the units together can show."""
    if not manifests:
        raise InvalidArtifact("the bundle", "it has no units")
    operator, count = Counter(manifest.operator for manifest in manifests).most_common(1)[0]
    if count > 1:
        raise InvalidArtifact("the bundle", f"{count} of its units have the operator {operator}")
    if len(machines := sorted({manifest.machine for manifest in manifests})) > 1:
        raise InvalidArtifact("the bundle", f"it mixes units for {' and '.join(machines)}")
    digest = bundle_digest({manifest.unit: manifest.inputs_digest for manifest in manifests})
    if product.inputs_digest != digest:
        raise ArtifactMismatch(ATTESTATION, "its inputs digest is not that of the units")


def _check_layout(statement: Statement) -> None:
    """However well signed, a stray library would be found by the dynamic linker."""
    core = layout.core_files(statement.product.name, statement.product.units)
    optional = set(layout.cmake_names(statement.product.name))
    for name in sorted((core ^ statement.files.keys()) - optional):
        if name in core:
            raise ArtifactMismatch(name, "a bundle needs it, and the attestation does not list it")
        if not layout.is_accompanying(name):
            raise ArtifactMismatch(name, "it is surplus: a bundle holds no such file")

"""A manifest says what one unit's binary holds. All of it is read from that binary."""

import hashlib
import tomllib
from collections.abc import Mapping

import msgspec

from kbuild.binary.library import Library
from kbuild.bundle.layout import MAX_MANIFEST_BYTES
from kbuild.bundle.note import VariantRecord, decode_notes, descriptor_symbol
from kbuild.errors import InvalidArtifact
from kbuild.targets.gpu_code import Container, Image, distinct_images

FORMAT = 1


class Manifest(
    msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True
):
    format: int
    unit: str
    operator: str
    backend: str
    abi_version: int
    exports: tuple[str, ...]  # functions, without the descriptor
    data_exports: tuple[str, ...]  # every other defined symbol, which coverage refuses
    signatures: dict[str, str]
    calls: dict[str, str] = {}  # each declared export's declaration
    variants: tuple[VariantRecord, ...]
    containers: tuple[Container, ...]  # nvcc's own; embedded code is judged from the binary alone
    machine: str
    needed: tuple[str, ...]
    symbol_versions: tuple[str, ...]
    inputs_digest: str
    toolchain: dict[str, str]
    library: str
    sha256: str
    size: int

    @property
    def images(self) -> tuple[Image, ...]:
        return distinct_images(self.containers)


def describe(binary: Library, library: str, sha256: str, size: int) -> Manifest:
    notes = decode_notes(binary.notes, library)
    record = notes.record
    exports = [each for each in binary.exports if each.name != descriptor_symbol(record.unit)]
    if notes.calls:
        _check_calls(notes.calls, {each.name for each in exports if each.is_function}, library)
    return Manifest(
        format=FORMAT,
        unit=record.unit,
        operator=record.operator,
        backend=record.backend,
        abi_version=record.abi_version,
        exports=tuple(each.name for each in exports if each.is_function),
        data_exports=tuple(each.name for each in exports if not each.is_function),
        signatures=notes.signatures,
        calls=notes.calls,
        variants=notes.variants,
        containers=tuple(one for one in binary.containers if one.linkage != "embedded"),
        machine=binary.machine,
        needed=binary.needed,
        symbol_versions=binary.symbol_versions,
        inputs_digest=record.inputs_digest,
        toolchain=record.toolchain,
        library=library,
        sha256=sha256,
        size=size,
    )


def _check_calls(calls: Mapping[str, str], functions: set[str], library: str) -> None:
    from kbuild.calls.parser import parse  # which a bundle with none never pays for

    for export, text in calls.items():
        if export not in functions:
            raise InvalidArtifact(library, f"it declares {export}, which it does not export")
        try:
            parse(text)
        except ValueError as error:
            reason = f"its declaration of {export} may be for a newer kbuild: {error}"
            raise InvalidArtifact(library, reason) from error


def bundle_digest(unit_digests: Mapping[str, str]) -> str:
    """The inputs digest of a bundle. The units' order is no part of it, so a merge keeps it."""
    return hashlib.sha256(msgspec.json.encode(sorted(unit_digests.items()))).hexdigest()


def encode_manifest(manifest: Manifest) -> bytes:
    return msgspec.toml.encode(manifest)


def decode_manifest(data: bytes, name: str) -> Manifest:
    if len(data) > MAX_MANIFEST_BYTES:
        raise InvalidArtifact(name, f"it is larger than the limit of {MAX_MANIFEST_BYTES} bytes")
    try:
        document = tomllib.loads(data.decode())
        # Before the rest, whose shape a newer format may change.
        version = document.get("format")
        if isinstance(version, int) and version > FORMAT:
            raise InvalidArtifact(
                name,
                f"it has format {version}, and this kbuild reads up to {FORMAT}; upgrade kbuild",
            )
        return msgspec.convert(document, Manifest)
    except (ValueError, RecursionError) as error:
        raise InvalidArtifact(name, f"it is not a manifest: {error}") from error


def first_difference(claimed: Manifest, actual: Manifest) -> str | None:
    """Where a manifest is not true of its binary."""
    for field in ("images", *Manifest.__struct_fields__):
        says, holds = getattr(claimed, field), getattr(actual, field)
        if says == holds:
            continue
        if isinstance(says, dict):
            says, holds = tuple(says.items()), tuple(holds.items())
        if not isinstance(says, tuple):
            return f"its {field} is {says}, but the binary's is {holds}"
        says, holds = set(map(_spelt, says)), set(map(_spelt, holds))
        if says - holds:
            return f"its {field} claim {min(says - holds)}, which the binary lacks"
        if holds - says:
            return f"its {field} leave out {min(holds - says)}, which the binary has"
        return f"its {field} are not the binary's"
    return None


def _spelt(entry: object) -> str:
    if isinstance(entry, VariantRecord):
        return entry.name
    return " = ".join(entry) if isinstance(entry, tuple) else str(entry)

"""What is signed: an in-toto statement that lists every file, with SLSA provenance."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

from kbuild.binary import limits
from kbuild.errors import ArtifactMismatch, BadSignature, InvalidArtifact
from kbuild.files.sets import MAX_DEPTH, stays_inside

ATTESTATION = "attestation.json"
MAX_BUNDLE_BYTES = 8 << 30

# These go into file names, pkg-config files and linker flags, where they must stay text.
Name = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._-]*\Z", max_length=200)]
Version = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._+!~-]*\Z", max_length=200)]
UnitName = Annotated[str, Meta(pattern=r"\A[A-Za-z_][A-Za-z0-9_]*\Z", max_length=200)]
Sha256 = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]

FORMAT = 1

Kind = Literal["bundle", "wheel"]

_STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
_PREDICATE_TYPE = "https://slsa.dev/provenance/v1"
_BUILDER = "urn:kbuild:builder"


class Material(Struct, frozen=True):
    """Something that a build drew on, such as a pinned source archive."""

    name: str
    version: str
    sha256: str
    license: str | None = None
    purl: str | None = None


class Product(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """Which release this is. A wheel has only a name and a version."""

    name: Name
    version: Version
    units: tuple[UnitName, ...] = ()
    inputs_digest: Sha256 | None = None


class CheckRecord(Struct, frozen=True, kw_only=True):
    """That one unit's bytes ran on the virtual GPU, with no finding."""

    unit: str
    sha256: str
    gpu: str
    ptx: tuple[str, ...]  # the targets of the PTX that ran
    seed: int
    kernels: int
    executed: tuple[str, ...]  # mangled names
    compared: tuple[str, ...] = ()  # the exports whose results agreed with a reference


class Statement(Struct, frozen=True):
    kind: Kind
    product: Product
    files: Mapping[str, str]  # each path's sha256
    materials: tuple[Material, ...] = ()
    toolchain: Mapping[str, str] = {}
    checks: tuple[CheckRecord, ...] = ()


# The same facts in the specifications' words


class _Record(Struct, frozen=True, omit_defaults=True, rename="camel"):
    pass


class _Digest(_Record, frozen=True):
    sha256: Sha256


class _Annotations(_Record, frozen=True):
    version: str = ""
    license: str | None = None


class _Resource(_Record, frozen=True):
    name: str
    digest: _Digest
    uri: str | None = None
    annotations: _Annotations = _Annotations()


class _BuildDefinition(_Record, frozen=True):
    build_type: str
    # Their shape depends on the build type, so they are decoded after it has been checked.
    external_parameters: msgspec.Raw
    resolved_dependencies: tuple[_Resource, ...] = ()


class _Builder(_Record, frozen=True):
    id: str
    version: dict[str, str] = {}


class _CheckNotes(_Record, frozen=True):
    check: CheckRecord | None = None


class _Byproduct(_Record, frozen=True):
    name: str = ""
    digest: dict[str, str] = {}
    annotations: _CheckNotes = _CheckNotes()


class _RunDetails(_Record, frozen=True):
    builder: _Builder
    byproducts: tuple[_Byproduct, ...] = ()


class _Provenance(_Record, frozen=True):
    build_definition: _BuildDefinition
    run_details: _RunDetails


class _InToto(_Record, frozen=True):
    type: str = field(name="_type")
    subject: tuple[_Resource, ...]
    predicate_type: str
    predicate: _Provenance


def encode_statement(statement: Statement) -> bytes:
    definition = _BuildDefinition(
        f"urn:kbuild:{statement.kind}:v{FORMAT}",
        msgspec.Raw(msgspec.json.encode(statement.product)),
        tuple(
            _Resource(
                each.name, _Digest(each.sha256), each.purl, _Annotations(each.version, each.license)
            )
            for each in statement.materials
        ),
    )
    builder = _Builder(_BUILDER, dict(sorted(statement.toolchain.items())))
    subject = (_Resource(path, _Digest(sha256)) for path, sha256 in sorted(statement.files.items()))
    byproducts = tuple(
        _Byproduct(f"check of {each.unit}", {"sha256": each.sha256}, _CheckNotes(each))
        for each in sorted(statement.checks, key=lambda each: each.unit)
    )
    provenance = _Provenance(definition, _RunDetails(builder, byproducts))
    payload = msgspec.json.encode(
        _InToto(_STATEMENT_TYPE, tuple(subject), _PREDICATE_TYPE, provenance)
    )
    try:
        _decode(payload, statement.kind)  # what could not be read back must not be signed
    except ValueError as error:
        raise InvalidArtifact(f"{statement.kind} {statement.product.name}", str(error)) from error
    return payload


def decode_statement(payload: bytes, kind: Kind) -> Statement:
    try:
        return _decode(payload, kind)
    except (ValueError, RecursionError) as error:
        raise BadSignature(f"what is signed is no statement of a kbuild {kind}: {error}") from error


def _decode(payload: bytes, kind: Kind) -> Statement:
    document = msgspec.json.decode(payload, type=_InToto)
    _check_types(document, kind)
    definition, run = document.predicate.build_definition, document.predicate.run_details
    return Statement(
        kind,
        msgspec.json.decode(definition.external_parameters, type=Product),
        _listed_files(document.subject, MAX_DEPTH if kind == "bundle" else limits.PATH_DEPTH),
        tuple(map(_material, definition.resolved_dependencies)),
        run.builder.version,
        tuple(each.annotations.check for each in run.byproducts if each.annotations.check),
    )


def _check_types(document: _InToto, kind: Kind) -> None:
    if (document.type, document.predicate_type) != (_STATEMENT_TYPE, _PREDICATE_TYPE):
        raise ValueError(f"it is a {document.type} of {document.predicate_type}")
    build_type = document.predicate.build_definition.build_type
    match = re.fullmatch(rf"urn:kbuild:{kind}:v([1-9]\d{{0,5}})", build_type)
    if not match:
        raise ValueError(f"its build type is {build_type}")
    if int(match[1]) > FORMAT:
        raise InvalidArtifact(
            ATTESTATION,
            f"it has format {match[1]}, and this kbuild reads up to {FORMAT}; upgrade kbuild",
        )


def _listed_files(subject: Iterable[_Resource], depth: int) -> dict[str, str]:
    files: dict[str, str] = {}
    for resource in subject:
        if not stays_inside(resource.name, depth):
            raise ArtifactMismatch(
                resource.name, "the attestation lists a path that leaves the folder"
            )
        if resource.name in files:
            raise ArtifactMismatch(resource.name, "the attestation lists it twice")
        files[resource.name] = resource.digest.sha256
    return files


def _material(resource: _Resource) -> Material:
    notes = resource.annotations
    return Material(
        resource.name, notes.version, resource.digest.sha256, notes.license, resource.uri
    )

"""The records in a unit's `.note.kbuild` section: what its symbol table cannot tell."""

import struct
from collections.abc import Iterable

import msgspec

from kbuild.errors import InvalidArtifact

SECTION = ".note.kbuild"
_OWNER = b"kbuild\0"
# The compiler writes the signature notes: see csrc/engine/kbuild/signature.h.
_UNIT, _VARIANT, _SIGNATURE, _CALL = 1, 2, 3, 4


class UnitRecord(msgspec.Struct, frozen=True, kw_only=True):
    unit: str
    operator: str
    backend: str = "cuda"
    abi_version: int
    inputs_digest: str
    toolchain: dict[str, str]  # each tool's version


class VariantRecord(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    traits: dict[str, int | str]


class CallRecord(msgspec.Struct, frozen=True):
    export: str
    declaration: str


class UnitNotes(msgspec.Struct, frozen=True):
    record: UnitRecord
    variants: tuple[VariantRecord, ...]
    signatures: dict[str, str]
    calls: dict[str, str]


def descriptor_symbol(unit: str) -> str:
    return f"kbuild_{unit}_descriptor"


def library_name(unit: str) -> str:
    return f"lib{unit}.so"


def note_statement(record: UnitRecord | VariantRecord | CallRecord) -> str:
    """A C or C++ statement that puts the record into the object file that it is compiled in."""
    payload = msgspec.json.encode(record, order="deterministic")
    kind = {UnitRecord: _UNIT, VariantRecord: _VARIANT, CallRecord: _CALL}[type(record)]
    note = struct.pack("<III", len(_OWNER), len(payload), kind) + _padded(_OWNER) + _padded(payload)
    # Numbers, not a string, so that no text of the user's is ever read as code.
    numbers = ",".join(map(str, note))
    return (
        f'__asm__(".pushsection {SECTION},\\"a\\",%note\\n.balign 4\\n'
        f'.byte {numbers}\\n.popsection");'
    )


def decode_notes(notes: Iterable[tuple[int, bytes]], library: str) -> UnitNotes:
    """Decode (type, payload) pairs. Types that a later release may add are passed over."""
    units, variants, signatures, calls = [], [], {}, {}
    try:
        for kind, payload in notes:
            if kind == _UNIT:
                units.append(msgspec.json.decode(payload, type=UnitRecord))
            elif kind == _VARIANT:
                variants.append(msgspec.json.decode(payload, type=VariantRecord))
            elif kind == _SIGNATURE:
                export, signature = payload.rstrip(b"\0").decode().split(" ", 1)
                signatures[export] = signature
            elif kind == _CALL:
                call = msgspec.json.decode(payload, type=CallRecord)
                calls[call.export] = call.declaration
    except (ValueError, RecursionError) as error:
        raise InvalidArtifact(library, f"its {SECTION} section is damaged: {error}") from error
    if len(units) != 1:
        raise InvalidArtifact(
            library, f"it has {len(units)} unit records, not one; `kbuild build` makes units"
        )
    variants.sort(key=lambda variant: variant.name)
    return UnitNotes(units[0], tuple(variants), dict(sorted(signatures.items())), calls)


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)

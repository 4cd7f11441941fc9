"""What a library offers, and what it was made from: exports, signatures and inputs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import Any

from kbuild.bundle.layout import is_accompanying
from kbuild.calls.declaration import Declaration, Scalar
from kbuild.calls.parser import parse
from kbuild.inspection.changes.report import Change
from kbuild.inspection.changes.sides import Binary, stem_of, without_hash
from kbuild.trust.statement import Statement

# With -rdc, each source file gives such symbols, which hold a hash of its path.
_NVCCS_OWN = ("__fatbinwrap_", "__cudaRegisterLinkedBinary_")
_UNVERSIONED = "unversioned"


def differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Each name whose value is not the same in both, with None where it is absent."""
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            yield name, old.get(name), new.get(name)


def export_changes(old: Binary | None, new: Binary | None) -> Iterator[Change]:
    for name, before, after in differing(_identity(old), _identity(new)):
        if name != "SONAME" or (old and new):
            yield Change("export", name, before, after, breaking=before is not None)
    for name, before, after in differing(_exports(old), _exports(new)):
        yield Change("export", name, before, after, breaking=before is not None)
    if old and new:
        yield from _version_changes(old, new)
        # Only two wheels are installed to the same place.
        if old.found.stored and new.found.stored and stem_of(old.place) != stem_of(new.place):
            is_module = any(name.startswith("PyInit_") for name in _exports(old))
            yield Change("export", "path", old.place, new.place, breaking=is_module)


def signature_changes(old: Binary, new: Binary) -> Iterator[Change]:
    """Of the exports that both have. A signature that is no longer recorded counts as lost."""
    kept = _exports(old).keys() & _exports(new).keys()
    signatures = (binary.unit.signatures if binary.unit else {} for binary in (old, new))
    in_c = {name: pair for name, *pair in differing(*signatures) if name in kept}
    for name, (before, after) in in_c.items():
        yield Change("signature", name, before, after, breaking=before is not None)
    calls = (binary.unit.calls if binary.unit else {} for binary in (old, new))
    for name, before, after in differing(*calls):
        if name in kept and name not in in_c:
            yield from _declaration_changes(name, before, after)
    if old.unit and new.unit:
        for name in ("operator", "backend", "abi_version"):
            before, after = (getattr(unit.record, name) for unit in (old.unit, new.unit))
            if before != after:
                yield Change("signature", name, before, after, breaking=True)


def input_changes(old: Binary, new: Binary) -> Iterator[Change]:
    return (Change("input", *each) for each in differing(_inputs(old), _inputs(new)))


def product_changes(old: Statement, new: Statement) -> Iterator[Change]:
    return (Change("input", *each) for each in differing(_product(old), _product(new)))


def _identity(binary: Binary | None) -> dict[str, str | None]:
    if not binary:
        return {}
    library = binary.library
    return {
        "file": "library" if library.is_library else "not a library",
        "SONAME": library.soname and without_hash(library.soname),
    }


def _exports(binary: Binary | None) -> dict[str, str]:
    return {
        each.name: "function" if each.is_function else "data"
        for each in (binary.library.exports if binary else ())
        if not each.name.startswith(_NVCCS_OWN)
    }


def _version_changes(old: Binary, new: Binary) -> Iterator[Change]:
    """A program asks for an export under the version that it had at link time."""
    # A linker exports each version too, so one that is gone altogether has been told.
    told = {_UNVERSIONED, *(_exports(old).keys() - _exports(new).keys())}
    for name, before, after in differing(_versions(old), _versions(new)):
        if before and after and before - after - told:
            yield Change("export", name, sorted(before), sorted(after), breaking=True)


def _versions(binary: Binary) -> dict[str, set[str]]:
    by_name = groupby(binary.library.exports, attrgetter("name"))
    return {name: {each.version or _UNVERSIONED for each in alike} for name, alike in by_name}


def _declaration_changes(name: str, old: str | None, new: str | None) -> Iterator[Change]:
    before, after = _parsed(old), _parsed(new)
    if not before or before != after:
        compatible = old is None or bool(before and after and _takes_every_call(after, before))
        yield Change("signature", name, old, new, breaking=not compatible)


def _parsed(text: str | None) -> Declaration | None:
    try:
        return parse(text) if text else None
    except ValueError:  # it may be for a newer kbuild
        return None


def _takes_every_call(new: Declaration, old: Declaration) -> bool:
    """So it does if it has only gained defaults and lost conditions."""
    required = {name for name, scalar in old.scalars.items() if scalar.default is None}
    parameters = tuple(
        replace(each, default=None) if isinstance(each, Scalar) and each.name in required else each
        for each in new.parameters
    )
    same_call = (parameters, new.returns_status) == (old.parameters, old.returns_status)
    return same_call and all(condition in old.conditions for condition in new.conditions)


def _inputs(binary: Binary) -> dict[str, Any]:
    if not (unit := binary.unit):
        return {"CUDA": binary.library.toolkit}
    variants = {f"variant {variant.name}": variant.traits for variant in unit.variants}
    return {"inputs digest": unit.record.inputs_digest, **unit.record.toolchain, **variants}


def _product(statement: Statement) -> dict[str, str]:
    pins = {f"source {one.name}": f"{one.version} {one.sha256}" for one in statement.materials}
    files = {path: digest for path, digest in statement.files.items() if is_accompanying(path)}
    return {"name": statement.product.name, "version": statement.product.version, **pins, **files}

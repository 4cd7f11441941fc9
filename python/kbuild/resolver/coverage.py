"""Exact coverage: each required unit has the exports that are required of it, and no others."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from kbuild.bundle.manifest import Manifest
from kbuild.bundle.note import descriptor_symbol
from kbuild.errors import (
    ArtifactMismatch,
    BoundaryMismatch,
    InvalidUsage,
    KbuildError,
    MissingArtifact,
    MissingExport,
    UnexpectedExport,
    WrongBackend,
)
from kbuild.recipe.exports import covered, first_unmet
from kbuild.recipe.model import Recipe
from kbuild.resolver.request import Request
from kbuild.spelling import suggestion


class Requirement(Struct, frozen=True):
    unit: str
    operator: str
    exports: frozenset[str]
    abi_version: int
    backend: str = "cuda"
    calls: Mapping[str, str] = {}


def requirements(request: Request, held: Mapping[str, Manifest]) -> list[Requirement]:
    """The units that must be there, in order. `held` is the bundle's manifests, by operator."""
    if request.recipe:
        return _of_recipe(request.recipe, request.units, held)
    known = _declared(request.known)
    by_operator = {each.operator: each for each in known.values()}
    own = {
        manifest.unit: by_operator.get(operator) or _as_it_says(manifest)
        for operator, manifest in held.items()
    }
    if not request.units:
        return list(own.values())
    named = dict.fromkeys(request.units)
    absent = [unit for unit in named if unit not in own]
    return [own[unit] for unit in own if unit in named] + [
        known.get(unit) or Requirement(unit, "not known", frozenset(), 1) for unit in absent
    ]


def check_coverage(required: Requirement, manifest: Manifest | None) -> None:
    """`manifest` is the one with the required operator."""
    unit = required.unit
    if manifest is None:
        raise MissingArtifact(unit, required.operator)
    if manifest.backend != required.backend:
        raise WrongBackend(unit, manifest.backend)
    if (manifest.unit, manifest.abi_version) != (unit, required.abi_version):
        raise ArtifactMismatch(
            manifest.library,
            f"its entry is {descriptor_symbol(manifest.unit)} with ABI version "
            f"{manifest.abi_version}, but {required.operator} needs {descriptor_symbol(unit)} "
            f"with ABI version {required.abi_version}",
        )
    if missing := first_unmet(required.exports, manifest.exports):
        raise MissingExport(unit, missing)
    expected = covered(required.exports, manifest.exports)
    if surplus := {*manifest.exports, *manifest.data_exports}.difference(expected):
        raise UnexpectedExport(unit, min(surplus))
    check_declarations(required.calls, manifest)


def check_declarations(calls: Mapping[str, str], manifest: Manifest) -> None:
    for export, declared in sorted(calls.items()):
        _check_declaration(export, declared, manifest.calls.get(export))


def _check_declaration(export: str, declared: str, built: str | None) -> None:
    from kbuild.calls.parser import parse  # which most bundles never need

    if built is None or parse(built) != parse(declared):
        actual = "no declaration" if built is None else f"`{built}`"
        raise BoundaryMismatch(export, f"`{declared}`", f"{actual}; build the bundle again")


def surplus_units(
    request: Request, held: Mapping[str, Manifest]
) -> Iterator[tuple[str, KbuildError]]:
    """Units that a recipe does not know. With `--unit`, the others are simply not asked about."""
    if request.recipe and not request.units:
        known = {unit.operator for unit in request.recipe.units.values()}
        for operator, manifest in held.items():
            if operator not in known:
                reason = f"it is surplus: no unit of the recipe has its operator, {operator}"
                yield manifest.unit, ArtifactMismatch(manifest.library, reason)


def _of_recipe(
    recipe: Recipe, units: tuple[str, ...], held: Mapping[str, Manifest]
) -> list[Requirement]:
    declared = _declared(recipe)
    for unit in units:
        if unit not in declared:
            raise InvalidUsage(f"the recipe has no unit {unit}; {suggestion(unit, declared)}")
    present = (each.unit for each in declared.values() if each.operator in held)
    wanted = set(units) or {*recipe.required_units, *present}
    return [each for each in declared.values() if each.unit in wanted]


def _declared(recipe: Recipe | None) -> dict[str, Requirement]:
    return {
        name: Requirement(
            name,
            unit.operator,
            frozenset(unit.exports),
            unit.abi_version,
            unit.device,
            {export: each.text for export, each in unit.declarations.items()},
        )
        for name, unit in (recipe.units if recipe else {}).items()
    }


def _as_it_says(manifest: Manifest) -> Requirement:
    exports = frozenset(manifest.exports)
    backend = "cpu" if manifest.backend == "cpu" else "cuda"
    return Requirement(manifest.unit, manifest.operator, exports, manifest.abi_version, backend)

"""`kbuild.check`: run a bundle's kernels on the virtual GPU, and record that they were clean."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypedDict, Unpack

from msgspec.structs import replace

from kbuild import locations
from kbuild.api.build import DEFAULT_OUT
from kbuild.bundle.integrity import CheckedUnit
from kbuild.bundle.layout import PACKAGED_BUNDLE
from kbuild.bundle.places import is_wheel, keeping_writers_out
from kbuild.bundle.reader import SoundBundle, read_bundle, read_bundle_folder
from kbuild.bundle.writer import replace_attestation
from kbuild.checker.checking import DEFAULT_TIMEOUT, CheckResult, check_calls, check_command
from kbuild.checker.jobs import STDERR
from kbuild.checker.settings import DEFAULT_GPU, RunSettings, VirtualGpu
from kbuild.errors import ArtifactMismatch, InvalidUsage, NothingChecked, ProductMismatch
from kbuild.llm.ferrum import BUILT_IN, find_recipe
from kbuild.locations import StrPath
from kbuild.recipe.model import Recipe
from kbuild.recipe.pyproject import RECIPE
from kbuild.resolver.coverage import check_declarations
from kbuild.spelling import several, split_names, suggestion
from kbuild.trust.choice import KeyPaths, choose_signer, named_signers, public_half, trusted_keys
from kbuild.trust.envelope import seal
from kbuild.trust.keys import SigningKey
from kbuild.trust.statement import ATTESTATION, CheckRecord, encode_statement


class CheckOptions(TypedDict, total=False):
    recipe: StrPath | None
    units: str | Iterable[str]
    gpu: str
    seed: int
    timeout: float | None
    record: bool
    keys: KeyPaths
    trust: KeyPaths | None


def check(
    path: StrPath | None = None, command: Sequence[StrPath] = (), **options: Unpack[CheckOptions]
) -> CheckResult:
    """Call a bundle's declared exports, or run `command`, on the virtual GPU.

    The keywords are the flags of `kbuild check`. Raises the first finding.
    """
    result, _ = examine(path, command, **options)
    result.require_clean()
    return result


def examine(
    path: StrPath | None = None,
    command: Sequence[StrPath] = (),
    *,
    recipe: StrPath | None = None,
    units: str | Iterable[str] = (),
    gpu: str = DEFAULT_GPU,
    seed: int = 0,
    timeout: float | None = None,
    record: bool = False,
    keys: KeyPaths = (),
    trust: KeyPaths | None = None,
    notice: Callable[[str], None] = lambda _: None,
    keep_stdout_clear: bool = False,
) -> tuple[CheckResult, list[SigningKey] | None]:
    """As `check`, with every finding. If a record was written, also the keys that signed it."""
    if isinstance(command, str | os.PathLike):
        raise InvalidUsage("give the command as a list of its words")
    if keys and not record:
        raise InvalidUsage("--key signs the record; add --record")
    settings = RunSettings(VirtualGpu.named(gpu), seed)
    place = _default_bundle() if path is None else Path(path)
    if record and (is_wheel(place) or place == locations.INSTALLED_BUNDLE):
        raise InvalidUsage("a record goes into a bundle's folder; check that, then make the wheel")

    bundle = _read(place)
    named = [os.fspath(each) for each in ([keys] if isinstance(keys, str | os.PathLike) else keys)]
    signers = _signers(bundle, named, notice) if record else []
    _require_trust(bundle, place, trust, signers)
    chosen = _chosen_units(bundle, units)
    if command:
        stdout = STDERR if keep_stdout_clear else None
        result = check_command(bundle, chosen, command, settings, timeout, stdout)
    else:
        loaded = _recipe_of(bundle, chosen, recipe, notice)
        limit = timeout or DEFAULT_TIMEOUT
        result = check_calls(bundle, chosen, loaded, settings, limit, notice)

    records = result.records(bundle)
    if not record or (records == bundle.statement.checks and (result.errors or not records)):
        return result, None
    _write(place, bundle, records, signers)
    return result, signers


def _default_bundle() -> Path:
    for place in (Path(DEFAULT_OUT), locations.INSTALLED_BUNDLE):
        if place.is_dir():
            return place
    raise InvalidUsage(f"there is no {DEFAULT_OUT}; name a bundle, or use `kbuild build --check`")


def _read(place: Path) -> SoundBundle:
    if not is_wheel(place):
        return read_bundle_folder(place, "the bundle", None)
    from kbuild.bundle.wheels.files import open_wheel

    with open_wheel(place) as wheel:
        if not wheel.package:
            raise NothingChecked("the wheel carries no kernels")
        return read_bundle(wheel.files.under(f"{wheel.package}/{PACKAGED_BUNDLE}"), "the bundle")


def _signers(
    bundle: SoundBundle, named: Sequence[str], notice: Callable[[str], None]
) -> list[SigningKey]:
    """An unsigned bundle stays so unless a key is named: it is waiting for a later job."""
    if named:
        return named_signers(named)
    if not bundle.envelope.signatures:
        return []
    signer, about_the_key = choose_signer(None)
    if about_the_key:
        notice(about_the_key)
    if not bundle.envelope.is_signed_only_by([signer.public]):
        notice("a record replaces the bundle's signatures; `kbuild sign` adds the others again")
    return [signer]


def _require_trust(
    bundle: SoundBundle, place: Path, trust: KeyPaths | None, signers: Sequence[SigningKey]
) -> None:
    """Its code is about to run, and a new signature must not cover what an old one did not."""
    if trust is not None:
        bundle.envelope.signer(trusted_keys(trust, subject=place), "the bundle")
    elif bundle.envelope.signatures:
        own_key = locations.INSTALLED_KEY if place == locations.INSTALLED_BUNDLE else None
        own = [each.public for each in signers] or filter(None, [public_half(None)])
        trusted = trusted_keys(None, subject=place, own_key=own_key)
        bundle.envelope.signer([*trusted, *own], "the bundle")


def _chosen_units(bundle: SoundBundle, units: str | Iterable[str]) -> list[CheckedUnit]:
    named = [name for each in several(units) for name in split_names(each) or [each]]
    held = bundle.statement.product.units
    for name in named:
        if name not in held:
            raise InvalidUsage(f"the bundle has no unit {name}; {suggestion(name, held)}")
    return [unit for unit in bundle.units if not named or unit.name in named]


def _recipe_of(
    bundle: SoundBundle,
    units: Sequence[CheckedUnit],
    named: StrPath | None,
    notice: Callable[[str], None],
) -> Recipe | None:
    actual = bundle.statement.product.name
    recipe = _usual_recipe(actual, notice) if named is None else find_recipe(named)
    if recipe is None:
        return None
    if recipe.bundle.name != actual:
        raise ProductMismatch(recipe.bundle.name, actual, "give --recipe the recipe that built it")
    for unit in units:
        if declared := recipe.units.get(unit.name):
            calls = {export: each.text for export, each in declared.declarations.items()}
            check_declarations(calls, unit.manifest)
    return recipe


def _usual_recipe(bundle: str, notice: Callable[[str], None]) -> Recipe | None:
    """The current folder's or else the built-in one, whichever is this bundle's."""
    if Path(RECIPE).is_file():
        recipe = find_recipe(Path(RECIPE))
        if (name := recipe.bundle.name) == bundle:
            return recipe
        notice(f"{RECIPE} is not used: it is the recipe of {name}, and this is {bundle}")
    return find_recipe(BUILT_IN) if bundle == BUILT_IN else None


def _write(
    place: Path,
    checked: SoundBundle,
    records: tuple[CheckRecord, ...],
    signers: Sequence[SigningKey],
) -> None:
    statement = replace(checked.statement, checks=records)
    with keeping_writers_out(place):
        if read_bundle_folder(place, "the bundle", None).statement != checked.statement:
            raise ArtifactMismatch(ATTESTATION, "the bundle was changed while it was checked")
        replace_attestation(place, seal(encode_statement(statement), signers))

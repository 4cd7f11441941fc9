"""`kbuild.verify`: the gate."""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kbuild import locations
from kbuild.bundle.wheels.tags import platforms_in_name
from kbuild.errors import InvalidUsage, KbuildError, MissingCapability
from kbuild.llm.admission.deployment import (
    Deployment,
    DeploymentOptions,
    named_models,
    parse_deployment,
)
from kbuild.llm.ferrum import built_in_requirements, find_recipe
from kbuild.llm.marlin_jit import marlin_jit_warnings
from kbuild.locations import StrPath
from kbuild.resolver.request import Request, parse_digest, parse_release
from kbuild.resolver.resolve import Resolution
from kbuild.resolver.verified import VerifiedBundle
from kbuild.resolver.verify import resolve_installed, resolve_path
from kbuild.spelling import several, split_names
from kbuild.targets.gpus import parse_driver, parse_gpu
from kbuild.trust.choice import KeyPaths, trusted_keys


def verify(
    path: StrPath | None = None,
    *,
    trust: KeyPaths | None = None,
    recipe: StrPath | None = None,
    units: str | Iterable[str] = (),
    expect: str | None = None,
    inputs: str | None = None,
    gpus: str | Iterable[str] = (),
    driver: str | None = None,
    no_jit: bool = False,
    checked: bool = False,
    models: StrPath | Iterable[StrPath] = (),
    tp: int = 1,
    dtype: str | None = None,
    max_len: int | None = None,
    kv_dtype: str | None = None,
    only: str | Iterable[str] = (),
    ignore_keys: str | Iterable[str] = (),
) -> VerifiedBundle:
    """Verify a bundle, a wheel or, with no path, the installed package. Raises the first refusal.

    The keywords are the flags of `kbuild verify`. `trust` names PEM files of public keys, or
    folders of them; `expect` is "NAME==VERSION".
    """
    request = make_request(recipe, units, expect, inputs, gpus, driver, no_jit, checked)
    options = DeploymentOptions(
        tp=tp, dtype=dtype, max_len=max_len, kv_dtype=kv_dtype, only=only, ignore_keys=ignore_keys
    )
    return examine(path, trust, request, make_workload(models, options)).require()


class Workload(Struct, frozen=True):
    models: tuple[Path, ...]
    deployment: Deployment


def examine(
    path: StrPath | None, trust: KeyPaths | None, request: Request, workload: Workload
) -> Resolution:
    """As `verify`, with every failing unit and who signed."""
    if path is None:
        trusted = trusted_keys(trust, own_key=locations.INSTALLED_KEY)
        resolution = resolve_installed(locations.INSTALLED_BUNDLE, trusted, request)
    else:
        request = replace(request, platforms=platforms_in_name(Path(path).name))
        resolution = resolve_path(Path(path), trusted_keys(trust, subject=Path(path)), request)
    if resolution.verified and workload.models:
        return _with_models(resolution, workload, request)
    return resolution


def make_request(
    recipe: StrPath | None,
    units: str | Iterable[str],
    expect: str | None,
    inputs: str | None,
    gpus: str | Iterable[str],
    driver: str | None,
    no_jit: bool,
    checked: bool = False,
) -> Request:
    # An empty string is an unset shell variable, not the absence of a check: it is parsed too.
    request = Request(
        recipe=None if recipe is None else find_recipe(recipe),
        known=built_in_requirements() if recipe is None else None,
        units=tuple(name for each in several(units) for name in split_names(each) or [each]),
        release=None if expect is None else parse_release(expect),
        inputs_digest=None if inputs is None else parse_digest(inputs),
        gpus=tuple(dict.fromkeys(map(parse_gpu, several(gpus)))),
        driver=None if driver is None else parse_driver(driver),
        allow_jit=not no_jit,
        checked=checked,
        cautions=(marlin_jit_warnings,),
    )
    if no_jit and not request.gpus:
        raise InvalidUsage("--no-jit asks about a GPU; name one with --gpu")
    return request


def make_workload(models: StrPath | Iterable[StrPath], options: DeploymentOptions) -> Workload:
    paths: list[StrPath] = named_models(models, options)
    return Workload(tuple(map(Path, paths)), parse_deployment(options))


def _with_models(resolution: Resolution, workload: Workload, request: Request) -> Resolution:
    # Imported here, since most runs ask about no model.
    from kbuild.llm.admission.admit import admit_model
    from kbuild.llm.admission.capabilities import from_bundle

    capabilities, refusals = from_bundle(resolution.require()), []
    for model in workload.models:
        try:
            admit_model(
                model,
                capabilities,
                workload.deployment,
                recipe=request.recipe.path if request.recipe else None,
                among_others=len(workload.models) > 1,
            )
        except KbuildError as error:
            if request.units and isinstance(error, MissingCapability):
                error.remedy += " (only the units named with --unit were asked)"
            refusals.append(error)
    return Resolution(resolution.identity, tuple(refusals)) if refusals else resolution

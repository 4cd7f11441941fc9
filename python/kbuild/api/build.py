"""`kbuild.build`: the one path from a recipe to a bundle, for the command and for `pip wheel`."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from kbuild.api.plan import Choice, plan_for, settings_for
from kbuild.builder.cache import Cache
from kbuild.builder.compile.compiling import Compiler
from kbuild.builder.compile.plan import Plan
from kbuild.builder.engine import build_plan
from kbuild.builder.progress import Progress
from kbuild.builder.settings import Settings
from kbuild.builder.toolchain import find_program
from kbuild.builder.toolchain.choice import toolchain_for
from kbuild.bundle.contents import BundleContents, bundle_files
from kbuild.bundle.reader import read_bundle
from kbuild.bundle.writer import check_destination, write_files
from kbuild.errors import InvalidUsage
from kbuild.files.sets import in_memory
from kbuild.llm.ferrum import default_recipe, find_recipe
from kbuild.locations import StrPath, expand_home
from kbuild.recipe.model import Recipe
from kbuild.resolver.request import Request
from kbuild.resolver.resolve import resolve
from kbuild.resolver.verified import VerifiedBundle
from kbuild.trust.choice import choose_signer
from kbuild.trust.keys import SigningKey, generate_private_pem, parse_signing_key
from kbuild.trust.secrets import withhold_credentials_of

if TYPE_CHECKING:
    from kbuild.checker.checking import CheckResult

DEFAULT_OUT = "build/bundle"


@dataclass(frozen=True)
class BuildResult:
    path: Path
    plan: Plan
    compiled: tuple[str, ...]  # the jobs that the cache did not hold
    verified: VerifiedBundle | None  # none for an unsigned bundle
    check: "CheckResult | None" = None


def build(
    recipe: StrPath | None = None,
    *,
    out: StrPath = DEFAULT_OUT,
    key: StrPath | None = None,
    unsigned: bool = False,
    jobs: int | None = None,
    toolkit: StrPath | None = None,
    cuda: str | None = None,
    launcher: StrPath | None = None,
    sources: StrPath | None = None,
    debug: bool = False,
    verbose: bool = False,
    check: bool = False,
    progress: Progress | None = None,
    **choice: Unpack[Choice],
) -> BuildResult:
    """Compile, sign and verify a bundle. `out` changes only once all of that has succeeded."""
    progress = progress or Progress()
    if key is not None:
        withhold_credentials_of(key)  # planning may start nvcc
    # Whatever can be refused is refused before the first compile.
    loaded = find_recipe(default_recipe() if recipe is None else recipe)
    settings = settings_for(
        loaded, choice, toolkit=toolkit, cuda=cuda, launcher=launcher, sources=sources, jobs=jobs
    )
    plan = plan_for(loaded, settings, choice)
    report_gaps(plan, settings, progress)
    destination = expand_home(out)
    check_destination(destination)
    signer = _signer(key, unsigned, progress)
    compiler = compiler_for(loaded, plan, settings, progress, debug=debug, verbose=verbose)

    built = build_plan(loaded, plan, compiler, settings.sources)
    # An unsigned bundle passes the same gate, under a key that is then thrown away.
    proof = signer or parse_signing_key(generate_private_pem(), "a new key")
    contents, checked = (
        _checked(built.contents, loaded, progress) if check else (built.contents, None)
    )
    files = bundle_files(contents, [proof])
    request = Request(recipe=loaded, units=tuple(unit.name for unit in plan.units))
    verified = resolve(in_memory(files), [proof.public], request).require()
    write_files(destination, files if signer else bundle_files(contents, []))
    return BuildResult(destination, plan, built.compiled, verified if signer else None, checked)


def compiler_for(
    recipe: Recipe,
    plan: Plan,
    settings: Settings,
    progress: Progress,
    *,
    debug: bool,
    verbose: bool,
) -> Compiler:
    program = settings.launcher
    return Compiler(
        tools=toolchain_for(settings.compiler, recipe, plan, settings.sources, progress),
        cache=Cache(),
        jobs=settings.job_count(),
        launcher=find_program(program, "install the launcher") if program else None,
        progress=progress,
        debug=debug,
        verbose=verbose,
    )


def _checked(
    contents: BundleContents, recipe: Recipe, progress: Progress
) -> tuple[BundleContents, "CheckResult"]:
    from kbuild.checker.checking import check_calls
    from kbuild.checker.settings import RunSettings

    bundle = read_bundle(in_memory(bundle_files(contents, [])), "the bundle")
    result = check_calls(bundle, bundle.units, recipe, RunSettings(), announce=progress.notice)
    result.require_clean()
    return replace(contents, checks=result.records(bundle)), result


def report_gaps(plan: Plan, settings: Settings, progress: Progress) -> None:
    for gap in plan.gaps:
        progress.notice(f"warning: {gap}")
    if not plan.units:
        way_out = "unset KBUILD_UNITS" if settings.wants_no_units else "see `kbuild plan`"
        raise InvalidUsage(f"there is nothing to build, since no unit is selected; {way_out}")


def _signer(key: StrPath | None, unsigned: bool, progress: Progress) -> SigningKey | None:
    if unsigned:
        if key is not None:
            raise InvalidUsage("give either --key or --unsigned")
        return None
    signer, notice = choose_signer(None if key is None else os.fspath(key))
    if notice:
        progress.notice(notice)
    return signer

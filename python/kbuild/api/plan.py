"""`kbuild.plan`: what a build would compile."""

import json
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any, Unpack

from kbuild.builder.compile.plan import Plan
from kbuild.builder.compile.planning import make_plan
from kbuild.builder.compile.selection import select
from kbuild.builder.settings import Settings, read_settings
from kbuild.builder.toolchain.choice import planned_release, planned_toolkit
from kbuild.errors import InvalidUsage, UnsupportedTarget
from kbuild.files.atomic import replacing_file
from kbuild.llm.admission.deployment import DeploymentOptions, named_models, parse_deployment
from kbuild.llm.admission.report import Report
from kbuild.llm.ferrum import BUILT_IN_RECIPE, default_recipe, find_recipe
from kbuild.locations import StrPath, expand_home
from kbuild.recipe.architectures import why_unbuildable
from kbuild.recipe.model import Recipe
from kbuild.recipe.pyproject import project_arch
from kbuild.spelling import Names, several
from kbuild.targets.arch import Arch, Target
from kbuild.targets.arch_list import check_known, parse_arch_list
from kbuild.targets.fleet import check_driver, closest_targets, fewest_targets
from kbuild.targets.gpus import Gpu, parse_driver, parse_gpu
from kbuild.targets.table import Version


class Choice(DeploymentOptions, total=False):
    """What to build: the keywords that `plan` and `build` share."""

    units: Names
    variants: Names  # names or globs, each with an optional "unit:" before it, or "default"
    arch: Names | None
    models: StrPath | Iterable[StrPath | Report]
    gpus: str | Iterable[str]  # in place of `arch`: the fewest architectures that serve them
    driver: str | None  # the oldest that those GPUs have


def plan(
    recipe: StrPath | None = None,
    *,
    toolkit: StrPath | None = None,
    cuda: str | None = None,
    compile_commands: StrPath | None = None,
    **choice: Unpack[Choice],
) -> Plan:
    """The units, variants and kernels that `build` would compile. Downloads nothing."""
    loaded = find_recipe(default_recipe() if recipe is None else recipe)
    settings = settings_for(loaded, choice, toolkit=toolkit, cuda=cuda)
    result = plan_for(loaded, settings, choice)
    if compile_commands is not None:
        _write_compile_commands(expand_home(compile_commands), loaded, result, settings)
    return result


def _write_compile_commands(path: Path, recipe: Recipe, plan: Plan, settings: Settings) -> None:
    from kbuild.builder.cache import Cache
    from kbuild.builder.compile.database import compile_commands

    commands = list(compile_commands(recipe, plan, Cache(), planned_toolkit(settings.compiler)))
    with replacing_file(path) as file:
        file.write(json.dumps(commands, indent=2).encode())


def settings_for(recipe: Recipe, choice: Choice, **others: Any) -> Settings:
    if unknown := choice.keys() - Choice.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    units, variants = choice.get("units", ()), choice.get("variants", ())
    arch, usual = choice.get("arch"), project_arch(recipe.path)
    return read_settings(units=units, variants=variants, arch=arch, project_arch=usual, **others)


def plan_for(recipe: Recipe, settings: Settings, choice: Choice) -> Plan:
    release = planned_release(settings.compiler)
    fleet = _fleet(recipe, choice, release)
    targets = closest_targets(fleet, release) if fleet else parse_arch_list(settings.arch)
    check_known(targets, release)
    if settings.wants_no_units:
        return make_plan(recipe, {}, targets)

    reports = _reports(recipe, targets, choice)
    selection = select(
        recipe, settings.units, settings.variants, [report.needs for report in reports]
    )
    made_for = sorted({(each.dtype, each.kv_dtype or "", each.tp) for each in reports})
    if fleet:
        _check_needs(recipe, reports, fleet)
        targets = _fewest(targets, lambda arch: make_plan(recipe, selection, (Target(arch),)))
    result = make_plan(recipe, selection, targets, made_for)

    for unit in result.units:
        own = (target for item in unit.work_items for target in item.targets)
        check_known(dict.fromkeys([*unit.targets, *own]), release)
    for unit in result.left_out:
        if any(unit.name in report.needs for report in reports):
            asked = " ".join(map(str, targets))
            reason = "a model needs it, and its recipe excludes these architectures"
            raise UnsupportedTarget(unit.name, asked, reason, "choose another --arch")
    return result


def _fleet(recipe: Recipe, choice: Choice, release: Version) -> list[Gpu]:
    gpus, driver = (
        [parse_gpu(each) for each in several(choice.get("gpus", ()))],
        choice.get("driver"),
    )
    if gpus and choice.get("arch") is not None:
        raise InvalidUsage("--gpu picks the architectures; give either --gpu or --arch")
    if driver is not None:
        if not gpus:
            raise InvalidUsage("--driver describes a fleet; name its GPUs with --gpu")
        check_driver(recipe.bundle.name, gpus, parse_driver(driver), release)
    return gpus


def _check_needs(recipe: Recipe, reports: Sequence[Report], fleet: Sequence[Gpu]) -> None:
    needed = {unit for report in reports for unit in report.needs}
    for unit, gpu in product(sorted(needed), fleet):
        if reason := why_unbuildable(recipe, unit, gpu.arch):
            raise UnsupportedTarget(
                unit, str(gpu), f"a model needs it, and {reason}", "cannot be built"
            )


def _fewest(targets: Sequence[Target], plan_of: Callable[[Arch], Plan]) -> tuple[Target, ...]:
    """A unit or a source that is limited to later GPUs keeps their architecture in the list."""

    def jobs_that_run(built: Arch, gpu: Arch) -> set[tuple[str, str]]:
        return {
            (unit.name, item.id)
            for unit in plan_of(built).units
            for item in unit.work_items
            if any(each.arch.sass_runs_on(gpu) for each in item.targets)
        }

    return fewest_targets(
        targets, lambda older, newer: jobs_that_run(older, newer) >= jobs_that_run(newer, newer)
    )


def _reports(recipe: Recipe, targets: Sequence[Target], choice: Choice) -> list[Report]:
    options = choice.copy()
    options["dtype"] = None  # which kbuild 0.1 took without a model
    models: list[StrPath | Report] = named_models(choice.get("models", ()), options)
    reports, many = [], len(models) > 1
    for model in models:
        report = model if isinstance(model, Report) else _admit(model, recipe, choice, many)
        _check_made_for(report, targets, choice)
        reports.append(report)
    return reports


def _admit(model: StrPath, recipe: Recipe, choice: Choice, among_others: bool) -> Report:
    from kbuild.llm.admission.admit import admit_model
    from kbuild.llm.admission.capabilities import from_recipe

    return admit_model(
        model,
        from_recipe(recipe),
        parse_deployment(choice),
        recipe=None if recipe.path == BUILT_IN_RECIPE else recipe.path,
        among_others=among_others,
    )


def _check_made_for(report: Report, targets: Sequence[Target], choice: Choice) -> None:
    deployment = parse_deployment(choice)
    report.check_made_for(
        dtype=deployment.dtype,
        max_len=deployment.max_len,
        kv_dtype=deployment.kv_dtype,
        tp=choice.get("tp"),
        targets=targets,
    )

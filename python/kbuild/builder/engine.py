"""From a plan to the contents of a bundle. Nothing here knows any unit by name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kbuild.binary.library import read_library
from kbuild.builder.compile.compiling import Compiled, Compiler
from kbuild.builder.compile.flags import warnings_about
from kbuild.builder.compile.job_maker import JobMaker
from kbuild.builder.compile.jobs import LINK, Addition
from kbuild.builder.compile.plan import Plan, PlannedUnit
from kbuild.builder.compile.prototypes import explained, missing_export
from kbuild.builder.packaging import accompanying_files, calls_header, headers, licences, materials
from kbuild.builder.sources.pins import pins_used_by, tree_with
from kbuild.builder.tree import SourceTree
from kbuild.bundle.contents import BundleContents
from kbuild.bundle.note import library_name
from kbuild.errors import BuildFailed
from kbuild.recipe.exports import covered, first_unmet
from kbuild.recipe.model import Recipe, Unit


@dataclass(frozen=True)
class Built:
    contents: BundleContents
    compiled: tuple[str, ...]


def build_plan(
    recipe: Recipe,
    plan: Plan,
    compiler: Compiler,
    vendored: Path | None,
    additions: Mapping[str, Addition] = {},
) -> Built:
    pins, progress = pins_used_by(recipe, (unit.name for unit in plan.units)), compiler.progress
    with tree_with(recipe, pins, compiler.cache, vendored, progress) as tree:
        placed = licences(recipe, pins, tree)
        for unit in plan.units:
            for warning in dict.fromkeys(_flag_warnings(recipe.units[unit.name], unit)):
                progress.notice(f"warning: in unit {unit.name}, {warning}")
        compiled = _compile(recipe, plan, tree, compiler, additions)
        for warning in compiled.warnings:
            progress.notice(warning)
        for name, read in compiled.headers.items():
            placed += headers(recipe.units[name], read, tree, progress)
            placed += calls_header(name, recipe)
    if compiled.ran:
        compiler.cache.prune(compiler.cache.limit)
    files = accompanying_files(recipe, placed)
    contents = BundleContents(plan.name, plan.version, compiled.libraries, files, materials(pins))
    ran = dict.fromkeys(job.id for job in compiled.ran if job.language != LINK)
    return Built(contents, tuple(ran))


def _compile(
    recipe: Recipe,
    plan: Plan,
    tree: SourceTree,
    compiler: Compiler,
    additions: Mapping[str, Addition],
) -> Compiled:
    """A first link shows what the globs in `exports` stand for, and a second exports just that."""
    makers = [
        JobMaker(recipe, unit, tree, compiler.tools, compiler.debug, additions.get(unit.name))
        for unit in plan.units
    ]

    def exporting(exports: dict[str, Sequence[str]]) -> Compiled:
        jobs = [maker.jobs(exports[maker.planned.name]) for maker in makers]
        try:
            return compiler.compile(jobs, tree.recipe_folder)
        except BuildFailed as failure:
            raise explained(failure, (recipe.units[u].declarations for u in exports)) from None

    asked: dict[str, Sequence[str]] = {u.name: recipe.units[u.name].exports for u in plan.units}
    first = exporting(asked)
    found = {name: _exported(name, recipe.units[name], first.libraries[name]) for name in asked}
    if all(set(found[name]) == set(asked[name]) for name in asked):
        return first
    second = exporting(found)
    return replace(second, ran=first.ran + second.ran)


def _exported(name: str, unit: Unit, library: bytes) -> Sequence[str]:
    defined = read_library(library, library_name(name)).exports
    functions = [export.name for export in defined if export.is_function]
    # Said here, since a unit that lacks all its exports could not even be described.
    if unmet := first_unmet(unit.exports, functions):
        raise missing_export(name, unmet, unit.declarations)
    return covered(unit.exports, functions)


def _flag_warnings(unit: Unit, planned: PlannedUnit) -> Iterator[str]:
    by_nvcc = [item for item in planned.work_items if item.source.endswith((".cu", ".ptx"))]
    yield from warnings_about(unit.flags, bool(by_nvcc), unit.relocatable)
    for item in planned.work_items:
        yield from warnings_about(item.flags, has_cuda=item in by_nvcc)

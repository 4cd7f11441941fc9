"""From a plan to the contents of a bundle. Nothing here knows any unit by name."""

from dataclasses import dataclass
from pathlib import Path

from kbuild.binary.library import read_library
from kbuild.builder.compile.compiling import Compiler
from kbuild.builder.compile.flags import warnings_about
from kbuild.builder.compile.jobs import unit_jobs
from kbuild.builder.compile.plan import Plan
from kbuild.builder.packaging import accompanying_files, headers, licences, materials
from kbuild.builder.sources.derive import with_derived_files
from kbuild.builder.sources.pins import pinned_files, pins_used_by
from kbuild.builder.tree import SourcePath, SourceTree
from kbuild.bundle.contents import BundleContents
from kbuild.bundle.note import library_name
from kbuild.errors import MissingExport
from kbuild.recipe.model import Recipe


@dataclass(frozen=True)
class Built:
    contents: BundleContents
    compiled: tuple[str, ...]


def build_plan(recipe: Recipe, plan: Plan, compiler: Compiler, vendored: Path | None) -> Built:
    units = [unit.name for unit in plan.units]
    pins = pins_used_by(recipe, units)
    pinned: dict[SourcePath, bytes] = {}
    for name, pin in pins.items():
        pinned |= pinned_files(name, pin, compiler.cache, vendored, compiler.progress)
    tree = SourceTree(recipe.path.parent, with_derived_files(recipe, pinned))

    jobs = [unit_jobs(recipe, unit, tree, compiler.tools) for unit in plan.units]
    placed = licences(recipe, pins, tree)
    for unit in jobs:
        has_cuda = any(job.language == "CUDA" for job in unit.sources)
        for warning in warnings_about(recipe.units[unit.name].flags, has_cuda):
            compiler.progress.notice(f"warning: in unit {unit.name}, {warning}")

    compiled = compiler.compile(jobs, tree)
    for name, library in compiled.libraries.items():
        # Said here, since a unit that lacks all its exports could not even be described.
        defined = {export.name for export in read_library(library, library_name(name)).exports}
        if missing := set(recipe.units[name].exports) - defined:
            raise MissingExport(name, min(missing))
        placed += headers(recipe.units[name], compiled.headers[name], tree, compiler.progress)
    files = accompanying_files(recipe, placed)
    contents = BundleContents(plan.name, plan.version, compiled.libraries, files, materials(pins))
    return Built(contents, compiled.fresh)

"""From a plan to the contents of a bundle. Nothing here knows any unit by name."""

import re
from dataclasses import dataclass
from pathlib import Path

from kbuild.binary.library import read_library
from kbuild.builder.compiling import Compiler
from kbuild.builder.jobs import link_job
from kbuild.builder.packaging import accompanying_files, materials
from kbuild.builder.plan import Plan
from kbuild.builder.sources.derive import with_derived_files
from kbuild.builder.sources.pins import pinned_files, pins_used_by
from kbuild.builder.tree import SourcePath, SourceTree
from kbuild.bundle.contents import BundleContents
from kbuild.bundle.note import library_name
from kbuild.errors import MissingExport
from kbuild.recipe.model import Recipe

# nvcc names an anonymous namespace, and a kernel or variable that is static, with a hash of the
# source's absolute path.
_PATH_HASH = re.compile(rb"(?:_GLOBAL__N__|_INTERNAL_)[0-9a-f]{8}_")
_FLAGS_THAT_RECORD_PATHS = {"-G", "--device-debug", "-lineinfo", "--generate-line-info"}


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

    jobs = [link_job(recipe, unit, tree, compiler.tools) for unit in plan.units]
    files = accompanying_files(recipe, units, pins, tree)
    compiled = compiler.compile(jobs)
    for unit, library in compiled.libraries.items():
        # Said here, since a unit that lacks all its exports could not even be described.
        defined = {export.name for export in read_library(library, library_name(unit)).exports}
        if missing := set(recipe.units[unit].exports) - defined:
            raise MissingExport(unit, min(missing))
        if cause := _why_not_reproducible(library, recipe.units[unit].flags):
            compiler.progress.notice(f"warning: {unit} will differ from build to build: {cause}")
    contents = BundleContents(plan.name, plan.version, compiled.libraries, files, materials(pins))
    return Built(contents, compiled.fresh)


def _why_not_reproducible(library: bytes, flags: tuple[str, ...]) -> str | None:
    if recording := _FLAGS_THAT_RECORD_PATHS.intersection(flags):
        return f"{min(recording)} records the build's folder"
    if _PATH_HASH.search(library):
        return (
            "nvcc hashes the build's folder into the name of a kernel or device variable in an "
            "anonymous namespace; give the namespace a name"
        )
    return None

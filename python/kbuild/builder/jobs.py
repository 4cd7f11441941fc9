"""Compile and link jobs, each a closed set of bytes whose digest decides its reuse.

A compile runs in a folder that holds only the files in its digest. A header that the scan missed
is therefore a compile error, never a stale object. The toolkit's and the system's headers are the
one thing read from outside; the compiler lists them, and the cache checks them.
"""

import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from kbuild.builder import flags, generated
from kbuild.builder.digest import digest_of
from kbuild.builder.plan import PlannedUnit, WorkItem
from kbuild.builder.toolchain import Toolchain
from kbuild.builder.tree import ENGINE_INCLUDE_DIRS, SourcePath, SourceTree
from kbuild.bundle.note import UnitRecord, library_name
from kbuild.errors import InvalidRecipe
from kbuild.recipe.model import Recipe, Variant

_DESCRIPTOR = "kbuild+descriptor"  # no source's label has a plus sign before a letter


@dataclass(frozen=True)
class CompileJob:
    id: str
    language: str
    main: str
    files: dict[str, bytes]  # by their paths in the work folder
    include_links: dict[str, str]  # plain names for folders, which may have any name
    flags: tuple[str, ...]
    toolchain: str
    cost: tuple[int, int]  # kernels, then bytes of source: only its order matters
    origins: dict[str, str]  # staged folders and where they came from, for messages

    @cached_property
    def key(self) -> str:
        return digest_of("object", self.files, self.include_links, self.flags, self.toolchain)


@dataclass(frozen=True)
class LinkJob:
    unit: str
    objects: tuple[CompileJob, ...]
    files: dict[str, bytes]
    flags: tuple[str, ...]
    libraries: tuple[Path, ...]
    key: str

    @property
    def id(self) -> str:
        return library_name(self.unit)


def link_job(recipe: Recipe, planned: PlannedUnit, tree: SourceTree, tools: Toolchain) -> LinkJob:
    unit = recipe.units[planned.name]
    maker = _JobMaker(recipe, planned, tree, tools)
    objects = [job for item in planned.work_items for job in maker.source_jobs(item)]
    script = f"jobs/{planned.name}.map"
    files = {script: generated.version_script(planned.name, unit.exports)}
    link_flags = tuple(flags.link_flags(script))
    libraries = tuple(filter(None, map(tools.library, (*unit.libraries, "cudart"))))
    link_inputs = (files, link_flags, [tools.digest(library) for library in libraries])
    # The descriptor holds the digest of the inputs, so its own inputs are taken with that left out.
    jobs = [*objects, maker.descriptor_job(inputs_digest="")]
    key = digest_of("unit", [job.key for job in jobs], link_inputs)
    objects.append(maker.descriptor_job(inputs_digest=key))
    return LinkJob(planned.name, tuple(objects), files, link_flags, libraries, key)


class _Layout:
    """Places a job's files so that `..` in an #include works and no folder above them shows."""

    def __init__(self, job_id: str, folders: Iterable[SourcePath]) -> None:
        self.id, self.folder = job_id, f"jobs/{job_id}"
        self._tops: dict[str, str] = {}
        for root, path in folders:
            self._tops[root] = posixpath.commonpath([self._tops.get(root, path), path])

    def inner(self, file: SourcePath) -> str:
        below_top = posixpath.relpath(file.path, self._tops[file.root])
        return posixpath.normpath(f"{file.root}/{below_top}")

    def included_as(self, file: SourcePath) -> str:
        """Through -Ijobs: from the main file's absolute path, __FILE__ would hold the folder."""
        return f"{self.id}/{self.inner(file)}"

    @property
    def origins(self) -> dict[str, str]:
        return {
            f"{self.folder}/{root}": str(SourcePath(root, top)) for root, top in self._tops.items()
        }


class _JobMaker:
    def __init__(
        self, recipe: Recipe, planned: PlannedUnit, tree: SourceTree, tools: Toolchain
    ) -> None:
        self._recipe, self._planned, self._tree, self._tools = recipe, planned, tree, tools
        self._unit = recipe.units[planned.name]
        self._variants = {variant.name: variant for variant in self._unit.variants}
        self._include_dirs = [tree.locate(folder) for folder in self._unit.include_dirs]
        for folder in self._include_dirs:
            if not tree.is_folder(folder):
                raise self._fault(f"there is no include folder {folder}")
        self._include_dirs += ENGINE_INCLUDE_DIRS

    def source_jobs(self, item: WorkItem) -> list[CompileJob]:
        """One job, or several for a glob inside a pin, which the plan could not expand."""
        variant = self._variants[item.variant] if item.variant else None
        jobs = []
        for index, source in enumerate(self._files(item.source)):
            layout, inputs = self._stage(f"{item.id}++{index}" if index else item.id, [source])
            main = generated.main_source(layout.included_as(source), variant)
            suffix = PurePosixPath(source.path).suffix
            jobs.append(self._job(layout, inputs, suffix, main, variant, len(item.entries)))
        return jobs

    def descriptor_job(self, inputs_digest: str) -> CompileJob:
        record = UnitRecord(
            unit=self._planned.name,
            operator=self._unit.operator,
            abi_version=self._unit.abi_version,
            inputs_digest=inputs_digest,
            toolchain=self._tools.versions,
        )
        headers = [file for pattern in self._unit.headers for file in self._files(pattern)]
        support = ENGINE_INCLUDE_DIRS[0] / "kbuild/unit.h"
        layout, inputs = self._stage(f"{record.unit}.{_DESCRIPTOR}", [support, *headers])
        names = [layout.included_as(header) for header in headers]
        main = generated.descriptor_source(record, names, self._unit.exports)
        return self._job(layout, inputs, ".cpp", main, None, 0)

    def _files(self, pattern: str) -> list[SourcePath]:
        if not (files := self._tree.matches(pattern)):
            raise self._fault(f"no file matches {pattern}")
        return files

    def _stage(
        self, job_id: str, sources: Sequence[SourcePath]
    ) -> tuple[_Layout, dict[SourcePath, bytes]]:
        inputs = self._tree.closure(sources, self._include_dirs)
        return _Layout(job_id, [*(file / ".." for file in inputs), *self._include_dirs]), inputs

    def _job(
        self,
        layout: _Layout,
        inputs: dict[SourcePath, bytes],
        suffix: str,
        main_text: bytes,
        variant: Variant | None,
        kernels: int,
    ) -> CompileJob:
        main, macros = f"{layout.folder}/main{suffix}", f"{layout.folder}/macros.h"
        files = {f"{layout.folder}/{layout.inner(file)}": text for file, text in inputs.items()}
        files |= {main: main_text, macros: generated.macros_header(self._unit.defines, variant)}
        links = {
            f"{layout.folder}/include{index}": layout.inner(folder)
            for index, folder in enumerate(self._include_dirs)
        }
        language = flags.LANGUAGES[suffix]
        if language == "CUDA":
            options = flags.cuda_flags(
                self._planned.targets, self._tools.release, macros, self._unit.flags
            )
        else:
            options = flags.host_flags(language, macros, self._unit.flags)
        return CompileJob(
            id=layout.id,
            language="CUDA" if language == "CUDA" else "CXX",
            main=main,
            files=files,
            include_links=links,
            flags=(*options, *(f"-I{link}" for link in links), "-Ijobs"),
            toolchain=self._tools.identity,
            cost=(kernels * len(self._planned.targets), sum(map(len, files.values()))),
            origins=layout.origins | dict(zip(links, map(str, self._include_dirs), strict=True)),
        )

    def _fault(self, reason: str) -> InvalidRecipe:
        return InvalidRecipe(str(self._recipe.path), f"units.{self._planned.name}", reason)

"""Compile and link jobs: commands on the sources where they lie, reached through plain names."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from kbuild.builder.compile import flags, generated
from kbuild.builder.compile.plan import PlannedUnit, WorkItem
from kbuild.builder.toolchain import Toolchain
from kbuild.builder.tree import ENGINE_INCLUDE_DIRS, SourcePath, SourceTree
from kbuild.bundle.note import UnitRecord, library_name
from kbuild.errors import InvalidRecipe
from kbuild.recipe.model import Recipe, Variant

LINK = "link"  # in place of a language
RECIPE_LINK = "recipe"  # where the assembler finds a file that is named from the recipe's folder

_DESCRIPTOR = "kbuild+descriptor"  # no source's label has a plus sign before a letter


@dataclass(frozen=True)
class Job:
    """Its paths start from the work folder, so a job is the same in every checkout."""

    id: str
    language: str
    flags: tuple[str, ...]
    host_flags: tuple[str, ...]  # those that shape what the host compiler runs and searches
    files: Mapping[str, bytes]  # that kbuild generates
    links: Mapping[str, SourcePath | Path]  # plain names for what may have any name
    main: str = ""  # the source of a compile
    kernels: int = 0

    @property
    def folder(self) -> str:
        return f"jobs/{self.id}"

    @property
    def output(self) -> str:
        return self.id if self.language == LINK else f"{self.folder}/output.o"

    @property
    def compiler_list(self) -> str:
        return f"{self.folder}/read.d"

    @property
    def assembler_list(self) -> str:
        return f"{self.folder}/embedded.d"

    def origin(self, name: str) -> SourcePath | None:
        """The recipe's or a pin's file that the compiler knows by this name."""
        for link, target in self.links.items():
            if isinstance(target, SourcePath) and name.startswith(f"{link}/"):
                return target / name.removeprefix(f"{link}/")
        return None


@dataclass(frozen=True)
class UnitJobs:
    name: str
    sources: tuple[Job, ...]
    descriptor: Job
    link: Job

    @property
    def compiles(self) -> tuple[Job, ...]:
        return (*self.sources, self.descriptor)


def unit_jobs(recipe: Recipe, planned: PlannedUnit, tree: SourceTree, tools: Toolchain) -> UnitJobs:
    maker = _JobMaker(recipe, planned, tree, tools)
    sources = tuple(job for item in planned.work_items for job in maker.source_jobs(item))
    return UnitJobs(planned.name, sources, maker.descriptor_job(), maker.link_job())


class _JobMaker:
    def __init__(
        self, recipe: Recipe, planned: PlannedUnit, tree: SourceTree, tools: Toolchain
    ) -> None:
        self._recipe, self._planned, self._tree, self._tools = recipe, planned, tree, tools
        self._unit = recipe.units[planned.name]
        self._variants = {variant.name: variant for variant in self._unit.variants}
        folders = [tree.folder(folder) for folder in self._unit.include_dirs]
        for folder in folders:
            if not tree.is_folder(folder):
                raise self._fault(f"there is no include folder {folder}")
        self._include_links = {
            f"jobs/{planned.name}/include{index}": folder
            for index, folder in enumerate((*folders, *ENGINE_INCLUDE_DIRS))
        }

    def source_jobs(self, item: WorkItem) -> list[Job]:
        """One job, or several for a glob inside a pin, which the plan could not expand."""
        variant = self._variants[item.variant] if item.variant else None
        jobs = []
        for index, source in enumerate(self._files(item.source)):
            job_id = f"{item.id}++{index}" if index else item.id
            (name,), links = _reach(job_id, [source])
            main = generated.main_source(name, variant)
            suffix = PurePosixPath(source.path).suffix
            jobs.append(self._compile(job_id, suffix, main, links, variant, len(item.entries)))
        return jobs

    def descriptor_job(self) -> Job:
        record = UnitRecord(
            unit=self._planned.name,
            operator=self._unit.operator,
            abi_version=self._unit.abi_version,
            inputs_digest=generated.PENDING_DIGEST,
            toolchain=self._tools.versions,
        )
        job_id = f"{record.unit}.{_DESCRIPTOR}"
        headers = [file for pattern in self._unit.headers for file in self._files(pattern)]
        names, links = _reach(job_id, headers)
        main = generated.descriptor_source(record, names, self._unit.exports)
        return self._compile(job_id, ".cpp", main, links, None, 0)

    def link_job(self) -> Job:
        name = self._planned.name
        script, folder = f"jobs/{name}/exports.map", f"jobs/{name}/libraries"
        paths = [self._tools.library(each) for each in (*self._unit.libraries, "cudart")]
        links = {f"{folder}/{path.name}": path for path in paths if path}
        options = flags.link_flags(script, self._unit.flags)
        # By name and not by path, which would be recorded for a library that has no soname.
        libraries = [f"-L{folder}", *(f"-l:{path.name}" for path in links.values())]
        return Job(
            id=library_name(name),
            language=LINK,
            flags=(*options, *libraries),
            host_flags=tuple(flags.link_flags("", self._unit.flags)),
            files={script: generated.version_script(name, self._unit.exports)},
            links=links,
        )

    def _files(self, pattern: str) -> list[SourcePath]:
        if not (files := self._tree.matches(pattern)):
            raise self._fault(f"no file matches {pattern}")
        return files

    def _compile(
        self,
        job_id: str,
        suffix: str,
        main_text: bytes,
        links: Mapping[str, SourcePath],
        variant: Variant | None,
        kernels: int,
    ) -> Job:
        main, macros = f"jobs/{job_id}/main{suffix}", f"jobs/{job_id}/macros.h"
        language, own, release = flags.LANGUAGES[suffix], self._unit.flags, self._tools.release
        host_flags = flags.host_flags(language, own)
        includes = [*(f"-I{link}" for link in self._include_links), "-Ijobs"]
        # The toolkit's folders by relative names, before nvcc adds its own: __FILE__ holds them.
        if language == "CUDA":
            options = flags.cuda_flags(self._planned.targets, release, macros, own)
            options += [*flags.fixed_names(job_id, release, own), *includes, "-Itoolkit/include"]
            options += ["-isystem", "toolkit/include/cccl"]
        else:
            options = [*host_flags, "-imacros", macros, *includes, "-Itoolkit/include"]
        return Job(
            id=job_id,
            language=language,
            flags=tuple(options),
            host_flags=tuple(host_flags),
            files={main: main_text, macros: generated.macros_header(self._unit.defines, variant)},
            links={**links, **self._include_links},
            main=main,
            kernels=kernels * len(self._planned.targets),
        )

    def _fault(self, reason: str) -> InvalidRecipe:
        return InvalidRecipe(str(self._recipe.path), f"units.{self._planned.name}", reason)


def _reach(job_id: str, files: Sequence[SourcePath]) -> tuple[list[str], dict[str, SourcePath]]:
    """How a job's main file includes these, and the links to their folders that this takes.

    It is through -Ijobs: from the main file's absolute path, __FILE__ would hold the work folder.
    """
    parents = dict.fromkeys(file.parent for file in files)
    folders = {folder: f"{job_id}/source{index}" for index, folder in enumerate(parents)}
    names = [f"{folders[file.parent]}/{posixpath.basename(file.path)}" for file in files]
    return names, {f"jobs/{link}": folder for folder, link in folders.items()}

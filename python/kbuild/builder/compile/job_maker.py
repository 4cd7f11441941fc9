"""A unit's jobs: commands on the sources where they lie, reached through plain names."""

from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from kbuild.binary.cubin import is_cubin
from kbuild.builder.compile import flags, generated, prototypes
from kbuild.builder.compile.jobs import DEVICE, LINK, Addition, Job, UnitJobs
from kbuild.builder.compile.plan import PlannedUnit, WorkItem
from kbuild.builder.toolchain import Toolchain
from kbuild.builder.tree import ENGINE_INCLUDE_DIRS, SourceTree, read_source
from kbuild.bundle.note import UnitRecord, library_name
from kbuild.calls.header import header, header_name
from kbuild.errors import InvalidRecipe
from kbuild.recipe.model import Recipe, Unit

# No source's label has a plus sign before a letter.
_DESCRIPTOR, _DEVICE_LINK, _ADDITION = "kbuild+descriptor", "kbuild+device-link", "kbuild+addition"
_DEVICE_RUNTIME = "cudadevrt"


@dataclass(frozen=True)
class JobMaker:
    recipe: Recipe
    planned: PlannedUnit
    tree: SourceTree
    tools: Toolchain
    debug: bool
    addition: Addition | None = None  # with which the library also keeps its symbol table

    def jobs(self, exports: Sequence[str]) -> UnitJobs:
        """`exports` are the unit's, or what its globs have turned out to stand for."""
        compiles, modules = [], dict[str, Job | bytes]()
        for job_id, item, source in self._sources():
            if source.suffix in flags.LANGUAGES:
                compiles.append(self._with_prototypes(self._source_job(job_id, item, source)))
                continue
            code = read_source(source) or b""
            symbol = generated.module_symbol(source.name)
            if symbol in modules:
                raise self._fault(f"{source} and another source would both be {symbol}")
            if source.suffix == ".cubin" and not is_cubin(code):
                raise self._fault(f"{source} is no cubin; if it is a Git LFS pointer, pull it")
            modules[symbol] = self._ptx_job(job_id, item, code) if source.suffix == ".ptx" else code
        descriptor = self._with_prototypes(self._descriptor_job(exports))
        if self.addition:
            compiles.append(self._addition_job(self.addition))
            exports = (*exports, *self.addition.exports)
        link = self._link_job([*compiles, descriptor], modules, exports)
        return UnitJobs(self.planned.name, descriptor, link)

    @property
    def _unit(self) -> Unit:
        return self.recipe.units[self.planned.name]

    @property
    def _is_for_a_gpu(self) -> bool:
        return self._unit.device != "cpu"

    def _sources(self) -> Iterator[tuple[str, WorkItem, Path]]:
        """An item has several for a glob inside a pin, which the plan could not expand."""
        for item in self.planned.work_items:
            for index, source in enumerate(self._files(item.source)):
                yield (f"{item.id}++{index}" if index else item.id), item, source

    def _source_job(self, job_id: str, item: WorkItem, source: Path) -> Job:
        own = (*self._unit.flags, *item.flags)
        if self.debug:
            own += flags.DEBUG
        # Line information must name the user's files, and not the work folder's links to them.
        by_real_paths = flags.records_paths(own)
        (name,), links = ([str(source)], {}) if by_real_paths else _reach(job_id, [source])
        variant = self._unit.variant(item.variant)
        language, release = flags.LANGUAGES[source.suffix], self.tools.release
        main, macros = f"jobs/{job_id}/main{source.suffix}", f"jobs/{job_id}/macros.h"
        files = {
            main: generated.main_source(name, variant),
            macros: generated.macros_header(self._unit.defines | item.defines, variant),
        }
        host_flags, includes = flags.host_flags(language, own), self._include_flags()
        if by_real_paths:
            listed, real = f"jobs/{job_id}/folders.rsp", self._real_include_flags()
            files[listed] = generated.response_file(real)
            includes.insert(0, f"-Xcompiler=@{listed}" if language == "CUDA" else f"@{listed}")
        if language == "CUDA":
            options = flags.cuda_flags(item.targets, release, macros, own)
            options += ["-rdc=true"] * self._unit.relocatable
            options += [*flags.fixed_names(job_id, release, own), *includes]
            options += ["-isystem", "toolkit/include/cccl"]
        else:
            options = [*host_flags, "-imacros", macros, *includes]
        return Job(
            id=job_id,
            language=language,
            flags=tuple(options),
            host_flags=(*host_flags, *(real if by_real_paths else ())),
            files=files,
            links=links | self._include_links,
            main=main,
            kernels=len(item.entries) * len(item.targets),
        )

    def _descriptor_job(self, exports: Sequence[str]) -> Job:
        record = UnitRecord(
            unit=self.planned.name,
            operator=self._unit.operator,
            backend=self._unit.device,
            abi_version=self._unit.abi_version,
            inputs_digest=generated.PENDING_DIGEST,
            toolchain={
                tool: version
                for tool, version in self.tools.versions.items()
                if tool != "nvcc" or self._is_for_a_gpu
            },
        )
        job_id = f"{record.unit}.{_DESCRIPTOR}"
        headers = [file for pattern in self._unit.headers for file in self._files(pattern)]
        names, links = _reach(job_id, headers)
        main, macros = f"jobs/{job_id}/main.cpp", f"jobs/{job_id}/macros.h"
        host_flags = flags.host_flags("CXX", self._unit.flags)
        calls = {name: each.text for name, each in self._unit.declarations.items()}
        return Job(
            id=job_id,
            language="CXX",
            flags=(*host_flags, "-imacros", macros, *self._include_flags()),
            host_flags=tuple(host_flags),
            files={
                main: generated.descriptor_source(record, names, exports, calls),
                macros: generated.macros_header(self._unit.defines, None),
            },
            links=links | self._include_links,
            main=main,
        )

    def _addition_job(self, addition: Addition) -> Job:
        job_id = f"{self.planned.name}.{_ADDITION}"
        main, options = f"jobs/{job_id}/main.cpp", tuple(flags.host_flags("CXX", ()))
        return Job(
            id=job_id,
            language="CXX",
            flags=options,
            host_flags=options,
            files={main: addition.source},
            main=main,
        )

    def _with_prototypes(self, job: Job) -> Job:
        if not (declarations := self._unit.declarations):
            return job
        unit, folder = self.planned.name, f"jobs/{self.planned.name}/calls"
        files = {
            f"{folder}/{header_name(unit)}": header(unit, declarations).encode(),
            job.main: prototypes.inclusion(unit, job.language) + job.files[job.main],
        }
        return replace(job, files={**job.files, **files}, flags=(f"-I{folder}", *job.flags))

    def _ptx_job(self, job_id: str, item: WorkItem, text: bytes) -> Job:
        source, own = f"jobs/{job_id}/source.ptx", (*self._unit.flags, *item.flags)
        options = ["-fatbin", *flags.device_flags(item.targets, own), source]
        return Job(
            id=job_id,
            language=DEVICE,
            flags=tuple(options),
            files={source: text.removeprefix(BOM_UTF8)},
        )

    def _device_link_job(self, compiles: Sequence[Job], libraries: Mapping[str, Path]) -> Job:
        job_id = f"{self.planned.name}.{_DEVICE_LINK}"
        inputs = [job.output for job in compiles]
        inputs += (name for name in libraries if name.endswith(".a"))
        options = ["-dlink", *flags.device_flags(self.planned.targets, self._unit.flags)]
        options += ["-cudadevrt=none", "-Xcompiler=-fPIC", "-Itoolkit/include", *inputs]
        return Job(id=job_id, language=DEVICE, flags=tuple(options), needs=tuple(compiles))

    def _link_job(
        self, compiles: Sequence[Job], modules: Mapping[str, Job | bytes], exports: Sequence[str]
    ) -> Job:
        unit, folder = self._unit, f"jobs/{self.planned.name}"
        searched = self._folders(unit.library_dirs, "library")
        needs, cuda = list(compiles), [job for job in compiles if job.language == "CUDA"]
        runtimes = [*[_DEVICE_RUNTIME] * unit.relocatable, "cudart"] if self._is_for_a_gpu else []
        names = [*unit.libraries, *runtimes]
        paths = filter(None, (self.tools.library(name, searched) for name in names))
        libraries = {f"{folder}/libraries/{path.name}": path for path in paths}
        if unit.relocatable and cuda:
            needs.append(self._device_link_job(cuda, libraries))
        objects = [job.output for job in needs]

        script, listed = f"{folder}/exports.map", f"{folder}/link.rsp"
        files = {script: generated.version_script(self.planned.name, exports)}
        files[listed] = generated.response_file(unit.link_flags)
        inputs = [f"@{listed}"]
        if modules:
            needs += (each for each in modules.values() if isinstance(each, Job))
            files |= _embedding(f"{folder}/modules.s", modules)
            inputs.append(f"{folder}/modules.s")
        folders = {f"{folder}/searched{index}": path for index, path in enumerate(searched)}
        link_flags = partial(flags.link_flags, debug=self.debug, symbol_table=bool(self.addition))
        options = link_flags(script, unit.flags)
        return Job(
            id=library_name(self.planned.name),
            language=LINK,
            flags=(*options, f"-L{folder}/libraries", *(f"-L{name}" for name in folders)),
            host_flags=(*link_flags("", unit.flags), *unit.link_flags),
            files=files,
            links=libraries | folders,
            needs=tuple(needs),
            objects=tuple(objects),
            # By name and not by path, which would be recorded for a library that has no soname.
            libraries=(*inputs, *(f"-l:{path.name}" for path in libraries.values())),
        )

    @cached_property
    def _include_links(self) -> dict[str, Path]:
        folders = (*self._folders(self._unit.include_dirs, "include"), *ENGINE_INCLUDE_DIRS)
        return {f"jobs/{self.planned.name}/include{i}": path for i, path in enumerate(folders)}

    def _include_flags(self) -> list[str]:
        # The toolkit's folder by a relative name, before nvcc adds its own: __FILE__ holds it.
        return [f"-I{each}" for each in (*self._include_links, "jobs", "toolkit/include")]

    def _real_include_flags(self) -> list[str]:
        toolkit = self.tools.target / "include"
        folders = (*self._include_links.values(), toolkit)
        return [*(f"-I{each}" for each in folders), f"-isystem{toolkit}/cccl"]

    def _folders(self, written: Sequence[str], kind: str) -> list[Path]:
        for each in written:
            if not self.tree.folder(each).is_dir():
                raise self._fault(f"there is no {kind} folder {each}")
        return list(map(self.tree.folder, written))

    def _files(self, pattern: str) -> list[Path]:
        if not (files := self.tree.matches(pattern)):
            raise self._fault(f"no file matches {pattern}")
        return files

    def _fault(self, reason: str) -> InvalidRecipe:
        return InvalidRecipe(str(self.recipe.path), f"units.{self.planned.name}", reason)


def _embedding(source: str, modules: Mapping[str, Job | bytes]) -> dict[str, bytes]:
    """The files by which the link takes in cubins, and the fatbins that jobs make of PTX."""
    paths = {
        symbol: module.output if isinstance(module, Job) else f"{source}.{index}"
        for index, (symbol, module) in enumerate(modules.items())
    }
    cubins = {paths[symbol]: each for symbol, each in modules.items() if isinstance(each, bytes)}
    return cubins | {source: generated.embedding_source(paths)}


def _reach(job_id: str, files: Sequence[Path]) -> tuple[list[str], dict[str, Path]]:
    """How a job's main file includes these, and the links to their folders that this takes.

    It is through -Ijobs: from the main file's absolute path, __FILE__ would hold the work folder.
    """
    parents = dict.fromkeys(file.parent for file in files)
    folders = {folder: f"{job_id}/source{index}" for index, folder in enumerate(parents)}
    names = [f"{folders[file.parent]}/{file.name}" for file in files]
    return names, {f"jobs/{link}": folder for folder, link in folders.items()}

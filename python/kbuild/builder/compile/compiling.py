"""Turns a unit's jobs into its library, and gives that its inputs digest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kbuild.builder.cache import Cache
from kbuild.builder.compile.generated import with_inputs_digest
from kbuild.builder.compile.jobs import Job, UnitJobs
from kbuild.builder.compile.project import Project
from kbuild.builder.compile.results import Result, Results
from kbuild.builder.compile.scheduler import Scheduler
from kbuild.builder.compile.work_folder import fixed_folder, private_folder
from kbuild.builder.compile.workspace import Workspace
from kbuild.builder.digest import digest_of
from kbuild.builder.progress import Progress
from kbuild.builder.toolchain import Toolchain
from kbuild.builder.tree import inside


@dataclass(frozen=True)
class Compiled:
    libraries: dict[str, bytes]  # by unit
    headers: dict[str, dict[Path, str]]  # read through each unit's public ones, with sha256
    warnings: tuple[str, ...]
    ran: tuple[Job, ...]


@dataclass(frozen=True)
class Compiler:
    tools: Toolchain
    cache: Cache
    jobs: int
    launcher: Path | None
    progress: Progress
    debug: bool = False
    verbose: bool = False

    def compile(self, units: Sequence[UnitJobs], recipe_folder: Path) -> Compiled:
        jobs = [job for unit in units for job in unit.jobs]
        results: dict[str, Result] = {}
        with (fixed_folder if self.launcher else private_folder)(self.tools) as work:
            workspace = Workspace(work, jobs, recipe_folder)
            project = Project(workspace, self.tools.host_compiler, self.launcher, self.cache)
            known = Results(self.cache)
            scheduler = Scheduler(project, known, self.jobs, self.progress, self.verbose)
            while ready := [job for job in project.jobs if _is_ready(job, results)]:
                results |= scheduler.settle([_with_inputs(job, results) for job in ready])
        known.contents.remember()
        warnings = dict.fromkeys(each.warnings for each in results.values() if each.warnings)
        return Compiled(
            libraries={unit.name: _library(unit, results) for unit in units},
            headers={unit.name: _headers(unit.descriptor, results) for unit in units},
            warnings=tuple(map(workspace.with_original_paths, warnings)),
            ran=tuple(job for job in project.jobs if job.id in scheduler.ran),
        )


def _is_ready(job: Job, results: Mapping[str, Result]) -> bool:
    return job.id not in results and all(each.id in results for each in job.needs)


def _with_inputs(job: Job, results: Mapping[str, Result]) -> Job:
    outputs = {each.output: results[each.id].output for each in job.needs}
    return replace(job, files={**job.files, **outputs})


def _library(unit: UnitJobs, results: Mapping[str, Result]) -> bytes:
    """With its inputs digest. No path or time enters that, and equal digests mean equal code."""
    jobs = [(job, results[job.id].inputs) for job in unit.jobs]
    inputs = [
        (
            job.files,
            job.flags,
            job.libraries,
            sorted({*made_from.programs, *made_from.read.values()}),
        )
        for job, made_from in jobs
    ]
    code = results[unit.link.id].output
    return with_inputs_digest(code, digest_of("unit", inputs, code))


def _headers(descriptor: Job, results: Mapping[str, Result]) -> dict[Path, str]:
    found: dict[Path, str] = {}
    for name, digest in results[descriptor.id].inputs.read.items():
        # What comes before the first public header was read for the descriptor's own sake.
        if found or name.startswith(f"{descriptor.folder}/"):
            for link, folder in descriptor.links.items():
                if name.startswith(f"{link}/"):
                    found[inside(folder, name.removeprefix(f"{link}/"))] = digest
    return found

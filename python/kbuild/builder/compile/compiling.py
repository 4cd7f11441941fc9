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
from kbuild.builder.tree import SourcePath, SourceTree


@dataclass(frozen=True)
class Compiled:
    libraries: dict[str, bytes]  # by unit
    headers: dict[str, dict[SourcePath, str]]  # read through each unit's public ones, with sha256
    fresh: tuple[str, ...]  # the compile jobs that ran


@dataclass(frozen=True)
class Compiler:
    tools: Toolchain
    cache: Cache
    jobs: int
    launcher: Path | None
    progress: Progress

    def compile(self, units: Sequence[UnitJobs], tree: SourceTree) -> Compiled:
        with (fixed_folder if self.launcher else private_folder)(self.tools) as work:
            workspace = Workspace(work, units, tree)
            project = Project(workspace, self.tools.host_compiler, self.launcher, self.cache)
            scheduler = Scheduler(project, Results(self.cache), self.jobs, self.progress)
            results = scheduler.settle(project.compiles)
            results |= scheduler.settle([_link(unit, results) for unit in units])
        for warning in dict.fromkeys(each.warnings for each in results.values() if each.warnings):
            self.progress.notice(workspace.with_original_paths(warning))
        if scheduler.ran:
            self.cache.prune(self.cache.limit)
        return Compiled(
            libraries={unit.name: _library(unit, results) for unit in units},
            headers={unit.name: _headers(unit, results) for unit in units},
            fresh=tuple(job.id for job in project.compiles if job.id in scheduler.ran),
        )


def _link(unit: UnitJobs, results: Mapping[str, Result]) -> Job:
    objects = {job.output: results[job.id].output for job in unit.compiles}
    return replace(unit.link, files={**unit.link.files, **objects})


def _library(unit: UnitJobs, results: Mapping[str, Result]) -> bytes:
    """With its inputs digest. No path or time enters that, and equal digests mean equal code."""
    jobs = [(job, results[job.id].inputs) for job in (*unit.compiles, unit.link)]
    inputs = [
        (job.files, job.flags, sorted({*made_from.programs, *made_from.read.values()}))
        for job, made_from in jobs
    ]
    code = results[unit.link.id].output
    return with_inputs_digest(code, digest_of("unit", inputs, code))


def _headers(unit: UnitJobs, results: Mapping[str, Result]) -> dict[SourcePath, str]:
    job, found = unit.descriptor, dict[SourcePath, str]()
    for name, digest in results[job.id].inputs.read.items():
        # What comes before the first public header was read for the descriptor's own sake.
        if (found or name.startswith(f"{job.folder}/")) and (file := job.origin(name)):
            found[file] = digest
    return found

"""Runs the jobs that have no result for the files as they are, until every job has one."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial

from kbuild.builder.compile.identity import Drivers, Identity
from kbuild.builder.compile.inputs import Inputs, Snapshot
from kbuild.builder.compile.jobs import LINK, Job
from kbuild.builder.compile.ninja import Failure, Made, run_ninja
from kbuild.builder.compile.project import Project, Runner
from kbuild.builder.compile.results import Result, Results
from kbuild.builder.digest import digest_of
from kbuild.builder.process import output_of
from kbuild.builder.progress import Progress
from kbuild.builder.toolchain import find_program
from kbuild.errors import BuildFailed

_ATTEMPTS = 4  # of a job whose files change while it runs


@dataclass
class _Task:
    job: Job
    identity: Identity
    command: str  # the digest of all but what it reads
    result: Result | None = None
    expected: list[Inputs] = field(default_factory=list)  # looked for before it ran
    embeds: bool = False
    disturbed_by: list[str] = field(default_factory=list)


class Scheduler:
    def __init__(
        self, project: Project, results: Results, at_once: int, progress: Progress, verbose: bool
    ) -> None:
        self.ran: set[str] = set()
        self._project, self._workspace, self._results = project, project.workspace, results
        self._at_once, self._progress, self._verbose = at_once, progress, verbose
        self._drivers = Drivers(self._workspace.work, project.host_compiler)
        self._files = Snapshot(self._workspace.work.path, results.contents)
        self._runners: dict[str, Runner] = {}
        self._due: dict[str, bool] = {}  # whether each job that progress counts is done

    def settle(self, jobs: Sequence[Job]) -> dict[str, Result]:
        """Results that all answer to one look at the files, taken after the last job has run."""
        tasks = [self._task(job) for job in jobs]
        with ThreadPoolExecutor() as pool:  # some 200 MB
            list(pool.map(self._files.digest, {p for t in tasks for p in t.identity.programs}))
        for attempt in range(_ATTEMPTS + 1):
            self._files = self._files.anew()
            for task in tasks:
                self._look_up(task)
            self._runners |= {task.job.id: self._runner(task) for task in tasks if task.job.main}
            if not (pending := [task for task in tasks if not task.result]):
                return {task.job.id: task.result for task in tasks if task.result}
            if attempt < _ATTEMPTS:
                self._run(pending)
        names = self._workspace.with_original_paths(", ".join(pending[0].disturbed_by[:3]))
        raise BuildFailed(
            f"{names or 'an input'} changed each time that {pending[0].job.id} was made; "
            "build again once nothing writes to it"
        )

    def _task(self, job: Job) -> _Task:
        identity = self._drivers.identity(job)
        command = digest_of(
            "job", job.files, job.flags, job.libraries, os.fsencode(identity.commands)
        )
        return _Task(job, identity, command)

    def _look_up(self, task: _Task) -> None:
        task.result, task.expected = None, []
        preprocess = self._preprocessor(task.job)
        for read in self._results.read_lists(task.command):
            inputs = self._files.inputs(task.identity, read, preprocess)
            if result := self._results.get(task.command, inputs):
                task.result = result
                self._count(task.job)
                return
            task.expected.append(inputs)
            task.embeds |= bool(preprocess) and self._files.embeds(read)
            self._files.watched(task.identity, inputs)  # so that the snapshot has their stamps

    def _run(self, tasks: Sequence[_Task]) -> None:
        project, workspace = self._project, self._workspace
        by_id = {task.job.id: task for task in tasks}
        jobs = [task.job for task in tasks]
        self._announce(jobs)
        for job in jobs:
            workspace.write({each.output: job.files[each.output] for each in job.needs})
        project.configure(ninja := find_program("ninja"), self._runners)
        looks = [(0, self._files)]  # each with the time by which it was taken

        def keep(made: Made) -> None:
            job = project.job_of(made.output, jobs)
            assert job, made.output
            before = next(look for taken, look in reversed(looks) if taken < made.started)
            after = before.anew()
            self._keep(by_id[job.id], made, before, after)
            looks.append((time.time_ns(), after))

        targets = [project.targets[job.id] for job in jobs]
        if self._verbose:
            commands = output_of([ninja, "-t", "commands", *targets], workspace.work.path)
            for command in commands.splitlines():
                self._progress.notice(f"$ {workspace.with_original_paths(command)}")
        if failure := run_ninja(ninja, workspace.work, targets, self._at_once, keep):
            reason = self._reason(failure, project.job_of(failure.target, jobs))
            shown = workspace.with_original_paths(workspace.message(failure.output))
            raise BuildFailed(reason, failure.command, shown)

    def _keep(self, task: _Task, made: Made, before: Snapshot, after: Snapshot) -> None:
        """At once, so a build that is stopped loses no finished job."""
        job = task.job
        self.ran.add(job.id)
        read = self._workspace.files_read(job, made.printed)
        self._results.add_read_list(task.command, read)
        if job.main and not self._runners[job.id].asks_assembler and after.embeds(read):
            return  # the next attempt asks the assembler
        inputs = after.inputs(task.identity, read, self._preprocessor(job))
        task.disturbed_by = after.touched(
            after.watched(task.identity, inputs), before, made.started
        )
        # A file that was saved again as it was will do for this build, though for no other.
        if not task.disturbed_by or inputs in task.expected:
            output = (self._workspace.work.path / made.output).read_bytes()
            result = Result(output, self._workspace.message(made.printed), inputs)
            self._results.put(task.command, result, for_later_builds=not task.disturbed_by)
            self._count(job)

    def _preprocessor(self, job: Job) -> Callable[[], str] | None:
        return cache(partial(self._drivers.preprocessed, job)) if job.main else None

    def _runner(self, task: _Task) -> Runner:
        """The assembler is asked always where that costs nothing, and else where it may matter."""
        is_clang = task.identity.is_clang
        return Runner(is_clang, task.embeds or not (self._project.launcher or is_clang))

    def _announce(self, jobs: Sequence[Job]) -> None:
        is_first, due = not self._due, {job.id for job in jobs}
        for job in self._workspace.jobs:  # each comes after those that it needs
            if any(each.id in due for each in job.needs):
                due.add(job.id)
        self._due |= dict.fromkeys(due, False)
        if is_first:
            self._progress.step(0, len(due), f"{self._at_once} at a time")

    def _count(self, job: Job) -> None:
        if self._due.get(job.id) is False:
            self._due[job.id] = True
            self._progress.step(sum(self._due.values()), len(self._due), job.id)

    def _reason(self, failure: Failure, job: Job | None) -> str:
        action = "linking" if job and job.language == LINK else "compiling"
        subject = f"{action} {job.id}" if job else "the build"
        if failure.killed:
            return (
                f"{subject} was killed, most likely for lack of memory; a job may take 1 GB, "
                f"so give it more, or lower --jobs from {self._at_once}"
            )
        return f"{subject} failed"

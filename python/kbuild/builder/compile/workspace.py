"""The work folder as the tools see it. It starts empty, so no time is trusted."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from kbuild.builder.compile.jobs import LINK, RECIPE_LINK, Job
from kbuild.builder.compile.work_folder import WorkFolder


class Workspace:
    """Everything from outside is reached through a link with a plain name.

    CMake, Ninja and the shell that nvcc starts each give meaning to other characters.
    """

    def __init__(self, work: WorkFolder, jobs: Sequence[Job], recipe_folder: Path) -> None:
        self.work, self.jobs = work, jobs
        self._links = {RECIPE_LINK: recipe_folder}
        self._links |= {link: target for job in jobs for link, target in job.links.items()}
        self.write({name: text for job in jobs for name, text in job.files.items()})
        for job in jobs:
            (work.path / job.folder).mkdir(parents=True, exist_ok=True)
        for link, target in self._links.items():
            (work.path / link).parent.mkdir(parents=True, exist_ok=True)
            (work.path / link).symlink_to(target)

    def write(self, files: Mapping[str, bytes]) -> None:
        for folder in {name.rpartition("/")[0] for name in files}:
            (self.work.path / folder).mkdir(parents=True, exist_ok=True)
        for name, contents in files.items():
            (self.work.path / name).write_bytes(contents)

    def files_read(self, job: Job, printed: str) -> list[str]:
        """What the compiler, the assembler or the linker lists, apart from the job's own files."""
        if job.language == LINK:
            names = list(filter(None, map(self._traced, self.work.relative(printed).split("\n"))))
        else:
            names = self._listed(job.compiler_list, by_nvcc=job.language == "CUDA")
            # The assembler also lists the bare name that the compiler gave its input.
            names += (name for name in self._listed(job.assembler_list, False) if "/" in name)
            assert names or not job.main, "a compiler lists at least its source"
        read = [name for name in names if name not in job.files and not name.startswith("scratch/")]
        return list(dict.fromkeys(read))

    def message(self, printed: str) -> str:
        """What a job printed, less the linker's list and all that differs between builds."""
        lines = self.work.relative(printed).split("\n")
        return "\n".join(line for line in lines if not self._traced(line)).strip("\n")

    def with_original_paths(self, text: str) -> str:
        """Pointing at the files that the user edits."""
        linked = r"jobs/[^/\s]+/(?:include|source|searched)\d+\b"
        shown = re.sub(linked, lambda link: str(self._links.get(link[0], link[0])), text)
        return os.fsencode(shown).decode(errors="replace")

    def _traced(self, line: str) -> str | None:
        """The file, if this line is of the linker's list."""
        # Linkers differ: `PATH`, `-lm (PATH)`, `(ARCHIVE)MEMBER` or `ARCHIVE(MEMBER)`.
        path = re.sub(r"^(?:-l\S+ )?\((.*)\).*|\([^()]*\)$", r"\1", line)
        return path if self.work.is_file(path) or re.fullmatch(r"scratch/\S+", path) else None

    def _listed(self, depfile: str, by_nvcc: bool) -> list[str]:
        """The files of a Make rule. nvcc escapes spaces alone."""
        if not self.work.is_file(depfile):
            return []
        text = os.fsdecode((self.work.path / depfile).read_bytes()).replace("\\\n", " ")
        words = re.findall(r"(?:\\ |[^ \t])+", text.partition("\n")[0].partition(": ")[2])
        escaped = r"\\ " if by_nvcc else r"\\[ #:]|\$\$"
        plain = (re.sub(escaped, lambda found: found[0][1], word) for word in words)
        return [self.work.relative(name) for name in plain]

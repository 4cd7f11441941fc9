"""What really runs for a job, as the compiler drivers themselves tell it.

A driver's dry run shows what every wrapper has added, which programs it starts, and what
-march=native stands for here.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from kbuild.builder.compile.jobs import DEVICE, LINK, RECIPE_LINK, Job
from kbuild.builder.compile.work_folder import WorkFolder
from kbuild.builder.digest import digest_of
from kbuild.builder.process import output_of
from kbuild.errors import BuildFailed

_NVCC = "cuda/bin/nvcc"
_COMPILERS = ("nvcc", "cudafe++", "ptxas", "fatbinary")
_FOLDER_FLAGS = re.compile(r"(?:-I|-L|-isystem )(\S+)")


@dataclass(frozen=True)
class Identity:
    commands: str
    programs: tuple[str, ...]  # with the other files that the commands name, such as plugins
    folders: tuple[str, ...]  # that are searched for headers or libraries
    is_clang: bool = False

    def __add__(self, other: "Identity") -> "Identity":
        return Identity(
            self.commands + other.commands,
            tuple(dict.fromkeys(self.programs + other.programs)),
            tuple(dict.fromkeys(self.folders + other.folders)),
            self.is_clang or other.is_clang,
        )


class Drivers:
    """Asks each question once a build."""

    def __init__(self, work: WorkFolder, host_compiler: Path) -> None:
        self._work, self._host_compiler = work, host_compiler
        self._nvcc, self._preprocessor = cache(self._ask_nvcc), cache(self._ask_preprocessor)
        self._linker = cache(self._ask_linker)

    def identity(self, job: Job) -> Identity:
        found = self._identity(job)
        return replace(found, programs=tuple(p for p in found.programs if p not in job.files))

    def _identity(self, job: Job) -> Identity:
        folders = tuple(_FOLDER_FLAGS.findall(" ".join(job.flags)))
        own = Identity("", tuple(self._files_among(job.flags)), folders)
        if job.language == LINK:
            return own + self._linker(job.host_flags)
        own += self._preprocessor(job.host_flags) + Identity("", (), (RECIPE_LINK,))
        if job.language == DEVICE:
            return own + self._nvcc(job.flags, ("nvcc", "ptxas", "nvlink", "fatbinary"))
        if job.language == "CUDA":
            return own + self._nvcc(("-c", "-x", "cu", os.devnull), _COMPILERS)
        return own

    def preprocessed(self, job: Job) -> str:
        """The digest of what the preprocessor makes of a job: for the host, and for each GPU."""
        try:
            if job.language == "CUDA":
                steps = map(shlex.split, _nvcc_commands(self._dry_run("-c", *job.flags, job.main)))
                commands = [words[:-2] for words in steps if "-E" in words]  # less `-o FILE`
            else:
                commands = [[str(self._host_compiler), *job.flags, "-E", job.main]]
            return digest_of([self._answer(*command) for command in commands])
        except BuildFailed:
            return "it fails"  # and the compile will say why

    def _ask_preprocessor(self, flags: tuple[str, ...]) -> Identity:
        report = self._answer(self._host_compiler, *flags, "-E", "-v", os.devnull, "-o", os.devnull)
        absent = re.findall(r'(?m)^ignoring nonexistent directory "(.*)"$', report)
        listed = report.partition("search starts here:")[2].partition("End of search list")[0]
        folders = (*re.findall(r"(?m)^ (.*)$", listed), *absent)
        return self._ask_host(*flags, "-c", os.devnull) + Identity("", (), folders)

    def _ask_linker(self, flags: tuple[str, ...]) -> Identity:
        linker = self._answer(self._host_compiler, *flags, "-print-prog-name=ld").splitlines()[-1]
        programs = tuple(filter(None, [shutil.which(linker)]))
        # With an assembly source, as the link of a unit with cubins has.
        return self._ask_host(*flags, "-shared", "-x", "assembler", os.devnull) + Identity(
            "", programs, ()
        )

    def _ask_host(self, *arguments: str) -> Identity:
        report = self._answer(self._host_compiler, "-###", *arguments)
        commands = [shlex.split(line) for line in re.findall(r"(?m)^ (?!\(in-process)(.+)", report)]
        words = [word for command in commands for word in command[1:]]
        programs = filter(None, (shutil.which(command[0]) for command in commands))
        return Identity(
            report,
            (str(self._host_compiler), *programs, *self._files_among(words)),
            tuple(word[2:] for word in words if word.startswith("-L")),
            is_clang="clang version" in report,
        )

    def _ask_nvcc(self, arguments: tuple[str, ...], tools: tuple[str, ...]) -> Identity:
        report = self._dry_run(*arguments)
        settings = dict(re.findall(r"(?m)^#\$ (\w+)=(.*)", report))
        commands = list(_nvcc_commands(report))
        words = [word for command in commands for word in shlex.split(command)]
        here, cicc = settings.get("_HERE_", "cuda/bin"), settings.get("CICC_PATH", "cuda/nvvm/bin")
        programs = [f"{here}/{name}" for name in tools]
        programs += [f"{cicc}/cicc", f"{settings.get('NVVMIR_LIBRARY_DIR')}/libdevice.10.bc"]
        return Identity(
            "\n".join(commands),
            (_NVCC, *self._files_among([*programs, *words])),
            tuple(_FOLDER_FLAGS.findall(" ".join(words))),
        )

    def _dry_run(self, *arguments: str) -> str:
        return self._answer(_NVCC, "--dryrun", "-ccbin", self._host_compiler, *arguments)

    def _answer(self, *command: str | Path) -> str:
        """Without the names that change from run to run."""
        output = output_of(command, self._work.path, self._work.environment)
        return re.sub(r"\btmpxft_[0-9a-f]+|\bscratch/[\w.-]+", "", self._work.relative(output))

    def _files_among(self, words: Sequence[str]) -> Iterator[str]:
        parts = dict.fromkeys(part for word in words for part in re.split("[=,]", word))
        return (part for part in parts if "/" in part and self._work.is_file(part))


def _nvcc_commands(report: str) -> Iterable[str]:
    return re.findall(r"(?m)^#\$ (?!\w+=)(.*)", report)

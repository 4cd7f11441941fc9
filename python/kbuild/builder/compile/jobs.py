"""A job is one command: a compile, a step on device code, or a link."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

# In place of a language.
LINK = "link"
DEVICE = "device"  # nvcc on what is compiled already: PTX, or objects to link

RECIPE_LINK = "recipe"  # where the assembler finds a file that is named from the recipe's folder


@dataclass(frozen=True, kw_only=True)
class Job:
    """Its paths start from the work folder, so a job is the same in every checkout."""

    id: str
    language: str
    flags: tuple[str, ...]
    host_flags: tuple[str, ...] = ()  # those that shape what the host compiler runs and searches
    files: Mapping[str, bytes] = field(default_factory=dict)  # that kbuild generates
    links: Mapping[str, Path] = field(default_factory=dict)  # plain names for what may have any
    main: str = ""  # the source of a compile
    kernels: int = 0
    needs: tuple["Job", ...] = ()  # whose outputs it reads
    objects: tuple[str, ...] = ()  # what a link takes before its libraries
    libraries: tuple[str, ...] = ()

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


@dataclass(frozen=True)
class Addition:
    """What another program's format wants in a unit. No compile of the unit's own changes."""

    source: bytes  # C++
    exports: tuple[str, ...]


@dataclass(frozen=True)
class UnitJobs:
    name: str
    descriptor: Job
    link: Job

    @property
    def jobs(self) -> tuple[Job, ...]:
        return (*self.link.needs, self.link)

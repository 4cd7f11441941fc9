"""A build's settings, from its arguments and the environment. An argument that is given wins."""

import os
from pathlib import Path
from typing import NamedTuple

from kbuild.builder.parallelism import read_capacity
from kbuild.errors import InvalidUsage
from kbuild.locations import StrPath, expand_home
from kbuild.spelling import Names, several, split_names

DEFAULT_ARCH = "8.0+PTX"
NO_UNITS = "none"
MAX_JOBS = 4096


class CompilerSetting(NamedTuple):
    """The compiler that the user asked for, if any. The toolkit wins."""

    toolkit: Path | None = None
    cuda: str | None = None


class Settings(NamedTuple):
    units: tuple[str, ...]
    variants: tuple[str, ...]
    arch: str
    compiler: CompilerSetting
    launcher: str | None
    sources: Path | None  # what `kbuild vendor` made
    jobs: str | None  # as typed, since a MAX_JOBS that is meant for another tool stops no plan

    @property
    def wants_no_units(self) -> bool:
        return [name.lower() for name in self.units] == [NO_UNITS]

    def job_count(self) -> int:
        if self.jobs is None:
            return read_capacity().jobs
        if not (self.jobs.isdecimal() and 1 <= int(self.jobs) <= MAX_JOBS):
            raise InvalidUsage(
                f"the job count (--jobs, MAX_JOBS) is from 1 to {MAX_JOBS}, not {self.jobs!r}"
            )
        return int(self.jobs)


def read_settings(
    *,
    units: Names = (),
    variants: Names = (),
    arch: Names | None = None,
    project_arch: str | None = None,
    toolkit: StrPath | None = None,
    cuda: str | None = None,
    launcher: StrPath | None = None,
    sources: StrPath | None = None,
    jobs: int | None = None,
) -> Settings:
    if arch is None:
        arch = _variable("KBUILD_ARCH") or _variable("TORCH_CUDA_ARCH_LIST")
        arch = arch or project_arch or DEFAULT_ARCH
    if not (toolkit or cuda):
        toolkit, cuda = _variable("KBUILD_TOOLKIT"), _variable("KBUILD_CUDA")
    return Settings(
        units=_names(units, "KBUILD_UNITS"),
        variants=_names(variants, "KBUILD_VARIANTS"),
        arch=" ".join(several(arch)),
        compiler=CompilerSetting(_folder(toolkit), cuda and str(cuda).strip()),
        launcher=os.fspath(launcher) if launcher else _variable("KBUILD_LAUNCHER"),
        sources=_folder(sources or _variable("KBUILD_SOURCES")),
        jobs=_variable("MAX_JOBS") if jobs is None else str(jobs),
    )


def given_bundle() -> Path | None:
    """A bundle that exists, for a wheel to take in place of a build."""
    return _folder(_variable("KBUILD_BUNDLE"))


def _names(given: Names, variable: str) -> tuple[str, ...]:
    return split_names(" ".join(several(given)) or _variable(variable) or ())


def _folder(path: StrPath | None) -> Path | None:
    return expand_home(path).absolute() if path else None


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None

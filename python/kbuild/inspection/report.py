"""What `inspect` answers. The fields are those of its JSON."""

from typing import Any, Literal, NamedTuple

import msgspec

from kbuild.errors import KbuildError, Unloadable, UnsupportedTarget
from kbuild.targets.gpu_code import Container, Image, Stub
from kbuild.targets.verdict import BEST_FIRST, Runs

Loads = Literal["yes", "no", "unknown"]

# What the scan of a whole environment never reads, and what it reads only when asked about a GPU.
_DETAILS = ("toolkit", "exports", "images", "relocatable_images", "matrix", "kernels", "warnings")
_GPU_CODE = ("opaque_images", "containers", "verdicts")


class GpuVerdict(msgspec.Struct, frozen=True, kw_only=True):
    gpu: str
    runs: Runs
    reason: str
    remedy: str
    needs_cuda: str | None  # the oldest driver, by its CUDA version
    missing_kernels: tuple[str, ...] = ()  # with `partly`, on a GPU that was asked about
    stub_kernels: dict[str, Stub] = {}  # those that do no work there, on such a GPU too


class KernelImage(msgspec.Struct, frozen=True, kw_only=True):
    """One kernel in one image. Sizes are in bytes; PTX settles only the parameters."""

    kind: str
    arch: str
    registers: int | None
    stack: int | None
    shared: int | None
    parameters: tuple[int, ...]


class Kernel(msgspec.Struct, frozen=True):
    name: str
    mangled: str
    images: tuple[KernelImage, ...]


class Missing(msgspec.Struct, frozen=True):
    kind: str  # library, version or symbol
    name: str  # as the loader spells it


class Cause(msgspec.Struct, frozen=True):
    """Why a library does not load, or may not."""

    kind: str
    package: str  # the one at fault
    reason: str
    remedy: str


class LoadVerdict(NamedTuple):
    """The fields that an environment adds to a library's report."""

    loads: Loads
    package: str
    package_version: str | None
    missing: tuple[Missing, ...] = ()
    causes: tuple[Cause, ...] = ()
    loaded_by: str | None = None


class LibraryReport(msgspec.Struct, frozen=True, kw_only=True):
    path: str
    soname: str | None
    machine: str
    toolkit: str | None
    exports: tuple[str, ...]
    needed: tuple[str, ...]
    floors: dict[str, str]
    torch: str | None  # how it depends on torch
    images: tuple[Image, ...]  # in the file's order
    relocatable_images: tuple[Image, ...]
    opaque_images: int
    containers: tuple[Container, ...]
    verdicts: tuple[GpuVerdict, ...]  # on the GPUs asked about
    matrix: tuple[GpuVerdict, ...]  # on common GPUs, when none was asked about
    kernels: tuple[Kernel, ...] | None  # when asked for
    warnings: tuple[str, ...] = ()  # where its wheel's tags promise too much
    loads: Loads | None = None  # in the environment asked about; None for a program
    package: str | None = None
    package_version: str | None = None
    missing: tuple[Missing, ...] = ()
    causes: tuple[Cause, ...] = ()
    loaded_by: str | None = None  # for a helper that loads as this library's dependency only

    @property
    def has_kernels(self) -> bool:
        return any(container.has_kernels for container in self.containers)

    @property
    def worst(self) -> GpuVerdict | None:
        return max(self.verdicts, key=lambda one: BEST_FIRST.index(one.runs), default=None)

    @property
    def runs(self) -> Runs | None:
        """The worst answer over the GPUs asked about; None with no GPU, or no kernels."""
        return self.worst.runs if self.worst else None


class PackageReport(msgspec.Struct, frozen=True, kw_only=True):
    """The answers of a package's libraries, as one. `partly` is also for some `no` among others."""

    name: str
    version: str | None
    libraries: int
    loads: Loads | Literal["partly"]
    runs: dict[str, Runs | None]  # by GPU; None with no kernels


class Skipped(msgspec.Struct, frozen=True):
    """A file that may hold GPU code, and was not read."""

    path: str
    reason: str


class Inspection(msgspec.Struct, frozen=True, kw_only=True):
    gpus: tuple[str, ...]
    driver: str | None
    libraries: tuple[LibraryReport, ...]
    skipped: tuple[Skipped, ...]
    failures: tuple[KbuildError, ...] = ()  # for those of `skipped` that ought to have been read
    environment: str | None = None
    is_a_scan: bool = False  # of a whole environment

    @property
    def packages(self) -> list[PackageReport]:
        by_package: dict[tuple[str, str], list[LibraryReport]] = {}
        for one in self.libraries:
            if one.package:
                by_package.setdefault((one.package, one.package_version or ""), []).append(one)
        return [_package(by_package[key], self.gpus) for key in sorted(by_package)]

    @property
    def errors(self) -> list[KbuildError]:
        """The failures, the libraries that do not load, then each GPU whose answer is `partly`
        or `no`. In an environment, the first library of a package speaks for the others.
        """
        unloadable: dict[str | None, KbuildError] = {}
        for library in self.libraries:
            if library.loads == "no":
                cause = library.causes[0]
                error = Unloadable(library.path, cause.package, cause.reason, cause.remedy)
                unloadable.setdefault(library.package, error)
        refusals: dict[tuple[str | int, str], KbuildError] = {}
        for index, library in enumerate(self.libraries):
            for one in library.verdicts:
                if one.runs in ("partly", "no"):
                    refusal = UnsupportedTarget(library.path, one.gpu, one.reason, one.remedy)
                    refusals.setdefault((library.package or index, one.gpu), refusal)
        return [*self.failures, *unloadable.values(), *refusals.values()]

    def to_dict(self) -> dict[str, Any]:
        facts: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(self, failures=()))
        del facts["failures"]  # they are among the errors
        absent = [*_DETAILS, *(() if self.gpus else _GPU_CODE)] if facts.pop("is_a_scan") else []
        if self.environment is None:
            del facts["environment"]
            absent += LoadVerdict._fields
        else:
            facts["packages"] = msgspec.to_builtins(self.packages)
        for its_facts in facts["libraries"]:
            for name in absent:
                del its_facts[name]
        if self.gpus:
            unread = {one.path: one.reason for one in self.skipped}
            for library, its_facts in zip(self.libraries, facts["libraries"], strict=True):
                worst = library.worst
                its_facts["runs"] = library.runs
                its_facts["reason"] = worst.reason if worst else _no_verdict(library, unread)
                its_facts["remedy"] = worst.remedy if worst else ""
        return facts


def _package(libraries: list[LibraryReport], gpus: tuple[str, ...]) -> PackageReport:
    loads = {library.loads for library in libraries}
    verdicts = [verdict for library in libraries for verdict in library.verdicts]
    return PackageReport(
        name=libraries[0].package or "",
        version=libraries[0].package_version,
        libraries=len(libraries),
        loads=_all_load(loads),
        runs={gpu: _all_run({one.runs for one in verdicts if one.gpu == gpu}) for gpu in gpus},
    )


def _all_load(answers: set[Loads | None]) -> Loads | Literal["partly"]:
    if "no" in answers:
        return "partly" if "yes" in answers else "no"
    return "unknown" if "unknown" in answers else "yes"


def _all_run(answers: set[Runs]) -> Runs | None:
    if "no" in answers and len(answers) > 1:
        return "partly"
    return max(answers, key=BEST_FIRST.index, default=None)


def _no_verdict(library: LibraryReport, unread: dict[str, str]) -> str:
    if library.path in unread:
        return unread[library.path]
    if library.opaque_images:
        return "none of its GPU code can be read as SASS or PTX"
    return "no CUDA kernels were found in it"

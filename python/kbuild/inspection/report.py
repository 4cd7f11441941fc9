"""What `inspect` answers. The fields are those of its JSON."""

from typing import Any

import msgspec

from kbuild.errors import KbuildError, UnsupportedTarget
from kbuild.targets.gpu_code import Container, Image, Stub
from kbuild.targets.verdict import BEST_FIRST, Runs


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

    @property
    def errors(self) -> list[KbuildError]:
        """The failures, then one for each library and GPU whose answer is `partly` or `no`."""
        refusals = [
            UnsupportedTarget(library.path, verdict.gpu, verdict.reason, verdict.remedy)
            for library in self.libraries
            for verdict in library.verdicts
            if verdict.runs in ("partly", "no")
        ]
        return [*self.failures, *refusals]

    def to_dict(self) -> dict[str, Any]:
        facts: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(self, failures=()))
        del facts["failures"]  # they are among the errors
        if self.gpus:
            for library, its_facts in zip(self.libraries, facts["libraries"], strict=True):
                worst = library.worst
                its_facts["runs"] = library.runs
                its_facts["reason"] = worst.reason if worst else _no_verdict(library)
                its_facts["remedy"] = worst.remedy if worst else ""
        return facts


def _no_verdict(library: LibraryReport) -> str:
    if library.opaque_images:
        return "none of its GPU code can be read as SASS or PTX"
    return "no CUDA kernels were found in it"

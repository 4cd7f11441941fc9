"""The CMake project of a build. It has every job, whether or not that has to run."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from kbuild.builder.cache import Cache, Entry
from kbuild.builder.compile.jobs import DEVICE, LINK, RECIPE_LINK, Job
from kbuild.builder.compile.workspace import Workspace
from kbuild.builder.digest import digest_of
from kbuild.builder.process import output_of
from kbuild.builder.toolchain import find_program
from kbuild.locations import ENGINE_SOURCES

_CONFIGURED = ("build.ninja", "CMakeFiles/rules.ninja")
_ANY_FOLDER = b"<work folder>"


class Runner(NamedTuple):
    """How a compile is started."""

    is_clang: bool
    asks_assembler: bool  # for the files that it read, which a launcher's cache would not give


class Project:
    def __init__(
        self, workspace: Workspace, host_compiler: Path, launcher: Path | None, cache: Cache
    ) -> None:
        self.workspace, self.host_compiler, self.launcher = workspace, host_compiler, launcher
        self._cache = cache
        # Ninja starts them in order: the longest first, so that no core is left alone with one.
        self.jobs = sorted(workspace.jobs, key=lambda j: (-j.kernels, j.language != "CUDA"))
        self.targets = {job.id: f"job{index:06}" for index, job in enumerate(self.jobs)}

    def job_of(self, output: str, jobs: Iterable[Job]) -> Job | None:
        """The job that makes a file which Ninja names."""
        for job in jobs:
            if f"/{self.targets[job.id]}.dir/" in output or job.output in output.split():
                return job
        return None

    def configure(self, ninja: Path, runners: Mapping[str, Runner]) -> None:
        """CMake runs only for a project that the cache has not seen: never for an edit."""
        work = self.workspace.work
        sources = {
            "CMakeLists.txt": (ENGINE_SOURCES / "CMakeLists.txt").read_bytes(),
            "jobs.cmake": "".join(f"{call}\n" for call in self._calls(runners)).encode(),
        }
        languages = sorted({_cmake_language(job) for job in self.jobs}, reverse=True)
        settings = {
            "KBUILD_LANGUAGES": ";".join(languages),
            "KBUILD_LAUNCHER": ";".join(_launching(self.launcher)) if self.launcher else "",
            "CMAKE_MAKE_PROGRAM": ninja,
            "CMAKE_CXX_COMPILER": self.host_compiler,
            "CMAKE_CUDA_COMPILER": work.toolkit / "bin/nvcc",
            "CMAKE_CUDA_HOST_COMPILER": self.host_compiler,
        }
        command = [str(find_program("cmake")), "-GNinja", "-S.", "-B."]
        command += (f"-D{name}={value}" for name, value in settings.items())
        # Only the folder's last name differs between builds, and Ninja escapes nothing in it.
        own = os.fsencode(f"/{work.path.name}")
        anywhere = [os.fsencode(word).replace(own, _ANY_FOLDER) for word in command]
        key = digest_of("configured", sources, anywhere, bytes(work.path.parent))
        if not (entry := self._cache.get(key)):
            self.workspace.write(sources)
            output_of(command, work.path, work.environment)
            made = {name: (work.path / name).read_bytes() for name in _CONFIGURED}
            entry = Entry({name: text.replace(own, _ANY_FOLDER) for name, text in made.items()})
            self._cache.put(key, entry)
        self.workspace.write({n: text.replace(_ANY_FOLDER, own) for n, text in entry.files.items()})

    def _calls(self, runners: Mapping[str, Runner]) -> Iterator[str]:
        for job in self.jobs:
            target, flags = self.targets[job.id], " ".join(job.flags)
            if job.language == LINK:
                # One item that starts with a dash, which CMake puts after the objects as it is.
                lists = (";".join(job.objects), flags, " ".join(["-Wl,--trace", *job.libraries]))
                yield f"kbuild_unit({target} {job.output} " + '"{}" "{}" "{}")'.format(*lists)
            elif job.language == DEVICE:
                listing = f"-Xcompiler=-MD,-MF,{job.compiler_list}"
                yield f"kbuild_device_step({target} {flags} {listing})"
            else:
                runner = runners[job.id]
                flags = " ".join([flags, *_listing_flags(job, runner)])
                source = f"{_cmake_language(job)} {job.main}"
                launched = "OFF" if runner.asks_assembler else "ON"
                yield f'kbuild_object({target} {source} "{flags}" {launched})'


def _launching(launcher: Path) -> list[str]:
    """With the user's TMPDIR, since ours is gone after the build and absent on other machines.

    sccache's server keeps the one that it is started with, and sccache-dist sends it along.
    """
    return ["/bin/sh", "-c", 'TMPDIR=$0 exec "$@"', tempfile.gettempdir(), str(launcher)]


def _cmake_language(job: Job) -> str:
    return "CUDA" if job.language == "CUDA" else "CXX"


def _listing_flags(job: Job, runner: Runner) -> list[str]:
    host = ["-Xassembler", f"-I{RECIPE_LINK}"]
    if not runner.is_clang:
        # Or gcc lists some headers by their real paths, which are those of one checkout.
        host.append("-fno-canonical-system-headers")
    if runner.asks_assembler:
        host += ["-fno-integrated-as"] * runner.is_clang
        host += ["-Xassembler", f"--MD={job.assembler_list}"]
    if job.language == "CUDA":
        host = [f"-Xcompiler={','.join(host)}"]
    return [*host, "-MD", "-MF", job.compiler_list]

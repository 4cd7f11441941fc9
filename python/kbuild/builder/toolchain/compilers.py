"""A CUDA toolkit with its host compiler, and the libraries that they can link."""

import os
import re
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path

from kbuild.builder.process import output_of
from kbuild.builder.toolchain.driver_stub import driver_stub
from kbuild.builder.toolchain.host import find_host_compiler
from kbuild.builder.toolchain.wheels import installed_wheels
from kbuild.errors import ToolchainError

_MACHINE = os.uname().machine
_TARGET_FOLDERS = (f"targets/{_MACHINE}-linux", *["targets/sbsa-linux"] * (_MACHINE == "aarch64"))
_LIBRARY_FOLDERS = ("lib64", "lib", f"lib/{_MACHINE}-linux-gnu")
# Once libraries of their own, now part of libc (glibc 2.34) or of libstdc++ (g++ 9).
_ABSORBED = ("pthread", "dl", "rt", "util", "anl", "stdc++fs")


class Toolchain:
    """A CUDA toolkit and the host compiler: the installed wheels, unless a folder is named."""

    def __init__(self, toolkit: Path | None = None) -> None:
        if not (toolkit := toolkit or ((wheels := installed_wheels()) and wheels.root)):
            raise ToolchainError("kbuild's `build` extra is not installed")
        self.root = toolkit.resolve()
        nvcc = self.root / "bin" / "nvcc"
        if not os.access(nvcc, os.X_OK):
            raise ToolchainError(f"there is no {nvcc}; a toolkit is the folder that holds bin/nvcc")
        found = re.search(r"\bV((\d+)\.(\d+)\.\d+)", output_of([nvcc, "--version"]))
        if not found:
            raise ToolchainError(f"{nvcc} does not give its version as nvcc does")
        self.version, self.release = found[1], (int(found[2]), int(found[3]))
        # conda-forge keeps headers and libraries under targets/ alone.
        targets = (self.root / folder for folder in _TARGET_FOLDERS)
        self.target = next(filter(Path.is_dir, targets), self.root)
        self._check_runtime_headers(nvcc)

    @cached_property
    def host_compiler(self) -> Path:
        return find_host_compiler().path

    @cached_property
    def versions(self) -> dict[str, str]:
        host = output_of([self.host_compiler, "-dumpfullversion", "-dumpversion"]).strip()
        return {"nvcc": self.version, "host_compiler": host}

    def library(self, name: str, first: Sequence[Path] = ()) -> Path | None:
        """From these folders, the toolkit or the host. None if it needs no linking."""
        for folder in first:
            if found := _library_in(folder, name):
                return found
        if name == "cuda":
            return driver_stub(self.target / "include", self.host_compiler)
        own = () if name in _ABSORBED else _LIBRARY_FOLDERS
        for each in (*own, *(f"{folder}/stubs" for folder in own)):
            if found := _library_in(self.target / each, name):
                return found
        if (
            name != "cudart"
            and (system := Path(self._ask(f"-print-file-name=lib{name}.so"))).is_absolute()
        ):
            return system
        if name in _ABSORBED:
            return None
        raise ToolchainError(
            f"there is no lib{name}.so in {self.target} or among the host compiler's libraries; "
            "install it there, or name its folder in library_dirs. One of NVIDIA's comes with a "
            "--toolkit, from a pin of its wheel, or beside the `build` extra: "
            "`pip install 'nvidia-cublas==13.0.*'`"
        )

    def _ask(self, question: str) -> str:
        return output_of([self.host_compiler, question]).strip()

    def _check_runtime_headers(self, nvcc: Path) -> None:
        header = self.target / "include" / "cuda_runtime_api.h"
        text = header.read_bytes() if header.is_file() else b""
        if not (found := re.search(rb"#define\s+CUDART_VERSION\s+(\d+)", text)):
            raise ToolchainError(f"{header} is missing; install the toolkit's runtime headers")
        major, minor = divmod(int(found[1]) // 10, 100)
        if (major, minor) != self.release:
            raise ToolchainError(
                f"{nvcc} is {self.version}, but {header} is from CUDA {major}.{minor}; "
                "take both from one release, or let kbuild fetch a compiler with --cuda"
            )


class HostToolchain(Toolchain):
    """The host compiler alone, so that units for the CPU download no toolkit."""

    def __init__(self) -> None:
        self.root = self.target = Path(os.devnull)
        self.version, self.release = "none", (0, 0)


def _library_in(folder: Path, name: str) -> Path | None:
    """Shared before static. NVIDIA's wheels have no unversioned names."""
    return next(chain(sorted(folder.glob(f"lib{name}.so*")), folder.glob(f"lib{name}.a")), None)

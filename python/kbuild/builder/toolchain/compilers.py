"""Finds the compilers, and knows them by their bytes rather than by their place."""

import os
import re
import shutil
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from importlib import metadata
from pathlib import Path

from kbuild.builder.digest import digest_of, file_digest
from kbuild.builder.process import output_of
from kbuild.errors import ToolchainError
from kbuild.locations import ENGINE_SOURCES

_INSTALL = "install kbuild with its `build` extra"
_DEVICE_TOOLS = ("bin/nvcc", "bin/cudafe++", "bin/ptxas", "bin/fatbinary", "nvvm/bin/cicc")
_DEVICE_DATA = ("bin/nvcc.profile", "nvvm/libdevice/libdevice.10.bc")
_HOST_PROGRAMS = ("cc1", "cc1plus", "as", "ld")
_HOST_LIBRARIES = ("libstdc++.so", "libc.so.6", "libgcc.a")


class Toolchain:
    """A CUDA toolkit and the host compiler: the index's toolkit, unless a folder is named."""

    def __init__(self, toolkit: Path | None = None) -> None:
        self.root = (toolkit or _toolkit_of_the_index()).resolve()
        self._digests: dict[Path, str] = {}
        nvcc = self.root / "bin" / "nvcc"
        if not os.access(nvcc, os.X_OK):
            raise ToolchainError(f"there is no {nvcc}; a toolkit is the folder that holds bin/nvcc")
        found = re.search(r"\bV((\d+)\.(\d+)\.\d+)", output_of([nvcc, "--version"]))
        if not found:
            raise ToolchainError(f"{nvcc} does not give its version as nvcc does")
        self.version, self.release = found[1], (int(found[2]), int(found[3]))
        # conda-forge keeps headers and libraries under targets/ alone.
        self.target = next(self.root.glob(f"targets/{os.uname().machine}-linux"), self.root)
        self._check_runtime_headers(nvcc)

    @cached_property
    def host_compiler(self) -> Path:
        name = os.environ.get("CXX") or "g++"
        return find_program(name, "install g++, or set CXX to the path of a C++ compiler")

    @cached_property
    def versions(self) -> dict[str, str]:
        host = output_of([self.host_compiler, "-dumpfullversion", "-dumpversion"]).strip()
        return {"nvcc": self.version, "host_compiler": host}

    @cached_property
    def identity(self) -> str:
        """The digest of every program and library that shapes the output."""
        files = [self.root / name for name in (*_DEVICE_TOOLS, *_DEVICE_DATA)]
        files += [self.host_compiler, ENGINE_SOURCES / "CMakeLists.txt"]
        for program in _HOST_PROGRAMS:
            files.append(Path(shutil.which(self._ask(f"-print-prog-name={program}")) or ""))
        files += [Path(self._ask(f"-print-file-name={name}")) for name in _HOST_LIBRARIES]
        with ThreadPoolExecutor() as pool:
            return digest_of(self.versions, list(pool.map(self.digest, files)))

    def digest(self, file: Path) -> str:
        """The sha256 of a file outside the recipe, read once a build; empty if there is none."""
        if file not in self._digests:
            self._digests[file] = file_digest(file) if file.is_file() else ""
        return self._digests[file]

    def library(self, name: str) -> Path | None:
        """A shared library to link: the toolkit's, else the host compiler's."""
        # The index's wheels have no unversioned names, so libraries are linked by path.
        for folder in ("lib64", "lib", "lib64/stubs", "lib/stubs"):
            if found := sorted((self.target / folder).glob(f"lib{name}.so*")):
                return found[0]
        if (
            name != "cudart"
            and (system := Path(self._ask(f"-print-file-name=lib{name}.so"))).is_absolute()
        ):
            return system
        raise ToolchainError(
            f"there is no lib{name}.so in {self.target} or among the host compiler's libraries; "
            "install it there, as `pip install 'nvidia-cublas==13.0.*'` does for cuBLAS"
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
                f"take both from one release, or {_INSTALL}, which pins them"
            )


def find_program(name: str, way_out: str = _INSTALL) -> Path:
    """This environment's own programs come first, whether or not it is activated."""
    folders = [sysconfig.get_path("scripts"), *os.get_exec_path()]
    if not (found := shutil.which(name, path=os.pathsep.join(folders))):
        raise ToolchainError(f"there is no program {name}; {way_out}")
    return Path(found).absolute()


def _toolkit_of_the_index() -> Path:
    try:
        nvcc = metadata.distribution("nvidia-cuda-nvcc")
        parts = {name: metadata.version(name) for name in ("nvidia-cuda-crt", "nvidia-nvvm")}
    except metadata.PackageNotFoundError as error:
        raise ToolchainError(
            f"the CUDA compiler is not installed ({error.name}); {_INSTALL}, "
            "or name a toolkit with --toolkit"
        ) from error
    for name, version in parts.items():
        if version != nvcc.version:
            raise ToolchainError(
                f"nvidia-cuda-nvcc is {nvcc.version}, but {name} is {version}; "
                f"{_INSTALL}, which pins them"
            )
    return Path(str(nvcc.locate_file(f"nvidia/cu{nvcc.version.partition('.')[0]}")))

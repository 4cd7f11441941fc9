"""The machine's own programs: the host compiler above all."""

import os
import re
import shutil
import sysconfig
from pathlib import Path
from typing import NamedTuple

from kbuild.builder.process import output_of
from kbuild.errors import ToolchainError
from kbuild.targets.table import Version

# These give the compiler's own output, so a build is the same without them.
_LAUNCHERS = ("ccache", "sccache", "buildcache", "distcc", "icecc")


class HostCompiler(NamedTuple):
    path: Path
    launchers: tuple[str, ...] = ()  # named before it in CXX


def find_program(name: str, way_out: str = "install it, or install kbuild again") -> Path:
    if not (found := _which(name)):
        raise ToolchainError(f"there is no program {name}; {way_out}")
    return found


def find_host_compiler() -> HostCompiler:
    command = os.environ.get("CXX", "").strip() or "g++"
    *before, name = [command] if _which(command) else command.split()
    if any(Path(word).name not in _LAUNCHERS for word in before) or name.startswith("-"):
        raise ToolchainError(
            f"CXX must name one program, and there is none called {command!r}; a launcher goes "
            "into --launcher (KBUILD_LAUNCHER), and options into the recipe's `flags`"
        )
    path = find_program(name, "install g++, or set CXX to the path of a C++ compiler")
    # /bin/g++ is /usr/bin/g++. The name itself stays, since a driver acts by it.
    return HostCompiler(path.parent.resolve() / path.name, tuple(before))


def glibc_of(compiler: Path) -> Version | None:
    """That of the compiler's headers, which under a sysroot is not the machine's."""
    macros = output_of([compiler, "-x", "c++", "-E", "-dM", "-include", "limits.h", os.devnull])
    numbers = dict(re.findall(r"^#define (__GLIBC\w*__) (\d+)$", macros, re.MULTILINE))
    if "__GLIBC__" not in numbers:
        return None
    return int(numbers["__GLIBC__"]), int(numbers["__GLIBC_MINOR__"])


def _which(name: str) -> Path | None:
    """This environment's own programs come first, whether or not it is activated."""
    folders = [sysconfig.get_path("scripts"), *os.get_exec_path()]
    found = shutil.which(name, path=os.pathsep.join(folders))
    return Path(found).absolute() if found else None

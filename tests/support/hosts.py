"""Stand-ins for other machines' host compilers, made of this machine's g++."""

import shutil
import sys

from tests.support.programs import run

_CALL = """
import ctypes, sys
from cuda.pathfinder import load_nvidia_dynamic_lib
load_nvidia_dynamic_lib("cudart")
print(ctypes.CDLL(sys.argv[1]).answer())
"""


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def compiler_with(folder, options):
    return script(folder / "other-g++", f'exec {shutil.which("g++")} {options} "$@"')


def with_glibc(folder, minor):
    """A compiler whose glibc gives this version, and declares rsqrt as 2.42 does."""
    (headers := folder / "glibc").mkdir()
    (headers / "features.h").write_text(
        f"#include_next <features.h>\n#undef __GLIBC_MINOR__\n#define __GLIBC_MINOR__ {minor}\n"
    )
    (headers / "bits").mkdir()
    (headers / "bits/mathcalls.h").write_text(
        "#include_next <bits/mathcalls.h>\n__MATHCALL (rsqrt,, (_Mdouble_ __x));\n"
    )
    return compiler_with(folder, f"-isystem {headers}")


def add_kernel(project):
    project.write({"kernel.cu": "__global__ void fill(int* p) { *p = 1; }\n"})
    return project.replace('["answer.c"]', '["answer.c", "kernel.cu"]')


def call_in_a_process(project, **settings):
    """The unit's answer, where the real CUDA runtime may be loaded."""
    return int(run(sys.executable, "-c", _CALL, project.out / "libanswer.so", **settings).stdout)

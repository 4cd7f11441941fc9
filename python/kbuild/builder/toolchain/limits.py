"""The host compilers and the glibc that a toolkit can be used with. Its own headers say which."""

import os
import re
from pathlib import Path

from kbuild.builder.process import output_of
from kbuild.errors import BuildFailed
from kbuild.targets.table import Version

# glibc gained these functions of C23 as `noexcept`. A toolkit that declares one without clashes.
_NEW_IN_GLIBC = {(2, 41): "cospi", (2, 42): "rsqrt"}


def glibc_clash(include: Path, glibc: Version | None) -> str | None:
    """The function that this toolkit and this glibc declare differently, if any."""
    header = include / "crt/math_functions.h"
    for since, name in _NEW_IN_GLIBC.items():
        if glibc and glibc >= since and header.is_file():
            bare = rf"^extern .*\b{name}\(double \w+\);"
            if re.search(bare.encode(), header.read_bytes(), re.MULTILINE):
                return name
    return None


def compiler_objection(include: Path, compiler: Path) -> str | None:
    """What the toolkit says against this host compiler, in words that name the newest allowed."""
    header = include / "crt/host_config.h"
    try:
        output_of([compiler, "-x", "c++", "-E", "-D__CUDACC__", "-include", header, os.devnull])
    except BuildFailed as failure:
        found = re.search(r"error:? -- (.+?)[ .!]*(?:The nvcc flag.*)?$", failure.output, re.M)
        return found[1] if found else None
    return None

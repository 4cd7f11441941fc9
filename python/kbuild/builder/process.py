"""The one place that starts other programs: argument lists only, in a plain environment."""

import os
import shlex
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from kbuild.errors import BuildFailed
from kbuild.trust.secrets import without_secrets

# Compilers and CMake take inputs from these, which no digest would record.
_HIDDEN_INPUTS = (
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_RUN_PATH"),
    *("CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CUDAFLAGS", "CUDAARCHS", "CUDAHOSTCXX"),
    *("NVCC_", "CMAKE_", "NINJA_", "MAKEFLAGS", "CLICOLOR_FORCE"),
    *("DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES"),
    *("INCLUDES", "SYSTEM_INCLUDES", "LIBRARIES", "PTXAS_FLAGS", "CUDAFE_FLAGS"),
)
_WITHHELD = (*_HIDDEN_INPUTS, "KBUILD_")

# cicc and ptxas allocate heavily. A heap that grows in large steps halves their page faults.
ALLOCATOR_TUNING = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=0x4000000"
    ":glibc.malloc.trim_threshold=0x40000000:glibc.malloc.mmap_threshold=0x2000000"
    ":glibc.malloc.tcache_count=2048"
}

# Runs a command beside a watcher, which ends both when its input closes. The kernel closes it
# however this process ends, and in their own session a signal to our group takes neither first.
_TIED_TO_STDIN = """
exec 3<&0 </dev/null
(read -r _ <&3; kill -TERM 0) >/dev/null 2>&1 &
exec "$@" 3<&-
"""

# In these modes a launcher does not preprocess, and so misses a header that has appeared.
_NO_GUESSING = {"SCCACHE_DIRECT": "false", "CCACHE_NODIRECT": "1", "CCACHE_NODEPEND": "1"}


def output_of(
    command: Sequence[str | Path], folder: Path | None = None, settings: Mapping[str, str] = {}
) -> str:
    finished = subprocess.run(
        command,
        cwd=folder,
        env=_environment() | dict(settings),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        check=False,
    )
    if finished.returncode:
        reason = f"{Path(command[0]).name} ended with status {finished.returncode}"
        raise BuildFailed(reason, shlex.join(map(str, command)), finished.stdout)
    return finished.stdout


@contextmanager
def running(
    command: Sequence[str | Path], folder: Path, settings: Mapping[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a command whose output is a pipe. It ends with the block, or with this process."""
    with subprocess.Popen(
        ["/bin/sh", "-c", _TIED_TO_STDIN, "sh", *command],
        cwd=folder,
        env=_environment() | dict(settings),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as child:
        assert child.stdin
        try:
            yield child
        finally:
            child.stdin.close()
            child.wait()


def _environment() -> dict[str, str]:
    harmless = without_secrets(os.environ)  # a launcher may log or send on its environment
    kept = {name: value for name, value in harmless.items() if not name.startswith(_WITHHELD)}
    # SOURCE_DATE_EPOCH fixes __DATE__ and __TIME__.
    fixed = {"LC_ALL": "C", "TZ": "UTC", "SOURCE_DATE_EPOCH": "0"}
    return ALLOCATOR_TUNING | kept | fixed | _NO_GUESSING

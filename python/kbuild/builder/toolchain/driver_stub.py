"""A libcuda.so.1 to link against, with the driver's names and no code. It is never shipped.

The compiler's wheels have none, and the machine's own driver must not decide what links.
"""

import hashlib
import re
import tempfile
from pathlib import Path

from kbuild.builder.process import output_of
from kbuild.errors import ToolchainError
from kbuild.files.atomic import replacing_file
from kbuild.locations import cache_folder

_SONAME = "libcuda.so.1"
_HEADERS = ("cuda.h", "cudaGL.h", "cudaEGL.h", "cudaVDPAU.h", "cudaProfilerTypedefs.h")

_DECLARED = re.compile(r"CUDAAPI\s+(?:\*PFN_(?=cuProfiler))?(cu\w+?)(?:_v\d{4,}\))?\s*\(")
# Such as `#define cuMemcpyHtoD __CUDA_API_PTDS(cuMemcpyHtoD_v2)`.
_RENAMED = re.compile(r"#\s*define\s+cu\w+[ \t]+(?:__CUDA_API(_PTDS|_PTSZ)\()?(cu\w+)\)?[ \t]*\n")


def driver_functions(include: Path) -> list[str]:
    """In all their versions, and for both kinds of default stream."""
    headers = [include / name for name in _HEADERS if (include / name).is_file()]
    text = "\n".join(header.read_text(encoding="latin-1") for header in headers)
    names = set(_DECLARED.findall(text))
    for per_thread, name in _RENAMED.findall(text):
        names |= {name, name + per_thread.lower()}
    return sorted(names)


def driver_stub(include: Path, compiler: Path) -> Path:
    """Made anew each time, which takes milliseconds, and kept under the digest of its bytes."""
    if not (include / "cuda.h").is_file():
        raise ToolchainError(f"there is no cuda.h in {include}; install the driver API's headers")
    lines = (
        f".globl {name}\n.type {name}, %function\n{name}: nop\n"
        for name in driver_functions(include)
    )
    with tempfile.TemporaryDirectory(prefix="kbuild-") as name:
        Path(name, "stub.s").write_text("".join(lines))
        options = f"-Wl,-soname,{_SONAME},--strip-all,--build-id=none,-z,noexecstack"
        output_of([compiler, "-shared", "-nostdlib", options, "stub.s", "-o", _SONAME], Path(name))
        image = Path(name, _SONAME).read_bytes()
    path = cache_folder() / "stubs" / hashlib.sha256(image).hexdigest()[:16] / _SONAME
    if not (path.is_file() and path.read_bytes() == image):
        with replacing_file(path) as file:
            file.write(image)
    return path

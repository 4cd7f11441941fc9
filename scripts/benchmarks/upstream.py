"""The baseline: upstream's own generated Marlin files, compiled with the engine's flags."""

import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import ROOT, Context, cost_of, vendored_sources
from kbuild.builder.compile.flags import cuda_flags
from kbuild.builder.process import ALLOCATOR_TUNING
from kbuild.builder.toolchain import Toolchain
from kbuild.targets.arch_list import parse_arch_list

_FOLDERS = ("quantization/marlin", "moe/marlin_moe_wna16")


@dataclass(frozen=True)
class Compiled:
    kernels: int
    cpu: float


class Upstream:
    """vLLM's sources, unpacked, with the files that its generators write for sm_80."""

    def __init__(self, context: Context) -> None:
        folder = context.scratch / "upstream"
        with tarfile.open(vendored_sources(context)["vllm"]) as tar:
            tar.extractall(folder, [each for each in tar if "/csrc/" in each.name], filter="data")
        (csrc,) = folder.glob("*/csrc")
        self.top = csrc / "libtorch_stable"
        for each in _FOLDERS:
            generator = self.top / each / "generate_kernels.py"
            subprocess.run([sys.executable, generator, "8.0"], check=True)

        tools = Toolchain()
        includes = (
            f"-I{each}" for each in (csrc, ROOT / "csrc/llm/compat", ROOT / "csrc/llm/units")
        )
        own = ["--expt-relaxed-constexpr", *includes]
        flags = cuda_flags(parse_arch_list("8.0+PTX"), tools.release, "/dev/null", own)
        self._command = [tools.root / "bin/nvcc", *flags]

    @property
    def files(self) -> list[Path]:
        """The largest first."""
        files = (file for each in _FOLDERS for file in (self.top / each).glob("sm80_kernel_*.cu"))
        return sorted(files, key=lambda file: -file.stat().st_size)

    def compile(self, file: Path) -> Compiled:
        cost = cost_of([*self._command, "-c", file, "-o", f"{file}.o"], ALLOCATOR_TUNING)
        return Compiled(file.read_text().count("template __global__"), cost.cpu)

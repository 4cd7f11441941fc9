"""What the virtual GPU imitates, and how it runs."""

import os
from typing import Literal, NamedTuple, Self

import msgspec

from kbuild.errors import InvalidTarget
from kbuild.targets.gpus import parse_gpu

DEFAULT_GPU = "A100"
DEFAULT_LIMIT = 1_000_000_000

_KIB, _GIB = 1 << 10, 1 << 30


class _Multiprocessor(NamedTuple):
    threads: int
    blocks: int
    shared_kib: int


# By compute capability: a multiprocessor's limits, from the CUDA Programming Guide; then how many
# of them, and how many GiB, its best-known GPU has.
_GPUS = {
    75: (_Multiprocessor(1024, 16, 64), 40, 16),
    80: (_Multiprocessor(2048, 32, 164), 108, 80),
    86: (_Multiprocessor(1536, 16, 100), 72, 24),
    87: (_Multiprocessor(1536, 16, 164), 16, 32),
    89: (_Multiprocessor(1536, 24, 100), 128, 24),
    90: (_Multiprocessor(2048, 32, 228), 132, 80),
    100: (_Multiprocessor(2048, 32, 228), 148, 180),
    103: (_Multiprocessor(2048, 32, 228), 148, 268),
    120: (_Multiprocessor(1536, 24, 100), 170, 32),
    121: (_Multiprocessor(1536, 24, 100), 48, 120),
}


class VirtualGpu(msgspec.Struct, frozen=True):
    name: str
    capability: int  # 80 for 8.0; 0 is a machine without a GPU
    multiprocessors: int
    threads_per_multiprocessor: int
    blocks_per_multiprocessor: int
    shared_per_multiprocessor: int
    memory: int

    @classmethod
    def named(cls, text: str) -> Self:
        """`text` is whatever `--gpu` takes."""
        gpu = parse_gpu(text)
        if gpu.arch.number not in _GPUS:
            known = ", ".join(f"{number / 10:.1f}" for number in _GPUS)
            raise InvalidTarget(text, f"the virtual GPU imitates the compute capabilities {known}")
        (threads, blocks, shared), count, memory = _GPUS[gpu.arch.number]
        name = gpu.name or str(gpu.arch)
        return cls(name, gpu.arch.number, count, threads, blocks, shared * _KIB, memory * _GIB)


class RunSettings(msgspec.Struct, frozen=True):
    gpu: VirtualGpu = VirtualGpu.named(DEFAULT_GPU)
    seed: int = 0  # 0 runs blocks, warps and lanes in ascending order
    checks: bool = True  # without them, neither races nor uninitialised data are looked for
    limit: int = DEFAULT_LIMIT  # warp instructions in which some block must end
    cores: int | None = None  # all that the process may use
    execute: bool = True  # otherwise a launch is only validated
    # The widest to use; "none" computes lane by lane. It cannot change within a process.
    vectors: Literal["", "avx512", "avx2", "baseline", "none"] = ""
    watched: str = ""  # a folder of libraries, whose launches the report tells from all others

    def for_engine(self) -> dict[str, object]:
        values = msgspec.structs.asdict(self)
        return msgspec.structs.asdict(values.pop("gpu")) | {
            **values,
            "checks": int(self.checks),
            "execute": int(self.execute),
            "cores": self.cores or len(os.sched_getaffinity(0)),
        }


def as_lines(values: dict[str, object]) -> str:
    """As csrc/gpu/base/settings.cpp reads them."""
    return "".join(f"{key}={value}\n" for key, value in values.items())

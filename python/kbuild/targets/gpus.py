"""GPUs and drivers, as people name them."""

import re
from functools import cache

import msgspec

from kbuild.errors import InvalidTarget
from kbuild.targets.arch import Arch
from kbuild.targets.releases import cuda_of_branch, dotted
from kbuild.targets.table import ARM_ONLY_GPUS, CAPABILITIES, COMMON_GPUS, RELEASES, Version

_CAPABILITY = r"(?:sm_?|compute_)?([1-9][0-9]?)\.?([0-9])[af]?"
_DRIVER = r"(?:cuda ?|r|v)?([0-9]{1,4})(?:\.([0-9]{1,4}))?(?:\.[0-9]{1,4})?"
_LONGEST_NAME = 4  # in words
_FIRST_BRANCH = 100  # smaller numbers are CUDA versions


class Gpu(msgspec.Struct, frozen=True):
    arch: Arch
    name: str = ""
    index: int | None = None  # its place among a machine's GPUs

    @property
    def machine(self) -> str | None:
        """The processor that it always comes with, if there is one."""
        known = CAPABILITIES.get(self.arch.number)
        return "aarch64" if (known and known.tegra) or self.name in ARM_ONLY_GPUS else None

    def __str__(self) -> str:
        label = f"{self.name} ({self.arch})" if self.name else str(self.arch)
        return label if self.index is None else f"GPU {self.index}, {label}"


class Driver(msgspec.Struct, frozen=True):
    cuda: Version  # the newest CUDA version that it supports
    number: str = ""

    def __str__(self) -> str:
        cuda = f"CUDA {dotted(self.cuda)}"
        return f"driver {self.number} ({cuda})" if self.number else f"a driver for {cuda}"


def parse_gpu(text: str) -> Gpu:
    """Read `9.0`, `sm_90`, `H100`, or a whole name such as `NVIDIA A100-SXM4-80GB`."""
    spelling = text.strip().lower()
    if match := re.fullmatch(_CAPABILITY, spelling):
        return Gpu(_capability(text, int(match[1] + match[2])))
    if re.search(r"[,;]", spelling):
        raise InvalidTarget(text, "this names several GPUs; repeat --gpu for each")

    known = _gpus_by_name()
    words = _words(re.sub(r"(?<=[0-9])(ti|super|d)\b|(?<=rtx)(?=a[0-9])", " ", spelling))
    phrases = (
        "".join(words[start : start + length])
        for length in range(_LONGEST_NAME, 0, -1)
        for start in range(len(words))
    )
    found = [known[phrase] for phrase in phrases if phrase in known]
    if len({gpu.arch for gpu in found}) > 1:
        raise InvalidTarget(text, "this names several GPUs; repeat --gpu for each")
    if not found:
        raise InvalidTarget(
            text,
            "not a GPU that kbuild knows; give a name such as H100, or the compute capability, "
            "such as 9.0, which `nvidia-smi --query-gpu=compute_cap --format=csv` prints",
        )
    return found[0]


def parse_driver(text: str) -> Driver:
    """Read the driver's CUDA version (`12.8`) or its own number (`570.133.20`)."""
    if match := re.fullmatch(_DRIVER, text.strip().lower()):
        major = int(match[1])
        if cuda := cuda_of_branch(major):
            return Driver(cuda, match.string[match.start(1) :])
        if match[2] and RELEASES[0].cuda[0] <= major < _FIRST_BRANCH and len(match[2]) == 1:
            return Driver((major, int(match[2])))
    raise InvalidTarget(
        text,
        f"not a driver for CUDA {dotted(RELEASES[0].cuda)} or later; give its CUDA version, such "
        "as 12.8, or its own number, such as 570.133.20 (`nvidia-smi` prints both)",
    )


def common_gpus() -> list[Gpu]:
    return [parse_gpu(name) for name in COMMON_GPUS]


@cache
def _gpus_by_name() -> dict[str, Gpu]:
    return {
        "".join(_words(name)): Gpu(Arch(number), name)
        for number, capability in CAPABILITIES.items()
        for name in capability.gpus.split(", ")
        if name
    }


def _capability(text: str, number: int) -> Arch:
    # A later generation than the table's can still be judged: only PTX reaches it.
    if number in CAPABILITIES or number // 10 > max(CAPABILITIES) // 10:
        return Arch(number)
    known = ", ".join(Arch(known).dotted for known in CAPABILITIES)
    raise InvalidTarget(text, f"no GPU has this compute capability; the known ones are {known}")


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())

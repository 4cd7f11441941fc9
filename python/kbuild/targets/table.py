"""The facts about GPUs, toolkits, drivers and PTX. A new GPU or CUDA release is a row here.

Sources:

- Capabilities, suffixes and families: the CUDA Programming Guide, "Compute Capabilities"; and
  what ptxas 12.9 and 13.0 accept, which the tests compare with this table.
- Driver branches: the CUDA Toolkit release notes, "CUDA Toolkit and Corresponding Driver
  Versions". The branches of 12.7 (a driver with no toolkit), 13.3 and 13.4 are second-hand.
- PTX ISA versions: the PTX ISA's release history, as `cuda.bindings.utils` records it. 9.4 and
  the first release for 10.7 are read from NVIDIA's own libraries; 9.5 is second-hand.
- Generation names: `torch.utils.cpp_extension` 2.13.
- zstd: the nvcc manual, `--compress-mode`.
"""

from typing import NamedTuple

Version = tuple[int, int]


class Release(NamedTuple):
    cuda: Version
    ptx: Version  # the newest PTX ISA that its driver compiles
    branch: int | None  # the first Linux driver branch for it


class Capability(NamedTuple):
    first_cuda: Version
    last_cuda: Version | None = None
    suffixes: str = ""
    family: int | None = None  # `f` code runs on the later members of its family
    tegra: bool = False  # shares no SASS with any other capability
    alias: int | None = None  # the same GPU's number in other toolkits
    gpus: str = ""


RELEASES = (
    Release((10, 0), (6, 3), 410),
    Release((10, 1), (6, 4), 418),
    Release((10, 2), (6, 5), 440),
    Release((11, 0), (7, 0), 450),
    Release((11, 1), (7, 1), 455),
    Release((11, 2), (7, 2), 460),
    Release((11, 3), (7, 3), 465),
    Release((11, 4), (7, 4), 470),
    Release((11, 5), (7, 5), 495),
    Release((11, 6), (7, 6), 510),
    Release((11, 7), (7, 7), 515),
    Release((11, 8), (7, 8), 520),
    Release((12, 0), (8, 0), 525),
    Release((12, 1), (8, 1), 530),
    Release((12, 2), (8, 2), 535),
    Release((12, 3), (8, 3), 545),
    Release((12, 4), (8, 4), 550),
    Release((12, 5), (8, 5), 555),
    Release((12, 6), (8, 5), 560),
    Release((12, 7), (8, 6), 565),
    Release((12, 8), (8, 7), 570),
    Release((12, 9), (8, 8), 575),
    Release((13, 0), (9, 0), 580),
    Release((13, 1), (9, 1), 590),
    Release((13, 2), (9, 2), 595),
    Release((13, 3), (9, 3), 610),
    Release((13, 4), (9, 4), 615),
    Release((13, 5), (9, 5), None),
)

ZSTD_CUDA = (12, 4)  # the first driver that unpacks zstd images
FAMILY_CUDA = (12, 9)  # the first toolkit with the `f` suffix
SPECIFIC_CUDA = (12, 0)  # the first toolkit with the `a` suffix

_OLDEST = RELEASES[0].cuda
CAPABILITIES = {
    35: Capability(_OLDEST, (11, 8), gpus="K20, K40"),
    37: Capability(_OLDEST, (11, 8), gpus="K80"),
    50: Capability(_OLDEST, (12, 9), gpus="M10"),
    52: Capability(_OLDEST, (12, 9), gpus="M40, M60, GTX 970, GTX 980"),
    53: Capability(_OLDEST, (12, 9), tegra=True, gpus="Jetson Nano, TX1"),
    60: Capability(_OLDEST, (12, 9), gpus="P100"),
    61: Capability(_OLDEST, (12, 9), gpus="P4, P40, GTX 1060, GTX 1070, GTX 1080"),
    62: Capability(_OLDEST, (12, 9), tegra=True, gpus="TX2"),
    70: Capability(_OLDEST, (12, 9), gpus="V100, V100S, Titan V"),
    72: Capability(_OLDEST, (12, 9), tegra=True, gpus="Xavier"),
    75: Capability(
        _OLDEST,
        gpus="T4, T4G, GTX 1650, GTX 1660, RTX 2060, RTX 2070, RTX 2080, Titan RTX, "
        "Quadro RTX 4000, Quadro RTX 5000, Quadro RTX 6000, Quadro RTX 8000",
    ),
    80: Capability((11, 0), gpus="A100, A30, A800"),
    86: Capability(
        (11, 1),
        gpus="A10, A10G, A2, A16, A40, A2000, A4000, A4500, A5000, A6000, "
        "RTX 3050, RTX 3060, RTX 3070, RTX 3080, RTX 3090",
    ),
    87: Capability((11, 4), tegra=True, gpus="Orin"),
    88: Capability((13, 0)),
    89: Capability(
        (11, 8),
        gpus="L4, L20, L40, L40S, RTX 4050, RTX 4060, RTX 4070, RTX 4080, RTX 4090, "
        "RTX 2000 Ada, RTX 4000 Ada, RTX 4000 SFF Ada, RTX 5000 Ada, RTX 6000 Ada",
    ),
    90: Capability((11, 8), suffixes="a", gpus="H100, H200, H20, H800, GH200"),
    100: Capability((12, 8), suffixes="af", family=100, gpus="B200, B100, GB200"),
    101: Capability((12, 8), (12, 9), suffixes="af", family=101, tegra=True, alias=110),
    103: Capability((12, 9), suffixes="af", family=100, gpus="B300, GB300"),
    107: Capability((13, 4), suffixes="af", family=100),
    110: Capability((13, 0), suffixes="af", family=110, tegra=True, alias=101, gpus="Thor"),
    120: Capability(
        (12, 8),
        suffixes="af",
        family=120,
        gpus="RTX 5050, RTX 5060, RTX 5070, RTX 5080, RTX 5090, "
        "RTX PRO 4000, RTX PRO 4500, RTX PRO 5000, RTX PRO 6000",
    ),
    121: Capability((12, 9), suffixes="af", family=120, gpus="GB10, DGX Spark"),
}

CUDA_MACHINES = ("x86_64", "aarch64", "ppc64le")
# These share a package with an Arm processor, as every Tegra does.
ARM_ONLY_GPUS = ("GH200", "GB200", "GB300", "GB10", "DGX Spark")

GENERATIONS = {
    "Kepler": "3.5+PTX",
    "Kepler+Tesla": "3.7",
    "Maxwell": "5.0 5.2+PTX",
    "Maxwell+Tegra": "5.3",
    "Pascal": "6.0 6.1+PTX",
    "Volta": "7.0+PTX",
    "Volta+Tegra": "7.2",
    "Turing": "7.5+PTX",
    "Ampere": "8.0 8.6+PTX",
    "Ampere+Tegra": "8.7",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0 10.3 12.0 12.1+PTX",
    "Blackwell+Tegra": "11.0",
}

# The rows of `kbuild inspect`'s matrix.
COMMON_GPUS = ("V100", "T4", "A100", "A10", "L4", "H100", "B200", "B300", "RTX 5090", "GB10")

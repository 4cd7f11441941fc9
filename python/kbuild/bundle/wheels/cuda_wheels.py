"""Which of NVIDIA's wheels holds a CUDA library, and in which folder."""

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from kbuild.bundle.manifest import Manifest

# They come with the driver, which no wheel may bring.
_DRIVERS = re.compile(r"lib(cuda|cudadebugger|nvcuvid|nvoptix|nvidia-[\w-]+)\.so[.\d]*")


class CudaWheel(Struct, frozen=True):
    project: str
    versions: str  # all that have the SONAME, so that they fit beside those that torch pins
    folder: str  # under site-packages

    @property
    def requirement(self) -> str:
        return self.project + self.versions


_Wheels = dict[tuple[int, str], CudaWheel]  # by CUDA's major version, and the SONAME's


def _in_the_toolkit(
    name: str, majors: tuple[int, int] = (12, 13), *, soname: str | None = None
) -> _Wheels:
    """`majors` are the project's in CUDA 12 and 13, and as a rule the SONAME's too."""
    places = (
        (12, f"nvidia-{name}-cu12", f"nvidia/{name.replace('-', '_')}/lib"),
        (13, f"nvidia-{name}", "nvidia/cu13/lib"),
    )
    return {
        (cuda, str(major) if soname is None else soname): CudaWheel(project, _all_of(major), folder)
        for (cuda, project, folder), major in zip(places, majors, strict=True)
    }


def _beside_the_toolkit(project: str, major: int, folder: str) -> _Wheels:
    return {
        (cuda, str(major)): CudaWheel(f"{project}-cu{cuda}", _all_of(major), folder)
        for cuda in (12, 13)
    }


def _all_of(major: int) -> str:
    return f">={major},<{major + 1}"


# By the libraries' names, without `lib` and `.so`.
_WHEELS: dict[str, _Wheels] = {
    "cudart": _in_the_toolkit("cuda-runtime"),
    "nvrtc|nvrtc-builtins": _in_the_toolkit("cuda-nvrtc"),
    "cupti": _in_the_toolkit("cuda-cupti"),
    "nvperf_host|nvperf_target|pcsamplingutil": _in_the_toolkit("cuda-cupti", soname=""),
    "cublas|cublasLt|nvblas": _in_the_toolkit("cublas"),
    "cufft|cufftw": _in_the_toolkit("cufft", (11, 12)),
    "cufile": _in_the_toolkit("cufile", (1, 1), soname="0"),
    "cufile_rdma": _in_the_toolkit("cufile", (1, 1)),
    "curand": _in_the_toolkit("curand", (10, 10)),
    "cusolver|cusolverMg": _in_the_toolkit("cusolver", (11, 12)),
    "cusparse": _in_the_toolkit("cusparse", (12, 12)),
    "npp(c|s|i[a-z]+)": _in_the_toolkit("npp"),
    "nvfatbin": _in_the_toolkit("nvfatbin"),
    "nvJitLink": _in_the_toolkit("nvjitlink"),
    "nvjpeg": _in_the_toolkit("nvjpeg"),
    "nvvm": {
        (12, "4"): CudaWheel("nvidia-cuda-nvcc-cu12", _all_of(12), "nvidia/cuda_nvcc/nvvm/lib64"),
        (13, "4"): CudaWheel("nvidia-nvvm", _all_of(13), "nvidia/cu13/lib"),
    },
    "nvToolsExt": {(12, "1"): CudaWheel("nvidia-nvtx-cu12", ">=12,<12.9", "nvidia/nvtx/lib")},
    "nvtx3interop": {
        (12, "1"): CudaWheel("nvidia-nvtx-cu12", ">=12.9,<13", "nvidia/nvtx/lib"),
        (13, "1"): CudaWheel("nvidia-nvtx", _all_of(13), "nvidia/cu13/lib"),
    },
    "cudla": {(13, "1"): CudaWheel("nvidia-cudla", _all_of(13), "nvidia/cu13/lib")},
    "cudnn(_[a-z_]+)?": _beside_the_toolkit("nvidia-cudnn", 9, "nvidia/cudnn/lib"),
    "cusparseLt": _beside_the_toolkit("nvidia-cusparselt", 0, "nvidia/cusparselt/lib"),
    "cutensor|cutensorMg": _beside_the_toolkit("cutensor", 2, "cutensor/lib"),
    "nccl": _beside_the_toolkit("nvidia-nccl", 2, "nvidia/nccl/lib"),
    "nvshmem_host": _beside_the_toolkit("nvidia-nvshmem", 3, "nvidia/nvshmem/lib"),
}


def is_of_the_driver(soname: str) -> bool:
    return bool(_DRIVERS.fullmatch(soname))


def wheels_of(soname: str) -> _Wheels:
    """All that hold this library, in any version. Empty for one that is not NVIDIA's."""
    name = soname.removeprefix("lib").partition(".so")[0]
    return next((each for names, each in _WHEELS.items() if re.fullmatch(names, name)), {})


def wheel_of(soname: str, cuda: int | None) -> CudaWheel | None:
    """Where two releases of CUDA share a SONAME, `cuda` decides, and else the newer is taken."""
    wheels, major = wheels_of(soname), soname.partition(".so.")[2].partition(".")[0]
    if cuda is not None and all(release != cuda for release, _ in wheels):
        return None
    fitting = (wheels.get((release, major)) for release in (cuda, 13, 12) if release)
    return next(filter(None, fitting), None)


def cuda_release(needed: Iterable[str]) -> int | None:
    """The major version of the CUDA runtime among these libraries."""
    runtimes = (re.match(r"libcudart\.so\.([0-9]{1,4})", soname) for soname in needed)
    return next((int(runtime[1]) for runtime in runtimes if runtime), None)


def needed_wheels(manifests: Iterable["Manifest"]) -> Iterator[tuple[str, CudaWheel | None]]:
    """Each of NVIDIA's libraries that the units link; None for a version that is not known."""
    for manifest in manifests:
        compiler = re.match(r"[0-9]{1,4}", manifest.toolchain.get("nvcc", ""))
        cuda = cuda_release(manifest.needed) or (compiler and int(compiler[0]))
        for soname in filter(wheels_of, manifest.needed):
            yield soname, wheel_of(soname, cuda)

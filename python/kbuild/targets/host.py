"""This machine's GPUs, driver and C libraries. The one module of the package that does I/O."""

import ctypes
import os
import re
from collections.abc import Mapping
from pathlib import Path

import msgspec

from kbuild.targets.arch import Arch
from kbuild.targets.floors import floors
from kbuild.targets.gpus import Driver, Gpu

# From cuda.h and dlfcn.h.
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_RTLD_DI_LINKMAP = 2


class Host(msgspec.Struct, frozen=True):
    machine: str
    gpus: tuple[Gpu, ...] = ()
    driver: Driver | None = None
    provided: Mapping[str, str] = {}  # as `floors` gives them


class _LinkMap(ctypes.Structure):
    _fields_ = (("address", ctypes.c_void_p), ("path", ctypes.c_char_p))


def probe_host(*, gpus: bool = True) -> Host:
    found, driver = probe_gpus() if gpus else ((), None)
    provided = floors(_glibc_versions() + _libstdcxx_versions())
    return Host(os.uname().machine, found, driver, provided)


def probe_gpus() -> tuple[tuple[Gpu, ...], Driver | None]:
    """The GPUs that this process may use, and its driver. Initialises CUDA but makes no context."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return (), None
    version, count = ctypes.c_int(), ctypes.c_int()
    # The toolkit's link-time stub, which some images leave on the path, fails here.
    if cuda.cuDriverGetVersion(ctypes.byref(version)) or not version.value:
        return (), None
    driver = Driver((version.value // 1000, version.value % 1000 // 10))
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return (), driver
    gpus = (_probe_gpu(cuda, index) for index in range(count.value))
    return tuple(gpu for gpu in gpus if gpu), driver


def _probe_gpu(cuda: ctypes.CDLL, index: int) -> Gpu | None:
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    if (
        cuda.cuDeviceGet(ctypes.byref(device), index)
        or cuda.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
        or cuda.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    ):
        return None
    cuda.cuDeviceGetName(name, len(name), device)
    return Gpu(Arch(major.value * 10 + minor.value), name.value.decode(errors="replace"), index)


def _glibc_versions() -> list[str]:
    try:
        return [(os.confstr("CS_GNU_LIBC_VERSION") or "").replace("glibc ", "GLIBC_")]
    except (ValueError, OSError):  # another C library
        return []


def _libstdcxx_versions() -> list[str]:
    """Those of the copy that this process links, which under conda is not the system's."""
    link_map = ctypes.POINTER(_LinkMap)()
    try:
        library = ctypes.CDLL("libstdc++.so.6")
        handle = ctypes.c_void_p(library._handle)
        if ctypes.CDLL(None).dlinfo(handle, _RTLD_DI_LINKMAP, ctypes.byref(link_map)):
            return []
        image = Path(os.fsdecode(link_map.contents.path)).read_bytes()
    except OSError:
        return []
    patterns = (rb"GLIBCXX_[0-9.]+(?=\0)", rb"CXXABI_[0-9.]+(?=\0)")
    return [name.decode() for pattern in patterns for name in re.findall(pattern, image)]

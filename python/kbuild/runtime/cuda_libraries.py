"""Brings the CUDA libraries that a unit needs into the process, where the linker finds them."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from kbuild.bundle.wheels.cuda_wheels import (
    CudaWheel,
    cuda_release,
    is_of_the_driver,
    wheel_of,
    wheels_of,
)
from kbuild.errors import LoadFailed
from kbuild.runtime.sealing import is_linked


def provide(sonames: Sequence[str]) -> None:
    """A copy that is there already, torch's for one, is shared. Others are left to the linker."""
    for soname in sonames:
        wheel = wheel_of(soname, cuda_release(sonames))
        # The wheel first: pathfinder goes by a library's name, whichever CUDA it is for.
        if wheel and not is_linked(soname):
            _link_from(wheel, soname)
        if not is_linked(soname):
            _search(soname, wheel)


def _link_from(wheel: CudaWheel, soname: str) -> None:
    files = (Path(root, wheel.folder, soname) for root in sys.path if root)
    if file := next(filter(os.path.isfile, files), None):
        with contextlib.suppress(OSError):  # pathfinder may know of a library that it needs
            # NVRTC opens its built-ins by name, and has no run path to them.
            for each in (file, *file.parent.glob(f"{soname.partition('.')[0]}-builtins.so.*")):
                ctypes.CDLL(str(each))


def _search(soname: str, wheel: CudaWheel | None) -> None:
    # Slow to import, and not needed once torch or CuPy has started.
    from cuda import pathfinder  # type: ignore[import-untyped]

    with contextlib.suppress(RuntimeError):  # not found, or not loadable: see below
        try:
            pathfinder.load_nvidia_dynamic_lib(soname.removeprefix("lib").partition(".so")[0])
        except pathfinder.DynamicLibUnknownError:
            if not wheels_of(soname):
                return
    try:
        ctypes.CDLL(soname)
    except OSError as error:
        raise LoadFailed(soname, f"{error}; {_remedy(soname, wheel)}") from error


def _remedy(soname: str, wheel: CudaWheel | None) -> str:
    if is_of_the_driver(soname):
        return "it comes with NVIDIA's driver, which this machine needs"
    package = f"'{wheel.requirement}'" if wheel else "NVIDIA's package of it"
    return f"install {package}, or add its folder to LD_LIBRARY_PATH"

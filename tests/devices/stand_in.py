"""Builds stand_in.c, and loads it with the virtual GPU behind it."""

import ctypes
import os
import subprocess
from ctypes import c_char, c_char_p, c_int, c_long, c_size_t
from pathlib import Path

from kbuild.checker.running import ENGINE, SETTINGS_VARIABLE, engine_folder, session
from kbuild.checker.settings import RunSettings

SONAME = "libcudart.so.13"
MAX_GPUS = 8


class Failure(ctypes.Structure):
    """One call that is to fail: of this function (and attribute, unless 0), after `skip` others."""

    _fields_ = (("function", c_char * 64), ("attribute", c_int), ("skip", c_int), ("error", c_int))


class StandIn(ctypes.Structure):
    _fields_ = (
        ("gpu_count", c_int),  # 0 is a machine with no driver
        ("imitated", c_int),  # the GPU whose settings the virtual one has
        ("gpus", c_char_p * MAX_GPUS),
        ("failure", Failure),
        ("takes_any_stream", c_int),  # even one that was never created
        ("contexts", c_int),  # a bit for each GPU whose context has been created
        ("retained", c_int),  # contexts that were taken from the driver and not given back
        ("launch_count", c_long),
    )


def load(folder):
    """For good: every unit that is loaded later finds it by its SONAME. Children do not."""
    library, engine = Path(folder, SONAME), engine_folder() / ENGINE
    source = Path(__file__).with_suffix(".c")
    # The real library versions each symbol by its SONAME, and the units ask for that version.
    link_flags = f"-Wl,-soname,{SONAME},--default-symver,-Bsymbolic,-rpath,{engine.parent}"
    compile_flags = ["-O2", "-Wall", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["gcc", *compile_flags, link_flags, source, engine, "-o", library], check=True)
    if _is_loaded(SONAME):
        raise RuntimeError(
            f"another {SONAME} is loaded already, so the stand-in cannot take its place; "
            "a test that loads a unit must ask for the `cuda` fixture or use a subprocess"
        )
    cudart = ctypes.CDLL(str(library), mode=os.RTLD_GLOBAL)
    cudart.stand_in_launch_stream.restype = c_size_t
    with session(RunSettings()) as started:
        settings = started.environment[SETTINGS_VARIABLE]
    # With no journal: each finding goes to the test that caused it.
    cudart.kbuild_gpu_configure(os.fsencode(f"{settings}journal=\n"))
    return cudart


def _is_loaded(soname):
    try:
        return bool(ctypes.CDLL(soname, mode=os.RTLD_NOLOAD))
    except OSError:
        return False

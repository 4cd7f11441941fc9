"""Builds and loads the stand-in libcudart.so.13, and mirrors the structs of stand_in.h."""

import ctypes
import os
import subprocess
from ctypes import CFUNCTYPE, POINTER, c_char, c_char_p, c_int, c_long, c_size_t, c_uint, c_void_p
from pathlib import Path

SONAME = "libcudart.so.13"
MAX_GPUS = 8


class Gpu(ctypes.Structure):
    _fields_ = (
        ("major", c_int),
        ("minor", c_int),
        ("multiprocessors", c_int),
        ("shared_per_block", c_int),
        ("shared_per_multiprocessor", c_int),
    )


class Kernel(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("module", c_void_p),
        ("registers", c_int),
        ("static_shared", c_int),
    )


class Launch(ctypes.Structure):
    _fields_ = (
        ("kernel", POINTER(Kernel)),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("dynamic_shared", c_size_t),
        ("stream", c_size_t),
        ("arguments", POINTER(c_void_p)),
        ("device", c_int),
    )


class Failure(ctypes.Structure):
    _fields_ = (("function", c_char * 64), ("attribute", c_int), ("skip", c_int), ("error", c_int))


HOOK_TYPES = {
    "describe": CFUNCTYPE(None, POINTER(Kernel)),
    "launch": CFUNCTYPE(c_int, POINTER(Launch)),
    "allocate": CFUNCTYPE(c_void_p, c_size_t),
    "release": CFUNCTYPE(None, c_void_p),
    "begin_capture": CFUNCTYPE(None, c_size_t),
    "end_capture": CFUNCTYPE(c_size_t),
    "replay": CFUNCTYPE(None, c_size_t),
}


class Hooks(ctypes.Structure):
    _fields_ = tuple(HOOK_TYPES.items())


class StandIn(ctypes.Structure):
    _fields_ = (
        ("gpu_count", c_int),
        ("gpus", Gpu * MAX_GPUS),
        ("failure", Failure),
        ("hooks", Hooks),
        ("launch_count", c_long),
        ("contexts", c_int),
        ("retained", c_int),
    )


def build(folder):
    """Compile the stand-in into a folder, which a C program can then take as LD_LIBRARY_PATH."""
    library = Path(folder) / SONAME
    source = Path(__file__).with_suffix(".c")
    # The real library versions each symbol by its SONAME, and the units ask for that version.
    link_flags = f"-Wl,-soname,{SONAME},--default-symver,-Bsymbolic"
    compile_flags = ["-O2", "-Wall", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["gcc", *compile_flags, link_flags, source, "-o", library], check=True)
    return library


def already_loaded():
    """The libcudart.so.13 of this process, real or not: a process can hold only one."""
    try:
        return ctypes.CDLL(SONAME, mode=os.RTLD_NOLOAD)
    except OSError:
        return None


def is_stand_in(library):
    return hasattr(library, "stand_in")


def load(path):
    """Load the stand-in, so that every unit loaded later finds it by its SONAME."""
    library = already_loaded() or ctypes.CDLL(str(path), mode=os.RTLD_GLOBAL)
    if not is_stand_in(library):
        raise RuntimeError(
            f"the real {SONAME} is loaded already, so the stand-in cannot take its place; "
            "a test that loads a unit must ask for the `cuda` fixture or use a subprocess"
        )
    return library

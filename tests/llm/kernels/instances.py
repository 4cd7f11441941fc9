"""One instance of a Marlin template, compiled alone to PTX: far quicker than its variant."""

import re
from ctypes import byref, c_char_p, c_void_p

from kbuild.binary.demangle import demangle
from kbuild.builder.cache import Cache
from kbuild.builder.progress import Progress
from kbuild.builder.sources.pins import pins_used_by, tree_with
from kbuild.builder.tree import ENGINE_INCLUDE_DIRS
from tests.support.programs import run
from tests.support.projects import ROOT

MAX_DYNAMIC_SHARED = 8  # CUfunction_attribute
# Where a variant's source turns from the template to the table of all its instances.
TABLE = re.compile(r'^(namespace \{|#include "common/marlin_variant.cuh")', re.MULTILINE)


def ptx_of(symbol, recipe, unit, toolkit, folder):
    template = TABLE.split((ROOT / f"csrc/llm/units/{unit}/variant.cu").read_text())[0]
    open_namespaces = template.count("{") - template.count("}")
    name = re.match(r"void (.*?>)\(", demangle([symbol])[symbol])[1]
    source = folder / "instance.cu"
    source.write_text(f"{template}{'}' * open_namespaces}\nauto instance = &{name};\n")
    with tree_with(recipe, pins_used_by(recipe, [unit]), Cache(), None, Progress()) as tree:
        folders = [*map(tree.folder, recipe.units[unit].include_dirs), *ENGINE_INCLUDE_DIRS]
        flags = ["-std=c++17", "-DNDEBUG", *recipe.units[unit].flags, *(f"-I{f}" for f in folders)]
        run(toolkit / "bin/nvcc", "-ptx", "-arch=sm_80", "-lineinfo", *flags, source, cwd=folder)
    return source.with_suffix(".ptx").read_bytes()


def launch_again(device, launch, ptx):
    """A recorded launch, with the kernel of its name in this PTX."""
    module, kernel = c_void_p(), c_void_p()
    arguments = (c_char_p * len(launch.raw_arguments))(*launch.raw_arguments)
    device.call("cuModuleLoadData", byref(module), ptx)
    device.call("cuModuleGetFunction", byref(kernel), module, launch.name.encode())
    device.call("cuFuncSetAttribute", kernel, MAX_DYNAMIC_SHARED, launch.dynamic_shared)
    shape = *launch.grid, *launch.block, launch.dynamic_shared
    device.call("cuLaunchKernel", kernel, *shape, None, arguments, None)

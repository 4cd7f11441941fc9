"""PTX text, run through the driver API: by an engine of a test's own, or by a real GPU."""

import ctypes
import shutil
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

import numpy as np

from kbuild.checker.report import parse_findings
from kbuild.checker.running import ENGINE, engine_folder
from kbuild.checker.settings import as_lines

HEADER = ".version 8.7\n.target sm_80\n.address_size 64\n"
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76  # CUdevice_attribute


class Driver:
    header = HEADER

    def call(self, name, *arguments):
        assert (status := getattr(self.library, name)(*arguments)) == 0, (status, self.findings())

    def findings(self):
        return ()

    def start(self, kernel, blocks, threads, arguments):
        self.call("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, None, arguments, None)

    def load(self, ptx):
        """The kernel `k` of this text, or None if it is refused."""
        module, kernel = c_void_p(), c_void_p()
        status = self.library.cuModuleLoadData(byref(module), ptx)
        return (
            None
            if status or self.library.cuModuleGetFunction(byref(kernel), module, b"k")
            else kernel
        )

    def launch(self, kernel, array, blocks, threads):
        """The kernel's one parameter points to a copy of the array. Gives what becomes of that."""
        memory, result, size = c_uint64(), np.array(array, order="C"), c_size_t(array.nbytes)
        self.call("cuMemAlloc_v2", byref(memory), size)
        self.call("cuMemcpyHtoD_v2", memory, c_void_p(result.ctypes.data), size)
        self.start(kernel, blocks, threads, (c_void_p * 1)(ctypes.addressof(memory)))
        self.call("cuMemcpyDtoH_v2", c_void_p(result.ctypes.data), memory, size)
        self.call("cuMemFree_v2", memory)
        return result

    def compute(self, body, rows):
        """Run `body` in a thread for each row of words, which are in r0, r1 and so on.

        Gives the rows as it leaves them. It may use d0 to d3, h0 to h3, and p0 to p2.
        """
        rows = np.asarray(rows, np.uint32)
        count, width = rows.shape
        words = [(f"r{i}", f"[row+{4 * i}]") for i in range(width)]
        kernel = self.load(
            f"""{self.header}.entry k(.param .u64 rows) {{
              .reg .b32 r<{width}>, i, j; .reg .b64 row, d<4>; .reg .b16 h<4>; .reg .pred p<3>;
              ld.param.u64 row, [rows]; mov.u32 i, %ctaid.x; mov.u32 j, %tid.x;
              mad.lo.u32 i, i, 32, j; mad.wide.u32 row, i, {4 * width}, row;
              {"".join(f"ld.global.b32 {name}, {at};" for name, at in words)}
              {body};
              {"".join(f"st.global.b32 {at}, {name};" for name, at in words)}
            }}""".encode()
        )
        assert kernel, self.findings()
        result = self.launch(kernel, rows, -(-count // 32), min(count, 32))
        assert self.findings() == ()
        return result


class Engine(Driver):
    def __init__(self, folder, settings, library=None):
        # A copy is another library, with a state of its own.
        self.library = ctypes.CDLL(shutil.copy(library or engine_folder() / ENGINE, folder))
        self.library.kbuild_gpu_findings.restype = c_char_p
        self.configure(settings)
        self.library.cudaSetDevice(0)

    def configure(self, settings):
        self.library.kbuild_gpu_configure(
            as_lines(settings.for_engine() | {"journal": ""}).encode()
        )

    def findings(self):
        """Since the last call, after which the engine is as new."""
        self.library.kbuild_gpu_recover()
        return parse_findings(self.library.kbuild_gpu_findings(True))

    def start(self, kernel, blocks, threads, arguments):
        self.library.cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, None, arguments, None)
        self.library.kbuild_gpu_recover()


class Hardware(Driver):
    """This machine's first GPU."""

    def __init__(self):
        self.library, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", byref(context), 0)
        self.call("cuCtxSetCurrent", context)
        major, minor = c_int(), c_int()
        self.call("cuDeviceGetAttribute", byref(major), CAPABILITY_MAJOR, 0)
        self.call("cuDeviceGetAttribute", byref(minor), CAPABILITY_MINOR, 0)
        self.capability = major.value, minor.value

"""A CUDA device through ctypes: the same code drives a real GPU and the virtual one."""

import functools
import math
import weakref
from ctypes import CDLL, byref, c_char_p, c_int, c_size_t, c_ulonglong, c_void_p

import numpy as np
import pytest
from cuda.pathfinder import load_nvidia_dynamic_lib

from tests.devices.arrays import DeviceArray, layout_at

HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
MULTIPROCESSOR_COUNT = 16
CAPTURE_MODE_GLOBAL = 0


class CudaError(Exception):
    pass


class Allocation:
    def __init__(self, device, size):
        address = c_void_p()
        device.call("cudaMalloc", byref(address), c_size_t(max(size, 1)))
        self.device, self.address, self.size = device, address.value, size
        # Freeing is put off because it would end a graph capture that is under way.
        weakref.finalize(self, device.unreferenced.append, address)

    def read(self):
        content = np.empty(self.size, np.uint8)
        self._copy(content.ctypes.data, self.address, DEVICE_TO_HOST)
        return content

    def write(self, content):
        self._copy(self.address, content.ctypes.data, HOST_TO_DEVICE)

    def _copy(self, target, source, direction):
        self.device.synchronize()
        size = c_size_t(self.size)
        self.device.call("cudaMemcpy", c_void_p(target), c_void_p(source), size, direction)
        self.device.synchronize()  # a copy from pageable memory may return before it has landed


class Device:
    def __init__(self, cudart):
        self.cudart = cudart
        self.unreferenced = []
        cudart.cudaGetErrorString.restype = c_char_p

    def call(self, function, *arguments):
        if status := getattr(self.cudart, function)(*arguments):
            self.cudart.cudaGetLastError()
            raise CudaError(f"{function}: {self.cudart.cudaGetErrorString(status).decode()}")

    def _result(self, function, result, *arguments):
        self.call(function, byref(result), *arguments)
        return result.value

    @property
    def current(self):
        return self._result("cudaGetDevice", c_int())

    @current.setter
    def current(self, ordinal):
        self.call("cudaSetDevice", ordinal)

    @property
    def multiprocessors(self):
        return self._result("cudaDeviceGetAttribute", c_int(), MULTIPROCESSOR_COUNT, self.current)

    def synchronize(self):
        self.call("cudaDeviceSynchronize")

    def array(self, values, dtype=None, *, ordinal=0):
        """Copy to the device. `ordinal` is the device that the array claims to be on."""
        values = np.asarray(values, dtype, order="C")
        while self.unreferenced:
            self.call("cudaFree", self.unreferenced.pop())
        allocation = Allocation(self, values.nbytes)
        allocation.write(values)
        layout = layout_at(allocation.address, values.shape, values.dtype)
        return DeviceArray(allocation, layout, values.dtype, ordinal)

    def zeros(self, shape, dtype, *, ordinal=0):
        return self.array(np.zeros(shape, dtype), ordinal=ordinal)

    def empty(self, shape, dtype, *, ordinal=0):
        """Every bit is set, which is NaN in each float type: what is not written shows."""
        size = math.prod(np.atleast_1d(shape)) * np.dtype(dtype).itemsize
        ones = np.full(size, 0xFF, np.uint8).view(dtype).reshape(shape)
        return self.array(ones, ordinal=ordinal)

    def new_stream(self):
        return self._result("cudaStreamCreate", c_void_p())

    def capture(self, work):
        """Capture `work(stream)` in a graph, without running it. Returns what replays it."""
        stream, graph = c_void_p(self.new_stream()), c_void_p()
        self.call("cudaStreamBeginCapture", stream, CAPTURE_MODE_GLOBAL)
        try:
            work(stream.value)
        finally:
            self.call("cudaStreamEndCapture", stream, byref(graph))
        executable = self._result("cudaGraphInstantiate", c_void_p(), graph, c_ulonglong(0))
        return lambda: self.call("cudaGraphLaunch", c_void_p(executable), stream)


def require_own_run(session):
    """A process holds one libcudart.so.13, and any test but a `gpu` one may load the stand-in."""
    if not all(item.get_closest_marker("gpu") for item in session.items):
        pytest.skip("a real device needs a run of its own: pytest -m gpu")


@functools.cache
def real_device():
    """This machine's first GPU, or None and the reason. Loads the real runtime for good."""
    device = Device(CDLL(load_nvidia_dynamic_lib("cudart").abs_path))
    try:
        device.current = 0
    except CudaError as error:
        return None, str(error)
    return device, None

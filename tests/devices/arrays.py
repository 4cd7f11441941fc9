"""Arrays in device memory, which hand themselves over by DLPack as a framework's tensors do."""

import ctypes
from types import SimpleNamespace

import numpy as np

DLPACK_CUDA = 2
DLPACK_CODES = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e8m0fnu": 14}
DLPACK_CODES_BY_KIND = {"i": 0, "u": 1, "f": 2, "b": 6}
VERSIONED_HEADER_SIZE = 32  # version, manager, deleter and flags come before the DLTensor

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _TensorHead(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


def layout_at(address, shape, dtype):
    """A NumPy array that describes device memory. It can be sliced, but must never be read."""
    interface = {
        "version": 3,
        "data": (address, False),
        "shape": shape,
        "typestr": f"<u{np.dtype(dtype).itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


class DeviceArray:
    """Slices and transposes are views, as in NumPy. ctypes takes an array as its pointer."""

    def __init__(self, allocation, layout, dtype, ordinal):
        self._allocation = allocation
        self._layout = layout
        self.dtype = np.dtype(dtype)
        self.ordinal = ordinal
        self.shape = layout.shape
        self.pointer = layout.ctypes.data
        self._as_parameter_ = ctypes.c_void_p(self.pointer)

    def __repr__(self):
        return f"DeviceArray({self.dtype}{list(self.shape)} at {self.pointer:#x})"

    def __getitem__(self, slices):
        return self._with(self._layout[slices], self.dtype)

    @property
    def T(self):
        return self._with(self._layout.T, self.dtype)

    def reshape(self, *shape):
        return self._with(self._layout.reshape(*shape, copy=False), self.dtype)

    def view(self, dtype):
        return self._with(self._layout.view(f"u{np.dtype(dtype).itemsize}"), dtype)

    def _with(self, layout, dtype):
        return DeviceArray(self._allocation, layout, dtype, self.ordinal)

    def numpy(self):
        """Wait for the device, and copy the values to the host."""
        return self._within(self._allocation.read()).copy()

    def assign(self, values):
        content = self._allocation.read()
        self._within(content)[...] = values
        self._allocation.write(content)

    def _within(self, content):
        offset = self.pointer - self._allocation.address
        return np.ndarray(self.shape, self.dtype, content, offset, self._layout.strides)

    def __dlpack_device__(self):
        return DLPACK_CUDA, self.ordinal

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """NumPy makes the capsule; only its device and element type need correcting."""
        capsule = self._layout.__dlpack__(max_version=max_version)
        if max_version and max_version[0] >= 1:
            address = capsule_pointer(capsule, b"dltensor_versioned") + VERSIONED_HEADER_SIZE
        else:
            address = capsule_pointer(capsule, b"dltensor")
        tensor = _TensorHead.from_address(address)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        code = DLPACK_CODES.get(self.dtype.name)
        tensor.type_code = code or DLPACK_CODES_BY_KIND[self.dtype.kind]
        return capsule

"""Arrays in a GPU's memory, or between guard pages on the host, that DLPack hands over."""

import ctypes
import math
import mmap
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from ctypes import byref, c_size_t, c_void_p
from types import EllipsisType, SimpleNamespace
from typing import Any, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt

from kbuild.calls.elements import ELEMENTS
from kbuild.checker import inside
from kbuild.errors import KernelError
from kbuild.runtime import cuda_libraries

Array: TypeAlias = npt.NDArray[Any]
Index: TypeAlias = int | slice | EllipsisType | None
Span: TypeAlias = tuple[int, int]  # the start and end of some bytes

UNWRITTEN = 0xFF  # NaN in every float type, and what the virtual GPU fills new memory with

_RUNTIME = "libcudart.so.13"
_DLPACK_CPU, _DLPACK_CUDA = 1, 2
_DLPACK_CODES = {each.dtype: each.dlpack_code for each in ELEMENTS.values()}
_DLPACK_CODES |= {"float8_e8m0fnu": 14, "complex64": 5, "complex128": 5}
_BEFORE_A_VERSIONED_TENSOR = 32  # bytes of version, manager, deleter and flags
_TO_DEVICE, _TO_HOST, _NON_BLOCKING = 1, 2, 1

_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Memory(Protocol):
    address: int
    size: int
    dlpack_device: tuple[int, int]

    def write(self, offset: int, content: Array) -> None: ...
    def read(self, spans: Iterable[Span] | None = None) -> Array:
        """A copy of all of it, in which only `spans` need be filled in."""


class CudaRuntime:
    """The libcudart of this process, be it NVIDIA's or the virtual GPU's."""

    def __init__(self) -> None:
        cuda_libraries.provide([_RUNTIME])
        self._library = ctypes.CDLL(_RUNTIME)
        self._library.cudaGetErrorString.restype = ctypes.c_char_p

    def call(self, name: str, *arguments: object) -> None:
        if status := self._library[name](*arguments):
            self._library.cudaGetLastError()
            raise KernelError(name, self._library.cudaGetErrorString(status).decode(), status)

    def take_error(self) -> str | None:
        status = self._library.cudaGetLastError()
        return self._library.cudaGetErrorString(status).decode() if status else None

    def wait(self, stream: int | None = None) -> None:
        if stream is None:
            self.call("cudaDeviceSynchronize")
        else:
            self.call("cudaStreamSynchronize", c_void_p(stream))

    def new_stream(self) -> int:
        """One that the default stream does not wait for, as the frameworks' are."""
        stream = c_void_p()
        self.call("cudaStreamCreateWithFlags", byref(stream), _NON_BLOCKING)
        return stream.value or 0

    def free(self, address: int) -> None:
        with suppress(KernelError):  # after a fault, which has been reported
            self.call("cudaFree", c_void_p(address))


class DeviceMemory:
    """Its copies are ordered with `stream` alone or, with none, with all the device's work."""

    def __init__(self, cuda: CudaRuntime, size: int, stream: int | None = None) -> None:
        pointer, ordinal = c_void_p(), ctypes.c_int()
        cuda.call("cudaGetDevice", byref(ordinal))
        cuda.call("cudaMalloc", byref(pointer), c_size_t(size))
        self._cuda, self._stream = cuda, stream
        self.address, self.size = pointer.value or 0, size
        self.dlpack_device = _DLPACK_CUDA, ordinal.value
        weakref.finalize(self, cuda.free, self.address).atexit = False

    def write(self, offset: int, content: Array) -> None:
        self._copy(self.address + offset, content.ctypes.data, content.nbytes, _TO_DEVICE)
        if self._stream is None:
            self._cuda.wait()

    def read(self, spans: Iterable[Span] | None = None) -> Array:
        content = np.empty(self.size, np.uint8)
        self._cuda.wait(self._stream)
        for start, end in [(0, self.size)] if spans is None else spans:
            self._copy(content.ctypes.data + start, self.address + start, end - start, _TO_HOST)
        self._cuda.wait(self._stream)
        return content

    def _copy(self, to: int, source: int, size: int, direction: int) -> None:
        if size:
            pointers, stream = map(c_void_p, (to, source)), c_void_p(self._stream)
            self._cuda.call("cudaMemcpyAsync", *pointers, c_size_t(size), direction, stream)


class GuardedMemory:
    """Host memory that ends as near as its alignment allows to a page that cannot be touched."""

    dlpack_device = _DLPACK_CPU, 0

    def __init__(self, size: int, alignment: int) -> None:
        page = mmap.PAGESIZE
        inner = -(-(size + alignment) // page) * page
        pages = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
        self._open = pages[page:-page]
        self._open[:] = UNWRITTEN
        for guard in (pages[:page], pages[-page:]):
            ctypes.CDLL(None).mprotect(c_void_p(guard.ctypes.data), c_size_t(page), 0)
        self.address = (self._open.ctypes.data + inner - size) // alignment * alignment
        self.size, self._start = size, self.address - self._open.ctypes.data

    def write(self, offset: int, content: Array) -> None:
        self._open[self._start + offset :][: content.size] = content

    def read(self, spans: Iterable[Span] | None = None) -> Array:
        return self._open[self._start :][: self.size].copy()

    @property
    def was_overrun(self) -> bool:
        margins = self._open[: self._start], self._open[self._start + self.size :]
        return any((each != UNWRITTEN).any() for each in margins)


class _TensorHead(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


class DeviceArray:
    """A tensor for declared calls. Slices are views, and ctypes takes one as its address."""

    def __init__(
        self,
        memory: Memory,
        shape: tuple[int, ...],
        dtype: npt.DTypeLike,
        strides: tuple[int, ...] | None = None,  # in bytes
        offset: int = 0,
    ) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self._code = _DLPACK_CODES.get(self.dtype.name)
        if self._code is None or not self.dtype.isnative:
            raise TypeError(f"DLPack has no element type {self.dtype}")
        self.address = memory.address + offset
        self._as_parameter_ = c_void_p(self.address)
        self._memory = memory
        size = self.dtype.itemsize
        interface = {
            "version": 3,
            "data": (self.address or size, False),  # NumPy takes no null pointer
            "shape": shape,
            "strides": strides,
            "typestr": f"{'c' if self.dtype.kind == 'c' else 'u'}{size}",
        }
        # It describes the memory, and keeps it alive. It is sliced and exported, but never read.
        self._layout = np.asarray(SimpleNamespace(__array_interface__=interface, memory=memory))

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype}{list(self.shape)} at {self.address:#x}>"

    def __getitem__(self, index: Index | tuple[Index, ...]) -> "DeviceArray":
        indices = index if isinstance(index, tuple) else (index,)
        if not all(
            isinstance(each, Index | np.integer) and type(each) is not bool for each in indices
        ):
            raise TypeError("a device array takes integers and slices; index its numpy() instead")
        return self._viewed(self._layout[indices if ... in indices else (*indices, ...)])

    def reshape(self, *shape: Any) -> "DeviceArray":
        """Always a view: a shape that would need a copy is a ValueError."""
        return self._viewed(self._layout.reshape(*shape, copy=False))

    def _viewed(self, view: Array) -> "DeviceArray":
        offset = view.ctypes.data - self._memory.address if view.size else 0
        return DeviceArray(self._memory, view.shape, self.dtype, view.strides, offset)

    def numpy(self) -> Array:
        """Wait for the device, and copy the values to the host."""
        # The virtual GPU reports a copy of what was made of padding, which a view may leave out.
        spans = spans_of(self.covered()) if inside.is_active() else None
        return self.within(self._memory.read(spans)).copy()

    def covered(self) -> Array:
        """For each byte of its memory, whether it belongs to an element."""
        marks = np.zeros(self._memory.size, np.uint8)
        self.within(marks)[..., None].view(np.uint8)[...] = 1
        return marks.view(bool)

    def within(self, content: Array) -> Array:
        """Its elements, as a view of a copy of its memory."""
        if not math.prod(self.shape):
            return np.empty(self.shape, self.dtype)
        offset = self.address - self._memory.address
        return np.ndarray(self.shape, self.dtype, content, offset, self._layout.strides)

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._memory.dlpack_device

    def __dlpack__(self, *, max_version: tuple[int, int] | None = None, **_: object) -> object:
        """NumPy makes the capsule; its device and element type need correcting."""
        capsule = self._layout.__dlpack__(max_version=max_version)
        if max_version and max_version[0] >= 1:
            address = _capsule_pointer(capsule, b"dltensor_versioned") + _BEFORE_A_VERSIONED_TENSOR
        else:
            address = _capsule_pointer(capsule, b"dltensor")
        tensor = _TensorHead.from_address(address)
        tensor.data, tensor.type_code = self.address, self._code
        tensor.device_type, tensor.device_id = self._memory.dlpack_device
        return capsule


def spans_of(covered: Array) -> list[Span]:
    edges = np.flatnonzero(np.diff(covered, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


class CudaDevice:
    """The GPU of this process, real or virtual."""

    def __init__(self) -> None:
        self._cuda = CudaRuntime()
        self.is_virtual = inside.is_active()

    def array(self, values: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> DeviceArray:
        host = np.asarray(values, dtype, order="C")
        memory = DeviceMemory(self._cuda, host.nbytes)
        array = DeviceArray(memory, host.shape, host.dtype)
        memory.write(0, host)
        return array

    def empty(self, shape: int | Sequence[int], dtype: npt.DTypeLike) -> DeviceArray:
        """Never written. The virtual GPU reports any use of what it holds."""
        extents = np.broadcast_shapes(shape)
        memory = DeviceMemory(self._cuda, math.prod(extents) * np.dtype(dtype).itemsize)
        return DeviceArray(memory, extents, dtype)

    def zeros(self, shape: int | Sequence[int], dtype: npt.DTypeLike) -> DeviceArray:
        return self.array(np.zeros(shape, dtype))

    def synchronize(self) -> None:
        self._cuda.wait()

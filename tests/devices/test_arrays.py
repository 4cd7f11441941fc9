"""Device arrays: their views, and what they tell a DLPack consumer."""

import ctypes
import struct

import ml_dtypes
import numpy as np
import pytest

from tests.devices.arrays import capsule_pointer

# DLTensor: data, device type and id, ndim, type code, bits and lanes, shape, strides, offset.
TENSOR = struct.Struct("<QiiiBBHQQQ")


def test_a_view_reads_and_writes_its_own_elements(cuda):
    host = np.arange(24, dtype=np.int32).reshape(4, 6)
    array = cuda.array(host)
    array[1:3, ::2].T.assign(-1)
    host[1:3, ::2] = -1
    assert np.array_equal(array.numpy(), host)
    assert np.array_equal(array.reshape(2, 12)[1:, 3:].numpy(), host.reshape(2, 12)[1:, 3:])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, ml_dtypes.bfloat16])
def test_an_empty_array_holds_nan(cuda, dtype):
    assert np.isnan(cuda.empty((2, 3), dtype).numpy().astype(np.float32)).all()


@pytest.mark.parametrize(
    ("max_version", "name", "offset"), [(None, b"dltensor", 0), ((1, 3), b"dltensor_versioned", 32)]
)
def test_dlpack_describes_a_cuda_tensor(cuda, max_version, name, offset):
    view = cuda.zeros((4, 6), ml_dtypes.bfloat16, ordinal=3)[1:, :2]
    capsule = view.__dlpack__(stream=1, max_version=max_version)
    raw = ctypes.string_at(capsule_pointer(capsule, name) + offset, TENSOR.size)
    data, *description, shape, strides, byte_offset = TENSOR.unpack(raw)
    assert data + byte_offset == view.pointer
    assert description == [2, 3, 2, 4, 16, 1]
    assert (ctypes.c_int64 * 2).from_address(shape)[:] == [3, 2]
    assert (ctypes.c_int64 * 2).from_address(strides)[:] == [6, 1]

"""The tests' virtual device under a small library that nvcc compiles."""

import ctypes
import re
import subprocess
import sys

import numpy as np
import pytest

from tests.devices.device import CudaError
from tests.devices.gpus import H100, RTX_4090
from tests.devices.virtual import Found, Mode
from tests.support.programs import run
from tests.support.projects import ROOT

pytestmark = pytest.mark.nvcc

INVALID_VALUE, INVALID_CONFIGURATION = 1, 9
STATIC_SHARED = 256

TWO_TESTS = """
import ctypes
def scale(values, count):
    return ctypes.CDLL({library!r}).swap_and_scale(values, ctypes.c_float(2), count, 0, None)
def test_overrun(cuda):
    scale(cuda.zeros(4, "f4"), 6)
def test_next(cuda):
    assert scale(cuda.zeros(4, "f4"), 4) == 0
"""


@pytest.fixture(scope="module")
def sample(virtual_device, toolkit_root, tmp_path_factory, request):
    path = tmp_path_factory.mktemp("sample") / "libsample.so"
    flags = ["-arch=sm_80", "-shared", "-Xcompiler=-fPIC", "-cudart=none", "--cudadevrt=none"]
    runtime = f"-Xlinker={toolkit_root}/lib/libcudart.so.13"
    source = request.path.with_name("sample.cu")
    subprocess.run([toolkit_root / "bin/nvcc", *flags, source, runtime, "-o", path], check=True)
    return ctypes.CDLL(str(path))


@pytest.fixture
def scale(sample):
    def launch(values, count=4, shared=0, stream=None):
        factor, stream = ctypes.c_float(10), ctypes.c_void_p(stream)
        return sample.swap_and_scale(values, factor, count, shared, stream)

    return launch


@pytest.fixture
def values(cuda):
    return cuda.array([1, 2, 3, 4], np.float32)


@pytest.mark.parametrize(
    ("mode", "recorded", "result"),
    [
        (Mode.IGNORE, 0, [1, 2, 3, 4]),
        (Mode.RECORD, 1, [1, 2, 3, 4]),
        (Mode.INTERPRET, 1, [20, 10, 40, 30]),
    ],
)
def test_the_mode_decides_how_far_a_launch_goes(cuda, scale, values, mode, recorded, result):
    cuda.mode = mode
    assert scale(values) == 0
    assert (cuda.launch_count, len(cuda.launches), values.numpy().tolist()) == (1, recorded, result)


def test_a_record_holds_the_whole_launch(cuda, scale):
    cuda.mode = Mode.RECORD
    values = cuda.phantom(1 << 30, np.float32)
    scale(values, count=130, shared=32, stream=0x70)
    (launch,) = cuda.launches
    assert "scale_kernel" in launch.name
    assert (launch.grid, launch.block) == ((3, 1, 1), (64, 1, 1))
    assert (launch.dynamic_shared, launch.stream) == (32, 0x70)
    assert launch.arguments == (values.pointer, 0x41200000, 130)


def test_a_kernels_fault_is_raised_when_its_result_is_read(scale, values):
    assert scale(values, count=6) == 0
    with pytest.raises(Found, match=r"OutOfBounds in .*scale_kernel"):
        values.numpy()


def test_the_use_of_an_empty_array_is_a_finding(cuda, scale):
    values = cuda.empty(4, np.float32)
    assert scale(values) == 0
    with pytest.raises(Found, match="UninitializedRead"):
        values.numpy()


def test_a_finding_that_no_test_claims_fails_that_test_alone(sample, tmp_path):
    (tmp_path / "test_two.py").write_text(TWO_TESTS.format(library=sample._name))
    command = [sys.executable, "-m", "pytest", "-p", "tests.devices.fixtures", tmp_path]
    printed = run(*command, cwd=ROOT, status=1).stdout
    assert re.findall(r"ERROR at teardown of (\w+)", printed) == ["test_overrun"]
    assert "OutOfBounds" in printed
    assert "2 passed, 1 error" in printed


def test_an_empty_grid_is_refused(scale, values):
    assert scale(values, count=0) == INVALID_CONFIGURATION


def test_shared_memory_past_48_kib_needs_a_raised_limit_that_fits(cuda, sample, scale, values):
    cuda.imitate(H100, RTX_4090)
    cuda.current = 1
    usual, most = 48 * 1024 - STATIC_SHARED, 99 * 1024 - STATIC_SHARED
    assert [scale(values, shared=size) for size in (usual, usual + 1)] == [0, INVALID_VALUE]
    assert [sample.raise_shared_limit(size) for size in (most + 1, most)] == [INVALID_VALUE, 0]
    assert [scale(values, shared=size) for size in (most, most + 1)] == [0, INVALID_VALUE]
    cuda.current = 0
    assert scale(values, shared=most) == INVALID_VALUE


def test_an_injected_error_strikes_once(cuda, scale, values):
    cuda.fail("cudaLaunchKernel", 700, after=1)
    assert [scale(values) for _ in range(3)] == [0, 700, 0]


def test_a_captured_launch_runs_only_when_it_is_replayed(cuda, scale, values):
    replay = cuda.capture(lambda stream: scale(values, stream=stream))
    assert values.numpy().tolist() == [1, 2, 3, 4]
    replay()
    replay()
    assert values.numpy().tolist() == [100, 200, 300, 400]


def test_a_capture_refuses_other_streams_and_waiting(cuda, scale, values):
    statuses = []
    with pytest.raises(CudaError, match="ended the capture"):
        cuda.capture(lambda stream: statuses.append(scale(values)))
    assert statuses == [906]
    with pytest.raises(CudaError, match="ended the capture"):
        cuda.capture(lambda stream: cuda.synchronize())

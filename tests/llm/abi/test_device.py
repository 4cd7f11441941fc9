"""How the exports use the CUDA runtime: its errors, the current device, the stream."""

import pytest

from tests.devices.gpus import A100, SMALL
from tests.devices.virtual import Mode
from tests.llm.abi import exports as abi
from tests.llm.abi.refusals import ORDERED

pytestmark = pytest.mark.units

NO_DRIVER, INVALID_DEVICE, NO_IMAGE, LAUNCH_FAILURE = 35, 101, 209, 719
MULTIPROCESSORS, SHARED_MEMORY = 16, 97  # cudaDeviceAttr

every_export = pytest.mark.parametrize("export", abi.COMPUTING, ids=lambda export: export.name)
exports_with_a_device = pytest.mark.parametrize(
    "export", [*abi.PRODUCTS, abi.REPACK], ids=lambda export: export.name
)


def on_device(export, ordinal):
    return {"device" if export.takes_struct else "dev": ordinal}


def cuda_status(export, stage, error):
    if not export.returns_status:
        return None
    if export in abi.EXPERTS:
        return stage << 16 | error
    return 4 if export.unit == "vllm_marlin" else 3


@every_export
def test_a_failed_launch_is_reported_and_not_left_for_the_caller(units, gpu, export):
    gpu.fail("cudaLaunchKernel", LAUNCH_FAILURE)
    status, error = units.call(export)
    assert status == cuda_status(export, 6, LAUNCH_FAILURE)
    assert "cudaErrorLaunchFailure" in error
    assert gpu.launch_count == 0
    assert gpu.cudart.cudaPeekAtLastError() == 0


@pytest.mark.parametrize("failing", [0, 1, 2])
def test_each_of_several_launches_is_checked(units, gpu, failing):
    gpu.fail("cudaLaunchKernel", after=failing)  # the permutation, 64 rows, and the other 6
    assert "cannot launch" in units.call(abi.LINEAR, **ORDERED, prob_m=70)[1]
    assert gpu.launch_count == failing


@every_export
def test_an_error_that_the_caller_left_is_neither_ours_nor_lost(units, gpu, export):
    assert gpu.cudart.cudaSetDevice(7) == INVALID_DEVICE
    assert units.call(export)[1] is None
    assert gpu.cudart.cudaGetLastError() == INVALID_DEVICE


@every_export
def test_no_driver(units, gpu, export):
    gpu.imitate()
    status, error = units.call(export)
    assert status == cuda_status(export, 1, NO_DRIVER)
    assert "no NVIDIA driver, or one too old for CUDA 13" in error


@pytest.mark.parametrize(
    ("stage", "function", "attribute"),
    [
        (1, "cudaDeviceGetAttribute", MULTIPROCESSORS),
        (2, "cudaDeviceGetAttribute", SHARED_MEMORY),
        (4, "cudaFuncGetAttributes", 0),
        (5, "cudaFuncSetAttribute", 0),
    ],
)
def test_the_experts_status_names_the_stage(units, gpu, stage, function, attribute):
    gpu.fail(function, LAUNCH_FAILURE, attribute=attribute)
    assert units.call(abi.INT4_EXPERTS)[0] == stage << 16 | LAUNCH_FAILURE
    assert gpu.launch_count == 0


def test_a_repack_with_no_code_for_the_gpu(units, gpu):
    gpu.fail("cudaLaunchKernel", NO_IMAGE)
    status, error = units.call(abi.REPACK)
    assert status == 5
    assert "--arch" in error


@exports_with_a_device
def test_the_launch_is_on_the_given_device_and_the_callers_is_restored(units, gpu, export):
    gpu.imitate(SMALL, A100)
    gpu.mode = Mode.RECORD
    assert units.call(export, **on_device(export, 1))[1] is None
    [launch] = gpu.launches
    assert (launch.device, gpu.current) == (1, 0)
    assert launch.grid[0] % A100.multiprocessors == 0


@exports_with_a_device
@pytest.mark.parametrize("fails", [False, True])
def test_a_thread_that_never_used_cuda_touches_only_the_given_device(units, gpu, export, fails):
    gpu.imitate(A100, A100)
    if fails:
        gpu.fail("cudaLaunchKernel")
    assert gpu.in_new_thread(lambda: units.call(export, **on_device(export, 1))) == {1}
    assert gpu.launch_count == (0 if fails else 1)


@exports_with_a_device
def test_the_callers_device_is_restored_after_a_failure(units, gpu, export):
    gpu.imitate(A100, A100)
    gpu.current = 1
    gpu.fail("cudaLaunchKernel")
    assert "cannot launch" in units.call(export)[1]
    assert gpu.current == 1


@exports_with_a_device
def test_a_device_that_is_not_there(units, export):
    status, error = units.call(export, **on_device(export, 1))
    assert status == cuda_status(export, 1, INVALID_DEVICE)
    assert "cannot select the device" in error


@every_export
def test_every_launch_is_on_the_given_stream(units, gpu, export):
    gpu.mode = Mode.RECORD
    units.call(export, stream=0x5150)
    assert {launch.stream for launch in gpu.launches} == {0x5150}


@pytest.mark.parametrize("export", [abi.CLASSIC, abi.LINEAR], ids=lambda export: export.name)
@pytest.mark.parametrize(("sms", "blocks"), [(-1, 108), (7, 7), (2**31 - 1, 108)])
def test_no_more_blocks_than_can_run_at_once(units, gpu, export, sms, blocks):
    gpu.mode = Mode.RECORD
    units.call(export, sms=sms)
    assert gpu.launches[0].grid == (blocks, 1, 1)


@pytest.mark.parametrize(("n", "launches"), [(256, 1), (320, 3), (192, 4)])
def test_narrow_tiles_take_only_as_many_slabs_as_the_workspace_has_locks_for(
    units, gpu, n, launches
):
    assert units.call(abi.CLASSIC, prob_m=1024, prob_n=n) == (0, None)
    assert gpu.launch_count == launches

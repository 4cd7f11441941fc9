"""A pytest plugin, for `-p kbuild.testing`. Its fixture `gpu` puts NumPy's arrays on a device.

That is the virtual GPU under `kbuild run` or `kbuild check`, and on a machine with no other.
"""

import ctypes
import os
from collections.abc import Generator

import pytest

from kbuild.checker import inside
from kbuild.checker.arrays import CudaDevice, DeviceArray
from kbuild.checker.running import SETTINGS_VARIABLE, STAND_INS, engine_folder, session
from kbuild.checker.settings import RunSettings
from kbuild.runtime.sealing import is_linked
from kbuild.targets.host import probe_gpus

__all__ = ["CudaDevice", "DeviceArray", "gpu"]

_CUDA_LIBRARIES = "libcudart.so.13", "libcuda.so.1"
_STARTED_HERE = pytest.StashKey[bool]()


@pytest.fixture(scope="session")
def gpu() -> CudaDevice:
    """Makes device arrays: `gpu.array(x)`, `gpu.empty(shape, dtype)`; `.numpy()` reads one."""
    if not inside.is_active() and not probe_gpus()[0]:
        pytest.fail("CUDA was loaded first, and has no GPU; use `kbuild run -- pytest`", False)
    return CudaDevice()


def pytest_configure(config: pytest.Config) -> None:
    """Before a test's module can bring in NVIDIA's runtime, whose place the virtual GPU takes."""
    if inside.is_active() or probe_gpus()[0] or any(map(is_linked, _CUDA_LIBRARIES)):
        return
    with session(RunSettings()) as started:
        # With no journal: each finding goes to the test that caused it.
        os.environ[SETTINGS_VARIABLE] = started.environment[SETTINGS_VARIABLE] + "journal=\n"
    for name in STAND_INS:
        ctypes.CDLL(str(engine_folder() / name), os.RTLD_GLOBAL)
    config.stash[_STARTED_HERE] = True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    return (yield from _watched(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    return (yield from _watched(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    return (yield from _watched(item))


def _watched(item: pytest.Item) -> Generator[None, None, None]:
    """A finding fails the test, and its error does not stick to the next one."""
    if not inside.is_active():
        return (yield)
    # What `kbuild run` is to report must not be claimed.
    is_ours = item.config.stash.get(_STARTED_HERE, False)
    earlier = 0 if is_ours else len(inside.findings())
    try:
        return (yield)
    finally:
        found = inside.claim_findings() if is_ours else inside.findings()[earlier:]
        inside.recover()
        if found:
            pytest.fail("\n".join(map(str, found)), pytrace=False)

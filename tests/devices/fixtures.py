"""For tests of any area. One that loads a unit asks for `cuda` or `virtual_device` first."""

import pytest

from tests.devices.virtual import VirtualDevice


@pytest.fixture(scope="session")
def virtual_device(tmp_path_factory):
    """The virtual GPU, loaded into this process for good: for fixtures that outlive one test."""
    return VirtualDevice(tmp_path_factory.mktemp("stand-in"))


@pytest.fixture
def cuda(virtual_device):
    """The virtual GPU as new: a small A100 that interprets. Any finding fails the test."""
    virtual_device.reset()
    yield virtual_device
    try:
        virtual_device.raise_findings()
    finally:
        virtual_device.reset()

"""Each numerical test runs on the virtual GPU, and under `-m gpu` on a real device."""

import functools

import pytest

import kbuild
from tests.devices.device import real_device, require_own_run
from tests.llm.kernels.problems import Problems


@pytest.fixture(params=["virtual", pytest.param("real", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "virtual":
        return request.getfixturevalue("cuda")
    require_own_run(request.session)
    found, reason = real_device()
    return found or pytest.fail(f"no GPU here: {reason}")


@pytest.fixture(scope="session")
def verified(ferrum_bundle, ferrum_public_key):
    return kbuild.verify(ferrum_bundle, trust=[ferrum_public_key])


@pytest.fixture(scope="session")
def load_once(verified):
    """A function, since the units must be loaded after the runtime that they are to use."""
    return functools.cache(lambda: kbuild.load(verified))


@pytest.fixture
def kernels(device, load_once):
    return load_once()


@pytest.fixture
def problems(kernels, device):
    return Problems(kernels, device)


@pytest.fixture
def emulated(cuda, load_once):
    """Problems for tests that look at launches, which only the virtual GPU can show."""
    return Problems(load_once(), cuda)

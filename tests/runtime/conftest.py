import pytest

import kbuild
from tests.devices.virtual import Mode
from tests.support.bundles import make_bundle, make_key


@pytest.fixture
def verified(tmp_path):
    """Signs and verifies a bundle of the given libraries, in `tmp_path / name`."""
    key = make_key(tmp_path)

    def make(name="demo", **libraries):
        bundle = make_bundle(tmp_path / name, key, name=name, **libraries)
        return kbuild.verify(bundle, trust=[key.public])

    return make


@pytest.fixture(scope="session")
def kernels(virtual_device, ferrum_bundle, ferrum_public_key):
    return kbuild.load(kbuild.verify(ferrum_bundle, trust=[ferrum_public_key]))


@pytest.fixture
def recorder(cuda):
    """A device that keeps its launches and computes nothing."""
    cuda.mode = Mode.RECORD
    return cuda

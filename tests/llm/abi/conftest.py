import pytest

from tests.devices.gpus import A100
from tests.devices.virtual import Mode
from tests.llm.abi.exports import Units


@pytest.fixture
def gpu(cuda):
    """An A100 that checks and counts launches, and runs none."""
    cuda.mode = Mode.IGNORE
    cuda.imitate(A100)
    return cuda


@pytest.fixture
def units(gpu, ferrum_bundle):
    return Units(ferrum_bundle)

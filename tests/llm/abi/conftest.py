import pytest

from tests.emulator.emulator import Mode
from tests.emulator.gpus import A100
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

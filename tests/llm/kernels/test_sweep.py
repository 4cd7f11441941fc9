"""Every M from 1 to 4096 launches on real GPUs' limits, without interpreting.

The virtual GPU refuses a launch whose kernel is not in the library, or whose shared memory or
registers the imitated one does not have. The unit then fails the call.
"""

import numpy as np
import pytest

from tests.devices.gpus import A100, H100, RTX_4090
from tests.devices.virtual import Mode
from tests.llm.kernels import raw
from tests.llm.kernels.layers import Format
from tests.llm.kernels.variants import ATTENTION, CLASSIC, EXPERTS, FEATURED_ATTENTION, LINEAR

pytestmark = [
    pytest.mark.units,
    pytest.mark.slow,
    pytest.mark.parametrize("gpu", [A100, RTX_4090, H100], ids=lambda gpu: gpu.name),
]

ROWS = range(1, 4097)
# (K, N): a square layer, a wide one, and one that only each of the small tiles divides.
SHAPES = (4096, 4096), (8192, 28672), (1024, 1088), (1088, 1152)


@pytest.fixture
def swept(emulated, gpu):
    """No kernel runs, so a small problem lends its pointers to calls of any size."""
    emulated.device.imitate(gpu)
    emulated.device.mode = Mode.IGNORE
    return emulated


def sweep(problems, export, order, values):
    launch = raw.prepare(problems.kernels, export, order, values, "m")
    for rows in ROWS:
        before = problems.device.launch_count
        launch(rows)
        assert problems.device.launch_count > before, f"nothing was launched for {rows}"


def shapes(format):
    group = format.group or 64
    for k, n in SHAPES:
        if k % group == 0:
            yield {"k": k, "lda": k, "n": n, "groups": k // group if group > 0 else 1}


@pytest.mark.parametrize("variant", LINEAR, ids=str)
def test_linear(swept, variant):
    values = raw.linear_values(swept.linear(variant.format, 1, 256, 128), swept.device)
    for shape in shapes(variant.format):
        sweep(swept, "ferrum_marlin_mm", raw.MARLIN_FIELDS, values | shape)


@pytest.mark.parametrize("variant", CLASSIC, ids=str)
def test_classic(swept, variant):
    values = raw.product_values(swept.classic(variant.format, 1, 256, 128))
    for shape in shapes(variant.format):
        sweep(swept, "marlin_cuda", raw.CLASSIC, values | shape)


@pytest.mark.parametrize("variant", EXPERTS, ids=str)
def test_experts(swept, variant):
    export, order, types = raw.experts_export(variant.format.activation, variant.format.weight)
    values = raw.experts_values(swept.experts(variant.format, [[0, 1]], 256, 128)) | types
    for shape in shapes(variant.format):
        for block in (8, 16, 32, 48, 64):
            sweep(swept, export, order, values | shape | {"block": block})


@pytest.mark.parametrize("variant", ATTENTION + FEATURED_ATTENTION, ids=str)
def test_attention_up_to_long_contexts(swept, variant):
    feature = {"softcap": 30} if variant in FEATURED_ATTENTION else {}
    problem = swept.attention(variant.format, [1], **feature)
    tables = swept.device.phantom((1, 1 << 13), np.int32)
    scratch = swept.device.phantom(1 << 20, np.float32)
    for version, longest in ((1, 24_000), (2, 1 << 17)):
        for length in range(longest, 0, -longest // 100):
            problem.launch(
                block_tables=tables, scratch=scratch, max_seq_len=length, version=version
            )
    assert swept.device.launch_count == 100 + 2 * 100


def test_the_launches_of_a_product_share_out_its_rows_exactly(swept):
    values = raw.linear_values(swept.linear(Format(), 1, 256, 128), swept.device)
    shape = {"k": 4096, "lda": 4096, "n": 14336, "groups": 32}
    launch = raw.prepare(swept.kernels, "ferrum_marlin_mm", raw.MARLIN_FIELDS, values | shape, "m")
    swept.device.mode = Mode.RECORD
    for rows in ROWS:
        launch(rows)
        done = 0
        for part in swept.device.launches:
            a, _, c, *_ = arguments = part.arguments
            assert a == values["A"].pointer + done * 4096 * 2
            assert c == values["C"].pointer + done * 14336 * 2
            done += arguments[11]
        assert done == rows
        swept.device.launches.clear()

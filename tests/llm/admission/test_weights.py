"""A weight's geometry is validated before any kernel is considered."""

import pytest

from kbuild.errors import InvalidArtifact
from kbuild.llm import formats
from kbuild.llm.admission.capabilities import Capabilities
from kbuild.llm.formats import MXFP4_FORMAT, UNQUANTISED, Format, integers
from kbuild.llm.formats.weights import Weight, validate
from tests.support.checkpoints import gptq, gptq_tensors, llama

GPTQ = integers(formats.GPTQ, 4, 128, symmetric=True)
AWQ = integers(formats.AWQ, 4, 128, symmetric=False)
MARLIN = integers(formats.MARLIN, 4, 128, symmetric=True)


@pytest.mark.parametrize(
    "weight",
    [
        Weight(UNQUANTISED, (), ()),
        Weight(UNQUANTISED, (3, 5), (3, 5)),
        Weight(GPTQ, (64, 128), (16, 64)),
        Weight(integers(formats.GPTQ, 3, 128, symmetric=True), (64, 128), (12, 64)),
        Weight(AWQ, (64, 128), (128, 8)),
        Weight(MARLIN, (64, 128), (8, 128)),
        Weight(MXFP4_FORMAT, (4, 8), (4, 16)),
        Weight(GPTQ, (64, 128)),
    ],
)
def test_well_formed(weight):
    assert validate("w", weight) is None


@pytest.mark.parametrize(
    ("weight", "cause"),
    [
        (Weight(GPTQ, (64, 128), (1024,)), "rank 1"),
        (Weight(UNQUANTISED, (), (1,)), "rank 1"),
        (Weight(GPTQ, (), ()), "rank 0"),
        (Weight(GPTQ, (0, 128)), "extent of zero"),
        (Weight(GPTQ, (64, 128), (16, 0)), "extent of zero"),
        (Weight(GPTQ, (2**31, 128)), "overflows"),
        (Weight(UNQUANTISED, (2**30,) * 3), "overflows"),
        (Weight(GPTQ, (64, 128), (128, 64)), "no packed axis"),
        (Weight(GPTQ, (64, 128), (128, 8)), "GPTQ packs along K alone"),
        (Weight(AWQ, (64, 128), (16, 64)), "AWQ packs along N alone"),
        (Weight(integers(formats.GPTQ, 4, 0, symmetric=True), (64, 128)), "group size is 0"),
        (Weight(integers(formats.GPTQ, 4, -2, symmetric=True), (64, 128)), "group size is -2"),
        (Weight(GPTQ, (64, 128), (17, 64)), "17 words hold 136 4-bit values, not 128"),
        (Weight(GPTQ, (64, 12), (2, 64)), "2 words hold 16 4-bit values, not 12"),
        (Weight(MARLIN, (64, 120), (7, 128)), "120 is not divisible by the tile's 16 rows"),
        (Weight(MXFP4_FORMAT, (4, 8), (4, 15)), "8 values in blocks of 32 take 32, not 30"),
        (Weight(MXFP4_FORMAT, (4, 8), (4, 32)), "8 values in blocks of 32 take 32, not 64"),
        (Weight(formats.fp8(), (64, 128), (128, 64)), r"config gives \[64, 128\]"),
        (Weight(Format(formats.RAW, "bytes"), (64, 128), (64, 128)), "no linear weight"),
    ],
)
def test_malformed(weight, cause):
    with pytest.raises(InvalidArtifact, match=cause):
        validate("w", weight)


class Watched(Capabilities, frozen=True):
    def matching(self, **traits):
        raise LookupError("a capability was queried")


def test_a_malformed_weight_causes_no_capability_query(admit):
    watched = Watched(kernels=(), exports={}, is_bundle=True)
    last = "model.layers.1.mlp.down_proj"
    with pytest.raises(InvalidArtifact, match=last):
        admit(llama(gptq()), {f"{last}.qweight": ("I32", [1791, 4096])}, offered=watched)
    with pytest.raises(InvalidArtifact, match="group size is 0"):
        admit(llama(gptq(0)), offered=watched)
    with pytest.raises(LookupError):
        admit(llama(gptq()), gptq_tensors(last, 14336, 4096), offered=watched)

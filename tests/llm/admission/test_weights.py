"""A weight's geometry is validated before any kernel is considered."""

import pytest

from kbuild.errors import InvalidArtifact
from kbuild.llm import formats
from kbuild.llm.admission.capabilities import Capabilities
from kbuild.llm.formats import MXFP4_FORMAT, UNQUANTISED, Format, integers
from kbuild.llm.formats.weights import StoredWeight, validate
from tests.support.checkpoints import gptq, gptq_tensors, llama

GPTQ = integers(formats.GPTQ, 4, 128, symmetric=True)
AWQ = integers(formats.AWQ, 4, 128, symmetric=False)
MARLIN = integers(formats.MARLIN, 4, 128, symmetric=True)


@pytest.mark.parametrize(
    "weight",
    [
        StoredWeight(UNQUANTISED, (), ()),
        StoredWeight(UNQUANTISED, (3, 5), (3, 5)),
        StoredWeight(GPTQ, (64, 128), (16, 64)),
        StoredWeight(integers(formats.GPTQ, 3, 128, symmetric=True), (64, 128), (12, 64)),
        StoredWeight(AWQ, (64, 128), (128, 8)),
        StoredWeight(MARLIN, (64, 128), (8, 128)),
        StoredWeight(MXFP4_FORMAT, (4, 8), (4, 16)),
        StoredWeight(GPTQ, (64, 128)),
    ],
)
def test_well_formed(weight):
    assert validate("w", weight) is None


@pytest.mark.parametrize(
    ("weight", "cause"),
    [
        (StoredWeight(GPTQ, (64, 128), (1024,)), "rank 1"),
        (StoredWeight(UNQUANTISED, (), (1,)), "rank 1"),
        (StoredWeight(GPTQ, (), ()), "rank 0"),
        (StoredWeight(GPTQ, (0, 128)), "extent of zero"),
        (StoredWeight(GPTQ, (64, 128), (16, 0)), "extent of zero"),
        (StoredWeight(GPTQ, (2**31, 128)), "overflows"),
        (StoredWeight(UNQUANTISED, (2**30,) * 3), "overflows"),
        (StoredWeight(GPTQ, (64, 128), (128, 64)), "no packed axis"),
        (StoredWeight(GPTQ, (64, 128), (128, 8)), "GPTQ packs along K alone"),
        (StoredWeight(AWQ, (64, 128), (16, 64)), "AWQ packs along N alone"),
        (StoredWeight(integers(formats.GPTQ, 4, 0, symmetric=True), (64, 128)), "group size is 0"),
        (
            StoredWeight(integers(formats.GPTQ, 4, -2, symmetric=True), (64, 128)),
            "group size is -2",
        ),
        (StoredWeight(GPTQ, (64, 128), (17, 64)), "17 words hold 136 4-bit values, not 128"),
        (StoredWeight(GPTQ, (64, 12), (2, 64)), "2 words hold 16 4-bit values, not 12"),
        (StoredWeight(MARLIN, (64, 120), (7, 128)), "120 is not divisible by the tile's 16 rows"),
        (StoredWeight(MXFP4_FORMAT, (4, 8), (4, 15)), "8 values in blocks of 32 take 32, not 30"),
        (StoredWeight(MXFP4_FORMAT, (4, 8), (4, 32)), "8 values in blocks of 32 take 32, not 64"),
        (StoredWeight(formats.fp8(), (64, 128), (128, 64)), r"config gives \[64, 128\]"),
        (StoredWeight(Format(formats.RAW, "bytes"), (64, 128), (64, 128)), "no linear weight"),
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

"""The examples that wrap other projects' kernels."""

import pytest

import kbuild
from kbuild.binary.demangle import demangle
from tests.support.bundles import make_key
from tests.support.projects import ROOT

pytestmark = [pytest.mark.nvcc, pytest.mark.download]

# Each one's call, and a part of the name of the other project's kernel.
EXAMPLES = {
    "cutlass": ("linear", "cutlass::gemm::kernel::Gemm"),
    "ggml": ("rms_norm", "rms_norm_f32"),
    "flashinfer": ("attend", "SingleDecodeWithKVCacheKernel"),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_builds_from_its_pins_and_passes_the_check(name, tmp_path):
    call, kernel = EXAMPLES[name]
    recipe, key = ROOT / "examples" / name / "kbuild.toml", make_key(tmp_path)
    bundle = kbuild.build(recipe, out=tmp_path / "bundle", key=key.private).path
    (unit,) = kbuild.check(bundle, recipe=recipe, trust=key.public, timeout=600).units
    assert unit.compared == [call]
    assert unit.executed
    assert all(kernel in each for each in demangle(unit.executed).values())

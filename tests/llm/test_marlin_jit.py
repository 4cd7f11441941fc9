"""The warning about Marlin's experts, where only JIT takes them to SM 12.x."""

import pytest

import kbuild
from kbuild.bundle.note import CallRecord, note_statement
from kbuild.llm.ferrum import find_recipe
from tests.support.bundles import make_bundle, make_library
from tests.support.checkpoints import gptq, llama, qwen_moe, write_model
from tests.support.fatbins import container


@pytest.mark.parametrize(
    ("name", "images", "gpu", "warned"),
    [
        ("vllm_moe_marlin", "sm_80 compute_80", "RTX 5090", True),
        ("vllm_moe_marlin", "sm_100 compute_100", "12.1", True),
        ("vllm_moe_marlin", "sm_120a compute_80", "12.1", True),
        ("vllm_moe_marlin", "sm_120 compute_80", "12.1", False),
        ("vllm_moe_marlin", "compute_80 compute_120", "12.0", False),
        ("vllm_moe_marlin", "sm_80 compute_80", "B200", False),
        ("vllm_moe_marlin_ext", "sm_80 compute_80", "RTX 5090", True),
        ("vllm_moe_marlin_ext", "sm_120 compute_80", "RTX 5090", False),
        ("vllm_marlin", "sm_80 compute_80", "12.0", False),
    ],
)
def test_verify(tmp_path, key, name, images, gpu, warned):
    unit, code = find_recipe("ferrum").units[name], [container(*images.split())]
    calls = (CallRecord(export, each.text) for export, each in unit.declarations.items())
    notes = "".join(map(note_statement, calls))
    library = make_library(
        name, unit.exports, operator=unit.operator, containers=code, source=notes
    )
    bundle = make_bundle(tmp_path / "b", key, **{name: library})
    warnings = kbuild.verify(bundle, trust=key.public, gpus=gpu).warnings
    assert ["12.0 added to --arch" in warning for warning in warnings] == [True] * warned


@pytest.mark.units
def test_admit_warns_only_a_model_with_experts(tmp_path, ferrum_bundle, ferrum_public_key):
    def warned(settings, gpu):
        report = kbuild.admit(write_model(tmp_path, settings), bundle=verified, gpu=gpu)
        return any("12.0 added to --arch" in note for note in report.notes)

    verified = kbuild.verify(ferrum_bundle, trust=ferrum_public_key)
    assert warned(qwen_moe(gptq()), "RTX 5090")
    assert not warned(qwen_moe(gptq()), "H100")
    assert not warned(llama(gptq()), "RTX 5090")

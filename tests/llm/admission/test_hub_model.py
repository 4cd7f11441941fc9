"""A real model, in the folder where the hub's client leaves it."""

import shlex

import pytest

import kbuild
from tests.support.checkpoints import operation

pytestmark = [pytest.mark.download, pytest.mark.slow]


@pytest.fixture(scope="module")
def smollm(downloads):
    from huggingface_hub import snapshot_download

    # The repository also holds a gigabyte of ONNX exports and training logs.
    files = ["config.json", "model.safetensors"]
    return snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files, cache_dir=downloads / "hub"
    )


def test_its_header_lists_every_projection(smollm):
    report = kbuild.admit(smollm)
    assert report.needs == {"vllm_paged_attention_ext": ("bf16_kvbf16_h64",)}
    assert operation(report, "k_proj").shape == {"k": 576, "n": 192}
    assert report.notes == ()


@pytest.mark.units
@pytest.mark.nvcc
def test_the_default_bundle_serves_it_and_the_remedy_builds_one_for_an_fp8_cache(
    smollm, cli, tmp_path, ferrum_bundle, ferrum_public_key
):
    # The tests' bundle has more units than a default build.
    default_units = [unit.name for unit in kbuild.plan().units]
    default = kbuild.verify(ferrum_bundle, trust=[ferrum_public_key], units=default_units)
    assert kbuild.admit(smollm, bundle=default).needs == {"vllm_attention": ("bf16_kvbf16_h64",)}
    with pytest.raises(kbuild.MissingCapability, match=r"fp8.*head_dim=64") as refused:
        kbuild.admit(smollm, bundle=default, kv_dtype="fp8")

    program, *arguments = shlex.split(refused.value.remedy.split("`")[1])
    assert program == "kbuild"
    bundle = tmp_path / "bundle"
    assert cli(*arguments, "--out", bundle).status == 0
    assert [file.name for file in bundle.glob("*.so")] == ["libvllm_paged_attention_ext.so"]
    assert cli("admit", smollm, "--bundle", bundle, "--gpu", "A100", "--kv-dtype=fp8").status == 0
    assert cli("verify", bundle, "--model", smollm, "--kv-dtype=fp8").status == 0
    assert cli("admit", smollm, "--bundle", bundle).status == 1

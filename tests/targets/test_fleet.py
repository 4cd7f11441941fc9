"""`--gpu` picks the fewest architectures that serve a fleet."""

import pytest

import kbuild
from kbuild.errors import InvalidTarget, InvalidUsage, UnsupportedTarget
from kbuild.targets.fleet import closest_targets
from kbuild.targets.gpus import parse_gpu
from tests.support.checkpoints import gptq, llama, write_model

RECIPE = """
[bundle]
name = "fleet"
version = "1"

[units.mine]
operator = "fleet.cuda.mine"
sources = ["kernel.cu"]
exports = ["run"]
"""


def targets(*recipe, **choice):
    return " ".join(map(str, kbuild.plan(*recipe, **choice).units[0].targets))


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [
        ("L4", "8.9"),
        (["L4", "H100", "A100", "A10", "H200"], "8.0 9.0"),
        (["RTX 4090", "A10"], "8.6"),
        (["A100", "Orin"], "8.0 8.7"),
        (["B300", "B200", "GB10", "RTX 5090"], "10.0 12.0"),
    ],
)
def test_the_fewest_that_need_no_jit(monkeypatch, gpus, expected):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "7.5")
    assert targets(gpus=gpus) == expected


def test_a_unit_for_later_gpus_keeps_their_architecture(tmp_path):
    (tmp_path / "kernel.cu").write_text("__global__ void kernel() {}\n")
    (tmp_path / "kbuild.toml").write_text(RECIPE + 'min_arch = "8.9"')
    assert targets(tmp_path / "kbuild.toml", gpus=["A100", "L4"]) == "8.9"


def test_an_older_toolkit_reaches_a_gpu_through_its_family():
    assert [str(each) for each in closest_targets([parse_gpu("B300")], (12, 8))] == ["10.0"]
    with pytest.raises(InvalidTarget, match="no longer compiles"):
        closest_targets([parse_gpu("V100")], (13, 0))


def test_the_driver_must_load_the_code(cli):
    assert cli("plan", "--gpu=H100", "--driver=580.65", "--json").json["ok"]
    with pytest.raises(UnsupportedTarget, match=r"needs a driver for CUDA 13\.0.*a CUDA 12\.8"):
        kbuild.plan(gpus="H100", driver="570.133.20")


def test_a_model_must_run_on_the_whole_fleet(tmp_path):
    with pytest.raises(UnsupportedTarget, match="T4"):
        kbuild.plan(models=write_model(tmp_path, llama(gptq())), gpus=["T4", "A100"])


@pytest.mark.parametrize("choice", [{"gpus": "H100", "arch": "9.0"}, {"driver": "13.0"}])
def test_options_that_do_not_go_together(choice):
    with pytest.raises(InvalidUsage):
        kbuild.plan(**choice)

"""`kbuild admit`, and the examples of docs/models.md."""

import shlex
import subprocess
import sys

import pytest

import kbuild
from kbuild.errors import InvalidArtifact
from kbuild.llm.checkpoints.families import FAMILIES
from tests.support.checkpoints import gptq, llama
from tests.support.manual import blocks, page

PAGE = "docs/models.md"


@pytest.fixture
def documented_model(tmp_path, monkeypatch):
    for name, text in zip(("qwen", "rotated"), blocks(PAGE, "json"), strict=True):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(text)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("example", blocks(PAGE, "console"), ids=lambda text: text.splitlines()[0])
def test_the_pages_commands_print_what_it_shows(documented_model, cli, example):
    command, shown = example.split("\n", 1)
    outcome = cli(*shlex.split(command.removeprefix("$ kbuild ")))
    assert (outcome.stdout + outcome.stderr).split() == shown.split()


def test_the_pages_python_runs(documented_model):
    names = {}
    exec(blocks(PAGE, "python")[0], names)
    assert names["plan"].kernel_count < kbuild.plan().kernel_count / 5


def test_the_page_lists_every_family():
    assert [family for family in FAMILIES if f"`{family}`" not in page(PAGE)] == []


def test_json_has_the_whole_report(cli, folder):
    answer = cli("admit", folder(llama(gptq())), "--tp", 2, "--only", "linear", "--json").json
    assert (answer["ok"], answer["tp"], answer["qkv"]) == (True, 2, "separate")
    assert answer["needs"] == {"vllm_marlin": ["f16_u4b8_g128"]}
    first = answer["operations"][0]
    assert (first["shape"], first["exports"]) == ({"k": 4096, "n": 2048}, ["ferrum_marlin_mm"])


def test_a_refusal_has_its_parts_as_fields(cli, folder):
    outcome = cli("admit", folder(llama(head_dim=100)), "--json")
    assert (outcome.status, outcome.kinds) == (1, ["MissingCapability"])
    assert outcome.json["errors"][0].keys() >= {"operation", "storage", "geometry", "requirement"}


@pytest.mark.parametrize("flags", [["--tp", "0"], ["--gpu", "Z9"], ["--trust", "key.pem"]])
def test_wrong_usage(cli, folder, flags):
    assert cli("admit", folder(llama()), *flags).status == 2


def test_a_configs_text_does_not_drive_the_terminal(cli, folder):
    outcome = cli("admit", folder(llama(model_type="\x1b[2Jx{0}")))
    assert r"\x1b[2Jx{0}" in outcome.stderr


def test_a_plan_refuses_a_report_made_for_another_type_or_target(folder):
    report = kbuild.admit(folder(llama(gptq())), tp=2, gpu="A100")
    planned = kbuild.plan(models=[report], tp=2, dtype="float16")
    assert {unit.name for unit in planned.units} == set(report.needs)
    for other in ({"dtype": "bfloat16"}, {"tp": 1}, {"kv_dtype": "fp8"}, {"arch": "9.0"}):
        with pytest.raises(InvalidArtifact, match="was made for"):
            kbuild.plan(models=[report], **other)


def test_without_a_bundle_nothing_heavy_is_imported(folder):
    script = "import sys, kbuild; kbuild.admit(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", script, folder(llama(gptq()))]
    imported = set(
        subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    )
    assert not imported & {"numpy", "securesystemslib", "cryptography", "elftools"}


@pytest.mark.units
def test_a_bundle_is_verified_and_held_to_the_gpu(cli, folder, ferrum_bundle, ferrum_public_key):
    asked = ("admit", folder(llama(gptq())), "--bundle", ferrum_bundle, "--json")
    assert cli(*asked).kinds == ["BadSignature"]
    assert cli(*asked, "--trust", ferrum_public_key, "--gpu", "H100").json["gpu"] == "sm_90"
    (error,) = cli(*asked, "--trust", ferrum_public_key, "--gpu", "T4").json["errors"]
    assert (error["kind"], error["remedy"]) == ("UnsupportedTarget", "cannot be built")


@pytest.mark.parametrize("command", [["admit"], ["plan", "--model"]])
def test_the_remedy_for_keys_that_are_not_understood_works(cli, folder, command):
    model = folder(llama(gptq(rotation="random") | {"it's odd": 1}))
    (error,) = cli(*command, model, "--json").json["errors"]
    flags = shlex.split(error["remedy"].partition("pass ")[2])
    assert flags == ["--ignore-key", "rotation", "--ignore-key", "it's odd"]
    assert cli(*command, model, *flags[:2]).status == 1
    assert cli(*command, model, *flags).status == 0


@pytest.mark.parametrize("command", ["plan", "verify"])
def test_ignoring_a_key_needs_a_model(cli, command):
    outcome = cli(command, "--ignore-key", "rotation")
    assert outcome.status == 2
    assert "--model" in outcome.stderr

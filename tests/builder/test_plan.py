import json

import pytest

import kbuild
from kbuild.errors import InvalidArtifact, InvalidRecipe, InvalidUsage, UnsupportedTarget
from tests.support.checkpoints import gptq, llama, write_model
from tests.support.programs import run
from tests.support.projects import ROOT

SAXPY = ROOT / "examples/saxpy/kbuild.toml"
FOUR = ["marlin", "vllm_marlin", "vllm_moe_marlin", "vllm_paged_attention_v2"]


def selected(**choice):
    return {unit.name: unit.variants for unit in kbuild.plan(**choice).units}


@pytest.fixture
def model(tmp_path):
    def write(name, dtype="float16", group_size=128):
        return write_model(tmp_path / name, llama(gptq(group_size), torch_dtype=dtype))

    return write


def test_the_default_plan_begins_with_the_four_units(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("KBUILD_CACHE_DIR", str(tmp_path / "cache"))
    plan = cli("plan", "--json", "--arch", "8.0 10.0f+PTX").json
    assert [unit["name"] for unit in plan["units"]][:4] == FOUR
    assert all(unit["archs"] == ["sm_80", "sm_100f"] for unit in plan["units"])
    assert plan["kernel_count"] == len(plan["summaries"])
    assert sum(each["entry"] == "Marlin" for each in plan["summaries"]) == 450
    assert not (tmp_path / "cache").exists()


def test_units_keep_the_recipes_order_and_count_once():
    assert list(selected(units=["vllm_marlin", "marlin,vllm_marlin"])) == FOUR[:2]


def test_variants_are_chosen_by_name_glob_and_unit():
    assert selected(variants="vllm_marlin:*_nvfp4_*") == {
        "vllm_marlin": ("bf16_nvfp4_g16", "f16_nvfp4_g16")
    }
    assert list(selected(variants="f16_u4b8_g128")) == FOUR[:3]
    assert selected(variants="f16_u4b8_g128", units="marlin") == {"marlin": ("f16_u4b8_g128",)}
    more = selected(variants=["default", "vllm_paged_attention_ext:bf16_kvfp8_h64"])
    assert more == selected() | {"vllm_paged_attention_ext": ("bf16_kvfp8_h64",)}


@pytest.mark.parametrize(
    ("choice", "hint"),
    [({"units": "marlim"}, "marlin"), ({"variants": "f16_nvfp4_g61"}, "f16_nvfp4_g16")],
)
def test_an_unknown_name_gets_a_suggestion(choice, hint):
    with pytest.raises(InvalidUsage, match=f"did you mean {hint}"):
        kbuild.plan(**choice)


def test_models_add_up_to_just_what_they_need(model):
    attention = {"vllm_paged_attention_v2": ("f16_kvf16_h128",)}
    assert selected(models=model("a")) == {"vllm_marlin": ("f16_u4b8_g128",)} | attention
    both = selected(models=[model("a"), model("b", group_size=32)])
    assert both == {"vllm_marlin": ("f16_u4b8_g32", "f16_u4b8_g128")} | attention


def test_a_unit_that_a_model_needs_is_never_left_out(model):
    with pytest.raises(UnsupportedTarget, match="vllm_marlin"):
        kbuild.plan(models=model("a"), arch="7.5")


@pytest.mark.parametrize("other", [{"dtype": "bfloat16"}, {"tp": 2}, {"arch": "9.0"}])
def test_a_report_made_for_another_type_or_target_is_refused(model, other):
    report = kbuild.admit(model("a"), gpu="A100")
    assert kbuild.plan(models=report, dtype="float16") == kbuild.plan(models=model("a"))
    with pytest.raises(InvalidArtifact, match="it was made for"):
        kbuild.plan(models=report, **other)


def test_flags_win_over_kbuilds_variables_and_those_over_torchs(monkeypatch):
    def archs(**choice):
        return [str(target) for target in kbuild.plan(SAXPY, **choice).units[0].targets]

    assert archs() == ["8.0+PTX"]
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.6;9.0")
    assert archs() == ["8.6", "9.0"]
    monkeypatch.setenv("KBUILD_ARCH", "sm_89")
    assert archs() == ["8.9"]
    assert archs(arch="12.0f") == ["12.0f"]
    monkeypatch.setenv("KBUILD_UNITS", "vllm_marlin; marlin")
    assert list(selected()) == FOUR[:2]
    assert list(selected(units="marlin")) == ["marlin"]


def test_a_limited_unit_says_what_stays_uncovered(project, cli):
    project.extend('archs = ["9.0a"]')
    arguments = ["plan", "--recipe", project.recipe, "--arch"]
    (unit,) = cli(*arguments, "9.0;12.0", "--json").json["units"]
    assert (unit["archs"], unit["uncovered"]) == (["sm_90a"], ["12.0"])
    assert "12.0 stays uncovered and the unit is left out" in cli(*arguments, "12.0").stdout


def test_a_target_that_the_toolkit_lacks_is_refused_before_any_compile(project, cli):
    outcome = cli("build", *project.arguments, "--arch", "7.0", "--json")
    assert (outcome.status, outcome.kinds) == (2, ["InvalidTarget"])
    assert not (project.folder.parent / "cache").exists()


def test_an_empty_plan_is_valid():
    plan = kbuild.plan(units="none")
    assert (plan.kernel_count, plan.summaries, len(plan.fingerprint)) == (0, (), 16)


def test_summaries_by_index_and_by_work_item_agree():
    plan = kbuild.plan(units="marlin vllm_paged_attention_v2")
    by_item = [each for item in plan.work_items for each in plan.summaries_of(item.id)]
    assert by_item == [plan.summary(index) for index in range(plan.kernel_count)]
    assert plan.summary(0).variant == "f16_u4b8_g-1"
    for index in (-1, plan.kernel_count):
        with pytest.raises(InvalidArtifact):
            plan.summary(index)
    with pytest.raises(InvalidArtifact):
        plan.summaries_of("marlin.unknown")
    with pytest.raises(AttributeError):
        plan.units = ()


def test_undeclared_kernels_are_read_from_the_source(project):
    source = """// __global__ void old(int) {}
        __global__ void declared(int);
        template <int N> __global__ void __launch_bounds__(128, 2) first(float* x) {}
        extern "C" __global__ void second() {}"""
    project.write({"k.cu": source}).replace("answer.c", "k.cu")
    assert [each.entry for each in kbuild.plan(project.recipe).summaries] == ["first", "second"]


def test_globs_find_each_source_once_and_must_find_one(project):
    project.write({"a/k.cu": "", "b/k.cu": ""}).replace('"answer.c"', '"**/*.cu", "a/k.cu"')
    items = kbuild.plan(project.recipe).work_items
    assert [item.source for item in items] == ["a/k.cu", "b/k.cu"]
    assert len({item.id for item in items}) == 2
    with pytest.raises(InvalidRecipe, match=r"no file matches \*\*/\*\.cpp"):
        kbuild.plan(project.replace("*.cu", "*.cpp").recipe)


def test_the_fingerprint_changes_with_every_input(project, model):
    def of_project():
        return kbuild.plan(project.recipe).fingerprint

    seen = [of_project()]
    assert of_project() == seen[0]
    for change in (
        lambda: project.write({"include/value.h": "#define VALUE 1\n"}),
        lambda: project.replace('"1.0"', '"1.1"'),
        lambda: project.extend("defines.A = 1"),
        lambda: project.extend('flags = ["--use_fast_math"]'),
    ):
        change()
        seen.append(of_project())
    for choice in (
        {},
        {"arch": "8.0"},
        {"units": "marlin"},
        {"models": model("a")},
        {"models": model("a"), "tp": 2},
        {"models": model("a"), "kv_dtype": "fp8"},
        {"models": model("b", dtype="bfloat16")},
    ):
        seen.append(kbuild.plan(**choice).fingerprint)
    assert len(set(seen)) == len(seen)


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        ('["include"]', '["absent"]', "include_dirs"),
        ("exports", 'headers = ["absent"]\nexports', "headers"),
        ("version", 'licenses = ["absent"]\nversion', "licenses"),
    ],
)
def test_a_plan_refuses_a_path_that_the_build_would(project, old, new, place):
    with pytest.raises(InvalidRecipe, match=f"{place}: nothing matches absent"):
        kbuild.plan(project.replace(old, new).recipe)


def test_a_count_that_the_recipe_does_not_give_is_called_an_estimate(project, cli):
    assert not kbuild.plan().estimated
    assert not cli("plan", "--recipe", project.recipe, "--json").json["estimated"]
    project.write({"k.cu": "template <int N> __global__ void k() {}"}).replace("answer.c", "k.cu")
    assert "1 kernel (estimated)" in cli("plan", "--recipe", project.recipe).stdout
    project.replace('"k.cu"', '{ path = "k.cu", kernels.k = 3 }')
    assert "3 kernels for" in cli("plan", "--recipe", project.recipe).stdout


def test_the_compile_commands_compile_the_authors_files(project, cli, tmp_path):
    source = "#include <value.h>\n_Static_assert(VALUE + OWN + ALL == 45);\nvoid* seen = declared;"
    project.write({"answer.c": source})
    project.replace('"answer.c"', '{ path = "answer.c", defines.OWN = "1 + 1" }')
    database = tmp_path / "new folder/compile_commands.json"
    recipe = project.extend(
        'flags = ["-DALL=1", "--use_fast_math"]\ncalls.declared = "n: i32"'
    ).recipe
    assert cli("plan", "--recipe", recipe, "--compile-commands", database).status == 0
    (entry,) = json.loads(database.read_text())
    assert entry["file"] == str(project.folder / "answer.c")
    run("g++", *entry["arguments"][1:], cwd=entry["directory"])

"""The built-in recipe against its binaries, the promised interface, and its manual pages."""

import re
from collections import Counter

import pytest

from kbuild import plan
from kbuild.binary.images import iter_kernels
from kbuild.bundle.manifest import decode_manifest
from kbuild.llm.ferrum import find_recipe
from kbuild.targets.floors import floors
from tests.llm.abi import exports as abi
from tests.support.projects import ROOT

RECIPE = find_recipe("ferrum")
MANYLINUX_2_28 = {"GLIBC": (2, 28), "GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11)}

every_unit = pytest.mark.parametrize("unit", RECIPE.units)


def manifest_of(bundle, unit):
    return decode_manifest((bundle / f"{unit}.manifest.toml").read_bytes(), unit)


def bare_name(mangled):
    """The last of the length-prefixed names that `_ZN` opens."""
    rest = mangled.removeprefix("_ZN")
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        name, rest = rest[length.end() : end], rest[end:]
    return name


@pytest.mark.units
@every_unit
def test_the_plan_counts_the_kernels_that_the_binary_holds(ferrum_bundle, unit):
    manifest = manifest_of(ferrum_bundle, unit)
    planned = plan(units=[unit], variants=[variant.name for variant in manifest.variants])
    kernels = iter_kernels((ferrum_bundle / manifest.library).read_bytes(), unit)
    held = [name for image, name, _ in kernels if str(image) == "sm_80"]
    assert Counter(map(bare_name, held)) == Counter(each.entry for each in planned.summaries)
    assert not any("_GLOBAL__N_" in name for name in held)


@pytest.mark.units
@every_unit
def test_a_unit_needs_no_more_than_manylinux_2_28_and_the_cuda_runtime(ferrum_bundle, unit):
    manifest = manifest_of(ferrum_bundle, unit)
    needs = floors(manifest.symbol_versions)
    for family, newest in MANYLINUX_2_28.items():
        assert tuple(map(int, needs[family].split("."))) <= newest, family
    libraries = {name.split(".")[0] for name in manifest.needed if not name.startswith("ld-")}
    assert libraries <= {"libc", "libm", "libgcc_s", "libstdc++", "libcudart"}


@pytest.mark.parametrize("export", abi.COMPUTING, ids=lambda export: export.name)
def test_a_header_keeps_the_promised_names_order_and_types(export):
    header = (ROOT / f"csrc/llm/include/kbuild/{export.unit}.h").read_text()
    header = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    result, parameters = re.search(rf"(\w+) {export.name}\((.*?)\)", header, re.DOTALL).groups()
    if export.takes_struct:
        parameters = re.search(r"typedef struct \w+ \{(.*?);\s*\}", header, re.DOTALL)[1]
    kinds = {"int": int, "int32_t": int, "uint32_t": int, "bool": bool, "float": float}
    kinds["int64_t"] = abi.Wide
    declared = [
        (words[-1], abi.Address if words[-2].endswith("*") else kinds[words[-2]])
        for words in map(str.split, re.split("[,;]", parameters))
    ]
    assert declared == [(name, type(value)) for name, value in export.arguments.items()]
    assert result == ("int" if export.returns_status else "void")


@pytest.mark.parametrize("name", ["vllm_moe_marlin", "vllm_moe_marlin_ext"])
def test_a_release_has_machine_code_of_the_experts_for_sm_120(cli, name):
    """Compiled at run time from older PTX, they are reported to give wrong results there."""
    archs = re.search(r"ARCH:-(.*)}", (ROOT / "scripts/release").read_text())[1]
    [unit] = cli("plan", "--unit", name, "--arch", archs, "--json").json["units"]
    assert {"sm_120", "sm_120f"} & set(unit["archs"])


def test_the_manual_lists_every_derived_edit_with_its_reason():
    listed = (ROOT / "docs/upstream.md").read_text().partition("\n## Derived files\n")[2]
    documented = {
        re.match("`(.*?)`", section)[1]: re.findall(r"^- (.*)", section, re.MULTILINE)
        for section in listed.partition("\n## ")[0].split("\n### ")[1:]
    }
    assert documented == {
        derived.path or derived.source: [edit.why for edit in derived.edits]
        for derived in RECIPE.derived
    }


def test_the_manual_names_the_pinned_releases():
    manual = (ROOT / "docs/upstream.md").read_text()
    documented = re.findall(r"^\| `(\w+)` \| vLLM ([\d.]+) ", manual, re.MULTILINE)
    assert documented == [(name, pin.version) for name, pin in RECIPE.pins.items()]

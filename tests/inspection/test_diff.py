"""`kbuild diff` on real ELF files, bundles and wheels. Kernels' code is in test_diff_kernels.py."""

import pytest

import kbuild
from kbuild.bundle.note import CallRecord, note_statement
from kbuild.cli.diff import _kernels
from kbuild.inspection.changes.report import Change
from tests.inspection.environments import library as plain_library
from tests.support.bundles import (
    FILES,
    make_bundle,
    make_library,
    make_library_needing,
    make_stand_in,
)
from tests.support.fatbins import container, entry, link_library, wrap
from tests.support.programs import run
from tests.support.projects import ROOT
from tests.support.wheels import NVJPEG_12, NVJPEG_13, fetch_wheel, write_wheel

RELEASED = ROOT / "tests/released"


@pytest.fixture
def diff(tmp_path):
    """Each side is a library's bytes, or a wheel's members."""

    def compare(*sides):
        paths = tmp_path / "old", tmp_path / "new"
        for path, side in zip(paths, sides, strict=True):
            write_wheel(path, side) if isinstance(side, dict) else path.write_bytes(side)
        return kbuild.diff(*paths)

    return compare


@pytest.fixture
def library(tmp_path):
    def link(source="void demo(void) {}", *flags, containers=()):
        path = link_library(tmp_path / "linked.so", *containers, source=source, flags=flags)
        return path.read_bytes()

    return link


def of_kind(kind, difference):
    assert not difference.unread
    return {c.name: (c.old, c.new, c.breaking) for c in difference.changes if c.kind == kind}


def test_a_bundle_is_the_same_as_its_wheel_and_as_its_merge(cli, tmp_path):
    cli("merge", RELEASED / "bundle", "--out", tmp_path / "merged")
    for other in (*RELEASED.glob("*.whl"), tmp_path / "merged"):
        outcome = cli("diff", RELEASED / "bundle", other, "--breaking", "--json")
        assert (outcome.status, outcome.json["same"], outcome.json["changes"]) == (0, True, [])
    assert cli("diff", other, other).stdout == "no changes\n"


def test_only_the_gate_fails_and_only_on_a_loss(cli, tmp_path, key):
    one, two = (
        make_bundle(tmp_path / str(len(exports)), key, alpha=make_library("alpha", exports))
        for exports in (["run"], ["run", "stop"])
    )
    assert [cli("diff", two, one).status, cli("diff", one, two, "--breaking").status] == [0, 0]

    outcome = cli("diff", two, one, "--breaking", "--json")
    assert (outcome.status, outcome.kinds, outcome.json["same"]) == (1, ["BreakingChange"], False)
    lost = {"kind": "export", "name": "stop", "old": "function", "new": None}
    assert outcome.json["changes"][0] == lost | {"breaking": True, "library": "libalpha.so"}
    with pytest.raises(kbuild.BreakingChange, match=r"the export stop is gone in libalpha\.so"):
        kbuild.diff(two, one, breaking=True)


def test_a_lost_unit_takes_its_exports_and_kernels_with_it(tmp_path, key):
    both = make_bundle(tmp_path / "both", key)
    alpha = make_bundle(tmp_path / "alpha", key, alpha=make_library("alpha"))
    difference = kbuild.diff(both, alpha)
    assert {change.library for change in difference.changes} == {"libbeta.so"}
    assert {"file", "beta_run", "sm_80"} <= {change.name for change in difference.breaking}
    assert of_kind("kernel", difference)["kernel"][1] is None
    assert not kbuild.diff(alpha, both).breaking


def test_a_bundles_inputs(tmp_path, key):
    old = make_bundle(tmp_path / "old", key, alpha=make_library(variants={"a": {"tile": 1}}))
    unit, files = make_library(variants={"b": {"tile": 2}}), FILES | {"include/demo.h": b""}
    difference = kbuild.diff(
        old, make_bundle(tmp_path / "b", key, version="1.1", files=files, alpha=unit)
    )
    inputs = of_kind("input", difference)
    assert [*inputs] == ["include/demo.h", "version", "inputs digest", "variant a", "variant b"]
    assert (inputs["version"], inputs["variant a"][:2]) == (
        ("1.0", "1.1", False),
        ({"tile": 1}, None),
    )
    assert not difference.breaking


def test_an_export_of_another_sort_and_another_soname(diff, library):
    old = library("void demo(void) {}", "-Wl,-soname,libdemo.so.1")
    assert of_kind("export", diff(old, library("int demo;", "-Wl,-soname,libdemo.so.2"))) == {
        "SONAME": ("libdemo.so.1", "libdemo.so.2", True),
        "demo": ("function", "data", True),
    }


@pytest.mark.parametrize(
    ("old", "new", "breaking"),
    [("i32(i32)", "i32(i64)", True), ("i32(i32)", None, True), (None, "i32(i32)", False)],
)
def test_a_c_signature(diff, old, new, breaking):
    sides = (make_library(signatures=text and {"alpha_run": text}) for text in (old, new))
    assert of_kind("signature", diff(*sides)) == {"alpha_run": (old, new, breaking)}


@pytest.mark.parametrize(
    ("old", "new", "breaking"),
    [
        ("n: i32, x: f32[n]", "n: i32, x: f16[n]", True),
        ("n: i32, x: f32[n]", "n: i32, x: inout f32[n]", True),
        ("a: f32 = 1.0", "a: f32 = 2.0", True),
        ("a: f32 = 1.0", "a: f32", True),
        ("a: f32", "a: f32 = 1.0", False),
        ("n: i32", "n: i32 where n > 0", True),
        ("n: i32 where n > 0", "n: i32", False),
        ("n: i32", "n: of a later release", True),
        ("n: i32", "n:i32", None),
    ],
)
def test_a_declaration(diff, old, new, breaking):
    sides = (make_library(source=note_statement(CallRecord("alpha_run", t))) for t in (old, new))
    expected = {} if breaking is None else {"alpha_run": (old, new, breaking)}
    assert of_kind("signature", diff(*sides)) == expected


def test_a_units_abi_version(diff):
    difference = diff(make_library(), make_library(abi_version=2))
    assert of_kind("signature", difference) == {"abi_version": (1, 2, True)}


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [
        ("sm_80 sm_90", "sm_80", {"sm_90"}),
        ("sm_80", "sm_86", {"sm_80"}),
        ("sm_80 sm_86", "sm_80", set()),
        ("sm_80 sm_90", "sm_80 compute_80", set()),
        ("sm_120 compute_120", "sm_120", {"later GPUs"}),
    ],
)
def test_a_gpu_is_lost_only_if_nothing_serves_it(diff, library, old, new, lost):
    difference = diff(*(library(containers=[container(*side.split())]) for side in (old, new)))
    assert {change.name for change in difference.breaking} == lost
    assert of_kind("arch", difference)["images"] == (old.split(), new.split(), False)


def test_a_gpu_that_was_served_in_part_and_loses_a_kernel(diff, library):
    def side(*hopper):
        return library(
            containers=[
                container("sm_80", *["sm_90"] * (name in hopper), kernels=[name]) for name in "abc"
            ]
        )

    assert [change.name for change in diff(side("a", "b"), side("a")).breaking] == ["sm_90"]
    assert not diff(side("a"), side("a", "b")).breaking


def test_a_newer_driver(diff, library):
    old, new = (library(containers=[container("sm_90", toolkit=t)]) for t in ((12, 4), (13, 0)))
    assert of_kind("needs", diff(old, new)) == {"driver for sm_90": ("12.0", "13.0", True)}
    assert not diff(new, old).breaking


def test_a_newer_glibc(diff, library):
    plain = library("#include <stdio.h>\nvoid demo(void) { getchar(); }")
    newer = library("#include <sys/random.h>\nlong demo(void* p) { return getrandom(p, 8, 0); }")
    assert of_kind("needs", diff(plain, newer))["GLIBC"][1:] == ("2.25", True)
    assert not diff(newer, plain).breaking
    assert not diff(library(), plain).breaking


def test_another_library_is_a_need_unless_the_wheel_carries_it(diff, library, tmp_path):
    (tmp_path / "map").write_text("MATH_2.0 { global: gemm; };")
    math = tmp_path / "libmath.so.2"
    flags = ["-Wl,-soname,libmath.so.2", f"-Wl,--version-script={tmp_path}/map"]
    link_library(math, source="void gemm(void) {}", flags=flags)
    old = {"ops/_C.so": library()}
    new = {"ops/_C.so": library("void gemm(void); void demo(void) { gemm(); }", math)}
    assert {change.name for change in diff(old, new).breaking} == {"libmath.so.2", "MATH"}
    assert not diff(old, new | {"ops.libs/libmath.so.2": math.read_bytes()}).breaking


def test_another_cuda_runtime(diff, tmp_path):
    sides = (make_library_needing(tmp_path, f"libcudart.so.{major}") for major in (12, 13))
    assert of_kind("needs", diff(*sides)) == {
        "libcudart.so.12": ("needed", None, False),
        "libcudart.so.13": (None, "needed", True),
    }


def test_one_more_symbol_of_torch(diff, library):
    uses = library("void aoti_torch_new(void); void demo(void) { aoti_torch_new(); }")
    assert [change.name for change in diff(library(), uses).breaking] == ["torch symbols"]
    assert not diff(uses, library()).breaking


def test_another_processor(diff, library):
    old = library()
    other = 183 if old[18] == 62 else 62
    assert of_kind("needs", diff(old, old[:18] + bytes([other]) + old[19:]))["machine"][2]


@pytest.mark.parametrize(
    ("old", "new", "breaking"),
    [
        ("manylinux2014_x86_64", "manylinux_2_28_x86_64", True),
        ("manylinux_2_28_x86_64", "manylinux2014_x86_64", False),
        ("manylinux_2_17_x86_64", "musllinux_1_2_x86_64", True),
        ("linux_x86_64", "any", False),
    ],
)
def test_a_wheels_platform(tmp_path, library, old, new, breaking):
    members = {"a.so": library()}
    wheels = (write_wheel(tmp_path / f"a-1-py3-none-{tag}.whl", members) for tag in (old, new))
    assert of_kind("needs", kbuild.diff(*wheels)) == {"platform": (old, new, breaking)}


@pytest.mark.parametrize(
    ("old", "new", "breaking"),
    [
        ("cp39-abi3", "cp312-abi3", True),
        ("py3-none", "cp312-cp312", True),
        ("cp313-cp313t", "cp39-abi3", True),
        ("pp310-pypy310_pp73", "cp39-abi3", True),
        ("cp312-cp312", "cp39-abi3", False),
    ],
)
def test_a_wheels_python(tmp_path, library, old, new, breaking):
    members = {"a.so": library()}
    wheels = (write_wheel(tmp_path / f"a-1-{tag}-any.whl", members) for tag in (old, new))
    assert of_kind("needs", kbuild.diff(*wheels)) == {"python tag": (old, new, breaking)}


def test_a_second_download_has_the_same_tags(tmp_path, library):
    names = (f"a-1-py3-none-linux_x86_64{number}.whl" for number in ("", " (1)"))
    assert kbuild.diff(*(write_wheel(tmp_path / name, {"a.so": library()}) for name in names)).same


def test_a_kernel_is_not_named_for_its_return_type():
    kernel = "std::enable_if<(4)>(0), void>::type vllm::norm<float, 4>(float*)"
    changes = [Change("kernel", kernel, None, {"sm_80": "0"})] * 11
    assert list(_kernels(changes)) == [(False, "added vllm::norm, 11 instances")]


def test_an_export_that_moves_to_another_version(diff, tmp_path):
    def link(versions):
        return plain_library(tmp_path / "lib.so", has="fg", versions=versions).read_bytes()

    old, new = link({"V1": "f; g"}), link({"V1": "g", "V2": "f"})
    assert of_kind("export", diff(old, new))["f"] == (["V1"], ["V2"], True)
    assert not diff(link(None), old).breaking
    assert [change.name for change in diff(old, link({"V2": "f; g"})).breaking] == ["V1"]


def test_an_executable_stack(diff, library):
    old, new = (library("int demo;", f"-Wl,-z,{kind}") for kind in ("noexecstack", "execstack"))
    assert of_kind("needs", diff(old, new)) == {"executable stack": (None, "needed", True)}
    assert not diff(new, old).breaking


def test_a_carried_library_that_is_no_longer_reached(diff, tmp_path):
    helper = plain_library(tmp_path / "libh.so")

    def wheel(runpath, folder):
        ops = plain_library(tmp_path / "ops.so", helper, runpath=runpath)
        return {"a/ops.so": ops.read_bytes(), f"{folder}/libh.so": helper.read_bytes()}

    old = wheel("$ORIGIN/../a.libs", "a.libs")
    lost = {"run path to libh.so": ("$ORIGIN/../a.libs", None, True)}
    for new in (wheel(None, "a.libs"), wheel("$ORIGIN/../a.libs", "a/lib")):
        assert of_kind("needs", diff(old, new)) == lost
    assert not diff(old, wheel("${ORIGIN}/lib", "a/lib")).breaking


def test_a_run_path_to_another_package_that_is_lost(diff, tmp_path):
    runtime, way = plain_library(tmp_path / "libcudart.so.13"), "$ORIGIN/../nvidia/cu13/lib"

    def ops(runpath, *needs):
        return plain_library(tmp_path / "ops.so", *needs, runpath=runpath).read_bytes()

    old, lost = ops(f"/build/lib:{way}", runtime), ([way], None, True)
    assert of_kind("needs", diff(old, ops(None, runtime))) == {"run path to other packages": lost}
    assert not diff(old, ops("${ORIGIN}/../nvidia/cu13/lib/", runtime)).breaking
    assert not diff(old, ops(None)).breaking
    assert diff({"a/ops.so": old}, {"a/b/ops.so": old}).breaking
    deeper = ops("$ORIGIN/../../nvidia/cu13/lib", runtime)
    assert not diff({"a/ops.so": old}, {"a/b/ops.so": deeper}).breaking


@pytest.mark.parametrize("python", ["cpython-313t", "pypy311-pp73"])
def test_a_python_that_takes_no_module_of_the_stable_abi(diff, library, python):
    old = {f"_C.{python}-x86_64-linux-gnu.so": library()}
    assert [change.name for change in diff(old, {"_C.abi3.so": library()}).breaking] == ["python"]


def test_a_module_that_moves(diff, library):
    module = library("void PyInit__C(void) {}")
    moved = diff({"a/_C.so": module}, {"b/_C.so": module})
    assert of_kind("export", moved) == {"path": ("a/_C.so", "b/_C.so", True)}
    assert diff({"a-1.data/platlib/a/_C.so": module}, {"a/_C.so": module}).same


def test_libraries_are_matched_across_hashes_and_versions(diff, library):
    one, two = library("void one(void) {}"), library("void two(void) {}")
    old = {"a/_C.cpython-311-x86_64-linux-gnu.so": one, "a.libs/libm2-0123abcd.so.1.2": two}
    new = {"a/_C.cpython-312-x86_64-linux-gnu.so": one, "a.libs/libm2-89abcdef.so.1.3": two}
    (change,) = diff(old, new).changes
    assert (change.name, change.new, change.breaking) == ("python", "cpython-312", True)
    assert not diff(old, {"a/_C.abi3.so": one, "lib/libm2.so": two}).breaking


def test_host_code_counts_and_what_is_not_loaded_does_not(diff, library, tmp_path):
    source = "int demo(void) { return %d; }"
    first = library(source % 1, "-g", "-Wl,--build-id=0x11111111")
    (change,) = diff(first, library(source % 2)).changes
    assert (change.kind, change.name, change.breaking) == ("input", "other code or data", False)

    library(source % 1, "-Wl,--build-id=0x22222222")
    run("strip", tmp_path / "linked.so")
    assert diff(first, (tmp_path / "linked.so").read_bytes()).same


def test_what_is_not_read_closes_the_gate_if_it_changed(cli, diff, library, tmp_path):
    old, new = ({"a.so": library(), "b.a": b"!<arch>\n" + text} for text in (b"old", b"new"))
    assert diff(old, old).same
    assert not diff(old, new).same
    sides = tmp_path / "old", tmp_path / "new"
    assert "not compared: b.a in NEW: a static archive" in cli("diff", *sides).stdout
    assert [cli("diff", *sides).status, cli("diff", *sides, "--breaking").status] == [0, 2]


def test_an_image_that_is_neither_sass_nor_ptx_is_not_called_the_same(diff, library):
    sides = (library(containers=[wrap(entry("lto_80", text))]) for text in (b"old", b"new"))
    assert [one.side for one in diff(*sides).unread] == ["old", "new"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda bundle: (bundle / "libbeta.so").write_bytes(b"\x7fELF"),
        lambda bundle: (bundle / "libbeta.so").unlink(),
        lambda bundle: (bundle / "attestation.json").write_text("{"),
    ],
)
def test_damage_is_an_error_and_no_lost_export(cli, good_bundle, bundle, spoil):
    spoil(bundle)
    outcome = cli("diff", good_bundle, bundle, "--json")
    assert (outcome.status, outcome.kinds) == (2, ["UnreadableInput"])
    assert (outcome.json["same"], outcome.json["changes"]) == (False, [])


@pytest.mark.parametrize("name", ["absent", "empty", "text.so", "cut.whl", "pure.whl"])
def test_a_side_with_no_library_is_named(cli, good_bundle, good_wheel, tmp_path, name):
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.so").write_text("hello")
    (tmp_path / "cut.whl").write_bytes(good_wheel.read_bytes()[:999])
    write_wheel(tmp_path / "pure.whl", {"a.py": b""})
    outcome = cli("diff", good_bundle, tmp_path / name, "--json")
    assert (outcome.status, outcome.kinds) == (2, ["UnreadableInput"])
    assert name in outcome.json["errors"][0]["source"]


def test_nothing_is_loaded(good_bundle, good_wheel, tripwire):
    assert kbuild.diff(good_bundle, good_wheel).same
    assert not tripwire.exists()


def test_the_text_is_short_and_safe_and_the_json_is_whole(cli, tmp_path):
    source = "".join(f"void f{number}(void) {{}}" for number in range(30))
    old, new = link_library(tmp_path / "old.so", source=source), make_stand_in(tmp_path, "a\x1b.so")
    printed = cli("diff", old, new).stdout
    assert "! export     and 22 more (--json lists them)" in printed
    assert "\x1b" not in printed
    assert len(cli("diff", old, new, "--json").json["changes"]) == 32


@pytest.mark.slow
def test_more_libraries_than_files_may_be_open_at_first(tmp_path):
    wheel = write_wheel(
        tmp_path / "a.whl", {f"{number}.so": make_library() for number in range(40)}
    )
    assert run("sh", "-c", 'ulimit -Sn 32; kbuild diff "$0" "$0"', wheel).stdout == "no changes\n"


@pytest.mark.download
def test_two_releases_of_nvjpeg(cli, downloads):
    old, new = (fetch_wheel(pin, downloads) for pin in (NVJPEG_12, NVJPEG_13))
    outcome = cli("diff", old, new, "--breaking")
    assert outcome.status == 1
    for line in (
        "! export     removed nvjpegEncoderParamsCopyHuffmanTables: function",
        "! arch       sm_50, sm_52, sm_60, sm_61, sm_70: yes -> no",
        "! needs      driver for sm_75, sm_80, sm_86, sm_89, sm_90: 12.0 -> 13.0",
        "  kernel     changed nvjpeg::subsample_chroma_kernel, 36 instances",
    ):
        assert line in outcome.stdout

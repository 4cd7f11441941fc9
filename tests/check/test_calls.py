"""`kbuild check` on declared calls that are right, and on those that are not."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

import kbuild
from kbuild.api.check import examine
from kbuild.calls.binding import OpenUnit, bind
from kbuild.calls.parser import parse
from kbuild.checker.cases import generated_cases
from kbuild.checker.inputs import random_inputs
from kbuild.checker.trial import Callee, Trial
from kbuild.errors import InvalidRecipe, NothingChecked, WrongResult

pytestmark = pytest.mark.nvcc

# What each export of samples/ must be told, and nothing else.
FAULTS = {
    "races": ("SharedRace", "wrong.cu:"),
    "overruns": ("OutOfBounds", "with n = 1"),
    "stops_short": ("WrongResult", "y is wrong: it is not wholly written: 4465 of 70001"),
    "accumulates": ("UninitializedRead", "add_one"),
    "ignores_stream": ("GlobalRace", "copy"),
    "ignores_stride": ("WrongResult", "beside its elements"),
    "assumes_alignment": ("Misaligned", "fill_four"),
    "launches_nothing": ("KernelError", "with n = 0"),
    "hides_failure": ("KernelError", "unreported, with n = 4099"),
    "miscalculates": ("WrongResult", "where the reference has"),
    "reads_past": ("KernelError", "signal 11"),
    "writes_before": ("WrongResult", "outside it"),
    "changes_input": ("WrongResult", "declare it inout"),
    "skips_last": ("WrongResult", "not wholly written"),
    "exits": ("KernelError", "ended with status 0"),
}


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def test_each_fault_is_found(built, recipe, key):
    units = ["wrong", "wrong_host"]
    result, _ = examine(built, recipe=recipe, units=units, trust=key.public)
    found = {export: [] for export in FAULTS}
    for error in result.errors:
        found[error.export].append(error)
    # The read that loses a race may also find nothing written yet.
    found["races"] = [each for each in found["races"] if each.kind != "UninitializedRead"]
    for export, (kind, words) in FAULTS.items():
        assert {each.kind for each in found[export]} == {kind}, found[export]
        assert words in str(found[export][0])
    assert [each.kind for each in result.findings] == [each.kind for each in result.errors]


def test_a_call_that_hangs_is_ended(samples, cli):
    (error,) = cli("check", "--unit", "stuck", "--timeout", "2", "--json").json["errors"]
    assert (error["kind"], error["export"]) == ("KernelError", "hangs")
    assert "--timeout" in error["message"]


def test_right_units_pass_and_what_was_left_out_is_said(samples, cli):
    outcome = cli("check", "--unit", "right,host", "--json")
    assert (outcome.status, outcome.json["findings"]) == (0, []), outcome.json["errors"]
    right, host = outcome.json["units"]
    assert (right["kernels"], right["executed"], right["never_ran"]) == (6, 5, ["idle()"])
    assert sorted(right["compared"]) == ["gather", "scale", "total"]
    assert (host["kernels"], host["compared"]) == (0, ["roughly"])
    assert outcome.json["notes"] == ["minus_one has no reference, so nothing was compared"]


def test_without_its_tolerance_a_rough_result_is_wrong(samples):
    edit("kbuild.toml", ", tolerance = 0.01", "")
    with pytest.raises(WrongResult) as raised:
        kbuild.check(samples, units="host")
    assert (raised.value.export, raised.value.argument) == ("roughly", "y")


def test_a_reference_that_fails_is_not_the_kernels_fault(samples):
    edit("checks.py", 'return {"y": x}', 'return {"y": x[:2]}')
    with pytest.raises(InvalidRecipe, match=r"roughly\.reference.*shape \[2\], not \[3\]"):
        kbuild.check(samples, units="host")


def test_an_export_whose_calls_were_all_skipped_does_not_blame_its_reference(samples):
    edit("checks.py", "def copy(", 'def never(skip):\n    skip("not built")\n\n\ndef copy(')
    reference = 'reference = "checks.py:copy"'
    edit("kbuild.toml", reference, f'{reference}, inputs = "checks.py:never"')
    notes = kbuild.check(samples, units="host").notes
    about = [note for note in notes if note.startswith("roughly")]
    assert about == ["roughly: some or all calls were skipped: not built"]


def test_skipping_every_call_is_not_mistaken_for_declaring_none(samples):
    edit("checks.py", "def copy(", 'def never(skip):\n    skip("not built")\n\n\ndef copy(')
    hangs = 'calls.hangs = { signature = "n: i32", inputs = "checks.py:never" }'
    edit("kbuild.toml", 'calls.hangs = "n: i32"', hangs)
    with pytest.raises(NothingChecked, match="skipped"):
        kbuild.check(samples, units="stuck")


def test_calls_on_the_cpu_do_not_make_up_for_kernels_that_never_ran(samples):
    edit("checks.py", "def indices(n, size, rng, **_):", 'def indices(skip):\n    skip("no")')
    for export in ("scale", "total"):
        reference = f'reference = "checks.py:{export}"'
        edit("kbuild.toml", reference, f'{reference}\ninputs = "checks.py:indices"')
    with pytest.raises(NothingChecked):
        kbuild.check(samples, units="right,host")


def test_a_size_that_was_only_ever_zero_is_said(samples):
    declared = 'minus_one = "y: out i32[n], n: i32'
    edit("kbuild.toml", declared, f"{declared} where n % 101 == 0, n % 103 == 0, n % 107 == 0")
    kbuild.build("kbuild.toml", units="host")
    assert "minus_one: n was 0 in every call; give another in `examples`" in kbuild.check().notes


def test_an_infinite_example_in_a_folder_whose_name_is_not_utf8(samples, monkeypatch):
    edit("kbuild.toml", "a = -1", "a = inf")
    monkeypatch.chdir(Path.cwd().rename(Path.cwd().with_name("caf\udce9")))
    assert "scale" in kbuild.check(units="right").units[0].compared
    edit("checks.py", "def scale(", "def other(")
    with pytest.raises(InvalidRecipe, match="has no function scale"):
        kbuild.check(units="right")


def test_the_recipe_must_be_the_bundles(samples, cli):
    edit("kbuild.toml", 'minus_one = "y: out i32', 'minus_one = "y: out u32')
    assert cli("check", "--json").kinds == ["BoundaryMismatch"]
    edit("kbuild.toml", 'name = "samples"', 'name = "other"')
    assert cli("check", "--recipe", "kbuild.toml", "--json").kinds == ["ProductMismatch"]


def test_missing_ptx_names_the_architecture_to_add(samples, cli):
    outcome = cli("check", "--unit", "right", "--gpu", "T4", "--json")
    assert (outcome.status, outcome.kinds) == (1, ["Unsupported"])
    assert "--arch 7.5+PTX" in outcome.json["findings"][0]["message"]


def test_undeclared_exports_need_a_command(bundle, key, cli):
    outcome = cli("check", bundle, "--trust", key.public, "--json")
    assert (outcome.status, outcome.kinds) == (1, ["NothingChecked"])
    assert "-- COMMAND" in outcome.json["errors"][0]["message"]


@pytest.mark.parametrize(
    "arguments", [["--"], ["--unit", "absent"], ["--key", "k.pem"], ["--", "no such program"]]
)
def test_wrong_usage(samples, cli, arguments):
    assert cli("check", *arguments).status == 2


@pytest.mark.parametrize(
    "text",
    [
        "T: f32|f64, sums: out T[*rows], x: T[*rows, d], ld: i64 := stride(x, 0), bias: T[1]?",
        "x: bf16[a, b, c] align 64, sa: i64 := stride(x, 0), sb: i64 := stride(x, 1)",
        "y: inout u8[a, b, c], sb: i32 := stride(y, 1), sc: i32 := stride(y, 2) where sb % 4 == 0",
        "x: e4m3|u8[n], work: scratch f32[cdiv(n, 4)], more: scratch i8[m], y: out bool[]",
        "x: e5m2[n, k]?, w: i64[k]?, pad: u32, y: out f16[n + 2 * pad], half: i32 := n / 2",
        "x: f32[r, d], ld: i32 := stride(x, 0), work: scratch f32[ld * r], flag: bool = true",
        "x: f32[n], shift: i32, y: out f32[n - shift], big: u64 where -3 <= shift < 0, big > 9",
        "",
    ],
)
def test_the_checked_call_takes_every_generated_case(built, text):
    """Otherwise a right kernel would be blamed for arguments that it never saw."""
    linked = ctypes.CDLL(str(built / "libhost.so"))

    def symbol(name):
        return ctypes.cast(linked[name.replace("anything", "getpid")], ctypes.c_void_p).value

    callee = Callee(bind("anything", OpenUnit("host", "cpu", {"anything": text}, symbol)), None)
    cases = generated_cases(parse(text))
    assert cases
    for case in cases:
        inputs = random_inputs(parse(text), case, np.random.default_rng(0))
        unwritten = {name for name, _ in Trial(callee, inputs).memory_mistakes()}
        outputs = (each for each in inputs.present if each.access == "out")
        assert unwritten == {each.name for each in outputs if 0 not in case.shape(each)}

"""`check -- COMMAND`, the record of a check, and the gate that asks for it."""

import shutil
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

import kbuild
from kbuild.bundle.reader import read_bundle_folder
from kbuild.bundle.writer import replace_attestation
from kbuild.errors import Unchecked
from kbuild.trust.envelope import seal
from kbuild.trust.statement import encode_statement
from tests.support.projects import contents

pytestmark = pytest.mark.nvcc

# Adds up 4 floats, as if there were as many as the second argument says.
CALLER = """
import ctypes, os, sys
assert "KBUILD_SIGNING_KEY" not in os.environ
memory = ctypes.c_void_p()
ctypes.CDLL("libcudart.so.13").cudaMalloc(ctypes.byref(memory), 32)
ctypes.CDLL("libcudart.so.13").cudaMemset(memory, 0, 32)
ctypes.CDLL(sys.argv[1]).total(memory, ctypes.c_void_p(memory.value + 16), int(sys.argv[2]))
"""


def calling(library="build/bundle/libright.so", count=4):
    return ["--", sys.executable, "-c", CALLER, library, count]


@pytest.fixture
def gate(cli):
    def kinds(path="build/bundle", *options):
        return cli("verify", path, "--checked", "--json", *options).kinds

    return kinds


def test_a_command_is_watched_recorded_and_required(samples, cli, gate, make_wheel):
    assert gate() == ["Unchecked", "Unchecked"]
    outcome = cli("check", "--record", "--seed", "7", "--json", *calling())
    assert [unit["executed"] for unit in outcome.json["units"]] == [1, 0, 0, 0, 0]
    with pytest.raises(Unchecked) as raised:
        kbuild.verify(samples, checked=True)
    assert raised.value.unit == "wrong"

    asked = ["verify", samples, "--checked", "--unit", "right,host"]
    assert "compute_80 on a virtual A100: 1 of 6 kernels executed (16%)" in cli(*asked).stdout
    record = cli(*asked, "--json").json["units"][0]["checked"]
    assert (record["seed"], record["executed"]) == (7, ["_Z6add_upPfPKfi"])
    assert gate(make_wheel(samples, "--json").json["wheel"], "--unit", "right") == []

    outcome = cli("check", "--record", "--json", *calling(count=5))
    assert (outcome.status, outcome.kinds) == (1, ["OutOfBounds"])
    assert gate(samples, "--unit", "right") == ["Unchecked"]


def test_another_build_of_the_same_kernels_earns_no_record(samples, cli):
    Path("other.so").write_bytes((samples / "libright.so").read_bytes() + b"\0")
    before = contents(samples)
    outcome = cli("check", "--record", "--json", *calling("./other.so"))
    assert outcome.kinds == ["NothingChecked"]
    assert "another build" in outcome.json["errors"][0]["message"]
    assert contents(samples) == before


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        (["--", "true"], "NothingChecked"),
        (["--", "sh", "-c", '"$@"; exit 3', "", *calling()[1:]], "CommandFailed"),
        (["--timeout", "1", "--", "sleep", "600"], "CommandFailed"),
    ],
)
def test_a_command_that_fails_or_runs_nothing_earns_no_record(samples, cli, arguments, kind):
    before = contents(samples)
    assert cli("check", "--record", "--json", *arguments).kinds == [kind]
    assert contents(samples) == before


def test_a_timeout_and_a_lost_record_are_said(samples, cli):
    cli("check", "--record", *calling())
    slow = ["--", "sh", "-c", '"$@"; sleep 600', "", *calling()[1:]]
    printed = cli("check", "--record", "--timeout", "3", *slow).stdout
    assert "the command did not end in 3 s" in printed
    assert "right failed, and has no record" in printed


def test_only_a_signed_record_of_these_bytes_with_a_kernel_counts(samples, cli, gate, key):
    cli("check", "--record", *calling())
    statement = read_bundle_folder(samples, "it", None).statement
    (record,) = statement.checks

    def with_record(signers, **changes):
        changed = replace(statement, checks=(replace(record, **changes),))
        replace_attestation(samples, seal(encode_statement(changed), signers))
        return gate(samples, "--unit", "right")

    assert with_record([key.signer]) == []
    assert with_record([key.signer], sha256="0" * 64) == ["Unchecked"]
    assert with_record([key.signer], executed=()) == ["Unchecked"]
    assert with_record([]) == ["BadSignature"]


def test_an_unsigned_part_keeps_its_record_through_merge_and_sign(samples, recipe, cli, gate):
    for unit in ("right", "host"):
        kbuild.build(recipe, out=unit, units=unit, unsigned=True, debug=True)
    assert "recorded, unsigned" in cli("check", "right", "--record", *calling()).stdout
    assert gate("right") == ["BadSignature"]
    cli("merge", "host", "right", "--unsigned", "--out", "merged")
    cli("sign", "merged")
    assert gate("merged") == []


def test_what_nobody_trusted_signed_is_neither_run_nor_signed_again(samples, cli, other_key):
    cli("sign", samples, "--key", other_key.private)
    assert cli("check", "--record", "--json", "--", "touch", "ran").kinds == ["BadSignature"]
    assert not Path("ran").exists()


def test_a_bundle_that_is_replaced_meanwhile_gets_no_record(samples, cli, good_bundle):
    shutil.copytree(good_bundle, "next")
    swapping = ["--", "sh", "-c", '"$@" && rm -r build/bundle && mv next build/bundle', "sh"]
    assert cli("check", "--record", "--json", *swapping, *calling()[1:]).kinds == [
        "ArtifactMismatch"
    ]
    assert contents(samples) == contents(good_bundle)


def test_build_records_its_check_or_writes_nothing(samples, cli, gate):
    building = ["build", "--recipe", "kbuild.toml", "--check", "--json", "--unit", "right"]
    assert cli(*building).json["check"]["units"][0]["executed"] == 5
    assert gate() == []
    before = contents(samples)
    checks = Path("checks.py")
    checks.write_text(checks.read_text().replace("x.sum()", "x.mean()").replace("[at]", "[0 * at]"))
    assert cli(*building).kinds == ["WrongResult", "WrongResult"]
    assert contents(samples) == before

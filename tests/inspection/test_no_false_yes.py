"""What stands between GPU code that fits and a library that runs, and what is not read at all."""

import os
import struct
import subprocess

import pytest

import kbuild
from tests.support.fatbins import (
    container,
    cubin,
    data_statement,
    entry,
    link_library,
    ptx,
    wrap,
)
from tests.support.wheels import write_wheel

X86_64, AARCH64, RISCV = 62, 183, 243
DLL = b"MZ\x90\0".ljust(64, b"\0") + b"PE\0\0"
MACH_O = b"\xcf\xfa\xed\xfe" + bytes(60)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """For x86-64 with glibc 2.25 and libstdc++ 3.4.21, and with PTX for every GPU."""
    folder = tmp_path_factory.mktemp("library")
    (folder / "versions").write_text("GLIBC_2.25 { one; }; GLIBCXX_3.4.21 { two; };")
    flags = [f"-Wl,--version-script={folder}/versions", "-nostdlib"]
    provider = link_library(folder / "libc++.so", source="int one, two;", flags=flags)
    source = "extern int one, two; int demo(void) { return one + two; }"
    code = container("sm_80", "compute_80")
    path = link_library(folder / "libdemo.so", code, source=source, flags=[provider, "-nostdlib"])
    return for_machine(path.read_bytes(), X86_64)


def for_machine(data, machine):
    return data[:18] + struct.pack("<H", machine) + data[20:]


def only(path, **options):
    (report,) = kbuild.inspect(path, **options).libraries
    return report


def bare(arch, kernel="k"):
    return cubin([kernel], (12, 0), arch)


def text(arch, kernel="k"):
    return ptx([kernel], f"compute_{arch}", (8, 0))


@pytest.mark.parametrize(
    ("blobs", "answers"),
    [
        ([b"odd", bare(80)], ["no", "yes", "no"]),
        ([bare(80), bare(90)], ["no", "yes", "yes"]),
        ([bare(80), text(80)], ["no", "yes", "jit"]),
        ([bare(80), bare(90, "other")], ["no", "partly", "partly"]),
        ([text(80)[:-1], text(90, "other")], ["no", "partly", "jit"]),
        ([b"odd", container("sm_90", compression="zstd")], ["no", "no", "yes"]),
        ([container("sm_90", compression="zstd").replace(b"\x28\xb5", b"??")], ["no", "no"]),
        ([b"\x50\xed\x55\xba", b".version %d.%d\n.target sm_%d\n.address_size 64\0"], []),
    ],
)
def test_embedded_code_is_judged(tmp_path, blobs, answers):
    path = link_library(tmp_path / "lib.so", source=data_statement(*blobs))
    report = only(path, gpus=["T4", "A100", "H100"][: len(answers) or None])
    assert [verdict.runs for verdict in report.verdicts] == answers
    assert {one.linkage for one in report.containers} <= {"embedded"}


def test_a_damaged_embedded_cubin_is_counted(cli, tmp_path):
    damaged = bare(80)[:62] + b"\x09" + bare(80)[63:]
    path = link_library(tmp_path / "lib.so", source=data_statement(damaged))
    assert only(path).opaque_images == 1
    assert "found in what was read" in cli("inspect", path).stdout


def test_stubs_are_named_for_the_image_that_the_gpu_gets(cli, tmp_path):
    def image(arch, body):
        probe = ".entry _ZN3cub6detail11EmptyKernelIvEEvv() { ret; }"
        return entry(arch, f"{probe} .entry _Z4gemmv() {{ {body}; }}".encode(), (9, 0))

    bodies = {"compute_75": "trap", "compute_80": "ret", "compute_90": "membar.gl"}
    path = link_library(tmp_path / "lib.so", wrap(*(image(*pair) for pair in bodies.items())))
    verdicts = only(path, gpus=["T4", "A10", "B200"]).verdicts
    assert [one.stub_kernels for one in verdicts] == [{"gemm()": "trap"}, {"gemm()": "empty"}, {}]
    assert "empty    gemm()" in cli("inspect", path, "--gpu", "A10").stdout


@pytest.mark.parametrize(
    ("machine", "gpu", "runs"),
    [
        *((X86_64, gpu, "no") for gpu in ("Orin", "8.7", "Thor", "GH200", "DGX Spark")),
        (X86_64, "H100", "jit"),
        (AARCH64, "Orin", "jit"),
        (AARCH64, "A100", "yes"),
        (RISCV, "A100", "no"),
    ],
)
def test_the_processor(library, tmp_path, machine, gpu, runs):
    (tmp_path / "lib.so").write_bytes(for_machine(library, machine))
    assert only(tmp_path / "lib.so", gpus=gpu).runs == runs


def test_a_program_runs_but_not_as_a_library(tmp_path):
    source = "int main(void) {}" + data_statement(container("sm_80"), section=".nv_fatbin")
    for name in ("program", "libprogram.so"):
        subprocess.run(
            ["gcc", "-xc", "-", "-o", tmp_path / name], input=source.encode(), check=True
        )
    reports = kbuild.inspect(tmp_path, gpus="A100").libraries
    assert {one.path: one.runs for one in reports} == {"libprogram.so": "no", "program": "yes"}


@pytest.mark.parametrize(
    ("tag", "runs", "warning"),
    [
        ("any", "yes", ""),
        ("linux_x86_64", "yes", ""),
        ("manylinux_2_28_x86_64", "yes", ""),
        ("manylinux_2_24_x86_64", "yes", "GLIBC_2.25, more than"),
        ("manylinux2014_x86_64.manylinux_2_28_x86_64", "yes", "GLIBCXX_3.4.21, more than"),
        ("manylinux1_x86_64", "yes", "manylinux1_x86_64"),
        ("musllinux_1_2_x86_64", "yes", "promises musl"),
        ("manylinux_2_28_aarch64", "no", "Linux on x86_64"),
        ("macosx_11_0_x86_64", "no", "only on macosx"),
        ("win_amd64", "no", "only on win_amd64"),
    ],
)
def test_a_wheels_tags(library, tmp_path, tag, runs, warning):
    wheel = write_wheel(tmp_path / f"demo-1-py3-none-{tag}.whl", {"lib.so": library})
    report = only(wheel, gpus="A100")
    assert (report.runs, len(report.warnings)) == (runs, bool(warning))
    assert warning in "".join(report.warnings)


@pytest.mark.parametrize(("name", "data"), [("k.dll", DLL), ("k.pyd", b""), ("k.so", MACH_O)])
def test_a_library_for_another_system_is_listed(cli, library, tmp_path, name, data):
    alone = write_wheel(tmp_path / "alone.whl", {name: data})
    mixed = write_wheel(tmp_path / "mixed.whl", {name: data, "lib.so": library})
    for wheel, status in ((alone, 2), (mixed, 0)):
        outcome = cli("inspect", wheel, "--gpu", "A100", "--json")
        assert (outcome.status, [one["path"] for one in outcome.json["skipped"]]) == (
            status,
            [name],
        )


@pytest.mark.parametrize(
    ("make", "status"),
    [
        (lambda path, library: path.symlink_to("nowhere"), 0),
        (lambda path, library: path.symlink_to(path), 0),
        (lambda path, library: path.symlink_to(path.parent.parent), 0),
        (lambda path, library: path.write_bytes(DLL), 0),
        (lambda path, library: path.write_bytes(text(80)), 0),
        (lambda path, library: path.write_bytes(library[:2000]), 1),
        (lambda path, library: os.mkfifo(path), 2),
    ],
)
def test_one_bad_file_in_a_folder_costs_no_other_answer(cli, library, tmp_path, make, status):
    make(tmp_path / "liba.so", library)
    (tmp_path / "libb.so").write_bytes(library)
    outcome = cli("inspect", tmp_path, "--gpu", "A100", "--json")
    assert [(one["path"], one["runs"]) for one in outcome.json["libraries"]] == [("libb.so", "yes")]
    assert [one["path"] for one in outcome.json["skipped"]] == ["liba.so"]
    assert outcome.status == status


def test_damaged_members_cost_no_other_answer(library, tmp_path):
    members = {"a.so": library, "b.so": library[:2000], "c.so": library}
    data = bytearray(write_wheel(tmp_path / "demo.whl", members).read_bytes())
    data[200] ^= 0xFF
    (tmp_path / "demo.whl").write_bytes(data)
    inspection = kbuild.inspect(tmp_path / "demo.whl", gpus="A100")
    assert [(one.path, one.runs) for one in inspection.libraries] == [("c.so", "yes")]
    assert [one.path for one in inspection.skipped] == ["a.so", "b.so"]
    assert [error.kind for error in inspection.errors] == ["UnreadableInput"] * 2

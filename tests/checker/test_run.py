"""The command, and what a process on the virtual GPU can ask of it."""

import json
import os
import re
import select
import shutil
import sys

import pytest
from elftools.elf.elffile import ELFFile

from kbuild.checker import running
from kbuild.checker.settings import RunSettings
from tests.support.projects import ROOT

PRELUDE = """
from ctypes import *
from kbuild.checker import inside
from kbuild.checker.settings import RunSettings

runtime, driver = CDLL("libcudart.so.13"), CDLL("libcuda.so.1")
module, kernel = c_void_p(), c_void_p()
ptx = b".version 8.0 .target sm_80 .entry k(.param .u32 n) { trap; }"
runtime.cudaSetDevice(0)
driver.cuModuleLoadData(byref(module), ptx)
driver.cuModuleGetFunction(byref(kernel), module, b"k")

def trap():
    arguments = pointer(pointer(c_int(7)))
    return driver.cuLaunchKernel(kernel, 2, 1, 1, 3, 1, 1, 0, None, arguments, None)
"""


def python(code):
    return [sys.executable, "-c", PRELUDE + code]


@pytest.mark.parametrize(("script", "status"), [("true", 0), ("exit 7", 7), ("kill -TERM $$", 143)])
def test_a_command_keeps_its_status_and_its_arguments(cli, tmp_path, script, status):
    script = f'test "$0|$1" = "|--json" && {script}'
    outcome = cli("run", "--report", tmp_path / "r", "--", "sh", "-c", script, "", "--json")
    assert (outcome.status, outcome.stdout) == (status, "")
    nothing = {"launches": 0, "warp_instructions": 0, "findings": []}
    assert json.loads((tmp_path / "r").read_text()) == {"ok": not status, **nothing}


def test_findings_of_children_add_up_and_outlive_a_crash(cli):
    twice = [
        "sh",
        "-c",
        '"$@"; "$@"; true',
        "sh",
        *python("trap(); import os; os.kill(os.getpid(), 9)"),
    ]
    outcome = cli("run", "--json", "--", *twice)
    assert (outcome.status, outcome.json["ok"], outcome.json["launches"]) == (1, False, 2)
    (finding,) = outcome.json["findings"]
    assert (finding["kind"], finding["kernel"], finding["file"]) == ("Trap", "k", None)
    assert "Trap in k: thread (0,0,0) of block (0,0,0) traps" in outcome.stderr


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--", "no-such-program"], "cannot run no-such-program"),
        (["--gpu", "V100", "--", "true"], "imitates the compute capabilities 7.5, 8.0"),
        (["--report", "/no/such/folder/report", "--", "true"], "cannot write the report"),
        (["--seed", "-1", "--", "true"], "--seed"),
        ([], "COMMAND"),
    ],
)
def test_wrong_usage(cli, arguments, says):
    outcome = cli("run", *arguments)
    assert (outcome.status, says in outcome.stderr) == (2, True)


def test_the_options_after_the_program_are_its_own(cli):
    assert cli("run", "--seed", 1, "sh", "-c", "exit $1", "--seed", 3).status == 3


def test_the_commands_json_flag_is_not_ours(cli):
    assert cli("run", "--absent", "--", "true", "--json").stdout == ""


def test_a_timeout_ends_the_children_of_a_shell_too():
    reading, writing = os.pipe()
    command = ["sh", "-c", "sleep 20; true"]
    report = running.run_command(command, RunSettings(), stdout=writing, timeout=1)
    os.close(writing)
    assert (report.command_status, report.timed_out) == (143, True)
    with os.fdopen(reading, "rb") as pipe:  # which ends with its last writer
        assert select.select([pipe], [], [], 5)[0]


def test_a_process_can_claim_a_fault_and_go_on():
    code = """
assert trap() == 0 and runtime.cudaDeviceSynchronize() == trap() == 719
assert [each.kind for each in inside.findings()] == ["Trap"]
assert inside.claim_findings() and not inside.findings()
inside.recover()
assert runtime.cudaDeviceSynchronize() == trap() == 0 and inside.claim_findings()
inside.recover()
assert runtime.cudaMallocArray() == 801
"""
    report = running.run_command(python(code), RunSettings())
    assert (report.command_status, report.launches) == (0, 2)
    assert [*map(str, report.findings)] == [
        "Unsupported: the virtual GPU does not implement the function cudaMallocArray"
    ]


def test_launches_can_be_watched_refused_and_left_undone():
    code = """
seen = []
inside.configure(RunSettings(execute=False))
with inside.watching_launches(seen.append):
    assert trap() == 0
assert seen == [inside.Launch("k", (2, 1, 1), (3, 1, 1), 0, 0, (bytes(c_int(7)),))]
with inside.watching_launches(lambda launch: 701):
    assert trap() == 701
"""
    assert running.run_command(python(code), RunSettings()).status == 0


def test_an_installation_whose_path_has_a_space(tmp_path, monkeypatch):
    moved = shutil.copytree(running.engine_folder(), tmp_path / "my env: 2")
    monkeypatch.setattr(running, "engine_folder", lambda: moved)
    assert running.run_command(python("trap()"), RunSettings()).launches == 1


def test_every_function_of_the_real_runtime_has_an_answer(toolkit_root):
    with (toolkit_root / "lib/libcudart.so.13").open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
        real = {symbol.name for symbol in symbols if re.match(r"_*cuda", symbol.name)}
    assert "cudaMalloc" in real
    assert real <= set((ROOT / "csrc/gpu/api/names.txt").read_text().split())

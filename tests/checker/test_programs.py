"""CUDA programs: right and with no finding as they stand, and found out when they are faulty."""

import subprocess

import msgspec
import pytest

from kbuild.checker.running import run_command
from kbuild.checker.settings import RunSettings, VirtualGpu
from tests.checker.scenarios import scenarios_of

pytestmark = pytest.mark.nvcc
FAULTY = [*scenarios_of("races"), *scenarios_of("faults")]
SOUND = [*FAULTY, *scenarios_of("features"), *scenarios_of("libraries")]
SETTINGS = RunSettings(limit=20_000_000, cores=4)


def run(program, *arguments, **changes):
    settings = msgspec.structs.replace(SETTINGS, **changes)
    return run_command([program, *arguments], settings, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize("scenario", SOUND, ids=str)
def test_a_sound_program_is_right_and_has_no_finding(built, scenario):
    report = run(built(scenario.program), scenario.name)
    assert (report.findings, report.status) == ((), 0)


@pytest.mark.parametrize("scenario", FAULTY, ids=str)
def test_a_fault_is_found_at_its_line(built, scenario):
    report = run(built(scenario.program), scenario.name, "faulty")
    assert report.findings
    for finding in report.findings:
        assert finding.file.endswith(f"{scenario.program}.cu")
        assert finding.kind in scenario.marks.get(finding.line, ""), finding


@pytest.mark.parametrize(
    "name", ["a_warps_barrier_for_a_blocks", "the_whole_grid_meets", "lanes_spin_on_their_own_warp"]
)
def test_another_seed_gives_the_same_verdicts(built, name):
    assert run(built("races"), name, seed=7).status == 0
    assert run(built("races"), name, "faulty", seed=7).findings


def test_the_seed_decides_the_order_and_the_cores_do_not(built, capfd):
    def printed(**changes):
        run_command([built("features"), "printing"], msgspec.structs.replace(SETTINGS, **changes))
        return capfd.readouterr().out.splitlines()

    assert printed() == [f"{block}:  2.5|ab |ff|{2**40}%" for block in range(0, 2000, 500)]
    assert printed(seed=3) == printed(seed=3, cores=1) != printed()


@pytest.mark.parametrize("arguments", [(), ("faulty",)])
@pytest.mark.parametrize("name", ["a_race_among_many_blocks", "a_warps_barrier_for_a_blocks"])
def test_the_report_does_not_depend_on_the_cores(built, name, arguments):
    assert run(built("races"), name, *arguments, cores=1) == run(built("races"), name, *arguments)


def test_a_race_names_both_threads_and_both_lines(built):
    (finding,) = run(built("races"), "lanes_outside_the_mask", "faulty").findings
    for part in ("thread (0,0,0)", "thread (8,0,0)", *(f".cu:{finding.line - i} " for i in (0, 2))):
        assert part in finding.message


def test_results_only_looks_at_addresses_but_not_for_races(built):
    assert run(built("races"), "atomics_of_too_narrow_a_scope", "faulty", checks=False).status == 0
    assert run(built("faults"), "before_an_allocation", "faulty", checks=False).findings


def test_the_report_knows_what_was_executed_from_which_ptx(built):
    report = run(built("races"), "the_branches_of_a_graph", gpu=VirtualGpu.named("H100"))
    (kernel,) = report.executed
    assert (kernel.symbol, kernel.target, kernel.launches) == ("_Z9incrementPi", "sm_80", 6)


def test_a_gpu_that_is_too_old_for_the_ptx_says_what_to_build(built):
    (finding,) = run(built("faults"), "a_failed_assertion", gpu=VirtualGpu.named("T4")).findings
    assert (finding.kind, finding.kernel) == ("Unsupported", "insist(int)")
    assert "only compute_80" in finding.message
    assert "--arch 7.5+PTX" in finding.message


def test_a_debug_build_with_a_stream_for_each_thread(built):
    flags = ("-cudart=shared", "-G", "-arch=compute_80", "--default-stream=per-thread")
    program = built("faults", *flags)
    assert run(program, "past_a_frame_in_recursion").status == 0
    (finding,) = run(program, "waiting_for_a_block_that_cannot_be_resident", "faulty").findings
    assert finding.kind == "Deadlock"


def test_the_static_runtime_is_told_how_to_link(built):
    (finding,) = run(built("faults", "-arch=compute_80"), "a_failed_assertion").findings
    assert (finding.kind, "-cudart shared" in finding.message) == ("Unsupported", True)


def test_relocatable_device_code_is_refused_by_name(built):
    program = built("faults", "-cudart=shared", "-arch=sm_80", "-rdc=true")
    (finding,) = run(program, "a_failed_assertion").findings
    assert (finding.kind, "`-rdc=true`" in finding.message) == ("Unsupported", True)

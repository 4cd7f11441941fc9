"""C programs, built through the bundle's pkg-config file."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from kbuild.checker.running import session
from kbuild.checker.settings import RunSettings
from kbuild.llm.ferrum import find_recipe
from tests.llm.abi import exports as abi
from tests.llm.abi.refusals import bad_pointer_status
from tests.support.manual import blocks
from tests.support.programs import run
from tests.support.projects import ROOT

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
INCLUDES = (f"-I{ROOT}/csrc/engine", f"-I{ROOT}/csrc/llm/include")
HEADERS = [ROOT / "csrc/engine/kbuild/descriptor.h", *sorted(ROOT.glob("csrc/llm/include/*/*.h"))]


@pytest.mark.parametrize("header", HEADERS, ids=lambda header: header.name)
@pytest.mark.parametrize(("language", "standard"), [("c", "c99"), ("c++", "c++11")])
def test_a_header_stands_alone_without_cuda(header, language, standard):
    options = ["-fsyntax-only", "-x", language, f"-std={standard}", *INCLUDES]
    assert run("gcc", *STRICT, *options, header).stderr == ""


def test_a_compiler_that_would_lay_a_struct_out_differently_stops():
    header = ROOT / "csrc/llm/include/kbuild/vllm_marlin.h"
    narrow = ["-D__INT32_TYPE__=short", "-ffreestanding"]  # the compiler's own stdint.h reads it
    compiled = run("gcc", "-fsyntax-only", *narrow, *INCLUDES, header, status=1)
    assert "FerrumMarlinLaunch_size_is_184" in compiled.stderr


@pytest.fixture(scope="module")
def all_exports(ferrum_bundle, toolkit_root, tmp_path_factory):
    """What all_exports.c prints with the real CUDA runtime: its reports by name, and stderr."""
    program = tmp_path_factory.mktemp("c") / "all_exports"
    flags = run("pkg-config", "--cflags", "--libs", "ferrum", PKG_CONFIG_PATH=ferrum_bundle)
    source = Path(__file__).with_name("all_exports.c")
    command = ["gcc", "-std=c99", *STRICT, "-pthread", source, *shlex.split(flags.stdout)]
    run(*command, "-o", program)
    ran = run(program, LD_LIBRARY_PATH=toolkit_root / "lib")
    rows = (line.split("|") for line in ran.stdout.splitlines())
    return {name: (int(status), error) for name, status, error in rows}, ran.stderr


@pytest.mark.units
def test_a_c_program_links_all_20_exports(all_exports):
    reports, _ = all_exports
    recipe = find_recipe("ferrum")
    exports = {name for unit in recipe.required_units for name in recipe.units[unit].exports}
    assert len(exports) == 20
    assert exports <= reports.keys()
    assert "ferrum.cuda.vllm_marlin" in reports


@pytest.mark.units
def test_null_tensors_give_errors_and_void_exports_one_line_each(all_exports):
    reports, stderr = all_exports
    printed, optional = [], (abi.WIDER_ATTENTION, abi.WIDER_EXPERTS)
    for export in (each for each in abi.COMPUTING if each not in optional):
        status, error = reports[export.name]
        assert re.fullmatch(rf"{export.name}: \w+ is null", error)
        if export.returns_status:
            assert status == bad_pointer_status(export)
        else:
            printed.append(error)
    assert sorted(stderr.splitlines()) == sorted(printed)


@pytest.mark.units
def test_an_error_is_taken_once_from_its_unit_by_its_thread(all_exports):
    reports, _ = all_exports
    assert "size_k is 1" in reports["this thread"][1]
    for other in ("another unit", "another thread", "this thread again"):
        assert reports[other] == (0, "")


@pytest.mark.units
def test_the_manuals_example(ferrum_bundle, tmp_path):
    source, commands, output = (
        blocks("docs/c-interface.md", language)[0] for language in ("c", "sh", "text")
    )
    (tmp_path / "product.c").write_text(source)
    (tmp_path / "bundle").symlink_to(ferrum_bundle)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    with session(RunSettings(), {"PATH": path}) as virtual:
        ran = run("bash", "-ec", commands, cwd=tmp_path, **virtual.environment)
        report = virtual.report()
    assert (ran.stdout, report.launches, report.findings) == (output, 1, ())

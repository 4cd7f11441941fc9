"""The C++ and Rust programs of examples/, built by the manual's own commands."""

import shutil

import pytest

from tests.support.manual import blocks
from tests.support.programs import require_program, run
from tests.support.projects import ROOT

pytestmark = pytest.mark.nvcc

TOOLS = ("cmake", "cargo")
RESULT = "y = 1, 3, ..., 1999; sum 1000000\n"


@pytest.fixture
def follow_the_manual(tmp_path):
    def follow(tool, launcher="kbuild run -- "):
        require_program(tool)
        checkout = tmp_path / "a checkout"
        shutil.copytree(ROOT / "examples", checkout / "examples")
        setup, *programs = blocks("docs/c-interface.md", "bash")
        script = setup + programs[TOOLS.index(tool)].replace("kbuild run -- ", launcher)
        return run("bash", "-euc", script, cwd=checkout, LD_LIBRARY_PATH="")

    return follow


@pytest.mark.parametrize("tool", TOOLS)
def test_a_program_gives_the_result_on_the_virtual_gpu(follow_the_manual, tool):
    done = follow_the_manual(tool)
    assert done.stdout.endswith(RESULT)
    assert "1 launch, " in done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("tool", TOOLS)
def test_a_program_gives_the_result_on_a_gpu(follow_the_manual, tool):
    assert follow_the_manual(tool, launcher="").stdout.endswith(RESULT)

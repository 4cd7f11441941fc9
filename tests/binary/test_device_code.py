"""What ptxas makes: kernels that do nothing, and cubins that say which GPU they are for."""

import re
import subprocess
from pathlib import Path

import pytest

from kbuild.binary.cubin import Cubin
from kbuild.binary.ptx import ptx_stubs
from tests.support.wheels import PTXAS_12_9, fetch_member

SOURCE = Path(__file__).with_name("stubs.cu")
EXPECTED = dict(re.findall(r"void ((empty|trap)\w+)", SOURCE.read_text()))


@pytest.fixture(scope="module")
def ptx_text(toolkit_root):
    nvcc = [toolkit_root / "bin/nvcc", "-ptx", "-lineinfo", SOURCE, "-o", "/dev/stdout"]
    return subprocess.check_output(nvcc)


@pytest.fixture(scope="module")
def older_ptxas(downloads, tmp_path_factory):
    return fetch_member(PTXAS_12_9, downloads, tmp_path_factory.mktemp("ptxas"))


def assembled(ptxas, text, arch, folder):
    (folder / "k.ptx").write_bytes(text)
    subprocess.run([ptxas, f"-arch={arch}", "k.ptx", "-o", "k.cubin"], cwd=folder, check=True)
    return Cubin(memoryview((folder / "k.cubin").read_bytes()))


@pytest.mark.nvcc
def test_nvccs_ptx(ptx_text):
    assert ptx_stubs(memoryview(ptx_text)) == EXPECTED
    assert len(EXPECTED) == 6


@pytest.mark.nvcc
@pytest.mark.parametrize("arch", ["sm_75", "sm_86", "sm_90", "sm_90a", "sm_100a", "sm_120"])
def test_sass(toolkit_root, ptx_text, arch, tmp_path):
    cubin = assembled(toolkit_root / "bin/ptxas", ptx_text, arch, tmp_path)
    assert (str(cubin.arch), cubin.stubs()) == (arch, EXPECTED)


@pytest.mark.nvcc
@pytest.mark.download
@pytest.mark.parametrize("arch", ["sm_50", "sm_61", "sm_70", "sm_90a", "sm_100", "sm_100a"])
def test_sass_of_cuda_12(older_ptxas, ptx_text, arch, tmp_path):
    text = ptx_text.replace(b".version 9.0", b".version 8.8").replace(b"sm_75", b"sm_50")
    cubin = assembled(older_ptxas, text, arch, tmp_path)
    assert (str(cubin.arch), cubin.stubs()) == (arch, EXPECTED)


@pytest.mark.parametrize(
    ("rest", "stub"),
    [
        ("() { }", "empty"),
        ("() .maxntid 32, 1, 1 { /* trap; */ start: exit; }", "empty"),
        ("(){trap;}", "trap"),
        ("() { { .reg .pred p; @p trap; } ret; }", None),
        ("() { { .reg .b32 r; } st.global.v2.u32 [0], {1, 2}; }", None),
        ("() { bra over; trap; over: ret; }", None),
        ("(); .func other() { ret; }", None),
    ],
)
def test_ptx_as_people_write_it(rest, stub):
    assert ptx_stubs(memoryview(f".entry k{rest}".encode())).get("k") == stub

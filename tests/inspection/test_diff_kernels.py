"""Which kernels `diff` names, in what the real nvcc compiles."""

import re
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kbuild
from kbuild.binary.digests.ptx import ptx_digests
from kbuild.binary.digests.sass import sass_digests
from kbuild.binary.images import iter_images
from kbuild.binary.limits import Malformed
from tests.binary.conftest import gencode
from tests.support.fatbins import container, link_library
from tests.support.manual import blocks
from tests.support.programs import run

pytestmark = pytest.mark.nvcc

SOURCE = Path(__file__).with_name("diff_kernels.cu")
IMAGES = ["sm_75", "sm_80", "sm_90", "sm_120", "compute_80"]
EDITED = {"code", "constant", "pointer", "variable", "callee", "string", "bounds", "spilling"}


@pytest.fixture(scope="module")
def nvcc(toolkit_root):
    def link(source, *flags):
        common = ["-shared", "-Xcompiler=-fPIC", "-cudart=none"]
        out = source.with_name("libdemo.so")
        return out, run(toolkit_root / "bin/nvcc", *common, source, "-o", out, *flags).stderr

    return link


@pytest.fixture(scope="module")
def compiled(nvcc, tmp_path_factory):
    """Each in a folder of its own, and with what ptxas says of it."""

    @cache
    def with_flags(*flags):
        source = Path(shutil.copy(SOURCE, tmp_path_factory.mktemp("kernels")))
        codes = f"-gencode=arch=compute_75,code=[{','.join(IMAGES[:-1])}]"
        return nvcc(source, codes, *gencode(IMAGES[-1]), "-Xptxas=-v", *flags)

    return with_flags


def of_kind(kind, old, new):
    difference = kbuild.diff(old, new)
    assert not difference.unread
    return {change.name: change for change in difference.changes if change.kind == kind}


def test_an_edit_names_the_kernels_that_reach_it_and_no_other(compiled):
    changed = of_kind("kernel", compiled()[0], compiled("-DEDIT=1")[0])
    expected = dict.fromkeys([*EDITED, "(anonymous namespace)::hidden(int*)"], IMAGES)
    expected["shared"] = ["compute_80"]  # an array's size is no part of the instructions
    assert {name: [*one.new] for name, one in changed.items()} == expected


def test_a_neighbour_a_path_and_line_numbers_change_no_kernel(compiled):
    changed = of_kind("kernel", compiled()[0], compiled("-DNEIGHBOUR", "-lineinfo")[0])
    assert changed.keys() == {"neighbour", "pointer"}  # whose instructions hold a place in the bank
    assert (changed["neighbour"].old, {*changed["neighbour"].new}) == (None, {*IMAGES})


def test_relocatable_code_from_another_folder_breaks_nothing(nvcc, toolkit_root, tmp_path_factory):
    sources = (Path(shutil.copy(SOURCE, tmp_path_factory.mktemp("rdc"))) for _ in range(2))
    sides = (nvcc(one, "-rdc=true", f"-L{toolkit_root}/lib")[0] for one in sources)
    assert [change.name for change in kbuild.diff(*sides).changes] == ["other code or data"]


def test_resources_are_those_that_ptxas_reports(compiled):
    (old, _), (new, report) = compiled(), compiled("-DEDIT=1")
    moved = of_kind("resources", old, new)
    assert moved.keys() == {"shared", "spilling"}
    tile = moved["shared"]
    assert (tile.old["sm_80"]["shared"], tile.new["sm_80"]["shared"]) == (128, 256)

    amounts = r".*?(\d+) bytes stack.*?(\d+) bytes spill.*?(\d+) bytes spill.*?Used (\d+)"
    rows = re.findall(rf"'spilling' for '(\w+)'{amounts}", report, re.DOTALL)
    assert len(rows) == 4
    for image, *numbers in rows:
        stack, stored, loaded, registers = map(int, numbers)
        taken = {"registers": registers, "stack": stack, "spills": (stored + loaded) // 4}
        assert taken.items() <= moved["spilling"].new[image].items()
        assert moved["spilling"].old[image]["spills"] == 0 < stored


def test_a_kernel_that_leaves_one_of_its_files_is_not_removed(tmp_path):
    stays = container("sm_80", "compute_80", kernels=["twice"])
    sides = (
        link_library(tmp_path / f"{len(names)}.so", stays, container("compute_80", kernels=names))
        for names in (["twice", "other"], ["other"])
    )
    assert not of_kind("kernel", *sides)


@given(data=st.data())
def test_a_damaged_image_is_refused_or_read(compiled, data):
    images = list(iter_images(compiled()[0].read_bytes(), "demo"))
    image, payload = images[data.draw(st.integers(0, len(images) - 1))]
    damaged = bytearray(payload)
    random = data.draw(st.randoms(use_true_random=False))
    for _ in range(20):
        damaged[random.randrange(len(damaged))] = random.randrange(256)
    with suppress(Malformed):
        digests = (ptx_digests if image.kind == "ptx" else sass_digests)(memoryview(bytes(damaged)))
        assert all(len(code.digest) == 16 for code in digests.values())


def test_the_manuals_examples(nvcc, cli, tmp_path, monkeypatch):
    sides = {
        "old": ('*x *= 2; }\nextern "C" void demo_fill() {}', "sm_80", "sm_90"),
        "new": (
            "__shared__ float t[64]; t[threadIdx.x] = *x; __syncthreads(); *x = t[1]; }",
            "sm_90",
        ),
    }
    for side, (rest, *images) in sides.items():
        (tmp_path / side).mkdir()
        (tmp_path / side / "demo.cu").write_text("__global__ void scale(float* x) { " + rest)
        nvcc(tmp_path / side / "demo.cu", *gencode(*images))
    monkeypatch.chdir(tmp_path)

    command, printed = blocks("docs/diff.md", "console")[0].split("\n", 1)
    outcome = cli(*command.split()[2:])
    assert outcome.stdout + outcome.stderr == printed
    exec(*blocks("docs/diff.md", "python"))

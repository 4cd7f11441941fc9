"""What projects need beyond a list of sources."""

import ctypes
import shutil

import pytest

import kbuild
from kbuild.binary.library import read_library
from tests.support.programs import run
from tests.support.projects import Project, contents

pytestmark = pytest.mark.slow

ACROSS_FILES = {
    "a.cu": "__device__ int twice(int);\n__global__ void k(int* p) { *p = twice(*p); }\n"
    'extern "C" void answer(int* p) { k<<<1, 1>>>(p); }\n',
    "b.cu": "__device__ int twice(int x) { return 2 * x; }\n",
}
PTX = ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry fill() { ret; }\n"


def containers(project):
    library = project.out / "libanswer.so"
    return read_library(library.read_bytes(), library.name).containers


@pytest.mark.nvcc
def test_relocatable_code_is_linked_and_has_the_same_bytes_elsewhere(
    project, tmp_path, monkeypatch
):
    project.write(ACROSS_FILES).replace("answer.c", "*.cu").extend("relocatable = true").build()
    assert kbuild.verify(project.out, trust=project.key.public, gpus=["A100"], no_jit=True)
    assert {each.linkage for each in containers(project)} == {"relocatable", "linked"}
    assert project.build().compiled == ()
    monkeypatch.setenv("KBUILD_CACHE_DIR", str(tmp_path / "another cache"))
    copy = Project(shutil.copytree(project.folder, tmp_path / "els where"), project.key)
    assert "answer.kbuild+device-link" in copy.build().compiled
    assert contents(copy.out) == contents(project.out)


@pytest.mark.nvcc
def test_ptx_and_cubins_are_modules_for_the_unit_to_load(project, toolkit_root):
    source = (
        "extern const char kbuild_my_fill_ptx[], kbuild_old_cubin[];\n"
        "int answer(void) { return kbuild_my_fill_ptx[0] * 1000 + kbuild_old_cubin[0]; }\n"
    )
    project.write({"answer.c": source, "my fill.ptx": PTX})
    ptxas = toolkit_root / "bin/ptxas"
    run(ptxas, "-arch=sm_80", "my fill.ptx", "-o", "old.cubin", cwd=project.folder)
    project.replace('"answer.c"', '"answer.c", "*.ptx", "old.cubin"')
    # The first bytes of a fatbin and of an ELF file.
    assert project.answer(arch="8.0 9.0+PTX") == 0x50 * 1000 + 0x7F
    held = {frozenset(map(str, each.images)) for each in containers(project)}
    assert held == {frozenset(["sm_80", "sm_90", "compute_90"]), frozenset(["sm_80"])}
    kbuild.verify(project.out, trust=project.key.public, gpus=["A100"])
    with pytest.raises(kbuild.UnsupportedTarget):
        kbuild.verify(project.out, trust=project.key.public, gpus=["H100"])
    assert project.write({"my fill.ptx": "\ufeff" + PTX}).build(arch="8.0 9.0+PTX").compiled == ()
    with pytest.raises(kbuild.errors.BuildFailed, match=r"my_fill\.ptx"):
        project.write({"my fill.ptx": PTX.replace("ret", "oops")}).build()


def test_a_cubin_that_is_none_is_refused(project):
    project.write({"k.cubin": "version 1\noid sha256:0\n"})
    with pytest.raises(kbuild.errors.InvalidRecipe, match=r"k\.cubin is no cubin"):
        project.replace('"answer.c"', '"answer.c", "k.cubin"').build()


def test_a_source_has_flags_and_macros_of_its_own(project):
    project.write({f"{name}.c": f"int {name} = V;" for name in "abc"})
    project.write(
        {"answer.c": "extern int a, b, c;\nint answer() { return a * 100 + b * 10 + c; }"}
    )
    project.write({"b.c": "int b = V * W;"})
    own = '{ path = "a.c", defines.V = 1 }, { path = "b.c", flags = ["-DW=2"] }'
    assert project.replace('"answer.c"', f'"*.c", {own}').extend("defines.V = 3").answer() == 163


@pytest.mark.nvcc
def test_a_source_has_architectures_of_its_own(project, cli):
    project.write({"hopper.cu": "__global__ void k(int* p) { *p = 1; }"})
    project.replace('"answer.c"', '"answer.c", { path = "hopper.cu", archs = ["9.0a"] }')
    assert "is built without it" in cli("build", *project.arguments, "--arch", "8.0").stderr
    assert not containers(project)
    project.build(arch="8.0 9.0")
    assert [str(image) for each in containers(project) for image in each.images] == ["sm_90a"]


def test_link_flags_and_library_folders(project):
    project.write({"their libs/x.c": "int extra(void) { return 7; }"})
    run("sh", "-c", "gcc -c -fPIC x.c && ar rc libextra.a x.o", cwd=project.folder / "their libs")
    project.write({"answer.c": "int extra(void);\nint answer(void) { return extra(); }"})
    project.extend('library_dirs = ["their libs"]')
    project.extend("""link_flags = ["-lextra", "-Wl,-rpath,$ORIGIN/a b;'c'"]""")
    assert project.answer() == 7
    assert "[$ORIGIN/a b;'c']" in run("readelf", "-d", project.out / "libanswer.so").stdout


@pytest.mark.parametrize("glob", ["an*", "*"])
def test_a_glob_exports_the_plain_functions_that_it_matches(project, glob):
    declared = 'extern "C" { int answer(); int another(); }\n'
    source = "int answer() { return 1; }\nint another() { return 2; }\nint any_data = 3;\n"
    project.write({"a.h": declared, "a.cpp": f"{declared}{source}int any_cpp() {{ return 4; }}"})
    project.replace("answer.c", "a.cpp").replace('["answer"]', f'["{glob}"]')
    manifest = project.extend('headers = ["a.h"]').build().verified["answer"].manifest
    assert {*manifest.exports} == {*manifest.signatures} == {"another", "answer"}
    assert ctypes.CDLL(str(project.out / "libanswer.so")).another() == 2
    assert project.build().compiled == ()

    project.replace(f'["{glob}"]', '["ans*"]')
    with pytest.raises(kbuild.UnexpectedExport, match="another"):
        kbuild.verify(project.out, trust=project.key.public, recipe=project.recipe)


def test_a_glob_that_matches_nothing_is_named(project):
    with pytest.raises(kbuild.MissingExport, match=r"other_\*"):
        project.replace('["answer"]', '["answer", "other_*"]').build()


@pytest.mark.nvcc
def test_a_debug_build_names_the_users_files_in_its_line_information(
    project, cli, toolkit_root, tmp_path
):
    odd = Project(shutil.copytree(project.folder, tmp_path / "mön $dossier"), project.key)
    odd.write({"include/step.cuh": "__device__ inline void step(int* p) { *p += 1; }\n"})
    kernel = '#include <step.cuh>\nextern "C" __global__ void k(int* p) { step(p); }\n'
    odd.write({"k.cu": kernel}).replace('"answer.c"', '"answer.c", "k.cu"')
    outcome = cli("build", *odd.arguments, "--debug", "--verbose")
    assert any("$ " in line and "-lineinfo" in line for line in outcome.stderr.splitlines())
    cuobjdump = toolkit_root / "bin/cuobjdump"
    ptx = run(cuobjdump, "-ptx", odd.out / "libanswer.so").stdout
    named = [line.partition("dossier")[2] for line in ptx.splitlines() if ".file" in line]
    assert sorted(named) == ['/include/step.cuh"', '/k.cu"']
    assert odd.build().compiled != ()

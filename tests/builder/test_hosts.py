"""Host compilers, glibc versions and the libraries of the machine that builds."""

import os
import re

import pytest

from kbuild.builder.toolchain import Toolchain
from kbuild.builder.toolchain.driver_stub import driver_functions
from kbuild.builder.toolchain.host import glibc_of
from kbuild.builder.toolchain.limits import glibc_clash
from kbuild.errors import BuildFailed, ToolchainError
from tests.support.hosts import add_kernel, call_in_a_process, compiler_with, script, with_glibc
from tests.support.programs import linked_copy, run
from tests.support.projects import contents

GCC_99 = "-U__GNUC__ -D__GNUC__=99"
CLANG_99 = "-D__clang__ -D__clang_major__=99 -D__clang_minor__=0"


class Reached(Exception):
    pass


@pytest.fixture
def no_compile(monkeypatch):
    """A build that gets as far as compiling ends with `Reached`."""

    def stop(*_):
        raise Reached

    monkeypatch.setattr("kbuild.api.build.build_plan", stop)


@pytest.mark.parametrize(
    ("options", "limit"), [(GCC_99, "gcc versions later than 15"), (CLANG_99, "less than 21")]
)
def test_a_host_compiler_that_is_too_new_is_refused_in_one_line(
    project, options, limit, monkeypatch, no_compile
):
    monkeypatch.setenv("CXX", str(compiler_with(project.folder, options)))
    with pytest.raises(Reached):  # plain C
        project.build()
    with pytest.raises(ToolchainError, match=rf"\ACUDA 13.0 cannot .*{limit}.*Set CXX.*\Z"):
        add_kernel(project).build()
    with pytest.raises(Reached):
        project.extend('flags = ["--allow-unsupported-compiler"]').build()


def test_a_glibc_that_is_too_new_is_refused_before_any_download(
    project, toolkit_root, monkeypatch, no_compile
):
    monkeypatch.setenv("CXX", str(with_glibc(project.folder, 43)))
    offline = {"sources": project.folder}
    with pytest.raises(Reached):  # plain C stays with the installed compiler
        project.build(**offline)
    add_kernel(project)
    for compiler in ({"cuda": "13.0"}, {"toolkit": toolkit_root}):
        with pytest.raises(ToolchainError, match=r"13\.0 cannot .* glibc 2\.43.* --cuda 13\.2"):
            project.build(**compiler, **offline)


@pytest.mark.nvcc
def test_the_clash_is_one_that_nvcc_has_until_its_header_is_mended(toolkit_root, tmp_path):
    compiler = with_glibc(tmp_path, 42)
    (tmp_path / "empty.cu").touch()
    nvcc = [toolkit_root / "bin/nvcc", "-ccbin", compiler, "-ptx", "empty.cu"]
    assert 'previous function "rsqrt"' in run(*nvcc, cwd=tmp_path, status=None).stderr
    assert glibc_clash(toolkit_root / "include", glibc_of(compiler)) == "rsqrt"

    (tmp_path / "crt").mkdir()
    text = (toolkit_root / "include/crt/math_functions.h").read_text()
    mended = text.replace("rsqrt(double x);", "rsqrt(double x) noexcept(true);")
    (tmp_path / "crt/math_functions.h").write_text(mended)
    assert glibc_clash(tmp_path, glibc_of(compiler)) is None


@pytest.mark.slow
def test_a_launcher_in_cxx_is_passed_over_with_a_notice(project, cli, monkeypatch):
    monkeypatch.setenv("CXX", f"{script(project.folder / 'ccache', 'exit 1')} g++")
    assert "give --launcher" in cli("build", *project.arguments).stderr
    assert project.call() == 42


@pytest.mark.parametrize("command", ["g++ -m64", "ccache -v", "nice g++"])
def test_any_other_command_in_cxx_is_refused_with_where_its_parts_go(project, command, monkeypatch):
    monkeypatch.setenv("CXX", command)
    with pytest.raises(ToolchainError, match=r"one program.*--launcher.*`flags`"):
        project.build()


def test_the_path_in_cxx_may_hold_a_space(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", str(compiler := script(tmp_path / "ccache g++", "")))
    assert Toolchain().host_compiler == compiler


@pytest.mark.slow
def test_the_parts_of_glibc_link_whether_or_not_they_are_libraries(project):
    source = """#include <dlfcn.h>
        #include <math.h>
        #include <pthread.h>
        volatile double zero;
        int answer(void) { return !!pthread_self() + !!dlopen(0, RTLD_NOW) + cos(zero); }"""
    project.write({"answer.c": source}).extend('libraries = ["pthread", "dl", "rt", "m", "util"]')
    project.build()
    assert project.call() == 3


@pytest.mark.slow
def test_the_driver_api_links_without_a_driver_and_calls_the_one_at_run_time(project, tmp_path):
    source = """#include <cuda.h>
        int answer(void) { return cuMemcpyHtoDAsync(0, 0, 0, 0); }"""
    project.write({"answer.c": source}).extend('libraries = ["cuda"]')
    project.extend('flags = ["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"]').build()
    assert not any("libcuda" in name for name in contents(project.out))

    (tmp_path / "driver.c").write_text("int cuMemcpyHtoDAsync_v2_ptsz(void) { return 7; }")
    run("g++", "-x", "c", "-shared", "driver.c", "-o", "libcuda.so.1", cwd=tmp_path)
    assert call_in_a_process(project, LD_LIBRARY_PATH=tmp_path) == 7

    project.write({"answer.c": "int cuNothing(void); int answer(void) { return cuNothing(); }"})
    with pytest.raises(BuildFailed) as failure:
        project.build()
    assert "cuNothing" in failure.value.output


def test_the_stub_has_the_names_that_the_preprocessor_gives(toolkit_root):
    include, declared = toolkit_root / "include", set()
    for macro in ("NONE", "CUDA_API_PER_THREAD_DEFAULT_STREAM", "__CUDA_API_VERSION_INTERNAL"):
        text = run("g++", "-E", "-P", f"-D{macro}", include / "cuda.h").stdout
        declared |= set(re.findall(r"CUresult\s+(cu\w+)\s*\(", text))
    names = set(driver_functions(include))
    assert {"cuCtxCreate_v4", "cuLaunchKernel_ptsz", "cuMemcpy_ptds"} < declared <= names
    assert not [name for name in names - declared if not re.search("GL|Egl|VDPAU|Profiler", name)]
    assert {"cuGLGetDevices_v2", "cuProfilerStart"} < names


def test_the_stub_has_the_same_bytes_in_any_cache(tmp_path, monkeypatch):
    stubs = []
    for name in ("one", "another", "another"):
        monkeypatch.setenv("KBUILD_CACHE_DIR", str(tmp_path / name))
        stubs.append((path := Toolchain().library("cuda")).read_bytes())
        path.write_bytes(b"damaged")
    assert len(set(stubs)) == 1


def test_a_distributions_toolkit_has_its_libraries_in_a_folder_for_the_processor(
    toolkit_root, tmp_path
):
    usr = linked_copy(toolkit_root, tmp_path / "usr")
    folder = usr / f"lib/{os.uname().machine}-linux-gnu"
    folder.mkdir()
    (usr / "lib/libcudart.so.13").rename(folder / "libcudart.so.13")
    assert Toolchain(usr).library("cudart") == folder / "libcudart.so.13"

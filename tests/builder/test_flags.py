"""A unit's flags go where nvcc would send them, and one that cannot act is named."""

import pytest

from kbuild.builder.compile import flags
from tests.support.programs import run


@pytest.mark.slow
def test_c_and_cpp_sources_get_the_flags_that_nvcc_gives_the_host(project):
    own = ["-std=c++20", "-DA=1", "-D", "B=2", "-Xcompiler=-DC=3,-Wall", "--use_fast_math"]
    own += ["-Xptxas", "-O0"]
    both = "#ifndef __OPTIMIZE__\n#error\n#endif\n"
    project.write(
        {
            "answer.c": both + "int answer(void) { return A * 100 + B * 10 + C; }\n",
            "more.cpp": both + "static_assert(__cplusplus > 201703L && C == 3);\n",
        }
    )
    assert project.replace('"answer.c"', '"*.c*"').extend(f"flags = {own}").answer() == 123


@pytest.mark.slow
def test_the_link_gets_its_flags(project):
    source = "#include <omp.h>\nint answer(void) { return omp_get_max_threads() > 0; }"
    project.extend('flags = ["-Xcompiler", "-fopenmp", "-Xlinker=-z,nodelete"]')
    assert project.write({"answer.c": source}).answer() == 1
    assert "NODELETE" in run("readelf", "-d", project.out / "libanswer.so").stdout


def test_fast_math_stays_out_of_the_link_where_it_would_change_the_whole_process():
    assert "-ffast-math" in flags.host_flags("CXX", ["-Xcompiler=-ffast-math"])
    assert "-ffast-math" not in flags.link_flags("script", ["-Xcompiler=-ffast-math"])


@pytest.mark.parametrize(
    ("own", "has_cuda", "warning"),
    [
        (["--use_fast_math"], False, "--use_fast_math has no effect"),
        (["-cudart", "static"], True, "-cudart static has no effect"),
        (["-lineinfo"], True, "-lineinfo records where the sources lie"),
        (["-Xcompiler=-march=native"], True, "this machine's processor alone"),
    ],
)
def test_a_flag_that_surprises_is_named(own, has_cuda, warning):
    (said,) = flags.warnings_about(["-O2", *own], has_cuda)
    assert warning in said

"""A bundle's CMake package, under the real CMake."""

import zipfile

import pytest

import kbuild
from tests.support.bundles import (
    make_bundle,
    make_library,
    make_library_needing,
    make_stand_in,
    sign_as_it_is,
)
from tests.support.programs import run
from tests.support.projects import ROOT, contents

pytestmark = pytest.mark.slow

RELEASED = ROOT / "tests/released"
RUNTIME = "libcudart.so.12"  # which no toolkit of the tests' has


@pytest.fixture
def configure(tmp_path):
    def with_lines(bundle, lines, *flags, languages="NONE"):
        source = tmp_path / "program"
        source.mkdir(exist_ok=True)
        header = f"cmake_minimum_required(VERSION 3.19)\nproject(program LANGUAGES {languages})\n"
        (source / "CMakeLists.txt").write_text(header + lines)
        (source / "main.c").write_text("#include <demo.h>\nint main(void) { return alpha_run(); }")
        prefix = f"-DCMAKE_PREFIX_PATH={bundle}"
        done = run("cmake", "-GNinja", "-S", source, "-B", tmp_path / "build", prefix, *flags)
        assert not done.stderr
        return done.stdout

    return with_lines


@pytest.fixture
def link(configure, tmp_path):
    def program(bundle, *flags, name="demo"):
        lines = f"find_package({name} CONFIG REQUIRED)\n" * 2 + "add_executable(main main.c)\n"
        lines += f"target_link_libraries(main PRIVATE {name}::alpha)\n"
        printed = configure(bundle, lines, *flags, languages="C")
        run("cmake", "--build", tmp_path / "build")
        return tmp_path / "build/main", printed

    return program


@pytest.fixture
def needing_cuda(tmp_path, key):
    library = make_library_needing(tmp_path / "link", RUNTIME)
    return make_bundle(tmp_path / "bundle", key, alpha=library)


@pytest.mark.parametrize("name", ["demo", "2Odd.na-me_-NOTFOUND"])
def test_a_program_links_one_unit_of_a_moved_bundle(link, tmp_path, key, name):
    bundle = make_bundle(tmp_path / "b", key, name=name, version="1!2~a+b")
    moved = bundle.rename(tmp_path / "cuda=13 två (1)")
    program, _ = link(moved, name=name)
    (moved / "libbeta.so").unlink()
    run(program, status=42, LD_LIBRARY_PATH="")


def test_a_program_finds_the_runtime_of_the_toolkit_that_is_named(link, needing_cuda, tmp_path):
    make_stand_in(tmp_path / "a toolkit/lib64", RUNTIME)
    program, _ = link(needing_cuda, f"-DCUDAToolkit_ROOT={tmp_path / 'a toolkit'}")
    run(program, status=42, LD_LIBRARY_PATH="")


def test_a_program_links_where_the_runtime_is_missing(link, tmp_path, key):
    library = make_library_needing(tmp_path / "link", "libcudart.so.99")
    program, printed = link(make_bundle(tmp_path / "bundle", key, alpha=library))
    assert "demo::alpha needs libcudart.so.99 at run time" in printed
    run(program, status=42, LD_LIBRARY_PATH=tmp_path / "link")


def test_an_installed_wheel_leads_to_nvidias(link, make_wheel, needing_cuda, key, tmp_path):
    made = make_wheel(needing_cuda, "--key", key.private, "--json")
    with zipfile.ZipFile(made.json["wheel"]) as wheel:
        wheel.extractall(tmp_path / "site")
    make_stand_in(tmp_path / "site/nvidia/cuda_runtime/lib", RUNTIME)
    installed = tmp_path / "site/demo_kernels/_bundle"

    assert "alpha" in kbuild.verify(installed, trust=key.public)
    run(link(installed)[0], status=42, LD_LIBRARY_PATH="")
    assert "nvidia/" not in (needing_cuda / "cmake/demoConfig.cmake").read_text()


@pytest.mark.parametrize(
    ("version", "met", "unmet"),
    [
        (
            "1.2.3",
            ["", "1", "1.2", "1.2.3 EXACT", "0.9...2", "1...1.2.3"],
            ["0.9", "1.3", "2", "1.2 EXACT", "1...<1.2.3", "1.3...2"],
        ),
        ("1.2rc1", ["", "1.2"], ["1.2 EXACT", "1.3"]),
        ("0", ["", "0 EXACT"], ["1"]),
        ("nightly", [""], ["0", "1"]),
        ("12!2.0", [""], ["1", "12", "2"]),
    ],
)
def test_which_requests_a_version_meets(configure, tmp_path, key, version, met, unmet):
    ask = "unset(demo_DIR CACHE)\nfind_package(demo {0} QUIET)\n"
    ask += 'message(STATUS "[{0}] ${{demo_FOUND}}")\n'
    bundle = make_bundle(tmp_path / "b", key, version=version)
    printed = configure(bundle, "".join(map(ask.format, met + unmet)))
    assert [request for request in met + unmet if f"[{request}] 1" in printed] == met


def test_units_are_its_components(configure, bundle):
    lines = """
        find_package(demo REQUIRED COMPONENTS alpha OPTIONAL_COMPONENTS gamma)
        message(STATUS "[${demo_alpha_FOUND}] [${demo_gamma_FOUND}]")
        find_package(demo QUIET COMPONENTS beta delta)
        message(STATUS "[${demo_FOUND}] ${demo_NOT_FOUND_MESSAGE}")
    """
    assert "-- [TRUE] []\n-- [0] The bundle has no unit delta.\n" in configure(bundle, lines)


def test_a_needed_library_with_an_odd_name_is_never_code(configure, tmp_path, key):
    library = make_library_needing(tmp_path / "link", "libcudart.so.1)\nmessage(FATAL_ERROR x")
    configure(make_bundle(tmp_path / "b", key, alpha=library), "find_package(demo REQUIRED)\n")


def test_a_merge_has_the_package_of_one_build(cli, tmp_path):
    units = {unit: make_library(unit) for unit in ("alpha", "beta")}
    parts = [make_bundle(tmp_path / unit, None, **{unit: units[unit]}) for unit in units]
    assert cli("merge", *parts, "--out", tmp_path / "merged").status == 0
    assert contents(tmp_path / "merged") == contents(make_bundle(tmp_path / "one", None, **units))


def test_a_released_bundle_packs_without_it_and_gains_it_by_a_merge(
    cli, configure, make_wheel, tmp_path
):
    made = make_wheel(RELEASED / "bundle", "--unsigned", "--json")
    with zipfile.ZipFile(made.json["wheel"]) as wheel:
        assert not any("cmake" in name for name in wheel.namelist())

    cli("merge", RELEASED / "bundle", "--out", tmp_path / "merged")
    lines = "find_package(ferrum REQUIRED)\nget_target_property(_ ferrum::vllm_marlin TYPE)\n"
    configure(tmp_path / "merged", lines)


def test_no_other_file_may_lie_beside_it(bundle, key):
    (bundle / "cmake/otherConfig.cmake").write_text("")
    sign_as_it_is(bundle, key)
    with pytest.raises(kbuild.ArtifactMismatch, match="surplus"):
        kbuild.verify(bundle, trust=key.public)

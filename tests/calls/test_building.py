"""A declaration holds the sources, the bundle and the stub to itself."""

import shutil
import sys

import pytest

import kbuild
from kbuild import calls as package
from kbuild.binary.library import read_library
from kbuild.calls.stub import stub
from kbuild.errors import BoundaryMismatch, BuildFailed, InvalidRecipe, MissingExport, WrongBackend
from tests.calls.unit import RECIPE
from tests.support.programs import run
from tests.support.projects import Project

pytestmark = pytest.mark.slow


@pytest.fixture
def copy(built, tmp_path):
    return Project(shutil.copytree(built.folder, tmp_path / "copy"), built.key)


@pytest.mark.parametrize(
    ("source", "definition", "error"),
    [
        ("a.c", "int scale(double a) { return 0; }", BuildFailed),
        ("a.cpp", 'extern "C" void scale(float a) {}', BuildFailed),
        ("a.cpp", "int scale(double a) { return 0; }", MissingExport),
        pytest.param(
            "a.cu", 'extern "C" int scale(int a) { return 0; }', BuildFailed, marks=pytest.mark.nvcc
        ),
        pytest.param("a.cu", "void scale(float a) {}", BuildFailed, marks=pytest.mark.nvcc),
    ],
)
def test_a_definition_that_differs_is_shown_its_prototype(copy, source, definition, error):
    head = RECIPE.partition("sources")[0]
    recipe = f'{head}sources = ["{source}"]\ncalls.scale = "a: f32 -> status"'
    with pytest.raises(error) as caught:
        copy.write({"kbuild.toml": recipe, source: definition}).build(arch="8.0")
    assert caught.value.summary.endswith("define it as: int scale(float a)")


def test_another_fault_in_an_export_gets_no_such_advice(copy):
    with pytest.raises(BuildFailed) as caught:
        copy.write({"gpu.c": "int launched(int which) { return unknown; }"}).build(arch="8.0")
    assert "define it as" not in caught.value.summary


def test_an_edit_compiles_only_what_it_touches(copy):
    source = copy.folder / "gpu.c"
    source.write_text(f"{source.read_text()}// {copy.folder}\n")
    assert copy.build(arch="8.0").compiled == ("gpu.gpu.c",)
    copy.replace("n <= 1000", f"n <= {source.stat().st_mtime_ns}")
    assert copy.build(arch="8.0").compiled == ("host.kbuild+descriptor",)


def test_a_c_program_needs_only_the_bundles_header(built, tmp_path):
    (tmp_path / "main.c").write_text(
        "#include <gpu_calls.h>\n#include <host_calls.h>\n#include <stdio.h>\n"
        'int main(void) { float x = 3, y = 1; axpy(1, 2, &x, &y); printf("%g", y); }\n'
    )
    flags = ["-std=c11", "-pedantic-errors", f"-I{built.out}/include", f"-Wl,-rpath,{built.out}"]
    run("cc", *flags, tmp_path / "main.c", f"-L{built.out}", "-lhost", "-o", tmp_path / "main")
    assert run(tmp_path / "main").stdout == "7"


def test_the_manifest_has_the_declaration_and_a_cpu_unit_needs_no_cuda(built):
    manifest = kbuild.verify(built.out, trust=built.key.public, gpus=["H100"])["host"].manifest
    assert (manifest.calls["fail"], manifest.backend) == ("how: i32 -> status", "cpu")
    assert not [library for library in manifest.needed if "cuda" in library]


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("n: i32, a: f32", "n : i32,a:f32", None),
        ("a: f32, x", "a: f64, x", BoundaryMismatch),
        ("n <= 1000", "n <= 2000", BoundaryMismatch),
        ('device = "cpu"', "", WrongBackend),
    ],
)
def test_verify_holds_a_bundle_to_the_recipe(copy, old, new, error):
    options = {"trust": copy.key.public, "recipe": copy.replace(old, new).recipe}
    if error:
        with pytest.raises(error, match=r"axpy|backend cpu"):
            kbuild.verify(copy.out, **options)
    else:
        assert "host" in kbuild.verify(copy.out, **options)


def test_calls_survive_a_merge_a_signature_and_a_wheel(copy, cli):
    parts = [copy.folder / unit for unit in ("host", "gpu")]
    for part in parts:
        kbuild.build(copy.recipe, out=part, units=[part.name], arch="8.0", key=copy.key.private)
    merged, key = copy.folder / "merged", ["--key", copy.key.private]
    assert cli("merge", *parts, "--out", merged, "--trust", copy.key.public).status == 0
    assert cli("sign", merged, *key).status == 0
    assert cli("wheel", merged, *key, "--out", copy.folder, "--trust", copy.key.public).status == 0
    (wheel,) = copy.folder.glob("*.whl")
    verified = kbuild.verify(wheel, trust=copy.key.public, recipe=copy.recipe)
    assert {"axpy", "launch"} <= vars(kbuild.load(verified).calls).keys()


def test_a_cpu_unit_has_no_gpu_code(copy):
    copy.write({"typed.cu": ""}).replace("typed.cpp", "typed.cu")
    with pytest.raises(InvalidRecipe, match=r"typed\.cu is GPU code"):
        kbuild.plan(copy.recipe)


def test_a_copy_of_the_package_needs_only_the_standard_library(built, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    for name, path in package.files().items():
        shutil.copy(path, tmp_path / "elsewhere" / name)
    program = f"""
import ctypes, sys
sys.path.insert(0, {str(tmp_path)!r})
from elsewhere import binding, operators
unit = ctypes.CDLL({str(built.out / "libhost.so")!r})
symbol = lambda name: ctypes.cast(unit[name], ctypes.c_void_p).value
calls = binding.Calls("demo", [binding.OpenUnit("host", "cpu", {{"fail": "how: i32"}}, symbol)])
try: calls.fail(1)
except RuntimeError as error: print(error)
"""
    assert run(sys.executable, "-IS", "-c", program).stdout == "fail: tile too wide\n"


def test_the_extension_keeps_no_wheel_from_an_older_libstdcxx():
    library = read_library(package.files()["_checked.abi3.so"].read_bytes(), "_checked")
    assert "GLIBCXX_3.4.29" not in library.symbol_versions


def test_a_type_checker_follows_the_stub(built, tmp_path):
    declarations = {"float": "a: f32 = inf", "lambda": ""}
    for unit in kbuild.verify(built.out, trust=built.key.public):
        declarations |= unit.manifest.calls
    (tmp_path / "kernels.pyi").write_text(stub(declarations))
    (tmp_path / "user.py").write_text(
        "from kernels import axpy, launch, words\n"
        "class Array:\n    def __dlpack__(self) -> None: ...\n"
        "y: Array = axpy(2.0, Array(), y=Array())\n"
        "launch(y, y, stream=1), words(y, lambda_=2.0, out=y)\n"
        "axpy(2.0, [1.0], y)  # type: ignore[arg-type]\n"
        "axpy(2.0, y, y, stream=1)  # type: ignore[call-arg]\n"
    )
    options = ["--strict", "--config-file=", f"--cache-dir={tmp_path}/cache"]
    checked = run(sys.executable, "-m", "mypy", *options, *tmp_path.glob("*.py*"))
    assert "no issues found in 2" in checked.stdout

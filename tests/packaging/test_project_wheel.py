"""A project's wheel, in a process that has no kbuild."""

import ast
import re
import shutil
import sys

import pytest

import kbuild
from kbuild.packaging.carried import carried_files
from tests.support.bundles import read_members
from tests.support.programs import run

pytestmark = pytest.mark.slow

CALL = "import demo_kernels; print(demo_kernels.scale(ones())[0])"
TRIPWIRE = """
#include <stdio.h>
__attribute__((constructor)) static void say(void) { puts("linked"); }
"""


def test_it_verifies_and_can_be_signed_again(project, key, other_key, cli):
    wheel = project.wheel()
    assert re.fullmatch(r"demo_kernels-2\.3-cp311-abi3-manylinux_\w+\.whl", wheel.name)
    assert kbuild.verify(wheel, trust=key.public, recipe=project.recipe).warnings == ()
    assert cli("sign", wheel, "--key", other_key.private).status == 0
    assert "u" in kbuild.verify(wheel, trust=other_key.public)
    shutil.unpack_archive(wheel, project.site, "zip")
    assert project.python(CALL).stdout == "2.0\n"


def test_what_it_carries_imports_only_what_it_requires():
    sources = (text for name, text in carried_files().items() if name.endswith(".py"))
    imported = set()
    for node in (node for text in sources for node in ast.walk(ast.parse(text))):
        if isinstance(node, ast.Import):
            imported.update(each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imported.add(node.module)
    tops = {name.partition(".")[0] for name in imported}
    assert tops - sys.stdlib_module_names == {"msgspec", "cuda", "torch"}


def test_importing_links_nothing_and_threads_link_once(project):
    project.write({"more.c": TRIPWIRE}).replace('["u.c"]', '["*.c"]').install()
    program = """
import demo_kernels
from concurrent.futures import ThreadPoolExecutor
assert "scale" in dir(demo_kernels) and not hasattr(demo_kernels, "other")
print("imported", flush=True)
use = lambda _: (demo_kernels.scale(ones())[0], demo_kernels.load())
assert {*ThreadPoolExecutor(8).map(use, range(8))} == {(2, demo_kernels.load())}
assert demo_kernels.scale is demo_kernels.load().calls.scale and "torch" not in sys.modules
"""
    assert project.python(program).stdout == "imported\nlinked\n"


def test_damage_is_named_and_nothing_is_linked(project):
    project.write({"more.c": TRIPWIRE}).replace('["u.c"]', '["*.c"]')
    package = project.install() / "demo_kernels"
    intact = shutil.copytree(package, project.site / "intact")
    for name, content in [
        *(("_bundle/libu.so", b"\0"), ("_bundle/libu.so", None)),
        *(("_bundle/attestation.json", b"{}"), ("_bundle/attestation.json", None)),
        *(("_bundle/u.manifest.toml", b""), ("_bundle/libstray.so", b""), ("_bundle.json", b"{")),
    ]:
        file = package / name
        file.unlink() if content is None else file.write_bytes(content)
        done = project.python(CALL, status=1)
        assert re.search(f"ArtifactMismatch: .*{file.name}", done.stderr)
        assert done.stdout == ""
        shutil.rmtree(package)
        shutil.copytree(intact, package)


def test_two_packages_with_units_of_one_name_keep_their_own_code(project):
    project.install()
    project.write({"include/factor.h": "#define FACTOR 3\n"}).replace('name = "demo"', 'name = "b"')
    project.write({"pyproject.toml": '[project]\nname = "second"\nversion = "1"'}).install()
    assert project.python(f"{CALL}; import second; print(second.scale(ones())[0])").stdout == (
        "2.0\n3.0\n"
    )


def test_plain_exports_and_a_call_whose_name_is_taken(project):
    project.write({"u.c": "int load(void) { return 0; }\nint answer(void) { return 42; }\n"})
    project.replace('scale = "x: inout f32[n], n: i32', 'load = "').extend('exports = ["answer"]')
    project.install()
    program = """
import ctypes, demo_kernels
kernels = demo_kernels.load()
kernels.calls.load()
print(*sorted(kernels.exports), ctypes.CFUNCTYPE(ctypes.c_int)(kernels.address("answer"))())
print(kernels.take_error("u"))
"""
    assert project.python(program).stdout == "answer load 42\nNone\n"


@pytest.mark.parametrize("folder", ["src/demo_kernels", "demo_kernels"])
def test_the_authors_files_go_in(project, folder):
    files = {"__init__.py": "from ._kernels import scale", "sub/é.json": "", "a.py~": "", ".x": ""}
    project.write({f"{folder}/{name}": text for name, text in files.items()})
    members = read_members(project.wheel())
    assert [name for name in files if f"demo_kernels/{name}" in members] == [*files][:2]
    project.install()
    assert project.python(CALL).stdout == "2.0\n"


def test_a_type_checker_sees_the_calls(project, tmp_path):
    project.install()
    (tmp_path / "use.py").write_text(
        "import demo_kernels\ndemo_kernels.load().address('scale')\ndemo_kernels.scale(1)\n"
    )
    report = run("mypy", "use.py", cwd=tmp_path, status=1, PYTHONPATH=project.site).stdout
    assert re.findall(r"(?m)^(\S+): error", report) == ["use.py:3"]


@pytest.mark.parametrize("module", ["__init__", "extra"])
def test_an_editable_install_follows_python_and_warns_of_old_kernels(project, module):
    source = f"src/demo_kernels/{module}.py"
    project.write({source: ""}).install("build_editable")
    project.write({source: "from ._kernels import scale as renamed"})
    name = f"demo_kernels.{module}".removesuffix(".__init__")
    program = f"from {name} import renamed; print(renamed(ones())[0])"
    done = project.python(program, PYTHONDONTWRITEBYTECODE=1)
    assert (done.stdout, done.stderr) == ("2.0\n", "")
    assert [*(project.folder / "src").rglob("*.*")] == [project.folder / source]

    project.write({"include/factor.h": "#define FACTOR 3\n"})
    assert "factor.h changed" in project.python(program).stderr
    project.install("build_editable")
    done = project.python(program)
    assert (done.stdout, done.stderr) == ("3.0\n", "")


def test_a_given_bundle_is_packed_only_if_it_is_the_recipes(project, monkeypatch, refusal):
    project.build()
    monkeypatch.setenv("KBUILD_BUNDLE", str(project.out))
    project.write({"u.c": "#error"}).install()
    assert project.python(CALL).stdout == "2.0\n"
    assert "MissingExport" in refusal(project.extend('exports = ["other"]').wheel)

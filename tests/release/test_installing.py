"""The package as users get it: the sdist, the wheel built from it, and both outside a checkout."""

import json
import os
import sys
import tomllib
import zipfile

import pytest

import kbuild
from kbuild.llm.ferrum import find_recipe
from tests.support.bundles import make_key
from tests.support.programs import run
from tests.support.projects import ROOT

pytestmark = [pytest.mark.units, pytest.mark.download]


def output_of(*command, cwd, PYTHONPATH="", **settings):
    return run(*command, cwd=cwd, PYTHONPATH=PYTHONPATH, **settings).stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("outside")


@pytest.fixture(scope="module")
def key(folder):
    return make_key(folder)


@pytest.fixture(scope="module")
def wheel(folder, key, ferrum_bundle):
    """Its units come from the cache that building `ferrum_bundle` in the checkout has filled."""
    output_of(
        sys.executable, "-m", "build", "--sdist", "--no-isolation", "-o", folder, ROOT, cwd=folder
    )
    (sdist,) = folder.glob("*.tar.gz")
    pip_wheel = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-cache-dir", sdist]
    output_of(*pip_wheel, cwd=folder, KBUILD_SIGNING_KEY=key.private)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(folder, wheel):
    """The `bin` of a new environment with the wheel and its `build` extra."""
    output_of(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    pip = [sys.executable, "-m", "pip", "--python", "venv/bin/python"]
    output_of(*pip, "install", "--no-compile", f"{wheel}[build]", cwd=folder)
    return folder / "venv/bin"


def test_the_wheel_is_signed_and_holds_no_private_key(wheel, key):
    verified = kbuild.verify(wheel, trust=key.public, recipe="ferrum")
    assert len(verified) == len(find_recipe().default_units)
    secret = key.private.read_bytes().splitlines()[1]
    with zipfile.ZipFile(wheel) as archive:
        assert {"kbuild/_native.pyi", "kbuild/py.typed"} <= set(archive.namelist())
        assert not any(secret in archive.read(name) for name in archive.namelist())


def test_the_installed_package_verifies_and_links_all_exports(installed, folder):
    assert json.loads(output_of(installed / "kbuild", "verify", "--json", cwd=folder))["ok"]
    code = (
        "import kbuild; kernels = kbuild.load();"
        "print(kernels is kbuild.load(), len({*map(kernels.address, kernels.exports)}))"
    )
    recipe = find_recipe()
    exports = sum(len(recipe.units[unit].exports) for unit in recipe.default_units)
    assert output_of(installed / "python", "-c", code, cwd=folder).split() == ["True", str(exports)]


def test_the_installed_tool_builds_the_built_in_recipe_to_the_wheels_bytes(installed, folder, key):
    build = [installed / "kbuild", "build", "--key", key.private, "--json"]
    built = json.loads(output_of(*build, cwd=folder, PATH=os.defpath))
    held = json.loads(output_of(installed / "kbuild", "verify", "--json", cwd=folder))
    assert (built["compiled"], built["inputs_digest"]) == ([], held["inputs_digest"])


@pytest.mark.parametrize(
    ("settings", "compiler"),
    [({}, True), ({"KBUILD_UNITS": "none"}, False), ({"KBUILD_BUNDLE": "bundle"}, False)],
)
def test_the_compiler_is_asked_for_only_when_units_are_built(settings, compiler):
    code = "import kbuild_backend as backend; print(backend.get_requires_for_build_wheel())"
    requirements = output_of(sys.executable, "-c", code, cwd=ROOT, PYTHONPATH="python", **settings)
    assert ("nvidia" in requirements) == compiler


def test_the_tool_folder_requires_what_the_top_does():
    files = (ROOT / "pyproject.toml", ROOT / "tool/pyproject.toml")
    top, tool = (tomllib.loads(file.read_text())["build-system"]["requires"] for file in files)
    assert tool == top


def test_the_tool_folder_builds_no_units_whatever_a_projects_variables_say():
    code = "import tool_backend as backend; print(backend.get_requires_for_build_wheel())"
    settings = {"KBUILD_UNITS": "theirs", "KBUILD_BUNDLE": "theirs"}
    asked = output_of(sys.executable, "-c", code, cwd=ROOT / "tool", **settings)
    assert ("msgspec" in asked, "nvidia" in asked) == (True, False)


def test_pip_builds_a_new_project_in_isolation_and_it_loads_without_kbuild(
    installed, wheel, folder
):
    output_of(installed / "kbuild", "init", "my-ops", "--kbuild", wheel, cwd=folder)
    pip = [sys.executable, "-m", "pip"]
    output_of(*pip, "wheel", "--no-deps", "--wheel-dir", "theirs", "./my-ops", cwd=folder)
    output_of(sys.executable, "-m", "venv", "--without-pip", "alone", cwd=folder)
    output_of(*pip, "--python", "alone/bin/python", "install", *folder.glob("theirs/*"), cwd=folder)
    assert not any(folder.glob("alone/lib/*/site-packages/kbuild*"))
    code = "import my_ops; print(*sorted(my_ops.load().exports))"
    printed = output_of(folder / "alone/bin/python", "-c", code, cwd=folder)
    assert printed.split() == ["softsign_backward", "softsign_forward"]

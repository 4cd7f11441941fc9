"""From `[project]` to a wheel's metadata, and the defaults that a project's folder gives."""

import sys
import zipfile

import pytest
from packaging.metadata import Metadata

import kbuild
from kbuild.packaging.project import read_project
from tests.support.bundles import read_members
from tests.support.programs import run

WHOLE = """\
description = "Kernels für alle"
readme = "README.md"
license = "mit"
requires-python = ">=3.9"
authors = [{ name = "Demo Project", email = "demo@example.org" }]
dependencies = ["numpy>=2"]
optional-dependencies = { Deep_Learning = ["torch; python_version < '4'"] }
scripts = { demo = "demo_kernels.cli:main" }
entry-points."demo.plugins" = { fast = "demo_kernels" }
"""


@pytest.mark.slow
def test_all_of_it_reaches_the_wheel_from_files_as_windows_saves_them(project):
    project.describe(WHOLE).write({"README.md": "# Démo\n\nText.\n", "LICENSE.txt": "Terms\n"})
    for file in map(project.folder.joinpath, ("pyproject.toml", "kbuild.toml", "README.md")):
        file.write_text(file.read_text(), "utf-8-sig", newline="\r\n")
    wheel = project.wheel()

    with zipfile.ZipFile(wheel) as archive:
        info = zipfile.Path(archive, "demo_kernels-2.3.dist-info/")
        metadata = Metadata.from_email((info / "METADATA").read_bytes())
        assert (info / "licenses/LICENSE.txt").read_text() == "Terms\n"
        assert (info / "entry_points.txt").read_text().splitlines() == [
            *("[console_scripts]", "demo = demo_kernels.cli:main"),
            *("[demo.plugins]", "fast = demo_kernels"),
        ]
    assert (metadata.summary, metadata.description) == ("Kernels für alle", "# Démo\n\nText.\n")
    assert (metadata.license_expression, metadata.provides_extra) == ("MIT", ["deep-learning"])
    assert [each.name for each in metadata.requires_dist] == ["msgspec", "numpy", "torch"]
    assert [*metadata.requires_python.filter(["3.10", "3.11"])] == ["3.11"]
    run(sys.executable, "-m", "twine", "check", "--strict", wheel, project.hook("build_sdist"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["wheel", "editable"])
def test_the_prepared_metadata_is_the_wheels(project, kind):
    prepared = project.describe('dependencies = ["numpy"]').hook(
        f"prepare_metadata_for_build_{kind}"
    )
    members = read_members(project.hook(f"build_{kind}"))
    for name in ("METADATA", "WHEEL", "sboms/sbom.cdx.json"):
        assert (prepared / name).read_bytes() == members[f"{prepared.name}/{name}"]


@pytest.mark.parametrize(
    ("lines", "stem", "package"),
    [
        ('name = "My..Odd_-Ops"\nversion = "v1.0-RC1"', "my_odd_ops-1.0rc1", "my_odd_ops"),
        ('name = "demo"\ndynamic = ["version"]', "demo-1.0", "demo"),
        ('name = "3d-ops"\nversion = "1!2+cu13"\nimport-names = ["Ops"]', "3d_ops-1!2+cu13", "Ops"),
    ],
)
def test_names_and_versions(project, lines, stem, package):
    project.write({"pyproject.toml": f"[project]\n{lines}"})
    assert project.hook("build_sdist").name == f"{stem}.tar.gz"
    assert read_project(project.folder).package == package


@pytest.mark.parametrize(
    ("lines", "says"),
    [
        ('descripton = "x"', "descripton"),
        ('description = "one\\ntwo"', "description"),
        ('keywords = ["a\\rRequires-Dist: other"]', "project.keywords"),
        ('dependencies = "numpy"', "dependencies"),
        ('dependencies = ["numpy >>> 2"]', "numpy >>> 2"),
        ('dynamic = ["readme"]', "only the version"),
        ('readme = "absent.md"', "absent.md"),
        ('readme = "latin.md"', "UTF-8"),
        ('license = "Anything goes"', "Anything goes"),
        ('license = { file = "../outside.txt" }', "outside the project"),
        ('license-files = ["ABSENT*"]', "ABSENT"),
        ('license-files = [""]', "pattern"),
        ('readme = { text = "x", content-type = "text/html" }', "text/html"),
        ('requires-python = "<3.11"', "3.11 or later"),
        ('scripts = { demo = "demo_kernels" }', "package.module:function"),
        ('scripts = { "../demo" = "a:b" }', "cannot name an entry point"),
        ('entry-points.console_scripts = { a = "a:b" }', "[project.scripts]"),
        ('optional-dependencies = { "a b" = [] }', "a b"),
        ('import-names = ["one", "two"]', "one package"),
        ("version = ", "not valid TOML"),
        ("[tool.kbuild]\narchs = '9.0'", "did you mean arch"),
    ],
)
def test_bad_metadata_is_refused_before_any_compile(project, refusal, lines, says):
    project.describe(lines).write({"u.c": "#error", "latin.md": b"\xe9", "../outside.txt": "Terms"})
    assert says in refusal(project.wheel)


@pytest.mark.parametrize("name", ["json", "class", "kbuild", "3d", "two words"])
def test_a_name_that_cannot_be_imported(project, refusal, name):
    project.write({"pyproject.toml": f'[project]\nname = "{name}"\nversion = "1"'})
    assert "project.name" in refusal(project.wheel)


@pytest.mark.parametrize(
    ("file", "says"),
    [
        ("src/demo/__init__.py", "move it to src/demo_kernels/"),
        ("src/demo_kernels/_kernels.py", "makes _kernels.py itself"),
        ("src/demo_kernels/\udcff.py", "rename it"),
    ],
)
def test_no_python_file_is_silently_lost(project, refusal, file, says):
    assert says in refusal(project.write({file: ""}).wheel)


def test_a_second_package_is_named_as_left_out(project):
    project.write({"src/demo_kernels/__init__.py": "", "src/other/__init__.py": ""})
    (warning,) = read_project(project.folder).warnings
    assert "src/other/__init__.py is left out" in warning


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"archs": "9.0"}, "did you mean arch?"),
        ({"--arch": ["8.0", "9.x"]}, "9.x"),
        ({"unit": "absent"}, "absent"),
        ({"jobs": ["1", "2"]}, "is repeated"),
        ({"jobs": "many"}, "job count"),
        ({"debug": "0"}, "true or false"),
        ({"key": ""}, "is empty"),
    ],
)
def test_bad_config_settings(project, refusal, settings, says):
    assert says in refusal(project.wheel, **settings)


def test_in_a_project_its_recipe_and_architectures_are_the_default(project, cli, monkeypatch):
    project.describe('[tool.kbuild]\narch = ["8.6", "9.0"]').write({"u.cu": ""})
    project.replace('device = "cpu"\nsources = ["u.c"]', 'sources = ["u.cu"]')
    monkeypatch.chdir(project.folder)
    planned = cli("plan", "--json")
    assert (planned.json["units"][0]["archs"], planned.stderr) == (["sm_86", "sm_90"], "")
    assert (kbuild.plan().name, kbuild.plan("ferrum").name) == ("demo", "ferrum")
    monkeypatch.setenv("KBUILD_ARCH", "8.0")
    assert cli("plan", "--json").json["units"][0]["archs"] == ["sm_80"]


@pytest.mark.parametrize("text", ["broken [", '# not kbuild.backend\n[project]\nname = "x"'])
def test_beside_another_tools_pyproject_the_default_stays(project, cli, monkeypatch, text):
    monkeypatch.chdir(project.write({"pyproject.toml": text}).folder)
    planned = cli("plan", "--json")
    assert (planned.json["name"], "--recipe kbuild.toml" in planned.stderr) == ("ferrum", True)


def test_a_projects_broken_pyproject_is_named(project, cli, monkeypatch):
    monkeypatch.chdir(project.describe("[").folder)
    assert cli("plan", "--json").kinds == ["UnreadableInput"]

"""A project's sdist holds all that a build needs, and nothing that should stay at home."""

import os

import pytest

BASE = {"PKG-INFO", "pyproject.toml", "kbuild.toml", "u.c", "include/factor.h"}


def test_what_stays_at_home(project, key, capsys):
    kept = ["tests/test_it.py", "docs/build/index.md", "docs/kept.log", "src/demo_kernels/data.log"]
    left = [
        *(".env", ".git/config", "u.c~", "u.o", "run.log", "release.pem", "PKG-INFO"),
        *("build/a.txt", "dist/a.tar.gz", "src/demo_kernels/__pycache__/a.pyc", "docs/draft.md"),
        *("my env/pyvenv.cfg", "my env/lib/a.py", "conda/conda-meta/history", "conda/bin/a"),
        *("out/attestation.json", "out/include/a.h"),
    ]
    ignores = {
        ".gitignore": "\ufeff*.log\r\n!\r\n[z-a]\r\n",
        "docs/.gitignore": "/draft.md\n!kept.log\n",
    }
    project.write(dict.fromkeys([*kept, *left], "") | ignores)
    project.write({"notes.txt": key.private.read_bytes(), "../elsewhere/big.bin": ""})
    (project.folder / "data").symlink_to("../elsewhere")
    (project.folder / "docs/loop").symlink_to("..")
    os.mkfifo(project.folder / "pipe")
    assert project.sdist_files() == {*BASE, *kept, *ignores}
    assert "notes.txt is left out" in capsys.readouterr().err


@pytest.mark.slow
def test_the_wheel_from_it_is_the_wheel_from_the_folder(project):
    source = '#define NAME <chosen.h>\n#include NAME\n#include "build/.made.h"\n'
    project.write(
        {
            "u.c": source + (project.folder / "u.c").read_text(),
            "build/.made.h": "",
            "../shared/chosen.h": "",
            ".gitignore": "include\nlinked\n*.c\n",
            "src/demo_kernels/__init__.py": "",
        }
    )
    (project.folder / "linked").symlink_to("../shared")
    (project.folder / "empty").mkdir()
    project.replace('["include"]', '["include", "linked", "empty"]')
    assert project.from_sdist().wheel().read_bytes() == project.wheel().read_bytes()


def test_the_same_files_give_the_same_bytes(project):
    first = project.hook("build_sdist").read_bytes()
    os.utime(project.folder / "u.c", (1, 1))
    (project.folder / "u.c").chmod(0o600)
    assert project.hook("build_sdist").read_bytes() == first
    assert project.from_sdist().hook("build_sdist").read_bytes() == first


@pytest.mark.parametrize(
    ("old", "new"), [('["u.c"]', '["u.c", "../up.c"]'), ('["include"]', '["include", ".."]')]
)
def test_a_recipe_that_reaches_outside_the_project_is_refused(project, refusal, old, new):
    project.write({"../up.c": ""}).replace(old, new)
    assert "outside the project" in refusal(project.hook, "build_sdist")


def test_a_key_in_a_needed_file_is_refused(project, refusal, key):
    project.write({"src/demo_kernels/secret.py": key.private.read_bytes()})
    assert "secret.py: it holds a private key" in refusal(project.hook, "build_sdist")
    assert not list(project.folder.parent.glob("out-*/*"))

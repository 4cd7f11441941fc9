"""The release workflow's steps, on a recipe of two small units."""

import json
import os
import shutil
import tarfile

import pytest

import kbuild
from tests.support.bundles import make_bundle, make_key, make_library, make_recipe
from tests.support.programs import run
from tests.support.projects import ROOT, contents, make_project

SECOND_UNIT = """
[units.adder]
operator = "demo.cuda.adder"
sources = ["adder.cu"]
calls.add = "x: inout i32[1]"
"""
ADDER = (
    '__global__ void adder(int* x) { ++*x; }\nextern "C" void add(int* x) { adder<<<1, 1>>>(x); }'
)
SPY = """#!/bin/sh
echo "$1${KBUILD_SIGNING_KEY:+ with the key}" >>"$RELEASE/calls"
exec "$REAL" "$@"
"""


@pytest.mark.nvcc
def test_units_built_apart_are_merged_signed_verified_and_collected(tmp_path):
    key = make_key(tmp_path)
    project = make_project(tmp_path / "project", key).extend(SECOND_UNIT).write({"adder.cu": ADDER})
    release = tmp_path / "the release"

    def step(*arguments, status=0, **settings):
        settings |= {"RECIPE": project.recipe, "RELEASE": release}
        done = run(ROOT / "scripts/release", *arguments, status=status, **settings)
        return done.stdout + done.stderr

    assert "InvalidTarget" in step("matrix", status=2, ARCH="8")
    units = json.loads(step("matrix"))
    assert units == ["answer", "adder"]
    assert "NothingChecked" in step("unit", "adder", status=1, CHECK="-- true")
    for unit in units:
        step("unit", unit)
    step("merge")
    assert "BadSignature" in step("verify", status=1, KBUILD_TRUST=key.public)
    step("sign", status=1)
    step("sign", KBUILD_SIGNING_KEY=key.private.read_text())
    step("verify", KBUILD_TRUST=key.public)
    assert "UnsupportedTarget" in step("verify", status=1, KBUILD_TRUST=key.public, GPUS="T4")
    step("collect")

    archive, wheel = sorted((release / "upload").iterdir())
    assert wheel.name.startswith("demo_kernels-1.0-py3-none-manylinux")
    assert "adder" in kbuild.verify(wheel, trust=key.public, checked=True)
    with tarfile.open(archive) as tar:
        tar.extractall(tmp_path, filter="data")
    assert project.build(arch="8.0+PTX 9.0 10.0f 12.0f+PTX", check=True).compiled == ()
    assert contents(tmp_path / "demo-1.0") == contents(project.out)


@pytest.mark.slow
def test_a_step_plans_once_and_only_sign_is_given_the_key(tmp_path):
    make_bundle(tmp_path / "parts/alpha", None, alpha=make_library("alpha"))
    (tmp_path / "a.cu").touch()
    spy = tmp_path / "bin/kbuild"
    spy.parent.mkdir()
    spy.write_text(SPY)
    spy.chmod(0o755)
    settings = {
        "PATH": f"{spy.parent}:{os.environ['PATH']}",
        "REAL": shutil.which("kbuild"),
        "RECIPE": make_recipe(tmp_path / "kbuild.toml", alpha={}),
        "RELEASE": tmp_path,
        "KBUILD_SIGNING_KEY": make_key(tmp_path).private,
    }

    for step in ("merge", "sign"):
        run(ROOT / "scripts/release", step, **settings)

    calls = (tmp_path / "calls").read_text().splitlines()
    assert calls == ["plan", "merge", "wheel", "sign with the key", "sign with the key"]

"""What release 0.1.0 made, and programs that were written against it. Never make them again.

`recipe/` defines the 20 exports of the four ferrum units against the public headers. The bundle and
the wheel come from that release's kbuild, under a key that was then thrown away:

    kbuild build --recipe recipe/kbuild.toml --arch 8.0+PTX --key key.pem --out bundle
    kbuild wheel bundle --name ferrum-kernels --key key.pem --out .
"""

import json
import os
import sys
from pathlib import Path

import pytest

import kbuild
from tests.support.bundles import make_key
from tests.support.programs import run

HERE = Path(__file__).parent
BUNDLE = HERE / "bundle"

pytestmark = pytest.mark.skipif(os.uname().machine != "x86_64", reason="they hold x86-64 code")


@pytest.fixture
def run_the_c_program(toolkit_root, tmp_path):
    """With the released headers, whichever bundle it links."""

    def link_and_run(bundle):
        link = 'eval "gcc -I\\"\\$1\\" \\"\\$2\\" $(pkg-config --libs ferrum)"'
        arguments = ("sh", BUNDLE / "include", HERE / "program.c")
        run("sh", "-c", link, *arguments, cwd=tmp_path, PKG_CONFIG_PATH=bundle)
        printed = run(tmp_path / "a.out", LD_LIBRARY_PATH=toolkit_root / "lib").stdout
        assert printed == "42 256 1 ferrum.cuda.marlin: marlin_cuda: no rows\n"

    return link_and_run


@pytest.mark.slow
def test_the_python_program_runs(tmp_path):
    run(sys.executable, HERE / "program.py", cwd=tmp_path)


def test_the_c_program_runs(run_the_c_program):
    run_the_c_program(BUNDLE)


def test_a_merge_keeps_the_units_and_gives_the_bill_of_materials_a_serial_number(cli, tmp_path):
    assert cli("merge", BUNDLE, "--out", tmp_path / "merged").status == 0
    old, new = (
        json.loads((b / "sbom.cdx.json").read_text()) for b in (BUNDLE, tmp_path / "merged")
    )
    assert new.keys() - old.keys() == {"serialNumber"}
    assert new["components"] == old["components"]


@pytest.mark.nvcc
def test_the_recipe_still_builds_the_same_interface(run_the_c_program, tmp_path):
    def interface(bundle):
        manifests = [unit.manifest for unit in bundle]
        return [(m.operator, m.exports, m.signatures, m.variants, m.images) for m in manifests]

    key, out = make_key(tmp_path), tmp_path / "built"
    built = kbuild.build(HERE / "recipe/kbuild.toml", arch="8.0+PTX", key=key.private, out=out)

    assert (built.path, built.plan.kernel_count) == (out, 2)
    assert interface(built.verified) == interface(kbuild.verify(BUNDLE, trust=HERE / "key.pub.pem"))
    assert all((out / file.relative_to(BUNDLE)).exists() for file in BUNDLE.rglob("*"))
    run_the_c_program(out)

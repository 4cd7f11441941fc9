"""`kbuild init`, and the project that it makes."""

import json
import re
import shutil
import sys
import tomllib
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.metadata import Metadata

import kbuild
from tests.support.bundles import read_members
from tests.support.fatbins import link_library
from tests.support.manual import blocks
from tests.support.programs import require_program, run
from tests.support.python_projects import PythonProject

PIN = "kbuild @ git+https://example.org/kbuild@0123abc#subdirectory=tool"
OLD_GPU = """
int cuDriverGetVersion(int* version) { *version = 13000; return 0; }
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDeviceGet(int* device, int index) { return 0; }
int cuDeviceGetName(char* name, int size, int device) { return 0; }
int cuDeviceGetAttribute(int* value, int which, int device) {
  *value = which == 75 ? 7 : 5;
  return 0;
}
"""
ON_THE_CPU = """
#include <math.h>
#include <stdint.h>
int softsign_forward(float* y, const float* x, int64_t n) {
  while (n--) y[n] = x[n] / (1 + fabsf(x[n]));
  return 0;
}
int softsign_backward(float* dx, const float* dy, const float* x, int64_t n) {
  while (n--) dx[n] = dy[n] / (1 + fabsf(x[n])) / (1 + fabsf(x[n]));
  return 0;
}
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def made(cli, tmp_path, key, monkeypatch):
    monkeypatch.setenv("KBUILD_SIGNING_KEY", str(key.private))
    assert cli("init", "My.Ops", "--kbuild", PIN).stderr == ""
    return PythonProject(tmp_path / "My.Ops", key)


def pin_of(folder):
    return tomllib.loads(Path(folder, "pyproject.toml").read_text())["build-system"]["requires"][0]


@pytest.mark.nvcc
def test_its_wheel_is_fit_to_publish(made, key, tmp_path):
    wheel = made.from_sdist().wheel()
    verified = kbuild.verify(wheel, trust=key.public, gpus=["A100", "H100", "B200"])
    assert {"compute_80", "sm_80"} <= set(map(str, verified["softsign"].manifest.images))
    members = read_members(wheel)
    described = Metadata.from_email(members["my_ops-0.1.0.dist-info/METADATA"])
    always = [each.name for each in described.requires_dist if not each.marker]
    assert always == ["msgspec", "cuda-pathfinder", "nvidia-cuda-runtime"]
    assert json.loads(members["my_ops-0.1.0.dist-info/sboms/sbom.cdx.json"])["components"]
    run(sys.executable, "-m", "twine", "check", "--strict", wheel)

    repair = ["repair", "--patcher", "none", "--exclude", "libcudart.so.13", wheel]
    run(sys.executable, "-m", "auditwheel", *repair, cwd=tmp_path)
    (repaired,) = (tmp_path / "wheelhouse").iterdir()
    theirs, ours = (re.findall(r"manylinux_2_(\d+)", each.name) for each in (repaired, wheel))
    assert min(map(int, theirs)) <= int(*ours)


@pytest.mark.nvcc
def test_its_own_tests_pass(made):
    printed = run(sys.executable, "-m", "pytest", cwd=made.folder, PYTHONPATH=made.install()).stdout
    assert re.search("[58] passed", printed)  # three need a real GPU


@pytest.mark.nvcc
def test_an_unfit_gpu_is_refused_before_anything_is_linked(made, tmp_path):
    made.install()
    link_library(tmp_path / "libcuda.so.1", source=OLD_GPU)
    program = """
import my_ops
try:
    my_ops.load()
finally:
    print([name for name in ("softsign", "libcudart") if name in open("/proc/self/maps").read()])
"""
    done = made.python(program, status=1, LD_LIBRARY_PATH=tmp_path)
    assert "UnsupportedTarget: softsign does not run on GPU 0, sm_75" in done.stderr
    assert done.stdout == "[]\n"
    assert made.python(program).stdout == "['softsign', 'libcudart']\n"


@pytest.mark.slow
def test_its_wrapper_has_torchs_values_and_gradients(made):
    """With the same declarations on the CPU."""
    made.write({"cpu.c": ON_THE_CPU}).replace(", stream", "")
    made.replace('sources = ["kernels/*.cu"]', 'sources = ["cpu.c"]\ndevice = "cpu"').install()
    made.python("""
import torch
from my_ops.functional import softsign
for ours in (softsign, torch.compile(softsign, fullgraph=True, backend="aot_eager")):
    for x in (torch.randn(5, 3).T, torch.randn(9)[1:], torch.randn(())):
        x.requires_grad_()
        results = [f(x) for f in (ours, torch.nn.functional.softsign)]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in results))
""")


def test_the_manuals_examples_fit_it(made):
    (settings,) = blocks("docs/projects.md", "toml")
    assert settings.splitlines()[-1] in (made.folder / "pyproject.toml").read_text()
    assert blocks("docs/projects.md", "python")[0] in (made.folder / "README.md").read_text()


def test_its_workflow_passes_actionlint(made):
    require_program("actionlint")
    run("actionlint", made.folder / ".github/workflows/wheel.yml")


@pytest.mark.parametrize(
    "name", ["a b", "../up", "a/b", ".", "9lives", "os", "torch", "é", "a\n", "a" * 99]
)
def test_a_bad_name_makes_nothing(cli, tmp_path, name):
    assert cli("init", name, "--kbuild", PIN, "--json").kinds == ["InvalidUsage"]
    assert not any(tmp_path.iterdir())


def test_only_an_empty_folder_is_taken_over(cli, tmp_path):
    Path("ops").mkdir()
    assert cli("init", "ops", "--kbuild", PIN).status == 0
    Path("ops/kbuild.toml").write_text("mine")
    assert cli("init", "ops", "--kbuild", PIN).status == 2
    assert (Path("ops/kbuild.toml").read_text(), [*tmp_path.iterdir()]) == (
        "mine",
        [tmp_path / "ops"],
    )


@pytest.mark.parametrize(
    ("origin", "pin"),
    [
        (
            {
                "url": "https://example.org/kbuild",
                "vcs_info": {"vcs": "git", "commit_id": "0123abc"},
            },
            PIN,
        ),
        (
            {"url": "https://example.org/k.whl", "archive_info": {"hashes": {"sha256": "ab"}}},
            "kbuild @ https://example.org/k.whl#sha256=ab",
        ),
        (
            {"url": "https://example.org/k.tar.gz", "archive_info": {}},
            "kbuild @ https://example.org/k.tar.gz#subdirectory=tool",
        ),
        ({"url": "file:///a%20b", "dir_info": {"editable": True}}, "kbuild @ file:///a%20b/tool"),
        ({"url": "file:///k/tool", "dir_info": {}}, "kbuild @ file:///k/tool"),
        ({}, None),
    ],
)
def test_the_default_pin_is_where_kbuild_came_from(cli, monkeypatch, origin, pin):
    installed = SimpleNamespace(read_text=lambda _: json.dumps(origin))
    monkeypatch.setattr(metadata, "distribution", lambda _: installed)
    outcome = cli("init", "ops")
    if pin is None:
        assert (outcome.status, "--kbuild" in outcome.stderr) == (2, True)
    else:
        assert (pin_of("ops"), "is local" in outcome.stderr) == (pin, "file:" in pin)


def test_a_given_pin(cli, tmp_path):
    Path('a "b".whl').touch()
    Path("checkout/tool").mkdir(parents=True)
    for given, pin, warning in [
        ("checkout", f"kbuild @ {tmp_path.as_uri()}/checkout/tool", "is local"),
        ('a "b".whl', f"kbuild @ {tmp_path.as_uri()}/a%20%22b%22.whl", "is local"),
        ("kbuild==0.1; os_name == 'posix'", 'kbuild==0.1; os_name == "posix"', "index of your own"),
        ("git+https://example.org/k", "kbuild @ git+https://example.org/k", "subdirectory=tool"),
    ]:
        assert warning in cli("init", "ops", "--kbuild", given).stderr
        assert pin_of("ops") == pin
        shutil.rmtree("ops")
    for given in ("kbuild", "KBuild[build]", "typo", ".", "absent/k.whl", "kbuild ==", 'k"]\n[x]'):
        assert cli("init", "ops", "--kbuild", given, "--json").kinds == ["InvalidUsage"]

"""The pytest plugin, in an author's own run of pytest."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support.programs import run

pytestmark = pytest.mark.nvcc

TESTS = """
import kbuild, ml_dtypes, numpy as np, pytest

calls = kbuild.load(kbuild.verify("build/bundle")).calls

def test_overrun(gpu):
    calls.overruns(gpu.empty(3, "f4"))

def test_race(gpu):
    calls.races(gpu.empty(64, "f4"), gpu.zeros(64, "f4"))

test_the_same_race = test_race

@pytest.fixture
def bad_start(gpu):
    calls.overruns(gpu.empty(3, "f4")).numpy()

@pytest.fixture
def bad_end(gpu):
    yield
    calls.accumulates(gpu.empty(64, "f4")).numpy()

def test_setup(bad_start): pass

def test_teardown(bad_end): pass

def test_values(gpu):
    for dtype in (np.float32, ml_dtypes.bfloat16):
        x = np.arange(24).reshape(8, 3).T.astype(dtype)
        y = calls.scale(gpu.empty((3, 5), dtype), gpu.array(x)[:, :5])
        assert (y.numpy() == 2 * x[:, :5]).all()
        assert (np.asarray(y[1, ::-1]) == 2 * x[1, 4::-1]).all()
    assert y[:, 1:].reshape(3, 2, 2).numpy()[2, 1, 0] == 2 * x[2, 3]
    with pytest.raises(ValueError):
        y[:, 1:].reshape(-1)
    assert calls.total(gpu.empty(1, "f4"), gpu.array([], "f4")).numpy().tolist() == [0]
    with pytest.raises(TypeError):
        y[[0, 1]]

def test_a_view_leaves_padding_behind(gpu):
    x = gpu.empty((2, 8), "f4")
    calls.scale(x[:, :3], gpu.array(np.ones((2, 3)), "f4"))
    assert (calls.scale(gpu.empty((2, 8), "f4"), x)[:, :3].numpy() == 4).all()
"""
PYTEST = [sys.executable, "-m", "pytest", "-p", "kbuild.testing", "-rfEp", "test_it.py"]


@pytest.fixture(autouse=True)
def _tests(samples):
    Path("test_it.py").write_text(TESTS)


def test_with_no_gpu_a_finding_fails_its_test_alone():
    if shutil.which("nvidia-smi"):
        pytest.skip("the fixture would take this machine's GPU")
    printed = run(*PYTEST, status=1).stdout
    assert "test_overrun - Failed: " in printed
    assert "SharedRace in reverse" in printed
    assert "ERROR test_it.py::test_setup - Failed: " in printed
    assert "ERROR test_it.py::test_teardown - Failed: " in printed
    assert "PASSED test_it.py::test_values" in printed
    assert "PASSED test_it.py::test_a_view_leaves_padding_behind" in printed


def test_under_check_the_findings_are_reported_too(cli):
    outcome = cli("check", "--json", "--", "sh", "-c", '"$@" > printed', "sh", *PYTEST)
    assert {"OutOfBounds", "SharedRace", "CommandFailed"} <= set(outcome.kinds)
    assert outcome.json["units"][0]["executed"] == 3
    assert outcome.kinds.count("SharedRace") == 2  # the write and the read, once each
    printed = Path("printed").read_text()
    assert "FAILED test_it.py::test_the_same_race" in printed
    assert "PASSED test_it.py::test_values" in printed

"""Fixtures: keys, and a fresh copy of a good bundle and of its wheel for each test to spoil."""

import shutil
from pathlib import Path

import pytest

from kbuild.api.wheel import wheel as pack_wheel
from tests.support.bundles import make_bundle, make_key
from tests.support.faults import tripwired


@pytest.fixture(scope="session")
def key(tmp_path_factory):
    return make_key(tmp_path_factory.mktemp("keys"), "release")


@pytest.fixture(scope="session")
def other_key(tmp_path_factory):
    return make_key(tmp_path_factory.mktemp("keys"), "other")


@pytest.fixture(scope="session")
def good_bundle(tmp_path_factory, key):
    out = tmp_path_factory.mktemp("good") / "bundle"
    return make_bundle(out, key, alpha=tripwired("alpha"), beta=tripwired("beta"))


@pytest.fixture(scope="session")
def good_wheel(good_bundle, key):
    return pack_wheel(good_bundle, good_bundle.parent, name="demo-kernels", key=key.private).path


@pytest.fixture
def bundle(good_bundle, tmp_path):
    return shutil.copytree(good_bundle, tmp_path / "bundle")


@pytest.fixture
def wheel(good_wheel, tmp_path):
    return Path(shutil.copy(good_wheel, tmp_path))


@pytest.fixture
def make_wheel(cli, tmp_path):
    def run(bundle, *flags):
        return cli("wheel", bundle, "--name", "demo-kernels", "--out", tmp_path / "dist", *flags)

    return run


@pytest.fixture
def tripwire(tmp_path, monkeypatch):
    """A file that a unit of the good bundle makes at the moment it is linked."""
    monkeypatch.setenv("TRIPWIRE", str(tmp_path / "linked"))
    return tmp_path / "linked"

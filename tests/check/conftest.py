import shutil
from pathlib import Path

import pytest

import kbuild

SAMPLES = Path(__file__).with_name("samples")


@pytest.fixture(scope="session")
def recipe():
    return SAMPLES / "kbuild.toml"


@pytest.fixture(scope="session")
def built(recipe, key, tmp_path_factory):
    out = tmp_path_factory.mktemp("samples") / "bundle"
    return kbuild.build(recipe, out=out, key=key.private, debug=True).path


@pytest.fixture
def samples(built, key, tmp_path, monkeypatch):
    """A copy of the bundle, in the folder of its recipe, which is the current one."""
    monkeypatch.setenv("KBUILD_SIGNING_KEY", str(key.private))
    monkeypatch.setenv("KBUILD_TRUST", str(key.public))
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "samples"))
    return Path(shutil.copytree(built, "build/bundle"))

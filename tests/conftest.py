"""Fixtures for all tests: a private environment, the command, the compiler, the built-in units."""

import importlib.metadata
import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings
from platformdirs import user_config_path

from kbuild.cli.main import run
from kbuild.locations import cache_folder
from tests.devices.fixtures import cuda, virtual_device  # noqa: F401
from tests.support.signed import (  # noqa: F401
    bundle,
    good_bundle,
    good_wheel,
    key,
    make_wheel,
    other_key,
    tripwire,
    wheel,
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Read before any test's environment replaces them.
SHARED_CACHE = cache_folder()
GIVEN_BUNDLE = os.environ.get("KBUILD_TEST_BUNDLE")
GIVEN_TRUST = os.environ.get("KBUILD_TEST_TRUST")


@pytest.fixture(scope="session", autouse=True)
def _without_the_users_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("KBUILD_") or name in ("TORCH_CUDA_ARCH_LIST", "MAX_JOBS"):
                patch.delenv(name)
        # The new config folder must not hide the index that the user's pip is set to.
        if (own := user_config_path("pip") / "pip.conf").exists():
            patch.setenv("PIP_CONFIG_FILE", os.environ.get("PIP_CONFIG_FILE", str(own)))
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        patch.setenv("KBUILD_CACHE_DIR", str(SHARED_CACHE))
        yield


@pytest.fixture(autouse=True)
def _own_config_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))


@pytest.fixture(scope="session")
def downloads():
    """A folder for third-party files, kept between runs."""
    folder = SHARED_CACHE.with_name(f"{SHARED_CACHE.name}-test-downloads")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def kinds(self):
        return [error["kind"] for error in self.json["errors"]]


@pytest.fixture
def cli(capsys):
    """Run `kbuild` in this process: `cli("verify", path, "--json").kinds`."""

    def invoke(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        outcome = Outcome(status, *capsys.readouterr())
        assert "InternalError" not in outcome.stdout + outcome.stderr
        return outcome

    return invoke


@pytest.fixture(scope="session")
def toolkit_root():
    """The CUDA toolkit of the `build` extra: bin/nvcc, include/, lib/libcudart.so.13."""
    return Path(importlib.metadata.distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13"))


@pytest.fixture(scope="session")
def ferrum_bundle():
    """The built-in recipe's default variants, and a sample of those built on request."""
    if not GIVEN_BUNDLE:
        pytest.fail("run scripts/test, or set KBUILD_TEST_BUNDLE and KBUILD_TEST_TRUST")
    return Path(GIVEN_BUNDLE)


@pytest.fixture(scope="session")
def ferrum_public_key(ferrum_bundle):
    return Path(GIVEN_TRUST)

import functools

import pytest

from kbuild.checker.settings import RunSettings
from tests.checker.engine import Engine
from tests.checker.scenarios import FLAGS, PROGRAMS, build


@pytest.fixture(scope="session")
def engines(tmp_path_factory):
    """By the widest vectors that each may use."""
    return {
        vectors: Engine(tmp_path_factory.mktemp("engine"), RunSettings(vectors=vectors))
        for vectors in ("none", "baseline", "avx2", "avx512")
    }


@pytest.fixture
def engine(engines):
    return engines["avx512"]


@pytest.fixture(scope="session")
def built(toolkit_root, tmp_path_factory):
    @functools.cache
    def program(name, *flags):
        folder = tmp_path_factory.mktemp(name)
        return build(toolkit_root, PROGRAMS / f"{name}.cu", folder, *(flags or FLAGS))

    return program

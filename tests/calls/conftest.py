from functools import partial

import numpy as np
import pytest

import kbuild
from kbuild.calls.binding import OpenUnit, bind
from tests.calls.unit import FILES
from tests.support.bundles import make_key
from tests.support.projects import Project


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    project = Project(folder, make_key(folder)).write(FILES)
    project.build(arch="8.0")
    return project


@pytest.fixture(scope="session")
def loaded(built):
    return kbuild.load(kbuild.verify(built.out, trust=built.key.public))


@pytest.fixture(scope="session")
def calls(loaded):
    return loaded.calls


@pytest.fixture(scope="session")
def declare(loaded):
    """Any declaration of integers and tensors, as a function that gives what C received."""

    def declared(text):
        library = OpenUnit("host", "cpu", {"record": text}, partial(loaded._symbol, 0))
        record = bind("record", library)

        def call(*arguments, **keywords):
            record(*arguments, **keywords)
            return loaded.calls.recorded(np.empty(6, "i8")).tolist()

        return call

    return declared

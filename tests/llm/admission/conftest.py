from itertools import count

import pytest

from kbuild.errors import MissingCapability
from kbuild.llm.admission.admit import admit_model
from kbuild.llm.admission.deployment import parse_deployment
from tests.llm.admission.offers import buildable
from tests.support.checkpoints import write_model


@pytest.fixture
def folder(tmp_path):
    """Write a new model folder from a config and, if given, its tensors."""
    numbers = count()
    return lambda *contents: write_model(tmp_path / f"m{next(numbers)}", *contents)


@pytest.fixture
def admit(folder):
    def report(settings, tensors=None, *, offered=None, **request):
        return admit_model(
            folder(settings, tensors), offered or buildable(), parse_deployment(request)
        )

    return report


@pytest.fixture
def refuse(admit):
    def refusal(*arguments, **request):
        with pytest.raises(MissingCapability) as raised:
            admit(*arguments, **request)
        return raised.value

    return refusal

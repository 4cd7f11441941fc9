"""Each operation can be captured in a graph: it uses the given stream, and never waits."""

import numpy as np
import pytest

from tests.llm.kernels.caches import CacheFormat
from tests.llm.kernels.layers import Format

pytestmark = pytest.mark.units

CASES = {
    "linear": lambda problems: problems.linear(Format(), 70, 256, 128),
    "act-order": lambda problems: problems.linear(Format(group=0), 9, 256, 128),
    "classic": lambda problems: problems.classic(Format(), 70, 256, 128),
    "grouped": lambda problems: problems.grouped(Format(), [3, 12], 256, 128),
    "experts": lambda problems: problems.experts(Format(), [[0, 2], [1, 0]], 256, 128),
    "attention v1": lambda problems: problems.attention(CacheFormat(), [19]),
    "attention v2": lambda problems: problems.attention(CacheFormat(), [19], version=2),
    "addressed": lambda problems: problems.attention(CacheFormat(), [19], addressed=True),
}


@pytest.mark.parametrize("case", CASES)
def test_a_captured_operation_computes_at_each_replay_and_not_before(problems, case):
    problem = CASES[case](problems)
    problem.check()  # a real driver loads a kernel at its first launch
    problem["out"].assign(np.nan)
    replay = problems.device.capture(lambda stream: problem.launch(stream=stream))
    for _ in range(2):
        assert np.isnan(problem["out"].numpy()).all()
        replay()
        problem.compare()
        problem["out"].assign(np.nan)

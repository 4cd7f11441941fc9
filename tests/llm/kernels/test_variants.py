"""Every variant in the bundle computes the right answer, with every kernel that can be chosen."""

import pytest

from tests.llm.kernels.tours import TOURS, tour

pytestmark = [pytest.mark.units, pytest.mark.slow]


@pytest.mark.parametrize("variant", TOURS, ids=str)
def test_each_kernel_of_a_variant_matches_the_reference(problems, variant):
    for problem in tour(problems, variant):
        problem.check()

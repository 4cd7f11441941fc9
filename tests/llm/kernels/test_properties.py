"""Seeded random shapes, for what lies between the chosen cases."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.llm.kernels.problems import Problems
from tests.llm.kernels.variants import ATTENTION, CLASSIC, EXPERTS, LINEAR

pytestmark = [pytest.mark.units, pytest.mark.slow]

# The examples of a test share its device; each makes its own arrays.
examples = settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
seeds = st.integers(0, 2**32)


def formats(variants):
    return st.deferred(lambda: st.sampled_from([variant.format for variant in variants]))


@st.composite
def layers(draw, variants):
    """A format, K and N, from either family of tiles."""
    format = draw(formats(variants))
    step_k, step_n = draw(st.sampled_from([(128, 64), (max(64, format.group), 128)]))
    k = step_k * draw(st.integers(1, 9).filter(lambda steps: steps * step_k > format.group))
    return format, k, step_n * draw(st.integers(1, 5))


@examples
@given(seeds, layers(LINEAR), st.integers(1, 150), st.booleans(), st.booleans(), st.booleans())
def test_linear(kernels, device, seed, layer, rows, bias, atomic_add, fp32_reduce):
    format, k, n = layer
    problem = Problems(kernels, device, seed).linear(format, rows, k, n, bias=bias)
    problem.check(atomic_add=atomic_add, fp32_reduce=fp32_reduce)


@examples
@given(seeds, layers(CLASSIC), st.lists(st.integers(0, 64), min_size=1, max_size=3))
def test_classic_and_grouped(kernels, device, seed, layer, counts):
    format, k, n = layer
    problems = Problems(kernels, device, seed)
    problems.classic(format, sum(counts) + 1, k, n).check()
    problems.grouped(format, counts, k, n).check()


@examples
@given(
    seeds,
    layers(EXPERTS),
    st.tuples(st.integers(1, 40), st.integers(1, 3), st.integers(3, 5)),
    st.sampled_from([8, 16, 32, 48, 64]),
    st.booleans(),
)
def test_experts(kernels, device, seed, layer, routing, block, weighted):
    format, k, n = layer
    problems = Problems(kernels, device, seed)
    choices = problems.choices(*routing) - 1  # one expert is another rank's
    problems.experts(format, choices, k, n, block=block, weighted=weighted).check()


@examples
@given(
    seeds,
    formats(ATTENTION),
    st.lists(st.integers(1, 1100), min_size=1, max_size=3),
    st.tuples(st.integers(1, 3), st.integers(1, 2)),
    st.sampled_from([None, 1, 2]),
    st.booleans(),
)
def test_attention(kernels, device, seed, format, lengths, heads, version, addressed):
    sharing, kv_heads = heads
    Problems(kernels, device, seed).attention(
        format, lengths, sharing * kv_heads, kv_heads, version=version, addressed=addressed
    ).check()

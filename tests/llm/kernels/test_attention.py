"""Paged attention, by tables and by addresses."""

import numpy as np
import pytest

from tests.devices.virtual import Mode
from tests.llm.kernels.caches import CacheFormat

pytestmark = pytest.mark.units

H128, H256 = CacheFormat(128), CacheFormat(256)
FORMS = pytest.mark.parametrize("addressed", [False, True], ids=["tables", "addresses"])
VERSIONS = pytest.mark.parametrize("version", [1, 2], ids=["v1", "v2"])


@FORMS
@VERSIONS
@pytest.mark.parametrize("format", [H128, H256], ids=str)
def test_lengths_on_both_sides_of_a_block_and_a_partition(problems, format, version, addressed):
    lengths = [1, 15, 16, 17, 511, 512, 513]
    problems.attention(format, lengths, 2, 1, addressed=addressed, version=version).check()


@FORMS
@pytest.mark.parametrize(("heads", "kv_heads"), [(3, 3), (6, 2), (5, 1)])
def test_query_heads_share_kv_heads(problems, heads, kv_heads, addressed):
    problems.attention(H128, [40, 9], heads, kv_heads, addressed=addressed).check()


@FORMS
@pytest.mark.parametrize(("length", "kernels_run"), [(512, 1), (513, 2)])
def test_the_length_decides_between_v1_and_v2(emulated, length, kernels_run, addressed):
    emulated.attention(H128, [length], 1, 1, addressed=addressed).check()
    assert len(emulated.device.launches) == kernels_run


@pytest.mark.parametrize(
    ("heads", "bound", "version"), [(256, 513, 2), (257, 513, 1), (257, 8192, 1), (257, 8193, 2)]
)
def test_heads_that_fill_the_gpu_need_no_partitions(emulated, heads, bound, version):
    emulated.device.mode = Mode.RECORD
    tables = emulated.device.zeros((2, 513), np.int32)
    emulated.attention(H128, [1, 1], heads, 1, max_seq_len=bound).launch(block_tables=tables)
    assert f"paged_attention_v{version}_kernel" in emulated.device.launches[0].name


@VERSIONS
def test_a_bound_above_every_length(problems, version):
    problems.attention(H128, [1024, 3], 2, 1, max_seq_len=1030, version=version).check()


def test_v1_with_more_logits_than_48_kib_hold(problems):
    problems.attention(H128, [12300], 1, 1, version=1).check()


@VERSIONS
def test_logits_whose_exponentials_would_overflow(problems, version):
    problems.attention(H128, [600], 2, 1, scale=4.0, version=version).check()


@FORMS
def test_queries_that_are_part_of_a_fused_projection(problems, addressed):
    problem = problems.attention(H128, [20, 33, 7], addressed=addressed)
    queries = problems.device.empty((3, 8, 128), np.float16)[:, :4]
    queries.assign(problem["query"].numpy())
    problem.check(query=queries)


def test_keys_and_values_that_alternate_in_one_allocation(problems):
    problem = problems.attention(H128, [20, 33, 7])
    keys, values = problem["key_cache"], problem["value_cache"]
    both = problems.device.array(np.stack([keys.numpy().reshape(values.shape), values.numpy()], 1))
    problem.check(key_cache=both[:, 0].reshape(keys.shape), value_cache=both[:, 1])

"""Paged attention with a sliding window, soft-capping, sinks and ALiBi.

Under a window, a problem's cache has NaN before it, and its table no valid block there.
"""

from itertools import combinations

import numpy as np
import pytest

import kbuild
from kbuild.binary.images import kernel_names
from kbuild.errors import BoundaryMismatch, KernelError
from tests.devices.virtual import Mode
from tests.llm.kernels.caches import FEATURES, CacheFormat
from tests.llm.kernels.reference import WrongAnswer

pytestmark = pytest.mark.units

F16, BF16 = CacheFormat(128), CacheFormat(64, "bf16", "bf16")
VERSIONS = pytest.mark.parametrize("version", [1, 2], ids=["v1", "v2"])
SUBSETS = [subset for count in range(1, 5) for subset in combinations(FEATURES, count)]


@VERSIONS
@pytest.mark.parametrize("names", SUBSETS, ids="+".join)
def test_each_combination(problems, names, version):
    features = {name: FEATURES[name] for name in names}
    problems.attention(F16, [600, 7], 2, 1, version=version, **features).check()


@VERSIONS
@pytest.mark.parametrize(
    "slip", [{"window": 39}, {"softcap": None}, {"sinks": None}, {"alibi_slopes": None}], ids=str
)
def test_the_comparison_notices_each_feature(problems, slip, version):
    problem = problems.attention(F16, [70], 2, 1, version=version, **FEATURES | {"window": 40})
    with pytest.raises(WrongAnswer):
        problem.check(**slip)


@VERSIONS
@pytest.mark.parametrize("window", [1, 2, 15, 16, 17])
def test_a_window_that_begins_anywhere_in_a_block(problems, window, version):
    problems.attention(F16, list(range(1, 36)), 1, 1, window=window, version=version).check()


@VERSIONS
@pytest.mark.parametrize("window", [497, 498, 512])
def test_a_window_that_may_reach_into_one_more_partition(problems, window, version):
    lengths = [window + hidden for hidden in (0, 1, 15, 16, 1039)]
    problems.attention(F16, lengths, 1, 1, window=window, version=version).check()


@VERSIONS
def test_stale_entries_before_the_window(problems, version):
    problem = problems.attention(F16, [200, 200], window=60, version=version)
    tables = problem["block_tables"].numpy()
    tables[0, :8], tables[1, :8] = tables[1, 9], -1
    problem.check(block_tables=problems.device.array(tables))


@VERSIONS
def test_a_window_bounds_the_grid_and_shared_memory(emulated, version):
    emulated.device.mode = Mode.RECORD
    problem = emulated.attention(F16, [1], window=1000, max_seq_len=1015, version=version)
    tables = emulated.device.phantom((1, 1 << 16), np.int32)
    for longest in (1015, 1 << 20):
        problem.launch(block_tables=tables, max_seq_len=longest)
    shapes = [(each.grid, each.dynamic_shared) for each in emulated.device.launches]
    assert shapes[:version] == shapes[version:]


def test_a_window_decides_between_v1_and_v2(emulated):
    emulated.attention(F16, [2000], 1, 1, window=512).check(scratch=None)


def test_a_window_with_more_logits_than_48_kib_hold(problems):
    problems.attention(BF16, [12400], 1, 1, window=12300, version=1).check()


def test_a_sink_counts_once_over_three_partitions(problems):
    problems.attention(F16, [1100, 513, 512], 2, 1, sinks=[7.5, 9], version=2).check()


@VERSIONS
def test_sinks_far_from_the_logits(problems, version):
    problem = problems.attention(BF16, [530, 3], sinks=[-np.inf, -200, 30, 0], version=version)
    problem.check()
    problem["sinks"].assign(200)
    problem.launch()
    assert not problem["out"].numpy().any()


@VERSIONS
@pytest.mark.parametrize(("scale", "softcap"), [(50.0, 5.0), (4.0, 50.0), (0.1, 1e6)])
def test_caps_far_below_and_above_the_logits(problems, scale, softcap, version):
    problems.attention(F16, [530], 2, 1, scale=scale, softcap=softcap, version=version).check()


@VERSIONS
def test_with_no_feature_it_serves_what_no_other_unit_has(problems, version):
    problems.attention(CacheFormat(256, "bf16", "bf16"), [530, 9], 2, 1, version=version).check()


def test_a_window_that_hides_nothing_needs_no_such_unit(emulated):
    emulated.attention(F16, [40], window=40).check()
    assert "edited" not in emulated.device.launches[0].name


def test_a_fused_query_and_sinks_that_are_one_ranks_share(problems):
    problem = problems.attention(F16, [20, 33, 7], 2, 1, **FEATURES)
    queries = problems.device.empty((3, 8, 128), np.float16)[:, :2]
    queries.assign(problem["query"].numpy())
    sinks = problems.device.array([0, *FEATURES["sinks"]], np.float32)[1:]
    problem.check(query=queries, sinks=sinks)


@VERSIONS
def test_a_graph_follows_the_lengths_on_the_device(problems, version):
    """A sequence of length 0 pads a batch, and gives zeros."""
    problem = problems.attention(F16, [700, 30], 2, 1, version=version, **FEATURES)
    problem["seq_lens"].assign(0)
    problem.launch()  # a real driver loads a kernel at its first launch
    problem["out"].assign(np.nan)
    replay = problems.device.capture(lambda stream: problem.launch(stream=stream))
    replay()
    assert not problem["out"].numpy().any()
    problem["seq_lens"].assign([700, 30])
    replay()
    problem.compare()


@VERSIONS
def test_the_declared_call_computes_the_same(problems, version):
    problem = problems.attention(F16, [600, 30], 2, 1, **FEATURES)
    arguments = problem.arguments | ({"scratch": None} if version == 1 else {})
    problems.kernels.calls.ferrum_vllm_attention(**arguments, scale=128**-0.5)
    problem.compare()


@pytest.mark.slow
def test_check_runs_every_kernel_against_the_reference(verified, ferrum_bundle, ferrum_public_key):
    unit = verified["vllm_attention"]
    (checked,) = kbuild.check(ferrum_bundle, units=unit.name, trust=ferrum_public_key).units
    assert sorted(checked.compared) == sorted(unit.manifest.exports)
    assert set(checked.executed) == set(kernel_names(unit.library, unit.name))


@pytest.mark.parametrize(
    ("argument", "value"),
    [("window", 0), ("window", 2**31), ("softcap", 0), ("softcap", -1), ("softcap", np.nan)],
)
def test_a_number_that_means_nothing_is_refused(emulated, argument, value):
    with pytest.raises(BoundaryMismatch, match=argument):
        emulated.attention(F16, [9]).launch(**{argument: value})


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"type": 2}, "type is 2"),
        ({"head_size": 48}, "the variant f16_kvf16_h48 was not built"),
        ({"window": -1}, "window is -1"),
        ({"softcap": np.inf}, "softcap is negative or not finite"),
        ({"sinks": 2}, "sinks is not 4-byte aligned"),
        ({"alibi_slopes": 2}, "alibi_slopes is not 4-byte aligned"),
        ({"scratch": 8}, "scratch is not 16-byte aligned"),
        ({"scratch": 16, "scratch_size": 263}, "scratch_size is 263; it must be at least 264"),
        ({"max_seq_len": 17}, "max_seq_len is 17"),
        ({"num_kv_heads": 0}, "num_kv_heads is 0"),
        ({"seq_lens": None}, "seq_lens is null"),
    ],
    ids=str,
)
def test_the_export_checks_what_c_gives_it(emulated, changes, reason):
    tensors = "out", "query", "key_cache", "value_cache", "block_tables", "seq_lens"
    arguments = {"type": 0, **dict.fromkeys(tensors, 16), "max_seq_len": 16, "scale": 1.0}
    arguments |= {"window": 0, "softcap": 0.0, "sinks": None, "alibi_slopes": None}
    arguments |= {"scratch": None, "scratch_size": 0, "num_seqs": 1, "num_heads": 1}
    arguments |= {"num_kv_heads": 1, "head_size": 128, "max_num_blocks_per_seq": 1}
    arguments |= {"q_stride": 128, "kv_block_stride": 2048, "kv_head_stride": 2048, "stream": None}
    with pytest.raises(KernelError, match=reason):
        emulated.kernels.function("ferrum_vllm_attention")(*(arguments | changes).values())
    assert not emulated.device.launches

"""A bad argument gives its status and a message that names it, and launches nothing."""

import pytest

from kbuild import build
from tests.devices.gpus import A100, H100, RTX_4090
from tests.llm.abi import exports as abi
from tests.llm.abi.exports import NULL, Units
from tests.llm.abi.refusals import BAD_EXPERT_ARGUMENT, REFUSALS
from tests.support.bundles import make_key

pytestmark = pytest.mark.units


@pytest.mark.parametrize("export", abi.COMPUTING, ids=lambda export: export.name)
def test_the_call_that_the_cases_start_from_is_accepted(units, gpu, capfd, export):
    status, error = units.call(export)
    assert (status or 0, error, capfd.readouterr().err) == (0, None, "")
    assert gpu.launch_count == (2 if "exp_sums" in export.arguments else 1)


@pytest.mark.parametrize("case", REFUSALS, ids=str)
def test_bad_argument(units, gpu, capfd, case):
    status, error = units.call(case.export, **case.changes)
    assert status == case.status
    assert error.startswith(f"{case.export.name}: ")
    assert case.words in error
    assert gpu.launch_count == 0
    assert capfd.readouterr().err == ("" if case.export.returns_status else f"{error}\n")


@pytest.mark.parametrize(
    ("export", "type_field"), [(abi.LINEAR, "b_type"), (abi.WIDER_ATTENTION, "cache_type")]
)
def test_a_struct_is_refused_for_its_first_fault(units, export, type_field):
    assert "launch is null" in units.call_with(export, None)[1]
    faults = {"abi_version": 2, "struct_size": 160, "reserved": 1, "flags": 128, type_field: 9}
    for first in list(faults):
        assert units.call(export, **faults)[1].startswith(f"{export.name}: {first} ")
        del faults[first]


def test_a_repack_is_refused_for_k_then_n_then_bits(units):
    assert units.call(abi.REPACK, size_k=8, size_n=8, num_bits=3)[0] == 1
    assert units.call(abi.REPACK, size_n=8, num_bits=3)[0] == 2


EMPTY = [
    *((export, "prob_m") for export in abi.PRODUCTS),
    *((export, size) for export in (abi.CLASSIC, abi.GROUPED) for size in ("prob_n", "prob_k")),
    (abi.GROUPED, "expert_count"),
    *((export, "num_seqs") for export in (*abi.ATTENTION.values(), abi.WIDER_ATTENTION)),
]


@pytest.mark.parametrize(("export", "size"), EMPTY, ids=lambda value: getattr(value, "name", value))
def test_an_empty_call_does_nothing_even_with_the_null_pointers_of_empty_tensors(
    units, gpu, export, size
):
    nulls = {name: NULL for name, value in export.arguments.items() if value is abi.DEVICE}
    status, error = units.call(export, **nulls, **{size: 0})
    assert (status or 0, error, gpu.launch_count) == (0, None, 0)


ONE_HEAD = {"num_seqs": 1, "q_stride": 0, "num_kv_heads": 1, "kv_head_stride": 0}
AT_THE_EDGE = {
    "no scratch without fp32 reduction": (abi.LINEAR, {"flags": 0, "c_tmp": NULL}),
    "any group as long as K": (abi.LINEAR, {"group_size": 256, "num_groups": 1}),
    "an output of over 2**31 elements": (abi.LINEAR, {"prob_m": 2**17, "prob_n": 2**15}),
    "a few rows far apart": (abi.LINEAR, {"lda": 2**24}),
    "square tile, 16 rows": (abi.LINEAR, {"thread_k_init": 128, "thread_n_init": 128}),
    "wide tile, a last part of 17 rows": (
        abi.LINEAR,
        {"thread_k_init": 64, "thread_n_init": 256, "prob_m": 81},
    ),
    "just enough locks": (abi.CLASSIC, {"prob_n": 192, "max_par": 3}),
    "the largest max_par": (abi.CLASSIC, {"max_par": 2**31 - 1}),
    "no list of experts": (abi.GROUPED, {"active_expert_ids": NULL}),
    "no permutation": (abi.REPACK, {"has_perm": 0, "perm_in": NULL}),
    "no router weights": (abi.INT4_EXPERTS, {"mul_topk_weights": 0, "topk_weights": NULL}),
    "no scratch with atomics": (abi.INT4_EXPERTS, {"use_atomic_add": 1, "C_tmp": NULL}),
    "strides that are never used": (abi.ATTENTION[1, 128, False], ONE_HEAD),
    "the most sequences": (abi.ATTENTION[2, 128, True], {"num_seqs": 65535}),
    "more partitions than 48 KiB joins": (
        abi.ATTENTION[2, 128, False],
        {"max_seq_len": 2**22, "max_num_blocks_per_seq": 2**18},
    ),
}


@pytest.mark.parametrize("case", AT_THE_EDGE)
def test_what_is_only_just_allowed_is_launched(units, gpu, case):
    export, changes = AT_THE_EDGE[case]
    assert units.call(export, **changes)[1] is None
    assert gpu.launch_count > 0


@pytest.mark.parametrize("model", [A100, RTX_4090, H100], ids=lambda model: model.name)
@pytest.mark.parametrize("head_size", [128, 256])
def test_v1_takes_all_the_shared_memory_there_is_then_points_to_v2(units, gpu, model, head_size):
    gpu.imitate(model)
    export = abi.ATTENTION[1, head_size, False]
    for limit in (48 * 1024, model.shared_per_multiprocessor - 1024):  # CUDA keeps 1 KiB
        longest = (limit - 2 * head_size - 32) // 4 // 16 * 16
        assert units.call(export, max_seq_len=longest, max_num_blocks_per_seq=2**14)[1] is None
        _, error = units.call(export, max_seq_len=longest + 1, max_num_blocks_per_seq=2**14)
    assert "use v2" in error
    assert gpu.launch_count == 3


@pytest.mark.slow
@pytest.mark.nvcc
@pytest.mark.download
def test_a_variant_that_was_left_out_is_refused_by_name(gpu, tmp_path):
    names = ["marlin", "vllm_marlin", "vllm_moe_marlin", "vllm_paged_attention_v2"]
    key = make_key(tmp_path).private
    built = build(out=tmp_path / "bundle", key=key, units=names, variants=["f16_kvf16_h128"])
    units = Units(built.path)
    for export, status, message in [
        (abi.CLASSIC, 2, "f16_u4b8_g128 was not built; this library has none"),
        (abi.LINEAR, None, "f16_u4b8_g128 was not built; this library has none"),
        (abi.MXFP4_EXPERTS, BAD_EXPERT_ARGUMENT, "bf16_mxfp4_g32 was not built"),
        (abi.ATTENTION[1, 256, False], None, "h256 was not built; this library has f16_kvf16_h128"),
    ]:
        outcome = units.call(export)
        assert outcome[0] == status
        assert message in outcome[1]
    assert gpu.launch_count == 0
    assert units.call(abi.REPACK) == (0, None)
    assert units.call(abi.ATTENTION[1, 128, False]) == (None, None)
    assert gpu.launch_count == 2

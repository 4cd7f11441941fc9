"""What an operation refuses, before anything is launched."""

import dataclasses
import math

import numpy as np
import pytest

from kbuild import packing
from kbuild.errors import BoundaryMismatch, KernelError
from tests.devices.arrays import DeviceArray
from tests.llm.kernels.problems import PER_HEAD
from tests.llm.operations.calls import BF16, CASES, F16, I32, ROWS, U8, K, N, int4, valid_call

pytestmark = pytest.mark.units


def tensors_of(arguments):
    """Every tensor of a call under its name in errors, such as `weight.scales`."""
    for name, value in arguments.items():
        if dataclasses.is_dataclass(value):
            parts = {f"{name}.{f.name}": getattr(value, f.name) for f in dataclasses.fields(value)}
            yield from tensors_of(parts)
        elif isinstance(value, DeviceArray):
            yield name, value


def with_changes(arguments, changes):
    changed = dict(arguments)
    for path, value in changes.items():
        name, _, field = path.partition(".")
        changed[name] = dataclasses.replace(changed[name], **{field: value}) if field else value
    return changed


def refusal(device, operation, arguments):
    with pytest.raises(BoundaryMismatch) as caught:
        operation(**arguments)
    assert device.launch_count == 0
    return caught.value


def same_bytes_as_another_type(device, tensor):
    other = {1: "int8", 2: "int16", 4: "uint32", 8: "float64"}[tensor.dtype.itemsize]
    return tensor.view(other), f"got {other}"


def same_bytes_with_another_axis(device, tensor):
    return tensor.reshape(1, *tensor.shape), f"got {[1, *tensor.shape]}"


def with_gaps(device, tensor):
    if tensor.shape[-1] == 1:
        return None, ""
    wide = device.zeros((*tensor.shape[:-1], 2 * tensor.shape[-1]), tensor.dtype)
    return wide[..., ::2], "got strides"


def misaligned(device, tensor):
    longer = device.zeros(math.prod(tensor.shape) + 1, tensor.dtype)
    return longer[1:].reshape(*tensor.shape), f"{tensor.dtype.itemsize} past"


def on_the_host(device, tensor):
    return np.zeros(tensor.shape), "got one on the CPU"


def no_tensor(device, tensor):
    return [1.0], "got an object of type list"


FAULTS = [
    same_bytes_as_another_type,
    same_bytes_with_another_axis,
    with_gaps,
    misaligned,
    on_the_host,
    no_tensor,
]


@pytest.mark.parametrize("case", CASES)
def test_the_unspoilt_call_launches_and_returns_its_output(kernels, recorder, case):
    operation, arguments = valid_call(case, kernels, recorder)
    assert operation(**arguments) is arguments["out"]
    assert recorder.launch_count > 0


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("case", CASES)
def test_each_fault_of_each_tensor_is_refused_by_name(kernels, recorder, case, fault):
    operation, arguments = valid_call(case, kernels, recorder)
    for name, tensor in tensors_of(arguments):
        if fault is misaligned and name in PER_HEAD:
            continue  # a rank's share of these may begin at any element
        spoilt, described = fault(recorder, tensor)
        if spoilt is not None:
            error = refusal(recorder, operation, with_changes(arguments, {name: spoilt}))
            assert error.argument == name
            assert described in str(error)


@pytest.mark.parametrize("case", CASES)
def test_all_tensors_must_be_on_one_device(kernels, recorder, case):
    operation, arguments = valid_call(case, kernels, recorder)
    for name, tensor in tensors_of(arguments):
        elsewhere = recorder.zeros(tensor.shape, tensor.dtype, ordinal=1)
        message = str(refusal(recorder, operation, with_changes(arguments, {name: elsewhere})))
        assert all(part in message for part in (name, "cuda:0", "cuda:1"))


@pytest.mark.parametrize("case", CASES)
def test_no_tensor_may_be_shorter_than_the_kernel_reads(kernels, recorder, case):
    operation, arguments = valid_call(case, kernels, recorder)
    for name, tensor in tensors_of(arguments):
        if name == "active_experts":  # its length is the count
            continue
        keep = 1 if name == "routing.sorted_token_ids" else tensor.shape[0] - 1
        refusal(recorder, operation, with_changes(arguments, {name: tensor[:keep]}))


# Each row: the case, its changes (a pair is a tensor's shape and type), and the error's start.
NAMED_FAULTS = [
    ("linear", {"a": ((ROWS, K), BF16)}, "a: expected element type float16, which the weight was"),
    ("linear", {"a": ((ROWS, 128), F16)}, "a: expected shape [rows, 256], got [4, 128]"),
    ("linear", {"out": ((N, ROWS), F16)}, "out: expected shape [4, 128], got [128, 4]"),
    ("linear", {"workspace": (3, I32)}, "workspace: expected at least 4 elements (see linear_"),
    ("linear", {"weight": "layer"}, "weight: expected a kbuild.packing.Weight, got an object"),
    ("linear", {"weight.format": "mxfp4"}, "weight.format: expected 'u4b8' or 'u4' or 'u8b128'"),
    ("linear", {"weight.dtype": "float32"}, "weight.dtype: expected 'float16' or 'bfloat16'"),
    ("linear", {"weight.group_size": 0}, "weight.group_size: expected -1 or a divisor of K = 256"),
    ("linear", {"weight.group_size": 96}, "weight.group_size: expected -1 or a divisor"),
    ("linear", {"weight.group_size": 2**32 + 128}, "weight.group_size: expected -1 or a divisor"),
    ("linear", {"weight.group_size": 2**64}, "weight.group_size: expected an integer"),
    ("linear", {"weight.group_size": 64}, "weight.scales: expected shape [4, 128], got [2, 128]"),
    ("linear", {"weight.values": ((4, 128), I32)}, "weight.values: expected the tiles of K and N"),
    ("linear", {"weight.zeros": ((2, 16), I32)}, "weight.zeros: expected None, since"),
    ("linear", {"weight.g_idx": (K, I32)}, "weight.g_idx: expected None, since"),
    ("linear", {"stream": "default"}, "stream: expected a CUDA stream"),
    ("linear", {"stream": -1}, "stream: expected a CUDA stream, or its handle as an int, got -1"),
    ("act-order", {"weight.g_idx": None}, "weight.g_idx: expected a tensor with __dlpack__"),
    ("act-order", {"weight.group_size": -1}, "weight.group_size: expected 0 or a divisor"),
    ("awq", {"weight.zeros": None}, "weight.zeros: expected a tensor with __dlpack__, got None"),
    ("classic", {"weight.bias": (N, F16)}, "weight.bias: expected None, since"),
    ("classic", {"weight.format": "u4"}, "weight.format: expected 'u4b8', got 'u4'"),
    ("classic", {"first_column": 32}, "first_column: expected a multiple of 64, got 32"),
    ("classic", {"first_column": -64}, "first_column: expected from 0 to 127, got -64"),
    ("classic", {"first_column": 64}, "out: expected at most 64 columns"),
    ("classic", {"out": ((ROWS, 32), F16)}, "out: expected at most 128 columns, in steps of 64"),
    ("grouped", {"max_rows": 65}, "max_rows: expected from 1 to 64, got 65"),
    ("grouped", {"active_experts": (4, I32)}, "active_experts: expected at most one entry"),
    ("experts", {"routing": None}, "routing: expected a kbuild.packing.Routing, got None"),
    ("experts", {"routing.block_size": 24}, "routing.block_size: expected 8, 16, 32, 48 or 64"),
    ("experts", {"routing.top_k": 0}, "routing.top_k: expected from 1 to"),
    ("experts", {"routing.top_k": 2**32 + 2}, "routing.top_k: expected from 1 to 2147483647"),
    ("experts", {"routing.top_k": 1}, "out: expected shape [4, 128], got [8, 128]"),
    ("experts", {"weight.bias": ((3, N), F16)}, "weight.bias: expected None, since"),
    (
        "mxfp4",
        {"weight.dtype": F16, "weight.bias": ((3, N), F16)},
        "weight.dtype: expected bfloat16, the only type for experts of this format",
    ),
    ("nvfp4-experts", {"weight.global_scale": (1, "float32")}, "weight.global_scale: expected"),
    ("attention", {"max_seq_len": 641}, "max_seq_len: expected from 1 to 640, got 641"),
    ("attention", {"max_seq_len": 2**32 + 16}, "max_seq_len: expected from 1 to 640"),
    ("attention", {"scratch": None}, "scratch: expected a tensor for v2"),
    ("attention", {"version": 3}, "version: expected from 1 to 2, got 3"),
    ("attention", {"k_scale": (1, "float32")}, "k_scale: expected None, since the cache is not"),
    ("attention", {"query": ((2, 3, 128), F16)}, "value_cache: expected kv_heads that divide"),
    ("attention", {"query": ((2, 4, 100), F16)}, "query: expected at most 65535 sequences"),
    ("fp8-attention", {"v_scale": None}, "v_scale: expected a tensor with __dlpack__, got None"),
    ("addressed", {"kv_heads": 3}, "kv_heads: expected a divisor of the query's 4 heads, got 3"),
    ("addressed", {"kv_heads": 0}, "kv_heads: expected a divisor"),
    ("gptq-repack", {"bits": 3}, "bits: expected 4 or 8, got 3"),
    ("gptq-repack", {"qweight": ((32, 96), I32)}, "qweight: expected K in steps of 16, N in"),
    ("fp8-repack", {"weight": ((N, 192), U8)}, "weight: expected N and K in steps of 128"),
]


@pytest.mark.parametrize(("case", "changes", "message"), NAMED_FAULTS)
def test_a_named_fault(kernels, recorder, case, changes, message):
    operation, arguments = valid_call(case, kernels, recorder)
    made = {k: recorder.zeros(*v) if isinstance(v, tuple) else v for k, v in changes.items()}
    assert str(refusal(recorder, operation, with_changes(arguments, made))).startswith(message)


@pytest.mark.parametrize("shape", [(2**32 + ROWS, K), (2**30, 2**30)])
def test_a_size_past_32_bits_is_not_wrapped(kernels, recorder, shape):
    linear, arguments = valid_call("linear", kernels, recorder)
    error = refusal(recorder, linear, arguments | {"a": recorder.phantom(shape, F16)})
    assert (error.argument, error.actual) == ("a", str(list(shape)))
    assert "2**31" in error.expected


def test_rows_may_be_spaced_by_whole_16_bytes(kernels, recorder):
    linear, arguments = valid_call("linear", kernels, recorder)
    error = refusal(recorder, linear, arguments | {"a": recorder.zeros((ROWS, K + 4), F16)[:, :K]})
    assert (error.argument, error.actual) == ("a", "strides [260, 1]")
    assert refusal(recorder, linear, arguments | {"a": arguments["a"][::-1]}).argument == "a"
    linear(**arguments | {"a": recorder.zeros((ROWS, K + 8), F16)[:, :K]})
    assert K + 8 in recorder.launches[0].arguments


def test_the_caches_must_have_equal_strides(kernels, recorder):
    attention, arguments = valid_call("attention", kernels, recorder)
    spaced = recorder.zeros((6, 2, 128, 16), F16)[::2]
    error = refusal(recorder, attention, arguments | {"value_cache": spaced})
    assert str(error) == "key_cache: expected value_cache's stride of 8192 on axis 0, got 4096"


def test_what_is_written_may_not_overlap_another_tensor(kernels, recorder):
    linear, arguments = valid_call("linear", kernels, recorder)
    inside_a = arguments["a"].reshape(-1, N)[ROWS:]
    error = refusal(recorder, linear, arguments | {"out": inside_a})
    assert str(error) == "out: expected memory of its own, got memory shared with a"
    both = recorder.zeros((3 * ROWS, N), F16)
    linear(**arguments | {"a": both[: 2 * ROWS].reshape(ROWS, K), "out": both[2 * ROWS :]})


def test_a_weight_still_on_the_host_is_named(kernels, recorder):
    with pytest.raises(BoundaryMismatch, match=r"weight\.values: .* got one on the CPU"):
        kernels.linear_sizes(int4(), 1)


def test_no_rows_launch_nothing(kernels, recorder):
    linear, arguments = valid_call("linear", kernels, recorder)
    linear(**arguments | {"a": arguments["a"][:0], "out": arguments["out"][:0]})
    assert recorder.launch_count == 0


def test_a_variant_that_was_not_built_raises_by_name_and_prints_nothing(kernels, recorder, capfd):
    linear, arguments = valid_call("linear", kernels, recorder)
    weight = packing.integers(np.zeros((K, N), U8), np.ones((8, N)), bits=8).to(recorder.array)
    with pytest.raises(KernelError, match="f16_u8b128_g32") as caught:
        linear(**arguments | {"weight": weight})
    assert str(caught.value).count("ferrum_marlin_mm") == 1
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("case", CASES)
def test_a_failed_launch_raises_once(kernels, recorder, case):
    operation, arguments = valid_call(case, kernels, recorder)
    recorder.fail("cudaLaunchKernel")
    with pytest.raises(KernelError, match="launch"):
        operation(**arguments)
    operation(**arguments)

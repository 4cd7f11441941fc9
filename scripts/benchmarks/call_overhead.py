"""What a checked call costs beside a bare ctypes call of the same export; no kernel runs."""

import ctypes
import multiprocessing
import timeit
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import kbuild
from benchmarks.harness import Context, Figure
from kbuild import packing
from tests.devices.gpus import A100
from tests.devices.virtual import Mode, VirtualDevice
from tests.llm.abi.exports import C_TYPES, LINEAR

K = N = 4096
ROWS, SEQUENCES, HEADS, KV_HEADS, HEAD_SIZE, TOKENS = 16, 8, 32, 8, 128, 512
POINTER, INT, FLOAT = ctypes.c_void_p, ctypes.c_int, ctypes.c_float


class Exported:
    """A tensor whose export was done beforehand: what is left of it counts against kbuild."""

    def __init__(self, array):
        self.array, self.pointer = array, array.pointer
        self.capsule = array.__dlpack__(max_version=(1, 0))

    def __dlpack__(self, *, stream=None, max_version=None):
        return self.capsule


def measure(context: Context) -> list[Figure]:
    # A process can hold only one CUDA runtime, and others here want the real one.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, context).result()


def _measure(context):
    device = VirtualDevice(context.scratch)
    device.mode = Mode.IGNORE
    device.imitate(A100)
    kernels = kbuild.load(kbuild.verify(context.bundle, trust=[context.public_key]))

    def put(array):
        return Exported(device.array(array))

    return [_compare(case.__name__, device, *case(kernels, put)) for case in CASES]


def _compare(name, device, checked, bare):
    for call in (checked, bare):
        before = device.launch_count
        call()
        if device.launch_count != before + 1:
            raise SystemExit(f"{name}: a call did not launch exactly once")
    rounds = [
        [timeit.timeit(call, number=2000) / 2000 for call in (checked, bare)] for _ in range(15)
    ]
    ours, theirs = (np.min(rounds, axis=0) * 1e6).tolist()
    method = f"{ours:.1f} us against {theirs:.1f} us; best of 15 rounds of 2,000 calls"
    return Figure(f"checked {name} / bare ctypes call", ours / theirs, method, at_most=3)


def _bare(kernels, export, result, *typed_arguments):
    types, values = zip(*typed_arguments, strict=True)
    function = ctypes.CFUNCTYPE(result, *types)(kernels.address(export))
    return lambda: function(*values)


def _pointers(*tensors):
    return [(POINTER, tensor and tensor.pointer) for tensor in tensors]


def _ints(*values):
    return [(INT, value) for value in values]


def _product(put):
    weight = packing.integers(np.zeros((K, N), np.uint8), np.ones((K // 128, N))).to(put)
    return put(np.zeros((ROWS, K), np.float16)), weight, put(np.zeros((ROWS, N), np.float16))


def linear(kernels, put):
    a, weight, out = _product(put)
    workspace, scratch = kernels.linear_sizes(weight, ROWS).allocate(put)
    tensors = {"a": a, "b": weight.values, "c": out, "b_scales": weight.scales}
    tensors |= {"workspace": workspace, "c_tmp": scratch}
    sizes = {"prob_m": ROWS, "prob_n": N, "prob_k": K, "lda": K, "num_groups": K // 128}
    fields = LINEAR.arguments | sizes | {name: each.pointer for name, each in tensors.items()}
    members = [(name, C_TYPES[type(value)]) for name, value in LINEAR.arguments.items()]
    launch = type("FerrumMarlinLaunch", (ctypes.Structure,), {"_fields_": members})
    values = list(fields.values())
    function = ctypes.CFUNCTYPE(None, ctypes.POINTER(launch))(kernels.address("ferrum_marlin_mm"))
    # The struct is this export's argument list, so each call fills it.
    return (
        lambda: kernels.linear(a, weight, out, workspace, scratch),
        lambda: function(launch(*values)),
    )


def classic_linear(kernels, put):
    a, weight, out = _product(put)
    workspace, _ = kernels.classic_sizes(weight).allocate(put)
    arguments = [
        *_pointers(a, weight.values, out, weight.scales),
        *_ints(ROWS, N, K),
        *_pointers(workspace),
        *_ints(128, 0),
        *_pointers(None),
        *_ints(-1, -1, -1, 16, N),
    ]
    bare = _bare(kernels, "marlin_cuda", INT, *arguments)
    return lambda: kernels.classic_linear(a, weight, out, workspace), bare


def experts(kernels, put):
    a, expert, out = _product(np.asarray)
    a, weight, out = put(a), packing.stack([expert] * 2).to(put), put(out)
    routing = packing.route(np.zeros((ROWS, 1), int), 2).to(put)
    workspace, scratch = kernels.experts_sizes(weight, routing).allocate(put)
    arguments = [
        *_pointers(a, weight.values, out, scratch, weight.scales, None, workspace),
        *_pointers(routing.sorted_token_ids, routing.expert_ids, routing.padded_count, None),
        *_ints(16, 1, 0, 1, ROWS, N, K, 128, 0, 0),
        *_pointers(None),
        *_ints(0, 1),
    ]
    bare = _bare(kernels, "ferrum_vllm_marlin_moe_f16", INT, *arguments)
    return lambda: kernels.experts(a, weight, routing, out, workspace, scratch), bare


def attention(kernels, put):
    query, out = (put(np.zeros((SEQUENCES, HEADS, HEAD_SIZE), np.float16)) for _ in range(2))
    keys = put(np.zeros((1, KV_HEADS, HEAD_SIZE // 8, 16, 8), np.float16))
    values = put(np.zeros((1, KV_HEADS, HEAD_SIZE, 16), np.float16))
    tables = put(np.zeros((SEQUENCES, TOKENS // 16), np.int32))
    lengths = put(np.ones(SEQUENCES, np.int32))
    strides = HEADS * HEAD_SIZE, KV_HEADS * HEAD_SIZE * 16, HEAD_SIZE * 16
    arguments = [
        *_pointers(out, query, keys, values),
        (INT, KV_HEADS),
        (FLOAT, HEAD_SIZE**-0.5),
        *_pointers(tables, lengths),
        *_ints(SEQUENCES, HEADS, TOKENS // 16, *strides, TOKENS),
        *_pointers(None),
    ]
    return (
        lambda: kernels.attention(query, keys, values, tables, lengths, out, max_seq_len=TOKENS),
        _bare(kernels, "ferrum_vllm_paged_attention_v1_f16_h128_b16", None, *arguments),
    )


CASES = (linear, classic_linear, experts, attention)

"""Streams, devices and the kinds of DLPack producer."""

import ctypes
import sys
import weakref
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

import kbuild
from kbuild.errors import BoundaryMismatch, UnsupportedTarget
from kbuild.targets.arch import Arch
from kbuild.targets.gpus import Gpu, parse_driver
from kbuild.targets.host import probe_host
from tests.devices.arrays import VERSIONED_HEADER_SIZE, capsule_pointer
from tests.devices.gpus import A100, SMALL
from tests.llm.operations.calls import CASES, valid_call

pytestmark = pytest.mark.units

FLAGS_OFFSET, TENSOR_SIZE, BYTE_OFFSET = 24, 48, 40
READ_ONLY, COPIED = 1, 2
CUDA_STREAM = SimpleNamespace(cuda_stream=2**40)


class Wrapped:
    """Another library's tensor, which notes the streams that it is asked to order."""

    def __init__(self, array):
        self.array, self.streams = array, []

    def __dlpack__(self, *, stream=None, max_version=None):
        self.streams.append(stream)
        return self.array.__dlpack__(max_version=max_version)


class Patched(Wrapped):
    """Overwrites a word of the versioned struct."""

    def __init__(self, array, offset, value):
        self.array, self.offset, self.value = array, offset, value

    def __dlpack__(self, *, stream=None, max_version=None):
        capsule = self.array.__dlpack__(max_version=max_version)
        address = capsule_pointer(capsule, b"dltensor_versioned") + self.offset
        ctypes.c_uint32.from_address(address).value = self.value
        return capsule


@pytest.fixture
def repack(kernels, recorder):
    operation, arguments = valid_call("fp8-repack", kernels, recorder)
    return SimpleNamespace(**arguments, run=lambda **changes: operation(**arguments | changes))


@pytest.mark.parametrize("case", CASES)
def test_an_operation_is_captured_on_its_stream(kernels, recorder, case):
    operation, arguments = valid_call(case, kernels, recorder)
    replay = recorder.capture(lambda stream: operation(**arguments, stream=stream))
    assert recorder.launches == []
    replay()
    assert recorder.launches
    assert all(launch.stream for launch in recorder.launches)


def on_second_gpu(recorder):
    recorder.imitate(SMALL, A100)
    return SimpleNamespace(
        array=lambda *arguments: recorder.array(*arguments, ordinal=1),
        zeros=lambda *arguments: recorder.zeros(*arguments, ordinal=1),
    )


@pytest.mark.parametrize("case", CASES)
def test_an_operation_runs_on_its_tensors_device_and_restores_the_callers(kernels, recorder, case):
    operation, arguments = valid_call(case, kernels, on_second_gpu(recorder))
    operation(**arguments)
    assert {launch.device for launch in recorder.launches} == {1}
    assert recorder.current == 0


@pytest.mark.parametrize("case", CASES)
def test_a_new_thread_touches_only_its_tensors_gpu(kernels, recorder, case):
    operation, arguments = valid_call(case, kernels, on_second_gpu(recorder))
    assert recorder.in_new_thread(lambda: operation(**arguments)) == {1}
    assert {launch.device for launch in recorder.launches} == {1}


@pytest.fixture(scope="module")
def beside_a_display_card(virtual_device, ferrum_bundle, ferrum_public_key):
    gpus = Gpu(Arch(75), "Quadro T400", 0), Gpu(Arch(80), "A100", 1)
    host = replace(probe_host(), gpus=gpus, driver=parse_driver("13.2"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kbuild.runtime.linking.probe_host", lambda: host)
        return kbuild.load(kbuild.verify(ferrum_bundle, trust=[ferrum_public_key]))


@pytest.mark.parametrize("case", CASES)
def test_only_a_call_on_an_unserved_gpu_is_refused(beside_a_display_card, recorder, case):
    operation, arguments = valid_call(case, beside_a_display_card, recorder)
    with pytest.raises(UnsupportedTarget, match=r"does not run on GPU 0, Quadro T400 .*; \w"):
        operation(**arguments)
    assert recorder.launches == []

    operation, arguments = valid_call(case, beside_a_display_card, on_second_gpu(recorder))
    operation(**arguments)
    assert recorder.launches


@pytest.mark.parametrize(
    "stream",
    [
        2**40,
        CUDA_STREAM,
        SimpleNamespace(ptr=2**40),
        SimpleNamespace(__cuda_stream__=lambda: (0, 2**40)),
        SimpleNamespace(stream_id=3, device="cuda:0", native_handle=2**40),
    ],
)
def test_each_spelling_of_a_stream(repack, recorder, stream):
    repack.run(stream=stream)
    assert recorder.launches[0].stream == 2**40


def test_a_generic_torch_stream_with_no_handle_is_looked_up(repack, recorder, monkeypatch):
    identity = {"stream_id": 35, "device_index": 0, "device_type": 1}
    streams = SimpleNamespace(Stream=lambda **named: named == identity and CUDA_STREAM)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=streams))
    repack.run(stream=SimpleNamespace(**identity, device="cuda:0"))
    assert recorder.launches[0].stream == CUDA_STREAM.cuda_stream


def test_a_generic_torch_stream_of_another_kind_of_device_is_refused(repack):
    with pytest.raises(BoundaryMismatch, match="expected a CUDA stream, got one on device xpu:0"):
        repack.run(stream=SimpleNamespace(stream_id=3, device="xpu:0", native_handle=2**40))


def test_a_producer_with_no_current_stream_is_told_the_launch_stream(repack, recorder):
    weight = Wrapped(repack.weight)
    repack.run(weight=weight)
    repack.run(weight=weight, stream=77)
    assert weight.streams == [1, 77]
    assert [launch.stream for launch in recorder.launches] == [0, 77]


@pytest.mark.parametrize(
    ("package", "function", "field"),
    [("torch", "current_stream", "cuda_stream"), ("cupy", "get_current_stream", "ptr")],
)
def test_a_frameworks_current_stream_is_the_default_and_nothing_waits(
    repack, recorder, monkeypatch, package, function, field
):
    cuda = SimpleNamespace(**{function: lambda device: SimpleNamespace(**{field: 500 + device})})
    monkeypatch.setitem(sys.modules, package, SimpleNamespace(cuda=cuda))
    base = type("Tensor", (Wrapped,), {"__module__": f"{package}._core"})
    weight, out = type("Parameter", (base,), {})(repack.weight), Wrapped(repack.out)
    repack.run(weight=weight, out=out)
    repack.run(weight=weight, stream=0)
    assert [launch.stream for launch in recorder.launches] == [500, 0]
    assert (weight.streams, out.streams) == ([-1, -1], [500])


def test_the_c_exchange_api_takes_the_place_of_dlpack(repack, recorder):
    capsule = repack.weight.__dlpack__()

    @ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
    def view(tensor, target):
        ctypes.memmove(target, capsule_pointer(capsule, b"dltensor"), TENSOR_SIZE)
        return 0

    @ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_size_t))
    def current_stream(device_type, device, stream):
        stream[0] = 100 * device_type + device
        return 0

    functions = [ctypes.cast(each, ctypes.c_void_p).value for each in (view, current_stream)]
    table = (ctypes.c_uint64 * 7)(1 | 3 << 32, 0, 0, 0, 0, *functions)
    new_capsule = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    )(("PyCapsule_New", ctypes.pythonapi))
    name = b"dlpack_exchange_api"
    tensor = type("Tensor", (), {"__dlpack_c_exchange_api__": new_capsule(table, name, None)})()

    repack.run(weight=tensor)
    assert recorder.launches[0].stream == 200
    assert repack.weight.pointer in recorder.launches[0].arguments


def test_a_producer_from_before_dlpack_1(repack, recorder):
    class Legacy(Wrapped):
        def __dlpack__(self, stream=None):
            return self.array.__dlpack__()

    for _ in range(2):
        repack.run(weight=Legacy(repack.weight))
        assert repack.weight.pointer in recorder.launches[-1].arguments


def test_the_byte_offset_counts(repack, recorder):
    repack.run(weight=Patched(repack.weight, VERSIONED_HEADER_SIZE + BYTE_OFFSET, 32))
    assert repack.weight.pointer + 32 in recorder.launches[0].arguments


@pytest.mark.parametrize("flag", [READ_ONLY, COPIED], ids=["read-only", "a copy"])
def test_a_tensor_that_cannot_take_the_result_is_read_but_not_written(repack, flag):
    repack.run(weight=Patched(repack.weight, FLAGS_OFFSET, flag))
    with pytest.raises(BoundaryMismatch, match="out: expected a writable tensor"):
        repack.run(out=Patched(repack.out, FLAGS_OFFSET, flag))


def test_jax_marks_every_array_read_only_and_still_takes_a_result(repack, recorder):
    jax_array = type("ArrayImpl", (Patched,), {"__module__": "jaxlib._jax"})
    repack.run(out=jax_array(repack.out, FLAGS_OFFSET, READ_ONLY))
    assert repack.out.pointer in recorder.launches[0].arguments
    with pytest.raises(BoundaryMismatch, match="out: expected a writable tensor"):
        repack.run(out=jax_array(repack.out, FLAGS_OFFSET, READ_ONLY | COPIED))


def test_a_later_major_version_is_not_read(repack):
    with pytest.raises(BoundaryMismatch, match="weight: expected DLPack 1, got DLPack 2"):
        repack.run(weight=Patched(repack.weight, 0, 2))


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(BufferError("needs detach()"), BoundaryMismatch), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_producers_own_failure_is_passed_on(repack, failure, raised):
    class Failing:
        def __dlpack__(self, **options):
            raise failure

    with pytest.raises(raised) as caught:
        repack.run(weight=Failing())
    assert str(failure) in str(caught.value)


def test_every_export_is_released_after_a_call_and_after_a_refusal(repack):
    exported = []

    class Fresh(Wrapped):
        def __dlpack__(self, **options):
            view = self.array[:]
            exported.append(weakref.ref(view._layout))
            return view.__dlpack__(**options)

    repack.run(weight=Fresh(repack.weight))
    with pytest.raises(BoundaryMismatch):
        repack.run(weight=Fresh(repack.weight), out=None)
    assert [reference() for reference in exported] == [None, None]

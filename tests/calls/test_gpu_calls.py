"""Declared calls on a GPU's tensors. tests/llm/operations has the kinds of producer and stream."""

import shutil

import numpy as np
import pytest
from msgspec.structs import replace

import kbuild
from kbuild.calls.errors import CallFailed
from kbuild.errors import UnsupportedTarget
from kbuild.targets.arch import Arch
from kbuild.targets.gpus import Gpu, parse_driver
from kbuild.targets.host import probe_host
from tests.devices.arrays import DeviceArray, layout_at
from tests.devices.device import require_own_run
from tests.devices.gpus import A100, SMALL
from tests.support.bundles import make_key
from tests.support.projects import ROOT, Project

pytestmark = pytest.mark.slow


def tensor(dtype, address, ordinal=0):
    return DeviceArray(None, layout_at(address, (8,), dtype), dtype, ordinal)


def seen(calls, which):
    with pytest.raises(CallFailed) as caught:
        calls.launched(which)
    return caught.value.status - 1000


def test_the_device_and_the_stream_are_passed(calls):
    x, y = tensor("float16", 1024, ordinal=3), tensor("uint8", 2052, ordinal=3)
    assert calls.launch(x, y, stream=77) is y
    assert [seen(calls, 0), seen(calls, 1)] == [3, 77]
    calls.launch(x, y)
    assert seen(calls, 1) == 0
    with pytest.raises(TypeError, match="positional"):
        calls.launch(x, y, None, 77)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": np.ones(8, "f2")}, "x: expected a tensor on a CUDA device, got one on the CPU"),
        ({"z": tensor("float16", 4096, 1)}, "z: expected .* cuda:0, where x is, got one on cuda:1"),
        ({"x": tensor("float16", 1032)}, "x: expected an address aligned to 16 bytes"),
        ({"y": tensor("uint8", 2050)}, "y: expected an address aligned to 4 bytes"),
        ({"y": tensor("int8", 2048)}, "y: expected element type float8_e4m3fn or uint8, got int8"),
        ({"stream": "default"}, "stream: expected a CUDA stream"),
    ],
)
def test_a_wrong_argument(calls, changes, message):
    with pytest.raises((TypeError, ValueError), match=f"launch: {message}"):
        calls.launch(**{"x": tensor("float16", 1024), "y": tensor("uint8", 2048)} | changes)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saxpy")
    project = Project(shutil.copytree(ROOT / "examples/saxpy", folder / "a"), make_key(folder))
    project.build(arch="8.0+PTX")
    return lambda: kbuild.load(kbuild.verify(project.out, trust=project.key.public))


@pytest.mark.nvcc
def test_the_example_is_captured_and_computes(cuda, example):
    saxpy = example().calls.demo_saxpy
    x, y = cuda.array(np.arange(300), "f4"), cuda.array(np.ones(300), "f4")
    replay = cuda.capture(lambda stream: saxpy(2.0, x, y, stream=stream))
    assert (y.numpy() == 1).all()
    replay()
    assert (y.numpy() == 2 * np.arange(300) + 1).all()


@pytest.mark.nvcc
def test_a_status_has_cudas_name(cuda, example):
    x, y = cuda.zeros(4, "f4"), cuda.zeros(4, "f4")
    saxpy = example().calls.demo_saxpy
    cuda.fail("cudaLaunchKernel")
    with pytest.raises(CallFailed, match="status 719, cudaErrorLaunchFailure"):
        saxpy(2.0, x, y)


@pytest.mark.nvcc
def test_a_call_runs_on_its_tensors_gpu_if_that_is_served(cuda, example, monkeypatch):
    gpus = Gpu(Arch(75), "Quadro T400", 0), Gpu(Arch(80), "A100", 1)
    host = replace(probe_host(), gpus=gpus, driver=parse_driver("13.2"))
    monkeypatch.setattr("kbuild.runtime.linking.probe_host", lambda: host)
    saxpy = example().calls.demo_saxpy
    cuda.imitate(SMALL, A100)
    for _ in range(2):
        with pytest.raises(UnsupportedTarget, match="Quadro T400"):
            saxpy(2.0, cuda.zeros(4, "f4"), cuda.zeros(4, "f4"))
        saxpy(2.0, cuda.zeros(4, "f4", ordinal=1), cuda.zeros(4, "f4", ordinal=1))
    assert ([launch.device for launch in cuda.launches], cuda.current) == ([1, 1], 0)


@pytest.mark.gpu
def test_a_torch_operator_is_captured_in_a_cuda_graph(example, request):
    require_own_run(request.session)
    import torch

    assert torch.cuda.is_available(), "this needs a GPU, and a torch with CUDA"
    saxpy = example().torch_ops().demo_saxpy

    @torch.compile(fullgraph=True, backend="aot_eager")
    def step(x):
        y = x + 1
        saxpy(2.0, x, y)
        return y * 10

    x, graph = torch.ones(1000, device="cuda"), torch.cuda.CUDAGraph()
    step(x)  # compiles, and has the driver load the kernel
    with torch.cuda.graph(graph):
        result = step(x)
    for value in (2.0, 3.0):
        x.fill_(value)
        graph.replay()
        assert result.eq(10 * (3 * value + 1)).all()

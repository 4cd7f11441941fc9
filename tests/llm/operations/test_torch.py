"""The built-in operations as torch operators, with the virtual GPU behind torch's CPU tensors."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from kbuild.calls.operators import register
from kbuild.errors import BoundaryMismatch
from kbuild.llm.operators import built_in_operators
from tests.devices.arrays import DeviceArray
from tests.llm.operations.calls import CASES, valid_call

pytestmark = [pytest.mark.units, pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")]

WRITTEN = ("out", "workspace", "scratch")


def converted(value, kind, convert):
    if dataclasses.is_dataclass(value):
        return value.to(convert)
    return convert(value) if isinstance(value, kind) else value


def to_torch(array):
    data = torch.from_numpy(array.numpy().view("u1"))
    return data.view(getattr(torch, array.dtype.name))


def on_the_host(arguments):
    return {name: converted(value, DeviceArray, to_torch) for name, value in arguments.items()}


@pytest.fixture(scope="module")
def ops(kernels, virtual_device):
    """Each method runs on copies on the device, and then changes all that it may write."""

    def to_device(tensor):
        dtype = str(tensor.dtype).removeprefix("torch.")
        return virtual_device.array(tensor.contiguous().view(torch.uint8).numpy().view(dtype))

    def bridged(method):
        def call(**named):
            method(**{k: converted(v, torch.Tensor, to_device) for k, v in named.items()})
            for name in named.keys() & WRITTEN:
                named[name].fill_(1)

        return call

    methods = {name: bridged(getattr(kernels, name)) for name, _ in CASES.values()}
    loaded = [f"ferrum.cuda.{unit}" for unit in kernels.units]
    operators = built_in_operators(SimpleNamespace(**methods), loaded)
    return register("bridged", operators, owner=kernels)


def flat(operator, arguments):
    names, named = [each.name for each in operator._schema.arguments], {}
    for name, value in arguments.items():
        if dataclasses.is_dataclass(value):
            first = names.index(dataclasses.fields(value)[0].name)
            named |= zip(names[first:], value.flattened(), strict=False)
        else:
            named[name] = value
    return named


def launches(device):
    """Without the addresses, which differ between copies."""
    made, device.launches = device.launches, []
    return [(each.name, each.grid, [a for a in each.arguments if abs(a) < 2**32]) for each in made]


@pytest.mark.parametrize("case", CASES)
def test_an_operator_launches_what_its_method_does_and_declares_its_writes(
    kernels, recorder, ops, case
):
    method, arguments = valid_call(case, kernels, recorder)
    method(**arguments)
    expected = launches(recorder)
    operator = getattr(ops, CASES[case][0]).default
    named = flat(operator, on_the_host(arguments))
    assert operator(**named) is None
    assert launches(recorder) == expected
    written = {each.name for each in operator._schema.arguments if each.is_write}
    assert written == arguments.keys() & WRITTEN
    torch.library.opcheck(operator, (), named, test_utils=["test_schema", "test_faketensor"])


def test_a_product_compiles_into_a_whole_graph(kernels, recorder, ops):
    given = SimpleNamespace(**on_the_host(valid_call("linear", kernels, recorder)[1]))

    @torch.compile(fullgraph=True, backend="aot_eager")
    def layer(a):
        out = a.new_zeros(a.shape[0], given.weight.n)
        ops.linear(a, *given.weight.flattened(), out, given.workspace, given.scratch)
        return out + 1

    assert np.all(layer(given.a).numpy() == 2)
    assert recorder.launch_count == 1


def test_the_bundles_own_namespace_has_the_real_methods(kernels):
    ops = kernels.torch_ops()
    assert ops is torch.ops.ferrum
    with pytest.raises(BoundaryMismatch, match="qweight: expected a tensor on a CUDA device"):
        ops.repack_gptq(torch.zeros(2, 64, dtype=torch.int32), torch.zeros(1, 128))


def test_only_the_loaded_units_have_operators(kernels):
    operators = built_in_operators(kernels, ["ferrum.cuda.marlin"])
    assert [each.name for each in operators] == ["classic_linear", "grouped_linear"]

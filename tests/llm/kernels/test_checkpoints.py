"""From a checkpoint's folder, through the repacks on the device, to a product."""

import numpy as np
import pytest

import kbuild
from kbuild import packing
from kbuild.llm.packing import integer_formats
from tests.llm.kernels import reference
from tests.support.quantised import Quantised

pytestmark = pytest.mark.units


def last_rank(folder, **options):
    return next(kbuild.load_layers(folder, tp=2, rank=1, progress=False, **options)).weights


@pytest.mark.parametrize(
    ("format", "name"),
    [("gptq act-order", "down"), ("awq", "gate_up"), ("fp8 blocks", "gate_up")],
)
def test_a_linear_layer(kernels, device, tmp_path, format, name):
    model, name = Quantised(format, "phi3"), f"mlp.{name}_proj"
    weights = last_rank(model.write(tmp_path), put=device.array, kernels=kernels)
    for each, on_host in last_rank(tmp_path).items():
        assert np.array_equal(weights[each].values.numpy(), on_host.values)

    weight, (dense, bias) = weights[name], model.share(0, name, 1, 2)
    a = np.random.default_rng(0).normal(size=(3, weight.k)).astype(np.float16)
    buffers = kernels.linear_sizes(weight, len(a)).allocate(device.array)
    out = kernels.linear(device.array(a), weight, device.empty((3, weight.n), a.dtype), *buffers)
    reference.assert_close(out.numpy(), a @ dense + bias)


@pytest.mark.parametrize(
    ("format", "family", "dtype"),
    [
        ("gptq", "mixtral", "f16"),
        ("mxfp4", "gpt_oss", "bf16"),
        ("fp8 blocks", "mixtral", "bf16"),
        ("nvfp4", "mixtral", "bf16"),
    ],
)
def test_experts(kernels, device, tmp_path, format, family, dtype):
    model = Quantised(format, family)
    weights = last_rank(model.write(tmp_path), put=device.array, kernels=kernels, dtype=dtype)
    (name,) = (each for each in weights if each.endswith("gate_up_proj"))
    weight, (dense, bias) = weights[name], model.share(0, name, 1, 2)
    a = np.random.default_rng(0).normal(size=(3, weight.k)).astype(weight.dtype)
    routing = packing.route(np.arange(3)[:, None], 3).to(device.array)
    buffers = kernels.experts_sizes(weight, routing).allocate(device.array)
    out = device.empty((3, weight.n), a.dtype)
    kernels.experts(device.array(a), weight, routing, out, *buffers)
    reference.assert_close(out.numpy(), np.einsum("ek,ekn->en", a.astype(float), dense) + bias)


def test_the_host_tiles_nothing_where_the_device_can(kernels, device, tmp_path, monkeypatch):
    monkeypatch.delattr("kbuild.llm.loading.repack.tiled")
    folder = Quantised("compressed", "mixtral").write(tmp_path)
    assert len(last_rank(folder, put=device.array, kernels=kernels)) == 6


@pytest.mark.parametrize(("family", "width"), [("phi3", 256), ("mixtral", 256), ("llama", 192)])
def test_awq_reaches_the_device_as_it_is_stored_unless_it_is_padded(
    kernels, device, tmp_path, monkeypatch, family, width
):
    folder = Quantised("awq", family, width=width).write(tmp_path)
    on_host, rearranged = last_rank(folder), []
    original = integer_formats.words_from_awq
    monkeypatch.setattr(
        integer_formats, "words_from_awq", lambda words: rearranged.append(words) or original(words)
    )
    for name, weight in last_rank(folder, put=device.array, kernels=kernels).items():
        assert np.array_equal(weight.values.numpy(), on_host[name].values)
        assert np.array_equal(weight.zeros.numpy(), on_host[name].zeros)
    assert len(rearranged) == (3 if width == 192 else 0)

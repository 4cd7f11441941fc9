"""The examples of docs/python.md run as written, and compute what the page says."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import kbuild
from kbuild import packing
from tests.support.manual import blocks
from tests.support.quantised import Quantised
from tests.support.words import INTERLEAVED, words_of

LINEAR, EXPERTS, ATTENTION, CHECKPOINT, BY_ADDRESS = blocks("docs/python.md", "python")
K, N = 256, 64

pytestmark = pytest.mark.units


@pytest.fixture
def run(kernels, cuda, monkeypatch):
    cupy = SimpleNamespace(asarray=cuda.array, empty=cuda.empty, zeros=cuda.zeros)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(kbuild, "load", lambda: kernels, raising=False)

    def execute(example, **names):
        if "kbuild.load()" not in example:
            names |= {"cupy": cupy, "packing": packing, "kernels": kernels}
        exec(example, names)
        return SimpleNamespace(**names)

    return execute


@pytest.fixture
def random():
    return np.random.default_rng(0)


def assert_close(actual, expected):
    assert np.abs(actual.numpy() - expected).max() < 2e-3 * np.abs(expected).max()


def test_from_a_gptq_layer_to_a_product(run, cuda, random):
    codes, scales = random.integers(0, 16, (K, N)), random.random((2, N)).astype(np.float16)
    g_idx = random.permutation(np.arange(K, dtype=np.int32) // 128)
    a = random.normal(size=(3, K)).astype(np.float16)
    layer = {"qweight": words_of(codes.T).T, "qzeros": words_of(np.full((2, N), 7))}
    out = run(LINEAR, **layer, scales=scales, g_idx=g_idx, a=cuda.array(a)).out
    assert_close(out, a @ ((codes - 8) * scales[g_idx]))


def test_a_mixture_of_awq_experts(run, cuda, random):
    codes, zeros = random.integers(0, 16, (2, K, N)), random.integers(0, 16, (2, 2, N))
    scales = random.random((2, 2, N)).astype(np.float16)
    stored = words_of(codes, 4, INTERLEAVED), scales, words_of(zeros, 4, INTERLEAVED)
    a = random.normal(size=(2, K)).astype(np.float16)
    ids, factors = np.array([[1, 0], [-1, 1]]), random.random((2, 2), np.float32)
    experts = list(zip(*stored, strict=True))
    out = run(EXPERTS, experts=experts, topk_ids=ids, topk_weights=factors, a=cuda.array(a)).out

    matrices = (codes - zeros.repeat(128, axis=1)) * scales.repeat(128, axis=1)
    expected = np.einsum("tk,tskn,ts->tsn", a, matrices[ids], factors * (ids >= 0))
    assert_close(out, expected.reshape(-1, N))


def test_paged_attention(run, cuda, random):
    query, keys, values = (random.normal(size=(n, 128)).astype(np.float16) for n in (1, 16, 16))
    tensors = {
        "query": query[None],
        "keys": keys.reshape(16, 16, 8).swapaxes(0, 1)[None, None],
        "values": values.T[None, None],
        "block_tables": np.zeros((1, 38), np.int32),
        "seq_lens": np.array([11], np.int32),
    }
    out = run(ATTENTION, **{name: cuda.array(tensor) for name, tensor in tensors.items()}).out
    shares = np.exp(query.astype(float) @ keys[:11].T * 128**-0.5)
    assert_close(out, shares / shares.sum() @ values[:11])


def test_loading_a_checkpoint(run, tmp_path):
    layers = run(CHECKPOINT, kbuild=kbuild, folder=Quantised("awq").write(tmp_path)).layers
    down = layers[0].weights["mlp.down_proj"]
    assert (down.k, down.n) == (128, 256)


def test_a_call_by_address(run, kernels, capfd):
    reason = run(BY_ADDRESS).reason
    assert "null" in reason.lower()
    assert capfd.readouterr().err == reason + "\n"
    assert kernels.take_error("vllm_marlin") is None

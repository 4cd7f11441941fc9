"""From a checkpoint's folder to the logits of decoding steps, against transformers."""

import ml_dtypes
import numpy as np
import pytest

from tests.llm.kernels.engine import Engine
from tests.llm.kernels.tiny_models import TinyModel
from tests.support.transformers_models import errors

pytestmark = [pytest.mark.units, pytest.mark.slow]

TOKENS = np.random.default_rng(0).integers(3, 96, (2, 6))  # of two sequences
GEMMA, GPT_OSS = ("gemma2", "gptq", "bfloat16"), ("gpt_oss", "mxfp4", "bfloat16")
QWENS = ("qwen3_moe", "gptq", "float16"), ("qwen3_moe", "fp8 blocks", "bfloat16")


@pytest.fixture
def model(request, tmp_path):
    return TinyModel(tmp_path, *request.param)


@pytest.fixture
def engine(kernels, device, model):
    described = model.folder, model.config, model.dtype, model.cos_sin
    return Engine(kernels, device, *described, rows=len(TOKENS))


def decode(engine, step):
    logits = []
    for position, tokens in enumerate(TOKENS.T):
        engine.feed(tokens, position)
        step()
        logits.append(engine.logits())
    return np.stack(logits, axis=1)


def agrees(logits, model):
    """As transformers does in the same type, and within a few roundings whatever that does."""
    ours, theirs = errors(logits, model.exact, TOKENS, model.dtype)
    return ours <= min(2 * theirs, 4 * float(ml_dtypes.finfo(model.dtype).eps))


@pytest.mark.parametrize("model", [GEMMA, GPT_OSS, *QWENS], indirect=True, ids="-".join)
def test_decoding_agrees_with_transformers(engine, model):
    assert agrees(decode(engine, engine.launch), model)


@pytest.mark.parametrize(
    ("model", "feature"),
    [(GEMMA, "window"), (GEMMA, "softcap"), (GPT_OSS, "sinks")],
    indirect=["model"],
)
def test_without_one_feature_of_attention_it_does_not(engine, model, feature):
    features = engine.features
    engine.features = lambda layer: features(layer) | {feature: None}
    assert not agrees(decode(engine, engine.launch), model)


@pytest.mark.parametrize("model", [GEMMA], indirect=True, ids="-".join)
def test_one_graph_of_the_dense_layers_serves_every_step(engine, model, device):
    """A capture fails on any allocation, copy to the host or wait."""
    engine.feed(TOKENS[:, -1], 0)
    engine.launch()  # which allocates, and lets a real driver load the kernels
    assert agrees(decode(engine, device.capture(engine.launch)), model)

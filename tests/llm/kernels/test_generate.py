"""examples/generate, on a tiny Llama with random weights whose products need padding."""

import importlib
import json
import shutil
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import kbuild
from tests.support.programs import run
from tests.support.projects import ROOT
from tests.support.transformers_models import dequantised, errors, exact_model

pytestmark = [pytest.mark.units, pytest.mark.slow]

EXAMPLE = ROOT / "examples/generate"
WORDS = ["end", "user", "answer", *"abcdefghijklmnopqrstuvwxyz"]
SIZES = {"hidden_size": 192, "intermediate_size": 320, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 3, "num_key_value_heads": 1, "vocab_size": len(WORDS)}
PROMPT, NEW_TOKENS = "t h e q u i c k b r o w n", 4  # the answer ends in the cache's second block


@pytest.fixture(scope="module")
def example():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLE)
        patch.setattr(sys, "dont_write_bytecode", True)
        return importlib.import_module("generate")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import LlamaConfig, PreTrainedTokenizerFast

    folder, rng = tmp_path_factory.mktemp("llama"), np.random.default_rng(0)
    config = LlamaConfig(**SIZES)
    config.save_pretrained(folder)
    tensors = {
        name: (rng.normal(size=each.shape) / 10 + ("norm" in name)).astype(np.float16)
        for name, each in exact_model(config).named_parameters()
    }
    save_file(tensors, folder / "model.safetensors")
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    template = "user {{ messages[0].content }} answer"
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end")
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def int4(example, source, tmp_path_factory):
    return example.quantise(source, tmp_path_factory.mktemp("quantised") / "int4")


@pytest.fixture(scope="module")
def exact(example, source, int4):
    return exact_model(example.AutoConfig.from_pretrained(source), dequantised(int4))


@pytest.fixture(scope="module")
def answer(exact):
    import torch

    tokens = [WORDS.index(word) for word in f"user {PROMPT} answer".split()]
    for _ in range(NEW_TOKENS):
        tokens.append(int(exact(torch.tensor([tokens])).logits[0, -1].argmax()))
    return [WORDS[token] for token in tokens[-NEW_TOKENS:]]


def test_a_weight_moves_by_at_most_about_half_a_step(source, int4):
    original, rounded = load_file(source / "model.safetensors"), dequantised(int4)
    name = "model.layers.1.mlp.down_proj.weight"
    steps = np.ptp(original[name].reshape(-1, 64), axis=1, keepdims=True) / 15
    moved = abs(rounded[name] - original[name]).reshape(-1, 64) / steps
    assert 0.4 < moved.max() < 0.6


def test_a_prompt_and_decoding_steps_give_transformers_logits(
    example, device, int4, exact, ferrum_bundle, ferrum_public_key
):
    tokens = np.random.default_rng(0).integers(len(WORDS), size=18).tolist()
    model = example.Llama(int4, kbuild.verify(ferrum_bundle, trust=ferrum_public_key), len(tokens))
    logits = np.vstack([model.read(tokens[:15]), *(model.read([each]) for each in tokens[15:])])
    ours, theirs = errors(logits[None], exact, [tokens], "bfloat16")
    assert ours <= 2 * theirs
    with pytest.raises(ValueError, match="the cache holds 18 tokens"):
        model.read([0])


@pytest.mark.nvcc
@pytest.mark.download
def test_it_builds_its_bundle_and_answers_on_the_virtual_gpu(source, answer):
    options = "--model", source, "--tokens", str(NEW_TOKENS)
    command = sys.executable, "-B", EXAMPLE / "generate.py", PROMPT, *options
    assert run(sys.executable, "-m", "kbuild", "run", "--", *command).stdout.split() == answer


def test_it_takes_a_ready_bundle(
    example, device, source, answer, ferrum_bundle, ferrum_public_key, monkeypatch, capsys
):
    options = "--model", source, "--tokens", NEW_TOKENS
    bundle = "--bundle", ferrum_bundle, "--trust", ferrum_public_key
    monkeypatch.setattr(sys, "argv", ["generate.py", PROMPT, *map(str, options + bundle)])
    example.main()
    assert capsys.readouterr().out.split() == answer


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "gemma2"}, "only an unquantised Llama"),
        ({"quantization_config": {"quant_method": "gptq"}}, "only an unquantised Llama"),
        ({"rope_parameters": {"rope_type": "linear", "factor": 2.0}}, "without scaling"),
        ({"intermediate_size": 96}, "multiples of 64"),
    ],
)
def test_a_model_that_it_would_compute_wrongly_is_refused(example, source, tmp_path, change, cause):
    config = shutil.copytree(source, tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(SystemExit, match=cause):
        example.fetch(str(config.parent))

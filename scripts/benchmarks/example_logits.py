"""The logits of examples/generate for SmolLM2, against transformers' in float64 and in bfloat16."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from transformers import AutoConfig, AutoTokenizer

from benchmarks.harness import KBUILD, ROOT, Context, Figure
from tests.support.transformers_models import dequantised, errors, exact_model

EXAMPLE = ROOT / "examples/generate"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT, TOKENS = "The river had flooded the lower fields again that spring.", 8

_DECODE = """
import sys, pathlib, numpy, kbuild, llama, quantise
source, scratch, key, *tokens = sys.argv[1:]
folder = quantise.quantise(pathlib.Path(source), pathlib.Path(scratch, "int4"))
built = kbuild.build("ferrum", models=folder, units="vllm_decoder", out=f"{scratch}/b", key=key)
model = llama.Llama(folder, built.verified, max_len=len(tokens))
numpy.save(f"{scratch}/logits.npy", numpy.vstack([model.read([int(each)]) for each in tokens]))
"""


def measure(context: Context) -> Iterator[Figure]:
    files, cache = ["*.json", "model.safetensors"], context.downloads / "hub"
    source = Path(snapshot_download(MODEL, allow_patterns=files, cache_dir=cache))
    tokens = AutoTokenizer.from_pretrained(source).encode(TEXT)[:TOKENS]
    arguments = map(str, (source, context.scratch, context.private_key, *tokens))
    command = [*KBUILD, "run", "--", sys.executable, "-Bc", _DECODE, *arguments]
    subprocess.run(command, cwd=EXAMPLE, check=True)

    model = exact_model(AutoConfig.from_pretrained(source), dequantised(context.scratch / "int4"))
    logits = np.load(context.scratch / "logits.npy")[None]
    ours, theirs = errors(logits, model, [tokens], "bfloat16")
    method = f"relative L2 errors of {ours:.4f} and {theirs:.4f}, over {len(tokens)} decoding steps"
    yield Figure("the logits' error, against transformers'", ours / theirs, method, at_most=2)

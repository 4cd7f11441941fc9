"""Quantises a small Llama model to int4, builds the kernels for it, and answers a prompt."""

import argparse
import sys
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download
from llama import Llama
from quantise import GROUP, quantise
from transformers import AutoConfig, AutoTokenizer, TextStreamer

import kbuild

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--model", default=MODEL, help="a folder, or a name on the hub")
    parser.add_argument("--tokens", type=int, default=24, help="the most to generate")
    parser.add_argument("--bundle", help="a ready bundle, in place of a build")
    parser.add_argument("--trust", help="the public key of that bundle's signer")
    options = parser.parse_args()
    try:
        kbuild.CudaDevice().synchronize()
    except kbuild.KernelError as error:
        sys.exit(f"{error}\nWithout a GPU, put `kbuild run --` before this command.")

    source = fetch(options.model)
    tokenizer = AutoTokenizer.from_pretrained(source)
    chat = [{"role": "user", "content": options.prompt}]
    tokens = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = quantise(source, Path(scratch, "int4"))
        if options.bundle:
            bundle = kbuild.verify(options.bundle, trust=options.trust, models=folder)
            if "vllm_decoder" not in bundle:
                sys.exit(f"{options.bundle} lacks a unit; build it with --unit vllm_decoder")
        else:
            print("building the kernels, which takes minutes the first time", file=sys.stderr)
            out = Path(scratch, "bundle")
            bundle = kbuild.build("ferrum", models=folder, units="vllm_decoder", out=out).verified
        model = Llama(folder, bundle, max_len=len(tokens) + max(options.tokens, 0))

    printer = TextStreamer(tokenizer, skip_special_tokens=True)
    for _ in range(options.tokens):
        likeliest = model.read(tokens)[-1:].argmax(axis=1)
        printer.put(likeliest)
        tokens = likeliest.tolist()
        if tokens == [tokenizer.eos_token_id]:
            break
    printer.end()


def fetch(model: str) -> Path:
    """The model's folder, if it is one that `quantise` and `Llama` compute rightly."""
    if not Path(model).is_dir():
        model = snapshot_download(model, allow_patterns=["*.json", "*.jinja", "*.safetensors"])
    config = AutoConfig.from_pretrained(model)
    if config.model_type != "llama" or hasattr(config, "quantization_config"):
        sys.exit(f"{model}: this example takes only an unquantised Llama")
    if config.hidden_act != "silu" or config.rope_parameters["rope_type"] != "default":
        sys.exit(f"{model}: this example has only SiLU, and rotary embedding without scaling")
    if config.hidden_size % GROUP or config.intermediate_size % GROUP:
        sys.exit(f"{model}: this example needs sizes that are multiples of {GROUP}")
    return Path(model)


if __name__ == "__main__":
    try:
        main()
    except (kbuild.KbuildError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")

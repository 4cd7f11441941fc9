"""Admission's verdict on each decoder's default config, beside what its code in transformers does.

Attention alone is observed. A family that is refused though its attention is ordinary may have
other layers that no kernel computes, so those are printed for a reader, and have no target.
"""

import json
from collections import Counter
from pathlib import Path

import transformers

import kbuild
from benchmarks.harness import Context, Figure
from tests.support.modelling import CONTEXT, DECODERS, observe, reported

LAYERS = 6  # the longest period of windows
_FEATURES = {"window", "softcap", "sinks"}


def measure(context: Context) -> list[Figure]:
    transformers.logging.set_verbosity_error()
    counts = Counter(_verdict(family, context.scratch / "config.json") for family in DECODERS)
    wrong = counts.pop("wrong", 0)
    method = f"of {len(DECODERS)} in transformers {transformers.__version__}: {dict(counts)}"
    return [Figure("families whose report differs from their code", wrong, method, at_most=0)]


def _verdict(family: str, file: Path) -> str:
    try:
        is_flat = "num_hidden_layers" in vars(transformers.AutoConfig.for_model(family))
        settings, layers = observe(family, **({"num_hidden_layers": LAYERS} if is_flat else {}))
    except Exception:  # its defaults make no model, or its code needs real values
        return "not observed"
    if not layers:
        return "not observed"
    file.write_text(json.dumps(settings))
    try:
        report = kbuild.admit(file, max_len=CONTEXT)
    except kbuild.MissingCapability as refusal:
        is_ordinary = all(layer.features.keys() <= _FEATURES for layer in layers)
        if is_ordinary and "unknown" in refusal.requirement:
            print(f"{family}: {refusal}")
            return "refused as unknown, with ordinary attention"
        return "refused"
    if reported(report) == layers:
        return "agree"
    print(f"{family}: kbuild says {reported(report)}; its code does {layers}")
    return "wrong"

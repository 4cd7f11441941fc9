"""A report says of each layer's attention what the family's own code does."""

import importlib

import pytest

from tests.support.checkpoints import newcomer

pytestmark = pytest.mark.slow

WINDOW = {"use_sliding_window": True, "sliding_window": 64, "max_window_layers": 2}
CHANGES = {
    **{name: {} for name in ("gemma2", "gemma3_text", "gpt_oss", "mistral", "cohere2_moe")},
    **{name: {} for name in ("ergo", "exaone_moe", "granite_swa", "falcon", "codegen", "opt")},
    **dict.fromkeys(("qwen2", "qwen2_moe", "smollm3"), WINDOW),
    "granite": {"attention_multiplier": 0.01},
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "granitemoehybrid": {"layer_types": ["full_attention"] * 6},
}


@pytest.mark.parametrize("family", CHANGES)
def test_heads_features_and_scale(admit, family):
    from tests.support.modelling import CONTEXT, observe, reported

    settings, layers = observe(family, num_hidden_layers=6, **CHANGES[family])
    assert reported(admit(settings, max_len=CONTEXT)) == layers


@pytest.mark.parametrize("heads", [1, 12, 32, 112])
@pytest.mark.parametrize("family", ["bloom", "mpt", "falcon"])
def test_alibi_slopes(admit, family, heads):
    import torch

    code = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    if family == "mpt":
        bias = code.build_mpt_alibi_tensor(heads, 2)
    else:
        bias = code.build_alibi_tensor(torch.ones(1, 2), heads, torch.float32)
    # Falcon rounds its slopes to bfloat16, and scales them with the logits.
    factor, error = (64**-0.5, 2**-8) if family == "falcon" else (1, 1e-5)
    sizes = {"hidden_size": 64 * heads, "num_attention_heads": heads, "num_key_value_heads": heads}
    slopes = admit(newcomer(model_type=family, alibi=True, **sizes)).operations[0].alibi_slopes
    assert slopes == pytest.approx((factor * bias.diff()).flatten().tolist(), rel=error)

"""What transformers' own code asks of attention, seen in a forward pass with no weights."""

from dataclasses import dataclass

import torch
import transformers
from transformers.masking_utils import AttentionMaskInterface
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as DECODERS

TOKENS = 3
CONTEXT = 2**18 + 5  # longer than any window, and no whole number of chunks


@dataclass(frozen=True)
class Attended:
    """One layer's attention, in the words of a report."""

    shape: dict
    features: dict
    scale: str  # rounded, so that it can be compared


def observe(model_type, **changes):
    """The family's default config with these changes, and each layer's attention under it."""
    config = transformers.AutoConfig.for_model(model_type, **changes)
    config.architectures, config.dtype = [DECODERS[model_type]], torch.bfloat16
    settings, layers = config.to_diff_dict(), []

    def attend(module, query, key, value, attention_mask, scaling=None, **options):
        _, heads, _, size = query.shape
        features = getattr(attention_mask, "features", {"a mask of its own": True}) | {
            "softcap": options.get("softcap"),
            "sinks": options.get("s_aux") is not None,
            "a bias": options.get("position_bias") is not None,
            "other values": value.shape[3] != size,
        }
        shape = {"query_heads": heads, "kv_heads": key.shape[1], "head_dim": size}
        # OPT scales its queries itself, by the same factor that the others pass.
        scale = getattr(module, "scaling", None) or scaling or size**-0.5
        layers.append(Attended(shape, {k: v for k, v in features.items() if v}, f"{scale:.6g}"))
        return query.new_empty(1, TOKENS, heads, value.shape[3]), None

    transformers.AttentionInterface.register("observed", attend)
    AttentionMaskInterface.register("observed", _described_mask)
    config._attn_implementation, config._experts_implementation = "observed", "batched_mm"
    with torch.device("meta"), torch.no_grad():
        model = getattr(transformers, DECODERS[model_type])(config).eval()
        model(input_ids=torch.zeros(1, TOKENS, dtype=torch.long), use_cache=True)
    return settings, layers


def reported(report):
    """The same, as admission has it."""
    by_layer = {
        layer: Attended(each.shape, each.features, f"{each.scale or 0:.6g}")
        for each in report.operations
        if each.kind == "attention"
        for layer in each.layers
    }
    return [by_layer[layer] for layer in sorted(by_layer)]


def _described_mask(mask_function, **_):
    with torch.device("cpu"):
        zero, keys = torch.tensor(0), torch.arange(CONTEXT + 1)
        last, before = (
            mask_function(zero, zero, zero + CONTEXT - back, keys).expand(CONTEXT + 1)
            for back in (1, 2)
        )
        features = {"bidirectional": bool(last[-1])}
        if (seen := int(last.sum())) < CONTEXT:
            features["window" if seen == before.sum() else "chunks"] = seen
    mask = torch.zeros(1, 1, TOKENS, TOKENS)
    mask.features = features
    return mask

"""The tensors in a decoder layer that belong to none of the products that admission knows."""

import re
from collections.abc import Iterator

from kbuild.llm.checkpoints.companions import IDLE
from kbuild.llm.checkpoints.modules import ModuleFinder
from kbuild.llm.checkpoints.safetensors import FLOATS, TensorHeader
from kbuild.llm.formats.doubts import Doubt
from kbuild.llm.formats.settings import words

SINKS = words("self_attn.sinks self_attn.attention_sink_bias")

# Norms, rotary tables, the causal masks that old checkpoints saved, and scales for the KV cache.
_ENGINES = re.compile(
    r"(norms?|(^|[._])ln)[^.]*(\.[0-9]+)?\.(weight|bias)$|(^|\.)[^.]*norm[^.]*$|rotary"
    r"|(attn|attention)\.(masked_)?bias$|_quantizer\.|prob_scale"
)
_FEED_FORWARD = re.compile(r"(mlp|shared_mlp|feed_forward|block_sparse_moe|moe|ffn)\.")


def stray_doubts(finder: ModuleFinder, layers: int) -> Iterator[Doubt]:
    """Call it once every known product has been looked up."""
    for layer, module, tensors in finder.others(layers):
        for leaf, tensor in tensors.items():
            name = f"{module}.{leaf}".lstrip(".")
            if not _is_harmless(name, leaf, tensor):
                # A parameter goes by its own name, and a product by its module's.
                parts = name.split(".")
                is_product = "weight" in leaf or leaf in ("bias", "scales", "qzeros", "g_idx")
                path = parts[:-1] if is_product and module else parts
                yield Doubt(tuple(path), f"a tensor `{name}`", f"layer {layer}")


def _is_harmless(name: str, leaf: str, tensor: TensorHeader) -> bool:
    if leaf in IDLE or _ENGINES.search(name) or name in SINKS:
        return True
    # Plain floats there are a product, a router or an activation that the engine computes.
    return tensor.dtype in FLOATS and bool(_FEED_FORWARD.match(name))

"""The signs in a decoder layer's tensors of a layout that admission does not know."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from kbuild.errors import InvalidArtifact, MissingCapability
from kbuild.llm.checkpoints.companions import IDLE
from kbuild.llm.checkpoints.config import Config
from kbuild.llm.checkpoints.modules import ModuleFinder
from kbuild.llm.checkpoints.safetensors import FLOATS, TensorHeader, Tensors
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
            if not _is_harmless(name, leaf, tensor, others_missing=bool(finder.missing)):
                # A parameter goes by its own name, and a product by its module's.
                parts = name.split(".")
                is_product = "weight" in leaf or leaf in ("bias", "scales", "qzeros", "g_idx")
                path = parts[:-1] if is_product and module else parts
                yield Doubt(tuple(path), f"a tensor `{name}`", f"layer {layer}")


@contextmanager
def unless_by_design(config: Config, headers: Mapping[str, Tensors]) -> Iterator[None]:
    """Where the model's code is unknown, what all its layers share is no sign of damage."""
    try:
        yield
    except InvalidArtifact as fault:
        if not (config.is_stranger and headers and _is_like_its_peers(fault.subject, headers)):
            raise
        raise MissingCapability(
            "the model",
            f"model_type {config.model_type}",
            fault.subject,
            "its layout is unknown, since no layer has this product as its keys suggest",
            f"if the family is laid out like Llama, the checkpoint is at fault ({fault.reason})",
        ) from None


def _is_like_its_peers(module: str, headers: Mapping[str, Tensors]) -> bool:
    """Those of the same name in other layers and experts. One that stands alone has no witness."""
    peer = re.compile(re.sub(r"\.[0-9]+", ".[0-9]+", re.escape(module)))
    peers: dict[str, dict[str, TensorHeader]] = {}
    for name, tensors in headers.items():
        for leaf, tensor in tensors.items():
            if found := peer.match(whole := f"{name}.{leaf}"):
                peers.setdefault(found[0], {})[whole[found.end() :]] = tensor
    return len(peers) != 1 and all(each == peers.get(module) for each in peers.values())


def _is_harmless(name: str, leaf: str, tensor: TensorHeader, *, others_missing: bool) -> bool:
    if leaf in IDLE or _ENGINES.search(name) or name in SINKS:
        return True
    if others_missing and len(tensor.shape) > 1:
        return False  # it may be one of them, under another name
    # Plain floats there are a product, a router or an activation that the engine computes.
    return tensor.dtype in FLOATS and bool(_FEED_FORWARD.match(name))

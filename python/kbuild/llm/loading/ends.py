"""The embedding, the final norm and `lm_head`, which the engine needs and no kernel reads."""

from collections.abc import Collection, Mapping

from kbuild.errors import InvalidArtifact
from kbuild.llm.checkpoints.config import Config, has_own_head
from kbuild.llm.checkpoints.folder import Checkpoint
from kbuild.llm.checkpoints.safetensors import FLOATS, Tensors
from kbuild.llm.checkpoints.stored import holds_weight


def require_ends(checkpoint: Checkpoint, config: Config, first_layer: str) -> None:
    """`first_layer` is how the names of its tensors start."""
    headers, stack = checkpoint.modules, first_layer.removesuffix(".0.")
    prefix = stack.removesuffix(stack.rpartition(".")[2])
    embedding, norm = f"{prefix}embed_tokens", f"{prefix}norm"
    head = next((name for name in headers if name.endswith("lm_head")), "lm_head")
    outside = {name for name in headers if not name.startswith(f"{stack}.")}
    # With nothing outside, the layers were saved alone, which is no accident.
    if not outside or _may_stand_in(outside - {embedding, norm, head}, prefix, config):
        return

    is_untied = has_own_head(checkpoint.config, config, checkpoint.source)
    needed = {
        embedding: is_untied or head not in headers,  # a tied pair is saved under either name
        norm: f"{first_layer}input_layernorm" in headers,  # some families' have no weights
        head: is_untied,
    }
    for module, is_needed in needed.items():
        if is_needed and not holds_weight(headers.get(module, {})):
            raise InvalidArtifact(f"{module}.weight", "it is missing")
        _require_shape(headers, module, config, is_table=module != norm)


def _may_stand_in(modules: Collection[str], prefix: str, config: Config) -> bool:
    """Whether one of the three may be there under another name. Known families nest none."""
    return any(config.is_stranger or "." not in name.removeprefix(prefix) for name in modules)


def _require_shape(
    headers: Mapping[str, Tensors], module: str, config: Config, *, is_table: bool
) -> None:
    weight = headers.get(module, {}).get("weight")
    if weight is None or weight.dtype not in FLOATS:
        return
    wanted = [config.vocab_size, config.hidden_size] if is_table else [config.hidden_size]
    stored = list(weight.shape)
    # A vocabulary may be padded, and unknown code may give a table a smaller one.
    rows_serve = is_table and (config.is_stranger or stored[:1] >= wanted[:1])
    if stored != wanted and not (rows_serve and stored[1:] == wanted[1:]):
        reason = f"it is stored as {stored}, but the config gives {wanted}"
        raise InvalidArtifact(f"{module}.weight", reason)

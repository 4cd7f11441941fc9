"""What a config asks of each layer's attention beyond a softmax over the whole context."""

from collections.abc import Iterator

from kbuild.llm.checkpoints.config import Config
from kbuild.llm.checkpoints.model import Feature


def attention_features(
    config: Config, layer: int, context: float, *, stores_sinks: bool
) -> Iterator[Feature]:
    """Soft-capping of the final logits is the engine's business, not attention's."""
    window, cap = config.sliding_window, config.attn_logit_softcapping
    if window and window < context and _slides(config, layer):
        yield Feature(f"a sliding window of {window} tokens", "window", window, idle_up_to=window)
    if config.attention_sinks or stores_sinks:
        yield Feature("attention sinks", "sinks")
    if cap:
        yield Feature(f"soft-capping of attention logits at {cap}", "softcap", cap)
    if config.alibi or config.position_embedding_type == "alibi":
        yield Feature("ALiBi", "alibi")
    if config.use_bidirectional_attention or not config.is_causal:
        yield Feature("bidirectional attention")
    chunk = config.attention_chunk_size
    of_unknown_size = not chunk and _type(config, layer) == "chunked_attention"
    if config.dual_chunk_attention_config or of_unknown_size:
        yield Feature("chunked attention")
    elif chunk and chunk < context:
        yield Feature("chunked attention", idle_up_to=chunk)
    if config.v_head_dim and config.v_head_dim != config.head_size:
        yield Feature(f"values of another size than the keys (v_head_dim={config.v_head_dim})")


def logit_scale(config: Config, layer: int) -> float | None:
    """What multiplies the product of a query and a key. YaRN's factor is in the rotary table."""
    if config.unread_scale:
        return None
    if config.attention_multiplier:
        scale = config.attention_multiplier
    elif config.scale_attn_weights:
        power = -1 if config.scale_qk_dot_by_d else -0.5
        scale = (config.query_pre_attn_scalar or config.head_size) ** power
    else:
        scale = 1.0
    return scale / (layer + 1) if config.scale_attn_by_inverse_layer_idx else scale


def alibi_slopes(config: Config) -> tuple[float, ...]:
    """A geometric series for a power of two. Further heads get the slopes that lie between."""
    heads = config.num_attention_heads
    whole = 1 << heads.bit_length() - 1
    steps = [*range(1, whole + 1), *(extra + 0.5 for extra in range(heads - whole))]
    factor = config.head_size**-0.5 if config.family.scales_alibi else 1
    return tuple(factor * 2 ** (-8 * step / whole) for step in steps)


def _type(config: Config, layer: int) -> str | None:
    types = config.layer_types or ()
    return types[layer] if layer < len(types) else None


def _slides(config: Config, layer: int) -> bool:
    if stated := _type(config, layer):
        # Only Qwen's code is known to let the switch overrule the list.
        is_off = not config.use_sliding_window and "use_sliding_window" in config.family.others
        return stated == "sliding_attention" and not is_off
    if not config.use_sliding_window:
        return False
    match config.family.window_layers, config.sliding_window_pattern:
        case "from_limit", _:
            return layer >= config.max_window_layers
        case "even_below_limit", _:
            return layer % 2 == 0 and layer < config.max_window_layers
        case _, str(letters) if letters.isalpha():
            return letters[layer % len(letters)] == "L"
        case _, period:
            return not int(period) or (layer + 1) % int(period) != 0

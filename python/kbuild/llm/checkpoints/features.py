"""What a config asks of attention beyond a softmax over the whole context."""

from kbuild.llm.checkpoints.config import Config

_FULL, _SLIDING = "full_attention", "sliding_attention"


def attention_features(config: Config) -> tuple[str, ...]:
    """Each by name. Soft-capping of the final logits is the engine's business, not attention's."""
    features = {
        f"a sliding window of {config.sliding_window} tokens": _window_is_active(config),
        "attention sinks": config.family.sinks,
        f"soft-capping of attention logits at {config.attn_logit_softcapping}": (
            config.attn_logit_softcapping
        ),
        "latent attention": config.kv_lora_rank,
        "bidirectional attention": config.use_bidirectional_attention or not config.is_causal,
        "chunked attention": config.attention_chunk_size or config.dual_chunk_attention_config,
        "ALiBi": config.alibi,
    }
    other_layers = sorted(set(config.layer_types or ()) - {_FULL, _SLIDING})
    return (
        *(name for name, asked in features.items() if asked),
        *(f"layers of type {name}" for name in other_layers),
    )


def _window_is_active(config: Config) -> bool:
    if not (config.use_sliding_window and config.sliding_window):
        return False
    if config.sliding_window >= _longest_context(config):
        return False
    if config.layer_types is not None:
        return _SLIDING in config.layer_types
    return any(_slides(config, layer) for layer in range(config.num_hidden_layers))


def _longest_context(config: Config) -> float:
    stated = config.max_position_embeddings
    rope = config.rope_parameters or config.rope_scaling
    if rope is None or rope.factor is None:
        return stated
    return max(stated, (rope.original_max_position_embeddings or stated) * rope.factor)


def _slides(config: Config, layer: int) -> bool:
    match config.family.window_layers:
        case "all":
            return True
        case "even":
            return layer % 2 == 0
        case "from_limit":
            return layer >= config.max_window_layers
        case "even_below_limit":
            return layer % 2 == 0 and layer < config.max_window_layers
        case "all_but_pattern":
            return (layer + 1) % config.sliding_window_pattern != 0

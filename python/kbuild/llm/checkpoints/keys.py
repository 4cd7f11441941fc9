"""What the keys of a language model's config mean, whichever family writes them.

A key is read, under one of its spellings; or it asks for layers that no kernel computes; or it is
about something that is left to the engine. Any other is not understood.
"""

import re
from collections.abc import Collection, Iterator

from kbuild.llm.formats.settings import Json, words

# Other names for the fields of `Config`. Where a config has several, they must agree.
SPELLINGS = {
    "hidden_size": "n_embd n_embed d_model",
    "intermediate_size": "ffn_hidden_size n_inner ffn_dim dff",
    "expansion_ratio": "intermediate_multiple_size ff_factor",
    "intermediate_size_mlp": "first_dense_intermediate_size prefix_dense_intermediate_size",
    "num_hidden_layers": "num_layers n_layer n_layers",
    "num_attention_heads": "n_head n_heads num_heads attention_heads",
    "num_key_value_heads": (
        "num_kv_heads n_head_kv n_kv_heads kv_n_heads multi_query_group_num num_attention_groups"
    ),
    "head_dim": "attention_head_dim kv_channels head_size",
    "sliding_window": "sliding_window_size interleaved_sliding_window",
    "sliding_window_pattern": "_sliding_window_pattern global_attn_every_n_layers",
    "attn_logit_softcapping": "attention_logit_softcapping",
    "attention_multiplier": "softmax_scale",
    "scale_qk_dot_by_d": "mup_scale_qk_dot_by_d",
    "is_causal": "causal causal_attention",
    "alibi": "use_alibi",
    "num_experts": "num_local_experts n_routed_experts moe_num_experts",
    "num_experts_per_tok": "experts_per_token num_experts_per_token moe_k moe_topk moe_top_k",
    "moe_intermediate_size": "expert_intermediate_size",
    "n_shared_experts": "num_shared_experts num_shared_expert moe_num_shared_experts",
    "shared_expert_intermediate_size": (
        "shared_intermediate_size moe_shared_expert_intermediate_size share_expert_dim"
    ),
    "first_k_dense_replace": (
        "num_dense_layers num_dense_blocks moe_layer_start_index moe_layer_num_skipped"
    ),
    "decoder_sparse_step": "moe_layer_interval interleave_moe_layer_step",
}
# These may differ from the field and from each other. The largest counts.
UPPER_BOUNDS = {
    "vocab_size": "padded_vocab_size",
    "max_position_embeddings": (
        "n_positions n_ctx seq_length max_seq_len max_sequence_length model_max_length"
    ),
}
# The fields that set the scale of attention's logits, and other keys that sound as if they might.
SCALES = words("""
    attention_multiplier query_pre_attn_scalar scale_attn_weights scale_qk_dot_by_d
    scale_attn_by_inverse_layer_idx
""")
_LIKE_A_SCALE = re.compile(r"(.*_)?(attn|attention|qk|query|key|softmax)_(.*_)?(scal|multipl).*")

_LACKING_KEYS = {
    "latent attention": r"kv_lora_rank|qk_nope_head_dim|use_mla",
    "state-space layers": r"mamba.*|ssm_.*|state_size|hybrid_override_pattern|time_step_rank",
    "linear attention": r"linear_(attn|conv|key|num|value)_.*|lightning_.*|full_attention_interval",
    "recurrent layers": r"lru_width|rescale_every",
    "convolution layers": r"conv_L_cache",
    "sparse or compressed attention": (
        r"index_topk.*|compress_rat(io|e)s|blocksparse_.*|sparse_(attention_)?config"
    ),
    "cross-attention": r"(.*_)?cross_(attention|attn|layer).*|is_encoder_decoder",
}
_LACKING_LAYERS = {
    "linear_attention": "linear attention",
    "mamba": "state-space layers",
    "conv": "convolution layers",
}
_ATTENDING_LAYERS = ("full_attention", "attention", "sliding_attention", "chunked_attention")
# The keys from which `layer_types` is derived, and those of the layers that it may leave out.
_WINDOW_PATTERN = re.compile(r".*(sliding_window_pattern|global_att.*_every_n_layers)|layer_type")
_OF_OTHER_LAYERS = re.compile(r"(mamba|time_step|linear_(conv|key|num|value))_.*|conv_L_cache")
_LINEAR_ATTENTION = 0  # in `attn_type_list`

# Norms, activations, rotary embedding, routing, biases and scalar factors need none of these
# kernels. Neither do training, sampling, the other modalities or the layers that draft tokens.
_ENGINES = re.compile(
    r"""
      _.* | .*_version | unsloth.* | .*_(token|tokens|start|end|newline|pad)_(id|ids|index)
    | .*(dropout|pdrop|drop_rate|layerdrop|jitter|initializer|_loss|checkpointing).* | init_.*
    | .*_(eps|epsilon|std|penalty|multiplier|scale|scaling_factor|scale_factor|coeff?)
    | (use_)?mup(_.*)? | (training|base)_seqlen | n_group | num_(expert|limited)_groups?
    | (.*_)?fp32(_.*)? | (params|compute)_dtype | bskcn_.*
    | (.*_)?(layer_?|rms_?|qk)?norms?(_.*)? | (.*_)?(m?rope|rotary|yarn|ntk)(_.*)?
    | (.*_)?(act|act_fn|activation|activation_function|activation_type) | swiglu_.*
    | (add_|use_|enable_|no_)?
      ((attention|attn|qkv|mlp|lm_head|expert|routing|conv)_(out_)?)?bias(_linear)?
    | (moe_)?(router|routing|route|topk)_.* | summary_.* | (.*_)?(mtp|nextn|multi_token)(_.*)?
    | (.*_)?(vision|visual|image|img|video|audio|speech|media)(_.*)?
    | (.*_)?(mm|patch|projector|resampler|vit|anyres)(_.*)?
    | (use_)?flash_att.* | (.*_)?tokenizer(_.*)? | output_.*(s|logits) | freeze_.* | tune_.*
    """,
    re.VERBOSE,
)
_ENGINE_WORDS = words("""
    architectures auto_map model_type name_or_path model_name is_composition id2label label2id
    num_labels problem_type finetuning_task task_specific_params prefix pruned_heads torchscript
    return_dict return_dict_in_generate tie_encoder_decoder chunk_size_feed_forward is_decoder
    use_cache cache_implementation attn_implementation pretraining_tp ep_size use_bfloat16 bf16
    fp16 for_llm_compressor keys_to_ignore_at_inference transformers.js_config ignore_index
    base_model_tp_plan base_model_pp_plan base_model_ep_plan per_layer_config
    model_parallel_size attn_impl onnx_safe verbose weight_tying ignored_index
    weight_share_add_bias

    bad_words_ids begin_suppress_tokens suppress_tokens do_sample early_stopping max_length
    min_length max_new_tokens no_repeat_ngram_size encoder_no_repeat_ngram_size num_beam_groups
    num_beams num_return_sequences remove_invalid_values temperature top_k top_p typical_p
    num_logits_to_keep logits_to_keep pad_id mask_init_id org_vocab_size unpadded_vocab_size
    additional_vocab_size embedding_size embedding_fraction learned_pos_emb

    original_max_position_embeddings initial_context_length use_logn_attn attn_temperature_tuning
    floor_scale attn_scale
    reorder_and_upcast_attn apply_query_key_layer_scaling clip_qkv qk_ln interpolate_factor
    logit_scale logits_scaling final_logit_softcapping scale_emb scale_depth scale_embedding
    dim_model_base lm_head embedding_scale use_embedding_sharing use_parallel_embedding
    parallel_attn use_parallel_block use_parallel_residual num_ln_in_parallel_attn
    apply_residual_connection_post_layernorm use_gated_activation mlp_type normalization_function
    slow_but_exact bias_dropout_fusion masked_softmax_fusion skip_bias_add skip_bias_add_qkv
    offset_alibi use_position_ids word_embed_proj_dim inference_runner max_batch_size
    pad_key_length pre_allocate_kv_cache validate_runner_input

    use_grouped_topk scoring_func score_func score_function seq_aux
    expert_selection_fn moe_gate moe_capacity moe_use_aux_free moe_drop_tokens moe_renormalize
    moe_random_routing_dropped_token moe_apply_router_weight_on_input use_mixed_mlp_moe use_moe
    group_limited_greedy moe_normalize_expert_weights
    shared_moe_mode shared_expert_combination_strategy mlp_intermediate_size

    add_classification_head class_num dense_list pool_type cla_share_factor layer_switch
    order_of_interleaved_layers embd_layer spatial_merge_size query_num slice_config slice_mode
    batch_vision_input drop_vision_last_layer version tts_config chunk_input stream_input
    listen_speak_type
""")
_POSITIONS = words("rope rope_gptj rotary nope none absolute learned_absolute")
# Understood with these values alone, or with a list of them.
_VALUES: dict[str, tuple[object, ...]] = {
    "attn_type_list": (1,),
    "position_embedding_type": (*_POSITIONS, "alibi"),
    "attn_type": ("multihead_attention",),
    "alibi_bias_max": (8,),
    "full_attn_mod": (1,),
    "compression_ratio": (1,),
    "layer_types": _ATTENDING_LAYERS,
    "mlp_layer_types": ("dense", "sparse"),
}
# Of quantisation, of a value for each layer, or of a draft model: no other rule excuses these.
_ALARMING = re.compile(r"(?!_).*(quant.*|_per_layer)|expert_dtype|draft_vocab_size")
# A family's known code reads no stray key. An engine might, if it has one of these words.
_STRUCTURAL = re.compile(
    r"attn|attention|head|window|expert|moe|layer|kv|sink|alibi|softcap|sparse|causal|lora|mask"
)


def without_overruled(settings: Json) -> Json:
    """A list of every layer's type leaves some keys nothing to say."""
    types = _listed(settings.get("layer_types"))
    if len(types) != settings.get("num_hidden_layers"):
        return settings
    # A checkpoint's own code may run such a layer beside attention.
    only_attends = all(each in _ATTENDING_LAYERS for each in types) and "auto_map" not in settings
    moot = (_WINDOW_PATTERN, _OF_OTHER_LAYERS) if only_attends else (_WINDOW_PATTERN,)
    return {
        key: value for key, value in settings.items() if not any(m.fullmatch(key) for m in moot)
    }


def lacking(settings: Json) -> Iterator[tuple[str, str]]:
    """The kinds of layer that no kernel computes, each with what asks for it."""
    for what, pattern in _LACKING_KEYS.items():
        for key, value in settings.items():
            if value and re.fullmatch(pattern, key):
                yield what, key
    for kind in map(str, _listed(settings.get("layer_types"))):
        if kind in _LACKING_LAYERS:
            yield _LACKING_LAYERS[kind], f"layer_types has {kind}"
    if _LINEAR_ATTENTION in _listed(settings.get("attn_type_list")):
        yield "linear attention", "attn_type_list"


def unread_scale(settings: Json, read: Collection[str]) -> str | None:
    factors = (key for key, value in settings.items() if value and value != 1 and key not in read)
    return next(filter(_LIKE_A_SCALE.fullmatch, factors), None)


def is_alarming(key: str) -> bool:
    return bool(_ALARMING.fullmatch(key))


def strange_values(settings: Json) -> Iterator[tuple[str, object]]:
    for key, known in _VALUES.items():
        yield from ((key, each) for each in _listed(settings.get(key)) if each not in known)


def is_harmless(key: str, *, code_is_known: bool) -> bool:
    """Of a key that is not read."""
    if is_alarming(key):
        return False
    if key == "mask_token_id":  # the one sign of a diffusion model, which attends both ways
        return code_is_known
    if key in _ENGINE_WORDS or key in _VALUES or _ENGINES.fullmatch(key):
        return True
    return code_is_known and not _STRUCTURAL.search(key)


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [] if value is None else [value]

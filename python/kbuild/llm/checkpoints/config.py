"""The language model's dimensions, from a Hugging Face `config.json`."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta, Struct

from kbuild.errors import MissingCapability, UnreadableInput
from kbuild.llm.checkpoints.families import FAMILIES, SIZE_FIELDS, WRAPPED, Family
from kbuild.llm.formats.doubts import Doubt, doubt
from kbuild.llm.formats.settings import SETTINGS_KEYS, Count, Json, Size, parse, without_nulls

MAX_LAYERS = 1024
MAX_EXPERTS = 2**17  # over all layers

# For these fields, null means "none" or "derive it", not the family's default.
_NULLABLE = ("num_key_value_heads", "head_dim", "sliding_window", "attn_logit_softcapping")
# A family that has no default for one of these never reads it.
_FAMILY_SPECIFIC = {"num_experts", "use_sliding_window"}
_OTHER_SPELLINGS = ("num_local_experts", "torch_dtype")
# Fields that speak of quantisation, or that give each layer its own value.
_SUSPECT = re.compile(r"^(?!_).*(quant|_per_layer$)|^expert_dtype$")


class Rope(Struct, frozen=True):
    factor: float | None = None
    original_max_position_embeddings: Size | None = None


class Config(Struct, frozen=True, kw_only=True):
    """Fields as transformers names them."""

    model_type: str
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Annotated[int, Meta(ge=1, le=MAX_LAYERS)]
    num_attention_heads: Size
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    vocab_size: Size
    tie_word_embeddings: bool = False
    dtype: str | None = None

    max_position_embeddings: Size
    rope_scaling: Rope | None = None
    rope_parameters: Rope | None = None
    sliding_window: Count | None = None
    use_sliding_window: bool = True
    max_window_layers: Count = 0
    sliding_window_pattern: Size = 6
    layer_types: tuple[str, ...] | None = None
    attn_logit_softcapping: float | None = None
    is_causal: bool = True
    use_bidirectional_attention: bool = False
    attention_chunk_size: Count | None = None
    dual_chunk_attention_config: dict[str, Any] | None = None
    kv_lora_rank: Count | None = None
    alibi: bool = False

    num_experts: Count = 0
    num_experts_per_tok: Count = 0
    moe_intermediate_size: Size | None = None
    shared_expert_intermediate_size: Count = 0
    decoder_sparse_step: Size = 1
    mlp_only_layers: frozenset[int] = frozenset()

    @property
    def family(self) -> Family:
        return FAMILIES[self.model_type]

    def has_experts(self, layer: int) -> bool:
        on_step = (layer + 1) % self.decoder_sparse_step == 0
        return self.num_experts > 0 and on_step and layer not in self.mlp_only_layers


class _Outline(Struct, frozen=True):
    model_type: str = ""
    architectures: tuple[str, ...] = ()
    text_config: dict[str, Any] | None = None


class _Overrides(Struct, frozen=True):
    per_layer_config: dict[str, dict[str, Any]] = {}


def read_config(settings: Json, source: str) -> tuple[Config, tuple[str, ...]]:
    """The config, and notes on what was assumed."""
    outline = parse(settings, _Outline, source)
    text = dict(outline.text_config or settings)
    model_type = _model_type(outline, parse(text, _Outline, source), source)
    if model_type not in FAMILIES:
        raise _unknown_family(model_type, text)

    defaults = FAMILIES[model_type].defaults
    given = {key: value for key, value in text.items() if value is not None or key in _NULLABLE}
    fields = {**defaults, **given, "model_type": model_type, "dtype": _dtype(settings, text)}
    if "num_local_experts" in given:
        fields["num_experts"] = given["num_local_experts"]
    for key in _FAMILY_SPECIFIC - defaults.keys():
        fields.pop(key, None)
    config = parse(fields, Config, source)
    if config.num_experts * config.num_hidden_layers > MAX_EXPERTS:
        raise UnreadableInput(source, f"it has more than {MAX_EXPERTS} experts over all layers")

    notes = []
    if is_multimodal(settings):
        notes.append("only the language model is judged")
    if assumed := [key for key in SIZE_FIELDS[:5] if key not in given and defaults[key]]:
        listed = ", ".join(f"{key}={defaults[key]}" for key in assumed)
        notes.append(f"not in the config, so {model_type}'s default is taken: {listed}")
    return config, tuple(notes)


def config_doubts(
    settings: Json, config: Config, quantization: Json, source: str
) -> Iterator[Doubt]:
    """What the config says, outside its quantisation settings, that would change the answer."""
    read = {*Config.__struct_fields__, *_OTHER_SPELLINGS, "skip"}
    for fields in (settings, settings.get("text_config") or {}):
        for key, value in fields.items():
            is_new = key not in SETTINGS_KEYS and value != quantization.get(key)
            if value and is_new and _SUSPECT.search(key):
                yield doubt((key,), value, source)
        for layer, changes in parse(fields, _Overrides, source).per_layer_config.items():
            for key, value in changes.items():
                usual = fields.get(key, getattr(config, key, None) if key in read else None)
                if (key in read or _SUSPECT.search(key)) and (value or usual) and value != usual:
                    yield doubt(("per_layer_config", layer, key), value, source)


def is_multimodal(settings: Json) -> bool:
    return bool(settings.get("text_config") or settings.get("vision_config"))


def _model_type(outline: _Outline, text: _Outline, source: str) -> str:
    if named := text.model_type or WRAPPED.get(outline.model_type, outline.model_type):
        family = named.strip().lower().removesuffix("_text")
        return family if family in FAMILIES else named
    if not outline.architectures:
        raise UnreadableInput(source, "it has no model_type; is it a Hugging Face config.json?")
    by_class = {f"{name.replace('_', '')}forcausallm": name for name in FAMILIES}
    return by_class.get(outline.architectures[0].lower(), outline.architectures[0])


def _dtype(settings: Json, text: Json) -> object:
    stated = (each.get(key) for each in (text, settings) for key in ("dtype", "torch_dtype"))
    return next((dtype for dtype in stated if dtype not in (None, "auto")), None)


def _unknown_family(model_type: str, text: Json) -> MissingCapability:
    given = without_nulls(text)
    heads = given.get("num_attention_heads", "?")
    latent = "no kernel computes latent attention, and " if given.get("kv_lora_rank") else ""
    return MissingCapability(
        "the model",
        f"model_type {model_type}",
        f"query_heads={heads}, kv_heads={given.get('num_key_value_heads', heads)}, "
        f"head_dim={given.get('head_dim', '?')}",
        f"{latent}the family {model_type} is unknown (known: {', '.join(FAMILIES)})",
    )

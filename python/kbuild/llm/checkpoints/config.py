"""The language model's structure, from a Hugging Face `config.json`."""

import re
from collections.abc import Iterator
from math import inf
from typing import Annotated, Any

from msgspec import Meta, Struct

from kbuild.errors import MissingCapability, UnreadableInput
from kbuild.llm.checkpoints import keys
from kbuild.llm.checkpoints.families import FAMILIES, SIZE_FIELDS, UNLISTED, WRAPPED, Family
from kbuild.llm.formats.doubts import Doubt, doubt
from kbuild.llm.formats.settings import SETTINGS_KEYS, TEXT_KEYS, Count, Json, Size, parse

MAX_LAYERS = 1024
MAX_EXPERTS = 2**17  # over all layers

# For these fields, null means "none" or "derive it", not the family's default.
_NULLABLE = ("num_key_value_heads", "head_dim", "sliding_window", "attn_logit_softcapping")
_REQUIRED = (
    "hidden_size",
    "num_attention_heads",
    "num_hidden_layers",
    "intermediate_size",
    "vocab_size",
)
# Some families write these once for each layer.
_REPEATED = (
    *_REQUIRED,
    *_NULLABLE,
    *("num_experts", "num_experts_per_tok", "moe_intermediate_size", "n_shared_experts"),
    *("shared_expert_intermediate_size", "first_k_dense_replace"),
)
_DECODER = re.compile(r".*(ForCausalLM|LMHeadModel)")
_GENERATOR = re.compile(r".*ForConditionalGeneration")
_ENCODER = re.compile(
    r".*ForMaskedLM|.*(Bert(?!Decoder)|BERT|Roberta|Electra|Bidirectional|Encoder).*"
    r"|.*Bi(Model|For.*)"  # a decoder that LLM2Vec has turned into one
)
_SECTIONS = ("attn_config", "ffn_config")  # in which some families group their keys

_MAX_EXPANSION = 1024
_Factor = Annotated[float, Meta(ge=0, le=1e30)]  # finite, also as the kernels' float32


class Config(Struct, frozen=True, kw_only=True):
    """Fields as transformers most often names them."""

    model_type: str
    has_own_code: bool = False
    hidden_size: Size
    intermediate_size: Size
    expansion_ratio: Annotated[float, Meta(ge=0, le=_MAX_EXPANSION)] = 0
    num_hidden_layers: Annotated[int, Meta(ge=1, le=MAX_LAYERS)]
    num_attention_heads: Size
    num_key_value_heads: Size | None = None
    multi_query: bool = False
    multi_query_attention: bool = True
    new_decoder_architecture: bool = False
    head_dim: Size | None = None
    v_head_dim: Count | None = None
    vocab_size: Size
    tie_word_embeddings: bool = False
    dtype: str | None = None

    max_position_embeddings: Size | None = None
    rope_scaling: dict[str, Any] = {}
    rope_parameters: dict[str, Any] = {}
    sliding_window: Count | None = None
    use_sliding_window: bool = True
    max_window_layers: Count = 0
    sliding_window_pattern: Count | Annotated[str, Meta(pattern=r"^([LG]+|[0-9]{1,4})$")] = 0
    layer_types: tuple[str, ...] | None = None
    attn_logit_softcapping: _Factor | None = None
    attention_multiplier: _Factor | None = None
    query_pre_attn_scalar: _Factor | None = None
    scale_attn_weights: bool = True
    scale_qk_dot_by_d: bool = False
    scale_attn_by_inverse_layer_idx: bool = False
    unread_scale: str | None = None  # a key that may scale the logits, in a way that is unknown
    attention_sinks: bool = False
    alibi: bool = False
    position_embedding_type: str = ""
    is_causal: bool = True
    use_bidirectional_attention: bool | str = False
    attention_chunk_size: Count | None = None
    dual_chunk_attention_config: dict[str, Any] | None = None

    num_experts: Count = 0
    num_experts_per_tok: Count = 0
    moe_intermediate_size: Size | None = None
    intermediate_size_mlp: Size | None = None  # with it, `intermediate_size` is the experts'
    n_shared_experts: Count = 0
    shared_expert_intermediate_size: Count = 0
    first_k_dense_replace: Count = 0
    moe_layer_end_index: int = -1
    decoder_sparse_step: Size = 1
    moe_layer_freq: Size | tuple[int, ...] = 1
    moe_layers: frozenset[int] | None = None
    mlp_only_layers: frozenset[int] = frozenset()
    mlp_layer_types: tuple[str, ...] | None = None
    mlp_bias: bool = False
    use_bias: bool = False

    @property
    def family(self) -> Family:
        return FAMILIES.get(self.model_type, UNLISTED)

    @property
    def is_stranger(self) -> bool:
        """Code of its own may do anything under the name of a family that transformers has."""
        return self.family is UNLISTED or (self.has_own_code and bool(self.family.sizes))

    @property
    def has_one_kv_head(self) -> bool:
        return self.multi_query and not self.new_decoder_architecture

    @property
    def kv_heads(self) -> int:
        if self.has_one_kv_head:
            return 1
        stated = self.multi_query_attention and self.num_key_value_heads
        return stated or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def context(self) -> float:
        """The most tokens that the model is meant for."""
        stated = self.max_position_embeddings
        if stated is None:
            return inf
        rope = self.rope_parameters or self.rope_scaling
        by_layer_type = (each for each in rope.values() if isinstance(each, dict))
        scalings = (parse(each, _Rope, "the rotary settings") for each in (rope, *by_layer_type))
        return max(
            stated,
            *((each.original_max_position_embeddings or stated) * each.factor for each in scalings),
        )

    def has_experts(self, layer: int) -> bool:
        if not self.num_experts:
            return False
        if self.mlp_layer_types:
            return self.mlp_layer_types[layer : layer + 1] != ("dense",)
        if self.moe_layers is not None:
            return layer in self.moe_layers
        if isinstance(self.moe_layer_freq, tuple):
            return self.moe_layer_freq[layer : layer + 1] != (0,)
        return (
            layer >= self.first_k_dense_replace
            and not 0 <= self.moe_layer_end_index < layer
            and (layer + 1) % self.decoder_sparse_step == 0
            and layer % self.moe_layer_freq == 0
            and layer not in self.mlp_only_layers
        )


class _Rope(Struct, frozen=True):
    factor: float = 0
    original_max_position_embeddings: Size | None = None


class _Outline(Struct, frozen=True):
    model_type: str = ""
    architectures: tuple[str, ...] = ()
    auto_map: dict[str, Any] = {}
    text_config: dict[str, Any] = {}
    llm_config: dict[str, Any] = {}
    language_config: dict[str, Any] = {}
    per_layer_config: dict[str, dict[str, Any]] = {}


_SPELLED = {
    spelling: field
    for table in (keys.SPELLINGS, keys.UPPER_BOUNDS)
    for field, others in table.items()
    for spelling in others.split()
}
_READ = {*Config.__struct_fields__, *_SPELLED, "torch_dtype"}


def read_config(settings: Json, source: str) -> tuple[Config, tuple[str, ...]]:
    """The config, and notes on what was assumed. Refuses layers that no kernel computes."""
    text = _language_model(settings, source)
    inner = parse(text, _Outline, source)
    model_type = _model_type(parse(settings, _Outline, source), inner, source)
    family, given = FAMILIES.get(model_type, UNLISTED), _respelled(text)
    defaults = family.defaults
    fields = {**defaults, **given, **family.fixed}
    fields |= {"model_type": model_type, "dtype": _dtype(settings, text)}
    fields["has_own_code"] = any(name != "AutoConfig" for name in inner.auto_map)
    _refuse_lacking(settings, text, fields, source)

    if family.sizes and not inner.auto_map:  # its code reads these only if it has a default
        for key in {"num_experts", *keys.SCALES} - defaults.keys():
            fields.pop(key, None)
    else:
        fields["unread_scale"] = keys.unread_scale(text, _READ)
    fields = _width_by_ratio(fields, text) | fields
    sizes = {key: value for key, value in fields.items() if type(value) is int}
    if family.derive and "hidden_size" in sizes:
        fields |= family.derive(sizes)
    if fields.get("num_experts") and "moe_intermediate_size" in fields:
        fields.setdefault("intermediate_size", fields["moe_intermediate_size"])
    _require_sizes(fields, source, may_omit_defaults=_is_wrapper(settings) and not family.sizes)
    config = parse(fields, Config, source)
    if config.num_experts * config.num_hidden_layers > MAX_EXPERTS:
        raise UnreadableInput(source, f"it has more than {MAX_EXPERTS} experts over all layers")

    notes = []
    if is_multimodal(settings):
        notes.append("only the language model is judged")
    if assumed := [key for key in SIZE_FIELDS[:5] if key not in given and defaults.get(key)]:
        listed = ", ".join(f"{key}={defaults[key]}" for key in assumed)
        notes.append(f"not in the config, so {model_type}'s default is taken: {listed}")
    if config.unread_scale:
        notes.append(f"attention's scale is unknown, since {config.unread_scale} may change it")
    has_window = config.use_sliding_window and (config.sliding_window or inf) < config.context
    is_placed = config.layer_types or config.sliding_window_pattern or family.knows_its_windows
    if has_window and not is_placed:
        notes.append("no key says which layers have the window, so all are taken to have it")
    return config, tuple(notes)


def config_doubts(
    settings: Json, config: Config, quantization: Json, source: str
) -> Iterator[Doubt]:
    """What the config says, outside its quantisation settings, that is not understood."""
    text = _language_model(settings, source)
    known = config.family is not UNLISTED and not config.has_own_code

    def is_understood(key: str, fields: Json) -> bool:
        if fields is not text:  # a wrapper's other keys are about its other parts
            return not keys.is_alarming(key)
        return key in _READ or keys.is_harmless(key, code_is_known=known)

    for fields in (settings, text) if _is_wrapper(settings) else (text,):
        for key, value in fields.items():
            is_new = key not in SETTINGS_KEYS and value != quantization.get(key)
            if value and is_new and not is_understood(key, fields):
                yield doubt((key,), value, source)
        for layer, changes in parse(fields, _Outline, source).per_layer_config.items():
            for key, value in changes.items():
                usual = fields.get(key, getattr(config, key, None) if key in _READ else None)
                matters = key in (*_READ, "skip") or not is_understood(key, text)
                if matters and (value or usual) and value != usual:
                    yield doubt(("per_layer_config", layer, key), value, source)
    for key, value in (*keys.strange_values(text), *_contradictions(text, config)):
        yield doubt((key,), value, source)
    # EAGLE's drafts also take another model's states, with products that no key describes.
    is_draft = not is_multimodal(settings) and "Eagle" in str(settings.get("architectures"))
    if is_draft or (config.is_stranger and not _is_decoder(settings, text, source)):
        yield doubt(("architectures",), settings.get("architectures"), source)


def has_own_head(settings: Json, config: Config, source: str) -> bool:
    """Whether it is certain that the model has an `lm_head` that is not tied to the embedding."""
    text = _language_model(settings, source)
    stated = [
        each["tie_word_embeddings"] for each in (settings, text) if "tie_word_embeddings" in each
    ]
    knows_default = config.family.sizes and not (config.is_stranger or _is_wrapper(settings))
    is_untied = (stated or knows_default) and not (config.tie_word_embeddings or any(stated))
    generates = not _classes(settings, text, source) or _is_decoder(settings, text, source)
    return bool(is_untied and generates)


def is_multimodal(settings: Json) -> bool:
    return _is_wrapper(settings) or bool(settings.get("vision_config"))


def _is_wrapper(settings: Json) -> bool:
    return any(map(settings.get, TEXT_KEYS))


def _language_model(settings: Json, source: str) -> Json:
    outline = parse(settings, _Outline, source)
    text = dict(next(filter(None, (getattr(outline, key) for key in TEXT_KEYS)), settings))
    for section in _SECTIONS:
        if isinstance(text.get(section), dict):
            text = text.pop(section) | text
    return keys.without_overruled(text)


def _model_type(outline: _Outline, text: _Outline, source: str) -> str:
    if named := text.model_type or WRAPPED.get(outline.model_type, outline.model_type):
        family = named.strip().lower().removesuffix("_text")
        return family if family in FAMILIES else named
    if not outline.architectures:
        raise UnreadableInput(source, "it has no model_type; is it a Hugging Face config.json?")
    by_class = {f"{name.replace('_', '')}forcausallm": name for name in FAMILIES}
    return by_class.get(outline.architectures[0].lower(), outline.architectures[0])


def _respelled(text: Json) -> dict[str, Any]:
    """The keys that have a value, under the names of the fields."""
    given = {key: value for key, value in text.items() if value is not None or key in _NULLABLE}
    for spelling, field in _SPELLED.items():
        value, usual = text.get(spelling), given.get(field)
        are_bounds = field in keys.UPPER_BOUNDS and type(value) is type(usual) is int
        if value is not None and (usual is None or (are_bounds and value > usual)):
            given[field] = value
    return given | {field: _once(given[field]) for field in _REPEATED if field in given}


def _width_by_ratio(fields: Json, text: Json) -> dict[str, Any]:
    """An `n_inner` of null means four times the hidden size, as it first did in GPT-2."""
    match fields.get("hidden_size"), fields.get("expansion_ratio", 4 * ("n_inner" in text)):
        case int(hidden), int(ratio) | float(ratio) if 0 < ratio <= _MAX_EXPANSION:
            return {"intermediate_size": int(ratio * hidden)}
    return {}


def _once(value: object) -> object:
    is_repeated = isinstance(value, list) and value and all(each == value[0] for each in value)
    return value[0] if isinstance(value, list) and is_repeated else value


def _contradictions(text: Json, config: Config) -> Iterator[tuple[str, object]]:
    given = _respelled(text)
    for spelling, field in _SPELLED.items():
        is_overruled = field == "num_key_value_heads" and config.has_one_kv_head
        value = None if is_overruled else text.get(spelling)
        if field in keys.SPELLINGS and value is not None and _once(value) != _once(given[field]):
            yield spelling, value
    if config.family is UNLISTED and "num_experts" not in given and config.num_experts_per_tok:
        yield "num_experts_per_tok", config.num_experts_per_tok  # of how many?
    slides = "sliding_attention" in (config.layer_types or ())
    if slides and "sliding_window" not in given and config.family is UNLISTED:
        yield "layer_types", "sliding_attention"  # with a window that only its code knows


def _dtype(settings: Json, text: Json) -> object:
    stated = (each.get(key) for each in (text, settings) for key in ("dtype", "torch_dtype"))
    return next((dtype for dtype in stated if dtype not in (None, "auto")), None)


def _classes(settings: Json, text: Json, source: str) -> tuple[str, ...]:
    return parse(text, _Outline, source).architectures + (
        parse(settings, _Outline, source).architectures
    )


def _is_decoder(settings: Json, text: Json, source: str) -> bool:
    """Encoders have the same keys. Only the name of the class tells that attention is causal."""
    classes = _classes(settings, text, source)
    if is_multimodal(settings):
        loaders = parse(settings, _Outline, source).auto_map
        if "AutoModelForCausalLM" in loaders or any(map(_GENERATOR.fullmatch, classes)):
            return True
    return any(map(_DECODER.fullmatch, classes))


def _refuse_lacking(settings: Json, text: Json, fields: Json, source: str) -> None:
    """Such layers have products of their own too, so no part of the model can be judged."""
    model_type = fields["model_type"]
    outer = keys.lacking(settings) if _is_wrapper(settings) else ()
    found = dict([*outer, *keys.lacking(text)][::-1])
    if lacks := FAMILIES.get(model_type, UNLISTED).lacks:
        found[lacks] = "its model_type"
    for name in filter(_ENCODER.fullmatch, _classes(settings, text, source)):
        found["bidirectional attention"] = f"{name} is an encoder"
    if found:
        listed = " or ".join(f"{what} ({sign})" for what, sign in sorted(found.items()))
        raise MissingCapability(
            "the model",
            f"model_type {model_type}",
            _geometry(fields),
            f"no kernel computes {listed}",
        )


def _require_sizes(fields: Json, source: str, *, may_omit_defaults: bool) -> None:
    needed = [
        *_REQUIRED,
        *["num_experts_per_tok"] * bool(fields.get("num_experts")),
        *["num_key_value_heads"] * may_omit_defaults,
    ]
    missing = [key for key in needed if key not in fields]
    varying = [key for key in _REPEATED if isinstance(fields.get(key), list)]
    if missing or varying:
        key = (missing or varying)[0]
        raise MissingCapability(
            "the model",
            f"model_type {fields['model_type']}",
            _geometry(fields),
            f"its structure is unknown, since {source} has no {'' if missing else 'single '}{key}",
            f"if one {key} holds for all its layers, state it there",
        )


def _geometry(fields: Json) -> str:
    heads = fields.get("num_attention_heads", "?")
    kv_heads, size = fields.get("num_key_value_heads") or heads, fields.get("head_dim") or "?"
    return f"query_heads={heads}, kv_heads={kv_heads}, head_dim={size}"

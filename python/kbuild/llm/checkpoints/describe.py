"""From a checkpoint's settings and headers to the model that admission judges."""

from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from kbuild.errors import UnreadableInput
from kbuild.llm.checkpoints.config import Config, config_doubts, is_multimodal, read_config
from kbuild.llm.checkpoints.families import UNLISTED
from kbuild.llm.checkpoints.features import alibi_slopes, attention_features, logit_scale
from kbuild.llm.checkpoints.folder import Checkpoint
from kbuild.llm.checkpoints.layers import Layer
from kbuild.llm.checkpoints.model import Attention, Feature, Model, Projection, Span
from kbuild.llm.checkpoints.modules import ModuleFinder
from kbuild.llm.checkpoints.strays import stray_doubts, unless_by_design
from kbuild.llm.formats import FOREIGN, MXFP4, UNQUANTISED, element_type
from kbuild.llm.formats.doubts import Doubt, settle
from kbuild.llm.formats.quantization import read_scheme


def describe(
    checkpoint: Checkpoint,
    ignored_keys: Collection[str],
    *,
    dtype: str | None = None,
    max_len: int | None = None,
) -> Model:
    """The model as it is deployed. Every weight is validated on the way."""
    config, config_notes = read_config(checkpoint.config, checkpoint.source)
    scheme = read_scheme(checkpoint.quantization, checkpoint.quantization_source)
    doubts = [
        *(replace(each, place=checkpoint.origins[each.path[0]]) for each in scheme.doubts),
        *config_doubts(checkpoint.config, config, checkpoint.quantization, checkpoint.source),
    ]
    ignored = settle(doubts, ignored_keys)

    finder = ModuleFinder(
        scheme,
        checkpoint.modules,
        checkpoint.unfinished,
        nested=is_multimodal(checkpoint.config),
        stack=config.family.stack,
    )
    layers = [Layer(index, config, finder) for index in range(config.num_hidden_layers)]
    attentions = _attentions(config, layers, max_len or config.context, checkpoint.source)
    with unless_by_design(config, checkpoint.modules):
        folded = _folded(layers, attentions[0], scheme.singles_out_experts)
    products = (*folded, _head(config, finder))
    # A tensor of unknown use may well be why a known one is missing.
    ignored += settle(stray_doubts(finder, len(layers)), ignored_keys)
    names_are_assumed = config.family is UNLISTED and finder.unlisted
    if names_are_assumed and not (finder.missing and finder.has_layers):
        ignored += settle(_naming_doubts(checkpoint, finder, products), ignored_keys)
    if finder.missing:
        with unless_by_design(config, checkpoint.modules):
            raise finder.missing[0]
    ignored += settle(finder.doubts, ignored_keys)
    if scheme.unknown_method and all(each.format.layout != FOREIGN for each in products):
        ignored += settle([scheme.unknown_method], ignored_keys)

    notes = [*checkpoint.notes, *config_notes, *scheme.notes, *ignored]
    if names_are_assumed:
        notes.append("where no header names the products, they are taken to have Llama's names")
    if finder.headers and finder.unlisted:
        notes.append(f"{finder.unlisted} projections are in no header, and are taken as declared")
    activation = _stated_activation(config, finder, checkpoint.source)
    if dtype and activation not in (None, dtype):
        risk = ", which may overflow" if dtype == "f16" else ""
        notes.append(f"the model is {activation}, and the engine casts it to {dtype}{risk}")
    activation = dtype or activation
    if activation is None:
        activation = "bf16" if any(each.format.layout == MXFP4 for each in products) else "f16"
        notes.append(f"the config names no dtype, so {activation} is assumed")
    return Model(
        path=checkpoint.path,
        family=config.model_type,
        activation=activation,
        kv_dtype=scheme.kv_dtype,
        fused_qkv=layers[0].has_fused_qkv,
        attentions=attentions,
        products=products,
        notes=tuple(notes),
        layer_prefixes=tuple(layer.prefix for layer in layers),
    )


def _attentions(
    config: Config, layers: list[Layer], context: float, source: str
) -> tuple[Attention, ...]:
    heads = config.num_attention_heads
    if config.head_size == 0:
        raise UnreadableInput(source, f"hidden_size is less than num_attention_heads ({heads})")
    alike: dict[tuple[tuple[Feature, ...], float | None], list[int]] = {}
    for index, layer in enumerate(layers):
        features = attention_features(config, index, context, stores_sinks=layer.stores_sinks)
        alike.setdefault((tuple(features), logit_scale(config, index)), []).append(index)
    return tuple(
        Attention(
            layers=tuple(indices),
            query_heads=heads,
            kv_heads=config.kv_heads,
            head_dim=config.head_size,
            features=features,
            scale=scale,
            alibi_slopes=alibi_slopes(config) if any(f.trait == "alibi" for f in features) else (),
        )
        for (features, scale), indices in alike.items()
    )


def _folded(layers: list[Layer], attention: Attention, every_expert: bool) -> list[Projection]:
    """Equal products once each, with the layers that have them."""
    found: dict[Projection, list[int]] = {}
    for index, layer in enumerate(layers):
        for product in (
            *layer.attention_products(attention),
            *layer.feed_forward_products(every_expert=every_expert),
        ):
            found.setdefault(product, []).append(index)
    return [replace(product, layers=tuple(indices)) for product, indices in found.items()]


def _naming_doubts(
    checkpoint: Checkpoint, finder: ModuleFinder, products: Sequence[Projection]
) -> Iterator[Doubt]:
    """The signs that a family's products do not have the names that were assumed for them."""
    if finder.headers and checkpoint.unfinished == frozenset():
        text = f"tensors with names such as `{max(finder.headers, key=len)}`"
        yield Doubt(("tensor_names",), text, checkpoint.path)
    found = {UNQUANTISED, *(each.format for each in products)}
    for _, format in finder.scheme.rules:
        if format not in found:
            text = f"{format} for modules of unknown names"
            yield Doubt(("module_names",), text, checkpoint.quantization_source)


def _head(config: Config, finder: ModuleFinder) -> Projection:
    weight = finder.head((config.vocab_size, config.hidden_size), tied=config.tie_word_embeddings)
    vocabulary = weight.shape[0]
    return Projection(
        name="lm_head",
        weight=weight,
        split="N",
        spans=(Span(vocabulary, padded=True),),
        geometry=f"hidden={config.hidden_size}, vocabulary={vocabulary}",
    )


def _stated_activation(config: Config, finder: ModuleFinder, source: str) -> str | None:
    if config.dtype is None:
        return finder.embedding_type()
    if activation := element_type(config.dtype):
        return activation
    raise UnreadableInput(source, f"its dtype {config.dtype!r} is not float16, bfloat16 or float32")

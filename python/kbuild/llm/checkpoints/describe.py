"""From a checkpoint's settings and headers to the model that admission judges."""

from collections.abc import Collection

from msgspec.structs import replace

from kbuild.errors import UnreadableInput
from kbuild.llm.checkpoints.config import Config, config_doubts, is_multimodal, read_config
from kbuild.llm.checkpoints.features import attention_features
from kbuild.llm.checkpoints.folder import Checkpoint
from kbuild.llm.checkpoints.layers import Layer
from kbuild.llm.checkpoints.model import Attention, Model, Projection, Span
from kbuild.llm.checkpoints.modules import ModuleFinder
from kbuild.llm.formats import FOREIGN, MXFP4, element_type
from kbuild.llm.formats.doubts import settle
from kbuild.llm.formats.quantization import read_scheme


def describe(checkpoint: Checkpoint, ignored_keys: Collection[str]) -> Model:
    """Every weight is validated on the way."""
    config, config_notes = read_config(checkpoint.config, checkpoint.source)
    scheme = read_scheme(checkpoint.quantization, checkpoint.quantization_source)
    doubts = [
        *(replace(each, place=checkpoint.origins[each.path[0]]) for each in scheme.doubts),
        *config_doubts(checkpoint.config, config, checkpoint.quantization, checkpoint.source),
    ]
    ignored = settle(doubts, ignored_keys)

    nested = is_multimodal(checkpoint.config)
    finder = ModuleFinder(scheme, checkpoint.modules, checkpoint.unfinished, nested=nested)
    attention = _attention(config, checkpoint.source)
    layers = [Layer(index, config, finder) for index in attention.layers]
    products = (*_folded(layers, attention, scheme.singles_out_experts), _head(config, finder))
    ignored += settle(finder.doubts, ignored_keys)
    if scheme.unknown_method and all(each.format.layout != FOREIGN for each in products):
        ignored += settle([scheme.unknown_method], ignored_keys)

    notes = [*checkpoint.notes, *config_notes, *scheme.notes, *ignored]
    if finder.headers and finder.unlisted:
        notes.append(f"{finder.unlisted} projections are in no header, and are taken as declared")
    activation = _stated_activation(config, finder, checkpoint.source)
    if activation is None:
        activation = "bf16" if any(each.format.layout == MXFP4 for each in products) else "f16"
        notes.append(f"the config names no dtype, so {activation} is assumed")
    return Model(
        path=checkpoint.path,
        family=config.model_type,
        activation=activation,
        kv_dtype=scheme.kv_dtype or activation,
        fused_qkv=layers[0].has_fused_qkv,
        attention=attention,
        products=products,
        notes=tuple(notes),
        layer_prefixes=tuple(layer.prefix for layer in layers),
    )


def _attention(config: Config, source: str) -> Attention:
    heads = config.num_attention_heads
    head_dim = config.head_dim or config.hidden_size // heads
    if head_dim == 0:
        raise UnreadableInput(source, f"hidden_size is less than num_attention_heads ({heads})")
    return Attention(
        layers=tuple(range(config.num_hidden_layers)),
        query_heads=heads,
        kv_heads=config.num_key_value_heads or heads,
        head_dim=head_dim,
        features=attention_features(config),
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

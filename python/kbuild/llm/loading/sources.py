"""Which stored tensors make up each weight. All of this is settled from the headers."""

from collections.abc import Collection, Iterator, Mapping
from statistics import mode

from msgspec import Struct

from kbuild.errors import InvalidArtifact, MissingCapability, UnreadableInput
from kbuild.llm.admission.report import Operation, Report
from kbuild.llm.checkpoints.config import Config
from kbuild.llm.checkpoints.folder import Checkpoint
from kbuild.llm.checkpoints.model import Model, Projection
from kbuild.llm.checkpoints.modules import HEADS
from kbuild.llm.checkpoints.safetensors import Tensors
from kbuild.llm.checkpoints.stacks import Stack, find_stack
from kbuild.llm.checkpoints.stored import VALUES, holds_weight
from kbuild.llm.checkpoints.strays import unless_by_design
from kbuild.llm.formats import PLAIN
from kbuild.llm.loading.ends import require_ends

# The engine needs these to scale its KV cache, or to route.
_KEPT = ("k_scale", "v_scale", "kv_scale", "q_scale", "e_score_correction_bias")
_NORMS = ("input_layernorm", "post_attention_layernorm", "self_attn.q_norm", "self_attn.k_norm")


class StoredModule(Struct, frozen=True):
    name: str
    tensors: Mapping[str, str]  # full names, by the leaves that a lone module would have


class WeightSource(Struct, frozen=True):
    product: Projection
    operation: Operation
    # For each expert, or for the one matrix, the modules that stand side by side in it.
    matrices: tuple[tuple[StoredModule, ...], ...]
    stack: Stack | None = None  # where one module holds all the experts


class LayerSource(Struct, frozen=True):
    index: int | None
    weights: tuple[WeightSource, ...]
    others: Mapping[str, str]  # full names, by those within the layer


def layer_sources(
    checkpoint: Checkpoint, config: Config, model: Model, report: Report, names: Collection[str]
) -> list[LayerSource]:
    """Each decoder layer, and then what lies outside them. `names` are those of all tensors."""
    _require_all_files(checkpoint)
    _require_indexed(checkpoint, config, names)
    _require_known_names(checkpoint, model)
    require_ends(checkpoint, config, model.layer_prefixes[0])
    _require_like_layers(checkpoint.modules, model)
    operations = {(each.name, each.layers): each for each in report.operations}
    prefixes: dict[int | None, str] = {**dict(enumerate(model.layer_prefixes)), None: ""}
    weights: dict[int | None, list[WeightSource]] = {index: [] for index in prefixes}
    for product in model.products:
        for index in product.layers or (None,):
            operation = operations[product.name, product.layers]
            with unless_by_design(config, checkpoint.modules):
                weights[index] += _sources(checkpoint.modules, prefixes[index], product, operation)

    modules = (m for each in weights.values() for w in each for parts in w.matrices for m in parts)
    packed = {name for m in modules for leaf, name in m.tensors.items() if leaf not in _KEPT}
    others: dict[int | None, dict[str, str]] = {index: {} for index in prefixes}
    for name in sorted(set(names) - packed):
        index = next(index for index, prefix in prefixes.items() if name.startswith(prefix))
        others[index][name.removeprefix(prefixes[index])] = name
    return [LayerSource(index, tuple(weights[index]), others[index]) for index in prefixes]


def _require_all_files(checkpoint: Checkpoint) -> None:
    if checkpoint.unfinished:
        reason = "one of its tensors lies in a file that is not downloaded"
        raise InvalidArtifact(min(checkpoint.unfinished), reason)
    if checkpoint.unfinished is None:
        reason = ": ".join(("some or all of its safetensors files are missing", *checkpoint.notes))
        raise UnreadableInput(checkpoint.path, reason)


def _require_indexed(checkpoint: Checkpoint, config: Config, names: Collection[str]) -> None:
    tied = [f"{head}.weight" for head in HEADS if config.tie_word_embeddings]
    if absent := checkpoint.indexed.difference(names, tied):
        raise InvalidArtifact(
            min(absent), "it is missing: the index lists it, and no file holds it"
        )


def _require_known_names(checkpoint: Checkpoint, model: Model) -> None:
    """Admission can take a known family's layers as declared, but loading must find them."""
    if checkpoint.modules and not any(
        name.startswith(model.layer_prefixes) for name in checkpoint.modules
    ):
        raise MissingCapability(
            "the model",
            f"tensors with names such as `{max(checkpoint.modules, key=len)}`",
            checkpoint.path,
            "its layout is unknown",
            f"use a checkpoint whose layers are named like `{model.layer_prefixes[0][:-1]}`",
        )


def _require_like_layers(headers: Mapping[str, Tensors], model: Model) -> None:
    """No key says whether there is such a tensor, but the other layers do."""
    every = range(len(model.layer_prefixes))
    norms = ((norm, "weight", every) for norm in _NORMS)
    biases = ((each.name, "bias", each.layers) for each in model.products)
    for module, leaf, layers in (*norms, *biases):
        modules = [model.layer_prefixes[index] + module for index in layers]
        shapes = {m: headers[m][leaf].shape for m in modules if leaf in headers.get(m, {})}
        if not shapes:
            continue
        usual = mode(shapes.values())
        for name in (each for each in modules if shapes.get(each) != usual):
            own = f"its shape is {list(shapes[name])}" if name in shapes else "it is missing"
            raise InvalidArtifact(f"{name}.{leaf}", f"{own}; other layers have {list(usual)}")


def _sources(
    headers: Mapping[str, Tensors], prefix: str, product: Projection, operation: Operation
) -> Iterator[WeightSource]:
    """None for an unquantised product, whose tensors must be there all the same."""
    name = prefix + product.name
    if not product.layers:
        if product.format.layout == PLAIN:
            return  # it may be tied to the embedding
        name = next(filter(headers.__contains__, HEADS), name)
    matrices: tuple[tuple[StoredModule, ...], ...]
    (block, _, last), stack = name.rpartition("."), None
    if not product.experts:
        matrices = ((_module(headers, name),),)
    elif stack := find_stack(headers, block, last):
        matrices = ((_stacked(headers, stack, product.experts.count),),)
    else:
        matrices = tuple(
            tuple(_module(headers, f"{block}.{expert}.{part}") for part in product.parts)
            for expert in range(product.experts.count)
        )
    modules = [module for parts in matrices for module in parts]
    lacking = [module for module in modules if "bias" not in module.tensors]
    if 0 < len(lacking) < len(modules):
        raise InvalidArtifact(lacking[0].name, "it has no `bias`, which the other experts have")
    if product.format.layout != PLAIN:
        yield WeightSource(product, operation, matrices, stack)


def _module(headers: Mapping[str, Tensors], name: str) -> StoredModule:
    if not holds_weight(tensors := headers.get(name, {})):
        raise InvalidArtifact(name, f"its values are missing: it has none of {', '.join(VALUES)}")
    return StoredModule(name, {leaf: f"{name}.{leaf}" for leaf in tensors})


def _stacked(headers: Mapping[str, Tensors], stack: Stack, experts: int) -> StoredModule:
    names = {leaf: f"{stack.holder}.{stored}" for leaf, stored in stack.leaves.items()}
    for leaf, stored in stack.leaves.items():
        shape = headers[stack.holder][stored].shape
        if shape[:1] != (experts,) and not stack.is_flat:
            reason = f"its shape {list(shape)} does not start with the {experts} experts"
            raise InvalidArtifact(names[leaf], reason)
    return StoredModule(stack.name, names)

"""The way out of a refusal. Each one is tried before it is offered."""

import shlex
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from kbuild.errors import MissingCapability
from kbuild.llm.admission.capabilities import Capabilities
from kbuild.llm.admission.deployment import MAX_TENSOR_PARALLEL, PARTS, Deployment
from kbuild.llm.admission.judge import Component, components, serve
from kbuild.llm.checkpoints.model import Attention, Feature, Model, Projection


class Buildable(Struct, frozen=True):
    """What a rebuild could offer, and the `--recipe` that it takes, if not the built-in one."""

    capabilities: Capabilities
    recipe: str | None = None


def remedy(
    refused: Component,
    model: Model,
    deployment: Deployment,
    offered: Capabilities,
    buildable: Buildable,
) -> str:
    if isinstance(refused, Projection) and refused.format.is_unknown:
        return "use a checkpoint in a format that kbuild knows"
    possible = buildable.capabilities
    whole = components(model, deployment)
    if _refusal(whole, model, deployment, possible) is None:
        return f"rebuild with `{_build_command(model, deployment, buildable.recipe)}`"
    if sizes := _working_sizes(whole, model, deployment, offered):
        return f"works at tensor-parallel {_either(sizes)}"
    if sizes := _working_sizes(whole, model, deployment, possible):
        command = _build_command(model, replace(deployment, tp=sizes[-1]), buildable.recipe)
        return f"works at tensor-parallel {_either(sizes)}, if you rebuild with `{command}`"

    own = _refusal([refused], model, deployment, possible)
    if own is None:
        other = _refusal(whole, model, deployment, possible)
        assert other is not None
        return f"cannot be built for the whole model: for {other.operation}, {other.requirement}"
    if sizes := _working_sizes([refused], model, deployment, possible):
        return f"this part works at tensor-parallel {_either(sizes)}, but others are refused too"
    offered_refusal = _refusal([refused], model, deployment, offered)
    repeats = offered_refusal and own.requirement == offered_refusal.requirement
    cause = "" if repeats else f": {own.requirement}"
    return f"cannot be built{cause}{_alternative(refused, model, deployment, possible)}"


def _alternative(
    refused: Component, model: Model, deployment: Deployment, possible: Capabilities
) -> str:
    whole = components(model, deployment)
    own_cache = replace(deployment, kv_dtype=model.activation)
    if _refusal(whole, model, own_cache, possible) is None:
        return f"; --kv-dtype {model.activation} can be served"
    for activation, name in (("f16", "float16"), ("bf16", "bfloat16")):
        cast = replace(model, activation=activation)
        if _refusal(whole, cast, deployment, possible) is None:
            return f"; it can be served as {name}, with --dtype {activation}"
    if length := _longest_plain_context(model):
        plain = tuple(replace(each, features=_lasting(each)) for each in model.attentions)
        short = replace(model, attentions=plain)
        if _refusal(components(short, deployment), short, deployment, possible) is None:
            return f"; --max-len {length} can be served"
    kind = "attention" if isinstance(refused, Attention) else refused.kind
    others = replace(deployment, parts=tuple(part for part in deployment.parts if part != kind))
    if (rest := components(model, others)) and _refusal(rest, model, others, possible) is None:
        served = {serve(each, model, others, possible).lowering for each in rest}
        if served != {"engine"}:
            return f"; --only {','.join(others.parts)} asks about the rest"
    return ""


def _longest_plain_context(model: Model) -> int | None:
    """The most tokens for which no window or chunk hides anything."""
    features = (feature for each in model.attentions for feature in each.features)
    return min((each.idle_up_to for each in features if each.idle_up_to), default=None)


def _lasting(attention: Attention) -> tuple[Feature, ...]:
    return tuple(each for each in attention.features if not each.idle_up_to)


def _refusal(
    parts: Sequence[Component], model: Model, deployment: Deployment, capabilities: Capabilities
) -> MissingCapability | None:
    try:
        for component in parts:
            serve(component, model, deployment, capabilities)
    except MissingCapability as refusal:
        return refusal
    return None


def _working_sizes(
    parts: Sequence[Component], model: Model, deployment: Deployment, capabilities: Capabilities
) -> list[int]:
    """Engines split a model by its heads, so only their divisors are worth naming."""
    heads = model.attentions[0].query_heads
    return [
        tp
        for tp in range(1, min(heads, MAX_TENSOR_PARALLEL) + 1)
        if heads % tp == 0 and not _refusal(parts, model, replace(deployment, tp=tp), capabilities)
    ]


def _either(sizes: Sequence[int]) -> str:
    *others, last = map(str, sizes)
    return f"{', '.join(others)} or {last}" if others else last


def _build_command(model: Model, deployment: Deployment, recipe: str | None) -> str:
    words = ["kbuild", "build", *(("--recipe", recipe) if recipe else ()), "--model", model.path]
    if deployment.tp != 1:
        words += ["--tp", str(deployment.tp)]
    if deployment.dtype:
        words += ["--dtype", deployment.dtype]
    if deployment.max_len:
        words += ["--max-len", str(deployment.max_len)]
    if deployment.kv_dtype:
        words += ["--kv-dtype", deployment.kv_dtype]
    if deployment.parts != PARTS:
        words += ["--only", ",".join(deployment.parts)]
    for key in deployment.ignored_keys:
        words += ["--ignore-key", key]
    return shlex.join(words)

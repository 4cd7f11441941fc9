"""Which kernel serves a model's attention."""

from collections.abc import Sequence

from kbuild.errors import MissingCapability
from kbuild.llm.admission.capabilities import Capabilities, Offer
from kbuild.llm.admission.report import Operation
from kbuild.llm.admission.sharding import Unfit, pieces_per_rank
from kbuild.llm.admission.state import attention_state
from kbuild.llm.checkpoints.model import Attention

MAX_HEAD_SIZE = 256


def serve_attention(
    attention: Attention,
    capabilities: Capabilities,
    *,
    activation: str,
    kv_dtype: str,
    tp: int,
    among: Sequence[Attention] = (),
) -> Operation:
    """`among` is all of the model's attention, which one kernel should serve where one can."""
    storage = f"paged {kv_dtype} KV cache"
    try:
        able = _with_features(attention, capabilities, among)
        return _serve(attention, able, capabilities.origin, activation, kv_dtype, tp, storage)
    except Unfit as unfit:
        raise MissingCapability("attention", storage, attention.geometry, str(unfit)) from None


def _serve(
    attention: Attention,
    able: Sequence[Offer],
    origin: str,
    activation: str,
    kv_dtype: str,
    tp: int,
    storage: str,
) -> Operation:
    typed = [each for each in able if each.has(activation=activation, kv=kv_dtype)]
    asked = " and ".join(feature.text for feature in attention.features)
    asked = asked and f" for {asked}"
    if not typed:
        raise Unfit(
            f"{origin} has no attention for the KV type {kv_dtype} with {activation} queries{asked}"
        )

    size = attention.head_dim
    if size % 2 or size > MAX_HEAD_SIZE:
        raise Unfit(f"a head size must be even and at most {MAX_HEAD_SIZE}, not {size}")
    kernel = next((each for each in typed if each.traits.get("head_size") == size), None)
    if kernel is None:
        sizes = sorted({each.traits.get("head_size", "") for each in typed}, key=_numerically)
        raise Unfit(f"{origin} has no head size {size}{asked}, only {', '.join(map(str, sizes))}")

    if attention.query_heads % attention.kv_heads:
        raise Unfit("the query heads must be a multiple of the KV heads")
    features = {each.trait: each.value for each in attention.features if each.trait}
    return Operation(
        kind="attention",
        name="attention",
        layers=attention.layers,
        storage=storage,
        shape={
            "query_heads": pieces_per_rank(attention.query_span, tp),
            "kv_heads": pieces_per_rank(attention.kv_span, tp),
            "head_dim": size,
        },
        lowering="direct",
        unit=kernel.unit,
        variant=kernel.variant,
        exports=kernel.exports,
        state=attention_state(activation, kv_dtype, features, scratch=kernel.has(scratch=1)),
        features=features,
        scale=attention.scale,
        alibi_slopes=attention.alibi_slopes,
    )


def _with_features(
    attention: Attention, capabilities: Capabilities, among: Sequence[Attention]
) -> list[Offer]:
    """The kernels with all its features: first those fit for every layer, then the plainest."""
    kernels = capabilities.matching(operation="attention")
    computed = {trait for kernel in kernels for trait in kernel.features}
    if lacking := [each.text for each in attention.features if each.trait not in computed]:
        raise Unfit(f"no kernel computes {' or '.join(lacking)}")
    needed = {each.trait for each in attention.features}
    able = (kernel for kernel in kernels if needed <= kernel.features)
    anywhere = {feature.trait for each in among for feature in each.features}
    return sorted(able, key=lambda kernel: (not anywhere <= kernel.features, len(kernel.features)))


def _numerically(size: int | str) -> str:
    return f"{size:>8}"

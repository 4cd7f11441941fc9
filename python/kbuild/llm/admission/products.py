"""Which kernel serves a linear layer or a layer's experts, and after which transform."""

from msgspec.structs import replace

from kbuild.errors import MissingCapability
from kbuild.llm.admission.capabilities import Capabilities, Offer
from kbuild.llm.admission.lowering import PARTIAL_ACT_ORDER, Lowering, candidates
from kbuild.llm.admission.report import Operation, Transform
from kbuild.llm.admission.sharding import Shard, Unfit, exact_shard, largest_shard
from kbuild.llm.admission.state import experts_state, linear_state
from kbuild.llm.checkpoints.model import Experts, Projection
from kbuild.llm.formats import (
    FOREIGN,
    MARLIN_TILES,
    MXFP4,
    NVFP4,
    PER_CHANNEL,
    PLAIN,
    Format,
    Tiles,
)

_BLOCK = 128


def serve_product(
    product: Projection, capabilities: Capabilities, *, activation: str, tp: int
) -> Operation:
    if product.format.layout == PLAIN:
        return _left_to_engine(product, largest_shard(product, tp))
    try:
        return _serve(product, capabilities, activation, tp)
    except Unfit as unfit:
        raise MissingCapability(
            product.title, str(product.format), product.geometry, str(unfit)
        ) from None


def applies_router_weights(product: Projection) -> bool:
    """NVFP4's kernel folds its global scale into them, where a bias would meet it too."""
    return not (product.bias and product.format.layout == NVFP4)


def _serve(product: Projection, capabilities: Capabilities, activation: str, tp: int) -> Operation:
    format = product.format
    if format.layout == FOREIGN:
        raise Unfit(
            "this format is unknown" if format.is_unknown else "no kernel reads this format"
        )
    if product.experts:
        _check_experts(product.experts, format)
    shard = exact_shard(product, tp)
    lowering, kernel = _choose(product, shard, capabilities, activation)
    act_order = _is_reordered(format, lowering)
    state = linear_state(activation, scratch=kernel.has(scratch=1), act_order=act_order)
    transform = None if lowering.is_direct else _transform(format, lowering, kernel, capabilities)
    return replace(
        _left_to_engine(product, shard),
        lowering="direct" if lowering.is_direct else "transform",
        unit=kernel.unit,
        variant=kernel.variant,
        exports=kernel.exports,
        transform=transform,
        state=experts_state(weighted=applies_router_weights(product)) if product.experts else state,
    )


def _left_to_engine(product: Projection, shard: Shard) -> Operation:
    experts = product.experts
    return Operation(
        kind=product.kind,
        name=product.name,
        layers=product.layers,
        storage=str(product.format),
        shape=shard.shape | ({"experts": experts.count, "top_k": experts.top_k} if experts else {}),
        lowering="engine",
    )


def _check_experts(experts: Experts, format: Format) -> None:
    if not 1 <= experts.top_k <= experts.count:
        raise Unfit("top_k must be from 1 to the number of experts")
    if format.layout == MXFP4:
        for size in (experts.hidden, experts.intermediate):
            if size % MXFP4.block:
                raise Unfit(
                    f"MXFP4 needs hidden and intermediate sizes that are multiples of "
                    f"{MXFP4.block}: {size} is not divisible by block size {MXFP4.block}"
                )
    if format.act_order:
        raise Unfit("no kernel for experts computes act-order")


def _choose(
    product: Projection, shard: Shard, capabilities: Capabilities, activation: str
) -> tuple[Lowering, Offer]:
    """The smallest lowering that some kernel takes, and the preferred kernel for it."""
    format = product.format
    typed = capabilities.matching(
        operation=product.kind, activation=activation, weight=format.values
    )
    typed = [kernel for kernel in typed if kernel.has(bias=1) or not product.bias]
    lowerings = _lowerings(product, shard, [kernel.tiles for kernel in typed if kernel.tiles])
    served = [
        (lowering, kernel)
        for kernel in typed
        for lowering in lowerings.get(kernel.tiles, ())
        if lowering.group == kernel.traits.get("group")
        and (kernel.has(act_order=1) or not _is_reordered(format, lowering))
    ]
    if served:
        return min(served, key=lambda pair: pair[0].size)
    (first, *_), *_ = lowerings.values()
    raise Unfit(
        f"{capabilities.origin} has no {product.kind} kernel for {activation} activations and "
        f"{format.values} weights with {_scales(format, first)}{' and a bias' * product.bias}"
    )


def _lowerings(
    product: Projection, shard: Shard, offered: list[Tiles]
) -> dict[Tiles, tuple[Lowering, ...]]:
    """By the tiles that they fill. With none on offer, a refusal speaks of Marlin's."""
    lowerings, misfits = {}, []
    for tiles in dict.fromkeys(offered or [MARLIN_TILES]):
        try:
            lowerings[tiles] = candidates(product.format, shard, product.kind, tiles)
        except Unfit as misfit:
            misfits.append(misfit)
    if not lowerings:
        raise misfits[0]
    return lowerings


def _transform(
    format: Format, lowering: Lowering, kernel: Offer, capabilities: Capabilities
) -> Transform:
    transform = Transform(
        target=f"Marlin {format.values}",
        padded={"k": lowering.k, "n": lowering.n} if lowering.padded else None,
    )
    if not lowering.repacked:
        return transform
    # Other layouts are first rearranged into GPTQ's on the host.
    in_blocks = (format.columns, format.group) == (_BLOCK, _BLOCK)
    whole_blocks = in_blocks and lowering.n % _BLOCK == lowering.k % _BLOCK == 0
    export = str(kernel.traits["block_repack" if whole_blocks else "repack"])
    if unit := capabilities.unit_exporting(export):
        return replace(transform, unit=unit, export=export)
    raise Unfit(f"the weight must be repacked, and {capabilities.origin} has no {export}")


def _is_reordered(format: Format, lowering: Lowering) -> bool:
    return format.act_order and lowering.group != PER_CHANNEL


def _scales(format: Format, lowering: Lowering) -> str:
    if lowering.group == PARTIAL_ACT_ORDER:
        return "act-order over a part of K"
    if lowering.group == PER_CHANNEL:
        return "one scale for each channel"
    return f"group size {lowering.group}" + (" and act-order" if format.act_order else "")

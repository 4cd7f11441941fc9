"""One rank's share of a weight under tensor parallelism."""

from msgspec import Struct

from kbuild.llm.checkpoints.model import Projection, Span
from kbuild.llm.formats import MARLIN, PER_CHANNEL, Format
from kbuild.llm.formats.weights import MARLIN_TILE_ROWS, ceil_div, round_up

_TILE_COLUMNS = 64


class Unfit(Exception):
    """Why a shape cannot be served. It becomes the requirement of a MissingCapability."""


class Shard(Struct, frozen=True):
    k: int
    n: int
    full_k: int  # before it was split

    @property
    def shape(self) -> dict[str, int]:
        return {"k": self.k, "n": self.n}


def pieces_per_rank(span: Span, tp: int) -> int:
    if span.padded and tp > 1:
        return round_up(ceil_div(span.count, tp), _TILE_COLUMNS)
    if span.count % tp and not (span.replicated and tp % span.count == 0):
        raise Unfit(f"{span.count} {span.what} cannot be split over {tp} ranks")
    return ceil_div(span.count, tp)


def largest_shard(product: Projection, tp: int) -> Shard:
    """The largest share of an unquantised weight, which the engine may split unevenly."""
    return _shard(product, tp, [ceil_div(span.count, tp) * span.size for span in product.spans])


def exact_shard(product: Projection, tp: int) -> Shard:
    """Every rank's share of a quantised weight. No group, block or word may lie on two ranks."""
    widths = [pieces_per_rank(span, tp) * span.size for span in product.spans]
    shard, format = _shard(product, tp, widths), product.format
    if product.split == "K" and tp > 1:
        _check_groups(format, shard.full_k, shard.k, tp)
    if product.split == "N" and (tp > 1 or product.experts):
        for width in widths:
            _require(width, format.columns, f"block size {format.columns}")
    layout = format.layout
    if layout.block > 1:
        _require(shard.k, layout.block, f"block size {layout.block}")
    elif layout == MARLIN:
        _require(shard.k, MARLIN_TILE_ROWS, f"the {MARLIN_TILE_ROWS} rows of a stored tile")
        for width in widths if product.split == "N" else [shard.n]:
            _require(width, _TILE_COLUMNS, f"the {_TILE_COLUMNS} columns of a stored tile")
    elif layout.packed_axis and layout.word_bits % format.bits == 0:
        per_word = layout.word_bits // format.bits
        whole = shard.k if layout.packed_axis == "K" else shard.n
        for extent in widths if product.split == layout.packed_axis else [whole]:
            _require(extent, per_word, f"the {per_word} values in a word")
    return shard


def _shard(product: Projection, tp: int, widths: list[int]) -> Shard:
    n, k = product.weight.shape
    if product.split == "K":
        return Shard(sum(widths), n, full_k=k)
    return Shard(k, sum(widths) if product.split else n, full_k=k)


def _check_groups(format: Format, whole: int, share: int, tp: int) -> None:
    # Under act-order every rank keeps all the scales, and each row names its own group.
    if format.act_order or format.group == PER_CHANNEL or format.group >= whole:
        return
    if share % format.group:
        size = "block size" if format.layout.block > 1 or format.columns > 1 else "group size"
        raise Unfit(
            f"{ceil_div(whole, format.group)} groups cannot be split over {tp} ranks ({share} is "
            f"not divisible by {size} {format.group}), and padding cannot mend that"
        )


def _require(extent: int, step: int, what: str) -> None:
    if extent % step:
        raise Unfit(f"{extent} is not divisible by {what}")

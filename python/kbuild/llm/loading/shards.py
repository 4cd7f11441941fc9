"""One rank's part of a product's matrix."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from kbuild.llm.admission.sharding import pieces_per_rank
from kbuild.llm.checkpoints.model import Projection, Span
from kbuild.llm.packing.matrix import Matrix, side_by_side


def rank_matrix(product: Projection, parts: Sequence[Matrix], rank: int, tp: int) -> Matrix:
    """`parts` is the whole matrix, or one for each of the product's spans."""
    if product.split is None:
        return parts[0]
    if product.split == "K":
        shard = parts[0].rows(_share(product.spans[0], rank, tp))
        # The ranks' results are summed, so only one may add the bias.
        return replace(shard, bias=None) if rank else shard
    if len(parts) < len(product.spans):
        parts = list(_by_span(parts[0], product.spans))
    return side_by_side(
        [
            part.columns(run)
            for part, span in zip(parts, product.spans, strict=True)
            for run in _unmixed(_share(span, rank, tp), span)
        ]
    )


def _share(span: Span, rank: int, tp: int) -> slice:
    pieces = pieces_per_rank(span, tp)
    first = rank * span.count // tp if span.replicated else rank * pieces
    return slice(first * span.size, (first + pieces) * span.size)


def _unmixed(share: slice, span: Span) -> list[slice]:
    """Every piece's queries, then every piece's keys, then the values."""
    if not span.mixed:
        return [share]
    pieces = range(share.start, share.stop, span.size)
    bounds = pairwise(accumulate(span.mixed, initial=0))
    return [slice(piece + start, piece + stop) for start, stop in bounds for piece in pieces]


def _by_span(matrix: Matrix, spans: Sequence[Span]) -> Iterator[Matrix]:
    stop = 0
    for span in spans:
        start, stop = stop, stop + span.count * span.size
        yield matrix.columns(slice(start, stop))

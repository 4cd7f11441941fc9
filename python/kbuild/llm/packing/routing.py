"""The tables that tell the mixture-of-experts product which rows go to which expert."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
from numpy.typing import ArrayLike

from kbuild.errors import BoundaryMismatch
from kbuild.llm.packing.arrays import INTEGERS, Array, checked, one_of, within
from kbuild.llm.packing.weight import Moved, Tensor

_BLOCK_SIZES = (8, 16, 32, 48, 64)
_MOST_FILL = 0.9  # of a block, on average: vLLM's choice


@dataclass(frozen=True, slots=True, eq=False)
class Routing(Generic[Tensor]):
    """Pairs, numbered token * top_k + slot, in blocks that each belong to one expert."""

    sorted_token_ids: Tensor  # blocks are filled up with a number past the last pair
    expert_ids: Tensor  # one for each block; -1 skips it
    padded_count: Tensor  # [1]: how much of sorted_token_ids is in use
    block_size: int
    top_k: int

    def to(self, put: Callable[[Any], Moved]) -> "Routing[Moved]":
        """These tables with `put`, such as `cupy.asarray`, applied to each."""
        tables = put(self.sorted_token_ids), put(self.expert_ids), put(self.padded_count)
        return Routing(*tables, self.block_size, self.top_k)

    def flattened(self) -> tuple[Any, ...]:
        """Its fields, as a torch operator takes them."""
        tables = self.sorted_token_ids, self.expert_ids, self.padded_count
        return *tables, self.block_size, self.top_k


def route(topk_ids: ArrayLike, experts: int, block_size: int | None = None) -> Routing[Array]:
    """The tables for the router's choices [tokens, top_k], where -1 is another rank's expert.

    Their shapes do not depend on the choices, so a captured graph can be given new ones in place.
    By default the blocks are the smallest that hold an expert's average share of the pairs.
    """
    if experts < 1:
        raise BoundaryMismatch("experts", "at least 1", str(experts))
    choices = checked("topk_ids", topk_ids, INTEGERS, ("tokens", "top_k"))
    expert_of_pair = within("topk_ids", choices, -1, experts - 1).reshape(-1).astype(np.int32)
    pairs = len(expert_of_pair)
    if block_size is None:
        roomy = (size for size in _BLOCK_SIZES if pairs / experts / size < _MOST_FILL)
        block_size = next(roomy, _BLOCK_SIZES[-1])
    one_of("block_size", block_size, _BLOCK_SIZES)

    chosen, counts = np.unique(expert_of_pair, return_counts=True)
    blocks = -(-counts // block_size)
    padding = blocks * block_size - counts
    places = np.arange(pairs) + np.repeat(padding.cumsum() - padding, counts)

    # A size that depends on no choice: each expert, and -1, pads by less than a block.
    most_blocks = (pairs + min(experts + 1, pairs) * (block_size - 1)) // block_size
    sorted_token_ids = np.full(most_blocks * block_size, pairs, np.int32)
    sorted_token_ids[places] = np.argsort(expert_of_pair, kind="stable")
    expert_ids = np.full(most_blocks, -1, np.int32)
    expert_ids[: blocks.sum()] = np.repeat(chosen, blocks)
    padded_count = np.array([blocks.sum() * block_size], np.int32)
    return Routing(sorted_token_ids, expert_ids, padded_count, block_size, choices.shape[1])

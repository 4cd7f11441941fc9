"""A quantised matrix between a checkpoint's format and Marlin's, where it can be cut and joined."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kbuild.errors import BoundaryMismatch
from kbuild.llm.packing.arrays import Array
from kbuild.llm.packing.weight import BITS, Format
from kbuild.llm.packing.words import select_rows

_BY_COLUMN = ("words", "scales", "zeros", "bias")


@dataclass(frozen=True, slots=True, eq=False)
class Matrix:
    format: Format
    k: int
    group_size: int  # as in a Weight
    words: Array  # GPTQ's; what the last row holds beyond K means nothing
    scales: Array  # [groups, N], at their real values; for MXFP4, the exponents
    zeros: Array | None = None  # [groups, N]
    bias: Array | None = None  # [N]
    g_idx: Array | None = None  # act-order: each row's group
    global_scale: Array | None = None  # [1]

    @property
    def n(self) -> int:
        return int(self.words.shape[1])

    @property
    def bits(self) -> int:
        return BITS[self.format]

    def columns(self, span: slice) -> "Matrix":
        cut: dict[str, Any] = {name: each[..., span] for name, each in _by_column(self).items()}
        return replace(self, **cut)

    def rows(self, span: slice) -> "Matrix":
        """They start with a group, unless each row names its own."""
        start, stop, per_word = span.start, span.stop, 32 // self.bits
        if (start, stop) == (0, self.k):
            return self
        if start % per_word:
            words = select_rows(self.words, np.arange(start, stop), self.bits)
        else:
            words = self.words[start // per_word : -(-stop // per_word)]
        part = replace(self, k=stop - start, words=words)
        if self.g_idx is not None:
            return replace(part, group_size=0, g_idx=self.g_idx[span])
        if self.group_size == -1:
            return part
        groups = slice(start // self.group_size, -(-stop // self.group_size))
        zeros = None if self.zeros is None else self.zeros[groups]
        return replace(part, scales=self.scales[groups], zeros=zeros)


@dataclass(frozen=True, slots=True, eq=False)
class AwqMatrix(Matrix):
    """Its words are still AWQ's, [K, N / 8]. It is cut only between them, and never padded."""

    @property
    def n(self) -> int:
        return int(self.scales.shape[1])

    def columns(self, span: slice) -> Matrix:
        words = self.words[:, span.start // 8 : span.stop // 8]
        return replace(Matrix.columns(self, span), words=words)

    def rows(self, span: slice) -> Matrix:
        return replace(Matrix.rows(self, span), words=self.words[span])


def side_by_side(parts: Sequence[Matrix]) -> Matrix:
    """The columns of matrices that agree in all else, but for NVFP4's global scale."""
    if len(parts) == 1:
        return parts[0]
    if overall := [part.global_scale for part in parts if part.global_scale is not None]:
        parts = [_under_global_scale(part, max(overall, key=np.linalg.norm)) for part in parts]
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts], axis=-1)
        for name in _by_column(parts[0])
    }
    return replace(parts[0], **joined)


def _under_global_scale(matrix: Matrix, largest: Array) -> Matrix:
    """The groups' scales make up the difference, to the four bits that the kernel keeps of them."""
    own = matrix.global_scale
    if own is None or own == largest:
        return matrix
    ratio = own.item() / largest.item() if largest else math.nan
    if not 0 <= ratio <= 1:
        actual = f"{own.item():g} and {largest.item():g}"
        raise BoundaryMismatch("global scales", "finite numbers of one sign", actual)
    fractions, exponents = np.frexp(matrix.scales * ratio)
    scales = np.ldexp(np.round(fractions * 16) / 16, exponents)
    return replace(matrix, scales=scales, global_scale=largest)


def _by_column(matrix: Matrix) -> dict[str, Array]:
    return {name: each for name in _BY_COLUMN if (each := getattr(matrix, name)) is not None}

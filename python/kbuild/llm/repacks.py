"""The repacks that run on the GPU, for weights that are there already. They are declared calls.

The declarations stand here and not in the recipe, so that they serve the bundles of every release.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from kbuild.errors import BoundaryMismatch, KernelError, MissingArtifact
from kbuild.runtime.linking import LinkedUnits

if TYPE_CHECKING:
    from kbuild._native import Tensor

_Out = TypeVar("_Out", bound="Tensor")

_UNIT = "vllm_marlin"
_OPERATOR = f"ferrum.cuda.{_UNIT}"

_BITS = "bits in (4, 8)"
_TILES = "min(K, N) > 0 and K % 16 == 0 and N % 64 == 0"
_BLOCKS = "min(N, K) > 0 and N % 128 == 0 and K % 128 == 0"
_SOME_COLUMNS, _SOME_ROWS = "N > 0", "K > 0"
_DECLARATIONS = {
    "ferrum_vllm_gptq_marlin_repack": f"""
        qweight: i32[words, N], perm: i32[K]?, out: out i32[K / 16, N * bits / 2],
        K: i32 := words * (32 / bits), N: i32, bits: i32, has_perm: i32, device, stream -> status
        where {_BITS}, {_TILES}""",
    "ferrum_block_fp8_group128_repack": f"""
        weight: e4m3|u8[N, K], out: out i32[K / 16, 4 * N], K: i32, N: i32, stream -> status
        where {_BLOCKS}""",
    "ferrum_block_fp8_group128_scales": f"""
        scales: bf16[n_blocks, k_blocks], out: out f16[k_blocks, N],
        K: i32 := 128 * k_blocks, N: i32 := 128 * n_blocks, stream -> status
        where {_SOME_COLUMNS}, {_SOME_ROWS}""",
}
# The argument that BoundaryMismatch names for each condition, and what it expects of it.
_IN_WORDS = {
    _BITS: ("bits", "4 or 8"),
    _TILES: ("qweight", "K in steps of 16, N in steps of 64"),
    _BLOCKS: ("weight", "N and K in steps of 128"),
    _SOME_COLUMNS: ("scales' N", "at least 1"),
    _SOME_ROWS: ("scales' K", "at least 1"),
}


class Repacks(LinkedUnits):
    def repack_gptq(
        self,
        qweight: "Tensor",
        out: _Out,
        *,
        bits: int = 4,
        perm: "Tensor | None" = None,
        stream: object = None,
    ) -> _Out:
        """GPTQ's qweight to the `values` of a Weight."""
        repack = self._repacks["ferrum_vllm_gptq_marlin_repack"]
        repack(qweight, perm, out, bits, perm is not None, stream=stream)
        return out

    def repack_block_fp8(self, weight: "Tensor", out: _Out, *, stream: object = None) -> _Out:
        """E4M3 [N, K] to the `values` of a Weight."""
        self._repacks["ferrum_block_fp8_group128_repack"](weight, out, stream=stream)
        return out

    def repack_block_fp8_scales(
        self, scales: "Tensor", out: _Out, *, stream: object = None
    ) -> _Out:
        """Block scales in bfloat16 to the `scales` of a Weight."""
        self._repacks["ferrum_block_fp8_group128_scales"](scales, out, stream=stream)
        return out

    @cached_property
    def _repacks(self) -> dict[str, Callable[..., Any]]:
        from kbuild.calls.binding import Conduct, OpenUnit, bind

        if _OPERATOR not in self._unit_operators:
            raise MissingArtifact(_UNIT, _OPERATOR)
        place = self._unit_operators.index(_OPERATOR)
        library = OpenUnit(self.units[place], "cuda", _DECLARATIONS, partial(self._symbol, place))
        # As every other operation, these write to a tensor whether or not it requires grad.
        conduct = Conduct(_mismatch, _failure, self._check_gpu, heeds_autograd=False)
        return {export: bind(export, library, conduct) for export in _DECLARATIONS}


def _mismatch(kind: type, export: str, argument: str, expected: str, actual: str) -> Exception:
    argument, expected = _IN_WORDS.get(expected, (argument, expected))
    return BoundaryMismatch(argument, expected, actual.removeprefix(f"{argument} = "))


def _failure(export: str, reason: str, status: int | None) -> Exception:
    return KernelError(export, reason.removeprefix(f"{export}: "), status)

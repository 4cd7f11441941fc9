"""Links a verified bundle, and checks tensors on their way to its exports."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, type_check_only

from kbuild.llm.kernels import Sizes
from kbuild.packing import Routing, Weight
from kbuild.resolver.verified import VerifiedBundle

@type_check_only
class Tensor(Protocol):
    def __dlpack__(self, *, stream: Any) -> Any: ...

# A handle as an int, a stream of torch or CuPy, or any object with __cuda_stream__.
_Stream: TypeAlias = object
_Out = TypeVar("_Out", bound=Tensor)

def signatures() -> dict[str, dict[str, str]]: ...

class LinkedBundle:
    def __init__(
        self, verified: VerifiedBundle, unserved: Mapping[int, Sequence[str]] = {}
    ) -> None: ...
    def _symbol(self, unit: int, name: str) -> int: ...
    def _take_error(self, unit: int) -> str | None: ...

class BuiltInBundle(LinkedBundle):
    def __init__(
        self, verified: VerifiedBundle, unserved: Mapping[int, Sequence[str]] = {}
    ) -> None: ...
    def _typed_functions(self) -> dict[str, Callable[..., None]]: ...
    def linear_sizes(self, weight: Weight[Tensor], rows: int) -> Sizes: ...
    def linear(
        self,
        a: Tensor,
        weight: Weight[Tensor],
        out: _Out,
        workspace: Tensor,
        scratch: Tensor,
        *,
        atomic_add: bool = False,
        fp32_reduce: bool = True,
        stream: _Stream = None,
    ) -> _Out: ...
    def classic_sizes(self, weight: Weight[Tensor]) -> Sizes: ...
    def classic_linear(
        self,
        a: Tensor,
        weight: Weight[Tensor],
        out: _Out,
        workspace: Tensor,
        *,
        first_column: int = 0,
        stream: _Stream = None,
    ) -> _Out: ...
    def grouped_sizes(self, weight: Weight[Tensor]) -> Sizes: ...
    def grouped_linear(
        self,
        a: Tensor,
        weight: Weight[Tensor],
        out: _Out,
        workspace: Tensor,
        row_offsets: Tensor,
        row_counts: Tensor,
        *,
        max_rows: int = 64,
        active_experts: Tensor | None = None,
        first_column: int = 0,
        stream: _Stream = None,
    ) -> _Out: ...
    def experts_sizes(self, weight: Weight[Tensor], routing: Routing[Tensor]) -> Sizes: ...
    def experts(
        self,
        a: Tensor,
        weight: Weight[Tensor],
        routing: Routing[Tensor],
        out: _Out,
        workspace: Tensor,
        scratch: Tensor,
        *,
        topk_weights: Tensor | None = None,
        atomic_add: bool = False,
        fp32_reduce: bool = True,
        stream: _Stream = None,
    ) -> _Out: ...
    def set_profile(
        self,
        path: str | os.PathLike[str],
        *,
        commit_sha: str | None = None,
        env_hash: str | None = None,
        model: str | None = None,
        concurrency: int = 1,
        runtime_flags_json: str | None = None,
    ) -> None: ...
    def clear_profile(self) -> None: ...
    def attention_sizes(
        self, query: Tensor, max_seq_len: int, *, window: int | None = None
    ) -> Sizes: ...
    def attention(
        self,
        query: Tensor,
        key_cache: Tensor,
        value_cache: Tensor,
        block_tables: Tensor,
        seq_lens: Tensor,
        out: _Out,
        scratch: Tensor | None = None,
        *,
        max_seq_len: int,
        scale: float | None = None,
        k_scale: Tensor | None = None,
        v_scale: Tensor | None = None,
        version: Literal[1, 2] | None = None,
        window: int | None = None,
        softcap: float | None = None,
        sinks: Tensor | None = None,
        alibi_slopes: Tensor | None = None,
        stream: _Stream = None,
    ) -> _Out: ...
    def attention_addressed(
        self,
        query: Tensor,
        block_addresses: Tensor,
        seq_lens: Tensor,
        out: _Out,
        scratch: Tensor | None = None,
        *,
        kv_heads: int,
        max_seq_len: int,
        scale: float | None = None,
        k_scale: Tensor | None = None,
        v_scale: Tensor | None = None,
        version: Literal[1, 2] | None = None,
        stream: _Stream = None,
    ) -> _Out: ...

"""A model as admission sees it: its attention and its products, with equal layers folded."""

from msgspec import Struct

from kbuild.llm.formats import Axis, Format
from kbuild.llm.formats.weights import StoredWeight


class Span(Struct, frozen=True):
    """A stretch of an axis that tensor parallelism deals out: `count` pieces of `size`."""

    count: int
    size: int = 1
    what: str = "channels"
    replicated: bool = False  # more ranks than pieces may share each piece, as with KV heads
    padded: bool = False  # engines fill it up to a multiple of the ranks, as with a vocabulary
    mixed: tuple[int, ...] = ()  # the sizes of what each piece holds in turn, as with Q, K and V


class Feature(Struct, frozen=True):
    """Something that attention does beyond a softmax over the whole context."""

    text: str
    trait: str | None = None  # by which a variant says that it computes this
    value: int | float = True
    idle_up_to: int | None = None  # in so short a context, it changes nothing


class Attention(Struct, frozen=True, kw_only=True):
    layers: tuple[int, ...]
    query_heads: int
    kv_heads: int
    head_dim: int
    features: tuple[Feature, ...] = ()
    scale: float | None = None
    alibi_slopes: tuple[float, ...] = ()

    @property
    def query_span(self) -> Span:
        return Span(self.query_heads, self.head_dim, "query heads")

    @property
    def kv_span(self) -> Span:
        return Span(self.kv_heads, self.head_dim, "KV heads", replicated=True)

    @property
    def geometry(self) -> str:
        return f"query_heads={self.query_heads}, kv_heads={self.kv_heads}, head_dim={self.head_dim}"


class Experts(Struct, frozen=True, kw_only=True):
    hidden: int
    intermediate: int
    count: int
    top_k: int

    @property
    def geometry(self) -> str:
        return (
            f"hidden={self.hidden}, intermediate={self.intermediate}, "
            f"experts={self.count}, top_k={self.top_k}"
        )


class Projection(Struct, frozen=True, kw_only=True):
    """A linear layer, or one of the two products of a layer's experts."""

    name: str
    weight: StoredWeight
    split: Axis | None = None  # the axis that `spans` make up; None: each rank has it all
    spans: tuple[Span, ...] = ()
    geometry: str
    layers: tuple[int, ...] = ()
    experts: Experts | None = None
    parts: tuple[str, ...] = ()  # an expert's modules that make it up, unless they are stacked
    bias: bool = False  # of experts, not all of whose kernels take one

    @property
    def format(self) -> Format:
        return self.weight.format

    @property
    def kind(self) -> str:
        return "experts" if self.experts else "linear"

    @property
    def title(self) -> str:
        where = f" (layers {layer_ranges(self.layers)})" if self.layers else ""
        return f"{self.kind} {self.name}{where}"


class Model(Struct, frozen=True, kw_only=True):
    path: str
    family: str
    activation: str
    kv_dtype: str | None  # where the checkpoint declares one
    fused_qkv: bool
    attentions: tuple[Attention, ...]  # they differ in their features and scales alone
    products: tuple[Projection, ...]
    notes: tuple[str, ...] = ()
    layer_prefixes: tuple[str, ...] = ()  # how the names of each layer's tensors start


def layer_ranges(layers: tuple[int, ...]) -> str:
    """(0, 1, 2, 5) as "0-2,5"."""
    firsts = [layer for layer in layers if layer - 1 not in layers]
    lasts = [layer for layer in layers if layer + 1 not in layers]
    runs = zip(firsts, lasts, strict=True)
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)

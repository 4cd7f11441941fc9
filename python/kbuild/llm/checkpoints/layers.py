"""The products that make up one decoder layer."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from kbuild.llm.checkpoints import names
from kbuild.llm.checkpoints.config import Config
from kbuild.llm.checkpoints.families import UNLISTED
from kbuild.llm.checkpoints.model import Attention, Experts, Projection, Span
from kbuild.llm.checkpoints.modules import ModuleFinder
from kbuild.llm.checkpoints.names import AttentionNames, ExpertNames, MlpNames
from kbuild.llm.checkpoints.stacks import DOWN, GATE_UP
from kbuild.llm.checkpoints.strays import SINKS
from kbuild.llm.formats import GPTQ, Axis, Format, foreign
from kbuild.llm.formats.weights import StoredWeight

_Names = TypeVar("_Names", bound=AttentionNames | MlpNames)


class Layer:
    def __init__(self, index: int, config: Config, finder: ModuleFinder) -> None:
        self._index = index
        self._config = config
        self._finder = finder
        self._hidden = config.hidden_size
        self._attention = self._stored(config.family.attention, names.ATTENTIONS)

    @property
    def has_fused_qkv(self) -> bool:
        return len(self._attention.inputs) == 1

    @property
    def stores_sinks(self) -> bool:
        leaves = self._finder.parameters(self._path("self_attn"))
        return any(f"self_attn.{leaf}" in SINKS for leaf in leaves)

    def attention_products(self, attention: Attention) -> Iterator[Projection]:
        query, kv = attention.query_span, attention.kv_span
        geometry = f"hidden={self._hidden}, {attention.geometry}"
        *inputs, output = names.products(self._attention)
        spans: list[tuple[Span, ...]] = [(query,), (kv,), (kv,)]
        ungrouped_glm = self._attention == names.CHATGLM and not self._config.multi_query_attention
        if (self._attention.interleaved or ungrouped_glm) and kv.count > 1:
            qkv = (query.count // kv.count * kv.size, kv.size, kv.size)
            spans = [(Span(kv.count, sum(qkv), kv.what, mixed=qkv),)]
        elif self.has_fused_qkv:
            spans = [(query, kv, kv)]
        for name, each in zip(inputs, spans, strict=True):
            yield self._linear(name, "N", each, geometry)
        yield self._linear(output, "K", (query,), geometry)

    def feed_forward_products(self, *, every_expert: bool) -> Iterator[Projection]:
        config = self._config
        if not config.has_experts(self._index):
            mlp = self._stored(config.family.mlp, names.MLPS)
            yield from self._mlp(mlp, config.intermediate_size_mlp or config.intermediate_size)
            return
        # A checkpoint saved by transformers 5 may have renamed the family's own block.
        usual = config.family.experts
        moe = next(filter(self._holds_experts, (usual, *names.EXPERT_BLOCKS)), usual)
        width = config.moe_intermediate_size or config.intermediate_size
        yield from self._experts(moe, width, every_expert)
        router = self._first_stored(moe.block, (usual.router, moe.router, *names.ROUTERS))
        yield self._router(router or f"{moe.block}.{usual.router}", config.num_experts)

        shared = self._first_stored(moe.block, names.SHARED_EXPERTS, ".down_proj")
        shared_width = config.shared_expert_intermediate_size or config.n_shared_experts * width
        if shared or shared_width:
            block = shared or f"{moe.block}.shared_expert{'s' * bool(config.n_shared_experts)}"
            mlps = [each.within(block) for each in names.MLPS]
            yield from self._mlp(
                self._stored(mlps[0], [*mlps, names.GRANITE_MLP]), shared_width or width
            )
            if usual.shared_gate or self._first_stored(moe.block, ["shared_expert_gate"]):
                yield self._router(f"{moe.block}.shared_expert_gate", 1)

    def _mlp(self, mlp: MlpNames, stated: int) -> Iterator[Projection]:
        *inputs, output = names.products(mlp)
        stored = None if self._config.family.transposed else self._outputs(inputs[0])
        width = Span(stated if stored is None else stored // mlp.halves)
        geometry = f"hidden={self._hidden}, intermediate={width.count}"
        for name in inputs:
            yield self._linear(name, "N", (width,) * mlp.halves, geometry)
        yield self._linear(output, "K", (width,), geometry)

    def _experts(self, moe: ExpertNames, stated: int, every_expert: bool) -> Iterator[Projection]:
        config, block, (gate, up, down) = self._config, f"{moe.block}.experts", moe.gate_up_down
        width = self._outputs(f"{block}.0.{gate}") or stated
        experts = Experts(
            hidden=self._hidden,
            intermediate=width,
            count=config.num_experts,
            top_k=config.num_experts_per_tok,
        )
        # The gate and the up projection share one launch, however they are stored.
        halves: tuple[tuple[str, Axis, tuple[str, ...]], ...] = (
            (GATE_UP, "N", (gate, up)),
            (DOWN, "K", (down,)),
        )
        for name, split, parts in halves:
            spans = (Span(width),) * len(parts)
            shape = self._shape(split, spans)
            format = self._finder.stacked(self._path(block), name, shape) or self._common_format(
                moe, parts, self._shape(split, spans[:1]), every_expert
            )
            yield Projection(
                name=f"{block}.{name}",
                weight=StoredWeight(format, shape),
                split=split,
                spans=spans,
                geometry=experts.geometry,
                experts=experts,
                parts=parts,
                bias=self._experts_have_bias(self._path(block), name, parts, format),
            )

    def _experts_have_bias(
        self, block: str, product: str, parts: tuple[str, ...], format: Format
    ) -> bool:
        config = self._config
        declared = config.mlp_bias or config.use_bias
        # AutoGPTQ stores a bias of zeros for every module, even where the family's code has none.
        if format.layout == GPTQ and config.family is not UNLISTED and not declared:
            return False
        leaves = self._finder.expert_leaves(block, product, parts, config.num_experts)
        return "bias" in leaves if leaves else declared

    def _common_format(
        self, moe: ExpertNames, parts: tuple[str, ...], shape: tuple[int, int], every_expert: bool
    ) -> Format:
        finder, block, found = self._finder, f"{moe.block}.experts", set()
        count = self._config.num_experts if every_expert or finder.headers else 1
        for part in parts:
            modules = [self._path(f"{block}.{expert}.{part}") for expert in range(count)]
            first = finder.declared(modules[0])
            # Where some experts' files are not downloaded, the others speak for them.
            listed = {each: tensors for each in modules if (tensors := finder.tensors(each))}
            expected = finder.has_usual_names or bool(listed)
            for module in modules:
                if module not in listed:
                    finder.require_elsewhere(module, first, expected=expected)
            for module in listed or modules:
                declared = finder.declared(module) if every_expert else first
                found.add(finder.weight(module, shape, declared, listed.get(module, {})).format)
        if len(found) > 1:
            return foreign(f"experts in several formats ({'; '.join(sorted(map(str, found)))})")
        return found.pop()

    def _linear(self, name: str, split: Axis, spans: tuple[Span, ...], geometry: str) -> Projection:
        shape, transposed = self._shape(split, spans), self._config.family.transposed
        weight = self._finder.projection(self._path(name), shape, transposed=transposed)
        return Projection(name=name, weight=weight, split=split, spans=spans, geometry=geometry)

    def _router(self, name: str, outputs: int) -> Projection:
        weight = self._finder.router(self._path(name), (outputs, self._hidden))
        return Projection(name=name, weight=weight, geometry=f"hidden={self._hidden}")

    def _shape(self, split: Axis, spans: tuple[Span, ...]) -> tuple[int, int]:
        extent = sum(span.count * span.size for span in spans)
        return (extent, self._hidden) if split == "N" else (self._hidden, extent)

    def _stored(self, usual: _Names, others: Sequence[_Names]) -> _Names:
        """The names that the headers bear out best. The usual ones win a tie."""

        def evidence(candidate: _Names) -> tuple[int, bool]:
            found = [self._finder.lists(self._path(name)) for name in names.products(candidate)]
            # Only where nothing is known of the family may a gate be absent by design.
            return sum(found), all(found) and self._config.family is UNLISTED

        return max([usual, *others], key=evidence) if self._finder.headers else usual

    def _first_stored(self, block: str, children: Sequence[str], below: str = "") -> str | None:
        modules = (f"{block}.{child}" for child in children)
        return next((m for m in modules if self._finder.tensors(self._path(m + below))), None)

    def _holds_experts(self, moe: ExpertNames) -> bool:
        experts = self._path(f"{moe.block}.experts")
        first = (f"{experts}.0.{part}" for part in moe.gate_up_down)
        return any(map(self._finder.lists, (experts, *first))) or self._finder.has_stack(experts)

    def _outputs(self, name: str) -> int | None:
        return self._finder.outputs(self._path(name), self._finder.tensors(self._path(name)))

    @property
    def prefix(self) -> str:
        return self._finder.stored_name(self._path(""))

    def _path(self, name: str) -> str:
        return f"{self._finder.stack}.{self._index}.{name}"

"""The products that make up one decoder layer."""

from collections.abc import Iterator

from kbuild.llm.checkpoints.config import Config
from kbuild.llm.checkpoints.model import Attention, Experts, Projection, Span
from kbuild.llm.checkpoints.modules import ModuleFinder
from kbuild.llm.checkpoints.safetensors import FLOATS
from kbuild.llm.formats import UNQUANTISED, Axis, Format, foreign
from kbuild.llm.formats.weights import StoredWeight


class Layer:
    def __init__(self, index: int, config: Config, finder: ModuleFinder) -> None:
        self._index = index
        self._config = config
        self._finder = finder
        self._hidden = config.hidden_size

    @property
    def has_fused_qkv(self) -> bool:
        return self._is_fused("self_attn.qkv_proj", "self_attn.q_proj")

    def attention_products(self, attention: Attention) -> Iterator[Projection]:
        query, kv = attention.query_span, attention.kv_span
        geometry = f"hidden={self._hidden}, {attention.geometry}"
        if self.has_fused_qkv:
            yield self._linear("self_attn.qkv_proj", "N", (query, kv, kv), geometry)
        else:
            for name, span in (("q_proj", query), ("k_proj", kv), ("v_proj", kv)):
                yield self._linear(f"self_attn.{name}", "N", (span,), geometry)
        yield self._linear("self_attn.o_proj", "K", (query,), geometry)

    def feed_forward_products(self, *, every_expert: bool) -> Iterator[Projection]:
        config, family = self._config, self._config.family
        if not config.has_experts(self._index):
            yield from self._mlp("mlp", config.intermediate_size)
            return
        # A checkpoint saved by transformers 5 may have renamed the family's own block.
        renamed = self._finder.stacked(self._path("mlp.experts"), "down_proj")
        block = "mlp" if renamed else family.moe_block
        yield from self._experts(f"{block}.experts", every_expert)
        yield self._router(f"{block}.{family.router}", config.num_experts)
        if config.shared_expert_intermediate_size:
            yield from self._mlp(f"{block}.shared_expert", config.shared_expert_intermediate_size)
            yield self._router(f"{block}.shared_expert_gate", 1)

    def _mlp(self, block: str, stated: int) -> Iterator[Projection]:
        fused = self._is_fused(f"{block}.gate_up_proj", f"{block}.gate_proj")
        names, halves = (["gate_up_proj"], 2) if fused else (["gate_proj", "up_proj"], 1)
        stored = self._outputs(f"{block}.{names[0]}")
        width = Span(stated if stored is None else stored // halves)
        geometry = f"hidden={self._hidden}, intermediate={width.count}"
        for name in names:
            yield self._linear(f"{block}.{name}", "N", (width,) * halves, geometry)
        yield self._linear(f"{block}.down_proj", "K", (width,), geometry)

    def _experts(self, block: str, every_expert: bool) -> Iterator[Projection]:
        config, (gate, up, down) = self._config, self._config.family.gate_up_down
        stated = config.moe_intermediate_size or config.intermediate_size
        width = self._outputs(f"{block}.0.{gate}") or stated
        experts = Experts(
            hidden=self._hidden,
            intermediate=width,
            count=config.num_experts,
            top_k=config.num_experts_per_tok,
        )
        # The gate and the up projection share one launch, however they are stored.
        halves: tuple[tuple[str, Axis, tuple[str, ...]], ...] = (
            ("gate_up_proj", "N", (gate, up)),
            ("down_proj", "K", (down,)),
        )
        for name, split, parts in halves:
            spans = (Span(width),) * len(parts)
            shape = self._shape(split, spans)
            format = self._stacked_format(block, name, shape) or self._common_format(
                block, parts, self._shape(split, spans[:1]), every_expert
            )
            yield Projection(
                name=f"{block}.{name}",
                weight=StoredWeight(format, shape),
                split=split,
                spans=spans,
                geometry=experts.geometry,
                experts=experts,
                parts=parts,
            )

    def _stacked_format(self, block: str, name: str, shape: tuple[int, int]) -> Format | None:
        tensors = self._finder.stacked(self._path(block), name)
        if not tensors:
            return None
        if "weight" in tensors and tensors["weight"].dtype in FLOATS:
            return UNQUANTISED  # families differ in the order of its axes, and no kernel reads it
        module = self._path(f"{block}.{name}")
        return self._finder.weight(module, shape, self._finder.declared(module), tensors).format

    def _common_format(
        self, block: str, parts: tuple[str, ...], shape: tuple[int, int], every_expert: bool
    ) -> Format:
        finder, found = self._finder, set()
        count = self._config.num_experts if every_expert or finder.headers else 1
        usual = (block, *(f"{block}.0.{part}" for part in self._config.family.gate_up_down))
        expected = finder.has_usual_names and any(finder.lists(self._path(each)) for each in usual)
        for part in parts:
            modules = [self._path(f"{block}.{expert}.{part}") for expert in range(count)]
            first = finder.declared(modules[0])
            # Where some experts' files are not downloaded, the others speak for them.
            listed = {each: tensors for each in modules if (tensors := finder.tensors(each))}
            for module in modules:
                if module not in listed:
                    finder.require_elsewhere(module, first, expected=expected or bool(listed))
            for module in listed or modules:
                declared = finder.declared(module) if every_expert else first
                found.add(finder.weight(module, shape, declared, listed.get(module, {})).format)
        if len(found) > 1:
            return foreign(f"experts in several formats ({'; '.join(sorted(map(str, found)))})")
        return found.pop()

    def _linear(self, name: str, split: Axis, spans: tuple[Span, ...], geometry: str) -> Projection:
        weight = self._finder.projection(self._path(name), self._shape(split, spans))
        return Projection(name=name, weight=weight, split=split, spans=spans, geometry=geometry)

    def _router(self, name: str, outputs: int) -> Projection:
        weight = self._finder.router(self._path(name), (outputs, self._hidden))
        return Projection(name=name, weight=weight, geometry=f"hidden={self._hidden}")

    def _shape(self, split: Axis, spans: tuple[Span, ...]) -> tuple[int, int]:
        extent = sum(span.count * span.size for span in spans)
        return (extent, self._hidden) if split == "N" else (self._hidden, extent)

    def _is_fused(self, fused: str, separate: str) -> bool:
        if self._finder.tensors(self._path(fused)):
            return True
        return self._config.family.fused and not self._finder.tensors(self._path(separate))

    def _outputs(self, name: str) -> int | None:
        return self._finder.outputs(self._path(name), self._finder.tensors(self._path(name)))

    @property
    def prefix(self) -> str:
        return self._finder.stored_name(self._path(""))

    def _path(self, name: str) -> str:
        return f"layers.{self._index}.{name}"

"""Finds a module's weight: in the headers where they list it, else as the settings declare it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

from msgspec.structs import replace

from kbuild.errors import InvalidArtifact
from kbuild.llm.checkpoints.companions import check_companions
from kbuild.llm.checkpoints.safetensors import FLOATS, TensorHeader, Tensors
from kbuild.llm.checkpoints.stacks import DOWN, GATE_UP, find_stack
from kbuild.llm.checkpoints.stored import (
    VALUES,
    holds_weight,
    stored_outputs,
    stored_weight,
    values_leaf,
)
from kbuild.llm.formats import FOREIGN, UNQUANTISED, Format, element_type
from kbuild.llm.formats.doubts import Doubt
from kbuild.llm.formats.scheme import Scheme
from kbuild.llm.formats.weights import StoredWeight, validate

# transformers has moved the language model within multimodal checkpoints more than once.
HEADS = ("lm_head", "language_model.lm_head")
_NESTED = ("model.language_model.", "language_model.model.")
_OTHER_PREFIXES = ("model.", *_NESTED, "language_model.", "llm.model.", "")


class ModuleFinder:
    """Modules are named as within the language model: `layers.0.self_attn.q_proj`."""

    def __init__(
        self,
        scheme: Scheme,
        headers: Mapping[str, Tensors],
        unfinished: frozenset[str] | None,
        *,
        nested: bool,
        stack: str = "model.layers",
    ) -> None:
        self.scheme = scheme
        self.headers = _with_children(headers)
        self.unlisted = 0  # projections that the headers were asked for in vain
        self.doubts: list[Doubt] = []  # tensors of unknown use
        self._unfinished = unfinished
        self.missing: list[InvalidArtifact] = []  # modules without their values
        usual, _, self.stack = stack.rpartition(".")
        prefixes = (f"{usual}.", *_OTHER_PREFIXES)
        stacks = {prefix: f"{prefix}{self.stack}." for prefix in prefixes}
        found = [p for p, start in stacks.items() if any(n.startswith(start) for n in headers)]
        self.has_layers = bool(found)
        self._prefix = (found or prefixes)[0]
        self._spellings = tuple(dict.fromkeys((self._prefix, prefixes[0], *_NESTED * nested)))
        self._judged: set[str] = set()
        # With both its ends under the usual names, a model has its projections under them too.
        self.has_usual_names = all(
            self._prefix + end in headers for end in ("embed_tokens", "norm")
        )
        self._checked: dict[object, StoredWeight] = {}

    def declared(self, module: str) -> Format:
        return self.scheme.format_of([prefix + module for prefix in self._spellings])

    def tensors(self, module: str) -> Tensors:
        tensors = self.parameters(module)
        return tensors if holds_weight(tensors) else {}

    def stored_name(self, module: str) -> str:
        return self._prefix + module

    def parameters(self, module: str) -> Tensors:
        return self.headers.get(self._prefix + module, {})

    def others(self, layers: int) -> Iterator[tuple[int, str, Tensors]]:
        """The layer, name and tensors of each module in these layers that nobody has asked for."""
        within = re.compile(rf"{re.escape(self._prefix + self.stack)}\.([0-9]{{1,9}})(?:\.(.*))?")
        for name, tensors in self.headers.items():
            if name not in self._judged and (found := within.fullmatch(name)):
                owners = accumulate(name.split("."), lambda owner, part: f"{owner}.{part}")
                if int(found[1]) < layers and self._judged.isdisjoint(owners):
                    yield int(found[1]), found[2] or "", tensors

    def lists(self, module: str) -> bool:
        return self._prefix + module in self.headers

    def has_stack(self, experts: str) -> bool:
        return any(find_stack(self.headers, self._prefix + experts, p) for p in (GATE_UP, DOWN))

    def stacked(self, experts: str, product: str, shape: tuple[int, int]) -> Format | None:
        """The format of tensors such as `experts.down_proj_blocks`, which hold all the experts."""
        stack = find_stack(self.headers, self._prefix + experts, product)
        if stack is None:
            return None
        self._judged.add(stack.holder)
        tensors = stack.share(self.headers)
        if not holds_weight(tensors):
            self._require_values(stack.name, self.scheme.base)
            return None
        if "weight" in tensors and tensors["weight"].dtype in FLOATS:
            return UNQUANTISED  # families differ in the order of its axes, and no kernel reads it
        declared = self.declared(stack.name.removeprefix(self._prefix))
        return self._read(stack.name, shape, declared, tensors).format

    def expert_leaves(
        self, experts: str, product: str, parts: Sequence[str], count: int
    ) -> set[str]:
        """What the headers list for a product of any expert, as a lone module would name it."""
        if stack := find_stack(self.headers, self._prefix + experts, product):
            return set(stack.leaves)
        modules = (f"{experts}.{expert}.{part}" for expert in range(count) for part in parts)
        return set().union(*map(self.parameters, modules)) if self.headers else set()

    def outputs(self, module: str, tensors: Tensors) -> int | None:
        return stored_outputs(self._if_stored(self.declared(module)), tensors) if tensors else None

    def projection(self, module: str, shape: tuple[int, int], *, transposed: bool) -> StoredWeight:
        tensors, declared = self.tensors(module), self.declared(module)
        if transposed and (plain := tensors.get("weight")) and plain.dtype in FLOATS:
            tensors = {**tensors, "weight": TensorHeader(plain.dtype, plain.shape[::-1])}
        if not tensors:
            self.require_elsewhere(module, declared, expected=self.has_usual_names)
            self.unlisted += 1
        return self.weight(module, shape, declared, tensors)

    def require_elsewhere(self, module: str, declared: Format, *, expected: bool) -> None:
        """Of a module whose values no header lists: they must be in a file that is absent."""
        if expected or self.lists(module):
            self._require_values(self._prefix + module, declared)

    def router(self, module: str, shape: tuple[int, int]) -> StoredWeight:
        """Quantisers leave routers alone, often without saying so; only a header says otherwise."""
        tensors = self.tensors(module)
        return self.weight(
            module, shape, self.declared(module) if tensors else UNQUANTISED, tensors
        )

    def head(self, shape: tuple[int, int], *, tied: bool) -> StoredWeight:
        declared = self.scheme.format_of(HEADS) if self.scheme.quantises_head else UNQUANTISED
        for name in filter(self.headers.__contains__, HEADS):
            if holds_weight(tensors := self.headers[name]):
                vocabulary = stored_outputs(self._if_stored(declared), tensors) or shape[0]
                return self._read(name, (vocabulary, shape[1]), declared, tensors)
            if not tied:
                self._require_values(name, declared)
        return self._read(HEADS[0], shape, UNQUANTISED if tied else declared, {})

    def weight(
        self, module: str, shape: tuple[int, int], declared: Format, tensors: Tensors
    ) -> StoredWeight:
        return self._read(self._prefix + module, shape, declared, tensors)

    def embedding_type(self) -> str | None:
        table = self.headers.get(f"{self._prefix}embed_tokens", {}).get("weight")
        return element_type(table.dtype) if table and table.dtype in FLOATS else None

    def _read(
        self, name: str, shape: tuple[int, int], declared: Format, tensors: Tensors
    ) -> StoredWeight:
        self._judged.add(name)
        complete = self._is_complete(name)
        key = (shape, declared, complete, *tensors.items())  # thousands of experts are alike
        if (weight := self._checked.get(key)) is None:
            weight = StoredWeight(declared, shape)
            if tensors:
                weight = stored_weight(name, self._if_stored(declared), shape, tensors)
            validate(name, weight)
            if tensors and weight.format.layout != FOREIGN:
                values = values_leaf(tensors)
                self.doubts += (
                    Doubt((leaf,), f"a tensor `{leaf}` beside {weight.format} values", name)
                    for leaf in check_companions(name, weight, values, tensors, complete=complete)
                    if leaf not in self.scheme.idle_tensors
                )
            self._checked[key] = weight = replace(weight, stored=None)
        return weight

    def _if_stored(self, declared: Format) -> Format:
        return self.scheme.base if declared == UNQUANTISED else declared

    def _is_complete(self, name: str) -> bool:
        """Whether every tensor that the module has is in a header that was read."""
        parent = name.rpartition(".")[0]
        holders = (name, parent) if parent.endswith("experts") else (name,)  # they may be stacked
        return self._unfinished is not None and self._unfinished.isdisjoint(holders)

    def _require_values(self, name: str, declared: Format) -> None:
        # A foreign format has its own names for its tensors, and its own refusal.
        if self._is_complete(name) and declared.layout != FOREIGN:
            self._judged.add(name)
            reason = f"its values are missing: it has none of {', '.join(VALUES)}"
            self.missing.append(InvalidArtifact(name, reason))


def _with_children(headers: Mapping[str, Tensors]) -> Mapping[str, Tensors]:
    """What lies below a projection, such as `lora_A.weight`, counts among its tensors."""
    merged = dict(headers)
    for name, tensors in headers.items():
        parent = name.rpartition(".")[0]
        for owner in (parent, parent.rpartition(".")[0]):
            if owner and holds_weight(headers.get(owner, {})):
                below = name.removeprefix(f"{owner}.")
                children = {f"{below}.{leaf}": each for leaf, each in tensors.items()}
                merged[owner] = {**merged[owner], **children}
    return merged

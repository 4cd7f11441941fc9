"""Admission's answer: how each of a model's operations is served."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from kbuild.errors import InvalidArtifact
from kbuild.targets.arch import Arch, Target


class State(Struct, frozen=True):
    """A buffer that the engine keeps for an operation."""

    name: str
    dtype: str
    placement: Literal["paged", "device"] = "device"


class Transform(Struct, frozen=True, kw_only=True):
    """What turns a stored weight into the one that the kernel reads."""

    target: str  # the format that it yields
    unit: str | None = None
    export: str | None = None  # None: the weight is only padded
    padded: Mapping[str, int] | None = None  # the shard's shape once it is filled up with zeros


class Operation(Struct, frozen=True, kw_only=True):
    kind: str  # attention, linear or experts
    name: str
    layers: tuple[int, ...]
    storage: str
    shape: Mapping[str, int]  # of one rank's shard
    lowering: Literal["direct", "transform", "engine"]  # engine: its own dense product
    unit: str | None = None
    variant: str | None = None
    exports: tuple[str, ...] = ()
    transform: Transform | None = None
    state: tuple[State, ...] = ()
    features: Mapping[str, int | float] = {}  # of attention: window, softcap, sinks, alibi
    scale: float | None = None  # of attention's logits; None where it is unknown
    alibi_slopes: tuple[float, ...] = ()  # of all query heads: a rank takes its own stretch


class Report(Struct, frozen=True, kw_only=True):
    """An admitted model. A refusal is raised, not reported."""

    model: str
    family: str
    dtype: str
    kv_dtype: str | None  # None where attention was not asked about
    tp: int
    max_len: int | None = None  # None: the model's whole context
    gpu: str | None = None
    parts: tuple[str, ...]
    qkv: Literal["fused", "separate"]
    operations: tuple[Operation, ...]
    notes: tuple[str, ...] = ()

    @property
    def needs(self) -> dict[str, tuple[str, ...]]:
        """The variants of each unit. A unit that is needed for a repack alone has none."""
        variants: dict[str, set[str]] = {}
        for operation in self.operations:
            if operation.unit and operation.variant:
                variants.setdefault(operation.unit, set()).add(operation.variant)
            if operation.transform and operation.transform.unit:
                variants.setdefault(operation.transform.unit, set())
        return {unit: tuple(sorted(names)) for unit, names in sorted(variants.items())}

    def check_made_for(
        self,
        *,
        dtype: str | None = None,
        kv_dtype: str | None = None,
        tp: int | None = None,
        max_len: int | None = None,
        targets: Sequence[Target] | None = None,
    ) -> None:
        """Raise InvalidArtifact if this report was made for another of the values given."""
        for what, own, wanted in (
            ("activations of type", self.dtype, dtype),
            ("a KV cache of type", self.kv_dtype, kv_dtype),
            ("tensor-parallel", self.tp, tp),
            ("a context of", self.max_len, max_len),
        ):
            if None not in (own, wanted) and own != wanted:
                raise self._made_for(f"{what} {own}, not {wanted}")
        if self.gpu and targets and not any(_runs(each, self.gpu) for each in targets):
            raise self._made_for(f"{self.gpu}, not {' '.join(map(str, targets))}")

    def _made_for(self, difference: str) -> InvalidArtifact:
        reason = f"it was made for {difference}; admit the model again"
        return InvalidArtifact(f"the report on {self.model}", reason)


def _runs(target: Target, gpu_name: str) -> bool:
    gpu = Arch.from_name(gpu_name)
    as_sass = target.sass and target.arch.sass_runs_on(gpu)
    return as_sass or (target.ptx and target.arch.ptx_runs_on(gpu))

"""Reads one layer of an admitted checkpoint for one rank."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, cast

from kbuild.errors import BoundaryMismatch, InvalidArtifact
from kbuild.llm.admission.report import Report
from kbuild.llm.loading.files import TensorFile
from kbuild.llm.loading.matrices import stored_matrix
from kbuild.llm.loading.repack import AWQ_REPACK, Put, device_repack, repacked, stays_awq
from kbuild.llm.loading.shards import rank_matrix
from kbuild.llm.loading.sources import LayerSource, StoredModule, WeightSource
from kbuild.llm.packing.arrays import Array, Half
from kbuild.llm.packing.assembly import untiled
from kbuild.llm.packing.weight import Tensor, Weight

if TYPE_CHECKING:
    from kbuild.llm.kernels import Kernels

_HALVES = {"f16": "float16", "bf16": "bfloat16"}


@dataclass(frozen=True, slots=True, eq=False)
class PackedLayer(Generic[Tensor]):
    """One rank's share of a decoder layer."""

    index: int | None  # None: what lies outside the layers, such as `lm_head` and the embedding
    weights: Mapping[str, Weight[Tensor]]  # by the names of admission's operations
    tensors: Mapping[str, Array]  # all else, whole and on the host, as the checkpoint stores it


@dataclass(frozen=True)
class LayerReader:
    files: Mapping[str, TensorFile]
    report: Report
    gptq_format: str
    rank: int
    put: Put
    kernels: "Kernels | None"

    def read(self, layer: LayerSource) -> PackedLayer[Any]:
        weights = {each.product.name: self._weight(each) for each in layer.weights}
        return PackedLayer(layer.index, weights, self._tensors(layer.others))

    def _weight(self, source: WeightSource) -> Weight[Any]:
        export = device_repack(source, self.put, self.kernels)
        weights = self._untiled(source, keep_awq=export in (None, AWQ_REPACK) and stays_awq(source))
        return repacked(weights, source.operation.kind == "experts", export, self.put, self.kernels)

    def _untiled(self, source: WeightSource, keep_awq: bool) -> Iterator[Weight[Array]]:
        product, operation = source.product, source.operation
        shape = (operation.transform and operation.transform.padded) or operation.shape
        dtype = cast("Half", _HALVES[self.report.dtype])
        for modules, tensors in self._stored(source):
            try:
                parts = [
                    stored_matrix(product, each, self.gptq_format, keep_awq) for each in tensors
                ]
                if self._alternates(source):
                    parts = [parts[0].columns(slice(first, None, 2)) for first in (0, 1)]
                matrix = rank_matrix(product, parts, self.rank, self.report.tp)
                yield untiled(matrix, shape["k"], shape["n"], dtype)
            except BoundaryMismatch as fault:
                raise InvalidArtifact(" and ".join(m.name for m in modules), str(fault)) from None

    def _alternates(self, source: WeightSource) -> bool:
        """gpt-oss stores gate and up columns in turns. `blocks` are its, under any model_type."""
        if source.stack is None or len(source.product.spans) == 1:
            return False
        return self.report.family == "gpt_oss" or "blocks" in source.stack.leaves

    def _stored(
        self, source: WeightSource
    ) -> Iterator[tuple[tuple[StoredModule, ...], list[dict[str, Array]]]]:
        """Expert by expert."""
        for modules in source.matrices:
            tensors = [self._tensors(module.tensors) for module in modules]
            if source.stack:
                for stored in zip(*tensors[0].values(), strict=True):
                    shares = (each.T if source.stack.transposed else each for each in stored)
                    yield modules, [dict(zip(tensors[0], shares, strict=True))]
            else:
                yield modules, tensors

    def _tensors(self, names: Mapping[str, str]) -> dict[str, Array]:
        return {short: self.files[name].read(name) for short, name in names.items()}

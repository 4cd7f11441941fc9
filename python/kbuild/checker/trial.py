"""One call of an export, and what is wrong with the memory that it leaves."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from kbuild.calls.declaration import Tensor
from kbuild.checker import comparison
from kbuild.checker.arrays import (
    UNWRITTEN,
    Array,
    CudaRuntime,
    DeviceArray,
    DeviceMemory,
    GuardedMemory,
    Memory,
    spans_of,
)
from kbuild.checker.comparison import TOLERANCES, dtype_of, where
from kbuild.checker.inputs import AuthorFunction, CallInputs
from kbuild.errors import KernelError

Mistake = tuple[str, str]  # an argument, and what is wrong with it

_ANOTHER_FILL = 0x3C
_GPU_ALIGNMENT, _MALLOC_ALIGNMENT = 16, 256


@dataclass(frozen=True)
class Callee:
    """An export, and where its tensors lie."""

    call: Callable[..., object]
    cuda: CudaRuntime | None  # none for a unit of the CPU
    stream: int | None = None


class _Buffer:
    """A tensor in memory of its own, of which only its elements are ever initialised."""

    def __init__(self, tensor: Tensor, inputs: CallInputs, callee: Callee, fill: int) -> None:
        case = inputs.case
        shape, dtype = case.shape(tensor), dtype_of(case.element(tensor))
        strides = tuple(stride * dtype.itemsize for stride in case.strides(tensor))
        last = sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
        size = last + dtype.itemsize if math.prod(shape) else 0
        alignment = max(tensor.alignment or (_GPU_ALIGNMENT if callee.cuda else 1), dtype.itemsize)
        self.memory: Memory
        if callee.cuda:
            lead = alignment if size and (case.awkward or alignment > _MALLOC_ALIGNMENT) else 0
            self.memory = DeviceMemory(callee.cuda, lead + size, callee.stream)
            lead -= self.memory.address % alignment
        else:
            lead, self.memory = 0, GuardedMemory(size, alignment)
        self.tensor, self.array = tensor, DeviceArray(self.memory, shape, dtype, strides, lead)

        self._covered = self.array.covered()
        self.before = np.where(self._covered, np.uint8(fill), np.uint8(UNWRITTEN))
        if tensor.name in inputs.arrays:
            self.array.within(self.before)[...] = inputs.arrays[tensor.name]
        if tensor.name in inputs.arrays or fill != UNWRITTEN:
            for start, end in spans_of(self._covered):
                self.memory.write(start, self.before[start:end])
        self.after = self.before

    @property
    def values(self) -> Array:
        return self.array.within(self.after)

    @property
    def bits(self) -> Array:
        return self._bits(self.after)

    def trespass(self) -> str | None:
        if isinstance(self.memory, GuardedMemory) and self.memory.was_overrun:
            return "the call wrote outside it"
        if ((self.after != self.before) & ~self._covered).any():
            return "the call wrote beside its elements, where another tensor may lie"
        if not self.tensor.is_written and (moved := self.bits != self._bits(self.before)).any():
            return f"it is an input, and the call changed {where(moved)[1]}; declare it inout"
        return None

    def _bits(self, content: Array) -> Array:
        return self.array.within(content).view(f"u{self.array.dtype.itemsize}")


class Trial:
    """Raises what the call raises."""

    def __init__(self, callee: Callee, inputs: CallInputs, fill: int = UNWRITTEN) -> None:
        self._callee, self._inputs = callee, inputs
        self._buffers = {each.name: _Buffer(each, inputs, callee, fill) for each in inputs.present}
        tensors = {name: buffer.array for name, buffer in self._buffers.items()}
        stream = {"stream": callee.stream} if callee.stream else {}
        callee.call(**inputs.scalars, **tensors, **stream)
        # A launch that was refused does nothing, and torch would blame its own next one.
        if callee.cuda and (left := callee.cuda.take_error()):
            raise KernelError("cudaGetLastError", f"it left the CUDA error `{left}` unreported")
        for buffer in self._buffers.values():
            if buffer.tensor.access != "scratch":  # which may hold values made of padding
                buffer.after = buffer.memory.read()
        if callee.cuda:
            callee.cuda.wait()

    def memory_mistakes(self) -> Iterator[Mistake]:
        again = None
        for name, buffer in self._buffers.items():
            if trespass := buffer.trespass():
                yield name, trespass
            elif buffer.tensor.access == "out":
                # All ones may be a result too. A second call, on other content, tells.
                suspect = buffer.bits == _repeated(UNWRITTEN, buffer.bits.itemsize)
                if suspect.any():
                    again = again or Trial(self._callee, self._inputs, _ANOTHER_FILL)
                    if (unwritten := suspect & (again._buffers[name].bits != buffer.bits)).any():
                        yield name, f"it is not wholly written: {where(unwritten)[1]}"

    def value_mistakes(
        self,
        reference: AuthorFunction,
        expected: Mapping[str, Array],
        tolerance: float | None,
        rng: np.random.Generator,
    ) -> Iterator[Mistake]:
        inputs = self._inputs

        def disturbed(name: str, amount: float) -> Array:
            return expected_results(reference, inputs.disturbed(amount, rng))[name]

        for name, wanted in expected.items():
            buffer = self._buffers[name]
            actual, element = buffer.values, inputs.case.element(buffer.tensor)
            if element not in TOLERANCES:
                wrong = comparison.wrong_integers(actual, wanted, tolerance)
            elif tolerance is not None:
                wrong = comparison.wrong_floats(actual, wanted, tolerance, least_scale=1)
            else:
                suited = comparison.suited_tolerance(
                    element, map(inputs.case.element, inputs.present)
                )
                wrong = comparison.wrong_floats(actual, wanted, suited, least_scale=0)
                if wrong.any():
                    shaken = partial(disturbed, name, suited)
                    wrong = wrong & comparison.beyond_conditioning(actual, wanted, shaken)
            if wrong.any():
                first, words = where(wrong)
                values = f"{actual[first]} where the reference has {wanted[first]}"
                yield name, f"it differs in {words}: {values}"


def expected_results(reference: AuthorFunction, inputs: CallInputs) -> dict[str, Array]:
    outputs = {each.name: each for each in inputs.declaration.outputs}
    results = reference(inputs.by_name())
    if not results:
        raise reference.fault("returned nothing; return {name: array} for each output")
    expected = {}
    for name, value in results.items():
        if name not in outputs:
            raise reference.fault(
                f"gave {name}, but the outputs are {', '.join(outputs) or 'none'}"
            )
        if name in inputs.case.absent:
            continue
        array, shape = reference.array(name, value), inputs.case.shape(outputs[name])
        if [n for n in array.shape if n != 1] != [n for n in shape if n != 1]:
            raise reference.fault(f"gave {name} the shape {list(array.shape)}, not {list(shape)}")
        is_float = inputs.case.element(outputs[name]) in TOLERANCES
        expected[name] = array.reshape(shape).astype(float if is_float else array.dtype)
    return expected


def _repeated(byte: int, count: int) -> int:
    return int.from_bytes(bytes([byte] * count))

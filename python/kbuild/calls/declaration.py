"""What a declaration says, and the roles that follow for its names. docs/calls.md has the rules."""

from dataclasses import dataclass, field
from functools import cached_property
from graphlib import TopologicalSorter
from typing import TypeAlias

from .expressions import Expression, Stride


@dataclass(frozen=True)
class Scalar:
    name: str
    type: str
    default: float | None = None
    formula: Expression | None = None  # after `:=`


@dataclass(frozen=True)
class TypeVariable:
    name: str
    choices: tuple[str, ...]


@dataclass(frozen=True)
class Tensor:
    name: str
    type: str  # an element type, several as in `e4m3|u8`, or a type variable
    axes: tuple[Expression, ...]
    access: str = "in"  # or out, inout, scratch
    any_rank: bool = False  # the first axis stands for all leading ones
    optional: bool = False
    alignment: int | None = None

    @property
    def is_written(self) -> bool:
        return self.access != "in"

    @property
    def shape(self) -> str:
        return f"[{'*' * self.any_rank}{', '.join(map(str, self.axes))}]"


@dataclass(frozen=True)
class Stream:
    name: str = "stream"


@dataclass(frozen=True)
class Device:
    """The ordinal of the tensors' GPU."""

    name: str = "device"


Parameter: TypeAlias = Scalar | TypeVariable | Tensor | Stream | Device


@dataclass(frozen=True)
class Declaration:
    """Two are equal if they mean the same, however they are spaced."""

    parameters: tuple[Parameter, ...]  # in C's order
    returns_status: bool
    conditions: tuple[Expression, ...]
    text: str = field(compare=False)  # on one line

    @cached_property
    def scalars(self) -> dict[str, Scalar]:
        return {each.name: each for each in self.parameters if isinstance(each, Scalar)}

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {each.name: each for each in self.parameters if isinstance(each, Tensor)}

    @cached_property
    def type_variables(self) -> dict[str, TypeVariable]:
        return {each.name: each for each in self.parameters if isinstance(each, TypeVariable)}

    @property
    def takes_stream(self) -> bool:
        return Stream() in self.parameters

    @property
    def takes_device(self) -> bool:
        return Device() in self.parameters

    @cached_property
    def computed(self) -> dict[str, Expression]:
        """Each after those that it uses."""
        formulas = {name: each.formula for name, each in self.scalars.items() if each.formula}
        order = TopologicalSorter({name: each.variables for name, each in formulas.items()})
        return {str(name): formulas[str(name)] for name in order.static_order() if name in formulas}

    @cached_property
    def sizes(self) -> tuple[str, ...]:
        """The names that are read from the tensors' shapes, whether or not C is given them."""
        names = (axis.name for tensor in self.tensors.values() for axis in tensor.axes)
        return tuple(dict.fromkeys(name for name in names if name and name not in self.computed))

    @cached_property
    def arguments(self) -> tuple[Scalar | Tensor, ...]:
        """What Python passes, apart from the stream."""
        derived = {*self.sizes, *self.computed}
        passed = (each for each in self.parameters if isinstance(each, Scalar | Tensor))
        return tuple(each for each in passed if each.name not in derived)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple(each for each in self.tensors.values() if each.access in ("out", "inout"))

    @cached_property
    def passed_strides(self) -> frozenset[Stride]:
        """Of the axes that may have gaps."""
        used = (variable for each in self.computed.values() for variable in each.variables)
        return frozenset(variable for variable in used if isinstance(variable, Stride))

    def element_types(self, tensor: Tensor) -> tuple[str, ...]:
        variable = self.type_variables.get(tensor.type)
        return variable.choices if variable else tuple(tensor.type.split("|"))

    def may_be_longer(self, tensor: Tensor) -> bool:
        """Scratch may, unless it is the only source of some size."""
        others = (each for each in self.tensors.values() if each.access != "scratch")
        known = {axis.name for each in others for axis in each.axes}
        own = {axis.name for axis in tensor.axes}.intersection(self.sizes)
        return tensor.access == "scratch" and own <= known

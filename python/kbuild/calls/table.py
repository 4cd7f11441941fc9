"""A declaration as the table that the extension follows; csrc/calls/table.h names each field.

Every value of a call has a numbered slot: each of C's arguments, then each size and stride.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

from .declaration import Declaration, Scalar, Tensor
from .elements import ELEMENTS, SCALARS
from .expressions import Compound, Expression, Stride, Tree, Variable

Row: TypeAlias = tuple[Any, ...]

_NONE = -1
_GPU_ALIGNMENT = 16
_OF_THE_ELEMENT = 0


def table(declaration: Declaration, on_gpu: bool, heeds_autograd: bool) -> Row:
    return heeds_autograd, *_Table(declaration, on_gpu).row()


class _Table:
    def __init__(self, declaration: Declaration, on_gpu: bool) -> None:
        self._declaration, self._on_gpu = declaration, on_gpu
        variables: list[Variable] = [each.name for each in declaration.parameters]
        variables += declaration.sizes
        for name, tensor in declaration.tensors.items():
            variables += (Stride(name, axis) for axis in range(len(tensor.axes)))
        self._slots = {variable: slot for slot, variable in enumerate(dict.fromkeys(variables))}

    def row(self) -> Row:
        declaration = self._declaration
        arguments = list(enumerate(declaration.arguments))
        return (
            self._on_gpu,
            declaration.returns_status,
            len(self._slots),
            self._slots["stream"] if declaration.takes_stream else _NONE,
            self._slots["device"] if declaration.takes_device else _NONE,
            [
                isinstance(each, Scalar) and SCALARS[each.type] == "float"
                for each in declaration.parameters
            ],
            [self._scalar(place, each) for place, each in arguments if isinstance(each, Scalar)],
            [self._tensor(place, each) for place, each in arguments if isinstance(each, Tensor)],
            list(self._steps()),
        )

    def _scalar(self, place: int, scalar: Scalar) -> Row:
        return scalar.name, scalar.type, place, self._slots[scalar.name]

    def _tensor(self, place: int, tensor: Tensor) -> Row:
        declaration = self._declaration
        elements = [ELEMENTS[name] for name in declaration.element_types(tensor)]
        axes = [
            (
                self._formula(axis),
                self._slots[axis.name] if axis.name in declaration.sizes else _NONE,
                self._slots[Stride(tensor.name, index)],
                Stride(tensor.name, index) in declaration.passed_strides,
            )
            for index, axis in enumerate(tensor.axes)
        ]
        return (
            tensor.name,
            tensor.shape,
            place,
            self._slots[tensor.name],
            self._slots[tensor.type] if tensor.type in declaration.type_variables else _NONE,
            tensor.alignment or (_GPU_ALIGNMENT if self._on_gpu else _OF_THE_ELEMENT),
            tensor.is_written,
            tensor.optional,
            tensor.any_rank,
            declaration.may_be_longer(tensor),
            [(each.dlpack_code, each.bits) for each in elements],
            axes,
        )

    def _steps(self) -> Iterator[Row]:
        """A condition comes as early as it can, since it may guard a division."""
        declaration = self._declaration
        sizes = {name: Expression(name, name) for name in declaration.sizes}
        waiting, unknown = list(declaration.conditions), set(declaration.computed)
        for name, formula in [(None, None), *(sizes | declaration.computed).items()]:
            if name and formula and (scalar := declaration.scalars.get(name)):
                yield self._formula(formula), name, scalar.type, self._slots[name]
                unknown.discard(name)
            for condition in [each for each in waiting if unknown.isdisjoint(each.variables)]:
                yield self._formula(condition), "", "bool", _NONE
                waiting.remove(condition)

    def _formula(self, expression: Expression) -> Row:
        variables = [(str(each), self._slots[each]) for each in expression.variables]
        return expression.text, self._node(expression.tree), variables

    def _node(self, tree: Tree) -> Row:
        if isinstance(tree, Compound):
            return tree.operator, 0, [self._node(each) for each in tree.operands]
        return ("number", tree, []) if isinstance(tree, int) else ("slot", self._slots[tree], [])

"""Integer expressions and conditions. During a call, csrc/calls/formula.cpp evaluates them."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias


class Stride(NamedTuple):
    """In elements. Leading axes count as axis 0."""

    tensor: str
    axis: int

    def __str__(self) -> str:
        return f"stride({self.tensor}, {self.axis})"


class Compound(NamedTuple):
    """An operator or a function, with its operands."""

    operator: str
    operands: tuple["Tree", ...]


Variable: TypeAlias = str | Stride
Tree: TypeAlias = int | Variable | Compound

# Every value on the way is exact, and fits an i64 or a u64.
_VALUES = range(-(2**63), 2**64)

_BINARY: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "%": operator.mod,
    "cdiv": lambda a, b: -(-a // b),
    "min": min,
    "max": max,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class Expression:
    tree: Tree
    text: str = field(compare=False)

    def __str__(self) -> str:
        return self.text

    @property
    def name(self) -> str | None:
        """If it is a name and no more."""
        return self.tree if isinstance(self.tree, str) else None

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(dict.fromkeys(_variables(self.tree)))

    def evaluate(self, values: Mapping[Variable, int]) -> int:
        """A condition gives 0 or 1. Raises OverflowError or ZeroDivisionError."""
        return _evaluate(self.tree, values)


def _variables(tree: Tree) -> Iterator[Variable]:
    if isinstance(tree, Compound):
        for operand in tree.operands:
            yield from _variables(operand)
    elif not isinstance(tree, int):
        yield tree


def _evaluate(tree: Tree, values: Mapping[Variable, int]) -> int:
    if not isinstance(tree, Compound):
        return tree if isinstance(tree, int) else values[tree]
    operands = (_evaluate(operand, values) for operand in tree.operands)
    if tree.operator in ("and", "or"):
        return int((all if tree.operator == "and" else any)(operands))
    result = int(_BINARY[tree.operator](*operands))
    if result not in _VALUES:
        raise OverflowError(f"{result} does not fit 64 bits")
    return result

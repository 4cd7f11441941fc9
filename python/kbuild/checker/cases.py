"""The calls that `kbuild check` makes of a declaration: sizes, types and layouts. No values."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count, cycle, islice, product

from kbuild.calls.declaration import Declaration, Scalar, Tensor
from kbuild.calls.elements import INTEGER_RANGES
from kbuild.calls.expressions import Compound, Expression, Stride, Tree, Variable
from kbuild.recipe.model import ExampleValue

Example = Mapping[str, ExampleValue]
Values = dict[Variable, int]

LARGE = 4099  # past the threads of a block, even at four elements each
HUGE = 70001  # past 16 bits

# A generated call's largest tensor. The second is for a `where` that allows no smaller one.
_BUDGETS = (2**18, 2**24)
_WORK_PER_ELEMENT = 16  # bounds the product of all sizes, which a matrix product's time goes by
_NEARBY = 130
_STEPS = 2000
_TYPE_COMBINATIONS = 16


@dataclass(frozen=True)
class Case:
    integers: Mapping[Variable, int]  # sizes, integer arguments, computed values and strides
    types: Mapping[str, str]  # of the type variables
    floats: Mapping[str, float]  # those that an example gives
    absent: frozenset[str]  # optional tensors that are left out
    awkward: bool  # has gaps, the least alignment and no default, as far as that is declared
    huge: bool = False

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        return tuple(axis.evaluate(self.integers) for axis in tensor.axes)

    def strides(self, tensor: Tensor) -> tuple[int, ...]:
        return tuple(self.integers[Stride(tensor.name, axis)] for axis in range(len(tensor.axes)))

    def element(self, tensor: Tensor) -> str:
        """Of `e4m3|u8` the first: C is not told which came, so the others only carry its bytes."""
        return self.types.get(tensor.type, tensor.type.partition("|")[0])

    @property
    def numbers(self) -> dict[str, int]:
        return {name: value for name, value in self.integers.items() if isinstance(name, str)}

    def __str__(self) -> str:
        given = {**self.types, **self.numbers, **self.floats, **dict.fromkeys(sorted(self.absent))}
        return ", ".join(f"{name} = {value}" for name, value in given.items()) or "fixed shapes"


@dataclass(frozen=True)
class _Wish:
    """What a case should come close to, as far as `where` lets it."""

    near: Mapping[str, int]  # in the order in which they get their way
    exactly: Example = field(default_factory=dict)
    absent: frozenset[str] = frozenset()
    awkward: bool = False
    huge: bool = False


def generated_cases(declaration: Declaration, *, partly_empty: bool = True) -> list[Case]:
    """Small ones first, so that a fault is shown at its simplest.

    `partly_empty` has one size at 0 and the others not, for which no index could be valid.
    """
    for budget in _BUDGETS:
        cases: list[Case] = []
        for wish in _wishes(declaration, partly_empty):
            if (case := _Search(declaration, wish, budget).case()) and case not in cases:
                cases.append(case)
        if any(all(case.integers[size] for size in declaration.sizes) for case in cases):
            break
    return [replace(case, types=types) for case in cases for types in _types(declaration, {})]


def example_cases(declaration: Declaration, example: Example) -> list[Case]:
    """One for each type that it leaves open, or none if it cannot be completed."""
    case = _Search(declaration, _Wish(_near(declaration, 3), example), math.inf).case()
    return [replace(case, types=types) for types in _types(declaration, example)] if case else []


def changed(declaration: Declaration, case: Case, values: Example) -> Case | None:
    """The case with these sizes and numbers, if `where` allows them."""
    near = {name: case.integers[name] for name in _chosen(declaration)}
    present = (each for each in declaration.tensors.values() if each.name not in case.absent)
    unread = {*declaration.sizes} - {axis.name for each in present for axis in each.axes}
    exactly = {**near, **dict.fromkeys(unread, 0), **case.floats, **values}
    wish = _Wish(near, exactly, case.absent, case.awkward)
    found = _Search(declaration, wish, math.inf).case()
    return found and replace(found, types=case.types)


def _wishes(declaration: Declaration, partly_empty: bool) -> Iterator[_Wish]:
    sizes, small = declaration.sizes, _near(declaration, 3)

    def first(name: str, value: int) -> dict[str, int]:
        return {name: value} | small | {name: value}

    yield _Wish(small | dict.fromkeys(sizes, 0))
    if partly_empty:
        yield from (_Wish(first(size, 0)) for size in sizes)
    yield _Wish(small | dict.fromkeys(sizes, 1))
    yield _Wish(small)
    yield _Wish(small, awkward=True)
    optional = [name for name, tensor in declaration.tensors.items() if tensor.optional]
    yield from (_Wish(small, absent=frozenset(each)) for each in (*zip(optional), optional))
    # Each alternative and each limit that `where` names, since kernels are chosen by them.
    for name in small:
        yield from (_Wish(first(name, value)) for value in _landmarks(declaration, name))
    yield _Wish(small | dict(zip(sizes, cycle((24, 6, 12)))))  # one divides another, as heads do
    side = min(256, 2 ** (21 // max(len(sizes), 1)))
    yield _Wish(_near(declaration, min(side, 32) + 1), awkward=True)
    yield _Wish(small | dict.fromkeys(sizes, side))
    yield _Wish(_near(declaration, side + 3))
    yield from (_Wish(first(size, LARGE)) for size in sizes)
    if len(sizes) == 1:
        yield _Wish(first(sizes[0], HUGE), huge=True)


def _chosen(declaration: Declaration) -> list[str]:
    """The integers that nothing determines."""
    scalars = (each for each in declaration.arguments if isinstance(each, Scalar))
    return [*declaration.sizes, *(each.name for each in scalars if each.type in INTEGER_RANGES)]


def _near(declaration: Declaration, first: int) -> dict[str, int]:
    """Sizes that differ, so that two cannot be swapped unseen."""
    near = dict(zip(declaration.sizes, count(first, 2)))
    for place, name in enumerate(_chosen(declaration)[len(near) :]):
        default = declaration.scalars[name].default
        near[name] = 2 + place if default is None else int(default)
    return near


def _landmarks(declaration: Declaration, name: str) -> list[int]:
    scalar = declaration.scalars.get(name)
    if scalar and scalar.type == "bool":
        return [0, 1]
    about_it = (each for each in declaration.conditions if name in each.variables)
    limits = _constants(about_it)
    if name in declaration.sizes or not limits:
        return limits
    return sorted({*limits, *range(8)})  # perhaps a mode, with a kernel for each value


def _constants(expressions: Iterable[Expression]) -> list[int]:
    terms = _terms(each.tree for each in expressions)
    return sorted({term for term in terms if isinstance(term, int)})


def _terms(trees: Iterable[Tree]) -> Iterator[Tree]:
    for tree in trees:
        yield tree
        if isinstance(tree, Compound):
            yield from _terms(tree.operands)


def _types(declaration: Declaration, given: Example) -> list[dict[str, str]]:
    """Every combination or, where those are too many, every choice."""
    variables = declaration.type_variables
    choices = [(str(given[n]),) if n in given else each.choices for n, each in variables.items()]
    rows: Sequence[Sequence[str]] = list(islice(product(*choices), _TYPE_COMBINATIONS + 1))
    if len(rows) > _TYPE_COMBINATIONS:
        turns = range(max(map(len, choices)))
        rows = [[each[turn % len(each)] for each in choices] for turn in turns]
    return [dict(zip(variables, row, strict=True)) for row in rows]


class _Search:
    """Backtracks over the integers, then the strides, each from the value nearest its wish."""

    def __init__(self, declaration: Declaration, wish: _Wish, budget: float) -> None:
        self._declaration, self._wish, self._budget = declaration, wish, budget
        self._present = [t for t in declaration.tensors.values() if t.name not in wish.absent]
        axes = (axis for tensor in self._present for axis in tensor.axes)
        rules = [*declaration.conditions, *declaration.computed.values(), *axes]
        given = (value for value in wish.exactly.values() if isinstance(value, int))
        self._constants = sorted({*_constants(rules), *given})
        self._candidates = {name: self._integers(name) for name in wish.near}
        self._least: Values = {
            size: min(self._candidates[size], default=0) for size in declaration.sizes
        }

    def case(self) -> Case | None:
        wish, tensors = self._wish, self._declaration.tensors.values()
        # A shape may be computed from the strides that are passed.
        passed = {stride.tensor for stride in self._declaration.passed_strides}
        strides = [
            Stride(tensor.name, axis)
            for tensor in sorted(tensors, key=lambda tensor: tensor.name not in passed)
            for axis in reversed(range(len(tensor.axes)))
        ]
        # In `room >= 64 * n`, a room that is chosen first may leave no n.
        forward = self._tied_together()
        for order in (forward, forward[::-1]):
            self._steps = count()
            if (values := self._complete({}, [*order, *strides])) is not None:
                break
        else:
            return None
        floats = {
            name: float(value)
            for name, value in wish.exactly.items()
            if name not in values and name in self._declaration.scalars
        }
        in_order = {name: values[name] for name in _chosen(self._declaration)} | values
        return Case(in_order, {}, floats, wish.absent, wish.awkward, wish.huge)

    def _tied_together(self) -> list[str]:
        """Each integer right before those that share a condition with it: dead ends are short."""
        order: dict[str, None] = {}

        def visit(name: Variable) -> None:
            if isinstance(name, str) and name in self._wish.near and name not in order:
                order[name] = None
                for condition in self._declaration.conditions:
                    for other in condition.variables if name in condition.variables else ():
                        visit(other)

        for name in self._wish.near:
            visit(name)
        return list(order)

    def _complete(self, values: Values, rest: Sequence[Variable]) -> Values | None:
        derived = self._derived(values)
        if derived is None or not self._is_affordable(derived):
            return None
        if not rest:
            return derived
        name = rest[0]
        options = (
            self._strides(name, derived)
            if isinstance(name, Stride)
            else self._options(name, derived)
        )
        for value in options:
            if next(self._steps) > _STEPS:
                break
            if (found := self._complete(derived | {name: value}, rest[1:])) is not None:
                return found
        return None

    def _derived(self, given: Values) -> Values | None:
        """With all that can be computed so far, unless some rule is broken."""
        declaration, values = self._declaration, dict(given)

        def is_known(expression: Expression) -> bool:
            return all(each in values for each in expression.variables)

        try:
            for name, formula in declaration.computed.items():
                if is_known(formula):
                    values[name] = value = formula.evaluate(values)
                    if not self._fits(name, value) or self._wish.exactly.get(name, value) != value:
                        return None
            axes = (axis for each in self._present for axis in each.axes if is_known(axis))
            holds = all(each.evaluate(values) for each in filter(is_known, declaration.conditions))
            return values if holds and all(axis.evaluate(values) >= 0 for axis in axes) else None
        except ArithmeticError:
            return None

    def _is_affordable(self, values: Values) -> bool:
        least = self._least | values
        for tensor in self._present:
            with suppress(KeyError, ArithmeticError):  # not yet known
                if math.prod(axis.evaluate(least) for axis in tensor.axes) > self._budget:
                    return False
        work = math.prod(max(least[size], 1) for size in self._declaration.sizes)
        return work <= self._budget * _WORK_PER_ELEMENT

    def _integers(self, name: str) -> list[int]:
        """The values that `where` allows it on its own, best first."""
        if name in self._wish.exactly:
            value = int(self._wish.exactly[name])
            return [value] if self._fits(name, value) else []
        read = (axis.name for tensor in self._present for axis in tensor.axes)
        if name in self._declaration.sizes and name not in read:
            return [0]  # as the call gives it, when its only tensors are left out
        target = self._wish.near[name]
        values = {*self._around(target), *(target >> shift | 1 for shift in range(1, 20))}
        values |= {
            *range(-8, _NEARBY),
            *(-each for each in self._constants),
            *(1 << shift for shift in range(25)),
        }
        allowed = [v for v in values if self._fits(name, v) and self._derived({name: v})]
        if name in self._declaration.sizes and target:
            allowed = [value for value in allowed if value] or allowed
        return sorted(allowed, key=lambda value: (value < target, abs(value - target)))

    def _options(self, name: str, values: Values) -> list[int]:
        """Where a condition ties it to others, also their multiples, parts and terms."""
        own = self._candidates[name]
        tied = [c for c in self._declaration.conditions if name in c.variables and c.variables[1:]]
        if name in self._wish.exactly or own == [0] or not tied:
            return own
        factors = [each for each in (1, *self._constants) if each > 0]
        related = [
            each for v in values.values() for f in factors for each in (v * f, v // f, v + f)
        ]
        for term in _terms(each.tree for each in tied):
            with suppress(KeyError, ArithmeticError):  # not yet known
                related += (Expression(term, "").evaluate(values) + step for step in (0, 1, -1))
        return [*own, *(each for each in related if each and self._fits(name, each))]

    def _strides(self, stride: Stride, values: Values) -> list[int]:
        tensor = self._declaration.tensors[stride.tensor]
        if tensor.name in self._wish.absent:
            return [0]
        try:
            shape = [axis.evaluate(values) for axis in tensor.axes]
        except KeyError:  # it is computed from its own strides
            return []
        inner = stride._replace(axis=stride.axis + 1)
        dense = values[inner] * max(shape[inner.axis], 1) if inner in values else 1
        # The call itself puts the dense stride on an axis that is never stepped along.
        if stride not in self._declaration.passed_strides or 0 in shape or shape[stride.axis] == 1:
            return [dense]
        wider = sorted(each for each in self._around(dense) if each > dense)
        return [*wider, dense] if self._wish.awkward else [dense, *wider]

    def _around(self, target: int) -> Iterator[int]:
        yield from range(target, target + _NEARBY)
        for constant in filter(None, self._constants):
            below = target // constant * constant
            yield from (constant - 1, constant, constant + 1, below, below + constant)

    def _fits(self, name: str, value: int) -> bool:
        scalar = self._declaration.scalars.get(name)
        in_range = value in INTEGER_RANGES[scalar.type if scalar else "i64"]
        return in_range and (value >= 0 or name not in self._declaration.sizes)

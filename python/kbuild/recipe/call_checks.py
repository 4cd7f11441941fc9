"""What a unit's declared calls must satisfy, with the keys that `kbuild check` reads."""

import math
import re
from collections.abc import Iterator, Mapping

from kbuild.calls.declaration import Declaration, Scalar
from kbuild.calls.elements import INTEGER_RANGES
from kbuild.calls.errors import BadDeclaration
from kbuild.calls.expressions import Variable
from kbuild.calls.parser import parse
from kbuild.recipe.model import Call, ExampleValue, Fault, Unit
from kbuild.spelling import suggestion

# Names that a C function may have, and a C++ one may not.
_RESERVED = """and bitand bitor catch class compl concept delete explicit export friend kbuild
mutable namespace new not operator or private protected public requires std template this throw try
typeid typename using virtual xor""".split()  # noqa: SIM905


def call_faults(place: str, unit: Unit) -> Iterator[Fault]:
    for export, call in unit.call_records.items():
        here = f"{place}.calls.{export}"
        if export.startswith("__"):
            yield here, "C and Python both keep such names for themselves; drop an underscore"
        if export in _RESERVED:
            yield here, "the header of the prototypes is C++ too, where this name is taken"
        try:
            declaration = parse(call.signature)
        except BadDeclaration as error:
            hint = f"; {suggestion(error.word, error.known)}" if error.known else ""
            yield here, f"{error}{hint}"
            continue
        if (declaration.takes_stream or declaration.takes_device) and unit.device == "cpu":
            yield here, 'a unit with device = "cpu" has no GPU; take `stream` and `device` out'
        yield from _check_key_faults(here, call, declaration)


def _check_key_faults(place: str, call: Call, declaration: Declaration) -> Iterator[Fault]:
    for key, function in (("inputs", call.inputs), ("reference", call.reference)):
        if function is not None and not re.fullmatch(r"[^\x00-\x1f]+\.py:(?!\d)\w+", function):
            yield f"{place}.{key}", f"{function!r} must name a function, as in checks.py:{key}"
    if call.tolerance is not None and not 0 <= call.tolerance < math.inf:
        yield f"{place}.tolerance", "must be a finite number, and not negative"
    for index, example in enumerate(call.examples):
        for reason in _example_faults(example, declaration):
            yield f"{place}.examples[{index}]", reason


def _example_faults(example: Mapping[str, ExampleValue], declaration: Declaration) -> Iterator[str]:
    known = [*declaration.sizes, *declaration.type_variables]
    known += (each.name for each in declaration.arguments if isinstance(each, Scalar))
    # Where it is a stride, a computed value tells how wide the gaps are.
    known += declaration.computed
    for name, value in example.items():
        if name not in known:
            yield f"{name} is no size, number or type of this call; {suggestion(name, known)}"
        elif wanted := _unmet(name, value, declaration):
            yield f"{name} must be {wanted}, not {value!r}"
    values: dict[Variable, int] = {k: v for k, v in example.items() if isinstance(v, int)}
    for condition in declaration.conditions:
        try:
            if values.keys() >= set(condition.variables) and not condition.evaluate(values):
                yield f"it breaks `where {condition}`"
        except ArithmeticError as error:
            yield f"`where {condition}` has no value for it: {error}"


def _unmet(name: str, value: ExampleValue, declaration: Declaration) -> str | None:
    if variable := declaration.type_variables.get(name):
        return None if value in variable.choices else " or ".join(variable.choices)
    kind = declaration.scalars[name].type if name in declaration.scalars else "i64"
    if kind not in INTEGER_RANGES:
        return "a number" if isinstance(value, str) else None
    lowest = 0 if name in declaration.sizes else INTEGER_RANGES[kind][0]
    highest = INTEGER_RANGES[kind][-1]
    fits = isinstance(value, int) and lowest <= value <= highest
    return None if fits else f"a whole number from {lowest} to {highest}"

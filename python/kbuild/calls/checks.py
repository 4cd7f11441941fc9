"""What a declaration must satisfy beyond its grammar."""

from collections import Counter
from graphlib import CycleError

from .declaration import Declaration, Scalar, Tensor, TypeVariable
from .elements import ELEMENTS, INTEGER_RANGES
from .errors import BadDeclaration
from .expressions import Expression, Stride

# csrc/calls/table.h has room for this much.
MAX_PARAMETERS = 64
MAX_SIZES = 64
MAX_AXES = 8
MAX_ALIGNMENT = 2**20


def check(declaration: Declaration) -> None:
    if len(declaration.parameters) > MAX_PARAMETERS:
        raise BadDeclaration(f"a call may have at most {MAX_PARAMETERS} arguments")
    for name, count in Counter(each.name for each in declaration.parameters).items():
        if count > 1:
            raise BadDeclaration(f"{name} is declared {count} times; give each its own name")
    try:
        computed = declaration.computed
    except CycleError as error:
        circle = " from ".join(reversed(error.args[1]))
        raise BadDeclaration(f"a value is computed from itself: {circle}") from None
    if len(declaration.sizes) > MAX_SIZES:
        raise BadDeclaration(f"a call may have at most {MAX_SIZES} named sizes")
    if declaration.takes_device and all(each.optional for each in declaration.tensors.values()):
        raise BadDeclaration("`device` is the tensors' GPU, so one tensor must be required")
    for tensor in declaration.tensors.values():
        _check_tensor(tensor, declaration)
    for variable in declaration.type_variables.values():
        _check_type_variable(variable, declaration)
    for scalar in declaration.scalars.values():
        _check_scalar(scalar, declaration)
    for name, formula in computed.items():
        _check_expression(formula, f"`{name} := {formula}`", declaration)
    for condition in declaration.conditions:
        _check_expression(condition, f"`where {condition}`", declaration)


def _check_tensor(tensor: Tensor, declaration: Declaration) -> None:
    place = f"`{tensor.name}: {tensor.type}{tensor.shape}`"
    types = [*ELEMENTS, *declaration.type_variables]
    for kind in declaration.element_types(tensor):
        if kind not in ELEMENTS:
            reason = f"in {place}, {kind} is no element type, and no variable like `T: f32|f16`"
            raise BadDeclaration(reason, kind, types)
    if len(tensor.axes) > MAX_AXES:
        raise BadDeclaration(f"{place} has over {MAX_AXES} axes; join the first ones, as `*rows`")
    alignment = tensor.alignment
    if alignment is not None and (alignment.bit_count() != 1 or alignment > MAX_ALIGNMENT):
        raise BadDeclaration(
            f"in {place}, `align {alignment}` must be a power of two, at most {MAX_ALIGNMENT}"
        )
    for axis in tensor.axes:
        _check_expression(axis, place, declaration)


def _check_type_variable(variable: TypeVariable, declaration: Declaration) -> None:
    name = variable.name
    if name in ELEMENTS:
        raise BadDeclaration(f"{name} is an element type; call the variable T")
    if len(set(variable.choices)) < len(variable.choices):
        raise BadDeclaration(f"{name} lists a type twice")
    if all(tensor.type != name for tensor in declaration.tensors.values()):
        raise BadDeclaration(f"no tensor has the type {name}; write one as `x: {name}[n]`")


def _check_scalar(scalar: Scalar, declaration: Declaration) -> None:
    name = scalar.name
    if scalar.formula and scalar.type not in INTEGER_RANGES:
        raise BadDeclaration(f"{name} is computed, so it must be an integer, not {scalar.type}")
    if name in declaration.sizes and scalar.default is not None:
        raise BadDeclaration(f"{name} is read from a tensor's shape; take its default away")
    if name in declaration.sizes and scalar.type == "bool":
        raise BadDeclaration(f"{name} is an axis, so it must be an integer, not bool")


def _check_expression(expression: Expression, place: str, declaration: Declaration) -> None:
    declared = {each.name for each in declaration.parameters}
    integers = [name for name, each in declaration.scalars.items() if each.type in INTEGER_RANGES]
    integers += (name for name in declaration.sizes if name not in declared)
    for variable in expression.variables:
        if isinstance(variable, Stride):
            _check_stride(variable, place, declaration)
        elif variable in declared and variable not in integers:
            raise BadDeclaration(f"in {place}, {variable} is no integer, as all there must be")
        elif variable not in integers:
            reason = f"in {place}, {variable} is neither an argument nor an axis of its own"
            raise BadDeclaration(reason, variable, integers)
    if not expression.variables:
        try:
            expression.evaluate({})
        except ArithmeticError as error:
            raise BadDeclaration(f"in {place}, {expression} has no value: {error}") from None


def _check_stride(stride: Stride, place: str, declaration: Declaration) -> None:
    tensor = declaration.tensors.get(stride.tensor)
    if not tensor:
        reason = f"in {place}, {stride.tensor} is no tensor"
        raise BadDeclaration(reason, stride.tensor, declaration.tensors)
    if stride.axis >= len(tensor.axes):
        raise BadDeclaration(
            f"in {place}, {tensor.name}{tensor.shape} has no axis {stride.axis}; they count from 0"
        )
    if tensor.access == "scratch":
        raise BadDeclaration(f"in {place}, {tensor.name} is scratch, which is always contiguous")

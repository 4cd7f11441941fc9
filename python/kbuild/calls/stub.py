"""The Python side of a declaration, as people and type checkers read it."""

import keyword
import math
import textwrap
from collections.abc import Collection, Mapping

from .declaration import Declaration, Scalar, Tensor
from .elements import SCALARS
from .parser import parse

# Under private names, since an export or an argument may be called `int` or `Any`.
_PREAMBLE = """\
import builtins as _builtins
import typing as _typing

class _Tensor(_typing.Protocol):
    @property
    def __dlpack__(self) -> _typing.Any: ...

_Out = _typing.TypeVar("_Out", bound=_Tensor)
"""


def stub(declarations: Mapping[str, str]) -> str:
    """A `.pyi` file. An export that is named like a keyword is for `getattr` alone."""
    names = [export for export in declarations if not keyword.iskeyword(export)]
    shadowed = {"int", "float", "bool", "tuple", "object"}.intersection(names)
    definitions = (_definition(export, parse(declarations[export])) for export in names)
    text = "\n".join([_PREAMBLE, *definitions])
    if shadowed:
        return text
    return text.replace("import builtins as _builtins\n", "").replace("_builtins.", "")


def docstring(declaration: Declaration) -> str:
    lines = [f"{each.name}: {_described(each, declaration)}" for each in declaration.arguments]
    if declaration.takes_stream:
        lines.append("stream: by default, the current stream of the tensors' framework")
    notes = []
    if declaration.conditions:
        notes.append(f"Requires {', '.join(map(str, declaration.conditions))}.")
    returned = ", ".join(each.name for each in declaration.outputs) or "nothing"
    notes.append(f"Returns {returned}.")
    return "\n\n".join(filter(None, ["\n".join(lines), "\n".join(notes)]))


def default_of(argument: Scalar | Tensor) -> float | None:
    return argument.default if isinstance(argument, Scalar) else None


def is_optional(argument: Scalar | Tensor) -> bool:
    return argument.optional if isinstance(argument, Tensor) else argument.default is not None


def spellable_names(declaration: Declaration, reserved: Collection[str] = ()) -> list[str]:
    """The arguments' names, with underscores after keywords and reserved ones."""
    taken = {*reserved, *(each.name for each in declaration.arguments)}
    names = []
    for argument in declaration.arguments:
        name = argument.name
        if keyword.iskeyword(name) or name in ("__debug__", *reserved):
            while name in taken:
                name += "_"
            taken.add(name)
        names.append(name)
    return names


def _described(argument: Scalar | Tensor, declaration: Declaration) -> str:
    if isinstance(argument, Scalar):
        return argument.type
    access = f"{argument.access} " * argument.is_written
    types = "|".join(declaration.element_types(argument))
    return f"{access}{types}{argument.shape}{', or None' * argument.optional}"


def _definition(export: str, declaration: Declaration) -> str:
    outputs, names = declaration.outputs, spellable_names(declaration)
    # A lone output keeps its own type, whichever framework's that is.
    lone = outputs[0] if len(outputs) == 1 and not outputs[0].optional else None
    parameters, has_defaults = [], False
    for name, argument in zip(names, declaration.arguments, strict=True):
        has_defaults |= is_optional(argument)
        annotation = "_Out" if argument is lone else _annotation(argument)
        parameters.append(f"{name}: {annotation}" + f" = {_default(argument)}" * has_defaults)
    if declaration.takes_stream:
        parameters += ["*", "stream: _builtins.object = None"]
    several = f"_builtins.tuple[{', '.join('_typing.Any' for _ in outputs)}]"
    result = "_Out" if lone else {0: "None", 1: "_typing.Any"}.get(len(outputs), several)
    body = textwrap.indent(f'"""{docstring(declaration)}\n"""', "    ")
    return f"def {export}({', '.join(parameters)}) -> {result}:\n{body}\n"


def _annotation(argument: Scalar | Tensor) -> str:
    if isinstance(argument, Scalar):
        return f"_builtins.{SCALARS[argument.type]}"
    return "_Tensor | None" if argument.optional else "_Tensor"


def _default(argument: Scalar | Tensor) -> str:
    default = default_of(argument)
    return repr(default) if is_optional(argument) and math.isfinite(default or 0) else "..."

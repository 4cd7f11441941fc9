"""Declared calls as torch operators. Nothing is compiled against torch."""

import math
import re
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .binding import Calls
from .declaration import Declaration, Tensor
from .elements import INTEGER_RANGES, SCALARS
from .parser import parse
from .stub import default_of, is_optional, spellable_names

_SCHEMA_TYPES = {"float": "float", "int": "SymInt", "bool": "bool"}
_RESERVED = ("self", "self_", "Ellipsis", "NoneType")  # by torch, beyond Python's keywords

_registering = threading.Lock()
_registered: dict[str, object] = {}  # the owner of each operator


class Operator(NamedTuple):
    """It returns nothing, so its fake implementation has nothing to work out."""

    name: str
    arguments: str  # as in a schema, where `Tensor(a!)` marks one that is written
    function: Callable[..., object]


def torch_ops(calls: Calls) -> Any:
    """Register `torch.ops.<bundle>.<export>` for each call, once, and give that namespace."""
    return register(calls.__bundle__, declared_operators(calls), owner=calls)


def declared_operators(calls: Calls) -> list[Operator]:
    texts = {name: text for each in calls.__libraries__ for name, text in each.declarations.items()}
    return [Operator(name, _schema(parse(texts[name])), call) for name, call in vars(calls).items()]


def register(bundle: str, operators: Iterable[Operator], owner: object) -> Any:
    import torch

    namespace = re.sub(r"\W|^(?=\d)", "_", bundle)
    with _registering:
        by_name = {f"{namespace}::{each.name}": each for each in operators}
        new = {name: each for name, each in by_name.items() if _registered.get(name) is not owner}
        for operator in new.values():
            # torch would replace it without a word, under those who use it.
            if hasattr(getattr(torch.ops, namespace), operator.name):
                raise RuntimeError(
                    f"torch.ops.{namespace}.{operator.name} is taken, perhaps by another bundle "
                    f"called {bundle}; load one of them alone, or rename the bundle or the export"
                )
        for name, operator in new.items():
            torch.library.custom_op(
                name,
                _without_result(operator.function),
                schema=f"({operator.arguments}) -> ()",
                mutates_args=re.findall(r"!\)\?? (\w+)", operator.arguments),
            ).register_fake(lambda *arguments, **keywords: None)
            _registered[name] = owner
    return getattr(torch.ops, namespace)


def _without_result(function: Callable[..., object]) -> Callable[..., None]:
    def implementation(*arguments: object, **keywords: object) -> None:
        function(*arguments, **keywords)

    return implementation


def _schema(declaration: Declaration) -> str:
    entries, all_later_have_defaults = [], True
    names = spellable_names(declaration, _RESERVED)
    named = list(enumerate(zip(names, declaration.arguments, strict=True)))
    for place, (name, argument) in reversed(named):
        if isinstance(argument, Tensor):
            kind = "Tensor" + f"(a{place}!)" * argument.is_written + "?" * argument.optional
        else:
            kind = _SCHEMA_TYPES[SCALARS[argument.type]]
        default = default_of(argument)
        all_later_have_defaults &= is_optional(argument) and _fits_a_schema(default or 0)
        entries.append(f"{kind} {name}" + f"={default!r}" * all_later_have_defaults)
    return ", ".join(reversed(entries))


def _fits_a_schema(default: float) -> bool:
    return default in INTEGER_RANGES["i64"] if isinstance(default, int) else math.isfinite(default)

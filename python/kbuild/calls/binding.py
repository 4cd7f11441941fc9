"""Declared exports of linked units, as Python functions."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from itertools import dropwhile
from types import FunctionType
from typing import Any, NamedTuple

from . import _checked
from .declaration import Declaration
from .errors import CallFailed, wrong_argument
from .parser import parse
from .stub import default_of, docstring, is_optional, spellable_names
from .table import table


class OpenUnit(NamedTuple):
    """A unit that is linked, and stays so."""

    unit: str
    backend: str
    declarations: Mapping[str, str]
    symbol: Callable[[str], int]  # as dlsym: the libraries that it needs count, and 0 is absent


class Conduct(NamedTuple):
    """What a call raises, and what it refuses beyond its declaration."""

    refusal: Callable[[type[Exception], str, str, str, str], Exception] = wrong_argument
    failure: Callable[[str, str, int | None], Exception] = CallFailed
    check_gpu: Callable[[int], None] | None = None
    heeds_autograd: bool = True


_USUAL = Conduct()


class _Required:
    """The default of a required argument that follows an optional one."""

    def __repr__(self) -> str:
        return "<required>"


_REQUIRED = _Required()


class Calls:
    """One attribute for each declared export, and no other: an export may have any name."""

    __slots__ = ("__advice__", "__bundle__", "__dict__", "__libraries__", "__weakref__")

    def __init__(
        self,
        bundle: str,
        libraries: Iterable[OpenUnit],
        check_gpu: Callable[[int], None] | None = None,
        advice: Callable[[str], str | None] = lambda name: None,
    ) -> None:
        """`check_gpu` gets a GPU's ordinal before the first call there, and may raise.

        `advice` may know how to come by a call that is absent.
        """
        self.__bundle__, self.__libraries__, self.__advice__ = bundle, tuple(libraries), advice
        owners = Counter(export for each in self.__libraries__ for export in each.declarations)
        for library in self.__libraries__:
            for export in library.declarations:
                if owners[export] == 1:
                    vars(self)[export] = bind(export, library, Conduct(check_gpu=check_gpu))

    def __repr__(self) -> str:
        return f"<calls of {self.__bundle__}: {', '.join(vars(self)) or 'none'}>"

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name in Calls.__slots__:  # of a copy that is being made
            raise AttributeError(name)
        if units := [each.unit for each in self.__libraries__ if name in each.declarations]:
            raise AttributeError(f"{' and '.join(units)} each declare {name}; rename one of them")
        advice = self.__advice__(name) or f"it has {', '.join(vars(self)) or 'none'}"
        raise AttributeError(f"{self.__bundle__} declares no call {name}; {advice}")


def bind(export: str, library: OpenUnit, conduct: Conduct = _USUAL) -> Callable[..., Any]:
    declaration = parse(library.declarations[export])
    checked = _checked.bind(
        export,
        f"kbuild_{library.unit}_descriptor",
        library.symbol,
        table(declaration, library.backend != "cpu", conduct.heeds_autograd),
        conduct.refusal,
        conduct.failure,
        conduct.check_gpu,
        _REQUIRED,
    )
    function = _with_signature(checked, export, declaration)
    declared = (each.name for each in declaration.arguments)
    pairs = zip(declared, spellable_names(declaration), strict=True)
    renamed = {name: spelling for name, spelling in pairs if name != spelling}
    return _with_aliases(function, renamed) if renamed else function


def _with_aliases(function: Callable[..., Any], aliases: dict[str, str]) -> Callable[..., Any]:
    """An argument `lambda` is typed as `lambda_`, but a program may pass it as declared."""

    @wraps(function)
    def call(*arguments: object, **keywords: object) -> Any:
        aliased = {aliases[name]: keywords.pop(name) for name in aliases.keys() & keywords}
        return function(*arguments, **keywords, **aliased)

    return call


def _with_signature(
    checked: Callable[..., None], export: str, declaration: Declaration
) -> Callable[..., Any]:
    """A real function, so that Python itself sorts out keywords and defaults, at its own speed.

    Its source has numbered names. The declared ones are put in afterwards, so none is read as code.
    """
    names = [each.name for each in declaration.arguments]
    numbered = [f"p{place}" for place in range(len(names))]
    stream = ["stream"] * declaration.takes_stream
    results = [numbered[names.index(each.name)] for each in declaration.outputs]
    source = (
        f"def call({', '.join(numbered + ['*'] * len(stream) + stream)}):\n"
        f"    checked({', '.join(numbered + stream)})\n"
        f"    return {', '.join(results)}\n"
    )
    scope: dict[str, Any] = {"checked": checked, "__name__": __name__}
    exec(compile(source, f"<declared call {export}>", "exec"), scope)
    code = scope["call"].__code__.replace(
        co_name=export, co_qualname=export, co_varnames=(*spellable_names(declaration), *stream)
    )
    last = dropwhile(lambda each: not is_optional(each), declaration.arguments)
    defaults = tuple(default_of(each) if is_optional(each) else _REQUIRED for each in last)
    function = FunctionType(code, scope, export, defaults)
    function.__kwdefaults__ = dict.fromkeys(stream)
    function.__doc__ = docstring(declaration)
    return function

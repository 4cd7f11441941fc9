"""The values of a case's arguments, and the author's functions that make and judge them."""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from kbuild.calls.declaration import Declaration, Scalar, Tensor
from kbuild.calls.elements import INTEGER_RANGES
from kbuild.checker.arrays import Array
from kbuild.checker.cases import Case, changed
from kbuild.checker.comparison import TOLERANCES, dtype_of


class AuthorFault(Exception):
    """A function of the recipe cannot be used: the fault is not the kernel's."""

    def __init__(self, key: str, reason: str, *, raised: bool = False) -> None:
        super().__init__(reason)
        self.key, self.raised = key, raised


class Skip(BaseException):
    """An `inputs` function has no call to make of this case, and says why."""


@dataclass(frozen=True)
class CallInputs:
    declaration: Declaration
    case: Case
    scalars: Mapping[str, float]  # those that Python passes
    arrays: Mapping[str, Array]  # of the tensors that are read

    @property
    def present(self) -> list[Tensor]:
        return [t for t in self.declaration.tensors.values() if t.name not in self.case.absent]

    def by_name(self) -> dict[str, Any]:
        """As the author's functions get them: copies, with floats as float64."""
        tensors: dict[str, Array | None] = dict.fromkeys(self.case.absent)
        for tensor in self.present:
            element = self.case.element(tensor)
            dtype = np.float64 if element in TOLERANCES else dtype_of(element)
            given = self.arrays.get(tensor.name)
            blank = given is None
            tensors[tensor.name] = (
                np.zeros(self.case.shape(tensor), dtype) if blank else np.array(given, dtype)
            )
        stream = {"stream": None} if self.declaration.takes_stream else {}
        return {**self.case.types, **self.case.numbers, **self.scalars, **tensors, **stream}

    def disturbed(self, amount: float, rng: np.random.Generator) -> "CallInputs":
        """With each float element off by up to this share of itself."""
        floats = {t.name for t in self.present if self.case.element(t) in TOLERANCES}
        moved = {
            name: array.astype(float) * rng.uniform(1 - amount, 1 + amount, array.shape)
            for name, array in self.arrays.items()
            if name in floats
        }
        return replace(self, arrays={**self.arrays, **moved})


class AuthorFunction:
    """`FILE.py:NAME` of the recipe. It is given the values that it names, or with `**` all."""

    def __init__(self, key: str, spelling: str, folder: Path) -> None:
        self._key, self._spelling = key, spelling
        file, _, name = spelling.rpartition(":")
        self._path = folder / file
        function = getattr(self._module(), name, None)
        if not callable(function):
            raise AuthorFault(key, f"{file} has no function {name}")
        self._function, self._parameters = function, inspect.signature(function).parameters

    def __call__(self, offered: Mapping[str, Any]) -> dict[str, Any] | None:
        given, takes_all = {}, False
        for name, parameter in self._parameters.items():
            takes_all |= parameter.kind is parameter.VAR_KEYWORD
            if name in offered:
                given[name] = offered[name]
            elif parameter.default is parameter.empty and parameter.kind not in _VARIADIC:
                raise self.fault(f"takes {name}, which is none of {', '.join(offered)}")
        try:
            result = self._function(**(offered if takes_all else given))
        except Skip:
            raise
        except BaseException as error:  # such as `sys.exit` and `pytest.skip` raise
            reason = f"{self._spelling} raised {self._described(error)}"
            raise AuthorFault(self._key, reason, raised=True) from error
        if result is not None and not isinstance(result, Mapping):
            raise self.fault(f"returned a {type(result).__name__}, not {{name: array}}")
        return None if result is None else dict(result)

    def fault(self, reason: str) -> AuthorFault:
        return AuthorFault(self._key, f"{self._spelling} {reason}")

    def array(self, name: str, value: object) -> Array:
        given = f"gave {name} as a {type(value).__name__}"
        try:
            array = np.asarray(value)
        except Exception as error:  # a ragged list, or a torch tensor of a type that NumPy lacks
            raise self.fault(f"{given} that NumPy does not take: {error}") from error
        if not np.can_cast(array.dtype, np.longdouble, "same_kind"):
            of = f" of {array.dtype}" if array.ndim else ""
            raise self.fault(f"{given}{of}, not an array of real numbers")
        return array

    def number(self, name: str, value: object, *, whole: bool) -> Any:
        array = self.array(name, value)
        if array.size != 1 or (whole and array.item() % 1):
            raise self.fault(f"gave {name} as {value}, not a {'whole ' * whole}number")
        return array.item()

    def _module(self) -> object:
        name = f"kbuild_checks:{self._path}"
        if name not in sys.modules:
            spec = importlib.util.spec_from_file_location(name, self._path)
            assert spec is not None
            assert spec.loader is not None
            sys.modules[name] = module = importlib.util.module_from_spec(spec)
            sys.path.insert(0, str(self._path.parent))  # for its neighbours, as a script has it
            try:
                spec.loader.exec_module(module)
            except BaseException as error:
                reason = f"{self._path.name} cannot be imported: {self._described(error)}"
                raise AuthorFault(self._key, reason) from error
        return sys.modules[name]

    def _described(self, error: BaseException) -> str:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(self._path)]
        return f"{type(error).__name__}: {error}" + (f" (line {lines[-1]})" if lines else "")


_READ = ("in", "inout")
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def random_inputs(declaration: Declaration, case: Case, rng: np.random.Generator) -> CallInputs:
    scalars = (each for each in declaration.arguments if isinstance(each, Scalar))
    read = (each for each in declaration.tensors.values() if each.access in _READ)
    return CallInputs(
        declaration,
        case,
        {each.name: _scalar(each, case, rng) for each in scalars},
        {
            each.name: _array(case.shape(each), case.element(each), rng)
            for each in read
            if each.name not in case.absent
        },
    )


def made_inputs(
    make: AuthorFunction,
    random: CallInputs,
    rng: np.random.Generator,
    variants: Sequence[Mapping[str, object]] = (),
) -> CallInputs:
    """What the function returns, or changes in place, stands for the random values."""
    declaration, offered = random.declaration, random.by_name()
    absent = set(random.case.absent)
    aids = {"rng": rng, "variants": list(map(dict, variants)), "absent": absent, "skip": _skip}
    made = make(aids | offered) or {}
    known = {*offered} - {"stream"}
    if "absent" not in known:
        absent = set(made.pop("absent", absent) or ())
    if unknown := sorted(map(str, made.keys() - known)):
        raise make.fault(f"gave {unknown[0]}, which is none of {', '.join(sorted(known))}")
    optional = {name for name, tensor in declaration.tensors.items() if tensor.optional}
    if required := sorted(map(str, absent - optional)):
        raise make.fault(f"left out {required[0]}, which is no optional tensor")
    types = {name: str(made.get(name, chosen)) for name, chosen in random.case.types.items()}
    for name, variable in declaration.type_variables.items():
        if types[name] not in variable.choices:
            raise make.fault(f"gave {name} as {types[name]}, not {'|'.join(variable.choices)}")
    # It need not know which optional tensors this case leaves out.
    read = (t.name for t in declaration.tensors.values() if t.access in _READ)
    given = {n: make.array(n, made[n]) for n in read if made.get(n) is not None and n not in absent}
    numbers = {
        name: make.number(name, made[name], whole=name in random.case.integers)
        for name in (*declaration.sizes, *random.scalars)
        if name in made
    }
    for name, array in given.items():
        axes = zip(declaration.tensors[name].axes, array.shape, strict=False)
        numbers |= {axis.name: size for axis, size in axes if axis.name in declaration.sizes}

    before = {**random.case.numbers, **random.scalars}
    differing = {name: value for name, value in numbers.items() if value != before[name]}
    wanted = replace(random.case, types=types, absent=frozenset(absent))
    is_alike = not differing and absent == random.case.absent
    case = wanted if is_alike else changed(declaration, wanted, differing)
    if case is None:
        raise make.fault(f"gave {differing}, which the declaration does not allow")
    fresh = random_inputs(declaration, case, rng)
    arrays = {}
    for name, other in fresh.arrays.items():
        kept = offered[name] if getattr(offered[name], "shape", None) == other.shape else other
        arrays[name] = given.get(name, kept).astype(other.dtype)
        if arrays[name].shape != other.shape:
            shapes = f"{list(arrays[name].shape)}, not {list(other.shape)}"
            raise make.fault(f"gave {name} the shape {shapes}")
    scalars = {name: fresh.scalars[name] for name in differing if name in fresh.scalars}
    return CallInputs(declaration, case, {**random.scalars, **scalars}, arrays)


def _skip(reason: object) -> NoReturn:
    raise Skip(reason)


def _scalar(scalar: Scalar, case: Case, rng: np.random.Generator) -> float:
    if scalar.type in INTEGER_RANGES:
        value = case.integers[scalar.name]
        return bool(value) if scalar.type == "bool" else value
    share = rng.uniform(0.25, 0.75)  # fit to be a factor, a probability or an epsilon
    if scalar.default is None:
        usual = share
    else:
        usual = scalar.default * share if case.awkward else scalar.default
    return float(dtype_of(scalar.type).type(case.floats.get(scalar.name, usual)))


def _array(shape: tuple[int, ...], element: str, rng: np.random.Generator) -> Array:
    dtype = dtype_of(element)
    if element in TOLERANCES:
        return np.asarray(rng.standard_normal(shape)).astype(dtype)
    if element == "bool":
        return np.asarray(rng.integers(2, size=shape)).astype(dtype)
    # All of a byte, but no more of a wider type, so that sums stay in range.
    lowest = -128 if dtype.kind == "i" else 0
    return np.asarray(rng.integers(lowest, lowest + 256, shape)).astype(dtype)

"""What a recipe must satisfy beyond its shape.

Names become file names, C symbols and CMake arguments, and nvcc hands its flags to a shell. Each
is held to characters that mean nothing there, so nothing downstream has to quote them.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kbuild.recipe.call_checks import call_faults
from kbuild.recipe.model import Derived, Fault, KernelCounts, Pin, RecipeFile, Unit, VariantMatrix
from kbuild.spelling import suggestion

MAX_UNITS = 1024
MAX_VARIANTS = 4096  # of one unit
MAX_KERNELS = 4096  # of one compile job


class _Spelling(NamedTuple):
    pattern: str
    description: str

    def faults(self, place: str, *values: str) -> Iterator[Fault]:
        for value in values:
            if not re.fullmatch(self.pattern, value, re.ASCII):
                yield place, f"{value!r} must be {self.description}"


_UNIT = _Spelling(r"[A-Za-z]\w{0,63}", "a C identifier of at most 64 characters, a letter first")
_IDENTIFIER = _Spelling(r"[A-Za-z_]\w{0,254}", "a C identifier of at most 255 characters")
_EXPORT = _Spelling(r"[A-Za-z_*?][\w*?]{0,254}", f"{_IDENTIFIER.description}, or a glob of such")
_NAME = _Spelling(r"[A-Za-z0-9][\w.-]{0,99}", "at most 100 ASCII letters, digits and _ . -")
_VERSION = _Spelling(r"[A-Za-z0-9][\w.+-]{0,99}", "at most 100 ASCII letters, digits and _ . + -")
_DIGEST = _Spelling(r"[0-9a-fA-F]{64}", "64 hexadecimal digits")
_FLAG = _Spelling(r"[\w=+.,:/-]+", "one argument of letters, digits and _ = + . , : / -")
_LINK_FLAG = _Spelling(
    r"-[^\x00-\x1f]+|[\w=]+", "one argument, on one line; a file goes in libraries"
)
_MACRO_VALUE = _Spelling(r"([^\x00-\x1f]*[^\x00-\x20\\])? *", "one line, with no backslash last")
_PATH = _Spelling(r'[^\x00-\x1f"\\]+', "a path with forward slashes and no quote or control mark")

# Flags that would hide an input from the cache or an image from the plan, and what to use instead.
_RESERVED_FLAGS = {
    r"-I.*|-isystem|--include-path|--system-include": "use include_dirs",
    r"-include|--pre-include|-imacros": "use an #include line",
    r"-optf|--options-file": "list the flags themselves",
    r"-arch|-code|-gencode|--gpu-architecture|--gpu-code|--generate-code": "use --arch or archs",
    r"-ccbin|--compiler-bindir": "set CXX",
    r"-rdc|-dc|--relocatable-device-code|--device-c": "set `relocatable = true`",
    r"-l(?!ineinfo).+|--library": "use libraries",
    r"-L.+": "use library_dirs",
}


def faults_of(recipe: RecipeFile) -> Iterator[Fault]:
    yield from _NAME.faults("bundle.name", recipe.bundle.name)
    yield from _VERSION.faults("bundle.version", recipe.bundle.version)
    yield from _path_faults("bundle.licenses", recipe.bundle.licenses, recipe)
    for name, pin in recipe.pins.items():
        yield from _NAME.faults("pins", name)
        yield from _pin_faults(f"pins.{name}", pin)
    for index, derived in enumerate(recipe.derived):
        yield from _derived_faults(f"derived[{index}]", derived, recipe)
    yield from _repeats("derived", (each.path or each.source for each in recipe.derived))
    if not 1 <= len(recipe.units) <= MAX_UNITS:
        yield "units", f"a recipe has 1 to {MAX_UNITS} units"
    for name, unit in recipe.units.items():
        yield from _UNIT.faults("units", name)
        yield from _unit_faults(f"units.{name}", unit, recipe)
    yield from _repeats("units", (unit.operator for unit in recipe.units.values()))


def _pin_faults(place: str, pin: Pin) -> Iterator[Fault]:
    yield from _DIGEST.faults(f"{place}.sha256", pin.sha256)
    yield from _VERSION.faults(f"{place}.version", pin.version)
    if (pin.package is None) == (pin.url is None):
        yield place, "give either package or url"
    if pin.package is not None:
        yield from _NAME.faults(f"{place}.package", pin.package)


def _derived_faults(place: str, derived: Derived, recipe: RecipeFile) -> Iterator[Fault]:
    paths = (derived.source, derived.path or derived.source)
    yield from _path_faults(place, paths, recipe)
    if not paths[0].startswith("@") or paths[0].split("/")[0] != paths[1].split("/")[0]:
        yield place, "source and path must both start with the same @<pin>/"
    for index, edit in enumerate(derived.edits):
        if not edit.find or not 1 <= (1 if edit.only is None else edit.only) <= edit.count:
            yield f"{place}.edits[{index}]", "find must not be empty, and 1 <= only <= count"


def _unit_faults(place: str, unit: Unit, recipe: RecipeFile) -> Iterator[Fault]:
    yield from _NAME.faults(f"{place}.operator", unit.operator)
    if not unit.exports:
        yield f"{place}.exports", "a unit must export at least one function: list or declare it"
    yield from _EXPORT.faults(f"{place}.exports", *unit.exports)
    yield from _repeats(f"{place}.exports", unit.exports)
    yield from _IDENTIFIER.faults(f"{place}.calls", *unit.calls)
    yield from call_faults(place, unit)
    if not unit.sources:
        yield f"{place}.sources", "a unit must have at least one source"
    for source in unit.source_records:
        yield from _path_faults(f"{place}.sources", [source.path], recipe)
        yield from _kernel_faults(f"{place}.sources", source.kernels)
        yield from _flag_faults(f"{place}.sources", source.flags)
        yield from _macro_faults(f"{place}.sources", source.defines.items())
    yield from _path_faults(f"{place}.include_dirs", unit.include_dirs, recipe)
    yield from _path_faults(f"{place}.headers", unit.headers, recipe)
    yield from _macro_faults(f"{place}.defines", unit.defines.items())
    yield from _macro_faults(f"{place}.traits", unit.traits.items())
    yield from _flag_faults(f"{place}.flags", unit.flags)
    yield from _NAME.faults(f"{place}.libraries", *unit.libraries)
    yield from _path_faults(f"{place}.library_dirs", unit.library_dirs, recipe)
    yield from _LINK_FLAG.faults(f"{place}.link_flags", *unit.link_flags)
    for flag in unit.link_flags:
        if flag.startswith("-L"):
            yield f"{place}.link_flags", f"{flag} is not taken as a flag: use library_dirs"
    if not 1 <= unit.abi_version < 2**32:
        yield f"{place}.abi_version", "must be a positive 32-bit number"
    if sum(math.prod(map(len, matrix.axes)) for matrix in unit.matrices) > MAX_VARIANTS:
        yield f"{place}.variants", f"a unit may have at most {MAX_VARIANTS} variants"
    for index, matrix in enumerate(unit.matrices):
        yield from _matrix_faults(f"{place}.variants[{index}]", matrix, unit, recipe)
    yield from _repeats(f"{place}.variants", (variant.name for variant in unit.variants))


def _matrix_faults(
    place: str, matrix: VariantMatrix, unit: Unit, recipe: RecipeFile
) -> Iterator[Fault]:
    if not (matrix.source and matrix.name):
        yield place, "give `source` and `name`; only a later table may leave out both, or `source`"
    yield from _path_faults(f"{place}.source", [matrix.source], recipe)
    yield from _kernel_faults(place, matrix.kernels)
    if not all(matrix.axes):
        yield f"{place}.traits", "a trait needs at least one value"
    for variant in matrix.expand(unit.traits):
        yield from _NAME.faults(f"{place}.name", variant.name)
        yield from _macro_faults(f"{place}.traits", variant.traits.items())


def _kernel_faults(place: str, kernels: KernelCounts | None) -> Iterator[Fault]:
    counts = (kernels or {}).values()
    if min(counts, default=1) < 1 or sum(counts) > MAX_KERNELS:
        yield f"{place}.kernels", f"counts are positive, and at most {MAX_KERNELS} in all"


def _macro_faults(place: str, macros: Iterable[tuple[str, object]]) -> Iterator[Fault]:
    for name, value in macros:
        yield from _IDENTIFIER.faults(place, name)
        yield from _MACRO_VALUE.faults(f"{place}.{name}", str(value))


def _flag_faults(place: str, flags: Iterable[str]) -> Iterator[Fault]:
    for flag in flags:
        yield from _FLAG.faults(place, flag)
        for pattern, way_out in _RESERVED_FLAGS.items():
            # Parts too, since -Xcompiler=-Ifolder,-O2 passes options on.
            if any(re.fullmatch(pattern, part) for part in re.split("[=,]", flag)):
                yield place, f"{flag} is not taken as a flag: {way_out}"


def _path_faults(place: str, paths: Iterable[str], recipe: RecipeFile) -> Iterator[Fault]:
    for path in paths:
        yield from _PATH.faults(place, path)
        pin = path[1:].split("/")[0]
        if path.startswith("@") and pin not in recipe.pins:
            yield place, f"there is no pin {pin}; {suggestion(pin, recipe.pins)}"


def _repeats(place: str, names: Iterable[str]) -> Iterator[Fault]:
    for name, count in Counter(names).items():
        if count > 1:
            yield place, f"{name} occurs {count} times"

"""Holds a unit's sources to its declared calls, through a header that comes before each."""

import re
from collections.abc import Iterable, Mapping

from kbuild.calls.declaration import Declaration
from kbuild.calls.header import header_name, prototype
from kbuild.errors import BuildFailed, MissingExport

# How gcc, clang and nvcc begin to say that two declarations differ, and the source that they quote.
_CONFLICT = re.compile(
    r"error.*(?:conflicting|ambiguating|overload|incompatible with|follows non-static"
    r"|exception specifi|redeclared|declared .extern.).*(?:\n.*){0,2}"
)
# The header reaches libc before a C source can ask for extensions. C++ always has them.
_EXTENSIONS = """\
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#include <stdint.h>
#undef _GNU_SOURCE
#endif
"""


def inclusion(unit: str, language: str) -> bytes:
    return f"{_EXTENSIONS if language == 'C' else ''}#include <{header_name(unit)}>\n".encode()


def missing_export(
    unit: str, export: str, declarations: Mapping[str, Declaration]
) -> MissingExport:
    """To C++, a definition that differs and lacks `extern "C"` is just another function."""
    error = MissingExport(unit, export)
    if export in declarations:
        error.advice = _advice(export, declarations[export])
    return error


def _advice(export: str, declaration: Declaration) -> str:
    return f"the recipe declares {export}, so define it as: {prototype(export, declaration)}"


def explained(failure: BuildFailed, units: Iterable[Mapping[str, Declaration]]) -> BuildFailed:
    """With the prototype of each call that the compiler found to differ."""
    words = set(re.findall(r"\w+", " ".join(_CONFLICT.findall(failure.output))))
    hints = [_advice(name, each) for unit in units for name, each in unit.items() if name in words]
    return BuildFailed("; ".join([failure.reason, *hints]), failure.command, failure.output)

"""The C side of a declaration: its prototype, and the header of a unit's prototypes."""

import re
from collections.abc import Mapping

from .declaration import Declaration, Parameter, Scalar, Stream, Tensor
from .elements import ELEMENTS


def header_name(unit: str) -> str:
    return f"{unit}_calls.h"


def prototype(export: str, declaration: Declaration, named: bool = True) -> str:
    parameters = (_c_type(each) + f" {each.name}" * named for each in declaration.parameters)
    result = "int" if declaration.returns_status else "void"
    return f"{result} {export}({', '.join(parameters) or 'void'})"


def header(unit: str, declarations: Mapping[str, Declaration]) -> str:
    """It comes before each source, so it holds as little as it can: no edit of a `where` or of a
    default compiles anything again, and no name of an argument meets a keyword or a macro.
    """
    guard = f"KBUILD_CALLS_OF_{unit}"
    prototypes = "".join(
        f"/* {prototype(export, each)} */\n{prototype(export, each, named=False)};\n\n"
        for export, each in declarations.items()
    )
    takes_stream = any(each.takes_stream for each in declarations.values())
    # A C source with no need of it may have a bool of its own.
    truth = "#include <stdbool.h>\n" * bool(re.search(r"[( ]bool\b", prototypes))
    stream = "typedef struct CUstream_st* cudaStream_t;\n\n" * takes_stream
    return f"""\
/* The declared calls of the unit {unit}. kbuild writes this file from the recipe. */
#ifndef {guard}
#define {guard}

{truth}#include <stdint.h>

{stream}#ifdef __cplusplus
extern "C" {{
#endif

{prototypes}#ifdef __cplusplus
}}
#endif

#endif
"""


def _c_type(parameter: Parameter) -> str:
    if isinstance(parameter, Scalar):
        return ELEMENTS[parameter.type].c
    if isinstance(parameter, Tensor):
        element = ELEMENTS[parameter.type].c if parameter.type in ELEMENTS else "void"
        return f"{element}*" if parameter.is_written else f"const {element}*"
    return "cudaStream_t" if isinstance(parameter, Stream) else "int"

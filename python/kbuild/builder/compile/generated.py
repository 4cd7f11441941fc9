"""The small files that the engine writes. The recipe's checks keep every name in them plain."""

import os
import re
from collections.abc import Mapping, Sequence

from kbuild.bundle.note import (
    CallRecord,
    UnitRecord,
    VariantRecord,
    descriptor_symbol,
    note_statement,
)
from kbuild.recipe.exports import is_glob
from kbuild.recipe.model import Variant

# The inputs digest is known only after the link, so the descriptor is compiled with this in its
# place. No edit of a source then compiles the descriptor again.
PENDING_DIGEST = "the inputs digest, once the unit is linked".ljust(64, ".")

# A file's time would enter the code; SOURCE_DATE_EPOCH fixes only __DATE__ and __TIME__.
_FIXED_TIMESTAMP = '#undef __TIMESTAMP__\n#define __TIMESTAMP__ "Thu Jan  1 00:00:00 1970"\n'


def macros(defines: Mapping[str, object], variant: Variant | None) -> dict[str, object]:
    values = dict(defines)
    if variant:
        values |= {f"KBUILD_{trait.upper()}": value for trait, value in variant.traits.items()}
        values["KBUILD_VARIANT_NAME"] = f'"{variant.name}"'
    return {name: int(each) if isinstance(each, bool) else each for name, each in values.items()}


def macros_header(defines: Mapping[str, object], variant: Variant | None) -> bytes:
    lines = (f"#define {name} {value}\n" for name, value in macros(defines, variant).items())
    return "".join([_FIXED_TIMESTAMP, *lines]).encode()


def main_source(source: str, variant: Variant | None) -> bytes:
    """What CMake is given in place of a source, whose own name may mean something to CMake."""
    lines = [f'#include "{source}"']
    if variant:
        record = VariantRecord(name=variant.name, traits=variant.traits)
        lines += ["#ifndef __CUDA_ARCH__", note_statement(record), "#endif"]
    return _text(lines)


def descriptor_source(
    record: UnitRecord, headers: Sequence[str], exports: Sequence[str], calls: Mapping[str, str]
) -> bytes:
    """The compiler also records the signature of each export whose prototype it sees."""
    declared = [export for export in (exports if headers else calls) if not is_glob(export)]
    return _text(
        [
            "#include <kbuild/unit.h>",
            *(f'#include "{header}"' for header in headers),
            note_statement(record),
            *(note_statement(CallRecord(export, text)) for export, text in calls.items()),
            *(f"KBUILD_RECORD_SIGNATURE({name});" for name in declared),
            f'extern "C" const KbuildDescriptor* {descriptor_symbol(record.unit)}(void) {{',
            "  static constexpr auto hooks =",
            f'      kbuild::describe("{record.operator}", {record.abi_version}u);',
            "  return &hooks.descriptor;",
            "}",
        ]
    )


def with_inputs_digest(library: bytes, digest: str) -> bytes:
    return library.replace(PENDING_DIGEST.encode(), digest.encode())


def version_script(unit: str, exports: Sequence[str]) -> bytes:
    names = (each if is_glob(each) else f'"{each}"' for each in (*exports, descriptor_symbol(unit)))
    # A bare star may stand only once.
    lines = (f"    {'?*' if name == '*' else name};" for name in names)
    return _text(["{", "  global:", *lines, "  local: *;", "};"])


def module_symbol(file_name: str) -> str:
    return "kbuild_" + re.sub(r"\W", "_", file_name, flags=re.ASCII)


def embedding_source(paths: Mapping[str, str]) -> bytes:
    """Assembly that gives each symbol the bytes of a file."""
    lines = [".section .rodata"]
    for symbol, path in paths.items():
        lines += [f".globl {symbol}", f".hidden {symbol}", ".balign 64"]
        lines += [f'{symbol}: .incbin "{path}"']
    return _text([*lines, '.section .note.GNU-stack,"",%progbits'])


def response_file(arguments: Sequence[str]) -> bytes:
    """Arguments that reach the host compiler as they are, past CMake and the shell."""
    return _text([re.sub(r"""[\s'"\\]""", r"\\\g<0>", each) for each in arguments])


def _text(lines: Sequence[str]) -> bytes:
    return os.fsencode("".join(f"{line}\n" for line in lines))

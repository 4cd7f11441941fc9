"""What a library asks of its host beside the GPU: glibc, libstdc++, and perhaps torch."""

import re
from collections.abc import Iterable, Mapping, Sequence

from kbuild.targets.releases import dotted

_PROVIDERS = {"GLIBC": "glibc", "GLIBCXX": "libstdc++", "CXXABI": "libstdc++"}
# A version that names a feature of the dynamic linker, and the release that brought it.
_FEATURES = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}
_NUMBERED = re.compile(r"([A-Z]+)_([0-9]{1,6}(?:\.[0-9]{1,6}){0,4})")

# auditwheel puts a hash into the names of the libraries that it copies.
_TORCH_LIBRARY = re.compile(r"lib(torch|c10)(_(cpu|cuda|python|hip|xpu))?(-[0-9a-f]+)?\.so")
_TORCH_SYMBOL = re.compile(
    r"_Z(T[VIST]|GV|Z)?N[rVK]*[RO]?(3c10|2at|5torch|6caffe2)[0-9A-Za-z]|aoti_torch_|torch_library_"
)


def floors(symbol_versions: Iterable[str]) -> dict[str, str]:
    """The highest version of each family, such as `{"GLIBC": "2.28", "GLIBCXX": "3.4.21"}`."""
    highest: dict[str, tuple[int, ...]] = {}
    for version in symbol_versions:
        match = _NUMBERED.fullmatch(_FEATURES.get(version, version))
        if match and match[1] in _PROVIDERS:
            highest[match[1]] = max(highest.get(match[1], ()), _numbers(match[2]))
    return {family: dotted(highest[family]) for family in _PROVIDERS if family in highest}


def unmet_floors(symbol_versions: Iterable[str], provided: Mapping[str, str]) -> list[str]:
    """One sentence for each floor above what the host provides. An unknown family passes."""
    needed = floors(symbol_versions)
    return [
        f"it needs {family}_{needed[family]}, "
        f"and this {_PROVIDERS[family]} goes up to {family}_{provided[family]}"
        for family in floors_above(needed, provided)
    ]


def floors_above(needed: Mapping[str, str], provided: Mapping[str, str]) -> list[str]:
    """The families of which more is needed than provided."""
    return [
        family
        for family, floor in needed.items()
        if family in provided and _numbers(floor) > _numbers(provided[family])
    ]


def is_torch_symbol(name: str) -> bool:
    return _TORCH_SYMBOL.match(name) is not None


def torch_dependency(needed: Iterable[str], torch_symbols: Sequence[str]) -> str | None:
    """How a library depends on torch, if it does."""
    parts = [name for name in needed if _TORCH_LIBRARY.match(name)][:1]
    if len(torch_symbols) == 1:
        parts.append(f"the symbol {torch_symbols[0]}")
    elif torch_symbols:
        parts.append(f"{len(torch_symbols)} of its symbols")
    return f"it needs torch ({', '.join(parts)})" if parts else None


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))

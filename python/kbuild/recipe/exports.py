"""The names and globs in a unit's `exports`, and the functions that they stand for."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

# C++'s mangled names, the compilers' own, and the engine's.
_NEVER_BY_GLOB = ("_", "kbuild_")


def is_glob(export: str) -> bool:
    return "*" in export or "?" in export


def covered(exports: Iterable[str], functions: Collection[str]) -> list[str]:
    """Those of the functions that `exports` asks for, in its order."""
    return list(dict.fromkeys(name for each in exports for name in _matches(each, functions)))


def first_unmet(exports: Iterable[str], functions: Collection[str]) -> str | None:
    return min((each for each in exports if not _matches(each, functions)), default=None)


def _matches(export: str, functions: Collection[str]) -> list[str]:
    if not is_glob(export):
        return [export] if export in functions else []
    names = (name for name in functions if not name.startswith(_NEVER_BY_GLOB))
    return sorted(name for name in names if fnmatchcase(name, export))

"""The environment's say in a build. An argument that is given wins."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from kbuild.builder.parallelism import read_resources
from kbuild.errors import InvalidUsage
from kbuild.locations import StrPath

DEFAULT_ARCH = "8.0+PTX"
NO_UNITS = "none"

Names = str | Iterable[str]


class CompilerSetting(NamedTuple):
    """The compiler that the user asked for, if any. The toolkit wins."""

    toolkit: Path | None = None
    cuda: str | None = None


def names(given: Names, variable: str) -> list[str]:
    """Each item may itself be a list, with commas, semicolons or spaces."""
    text = given if isinstance(given, str) else " ".join(given)
    text = text or os.environ.get(variable, "")
    return list(dict.fromkeys(text.translate(str.maketrans(",;\"'", "    ")).split()))


def wants_no_units(given: Names = ()) -> bool:
    return [name.lower() for name in names(given, "KBUILD_UNITS")] == [NO_UNITS]


def arch_list(given: Names | None) -> str:
    if given is not None:
        return given if isinstance(given, str) else " ".join(given)
    return _first_set("KBUILD_ARCH", "TORCH_CUDA_ARCH_LIST") or DEFAULT_ARCH


def folder(given: StrPath | None, variable: str) -> Path | None:
    chosen = given or _first_set(variable)
    return Path(chosen).expanduser().absolute() if chosen else None


def compiler(toolkit: StrPath | None, cuda: str | None) -> CompilerSetting:
    if toolkit or cuda:
        return CompilerSetting(
            folder(toolkit, "KBUILD_TOOLKIT") if toolkit else None, cuda and str(cuda).strip()
        )
    return CompilerSetting(folder(None, "KBUILD_TOOLKIT"), _first_set("KBUILD_CUDA"))


def launcher(given: StrPath | None) -> str | None:
    return os.fspath(given) if given else _first_set("KBUILD_LAUNCHER")


def job_count(given: int | None) -> int:
    chosen = _first_set("MAX_JOBS") if given is None else str(given)
    if chosen is None:
        return read_resources().jobs
    if not (chosen.isdecimal() and 1 <= int(chosen) <= 4096):
        raise InvalidUsage(f"the job count (--jobs, MAX_JOBS) is from 1 to 4096, not {chosen!r}")
    return int(chosen)


def _first_set(*variables: str) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in variables)), None)

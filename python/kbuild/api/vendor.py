"""Puts what a build would download into a folder, from which it then needs no network."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kbuild.builder.progress import Progress
from kbuild.builder.settings import read_settings
from kbuild.builder.sources.pinned_file import PinnedFile, vendor_file
from kbuild.builder.toolchain.choice import choose
from kbuild.builder.toolchain.host import find_host_compiler, glibc_of
from kbuild.errors import KbuildError
from kbuild.llm.ferrum import find_recipe
from kbuild.locations import StrPath


class Vendored(NamedTuple):
    sources: dict[str, Path]  # by pin
    compiler: dict[str, Path]  # by package


def vendor(folder: Path, recipe: StrPath, cuda: str | None, progress: Progress) -> Vendored:
    sources = [PinnedFile.of_pin(name, pin) for name, pin in find_recipe(recipe).pins.items()]
    wheels = _compiler_wheels(cuda, progress)

    def fetch(files: list[PinnedFile]) -> dict[str, Path]:
        return {file.name: vendor_file(file, folder, progress) for file in files}

    return Vendored(fetch(sources), fetch(wheels))


def _compiler_wheels(cuda: str | None, progress: Progress) -> list[PinnedFile]:
    glibc = None
    with suppress(KbuildError):  # the machine that downloads need have no compiler
        glibc = glibc_of(find_host_compiler().path)
    chosen = choose(read_settings(cuda=cuda).compiler, glibc)
    if isinstance(chosen, Path):
        progress.notice(f"no compiler is vendored, as builds here use {chosen}; --cuda adds one")
        return []
    return chosen.files()

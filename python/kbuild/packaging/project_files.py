"""Which of a project's files go into its sdist, and which into its package."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from kbuild.builder.sources.includes import reached_from
from kbuild.builder.tree import SourceTree
from kbuild.errors import InvalidUsage
from kbuild.files.sets import real_path
from kbuild.packaging.project import KernelProject
from kbuild.recipe.model import Recipe
from kbuild.recipe.pyproject import PYPROJECT
from kbuild.trust.statement import ATTESTATION

_LITTER = GitIgnoreSpec.from_lines([".*", "__pycache__", "*.py[co]", "*~", r"\#*#"])
_NO_SOURCES = GitIgnoreSpec.from_lines(
    [
        *("/build/", "/dist/", "/wheelhouse/", "/PKG-INFO", "*.egg-info", "node_modules"),
        *("*.o", "*.so", "*.whl", "*.tar.gz", "compile_commands.json"),
        *("*.pem", "*.key", "*.p12", "*.pfx"),
    ]
)
# A folder that holds one of these is an environment, a cache, a build tree or a bundle.
_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "CMakeCache.txt", ATTESTATION)


class SourceFiles(NamedTuple):
    """By their paths in the sdist."""

    needed: dict[str, Path]  # by a build, whatever .gitignore says
    others: dict[str, Path]


def package_files(project: KernelProject) -> dict[str, Path]:
    """The author's own, by their paths in the package."""
    if not (top := project.python_folder):
        return {}
    return {file.relative_to(top).as_posix(): file for file in _all_but_litter(top)}


def recipe_files(recipe: Recipe) -> set[Path]:
    """The real paths of the recipe, of the project's files that it names, and of their includes."""
    tree = SourceTree(recipe.path.parent)
    files = {recipe.path, *map(tree.locate, _own(recipe.bundle.licenses))}
    for unit in recipe.units.values():
        sources = [each.path for each in unit.source_records]
        patterns = _own([*sources, *(each.source for each in unit.matrices), *unit.headers])
        named = [file for pattern in patterns for file in tree.matches(pattern)]
        files |= reached_from(named, [*map(tree.folder, _own(unit.include_dirs))]).keys()
        for folder in map(tree.folder, _own(unit.library_dirs)):
            files.update(file for name in unit.libraries for file in folder.glob(f"lib{name}.*"))
    return {real_path(file) for file in files if file.is_file()}


def recipe_folders(recipe: Recipe) -> set[Path]:
    """The real paths of the project's folders that a build searches."""
    folders = map(SourceTree(recipe.path.parent).folder, _searched(recipe))
    return {real_path(folder) for folder in folders if folder.is_dir()}


def source_files(project: KernelProject) -> SourceFiles:
    """All that is neither ignored nor plainly no source, and all that a build needs.

    A searched folder goes in whole: a macro, or a pinned source, may include any file in it.
    """
    top = real_path(project.folder)
    for written in _searched(project.recipe):
        if os.path.normpath(written).partition("/")[0] == "..":
            raise _outside(written)
    readme = project.metadata.readme
    named = [Path(PYPROJECT), *project.licences, *([readme.file] if readme and readme.file else [])]
    wanted = {real_path(top / name) for name in named} | recipe_files(project.recipe)
    wanted.update(map(real_path, package_files(project).values()))
    for folder in recipe_folders(project.recipe) - {top}:
        wanted.update(map(real_path, _all_but_litter(folder)))

    found = SourceFiles({}, {})
    for file in _walk(top, wanted):
        kind = found.needed if real_path(file) in wanted else found.others
        kind[file.relative_to(top).as_posix()] = file
    for file in sorted(wanted - set(map(real_path, found.needed.values()))):
        raise _outside(str(file))
    return found


def _searched(recipe: Recipe) -> list[str]:
    units = recipe.units.values()
    return _own(name for unit in units for name in (*unit.include_dirs, *unit.library_dirs))


def _outside(path: str) -> InvalidUsage:
    return InvalidUsage(
        f"the build needs {path}, which an sdist cannot hold, since it lies outside the project; "
        "move it in, link to it from inside, or make it a pin"
    )


def _own(written: Iterable[str]) -> list[str]:
    """Neither a pin's paths nor the system's."""
    return [path for path in written if not path.startswith(("@", "/"))]


def _all_but_litter(folder: Path) -> Iterator[Path]:
    for entry in _entries(folder):
        if _LITTER.match_file(entry.name):
            continue
        if entry.is_file():
            yield entry
        elif not _is_generated(entry):
            yield from _all_but_litter(entry)


def _walk(top: Path, wanted: set[Path]) -> Iterator[Path]:
    """An excluded folder is entered only for the wanted files in it."""
    on_the_way = wanted | {folder for file in wanted for folder in file.parents}

    def visit(folder: Path, rules: dict[Path, GitIgnoreSpec], excluded: bool) -> Iterator[Path]:
        if (file := folder / ".gitignore").is_file():
            rules = {folder: _read_gitignore(file), **rules}
        for entry in _entries(folder):
            real = real_path(entry)
            out = excluded or not real.is_relative_to(top) or _is_excluded(entry, top, rules)
            if real in on_the_way or not out:
                yield from [entry] if entry.is_file() else visit(entry, rules, out)

    return visit(top, {}, False)


def _read_gitignore(file: Path) -> GitIgnoreSpec:
    rules = GitIgnoreSpec([])
    for line in file.read_text("utf-8-sig", "surrogateescape").splitlines():
        with suppress(ValueError, re.error):  # git, too, passes over a line that is no pattern
            rules += GitIgnoreSpec.from_lines([line])
    return rules


def _is_excluded(entry: Path, top: Path, nearest_first: dict[Path, GitIgnoreSpec]) -> bool:
    def seen_from(folder: Path) -> str:
        return entry.relative_to(folder).as_posix() + "/" * entry.is_dir()

    if _LITTER.match_file(entry.name):
        return entry.name != ".gitignore"
    if _NO_SOURCES.match_file(seen_from(top)) or _is_generated(entry):
        return True
    verdicts = (spec.check_file(seen_from(base)).include for base, spec in nearest_first.items())
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _is_generated(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in _MARKS)


def _entries(folder: Path) -> list[Path]:
    """Its files and folders, through links, but for a link that leads back up."""
    above = set(map(real_path, (folder, *folder.parents)))
    return sorted(
        entry
        for entry in folder.iterdir()
        if entry.is_file() or (entry.is_dir() and real_path(entry) not in above)
    )

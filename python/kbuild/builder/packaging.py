"""What goes into a bundle beside the libraries: headers, licences, and the list of materials."""

import hashlib
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from kbuild.builder.progress import Progress
from kbuild.builder.sources.includes import Scanned, reached_from
from kbuild.builder.tree import ENGINE_INCLUDE_DIRS, SourceTree, read_source
from kbuild.bundle.contents import Material
from kbuild.calls.header import header, header_name
from kbuild.errors import BuildFailed, InvalidRecipe
from kbuild.recipe.model import Pin, Recipe, Unit

_DESCRIPTOR_HEADER = "kbuild/descriptor.h"


class Placed(NamedTuple):
    place: str  # in the bundle
    file: Path
    text: bytes


def licences(recipe: Recipe, pins: Mapping[str, Pin], tree: SourceTree) -> list[Placed]:
    own = map(tree.locate, recipe.bundle.licenses)
    files = [(f"licenses/{file.name}", file) for file in own]
    for name, pin in pins.items():
        files += [(f"licenses/{name}/{p}", tree.locate(f"@{name}/{p}")) for p in pin.license_files]
    placed = []
    for place, file in files:
        if (text := read_source(file)) is None:
            raise InvalidRecipe(str(recipe.path), "licenses", f"there is no file {file}")
        placed.append(Placed(place, file, text))
    return placed


def headers(
    unit: Unit, compiled: Mapping[Path, str], tree: SourceTree, progress: Progress
) -> list[Placed]:
    """The public headers and all that they include, each under the name that it is included by.

    `compiled` has the sha256 of each file that the compiler read through the public headers.
    """
    search = [*map(tree.folder, unit.include_dirs), *ENGINE_INCLUDE_DIRS]
    public = [file for pattern in unit.headers for file in tree.matches(pattern)]
    folders = [*search, *(file.parent for file in public)]
    public.append(ENGINE_INCLUDE_DIRS[0] / _DESCRIPTOR_HEADER)
    reached = reached_from(public, search)
    if any(each.computed for each in reached.values()):
        computed = [file for file in compiled if file not in reached]
        reached = reached_from([*public, *computed], search)
        public += computed

    for file in reached.keys() & compiled.keys():
        if hashlib.sha256(reached[file].text).hexdigest() != compiled[file]:
            raise BuildFailed(f"{file} changed during the build; build again")
    places = _places(public, reached, folders)
    for file in sorted(reached.keys() - {file for _, file in places}):
        progress.notice(
            f"warning: {file} is not shipped, since it lies above the public headers that "
            "include it; add its folder to include_dirs"
        )
    return [Placed(f"include/{name}", file, reached[file].text) for name, file in places]


def calls_header(unit: str, recipe: Recipe) -> list[Placed]:
    if not (declarations := recipe.units[unit].declarations):
        return []
    text = header(unit, declarations).encode()
    return [Placed(f"include/{header_name(unit)}", recipe.path, text)]


def accompanying_files(recipe: Recipe, placed: Iterable[Placed]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for place, file, text in placed:
        if files.setdefault(place, text) != text:
            reason = f"{file} and another file would both be {place} in the bundle"
            raise InvalidRecipe(str(recipe.path), place.partition("/")[0], reason)
    return files


def materials(pins: Mapping[str, Pin]) -> list[Material]:
    return [
        Material(
            name=pin.package or name,
            version=pin.version,
            sha256=pin.sha256.lower(),
            license=pin.license,
            purl=f"pkg:pypi/{pin.package}@{pin.version}" if pin.package else None,
        )
        for name, pin in pins.items()
    ]


def _places(
    public: Iterable[Path], reached: Mapping[Path, Scanned], folders: list[Path]
) -> list[tuple[str, Path]]:
    """Names under include/, by which the shipped files find each other as the originals do."""

    def from_its_folder(file: Path) -> list[tuple[str, Path]]:
        above = [each for each in folders if file.is_relative_to(each)]
        return [(str(file.relative_to(each)), file) for each in above[:1]]

    def included_by(name: str, file: Path) -> Iterator[tuple[str, Path]]:
        for each in reached[file].includes:
            start = posixpath.dirname(name) if each.beside else ""
            inner = posixpath.normpath(posixpath.join(start, each.name))
            if inner.startswith("../"):
                yield from from_its_folder(each.file)
            elif inner != name:  # else it is an #include_next, and the first of the name is kept
                yield inner, each.file

    places = list(dict.fromkeys(pair for file in public for pair in from_its_folder(file)))
    # A folder that is linked into itself would give a file ever longer names.
    followed: set[Path] = set()
    for name, file in places:
        if file not in followed:
            followed.add(file)
            places += [pair for pair in included_by(name, file) if pair not in places]
    return places

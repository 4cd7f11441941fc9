"""Pinned sources as folders: from the cache, a vendored folder, or the package index."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from kbuild.builder.cache import Cache, Entry
from kbuild.builder.digest import digest_of
from kbuild.builder.progress import Progress
from kbuild.builder.sources.archive import UnsafeArchive, unpack
from kbuild.builder.sources.derive import with_derived_files
from kbuild.builder.sources.pinned_file import PinnedFile, obtain
from kbuild.builder.tree import SourceTree, split_pinned
from kbuild.errors import SourceUnavailable
from kbuild.recipe.model import Pin, Recipe


def pins_used_by(recipe: Recipe, units: Iterable[str]) -> dict[str, Pin]:
    paths = list(recipe.bundle.licenses)
    for unit in (recipe.units[name] for name in units):
        paths += [source.path for source in unit.source_records]
        paths += [*unit.include_dirs, *unit.library_dirs, *unit.headers]
        paths += (each.source for each in unit.matrices)
    roots = {path.partition("/")[0] for path in paths}
    return {name: pin for name, pin in recipe.pins.items() if f"@{name}" in roots}


def expected_tree(recipe: Recipe, cache: Cache) -> SourceTree:
    """With each pin where a build puts it, whether or not one has."""
    folders = {name: cache.folder_of(_folder_key(recipe, name)) for name in recipe.pins}
    return SourceTree(recipe.path.parent, folders)


@contextmanager
def tree_with(
    recipe: Recipe, pins: Iterable[str], cache: Cache, vendored: Path | None, progress: Progress
) -> Iterator[SourceTree]:
    def files(name: str) -> dict[str, bytes]:
        pinned = _pinned_files(name, recipe.pins[name], cache, vendored, progress)
        return with_derived_files(recipe, name, pinned)

    with ExitStack() as held:
        for name in pins:
            held.enter_context(cache.holding(_folder_key(recipe, name), partial(files, name)))
        yield expected_tree(recipe, cache)


def _folder_key(recipe: Recipe, name: str) -> str:
    derived = [each for each in recipe.derived if split_pinned(each.source)[0] == name]
    return digest_of("folder", _key(recipe.pins[name]), derived)


def _key(pin: Pin) -> str:
    return digest_of("pin", pin.sha256.lower(), _kept(pin))


def _kept(pin: Pin) -> tuple[str, ...]:
    return (*pin.keep, *pin.license_files) if pin.keep else ()


def _pinned_files(
    name: str, pin: Pin, cache: Cache, vendored: Path | None, progress: Progress
) -> dict[str, bytes]:
    """Cached apart from the folder, so that a new edit needs no download."""
    if not (entry := cache.get(_key(pin))):
        archive = obtain(PinnedFile.of_pin(name, pin), vendored, progress)
        try:
            entry = Entry(unpack(archive.data, _kept(pin)))
        except UnsafeArchive as error:
            raise SourceUnavailable(name, f"{archive.filename} is refused: {error}") from error
        cache.put(_key(pin), entry)
    return entry.files

"""Pinned sources: from the cache, a vendored folder, or the package index."""

from collections.abc import Iterable
from pathlib import Path

from kbuild.builder.cache import Cache, Entry
from kbuild.builder.digest import digest_of
from kbuild.builder.progress import Progress
from kbuild.builder.sources.archive import UnsafeArchive, unpack
from kbuild.builder.sources.pinned_file import PinnedFile, obtain
from kbuild.builder.tree import SourcePath, pinned_path
from kbuild.errors import SourceUnavailable
from kbuild.recipe.model import Pin, Recipe


def pins_used_by(recipe: Recipe, units: Iterable[str]) -> dict[str, Pin]:
    paths = list(recipe.bundle.licenses)
    for unit in (recipe.units[name] for name in units):
        paths += [source.path for source in unit.source_records]
        paths += [*unit.include_dirs, *unit.headers, *(each.source for each in unit.matrices)]
    roots = {path.partition("/")[0] for path in paths}
    return {name: pin for name, pin in recipe.pins.items() if f"@{name}" in roots}


def pinned_files(
    name: str, pin: Pin, cache: Cache, vendored: Path | None, progress: Progress
) -> dict[SourcePath, bytes]:
    keep = (*pin.keep, *pin.license_files) if pin.keep else ()
    key = digest_of("pin", pin.sha256.lower(), keep)
    if not (entry := cache.get(key)):
        archive = obtain(PinnedFile.of_pin(name, pin), vendored, progress)
        try:
            entry = Entry(unpack(archive.data, keep))
        except UnsafeArchive as error:
            raise SourceUnavailable(name, f"{archive.filename} is refused: {error}") from error
        cache.put(key, entry)
    return {pinned_path(f"@{name}/{path}"): text for path, text in entry.files.items()}

"""Pinned sources: from the cache, a vendored folder, or the package index."""

from collections.abc import Iterable
from pathlib import Path

from kbuild.builder.cache import Cache, Entry
from kbuild.builder.digest import digest_of, file_digest
from kbuild.builder.progress import Progress
from kbuild.builder.sources.archive import MAX_ARCHIVE_BYTES, Archive, UnsafeArchive, unpack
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
    """With a vendored folder, the network is never tried."""
    keep = (*pin.keep, *pin.license_files) if pin.keep else ()
    key = digest_of("pin", pin.sha256.lower(), keep)
    if not (entry := cache.get(key)):
        archive = find_vendored(pin, vendored) if vendored else fetch(name, pin, progress)
        if not archive:
            reason = f"no file in {vendored} has its sha256; fill the folder with `kbuild vendor`"
            raise SourceUnavailable(name, reason)
        try:
            entry = Entry(unpack(archive.data, keep))
        except UnsafeArchive as error:
            raise SourceUnavailable(name, f"{archive.filename} is refused: {error}") from error
        cache.put(key, entry)
    return {pinned_path(f"@{name}/{path}"): text for path, text in entry.files.items()}


def find_vendored(pin: Pin, folder: Path) -> Archive | None:
    for path in sorted(folder.glob("*")):
        plausible = path.is_file() and path.stat().st_size <= MAX_ARCHIVE_BYTES
        if plausible and file_digest(path) == pin.sha256.lower():
            return Archive(path.name, path.read_bytes())
    return None


def fetch(name: str, pin: Pin, progress: Progress) -> Archive:
    from kbuild.builder.sources.download import download  # slow to import, and seldom needed

    progress.notice(f"downloading {pin.package or name} {pin.version}")
    return download(name, pin)

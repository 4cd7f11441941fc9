"""A file that is known by its digest: from a vendored folder, a URL or the package index."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from kbuild.builder.digest import file_digest
from kbuild.builder.progress import Progress
from kbuild.builder.sources.archive import MAX_ARCHIVE_BYTES, ArchiveFile
from kbuild.errors import SourceUnavailable, WriteFailed
from kbuild.files.atomic import create_file
from kbuild.recipe.model import Pin


@dataclass(frozen=True)
class PinnedFile:
    name: str
    version: str
    sha256: str
    package: str | None = None
    url: str | None = None
    wheel: str | None = None  # its file name; without one, any file of the package may be it

    @classmethod
    def of_pin(cls, name: str, pin: Pin) -> Self:
        return cls(name, pin.version, pin.sha256.lower(), pin.package, pin.url)

    @classmethod
    def of_wheel(cls, filename: str, sha256: str) -> Self:
        package, version, *_ = filename.split("-")
        package = package.replace("_", "-")
        return cls(package, version, sha256, package, wheel=filename)


def obtain(
    file: PinnedFile, vendored: Path | None, progress: Progress, fill: str = "kbuild vendor"
) -> ArchiveFile:
    """With a vendored folder, the network is never tried. `fill` is the command that fills it."""
    if not vendored:
        from kbuild.builder.sources.download import download  # slow to import, and seldom needed

        progress.notice(f"downloading {file.package or file.name} {file.version}")
        return download(file, progress)
    if not (path := _find(file, vendored)):
        reason = f"no file in {vendored} has its sha256; fill the folder with `{fill}`"
        raise SourceUnavailable(file.name, reason)
    return ArchiveFile(path.name, path.read_bytes())


def vendor_file(file: PinnedFile, folder: Path, progress: Progress) -> Path:
    """One that is there already is not fetched again, and none is replaced."""
    if present := _find(file, folder):
        return present
    archive = obtain(file, None, progress)
    # The index's name lets pip's --find-links use the folder too. A URL's name may be anything.
    filename = archive.filename if file.package else f"{file.name}-{file.version}.archive"
    path = folder / Path(filename).name
    if not create_file(path, archive.data) and file_digest(path) != file.sha256:
        reason = "a file of that name has another sha256 than the pin; move it away"
        raise WriteFailed(str(path), reason)
    return path


def _find(file: PinnedFile, folder: Path) -> Path | None:
    for path in sorted(folder.glob("*"), key=lambda path: (path.name != file.wheel, path)):
        plausible = path.is_file() and path.stat().st_size <= MAX_ARCHIVE_BYTES
        if plausible and file_digest(path) == file.sha256:
            return path
    return None

"""The CUDA compiler as wheels: those that pip installed, and the releases that kbuild fetches."""

import os
import shutil
import tomllib
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import msgspec

from kbuild.builder.digest import digest_of
from kbuild.builder.progress import Progress
from kbuild.builder.sources.archive import regular_files
from kbuild.builder.sources.pinned_file import PinnedFile, obtain
from kbuild.errors import InvalidUsage, ToolchainError
from kbuild.files.atomic import locked, reporting_failure
from kbuild.locations import compilers_folder
from kbuild.targets.releases import dotted, undotted
from kbuild.targets.table import Version

_COMPILER = ("nvidia-cuda-nvcc", "nvidia-cuda-crt", "nvidia-nvvm")
_HEADERS = ("nvidia-cuda-runtime", "nvidia-cuda-cccl")
_LISTING = "files.json"  # each unpacked file's size


class InstalledWheels(NamedTuple):
    root: Path
    release: Version


@dataclass(frozen=True)
class PinnedRelease:
    release: Version
    wheels: dict[str, dict[str, str]]  # by processor: each file's name and sha256
    newest_glibc: Version | None = None

    def works_with(self, glibc: Version | None) -> bool:
        return not (glibc and self.newest_glibc and glibc > self.newest_glibc)

    def files(self) -> list[PinnedFile]:
        if (machine := os.uname().machine) not in self.wheels:
            raise ToolchainError(f"there is no CUDA compiler to fetch for {machine}; use --toolkit")
        return [PinnedFile.of_wheel(*wheel) for wheel in self.wheels[machine].items()]


def installed_wheels() -> InstalledWheels | None:
    """The `build` extra, or another whole set of one release. Torch and JAX leave partial ones."""
    try:
        parts = {name: metadata.distribution(name) for name in (*_COMPILER, *_HEADERS)}
    except metadata.PackageNotFoundError:
        return None
    versions = {name: part.version for name, part in parts.items()}
    releases = {".".join(version.split(".")[:2]) for version in versions.values()}
    folders = {Path(str(part.locate_file(""))) for part in parts.values()}
    if len(releases) > 1 or len(folders) > 1 or len({versions[name] for name in _COMPILER}) > 1:
        return None
    release = undotted(releases.pop())
    root = _toolkit_in(folders.pop(), release)
    return InstalledWheels(root, release) if (root / "bin/nvcc").is_file() else None


@cache
def pinned_releases() -> list[PinnedRelease]:
    """Oldest first, and the first is the default."""
    table = tomllib.loads(Path(__file__).with_name("releases.toml").read_text())
    rows = [{"release": undotted(name), **row} for name, row in table.items()]
    return msgspec.convert(rows, list[PinnedRelease])


def pinned_release(name: str) -> PinnedRelease:
    offered = {dotted(each.release): each for each in pinned_releases()}
    if name not in offered:
        raise InvalidUsage(
            f"--cuda (KBUILD_CUDA) is {' or '.join(offered)}, not {name!r}; "
            "any other release comes through --toolkit"
        )
    return offered[name]


def fetched_toolkit(pinned: PinnedRelease, vendored: Path | None, progress: Progress) -> Path:
    """Unpacked on first use. Builds take turns at that, and the folder appears whole or not."""
    files, name = pinned.files(), dotted(pinned.release)
    home, folder = compilers_folder(), _folder_of(pinned)
    if not _is_whole(folder):
        progress.notice(f"putting the CUDA {name} compiler into {folder}, once")
        with reporting_failure(home):
            home.mkdir(parents=True, exist_ok=True)
            with locked(home):
                if not _is_whole(folder):
                    _install(files, folder, vendored, f"kbuild vendor --cuda {name}", progress)
    return expected_toolkit(pinned)


def expected_toolkit(pinned: PinnedRelease) -> Path:
    return _toolkit_in(_folder_of(pinned), pinned.release)


def _folder_of(pinned: PinnedRelease) -> Path:
    digest = digest_of([file.sha256 for file in pinned.files()])
    return compilers_folder() / f"cuda-{dotted(pinned.release)}-{digest[:12]}"


def fetched_compilers() -> dict[Path, int]:
    """Each one's folder and size."""
    folders = sorted(compilers_folder().glob("cuda-*"))
    return {folder: sum(_listing(folder).values()) for folder in folders}


def _install(
    files: list[PinnedFile], folder: Path, vendored: Path | None, fill: str, progress: Progress
) -> None:
    draft = folder.with_name("draft")
    shutil.rmtree(draft, ignore_errors=True)  # of a build that was killed
    try:
        sizes = {}
        for file in files:
            for member in regular_files(obtain(file, vendored, progress, fill).data):
                path = draft / member.path
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch(0o777 if member.executable else 0o666)
                sizes[str(member.path)] = path.write_bytes(member.read())
        (draft / _LISTING).write_bytes(msgspec.json.encode(sizes))
        shutil.rmtree(folder, ignore_errors=True)  # if it was damaged
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _is_whole(folder: Path) -> bool:
    """A power cut, or a program that tidies caches, leaves files short or missing."""
    sizes = _listing(folder)
    try:
        intact = all(os.stat(f"{folder}/{name}").st_size == sizes[name] for name in sizes)  # noqa: PTH116
    except OSError:
        return False
    return intact and bool(sizes)


def _listing(folder: Path) -> dict[str, int]:
    try:
        return msgspec.json.decode((folder / _LISTING).read_bytes(), type=dict[str, int])
    except (OSError, msgspec.DecodeError):
        return {}


def _toolkit_in(folder: Path, release: Version) -> Path:
    return folder / f"nvidia/cu{release[0]}"

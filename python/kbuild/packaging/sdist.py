"""A project's source archive. The same files give the same bytes."""

import gzip
import io
import tarfile
from collections.abc import Callable
from pathlib import Path

from kbuild.errors import InvalidArtifact
from kbuild.files.atomic import replacing_file
from kbuild.files.sets import real_path
from kbuild.packaging.project import KernelProject
from kbuild.packaging.project_files import recipe_folders, source_files
from kbuild.trust.keys import holds_private_key

_TIME = 315_532_800 + 86_400  # in 1980 in every time zone: a zip file takes none before


def write_sdist(project: KernelProject, out: Path, notice: Callable[[str], None]) -> Path:
    stem = f"{project.name}-{project.version}"
    needed, others = source_files(project)
    top = real_path(project.folder)
    searched = (each for each in recipe_folders(project.recipe) if top in each.parents)
    path = out / f"{stem}.tar.gz"
    with (
        replacing_file(path) as raw,
        gzip.GzipFile("", "wb", fileobj=raw, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT) as archive,
    ):

        def add(name: str, data: bytes, mode: int, kind: bytes = tarfile.REGTYPE) -> None:
            header = tarfile.TarInfo(f"{stem}/{name}")
            header.size, header.mode, header.mtime, header.type = len(data), mode, _TIME, kind
            archive.addfile(header, io.BytesIO(data))

        add("PKG-INFO", project.core_metadata(None), 0o644)
        # A build refuses a searched folder that is not there, though it be empty.
        for folder in sorted(each for each in searched if not any(each.glob("[!.]*"))):
            add(folder.relative_to(top).as_posix(), b"", 0o755, tarfile.DIRTYPE)
        for name, file in sorted((needed | others).items()):
            data = file.read_bytes()
            if not holds_private_key(data):
                add(name, data, 0o755 if file.stat().st_mode & 0o100 else 0o644)
            elif name in needed:
                raise InvalidArtifact(name, "it holds a private key, which must not be published")
            else:
                notice(f"warning: {name} is left out of the sdist, since it holds a private key")
    return path

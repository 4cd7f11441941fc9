"""What `kbuild.backend` does with a project: its wheel, and that wheel's metadata."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from kbuild.api.build import build
from kbuild.api.wheel import as_packed
from kbuild.builder.progress import Progress
from kbuild.builder.settings import given_bundle
from kbuild.bundle.reader import SoundBundle, read_bundle_folder
from kbuild.bundle.wheels.files import Wheel, write_wheel
from kbuild.errors import InvalidUsage
from kbuild.packaging.project import KernelProject
from kbuild.packaging.project_wheel import make_project_wheel, own_files
from kbuild.packaging.wheel_bundle import with_bundle
from kbuild.resolver.request import Request
from kbuild.resolver.verify import verify_bundle
from kbuild.trust.choice import choose_signer, trusted_keys
from kbuild.trust.keys import SigningKey


class ProjectWheel(NamedTuple):
    file_name: str
    wheel: Wheel
    signer: SigningKey

    def write(self, out: Path) -> str:
        write_wheel(out / self.file_name, self.wheel, [self.signer])
        return self.file_name

    def write_metadata(self, out: Path) -> str:
        files = self.wheel.files.under(self.wheel.dist_info)
        for name in files.sizes:
            path = out / self.wheel.dist_info / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(files.read(name))
        return self.wheel.dist_info


def project_wheel(
    project: KernelProject,
    progress: Progress,
    *,
    editable: bool,
    key: str | None = None,
    **options: Any,
) -> ProjectWheel:
    """`options` are those of `kbuild.build`."""
    own_files(project)  # whatever can be refused is refused before the first compile
    for warning in project.warnings:
        progress.notice(f"warning: {warning}")
    signer, notice = choose_signer(key)
    if given := given_bundle():
        bundle, notices = _given(given, project, signer)
        notices += [notice] if notice else []
    else:
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch, "bundle")
            build(project.recipe.path, out=out, key=key, progress=progress, **options)
            built = read_bundle_folder(out, "the bundle", [signer.public])
        bundle, notices = as_packed(built, signer, ())
    for each in notices:
        progress.notice(each)
    file_name, plain = make_project_wheel(project, bundle, editable=editable)
    return ProjectWheel(file_name, with_bundle(plain, project.package, bundle, [signer]), signer)


def _given(
    folder: Path, project: KernelProject, signer: SigningKey
) -> tuple[SoundBundle, list[str]]:
    if not folder.is_dir():
        raise InvalidUsage(f"KBUILD_BUNDLE must name a bundle's folder, and {folder} is none")
    trusted = [signer.public, *trusted_keys(None, subject=folder)]
    release = (project.recipe.bundle.name, project.recipe.bundle.version)
    verify_bundle(folder, trusted, Request(recipe=project.recipe, release=release))
    return as_packed(read_bundle_folder(folder, "the bundle", trusted), signer, trusted)

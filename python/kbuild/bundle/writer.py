"""Puts a bundle on the disk, whole or not at all, and never in the place of anything else."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from kbuild.errors import InvalidUsage, KbuildError, WriteFailed
from kbuild.files.atomic import exchange, locked, new_file, replacing_file, reporting_failure
from kbuild.files.sets import FileSet, in_folder, real_path
from kbuild.trust.envelope import read_envelope
from kbuild.trust.statement import ATTESTATION, decode_statement


class FolderKind(NamedTuple):
    """A folder that one of its files describes, so that what else lies there can be told."""

    noun: str
    index_file: str
    listed: Callable[[FileSet], Iterable[str]]


def _attested(files: FileSet) -> Iterable[str]:
    return decode_statement(read_envelope(files, ATTESTATION, "it").payload, "bundle").files


_BUNDLE = FolderKind("bundle", ATTESTATION, _attested)


def write_files(out: Path, files: Mapping[str, bytes], kind: FolderKind = _BUNDLE) -> None:
    with reporting_failure(out):
        out = real_path(out)
        out.parent.mkdir(parents=True, exist_ok=True)
        with locked(out.parent):
            _recover(out)
            _refuse_unless_replaceable(out, kind)
            if not _already_holds(out, files):
                _replace(out, files, kind)


def replace_attestation(bundle: Path, attestation: bytes) -> None:
    """In place, so that it also works on the current folder or a mount point."""
    bundle = real_path(bundle)
    try:
        # Outside the bundle, a draft that a kill leaves behind is no surplus file of it.
        with replacing_file(bundle / ATTESTATION, drafts=bundle.parent) as file:
            file.write(attestation)
    except WriteFailed:
        with replacing_file(bundle / ATTESTATION) as file:
            file.write(attestation)


def check_destination(out: Path, kind: FolderKind = _BUNDLE) -> None:
    """Refuse now, before a long build, what `write_files` would refuse after it."""
    with reporting_failure(out):
        out = real_path(out)
        above = next(folder for folder in (*out.parents, out) if folder.exists())
        with locked(above):
            _refuse_unless_replaceable(out, kind)
        if not os.access(above, os.W_OK):
            raise WriteFailed(str(out), f"{above} is not writable")


def _refuse_unless_replaceable(out: Path, kind: FolderKind) -> None:
    if not os.path.lexists(out):
        return
    way_out = f"give --out a folder that is new, empty or a {kind.noun}"
    if not out.is_dir():
        raise InvalidUsage(f"{out} is not a folder; {way_out}")
    if out.is_mount() or out == Path.cwd():
        raise InvalidUsage(
            f"{out} is the current folder or a mount point, and a {kind.noun} replaces its folder "
            f"whole; give --out a folder inside it, such as {out / 'bundle'}"
        )
    if not any(out.iterdir()):
        return
    if not (out / kind.index_file).exists():
        raise InvalidUsage(f"{out} is not a {kind.noun}, and is left as it is; {way_out}")
    try:
        files = in_folder(out)
        listed = {kind.index_file, *kind.listed(files)}
    except KbuildError as error:
        raise InvalidUsage(
            f"{out} cannot be read as a {kind.noun}, and is left as it is ({error}); {way_out}"
        ) from error
    if foreign := sorted(files.sizes.keys() - listed):
        raise InvalidUsage(
            f"{out / foreign[0]} is no part of the {kind.noun} there and would be lost; "
            "move it away, or choose another --out"
        )


def _already_holds(out: Path, files: Mapping[str, bytes]) -> bool:
    """A rebuild with nothing changed then leaves the times alone, and nothing is linked again."""
    try:
        present = in_folder(out)
        return present.sizes == {name: len(data) for name, data in files.items()} and all(
            present.sha256(name) == hashlib.sha256(data).hexdigest() for name, data in files.items()
        )
    except KbuildError:
        return False


def _replace(out: Path, files: Mapping[str, bytes], kind: FolderKind) -> None:
    draft, retired = _beside(out)
    try:
        for name, data in files.items():
            with new_file(draft / name, 0o777 if name.endswith(".so") else 0o666) as file:
                file.write(data)
        # Again, for a file that was put there while these were written.
        _refuse_unless_replaceable(out, kind)
        if not out.exists():
            draft.rename(out)
        elif not exchange(draft, out):
            out.rename(retired)
            draft.rename(out)
    finally:
        _recover(out)


def _recover(out: Path) -> None:
    """Undo what a write that did not end has left. The caller holds the lock."""
    draft, retired = _beside(out)
    if retired.exists() and not out.exists():
        retired.rename(out)
    for leftover in (draft, retired):
        if leftover.exists():
            shutil.rmtree(leftover)


def _beside(out: Path) -> tuple[Path, Path]:
    return out.parent / f".{out.name}.kbuild-draft", out.parent / f".{out.name}.kbuild-retired"

"""Where a build runs: an empty folder, and a path to the toolkit that has only plain characters."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from kbuild.builder.toolchain import Toolchain
from kbuild.errors import WriteFailed
from kbuild.files.atomic import locked


class WorkFolder(NamedTuple):
    path: Path
    toolkit: Path  # what nvcc is called through; `cuda` in the folder leads there too

    @property
    def environment(self) -> dict[str, str]:
        return {"TMPDIR": str(self.path / "scratch")}

    def relative(self, text: str) -> str:
        """A tool's output, with the names that are the same in every build."""
        return (
            text.replace(f"{self.toolkit}/", "cuda/")
            .replace(f"{self.path}/", "")
            .replace(str(self.path), ".")
        )

    def is_file(self, name: str) -> bool:
        return os.path.isfile(self.path / name)  # noqa: PTH113  # any text may be asked about


@contextmanager
def private_folder(tools: Toolchain) -> Iterator[WorkFolder]:
    with tempfile.TemporaryDirectory(prefix="kbuild-") as name:
        folder = Path(name).resolve()
        yield _furnished(WorkFolder(folder, folder / "cuda"), tools)


@contextmanager
def fixed_folder(tools: Toolchain) -> Iterator[WorkFolder]:
    """The same paths for every checkout, since sccache's keys hold those of sources and toolkit.

    A user's builds take turns in it. The toolkit's link outlives the build, because sccache goes
    on calling a compiler by the first path that it saw.
    """
    home = Path(tempfile.gettempdir()).resolve() / f"kbuild-user-{os.getuid()}"
    home.mkdir(mode=0o700, exist_ok=True)
    status = home.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise WriteFailed(str(home), "it is not this user's folder alone; remove it, or set TMPDIR")
    folder, toolkit = home / "work", home / f"cuda-{tools.version}"
    with locked(home):
        shutil.rmtree(folder, ignore_errors=True)  # of a build that was killed
        folder.mkdir()
        toolkit.unlink(missing_ok=True)
        toolkit.symlink_to(tools.root)
        try:
            yield _furnished(WorkFolder(folder, toolkit), tools)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _furnished(work: WorkFolder, tools: Toolchain) -> WorkFolder:
    (work.path / "scratch").mkdir()
    (work.path / "cuda").symlink_to(tools.root)
    (work.path / "toolkit").symlink_to(tools.target)
    return work

"""A project that pip builds through kbuild's backend."""

import os
import sys
import tarfile
import zipfile
from pathlib import Path

from kbuild import backend
from tests.support.programs import run
from tests.support.projects import Project

PYPROJECT = """\
[build-system]
requires = []
build-backend = "kbuild.backend"

[project]
name = "demo-kernels"
version = "2.3"
"""
RECIPE = """\
[bundle]
name = "demo"
version = "1.0"

[units.u]
operator = "demo.u"
device = "cpu"
sources = ["u.c"]
include_dirs = ["include"]
calls = { scale = "x: inout f32[n], n: i32 -> status" }
"""
SOURCE = """\
#include <factor.h>
int scale(float* x, int n) {
  for (int i = 0; i < n; ++i) x[i] *= FACTOR;
  return 0;
}
"""


class PythonProject(Project):
    """The backend's hooks run in this process, and what they build runs in another."""

    def describe(self, lines):
        """Add keys to [project], or tables after it."""
        return self.write({"pyproject.toml": PYPROJECT + lines})

    def hook(self, name, **settings):
        out = self.folder.parent / f"out-{len(list(self.folder.parent.glob('out-*')))}"
        out.mkdir()
        os.chdir(self.folder)
        return out / getattr(backend, name)(str(out), settings)

    def wheel(self, **settings):
        return self.hook("build_wheel", **settings)

    def sdist_files(self):
        with tarfile.open(self.hook("build_sdist")) as archive:
            return {each.name.partition("/")[2] for each in archive if each.isfile()}

    def from_sdist(self):
        with tarfile.open(self.hook("build_sdist")) as archive:
            archive.extractall(self.folder.parent / "unpacked", filter="data")
        return PythonProject(*(self.folder.parent / "unpacked").iterdir(), self.key)

    def install(self, hook="build_wheel"):
        with zipfile.ZipFile(self.hook(hook)) as archive:
            archive.extractall(self.site)
        return self.site

    @property
    def site(self):
        return self.folder.parent / "site"

    def python(self, program, status=0, **settings):
        """In a Python that cannot import kbuild."""
        start = (
            f"import site, sys; sys.modules['kbuild'] = None; site.addsitedir({str(self.site)!r})\n"
            "import numpy as np; ones = lambda: np.ones(2, 'f4')\n"
        )
        return run(sys.executable, "-c", start + program, cwd=Path("/"), status=status, **settings)


def make_python_project(folder, key):
    files = {"kbuild.toml": RECIPE, "u.c": SOURCE, "include/factor.h": "#define FACTOR 2\n"}
    return PythonProject(folder, key).write(files).describe("")

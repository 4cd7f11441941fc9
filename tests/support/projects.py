"""A kernel author's folder: a recipe and its sources, built into a cache of its own."""

import ctypes
import hashlib
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import kbuild
from tests.support.bundles import Key

ROOT = Path(__file__).resolve().parents[2]

# Plain C goes through the same engine as CUDA, in a fifth of the time.
RECIPE = """\
[bundle]
name = "demo"
version = "1.0"

[units.answer]
operator = "demo.cuda.answer"
sources = ["answer.c"]
include_dirs = ["include"]
exports = ["answer"]
"""
FILES = {
    "answer.c": "#include <value.h>\nint answer(void) { return VALUE; }\n",
    "include/value.h": "#define VALUE 42\n",
}


@dataclass
class Project:
    folder: Path
    key: Key

    @property
    def recipe(self):
        return self.folder / "kbuild.toml"

    @property
    def out(self):
        return self.folder / "bundle"

    @property
    def arguments(self):
        """For `kbuild build`."""
        return [*self.keyless_arguments, "--key", self.key.private]

    @property
    def keyless_arguments(self):
        return ["--recipe", self.recipe, "--out", self.out]

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return self

    def script(self, name, lines):
        self.write({name: f"#!/bin/sh\n{lines}\n"})
        (self.folder / name).chmod(0o755)
        return self.folder / name

    def extend(self, lines):
        """Add keys to the recipe's last table, or tables after it."""
        return self.write({self.recipe.name: f"{self.recipe.read_text()}{lines}\n"})

    def replace(self, old, new):
        assert old in self.recipe.read_text()
        return self.write({self.recipe.name: self.recipe.read_text().replace(old, new)})

    def build(self, **options):
        return kbuild.build(self.recipe, out=self.out, key=self.key.private, **options)

    def answer(self, **options):
        self.build(**options)
        return self.call()

    def digest(self, **options):
        return self.build(**options).verified["answer"].manifest.inputs_digest

    def call(self, result=ctypes.c_int):
        with tempfile.TemporaryDirectory() as folder:  # under a new name, or it is not read again
            library = ctypes.CDLL(shutil.copy(self.out / "libanswer.so", folder))
        library.answer.restype = result
        return library.answer()


def make_project(folder, key):
    return Project(folder, key).write({"kbuild.toml": RECIPE, **FILES})


def contents(folder):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): sha256(path.read_bytes()) for path in files}


def sha256(data):
    return hashlib.sha256(data).hexdigest()

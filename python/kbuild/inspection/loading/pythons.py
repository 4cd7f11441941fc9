"""The Pythons of an environment, known from their files alone."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kbuild.inspection.loading.tree import ElfFile, Tree

_LIBRARY_FOLDER = re.compile(r"python(3\.[0-9]{1,2}t?)")
_IN_A_PREFIX = re.compile(r"(.*?)/lib(64)?/python3[.0-9t]*/(site|dist)-packages/")
_MODULE_TAG = re.compile(r"\.(cpython-[^.]+|pypy[^.]+|graalpy[^.]+|abi3)\.so\Z")
# Where images keep them.
_USUAL_PREFIXES = ("opt/*", "opt/*/envs/*", "*/.venv", "*/venv", "home/*/*", "root/*", "usr/local")
# pip installs into a prefix of such a name for the Python of another.
_BASES = {"local": ("usr",), ".local": ("opt/conda", "usr/local", "usr")}


class Python(NamedTuple):
    prefix: Path
    release: str | None = None  # such as 3.12, or 3.13t where it is free-threaded
    program: ElfFile | None = None
    sites: tuple[Path, ...] = ()  # its folders of packages, in the order of sys.path
    additions: tuple[Path, ...] = ()  # the folders that .pth files add

    @property
    def path(self) -> tuple[Path, ...]:
        return *self.sites, *self.additions

    def refuses_module(self, file_name: str, triplet: str) -> bool:
        """Whether an extension module's name has a tag that this Python does not look for."""
        if not (self.release and (tagged := _MODULE_TAG.search(file_name))):
            return False
        stem = f"cpython-{self.release.replace('.', '')}"
        taken = [f"{stem}-{triplet}", f"{stem}-{triplet.replace('gnu', 'musl')}"]
        taken += [] if self.release.endswith("t") else ["abi3"]
        return tagged[1] not in taken


def pythons_at(tree: Tree, prefix: Path) -> list[Python]:
    """As a rule one. conda links python3.1 to python3.11, which is no second."""
    found = (tree.resolve(folder) for folder in tree.glob(prefix, "lib*/python3.*"))
    names = (_LIBRARY_FOLDER.fullmatch(real.name) for real in found if real)
    releases = sorted({name[1] for name in names if name}, key=lambda one: (len(one), one))
    return [_python(tree, prefix, release) for release in reversed(releases)]


def pythons_of_image(tree: Tree) -> list[Python]:
    prefixes = [one for pattern in _USUAL_PREFIXES for one in tree.glob(tree.root, pattern)]
    prefixes += [tree.place(name) for name in ("venv", ".venv", "usr")]
    return [python for prefix in prefixes for python in pythons_at(tree, prefix)]


def prefix_around(path: Path) -> Path | None:
    """That of the Python in whose packages a file lies."""
    return Path(found[1] or "/") if (found := _IN_A_PREFIX.match(str(path))) else None


def _python(tree: Tree, prefix: Path, release: str) -> Python:
    lines = (line.partition("=") for line in tree.text(prefix / "pyvenv.cfg").splitlines())
    venv = {key.strip().lower(): value.strip() for key, _, value in lines}
    sites, bins = list(_sites(tree, prefix, release)), [prefix / "bin"]
    isolated = bool(venv) and venv.get("include-system-site-packages", "").lower() != "true"
    if tree.is_this_machine and not isolated and not os.environ.get("PYTHONNOUSERSITE"):
        users = _sites(tree, Path.home() / ".local", release)
        sites = [*sites, *users] if venv else [*users, *sites]
    if home := venv.get("home"):
        bins.append(tree.place(home))
        sites += [] if isolated else _sites(tree, tree.place(home).parent, release)
    else:
        bases = (prefix, *map(tree.place, _BASES.get(prefix.name, ())))
        base = next((one for one in bases if tree.resolve(one / f"bin/python{release}")), prefix)
        bins.append(base / "bin")
        sites += _sites(tree, base, release)
    # Outside a venv, `python3` may be another release.
    names = (f"python{release}", *(("python3", "python") if venv else ()))
    programs = (tree.elf(folder / name) for folder in bins for name in names)
    program = next((one for one in programs if isinstance(one, ElfFile)), None)
    additions = [folder for site in sites for folder in _added_by_pth(tree, site)]
    return Python(prefix, release, program, tuple(dict.fromkeys(sites)), tuple(additions))


def _sites(tree: Tree, prefix: Path, release: str) -> Iterator[Path]:
    """Upstream's, then Debian's."""
    own = f"python{release}"
    for folder in (
        *(f"{lib}/{own}/site-packages" for lib in ("lib64", "lib")),
        *(f"{lib}/dist-packages" for lib in (f"local/lib/{own}", f"lib/{own}", "lib/python3")),
    ):
        if real := tree.resolve(prefix / folder):
            yield real


def _added_by_pth(tree: Tree, site: Path) -> Iterator[Path]:
    """A line of code in such a file is not run, so what it would add stays unknown."""
    for file in tree.glob(site, "*.pth"):
        for line in map(str.rstrip, tree.text(file).splitlines()):
            if line and not line.startswith(("#", "import ", "import\t")):
                yield tree.place(line) if line.startswith("/") else site / line

"""A venv, a conda prefix or an unpacked image, and the verdict on each library that it is given."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from kbuild.binary.demangle import demangle
from kbuild.bundle.wheels.cuda_wheels import is_of_the_driver, wheels_of
from kbuild.bundle.wheels.tags import (
    installs_on_glibc,
    installs_on_python,
    platforms_in_name,
    python_in_name,
)
from kbuild.errors import InvalidArtifact, InvalidUsage, UnreadableInput
from kbuild.inspection.loading.causes import Diagnosis, is_doubt
from kbuild.inspection.loading.interpreter import Interpreter, uses_torch
from kbuild.inspection.loading.linker import DRIVER_FUNCTION, Opened
from kbuild.inspection.loading.packages import Package, Packages
from kbuild.inspection.loading.pythons import Python, prefix_around, pythons_at, pythons_of_image
from kbuild.inspection.loading.system import System
from kbuild.inspection.loading.tree import ElfFile, Tree
from kbuild.inspection.report import Cause, LoadVerdict, Missing
from kbuild.targets.releases import dotted

_MARKS_OF_A_ROOT = ("etc/os-release", "usr/lib/os-release", "etc/ld.so.conf", "etc/ld.so.cache")
_NOT_PART_OF_AN_IMAGE = ("proc", "sys", "dev")
_NOT_PART_OF_CONDA = ("pkgs", "envs")  # its cache, and other environments
_WHEEL_DATA = re.compile(r"[^/]+\.data/(purelib|platlib|data|scripts)/(.*)", re.DOTALL)
# NVIDIA's wheels bring these for networks that few machines have, and do without them.
_OPTIONAL_PLUGIN = re.compile(r"libcufile_rdma\.|nvshmem_(transport|bootstrap)_")
_CUDA_SYMBOL = re.compile(rb"cuda[A-Z]|__cuda[A-Z]|" + DRIVER_FUNCTION.pattern)


class _Setting(NamedTuple):
    """All that is known about one of the environment's Pythons."""

    interpreter: Interpreter
    packages: Packages
    diagnosis: Diagnosis


class Environment:
    def __init__(self, prefix: Path, library_path: str | None = None) -> None:
        real = real_path(prefix)
        if real and real.is_file():
            reason = "it is a file; give the folder of a venv, a conda prefix or an unpacked image"
            raise UnreadableInput(str(prefix), reason)
        if not (real and real.is_dir()):
            raise UnreadableInput(str(prefix), "there is no such folder")
        self.prefix = real
        self.tree = Tree(_root_of(self.prefix))
        self._is_a_system = self.tree.root == self.prefix
        self._pythons = (
            pythons_of_image(self.tree) if self._is_a_system else pythons_at(self.tree, self.prefix)
        )
        if not (self._is_a_system or self._pythons or (real / "conda-meta").is_dir()):
            raise UnreadableInput(str(prefix), "it is no venv, conda prefix or unpacked image")
        inherited = os.environ if self.tree.is_this_machine else {}
        given = inherited.get("LD_LIBRARY_PATH", "") if library_path is None else library_path
        folders = re.findall("[^:;]+", given)
        if library_path and (relative := [one for one in folders if not one.startswith("/")]):
            raise InvalidUsage(f"--library-path: {relative[0]} is not an absolute path")
        self._library_path = [self.tree.place(one) for one in folders if one.startswith("/")]
        preloads = self.tree.text(self.tree.place("/etc/ld.so.preload"))
        self._preloads = f"{inherited.get('LD_PRELOAD', '')} {preloads}".replace(":", " ").split()
        self._pythons_at = cache(lambda prefix: pythons_at(self.tree, prefix))
        self._wheel, self._new = "", dict[Path, Package]()
        self._setting = cache(self._new_setting)
        self._uses_cuda_or_torch = cache(_uses_cuda_or_torch)

    def name(self, path: Path) -> str:
        return str(path.relative_to(self.prefix) if path.is_relative_to(self.prefix) else path)

    def install(self, wheel: str, members: Mapping[str, ElfFile]) -> dict[str, Path]:
        """Take a wheel as installed, over its other version. Gives each member's place."""
        python = self._main_python
        own = (site for site in python.sites if site.is_relative_to(python.prefix))
        site = next(own, python.prefix / f"lib/python{python.release}/site-packages")
        folders = {"data": python.prefix, "scripts": python.prefix / "bin"}
        places = {}
        for name in members:
            data = _WHEEL_DATA.fullmatch(name)
            folder, rest = (folders.get(data[1], site), data[2]) if data else (site, name)
            places[name] = folder.joinpath(*(p for p in PurePosixPath(rest).parts if p.strip("./")))
        name, _, rest = wheel.removesuffix(".whl").partition("-")
        package = Package(name.replace("_", "-"), rest.partition("-")[0])
        replaced = Packages(self.tree, python, {}).files_of(name)
        self.tree = Tree(self.tree.root, {places[one]: members[one] for one in members}, replaced)
        self._wheel, self._new = wheel, dict.fromkeys(places.values(), package)
        return places

    def scan(self) -> Iterator[tuple[Path, ElfFile | InvalidArtifact]]:
        """Each library that is linked to CUDA or torch, and each that is too damaged to tell."""
        seen = set()
        for path in self._everywhere:
            if _OPTIONAL_PLUGIN.match(path.name):
                continue
            if (real := self.tree.resolve(path)) in seen or not (file := self.tree.elf(path)):
                continue
            seen.add(real)
            if isinstance(file, InvalidArtifact):
                if self.tree.is_meant_as_elf(path):
                    yield path, file
            elif file.needs.is_library and self._is_linked_to_cuda_or_torch(path, file):
                yield path, file

    def judge(self, paths: Sequence[Path]) -> list[LoadVerdict]:
        """A helper that loads as a dependency of another of them need not load alone."""
        settings = {path: self._setting(self._python_for(path)) for path in paths}
        opened = {path: settings[path].interpreter.open(path) for path in paths}
        flaws = (flaw for one in opened.values() for flaw in one.flaws)
        names = demangle(flaw.name for flaw in flaws if flaw.kind == "symbol")
        verdicts = {one: self._verdict(one, opened[one], settings[one], names) for one in paths}
        users = {
            helper.file: path
            for path in paths
            if verdicts[path].loads == "yes"
            for helper in opened[path].scope[1:]
        }
        for path, (loads, package, version, *_) in verdicts.items():
            file = self.tree.elf(path)
            if (
                loads != "yes"
                and isinstance(file, ElfFile)
                and file in users
                and not _is_module(file)
            ):
                verdicts[path] = LoadVerdict("yes", package, version, loaded_by=users[file].name)
        return [verdicts[path] for path in paths]

    def _verdict(
        self, path: Path, opened: Opened, setting: _Setting, names: Mapping[str, str]
    ) -> LoadVerdict:
        interpreter, package = setting.interpreter, setting.packages.owner(path)
        refusals = list(self._refusals(path, interpreter, package))
        certain = [flaw for flaw in opened.flaws if not is_doubt(flaw, interpreter)]
        causes = [
            *refusals,
            *setting.diagnosis.causes(opened._replace(flaws=certain or opened.flaws), names),
        ]
        if interpreter.system.is_musl and not causes:
            reason = "this system has musl, and kbuild knows the rules of glibc's loader"
            causes.append(Cause("system", package.name, reason, "use a system with glibc"))
        missing = (
            Missing(flaw.kind, flaw.name)
            for flaw in certain
            if flaw.kind in ("library", "version", "symbol")
        )
        return LoadVerdict(
            "no" if refusals or certain else "unknown" if causes else "yes",
            package.name,
            package.version,
            missing=tuple(dict.fromkeys(missing)),
            causes=tuple(causes),
        )

    def _refusals(self, path: Path, interpreter: Interpreter, package: Package) -> Iterator[Cause]:
        """What keeps pip from installing it, or Python from ever handing it to the loader."""
        python, system = interpreter.python, interpreter.system
        platforms, tag = platforms_in_name(self._wheel), python_in_name(self._wheel)
        glibc = system.glibc if platforms else None
        if glibc and not installs_on_glibc(platforms, system.machine, glibc):
            here = f"glibc {dotted(glibc)} on {system.machine}"
            reason = f"its wheel is for {', '.join(platforms)}, and this is {here}"
            yield Cause("system", package.name, reason, f"use a wheel of {package.name} for {here}")
        if tag and python.release and not installs_on_python(tag, python.release):
            reason = f"its wheel is for {tag}, and this is Python {python.release}"
        elif python.refuses_module(path.name, interpreter.system.triplet):
            reason = f"{path.name} is named for another Python, and {python.release} ignores it"
        else:
            return
        remedy = f"install a build of {package.name} for Python {python.release}"
        yield Cause("python", package.name, reason, remedy)

    def _is_linked_to_cuda_or_torch(self, path: Path, file: ElfFile) -> bool:
        if self._uses_cuda_or_torch(file):
            return True
        process = self._setting(self._python_for(path)).interpreter.started.process
        libraries = process.libraries_of(path)
        return any(one.file and self._uses_cuda_or_torch(one.file) for one in libraries)

    @cached_property
    def _everywhere(self) -> list[Path]:
        tree = self.tree
        if self._is_a_system:
            without = [self.prefix / name for name in _NOT_PART_OF_AN_IMAGE]
            without += [python.prefix / "pkgs" for python in self._pythons]
            return list(tree.libraries([self.prefix], without))
        # Of an editable project's folder, only what can be imported belongs to the environment.
        projects = [folder for python in self._pythons for folder in python.additions]
        packages = [mark.parent for one in projects for mark in tree.glob(one, "*/__init__.py")]
        modules = [module for one in projects for module in tree.glob(one, "*.so")]
        tops = [
            self.prefix,
            *(site for python in self._pythons for site in python.sites),
            *packages,
        ]
        without = [self.prefix / name for name in _NOT_PART_OF_CONDA]
        return [*tree.libraries(tops, without), *modules]

    @cached_property
    def _main_python(self) -> Python:
        """The one that a file from elsewhere is meant for: that which has torch, or any package."""

        def has(python: Python, name: str) -> bool:
            return any(self.tree.glob(site, name) for site in python.sites)

        return max(
            self._pythons,
            key=lambda python: (has(python, "torch"), has(python, "*.dist-info")),
            default=Python(self.prefix),
        )

    def _python_for(self, path: Path) -> Python:
        if path in self._new or not path.is_relative_to(self.prefix):
            return self._main_python
        prefix = prefix_around(path) if self._is_a_system else None
        for python in (*self._pythons, *(self._pythons_at(prefix) if prefix else ())):
            if any(map(path.is_relative_to, python.sites)):
                return python
        if not self._is_a_system:
            return self._main_python
        if not self.tree.name(path).startswith(("/usr/", "/lib")):
            around = (one for one in self._pythons if path.is_relative_to(one.prefix))
            return next(around, self._main_python)
        # The system's own libraries are not for a process that has torch's copies in it.
        file = self.tree.elf(path)
        for_python = isinstance(file, ElfFile) and _uses_python_or_torch(file)
        return self._main_python if for_python else Python(self.prefix)

    def _new_setting(self, python: Python) -> _Setting:
        system = System(self.tree)
        interpreter = Interpreter(self.tree, system, python, self._library_path, self._preloads)
        packages = Packages(self.tree, python, self._new)
        diagnosis = Diagnosis(interpreter, packages, lambda: self._everywhere)
        return _Setting(interpreter, packages, diagnosis)


def real_path(given: Path) -> Path | None:
    """Of a path that the user typed: an image's links stay in it, but `..` leads out."""
    here: Path | None = Path("/")
    for name in given.absolute().parts[1:]:
        if here:
            here = here.parent if name == ".." else Tree(_root_of(here)).resolve(here / name)
    return here


def _root_of(prefix: Path) -> Path:
    """A prefix may lie in an unpacked image, whose system it then has."""
    for folder in (prefix, *prefix.parents):
        has_a_system = os.path.lexists(folder / "usr") and any(folder.glob("lib*/ld-*.so.[0-9]"))
        if has_a_system or any(os.path.lexists(folder / mark) for mark in _MARKS_OF_A_ROOT):
            return folder
    return Path("/")


def _is_module(file: ElfFile) -> bool:
    return file.definitions.mentions(b"PyInit_")


def _uses_python_or_torch(file: ElfFile) -> bool:
    needs = file.needs
    return uses_torch(needs) or any(one.name.startswith(b"Py") for one in needs.references)


def _uses_cuda_or_torch(file: ElfFile) -> bool:
    needs = file.needs
    return (
        needs.has_fatbins
        or any(wheels_of(name) or is_of_the_driver(name) for name in needs.libraries)
        or uses_torch(needs)
        or any(_CUDA_SYMBOL.match(one.name) for one in needs.references)
    )

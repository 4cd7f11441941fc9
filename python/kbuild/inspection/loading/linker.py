"""`dlopen(path, RTLD_NOW)` as glibc does it, except that it goes on after a fault.

Libraries are mapped breadth first, each name once. Then the versions that the new ones need are
checked, and their symbols are looked up in the global scope and in all that the opened one needs.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from kbuild.binary.linking import Needs, Reference
from kbuild.bundle.wheels.cuda_wheels import is_of_the_driver
from kbuild.errors import InvalidArtifact
from kbuild.inspection.loading.system import System
from kbuild.inspection.loading.tree import ElfFile, Tree

FlawKind = Literal["library", "version", "symbol", "file", "machine", "stack", "tls"]

DRIVER_FUNCTION = re.compile(rb"cu(?!File)[A-Z]|cudbg")
_FUNCTIONS_OF = {
    "libcuda": DRIVER_FUNCTION,
    "libnvidia-ml": re.compile(rb"nvml"),
    "libnvcuvid": re.compile(rb"cuvid"),
    "libnvidia-encode": re.compile(rb"NvEnc"),
    "libnvoptix": re.compile(rb"optix"),
}
_TOKEN = re.compile(r"\$(?:(ORIGIN|LIB|PLATFORM)\b|\{(ORIGIN|LIB|PLATFORM)\})")
_NO_EXECUTABLE_STACKS = (2, 41)
_SPARE_STATIC_TLS = 1664  # bytes that glibc keeps for all that is opened later


class Flaw(NamedTuple):
    """Why `user` does not load. Of kind `tls`, why it may not."""

    kind: FlawKind
    name: str  # of what is missing; for a file, what is wrong with it
    user: "Mapped"
    provider: Path | None = None  # the file that ought to have it


@dataclass(eq=False)
class Mapped:
    path: Path  # as it was opened, which is what $ORIGIN follows
    needs: Needs
    file: ElfFile | None = None  # none for the driver, and for a program that is not known
    parent: "Mapped | None" = None
    libraries: dict[str, "Mapped"] = field(default_factory=dict)

    def defines(self, reference: Reference) -> bool:
        if self.file:
            return self.file.definitions.defines(reference.name, reference.version)
        functions = _FUNCTIONS_OF.get(self.path.name.partition(".")[0])
        return bool(functions and functions.match(reference.name))


class Opened(NamedTuple):
    process: "Process"  # with the library in it, unless that failed
    scope: Sequence[Mapped]  # the library, then all that it needs
    flaws: Sequence[Flaw]

    @property
    def failed(self) -> bool:
        return any(flaw.kind != "tls" for flaw in self.flaws)


@dataclass(frozen=True)
class Process:
    tree: Tree
    system: System
    program: Mapped
    library_path: tuple[Path, ...] = ()
    by_name: Mapping[str, Mapped] = field(default_factory=dict)
    by_file: Mapping[ElfFile, Mapped] = field(default_factory=dict)
    global_scope: tuple[Mapped, ...] = ()
    # Where each symbol was last found. Most are asked for again, and are still in scope.
    found_in: dict[Reference, Mapped] = field(default_factory=dict)
    run_paths: dict[Mapped, list[Path]] = field(default_factory=dict)

    def start(self, preloads: Iterable[str] = ()) -> Opened:
        """Map the program's own libraries. They are bound lazily, so no symbol stops it."""
        load, program = _Load(self), self.program
        for name in (program.needs.interpreter, *preloads):
            if name and (library := load.library(name, program)):
                program.libraries[name] = library
        load.flaws.clear()  # the loader goes on without a preload
        load.new.append(program)
        scope = load.closure(program)
        load.check_versions()
        return Opened(load.process(scope), scope, load.flaws)

    def open(self, path: Path, *, globally: bool = False) -> Opened:
        load = _Load(self)
        scope = load.closure(load.top(path))
        load.check_versions()
        load.check_memory()
        # A missing library would account for any symbol.
        if not any(flaw.kind in ("library", "file", "machine") for flaw in load.flaws):
            load.bind([*scope, *self.global_scope])
        opened = Opened(self, scope, load.flaws)
        if opened.failed:
            return opened
        return opened._replace(process=load.process(scope if globally else ()))

    def libraries_of(self, path: Path) -> list[Mapped]:
        """The library and all that it needs, as far as that is found."""
        load = _Load(self)
        return load.closure(load.top(path))

    def run_path(self, owner: Mapped) -> list[Path]:
        """The folders of its RUNPATH, or else of its RPATH."""
        if owner not in self.run_paths:
            entries = (owner.needs.runpath or owner.needs.rpath or "").split(":")
            folders = (self.expand(entry, owner) for entry in entries if entry)
            self.run_paths[owner] = [one for one in folders if one and self.tree.is_folder(one)]
        return self.run_paths[owner]

    def expand(self, entry: str, owner: Mapped) -> Path | None:
        """A path that depends on the working folder is no place to count on."""
        origin = str(owner.path.parent)
        values = {"ORIGIN": origin, "LIB": self.system.lib, "PLATFORM": self.system.machine}
        expanded = _TOKEN.sub(lambda token: values[token[1] or token[2]], entry)
        if not expanded.startswith("/"):
            return None
        return self.tree.place(expanded) if entry.startswith("/") else Path(expanded)

    def places(self, name: str, user: Mapped) -> Iterator[Path]:
        """Where a library is looked for, in order."""
        if "/" in name:
            yield from filter(None, [self.expand(name, user)])
            return
        if user.needs.runpath is None:
            for owner in (*_with_its_parents(user), self.program):
                if owner.needs.rpath:
                    yield from (folder / name for folder in self.run_path(owner))
        yield from (folder / name for folder in self.library_path)
        if user.needs.runpath:
            yield from (folder / name for folder in self.run_path(user))
        cached = self.system.cached(name)
        if not user.needs.shuns_system_folders:
            yield from filter(None, [cached])
            yield from (folder / name for folder in self.system.folders)
        elif cached and not any(map(cached.is_relative_to, self.system.folders)):
            yield cached


class _Load:
    """One call of dlopen, which changes nothing in the process that it starts from."""

    def __init__(self, process: Process) -> None:
        self._process, self._machine = process, process.system.machine
        self._by_name, self._by_file = dict(process.by_name), dict(process.by_file)
        self.new: list[Mapped] = []
        self.flaws: list[Flaw] = []

    def process(self, made_global: Sequence[Mapped]) -> Process:
        scope = tuple(dict.fromkeys([*self._process.global_scope, *made_global]))
        return replace(
            self._process, by_name=self._by_name, by_file=self._by_file, global_scope=scope
        )

    def top(self, path: Path) -> Mapped:
        file, nothing = self._process.tree.elf(path), Mapped(path, Needs(machine=self._machine))
        if isinstance(file, ElfFile) and file.needs.machine != self._machine:
            self.flaws.append(Flaw("machine", file.needs.machine, Mapped(path, file.needs)))
            return Mapped(path, file.needs, file)
        file = file or InvalidArtifact(str(path), "it cannot be read as a 64-bit library")
        return self._map(path, file, nothing, parent=None) or nothing

    def closure(self, top: Mapped) -> list[Mapped]:
        scope, seen = [top], {top}
        for user in scope:
            if user in self.new:
                for name in user.needs.libraries:
                    if library := self.library(name, user):
                        user.libraries[name] = library
            for library in user.libraries.values():
                if library not in seen:
                    seen.add(library)
                    scope.append(library)
        return scope

    def library(self, name: str, user: Mapped) -> Mapped | None:
        if name in self._by_name:
            return self._by_name[name]
        tree, of_the_driver = self._process.tree, is_of_the_driver(name)
        # A container gets the driver as it starts. What an image has in its place is left over.
        places = self._process.places(name, user)
        for path in () if of_the_driver and not tree.is_this_machine else places:
            file = tree.elf(path)
            if file is None or (isinstance(file, ElfFile) and file.needs.machine != self._machine):
                continue
            if of_the_driver and not isinstance(file, ElfFile):
                continue
            if (library := self._map(path, file, user, parent=user)) and "$" not in name:
                self._by_name[name] = library
            return library
        if of_the_driver:
            return self._by_name.setdefault(name, Mapped(Path(name), Needs(machine=self._machine)))
        self.flaws.append(Flaw("library", name, user))
        return None

    def _map(
        self, path: Path, file: ElfFile | InvalidArtifact, user: Mapped, parent: Mapped | None
    ) -> Mapped | None:
        if isinstance(file, InvalidArtifact):
            self.flaws.append(Flaw("file", file.reason, user, path))
            return None
        if not file.needs.is_library:
            self.flaws.append(Flaw("file", "it is not a library that dlopen takes", user, path))
            return None
        if file not in self._by_file:
            self._by_file[file] = mapped = Mapped(path, file.needs, file, parent)
            self.new.append(mapped)
            if file.needs.soname:
                self._by_name.setdefault(file.needs.soname, mapped)
        return self._by_file[file]

    def check_versions(self) -> None:
        for user in self.new:
            for needed in user.needs.versions:
                library = user.libraries.get(needed.library) or self._by_name.get(needed.library)
                if library and library.file and not needed.weak:
                    defined = library.file.definitions.versions
                    if defined and needed.name not in defined:
                        self.flaws.append(Flaw("version", needed.name, user, library.path))

    def check_memory(self) -> None:
        process = self._process
        for user in self.new:
            asks_first = user.needs.executable_stack and not process.program.needs.executable_stack
            if asks_first and (process.system.glibc or (0, 0)) >= _NO_EXECUTABLE_STACKS:
                self.flaws.append(Flaw("stack", "", user))
        if largest := max(self.new, key=lambda one: one.needs.static_tls_bytes, default=None):
            late = set(self._by_file.values()).difference(process.global_scope)
            total = sum(one.needs.static_tls_bytes for one in late)
            if largest.needs.static_tls_bytes and total > _SPARE_STATIC_TLS:
                self.flaws.append(Flaw("tls", f"{total:,}", largest))

    def bind(self, scope: Sequence[Mapped]) -> None:
        visible, found_in = set(scope), self._process.found_in
        lacking = {(flaw.user, flaw.name) for flaw in self.flaws if flaw.kind == "version"}
        for user in self.new:
            likeliest = list(scope)  # any library that has a symbol will do
            for reference in user.needs.references:
                expected = user.libraries.get(reference.library or "")
                if (user, reference.version) in lacking:
                    continue
                if expected and self._has_lost_its_versions(expected, reference, scope):
                    lacking.add((user, reference.version or ""))
                    self.flaws.append(Flaw("version", reference.version or "", user, expected.path))
                elif found_in.get(reference) in visible:
                    continue
                elif provider := _first_to_define(reference, likeliest):
                    found_in[reference] = provider
                else:
                    name = reference.name.decode(errors="replace")
                    place = expected.path if expected else None
                    self.flaws.append(Flaw("symbol", name, user, place))

    def _has_lost_its_versions(
        self, expected: Mapped, reference: Reference, scope: Sequence[Mapped]
    ) -> bool:
        """The loader aborts when it finds a versioned symbol in a file with no table of them."""
        if not expected.file or expected.file.definitions.has_version_table:
            return False
        return _first_to_define(reference, [*self._process.global_scope, *scope]) is expected


def _first_to_define(reference: Reference, libraries: list[Mapped]) -> Mapped | None:
    """Moves it to the front, since it is likely to have the next symbol too."""
    for index, library in enumerate(libraries):
        if library.defines(reference):
            libraries.insert(0, libraries.pop(index))
            return library
    return None


def _with_its_parents(mapped: Mapped | None) -> Iterator[Mapped]:
    while mapped:
        yield mapped
        mapped = mapped.parent

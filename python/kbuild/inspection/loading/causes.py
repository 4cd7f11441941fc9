"""From what the linker stumbles over to the package at fault, and the likely way out."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from kbuild.binary.linking import Reference
from kbuild.bundle.wheels.cuda_wheels import cuda_release, wheel_of, wheels_of
from kbuild.inspection.loading.interpreter import Interpreter
from kbuild.inspection.loading.linker import DRIVER_FUNCTION, Flaw, Mapped, Opened
from kbuild.inspection.loading.packages import Package, Packages
from kbuild.inspection.loading.tree import ElfFile
from kbuild.inspection.report import Cause
from kbuild.targets.floors import floors, is_torch_symbol, torch_dependency

_PYTHON_SYMBOL = re.compile(r"_?Py[A-Z_]")
_NEW_STRING, _OLD_STRING = re.compile(r"cxx11"), re.compile(r"(?<=[EKPRO])Ss")
_OTHER_MAKERS = {
    "ROCm": re.compile(r"lib(amdhip|hip|roc|hsa-|rccl|MIOpen|(c10|torch)_hip)"),
    "Intel's oneAPI": re.compile(r"lib(sycl|ze_loader|(c10|torch)_xpu)"),
}


def is_doubt(flaw: Flaw, interpreter: Interpreter) -> bool:
    """Whether the library may load all the same."""
    if flaw.kind == "symbol":
        return bool(_PYTHON_SYMBOL.match(flaw.name)) and not interpreter.python.program
    return flaw.kind == "tls"


class Diagnosis:
    """`everywhere` lists all the environment's libraries, and is asked only when one is missing."""

    def __init__(
        self, interpreter: Interpreter, packages: Packages, everywhere: Callable[[], Sequence[Path]]
    ) -> None:
        self._interpreter, self._packages, self._everywhere = interpreter, packages, everywhere
        self._tree, self._system = interpreter.tree, interpreter.system

    def causes(self, opened: Opened, demangled: Mapping[str, str]) -> Iterator[Cause]:
        """One for all the flaws that have the same way out."""
        alike: dict[tuple[str, ...], dict[str, Cause]] = {}
        for flaw in opened.flaws:
            cause = self._cause(flaw, opened, demangled)
            group = alike.setdefault((cause.kind, cause.package, cause.remedy), {})
            group.setdefault(flaw.name, cause)
        for first, *others in (group.values() for group in alike.values()):
            more = f" (and {len(others):,} more)" if others else ""
            yield replace(first, reason=first.reason + more)

    def _cause(self, flaw: Flaw, opened: Opened, demangled: Mapping[str, str]) -> Cause:
        user, at_fault = flaw.user.path.name, self._packages.owner(flaw.user.path)
        match flaw.kind:
            case "library":
                reason = f"{user} needs {flaw.name}, which is not found"
                at_fault, remedy = self._library(flaw, at_fault)
            case "version":
                assert flaw.provider
                reason = f"{user} needs {flaw.name}, {self._short_of(flaw.provider, flaw.name)}"
                at_fault, remedy = self._version(flaw.provider, flaw.name, at_fault)
            case "symbol":
                reason = f"{user} needs the symbol {demangled[flaw.name]}"
                at_fault, remedy = self._symbol(flaw, at_fault, opened)
            case "file":
                assert flaw.provider
                reason = f"{self._tree.name(flaw.provider)}: {flaw.name}"
                at_fault = self._packages.owner(flaw.provider)
                remedy = f"install {at_fault} again, or remove that file"
            case "machine":
                reason = f"{user} is for {flaw.name}, and this is {self._system.machine}"
                remedy = f"install a build of {at_fault.name} for {self._system.machine}"
            case "stack":
                reason = f"{user} asks for an executable stack, which glibc refuses from 2.41 on"
                remedy = "link it with -z noexecstack, or run patchelf --clear-execstack on it"
            case "tls":
                reason = f"with {user}, {flaw.name} bytes of static TLS are needed, and may not fit"
                remedy = "if its import fails, put it into LD_PRELOAD"
        return Cause(flaw.kind, at_fault.name, reason, remedy)

    def _library(self, flaw: Flaw, user: Package) -> tuple[Package, str]:
        name, stem = flaw.name, flaw.name.partition(".so")[0]
        if self._system.is_musl and re.match(r"libc\.so\.6|ld-linux", name):
            return user, "this system has musl; use one with glibc"
        if stem.startswith("libpython"):
            return user, self._for_this_python(user)
        if maker := next((one for one, names in _OTHER_MAKERS.items() if names.match(name)), None):
            return user, f"it is a build for {maker}, which is not installed"
        if torch_dependency([name], ()):
            if not (torch := self._torch):
                return user, "install torch"
            if stem.endswith("_cuda"):
                return torch, f"{torch} is not a build for CUDA; install one that is"
            return user, self._for_this_torch(user)
        if configured := self._system.configured(name):
            return self._packages.owner(configured), "ld.so.cache is out of date; run ldconfig"
        kin = [path for path in self._everywhere() if path.name.startswith(f"{stem}.so")]
        for path in (path for path in kin if path.name == name):
            if isinstance(file := self._tree.elf(path), ElfFile):
                if file.needs.machine != self._system.machine:
                    return self._packages.owner(path), f"that one is for {file.needs.machine}"
                if self._packages.owner(path) == user or wheels_of(name):
                    return user, (
                        f"no run path leads to {self._tree.name(path.parent)}, where it lies; "
                        "unless its package opens it first, add that folder to LD_LIBRARY_PATH"
                    )
        if wheels_of(name):
            return user, self._for_this_cuda(flaw, user)
        present = filter(self._tree.resolve, kin)
        if not (other := max(present, key=lambda path: path.name == name, default=None)):
            return user, f"install the package that has {name}"
        there = f"there is {self._tree.name(other)}"
        if other.name == name:
            return user, f"{there}; add its folder to LD_LIBRARY_PATH"
        return user, f"{there}; install a build of {user.name} for that, or {name} beside it"

    def _for_this_cuda(self, flaw: Flaw, user: Package) -> str:
        wanted = cuda_release(flaw.user.needs.libraries)
        wheel = wheel_of(flaw.name, wanted)
        install = f"install '{wheel.requirement}'" if wheel else f"install NVIDIA's {flaw.name}"
        have = {cuda_release([path.name]) for path in self._everywhere() if "cudart" in path.name}
        if not wanted or wanted in have or not (newest := max(filter(None, have), default=None)):
            return install
        mismatch = f"it was built for CUDA {wanted}, and this environment has CUDA {newest}"
        files = map(self._tree.elf, self._packages.files_of(user.name))
        needs = (file.needs.libraries for file in files if isinstance(file, ElfFile))
        if newest in map(cuda_release, needs):
            return f"{mismatch}; {user.name} has libraries for that too, and may not use this one"
        return f"{mismatch}; install a build of {user.name} for CUDA {newest}"

    def _short_of(self, provider: Path, version: str) -> str:
        file, family = self._tree.elf(provider), version.partition("_")[0]
        newest = floors(file.definitions.versions) if isinstance(file, ElfFile) else {}
        name = self._tree.name(self._tree.resolve(provider.parent) or provider.parent)
        has = f"goes up to {family}_{newest[family]}" if family in newest else "does not have it"
        return f"and {name}/{provider.name} {has}"

    def _version(self, provider: Path, version: str, user: Package) -> tuple[Package, str]:
        owner, prefix = self._packages.owner(provider), self._interpreter.python.prefix
        if version.startswith("GLIBC_"):
            return user, f"use a newer system, or a build of {user.name} for an older manylinux"
        if provider.name.startswith(("libstdc++", "libgcc_s")):
            real = self._tree.resolve(provider) or provider
            if real.parent == prefix / "lib" and self._tree.is_folder(prefix / "conda-meta"):
                name = "libstdcxx" if "stdc" in provider.name else "libgcc"
                owner = owner if owner.version else Package(name)
                return (
                    owner,
                    f"conda's copy hides the system's; conda install -c conda-forge {name}",
                )
            if real.parent == (self._system.libc and self._system.libc.path.parent):
                return user, f"install a newer {provider.name}, or a build from an older compiler"
        return owner, f"upgrade {owner} to what {user} was built with"

    def _symbol(self, flaw: Flaw, user: Package, opened: Opened) -> tuple[Package, str]:
        name = flaw.name
        if _PYTHON_SYMBOL.match(name):
            if not self._interpreter.python.program:
                return user, "it is Python's, and no interpreter was found to look it up in"
            return user, self._for_this_python(user)
        if unlinked := self._unlinked(flaw, opened):
            return user, f"{unlinked} has it, but {user} is not linked with that; link it again"
        if is_torch_symbol(name):
            return user, self._for_this_torch(user, name)
        if DRIVER_FUNCTION.match(name.encode()):
            if any(one.path.name.startswith("libcuda.so") for one in opened.scope):
                return Package("NVIDIA's driver"), "upgrade the driver"
            return user, "it is the driver's; link the library with -lcuda"
        if provider := flaw.provider or self._only_candidate(flaw.user, user):
            owner = self._packages.owner(provider)
            return owner, (
                f"{self._tree.name(self._tree.resolve(provider) or provider)} does not have it; "
                f"install the version of {owner.name} that {user} was built with"
            )
        return user, f"none of its libraries has it; build {user.name} again in this environment"

    def _unlinked(self, flaw: Flaw, opened: Opened) -> str | None:
        """A library that is loaded, but out of this one's sight."""
        loaded, wanted = opened.process.by_file.values(), Reference(flaw.name.encode())
        unseen = (one for one in loaded if one.defines(wanted) and one not in opened.scope)
        return next((one.path.name for one in unseen), None)

    def _only_candidate(self, user: Mapped, package: Package) -> Path | None:
        """Its one library from another Python package, if it has just one."""
        sites = self._interpreter.python.sites
        paths = (self._tree.resolve(one.path) for one in user.libraries.values() if one.file)
        others = [
            path
            for path in paths
            if path
            and any(map(path.is_relative_to, sites))
            and self._packages.owner(path) not in (package, self._torch)
        ]
        return others[0] if len(others) == 1 and not wheels_of(others[0].name) else None

    @property
    def _torch(self) -> Package | None:
        folder = self._interpreter.torch
        return self._packages.owner(folder / "lib/libc10.so") if folder else None

    def _for_this_python(self, user: Package) -> str:
        return f"install a build of {user.name} for Python {self._interpreter.python.release}"

    def _for_this_torch(self, user: Package, symbol: str = "") -> str:
        if not (self._interpreter.torch and (torch := self._torch)):
            return "install torch"
        if user.name == torch.name:
            return f"its own files do not fit together; install {torch} again"
        c10 = self._tree.elf(self._interpreter.torch / "lib/libc10.so")
        if isinstance(c10, ElfFile) and c10.definitions.mentions(b"_ZN3c10"):
            new = c10.definitions.mentions(b"cxx11")
            old = not new and c10.definitions.mentions(b"Ss")
            if (old and _NEW_STRING.search(symbol)) or (new and _OLD_STRING.search(symbol)):
                return (
                    f"it has another C++ string ABI than {torch}; "
                    f"use a build of {user.name} with _GLIBCXX_USE_CXX11_ABI={int(new)}"
                )
        wanted = self._packages.torch_wanted_by(user)
        exact = f", or '{wanted}', which it asks for" if wanted and "==" in wanted else ""
        return f"it was built for another torch; install a build of {user.name} for {torch}{exact}"

"""A Python process at the moment when it opens an extension: started, and with torch imported."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from kbuild.binary.linking import Needs
from kbuild.inspection.loading.linker import Mapped, Opened, Process
from kbuild.inspection.loading.pythons import Python
from kbuild.inspection.loading.system import System
from kbuild.inspection.loading.tree import ElfFile, Tree
from kbuild.targets.floors import is_torch_symbol, torch_dependency

# Which of NVIDIA's libraries torch opens, and when, differs by release. Its source says.
_PRELOAD = re.compile(r'"(\w+)"[,:] "(lib[\w-]+\.so\.\*\[0-9\])"')
_PRELOAD_ALWAYS = re.compile(rf"_preload_cuda_deps\({_PRELOAD.pattern}\)")
_PRELOADS_ALL = re.compile(r"_preload_cuda_deps\((required=\w+)?\)")
_TORCH_CUDA = re.compile(r"(?m)^cuda\b.*= *['\"]([0-9]+)\.")


def uses_torch(needs: Needs) -> bool:
    if torch_dependency(needs.libraries, ()):
        return True
    return any(is_torch_symbol(one.name.decode(errors="replace")) for one in needs.references)


class Interpreter:
    def __init__(
        self,
        tree: Tree,
        system: System,
        python: Python,
        library_path: Sequence[Path],
        preloads: Sequence[str],
    ) -> None:
        self.tree, self.system, self.python = tree, system, python
        self.torch = next((one / "torch" for one in python.path if self._has_torch(one)), None)
        if file := python.program:
            program = Mapped(file.path, file.needs, file)
        else:  # any program has these
            libraries = ("libc.so.6", "libm.so.6")
            program = Mapped(tree.root, Needs(machine=system.machine, libraries=libraries))
        started = Process(tree, system, program, tuple(library_path)).start(preloads)
        self.started = started if file and not system.is_musl else started._replace(flaws=())

    def open(self, path: Path) -> Opened:
        """An extension of torch counts on torch alone. Any other library's package is taken to
        open what it needs of NVIDIA's wheels, as CuPy, JAX and kbuild's own do.
        """
        if self.started.failed:
            return self.started
        file = self.tree.elf(path)
        if (torch := self._imported_torch) and isinstance(file, ElfFile) and uses_torch(file.needs):
            return torch if torch.failed else torch.process.open(path)
        return self._with_all_wheels.open(path)

    def _has_torch(self, folder: Path) -> bool:
        return self.tree.is_folder(folder / "torch/lib")

    @cached_property
    def _imported_torch(self) -> Opened | None:
        if not (self.torch and (modules := self.tree.glob(self.torch, "_C.*so"))):
            return None
        source, process = self.tree.text(self.torch / "__init__.py"), self.started.process
        shared = self.torch / "lib/libtorch_global_deps.so"
        if process.open(shared).failed:
            process = self._preload(process, _PRELOAD.findall(source))
        if (opened := process.open(shared, globally=True)).failed:
            return opened
        process = opened.process
        if any(name.startswith("libcudart.so") for name in process.by_name):
            wanted = _PRELOAD if _PRELOADS_ALL.search(source) else _PRELOAD_ALWAYS
            process = self._preload(process, wanted.findall(source))
        return process.open(modules[0])

    def _preload(self, process: Process, libraries: Sequence[tuple[str, str]]) -> Process:
        cuda = self.torch and _TORCH_CUDA.search(self.tree.text(self.torch / "version.py"))
        for wheel, name in libraries:
            folders = (f"nvidia/{wheel}", *([f"nvidia/cu{cuda[1]}"] if cuda else []), wheel)
            patterns = [(site, f"{one}/lib/{name}") for site in self.python.path for one in folders]
            if found := next((path for each in patterns for path in self.tree.glob(*each)), None):
                if (opened := process.open(found)).failed:
                    break  # an exception ends torch's loop
                process = opened.process
        return process

    @cached_property
    def _with_all_wheels(self) -> Process:
        torch = self._imported_torch
        process = (torch or self.started).process
        folders = [one for site in self.python.path for one in self.tree.glob(site, "nvidia/*/lib")]
        if self.torch and not torch:  # only its libraries are there
            folders.append(self.torch / "lib")
        process = replace(process, library_path=(*folders, *process.library_path))
        for path in (path for folder in folders for path in self.tree.glob(folder, "lib*.so*")):
            if path.name not in process.by_name:
                process = process.open(path).process
        return process

"""The part of kbuild that a project's wheel carries: one module, and all that it imports."""

import ast
import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

from kbuild.calls import files as files_of_calls
from kbuild.locations import SHARE

FOLDER = "_kbuild"
ENTRY = "kbuild.runtime.packaged"
REQUIREMENTS = ("msgspec>=0.19",)
FOR_CUDA_LIBRARIES = "cuda-pathfinder>=1.10"
OLDEST_PYTHON = (3, 11)

_OWN_IMPORT = re.compile(r"^( *)from kbuild\b\.?", re.MULTILINE)
_TOP = b'"""Copied from kbuild, under the LICENSE here: what checks and links the bundle."""\n'


def carried_files() -> dict[str, bytes]:
    """By their paths under FOLDER. Imports become relative, so that packages share nothing."""
    files = {"__init__.py": _TOP, "LICENSE": (SHARE / "LICENSE").read_bytes()}
    files |= {f"calls/{name}": path.read_bytes() for name, path in files_of_calls().items()}
    waiting = [ENTRY]
    while waiting:
        module = waiting.pop()
        spec = find_spec(module)
        if not (spec and spec.origin):
            raise ModuleNotFoundError(module)
        stem = PurePosixPath(*module.split(".")[1:])
        path = f"{stem}/__init__.py" if spec.submodule_search_locations else f"{stem}.py"
        if path not in files:
            text = Path(spec.origin).read_text("utf-8")
            files[path] = _OWN_IMPORT.sub(rf"\1from .{'.' * path.count('/')}", text).encode()
            needed = {module.rpartition(".")[0], *_imported(ast.parse(text))}
            waiting += [name for name in needed if name.startswith("kbuild.")]
    return files


def _imported(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.If(test=ast.Name("TYPE_CHECKING")):
            return
        case ast.ImportFrom(str(module), names) if module.startswith("kbuild"):
            yield module
            if (spec := find_spec(module)) and spec.submodule_search_locations:
                yield from (f"{module}.{each.name}" for each in names)
    for child in ast.iter_child_nodes(node):
        yield from _imported(child)

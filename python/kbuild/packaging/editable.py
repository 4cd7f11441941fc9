"""Finds a package that was installed with `pip install -e`. Each such install has a copy of this.

The author's modules come from the project's folder, and the built ones from the environment.
"""

import hashlib
import json
import sys
import warnings
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path


class Finder:
    def __init__(self, package: str) -> None:
        self._package = package

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._package:
            return None
        record = json.loads(Path(__file__).with_suffix(".json").read_bytes())
        changed = [file for file, digest in record["sources"].items() if _sha256(file) != digest]
        if changed:
            warnings.warn(
                f"the kernels of {name} were built before {changed[0]} changed; "
                "run `pip install -e` again",
                stacklevel=2,
            )
        folders = [*record["folders"], str(Path(__file__).with_name(name))]
        first = next(filter(Path.is_file, (Path(each, "__init__.py") for each in folders)), None)
        if first is None:
            raise ModuleNotFoundError(f"{name} was installed from {folders[0]}, which is gone")
        return spec_from_file_location(name, first, submodule_search_locations=folders)


def install(package: str) -> None:
    sys.meta_path.insert(0, Finder(package))


def _sha256(file: str) -> str | None:
    try:
        return hashlib.sha256(Path(file).read_bytes()).hexdigest()
    except OSError:
        return None

"""Which package installed a file, by pip's and conda's own records."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec

from kbuild.inspection.loading.pythons import Python
from kbuild.inspection.loading.tree import Tree

# The first column of a RECORD, which is quoted if it has a comma.
_LIBRARY_ROW = re.compile(r'"(.*\.so[^/"]*)",|([^,]*\.so[^/,]*),')
_NEEDS_TORCH = re.compile(r"(?im)^Requires-Dist: *torch *\(?([<>=!~][^;)\r\n]*)\)? *\r?$")


class Package(NamedTuple):
    name: str
    version: str | None = None
    metadata: Path | None = None

    def __str__(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name

    def is_named(self, name: str) -> bool:
        return len({re.sub(r"[-_.]+", "-", each).lower() for each in (self.name, name)}) == 1


class _CondaRecord(msgspec.Struct):
    name: str
    version: str
    files: list[str] = []


class Packages:
    def __init__(self, tree: Tree, python: Python, new: dict[Path, Package]) -> None:
        self._tree, self._python, self._new = tree, python, new

    def owner(self, path: Path) -> Package:
        """With no record of it, the file is known by its folder."""
        folder = self._tree.resolve(path.parent) or path.parent
        for known in (folder / path.name, self._tree.resolve(path)):
            if known and (package := self._new.get(known) or self._owners.get(known)):
                return package
        for site in self._python.sites:
            if folder.is_relative_to(site):
                return Package((folder / path.name).relative_to(site).parts[0].partition(".")[0])
        return Package(self._tree.name(folder))

    def files_of(self, name: str) -> list[Path]:
        """The libraries that installing another version of it would remove."""
        return [path for path, package in self._owners.items() if package.is_named(name)]

    def torch_wanted_by(self, package: Package) -> str | None:
        """Such as `torch==2.9.1`."""
        found = package.metadata and _NEEDS_TORCH.search(self._tree.text(package.metadata))
        return f"torch{found[1].strip()}" if found else None

    @cached_property
    def _owners(self) -> dict[Path, Package]:
        return {**dict(self._from_conda()), **dict(self._from_pip())}

    def _from_pip(self) -> Iterator[tuple[Path, Package]]:
        for site in self._python.sites:
            for folder in self._tree.glob(site, "*.dist-info"):
                name, _, version = folder.stem.partition("-")
                package = Package(name.replace("_", "-"), version, folder / "METADATA")
                for line in self._tree.text(folder / "RECORD").splitlines():
                    if ".so" in line and (row := _LIBRARY_ROW.match(line)):
                        file = site / (row[1] or row[2])
                        yield (self._tree.resolve(file.parent) or site) / file.name, package

    def _from_conda(self) -> Iterator[tuple[Path, Package]]:
        prefix = self._python.prefix
        for file in self._tree.glob(prefix, "conda-meta/*.json"):
            try:
                record = msgspec.json.decode(self._tree.read(file), type=_CondaRecord)
            except (msgspec.DecodeError, UnicodeDecodeError):
                continue
            package = Package(record.name, record.version)
            yield from ((prefix / name, package) for name in record.files if ".so" in name)

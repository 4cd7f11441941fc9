"""A kernel project: a recipe, and a pyproject.toml whose `[project]` describes its package."""

import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.licenses import canonicalize_license_expression
from packaging.metadata import Metadata
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version
from pyproject_metadata import License, StandardMetadata
from pyproject_metadata.errors import ConfigurationError, ConfigurationWarning

from kbuild.errors import InvalidRecipe
from kbuild.packaging.carried import OLDEST_PYTHON
from kbuild.packaging.names import NAME_RULE, normalised, package_name
from kbuild.recipe.model import Fault, Recipe
from kbuild.recipe.pyproject import PYPROJECT, RECIPE, read_pyproject
from kbuild.recipe.reader import load_recipe

_SERVED_MINORS = range(OLDEST_PYTHON[1], 50)
_BYTE_ORDER_MARK = "\ufeff"
_USUAL_LICENCES = ("LICEN[CS]E*", "COPYING*", "NOTICE*")
_ENTRY_NAME = re.compile(r"[^\s=\[#;/]([^=/]*[^\s=/])?")
_ENTRY_OBJECT = re.compile(r"\w+(\.\w+)* *(?P<attribute>: *\w+(\.\w+)*)? *(\[[\w ,.-]+\])?")
_SCRIPT_GROUPS = {"console_scripts": "scripts", "gui_scripts": "gui-scripts"}


@dataclass(frozen=True)
class KernelProject:
    folder: Path
    recipe: Recipe
    metadata: StandardMetadata
    package: str
    python_folder: Path | None  # the author's own part of the package

    @property
    def name(self) -> str:
        """As the names of its archives have it."""
        return normalised(self.metadata.name)

    @property
    def version(self) -> str:
        return str(self.metadata.version)

    @property
    def licences(self) -> list[Path]:
        """From the project's folder."""
        licence = self.metadata.license
        if isinstance(licence, License) and licence.file:
            return [Path(os.path.relpath(licence.file, self.folder))]
        return self.metadata.license_files or []

    @property
    def warnings(self) -> list[str]:
        return [
            f"{stray.relative_to(self.folder)} is left out: the wheel holds {self.package} alone"
            for stray in _strays(self.folder, self.package)
        ]

    def core_metadata(self, requirements: Sequence[Requirement] | None) -> bytes:
        """An sdist gives None: what else a wheel requires is read from its binaries."""
        if requirements is None:
            return bytes(replace(self.metadata, dynamic_metadata=["Requires-Dist"]).as_rfc822())
        return bytes(replace(self.metadata, dependencies=list(requirements)).as_rfc822())

    def entry_points(self) -> bytes:
        return "".join(
            f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items())
            for group, entries in _entry_groups(self.metadata).items()
            if entries
        ).encode()


def read_project(folder: Path) -> KernelProject:
    document = read_pyproject(folder)
    recipe = load_recipe(folder / RECIPE)
    try:
        with warnings.catch_warnings(action="error", category=ConfigurationWarning):
            written = StandardMetadata.from_pyproject(document, folder, allow_extra_keys=False)
            for place, reason in _faults(written, document["project"], folder, recipe):
                raise _refusal(place, reason)
            metadata = _completed(written, folder, recipe)
            Metadata.from_email(bytes(metadata.as_rfc822()))  # as an index will read it
    except UnicodeDecodeError as error:
        reason = f"its readme or licence is not UTF-8 ({error}); save it as UTF-8"
        raise _refusal("project", reason) from error
    except (ConfigurationError, ConfigurationWarning, ValueError) as error:
        raise _refusal(getattr(error, "key", None) or "project", str(error)) from error
    except ExceptionGroup as errors:
        raise _refusal("project", str(errors.exceptions[0])) from errors
    package = _package(metadata)
    return KernelProject(folder, recipe, metadata, package, _python_folder(folder, package))


def _faults(
    metadata: StandardMetadata, table: Mapping[str, Any], folder: Path, recipe: Recipe
) -> Iterator[Fault]:
    """What pyproject-metadata lets through, and an installer or an index would not."""
    for field in metadata.dynamic:
        if field != "version":
            yield "project.dynamic", f"only the version can be dynamic; write {field} in [project]"
    if metadata.version is None:
        try:
            Version(recipe.bundle.version)
        except InvalidVersion:
            yield "project.dynamic", f"pip accepts no version {recipe.bundle.version}, the bundle's"
    if metadata.requires_python and not _allows(metadata.requires_python, _SERVED_MINORS):
        yield "project.requires-python", f"the wheel needs Python 3.{OLDEST_PYTHON[1]} or later"
    for key in ("readme", "license"):
        file = getattr(getattr(metadata, key), "file", None)
        if file and not Path(os.path.normpath(file)).is_relative_to(folder):
            yield f"project.{key}", f"{file} lies outside the project; link to it from inside"
    for key, value in table.items():
        if key not in ("readme", "license"):
            for text in _texts(value):
                if re.search(r"[\x00-\x08\n-\x1f\x7f\x85\u2028\u2029]", text):
                    yield f"project.{key}", f"{text!r} must be one line, with no control character"
    for group in sorted(_SCRIPT_GROUPS.keys() & metadata.entrypoints.keys()):
        yield f"project.entry-points.{group}", f"write these in [project.{_SCRIPT_GROUPS[group]}]"
    for group, entries in _entry_groups(metadata).items():
        place = f"project.{_SCRIPT_GROUPS.get(group, f'entry-points.{group}')}"
        for name, target in entries.items():
            found = _ENTRY_OBJECT.fullmatch(target)
            if not _ENTRY_NAME.fullmatch(name):
                yield place, f"{name!r} cannot name an entry point"
            if not found or (group in _SCRIPT_GROUPS and not found["attribute"]):
                yield f"{place}.{name}", f"{target!r} must have the form package.module:function"


def _completed(metadata: StandardMetadata, folder: Path, recipe: Recipe) -> StandardMetadata:
    readme, licence, files = metadata.readme, metadata.license, metadata.license_files
    if readme:
        readme = replace(readme, text=readme.text.removeprefix(_BYTE_ORDER_MARK))
    if isinstance(licence, License):
        licence = replace(licence, text=licence.text.removeprefix(_BYTE_ORDER_MARK))
    elif licence:
        licence = canonicalize_license_expression(licence)
    # License-File needs a metadata version that has given up the older ways to name a licence.
    classified = any(each.startswith("License ::") for each in metadata.classifiers)
    if files is None and not (isinstance(licence, License) or classified):
        usual = (file for pattern in _USUAL_LICENCES for file in folder.glob(pattern))
        files = [
            Path(file.name) for file in usual if file.is_file() and file.name[-1] != "~"
        ] or None
    return replace(
        metadata,
        version=metadata.version or Version(recipe.bundle.version),
        requires_python=_with_oldest_python(metadata.requires_python or SpecifierSet()),
        readme=readme,
        license=licence,
        license_files=files and sorted(set(files)),
    )


def _with_oldest_python(allowed: SpecifierSet) -> SpecifierSet:
    oldest = _SERVED_MINORS.start
    return allowed & f">=3.{oldest}" if _allows(allowed, range(oldest)) else allowed


def _allows(pythons: SpecifierSet, minors: range) -> bool:
    return any(f"3.{minor}.{patch}" in pythons for minor in minors for patch in range(30))


def _package(metadata: StandardMetadata) -> str:
    listed = [name.partition(";")[0].strip() for name in metadata.import_names or ()]
    tops = [name for name in listed if "." not in name]
    if len(tops) > 1:
        raise _refusal("project.import-names", "the wheel holds one package, so name one")
    if not (package_name(metadata.name) or (tops and normalised(metadata.name) != "kbuild")):
        reason = f"{metadata.name!r} cannot name the package; give it, or import-names, {NAME_RULE}"
        raise _refusal("project.name", reason)
    if tops and not package_name(tops[0]):
        raise _refusal("project.import-names", f"give {NAME_RULE}, not {tops[0]!r}")
    return tops[0] if tops else normalised(metadata.name)


def _python_folder(folder: Path, package: str) -> Path | None:
    if (folder / "src" / package).is_dir():
        return folder / "src" / package
    if (folder / package / "__init__.py").is_file():
        return folder / package
    for stray in _strays(folder, package):
        raise _refusal(
            "project.name",
            f"the package is {package}, so {stray.relative_to(folder)} would be left out; "
            f"move it to src/{package}/, or name its package in project.import-names",
        )
    return None


def _strays(folder: Path, package: str) -> list[Path]:
    found = [*folder.glob("src/*/__init__.py"), *folder.glob(f"src/{package}.py")]
    return sorted(file for file in found if file.parent != folder / "src" / package)


def _entry_groups(metadata: StandardMetadata) -> dict[str, dict[str, str]]:
    scripts = {"console_scripts": metadata.scripts, "gui_scripts": metadata.gui_scripts}
    return scripts | metadata.entrypoints


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(inner)


def _refusal(place: str, reason: str) -> InvalidRecipe:
    return InvalidRecipe(PYPROJECT, place, reason)

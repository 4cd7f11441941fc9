"""`kbuild init`: a new kernel project."""

import json
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from kbuild.errors import InvalidUsage
from kbuild.files.atomic import new_file, reporting_failure
from kbuild.packaging.names import NAME_RULE, package_name
from kbuild.packaging.own_requirement import (
    given_requirement,
    installed_requirement,
    warnings_about,
)
from kbuild.packaging.templates import new_project

# What the new project imports, and so must not hide.
_IN_USE = {"cuda", "msgspec", "numpy", "nvidia", "pytest", "torch"}
_LONGEST_NAME = 64  # the recipe's names are made from it


class NewProject(NamedTuple):
    path: Path
    package: str
    requirement: str
    files: list[str]
    warnings: list[str]


def init(name: str, kbuild: str | None = None) -> NewProject:
    """Make the folder `name`, whole or not at all. One that exists must be empty."""
    if not (package := package_name(name)) or package in _IN_USE:
        raise InvalidUsage(f"{name!r} cannot name a project; give {NAME_RULE}")
    if len(name) > _LONGEST_NAME:
        raise InvalidUsage(f"a project's name may have at most {_LONGEST_NAME} characters")
    folder = Path(name)
    is_empty = folder.is_dir() and not folder.is_symlink() and not any(folder.iterdir())
    if os.path.lexists(folder) and not is_empty:
        raise InvalidUsage(f"{name} exists, and nothing is overwritten; choose another name")
    requirement = installed_requirement() if kbuild is None else given_requirement(kbuild)
    quoted = json.dumps(str(requirement), ensure_ascii=False)
    files = new_project({"NAME": name, "PACKAGE": package, "KBUILD": quoted})
    with (
        reporting_failure(folder),
        tempfile.TemporaryDirectory(".draft", ".kbuild-", ".") as drafts,
    ):
        for path, data in files.items():
            with new_file(Path(drafts, name, path)) as file:
                file.write(data)
        Path(drafts, name).rename(folder)
    return NewProject(folder, package, str(requirement), sorted(files), warnings_about(requirement))

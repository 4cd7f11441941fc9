"""How a project asks for kbuild. Never by name alone: on PyPI that name is somebody else's."""

import json
import os
import re
from importlib import metadata
from typing import Any
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement

from kbuild.errors import InvalidUsage
from kbuild.locations import expand_home

# Built from this folder of its sources, kbuild compiles none of the built-in units.
_TOOL = "tool"
_ARCHIVES = (".whl", ".tar.gz")
_EXAMPLE = (
    f"such as a wheel's path, or 'kbuild @ git+https://HOST/kbuild@COMMIT#subdirectory={_TOOL}'"
)


def installed_requirement() -> Requirement:
    """Where this kbuild came from, as its installer recorded it (PEP 610)."""
    try:
        origin: dict[str, Any] = json.loads(
            metadata.distribution("kbuild").read_text("direct_url.json") or "{}"
        )
    except metadata.PackageNotFoundError:
        origin = {}
    if not (url := origin.get("url")):
        raise InvalidUsage(f"this kbuild was not installed from a URL; give --kbuild, {_EXAMPLE}")
    if "dir_info" in origin:
        return _at(_tool_folder(url))
    fragment = [] if url.endswith(".whl") else [f"subdirectory={_TOOL}"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    elif sha256 := origin.get("archive_info", {}).get("hashes", {}).get("sha256"):
        fragment.insert(0, f"sha256={sha256}")
    return _at(f"{url}#{'&'.join(fragment)}" if fragment else url)


def given_requirement(text: str) -> Requirement:
    """A requirement, or else a URL or a path."""
    if not text.isprintable():
        raise InvalidUsage(f"--kbuild {text!r} has a control character")
    text = text.strip()
    if re.match(r"[a-z+]+://", text):
        return _at(text)
    path = expand_home(text)
    if "://" not in text and ("/" in text or text.endswith(_ARCHIVES) or os.path.lexists(path)):
        if not path.exists():
            raise InvalidUsage(f"--kbuild names {text}, and there is no such file or folder")
        if path.is_dir() and path.name != _TOOL and not (path / _TOOL).is_dir():
            raise InvalidUsage(f"--kbuild names the folder {text}, which is no checkout of kbuild")
        url = path.resolve().as_uri()
        if path.is_dir():
            return _at(_tool_folder(url))
        return _at(url if url.endswith(".whl") else f"{url}#subdirectory={_TOOL}")
    requirement = _parsed(text)
    if not (requirement.url or requirement.specifier):
        reason = f"by the name {requirement.name} alone, pip would take a stranger's from PyPI"
        raise InvalidUsage(f"{reason}; give a source, {_EXAMPLE}")
    return requirement


def warnings_about(requirement: Requirement) -> list[str]:
    if not requirement.url:
        return [f"{requirement} needs an index of your own, and that alone: kbuild is not on PyPI"]
    url, found = urlsplit(requirement.url), []
    if url.scheme.endswith("file"):
        found.append(
            f"{requirement.url} is local, so the project builds only on this machine; "
            "for CI, put a URL that it can reach into build-system.requires"
        )
    if not (url.path.endswith((".whl", f"/{_TOOL}")) or f"subdirectory={_TOOL}" in url.fragment):
        found.append(f"without #subdirectory={_TOOL}, each build compiles kbuild's own kernels too")
    return found


def _tool_folder(url: str) -> str:
    return f"{url.rstrip('/').removesuffix(f'/{_TOOL}')}/{_TOOL}"


def _at(url: str) -> Requirement:
    return _parsed(f"kbuild @ {url}")


def _parsed(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement as error:
        raise InvalidUsage(
            f"{text!r} is no requirement that pip accepts; give one {_EXAMPLE}"
        ) from error

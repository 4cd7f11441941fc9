"""The names of a bundle's files, and the limits on them."""

import re
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

from kbuild.bundle.note import library_name

ATTESTATION = "attestation.json"
BILL_OF_MATERIALS = "sbom.cdx.json"

# In a wheel, inside the package that carries the bundle.
PACKAGED_BUNDLE = "_bundle"
PACKAGED_KEY = "_bundle.pub.pem"

MAX_FILES = 20_000
MAX_DEPTH = 32
MAX_BUNDLE_BYTES = 8 << 30
MAX_ATTESTATION_BYTES = 32 << 20
MAX_MANIFEST_BYTES = 8 << 20

# These go into file names, pkg-config files and linker flags, where they must stay text.
Name = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._-]*\Z", max_length=200)]
Version = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._+!~-]*\Z", max_length=200)]
UnitName = Annotated[str, Meta(pattern=r"\A[A-Za-z_][A-Za-z0-9_]*\Z", max_length=200)]
Sha256 = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]

_ACCOMPANYING = re.compile(r"(include|licenses)/.+")


def manifest_name(unit: str) -> str:
    return f"{unit}.manifest.toml"


def pkg_config_name(bundle: str) -> str:
    return f"{bundle}.pc"


def core_files(bundle: str, units: Iterable[str]) -> set[str]:
    """What a bundle of these units must hold, beside its attestation."""
    per_unit = {name(unit) for unit in units for name in (library_name, manifest_name)}
    return {pkg_config_name(bundle), BILL_OF_MATERIALS, *per_unit}


def is_accompanying(path: str) -> bool:
    """Headers and licences: the only other files that a bundle may hold."""
    return bool(_ACCOMPANYING.fullmatch(path)) and stays_inside(path)


def stays_inside(path: str, depth: int = MAX_DEPTH) -> bool:
    parts = path.split("/")
    return len(parts) <= depth and "\0" not in path and not {"", ".", ".."} & set(parts)

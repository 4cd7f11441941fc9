"""The names of a bundle's files, and the limits on them."""

import re
from collections.abc import Iterable

from kbuild.bundle.note import library_name
from kbuild.files.sets import stays_inside

BILL_OF_MATERIALS = "sbom.cdx.json"

# In a wheel, inside the package that carries the bundle.
PACKAGED_BUNDLE = "_bundle"
PACKAGED_KEY = "_bundle.pub.pem"

MAX_MANIFEST_BYTES = 8 << 20


_ACCOMPANYING = re.compile(r"(include|licenses)/.+")


def manifest_name(unit: str) -> str:
    return f"{unit}.manifest.toml"


def pkg_config_name(bundle: str) -> str:
    return f"{bundle}.pc"


def cmake_names(bundle: str) -> tuple[str, str]:
    """The CMake package and its version file, which the bundles of release 0.1 lack."""
    return f"cmake/{bundle}Config.cmake", f"cmake/{bundle}ConfigVersion.cmake"


def core_files(bundle: str, units: Iterable[str]) -> set[str]:
    """What a bundle of these units must hold, beside its attestation."""
    per_unit = {name(unit) for unit in units for name in (library_name, manifest_name)}
    return {pkg_config_name(bundle), BILL_OF_MATERIALS, *per_unit}


def is_accompanying(path: str) -> bool:
    """Headers and licences: the only files in a bundle that its author names."""
    return bool(_ACCOMPANYING.fullmatch(path)) and stays_inside(path)

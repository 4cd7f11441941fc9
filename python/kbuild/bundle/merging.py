"""Joins the bundles that separate jobs built of one release."""

from collections.abc import Mapping

from kbuild.bundle.contents import BundleContents
from kbuild.bundle.layout import is_accompanying
from kbuild.bundle.reader import SoundBundle
from kbuild.errors import InvalidArtifact, ProductMismatch


def merged(parts: Mapping[str, SoundBundle]) -> BundleContents:
    """`parts` are by where they came from. Units keep the order in which they first appear."""
    first = next(iter(parts.values())).statement.product
    files: dict[str, bytes] = {}
    origins: dict[str, str] = {}
    libraries: dict[str, bytes] = {}
    for origin, part in parts.items():
        product = part.statement.product
        if (product.name, product.version) != (first.name, first.version):
            raise ProductMismatch(
                f"{first.name}=={first.version}",
                f"{product.name}=={product.version} ({origin})",
                "every part must have the name and version of the first",
            )
        own = {unit.manifest.library for unit in part.units}
        for path, data in part.files.items():
            if path in own or is_accompanying(path):
                if files.setdefault(path, data) != data:
                    raise InvalidArtifact(path, _conflict(origins[path], origin, path in own))
                origins.setdefault(path, origin)
        libraries |= {unit.name: unit.library for unit in part.units}
    checks = {each.unit: each for part in parts.values() for each in part.statement.checks}
    return BundleContents(
        first.name,
        first.version,
        libraries,
        {path: data for path, data in files.items() if is_accompanying(path)},
        [material for part in parts.values() for material in part.statement.materials],
        list(checks.values()),
    )


def _conflict(first: str, second: str, is_unit: bool) -> str:
    way_out = (
        "bundles are merged unit by unit, so build each unit in one job, for all its architectures"
        if is_unit
        else "build every part from the same sources"
    )
    return f"it differs between {first} and {second}; {way_out}"

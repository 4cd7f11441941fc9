"""A bundle as a Python distribution under its author's own name."""

from collections.abc import Sequence
from importlib import metadata

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from kbuild.bundle.layout import PACKAGED_BUNDLE, PACKAGED_KEY
from kbuild.bundle.manifest import Manifest
from kbuild.bundle.reader import SoundBundle
from kbuild.bundle.wheels.cuda_wheels import needed_wheels
from kbuild.bundle.wheels.files import Wheel
from kbuild.bundle.wheels.tags import platform_tag
from kbuild.errors import InvalidUsage
from kbuild.files.sets import in_memory
from kbuild.packaging.names import NAME_RULE, package_name
from kbuild.trust.statement import Product

_MODULE = '''\
"""The CUDA kernels of {name} {version}, as a signed kbuild bundle."""

import os
import threading
from pathlib import Path

import kbuild

__all__ = ["BUNDLE", "load", "verify"]

BUNDLE = Path(__file__).resolve().with_name({bundle!r})
_OWN_KEY = BUNDLE.with_name({key!r})

_loading = threading.Lock()
_kernels = None


def verify(*, trust=None, **checks):
    """As `kbuild.verify`. Unless `trust` or KBUILD_TRUST names keys, this package's own counts."""
    if trust is None and not os.environ.get("KBUILD_TRUST"):
        trust = [_OWN_KEY] if _OWN_KEY.exists() else []
    return kbuild.verify(BUNDLE, trust=trust, **{{"expect": {release!r}, **checks}})


def load():
    """Verify the kernels, then link them. Every call, from any thread, returns one object."""
    global _kernels
    with _loading:
        if _kernels is None:
            _kernels = kbuild.load(verify())
        return _kernels
'''


def make_distribution(
    bundle: SoundBundle, name: str | None, version: str | None, requires: Sequence[str]
) -> tuple[str, Wheel]:
    """The wheel's file name, and its files but for the bundle."""
    product = bundle.statement.product
    name = product.name if name is None else name
    package, version = _package_name(name), _pep_440(version or product.version)
    tag = f"py3-none-{platform_tag(bundle.manifests)}"
    dist_info = f"{package}-{version}.dist-info"
    given = [_requirement(text) for text in requires]
    # An earlier release refuses the files and the manifest keys that it does not know.
    reader = f"kbuild>={Version(metadata.version('kbuild')).public}"
    requirements = with_cuda_wheels([reader], bundle.manifests, given, "with --requires")
    files = {
        f"{package}/__init__.py": _module(product),
        f"{dist_info}/METADATA": _headers(
            ("Metadata-Version", "2.1"),
            ("Name", name),
            ("Version", version),
            ("Summary", f"CUDA kernels: {', '.join(product.units)}"),
            ("Requires-Python", ">=3.11"),
            *(("Requires-Dist", str(each)) for each in requirements),
        ),
        f"{dist_info}/WHEEL": wheel_file(tag),
    }
    return f"{package}-{version}-{tag}.whl", Wheel(package, version, in_memory(files))


def wheel_file(tag: str) -> bytes:
    return _headers(
        ("Wheel-Version", "1.0"),
        ("Generator", "kbuild"),
        ("Root-Is-Purelib", "false"),
        ("Tag", tag),
    )


def _package_name(name: str) -> str:
    if package := package_name(name):
        return package
    raise InvalidUsage(f"{name!r} cannot name a Python package of kernels; give --name {NAME_RULE}")


def _pep_440(version: str) -> str:
    try:
        return str(Version(version))
    except InvalidVersion as error:
        raise InvalidUsage(
            f"{version!r} is no version that pip accepts; give the wheel one with --version"
        ) from error


def with_cuda_wheels(
    ours: Sequence[str], manifests: Sequence[Manifest], given: Sequence[Requirement], where: str
) -> list[Requirement]:
    """What the author says of a project takes the place of what its SONAME would."""
    named = {canonicalize_name(each.name) for each in given}
    found = set()
    for soname, wheel in needed_wheels(manifests):
        if wheel is None and not given:
            raise InvalidUsage(
                f"a unit links {soname}, and kbuild knows no wheel of that version; "
                f"name the one that holds it {where}"
            )
        if wheel and wheel.project not in named:
            found.add(wheel.requirement)
    return [*map(Requirement, (*ours, *sorted(found))), *given]


def _requirement(text: str) -> Requirement:
    try:
        if not text.isprintable():
            raise InvalidRequirement("it has a control character")
        return Requirement(text)
    except InvalidRequirement as error:
        raise InvalidUsage(f"{text!r} is no requirement that pip accepts") from error


def _module(product: Product) -> bytes:
    return _MODULE.format(
        name=product.name,
        version=product.version,
        release=f"{product.name}=={product.version}",
        bundle=PACKAGED_BUNDLE,
        key=PACKAGED_KEY,
    ).encode()


def _headers(*fields: tuple[str, str]) -> bytes:
    return "".join(f"{name}: {value}\n" for name, value in fields).encode()

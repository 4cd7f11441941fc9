"""What a fault is: a way to spoil a good bundle or wheel, and how that must be refused."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.bundles import Key, make_library

_TRIPWIRE = """
#include <stdio.h>
#include <stdlib.h>
__attribute__((constructor)) static void trip(void) {
  if (getenv("TRIPWIRE")) fclose(fopen(getenv("TRIPWIRE"), "w"));
}
"""

LISTED = (
    *("libalpha.so", "libbeta.so", "alpha.manifest.toml", "beta.manifest.toml"),
    *("demo.pc", "sbom.cdx.json", "include/demo.h", "licenses/demo/LICENSE"),
    *("cmake/demoConfig.cmake", "cmake/demoConfigVersion.cmake"),
)
DIST_INFO = "demo_kernels-1.0.dist-info"
MODULE, UNIT = "demo_kernels/__init__.py", "demo_kernels/_bundle/libalpha.so"
ENVELOPE, RECORD = f"{DIST_INFO}/attestation.json", f"{DIST_INFO}/RECORD"
MEMBERS = (
    *(MODULE, UNIT, "demo_kernels/_bundle/attestation.json", "demo_kernels/_bundle.pub.pem"),
    *(f"{DIST_INFO}/METADATA", RECORD),
)


def tripwired(unit, exports=None, source="", **options):
    return make_library(unit, exports, source=_TRIPWIRE + source, **options)


@dataclass(frozen=True)
class Scene:
    bundle: Path
    wheel: Path
    key: Key
    other: Key


@dataclass(frozen=True)
class Fault:
    spoil: Callable[[Scene], object]
    kind: str
    says: str
    asked: dict[str, object] = field(default_factory=dict)  # keywords of kbuild.verify


def flipped(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


EDITS = {
    "changed by one bit": flipped,
    "cut by one byte": lambda data: data[:-1],
    "emptied": lambda data: b"",
    "extended": lambda data: data + b"\n",
}


def untouched(scene):
    pass

"""Ahead-of-time CUDA kernel builds: torch-free shared objects in signed, verified bundles.

The names here and in `kbuild.errors` are the public interface.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from kbuild.errors import (
    AlreadyMaterialized,
    ArtifactMismatch,
    BadSignature,
    BoundaryMismatch,
    BreakingChange,
    FragmentMismatch,
    InvalidArtifact,
    KbuildError,
    KernelError,
    MissingArtifact,
    MissingCapability,
    MissingExport,
    ProductMismatch,
    Unchecked,
    UnexpectedExport,
    UnsupportedTarget,
    WrongBackend,
    WrongResult,
)

__all__ = [
    "AlreadyMaterialized",
    "ArtifactMismatch",
    "BadSignature",
    "BoundaryMismatch",
    "BreakingChange",
    "CudaDevice",
    "FragmentMismatch",
    "InvalidArtifact",
    "KbuildError",
    "KernelError",
    "Kernels",
    "MissingArtifact",
    "MissingCapability",
    "MissingExport",
    "PackedLayer",
    "ProductMismatch",
    "Unchecked",
    "UnexpectedExport",
    "UnsupportedTarget",
    "VerifiedBundle",
    "WrongBackend",
    "WrongResult",
    "admit",
    "build",
    "check",
    "diff",
    "inspect",
    "load",
    "load_layers",
    "packing",
    "plan",
    "verify",
]

# Imported on first use, so that each command pays only for what it runs.
_HOMES = {
    "CudaDevice": "kbuild.checker.arrays",
    "Kernels": "kbuild.llm.kernels",
    "PackedLayer": "kbuild.llm.loading.reader",
    "VerifiedBundle": "kbuild.resolver.verified",
    "admit": "kbuild.api.admit",
    "build": "kbuild.api.build",
    "check": "kbuild.api.check",
    "diff": "kbuild.api.diff",
    "inspect": "kbuild.api.inspect",
    "load": "kbuild.api.load",
    "load_layers": "kbuild.layers",
    "plan": "kbuild.api.plan",
    "verify": "kbuild.api.verify",
}

if TYPE_CHECKING:
    from kbuild import packing
    from kbuild.api.admit import admit
    from kbuild.api.build import build
    from kbuild.api.check import check
    from kbuild.api.diff import diff
    from kbuild.api.inspect import inspect
    from kbuild.api.load import load
    from kbuild.api.plan import plan
    from kbuild.api.verify import verify
    from kbuild.checker.arrays import CudaDevice
    from kbuild.layers import load_layers
    from kbuild.llm.kernels import Kernels
    from kbuild.llm.loading.reader import PackedLayer
    from kbuild.resolver.verified import VerifiedBundle
else:

    def __getattr__(name: str) -> object:
        if name == "packing":
            return import_module("kbuild.packing")
        if name not in _HOMES:
            raise AttributeError(f"module 'kbuild' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})

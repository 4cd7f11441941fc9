"""Loads the bundle of a project's wheel, where there is no kbuild.

The wheel carries a copy of this module and of all that it imports. The resolver ran when the wheel
was built, and left what it read from the binaries as a `BundleFacts`.
"""

import base64
import hashlib
import json
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import msgspec

from kbuild.errors import ArtifactMismatch
from kbuild.files.sets import file_errors, in_folder
from kbuild.runtime import cuda_libraries
from kbuild.runtime.exports import Exports
from kbuild.runtime.sealing import SealedUnit
from kbuild.targets.gate import require_host, unserved_gpus
from kbuild.targets.gpu_code import Container
from kbuild.targets.host import Host, probe_host


class UnitFacts(msgspec.Struct, frozen=True, kw_only=True):
    unit: str
    library: str
    operator: str
    backend: str
    abi_version: int
    exports: tuple[str, ...]
    calls: dict[str, str]
    machine: str
    symbol_versions: tuple[str, ...]
    cuda_libraries: tuple[str, ...]
    containers: tuple[Container, ...]


class BundleFacts(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    version: str
    attestation: str
    statement: str  # its sha256, which a later `kbuild sign` does not change
    files: dict[str, str]  # each one's sha256
    units: tuple[UnitFacts, ...]


class PackagedKernels(Exports):
    """What a package's `load()` returns. The code stays linked until the process ends."""

    def __init__(self, bundle: Path, contents: BundleFacts) -> None:
        # Every refusal comes before the first library is brought in.
        libraries = _intact_libraries(bundle, contents)
        host = probe_host(gpus=any(each.backend != "cpu" for each in contents.units))
        unserved = unserved_gpus(host, partial(_check_host, contents))
        self._linked: list[SealedUnit] = []
        with ExitStack() as undo:
            for each in contents.units:
                cuda_libraries.provide(each.cuda_libraries)
                library = libraries[each.library]
                self._linked.append(SealedUnit(each.unit, library, each.operator, each.abi_version))
                undo.callback(self._linked[-1].unlink)
            undo.pop_all()
        self._describe(contents.name, contents.version, contents.units, unserved)
        self.calls  # noqa: B018 (made under the loader's lock, so that all threads get the same)

    def _symbol(self, unit: int, name: str) -> int:
        return self._linked[unit].symbol(name)

    def _take_error(self, unit: int) -> str | None:
        return self._linked[unit].take_error()


class Loader:
    """Links once, whichever thread asks first. A refusal is not remembered."""

    def __init__(self, bundle: Path, contents: Path) -> None:
        self._bundle, self._contents = bundle, contents
        self._lock = threading.Lock()
        self._kernels: PackagedKernels | None = None

    def load(self) -> PackagedKernels:
        with self._lock:
            if self._kernels is None:
                self._kernels = PackagedKernels(self._bundle, _read_contents(self._contents))
            return self._kernels


def _read_contents(path: Path) -> BundleFacts:
    try:
        return msgspec.json.decode(path.read_bytes(), type=BundleFacts)
    except (OSError, ValueError) as error:
        raise ArtifactMismatch(str(path), f"it is missing or damaged ({error})") from error


def _intact_libraries(bundle: Path, contents: BundleFacts) -> Mapping[str, bytes]:
    """What is returned is what was hashed."""
    found = in_folder(bundle)
    if contents.attestation not in found.sizes or contents.statement != _statement_digest(
        found.read(contents.attestation)
    ):
        raise ArtifactMismatch(contents.attestation, "it is missing, damaged or another bundle's")
    held = {u.library: found.read(u.library) for u in contents.units if u.library in found.sizes}
    files = found.without(contents.attestation.__eq__).with_files(held)
    for error in file_errors(files, contents.files):
        raise error
    return held


def _statement_digest(envelope: bytes) -> str | None:
    try:
        return hashlib.sha256(base64.b64decode(json.loads(envelope)["payload"])).hexdigest()
    except (ValueError, LookupError, TypeError):
        return None


def _check_host(contents: BundleFacts, host: Host) -> None:
    for each in contents.units:
        require_host(each.unit, each.machine, each.symbol_versions, each.containers, host)

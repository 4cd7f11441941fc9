"""A verified bundle, linked. Its tensor-level operations come from the native base class."""

import threading
import weakref
from collections.abc import Callable
from typing import final

from msgspec.structs import replace

from kbuild._native import LinkedBundle, signatures
from kbuild.errors import (
    AlreadyMaterialized,
    InvalidUsage,
    MissingArtifact,
    MissingExport,
    UnsupportedTarget,
)
from kbuild.resolver.targets import check_host
from kbuild.resolver.verified import VerifiedBundle
from kbuild.runtime import cuda_libraries
from kbuild.runtime.boundary import check_signatures
from kbuild.targets.host import Host, probe_host

_linking = threading.Lock()
_linked: weakref.WeakSet[VerifiedBundle] = weakref.WeakSet()


@final
class Kernels(LinkedBundle):
    """What `kbuild.load` returns. The code stays linked until the process ends."""

    def __init__(self, verified: VerifiedBundle) -> None:
        if not isinstance(verified, VerifiedBundle):
            raise TypeError(
                f"only what kbuild.verify() returns can be loaded, not {type(verified).__name__}"
            )
        with _linking:
            if verified in _linked:
                raise AlreadyMaterialized(f"{verified.name} {verified.version}")
            # Every refusal comes before the first library is brought in.
            _check_boundaries(verified)
            unserved = _unserved_gpus(verified, probe_host())
            for unit in verified:
                cuda_libraries.provide(unit.manifest.needed)
            super().__init__(verified, unserved)
            _linked.add(verified)
        self.name = verified.name
        self.version = verified.version
        self.units = tuple(unit.name for unit in verified)
        self._exports = {unit.name: unit.manifest.exports for unit in verified}
        self._functions = self._typed_functions()

    @property
    def exports(self) -> tuple[str, ...]:
        """The name of every export, unit by unit."""
        return tuple(name for names in self._exports.values() for name in names)

    def address(self, export: str, unit: str | None = None) -> int:
        """Where an export is, for ctypes or cffi. Name the unit if several have this export."""
        searched = self.units if unit is None else (unit,)
        owners = [name for name in searched if export in self._exports[self._known(name)]]
        if not owners:
            raise MissingExport(" or ".join(searched), export)
        if len(owners) > 1:
            raise InvalidUsage(f"{' and '.join(owners)} each export {export}; name the unit")
        return self._symbol(self.units.index(owners[0]), export)

    def function(self, export: str) -> Callable[..., None]:
        """A built-in export with its C arguments, pointers as ints. A failure raises."""
        if export in self._functions:
            return self._functions[export]
        for operator, exports in signatures().items():
            if export in exports:
                raise MissingArtifact(operator.rpartition(".")[2], operator)
        raise InvalidUsage(f"{export} is no built-in export; call address({export!r}) with ctypes")

    def take_error(self, unit: str) -> str | None:
        """This thread's last error in a unit that was called by address, once."""
        return self._take_error(self.units.index(self._known(unit)))

    def __repr__(self) -> str:
        return f"<Kernels {self.name} {self.version}: {', '.join(self.units)}>"

    def _known(self, unit: str) -> str:
        if unit not in self.units:
            raise InvalidUsage(f"no unit {unit} is loaded; there are {', '.join(self.units)}")
        return unit


def _check_boundaries(verified: VerifiedBundle) -> None:
    built_in = signatures()
    for unit in verified:
        check_signatures(built_in.get(unit.manifest.operator, {}), unit.manifest.signatures)


def _unserved_gpus(verified: VerifiedBundle, host: Host) -> dict[int, list[str]]:
    """By ordinal, why a call there is refused. A machine with no other GPU is refused outright."""
    unserved = {}
    for place, gpu in enumerate(host.gpus):
        try:
            check_host(verified, replace(host, gpus=(gpu,)))
        except UnsupportedTarget as refusal:
            unserved[gpu.index or place] = list(refusal.facts.values())
    if len(unserved) == len(host.gpus):  # or none at all, which leaves the rest to check
        check_host(verified, host)
    return unserved

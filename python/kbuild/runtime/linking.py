"""A verified bundle, linked into this process."""

import threading
import weakref

from msgspec.structs import replace

from kbuild._native import LinkedBundle
from kbuild.errors import (
    AlreadyMaterialized,
    InvalidUsage,
    MissingExport,
    UnsupportedTarget,
)
from kbuild.resolver.targets import check_host
from kbuild.resolver.verified import VerifiedBundle
from kbuild.runtime import cuda_libraries
from kbuild.targets.host import Host, probe_host

_linking = threading.Lock()
_linked: weakref.WeakSet[VerifiedBundle] = weakref.WeakSet()


class LinkedUnits(LinkedBundle):
    """Anybody's units. Their code stays linked until the process ends."""

    def __init__(self, verified: VerifiedBundle) -> None:
        if not isinstance(verified, VerifiedBundle):
            raise TypeError(
                f"only what kbuild.verify() returns can be loaded, not {type(verified).__name__}"
            )
        with _linking:
            if verified in _linked:
                raise AlreadyMaterialized(f"{verified.name} {verified.version}")
            # Every refusal comes before the first library is brought in.
            self._check_boundaries(verified)
            unserved = _unserved_gpus(verified, probe_host())
            for unit in verified:
                cuda_libraries.provide(unit.manifest.needed)
            super().__init__(verified, unserved)
            _linked.add(verified)
        self.name = verified.name
        self.version = verified.version
        self.units = tuple(unit.name for unit in verified)
        self._exports = {unit.name: unit.manifest.exports for unit in verified}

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

    def take_error(self, unit: str) -> str | None:
        """This thread's last error in a unit that was called by address, once."""
        return self._take_error(self.units.index(self._known(unit)))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} {self.version}: {', '.join(self.units)}>"

    def _check_boundaries(self, verified: VerifiedBundle) -> None:
        """For a subclass that calls exports with C types of its own."""

    def _known(self, unit: str) -> str:
        if unit not in self.units:
            raise InvalidUsage(f"no unit {unit} is loaded; there are {', '.join(self.units)}")
        return unit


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

"""A verified bundle, linked into this process."""

import threading
import weakref
from functools import partial

from kbuild._native import LinkedBundle
from kbuild.errors import AlreadyMaterialized
from kbuild.resolver.targets import check_host
from kbuild.resolver.verified import VerifiedBundle
from kbuild.runtime import cuda_libraries
from kbuild.runtime.exports import Exports
from kbuild.targets.gate import unserved_gpus
from kbuild.targets.host import probe_host

_linking = threading.Lock()
_linked: weakref.WeakSet[VerifiedBundle] = weakref.WeakSet()


class LinkedUnits(Exports, LinkedBundle):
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
            unserved = unserved_gpus(probe_host(), partial(check_host, verified))
            for unit in verified:
                cuda_libraries.provide(unit.manifest.needed)
            super().__init__(verified, unserved)
            _linked.add(verified)
        manifests = [unit.manifest for unit in verified]
        self._describe(verified.name, verified.version, manifests, unserved)
        self._unit_operators = [manifest.operator for manifest in manifests]

    def _check_boundaries(self, verified: VerifiedBundle) -> None:
        """For a subclass that calls exports with C types of its own."""

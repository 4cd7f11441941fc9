"""A verified bundle, linked into this process."""

import threading
import weakref
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from kbuild._native import LinkedBundle
from kbuild.errors import AlreadyMaterialized, UnsupportedTarget
from kbuild.resolver.targets import check_host
from kbuild.resolver.verified import VerifiedBundle
from kbuild.runtime import cuda_libraries
from kbuild.runtime.exports import Exports
from kbuild.targets.gate import unserved_gpus
from kbuild.targets.host import probe_host

if TYPE_CHECKING:
    from kbuild.calls.binding import Calls
    from kbuild.calls.operators import Operator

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
        exports = {unit.name: unit.manifest.exports for unit in verified}
        self._describe(verified.name, verified.version, exports)
        self._manifests, self._unserved = [unit.manifest for unit in verified], unserved

    @cached_property
    def calls(self) -> "Calls":
        """Each declared export, as a function that checks its arguments."""
        from kbuild.calls.binding import Calls, Library

        libraries = (
            Library(each.unit, each.backend, each.calls, partial(self._symbol, place))
            for place, each in enumerate(self._manifests)
        )
        return Calls(self.name, libraries, partial(_require_served, self._unserved))

    def torch_ops(self) -> Any:
        """Register `torch.ops.<bundle>.<name>` for each operation, once; give that namespace."""
        from kbuild.calls.operators import register

        return register(self.name, self._operators(), owner=self)

    def _operators(self) -> "list[Operator]":
        from kbuild.calls.operators import declared_operators

        return declared_operators(self.calls)

    def _check_boundaries(self, verified: VerifiedBundle) -> None:
        """For a subclass that calls exports with C types of its own."""


def _require_served(unserved: dict[int, list[str]], gpu: int) -> None:
    if gpu in unserved:
        raise UnsupportedTarget(*unserved[gpu])

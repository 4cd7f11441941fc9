"""The proof that every check held. The loader takes nothing else."""

from collections.abc import Iterable, Iterator
from typing import NoReturn, final

from msgspec import Struct

from kbuild.bundle.integrity import CheckedUnit as VerifiedUnit
from kbuild.trust.keys import PublicKey
from kbuild.trust.statement import CheckRecord, Product

__all__ = ["SignedAs", "VerifiedBundle", "VerifiedUnit"]

# Held by this module and resolver/resolve.py. It stops mistakes, not code in the same process.
_SEAL = object()


class SignedAs(Struct, frozen=True):
    """What a trusted signature says that this is."""

    product: Product
    signer: PublicKey
    wheel: Product | None = None  # the wheel that carries this bundle
    checks: tuple[CheckRecord, ...] = ()

    def check_of(self, unit: VerifiedUnit) -> CheckRecord | None:
        """The clean record of these very bytes. One with no kernel executed is not clean."""
        own = (unit.name, unit.manifest.sha256)
        clean = (each for each in self.checks if each.executed)
        return next((each for each in clean if (each.unit, each.sha256) == own), None)


@final
class VerifiedBundle:
    """The required units of a bundle, in order, with the bytes that were hashed."""

    __slots__ = ("__weakref__", "_identity", "_units", "_warnings")

    def __init__(
        self,
        identity: SignedAs,
        units: Iterable[VerifiedUnit] = (),
        warnings: Iterable[str] = (),
        *,
        seal: object = None,
    ) -> None:
        if seal is not _SEAL:
            raise TypeError("only kbuild.verify makes a VerifiedBundle")
        self._identity = identity
        self._units = {unit.name: unit for unit in units}
        self._warnings = tuple(warnings)

    @property
    def name(self) -> str:
        return self._identity.product.name

    @property
    def version(self) -> str:
        return self._identity.product.version

    @property
    def signer(self) -> PublicKey:
        return self._identity.signer

    @property
    def inputs_digest(self) -> str | None:
        """None for a wheel that carries no bundle."""
        return self._identity.product.inputs_digest

    @property
    def warnings(self) -> tuple[str, ...]:
        """What speaks against it, though it passed. Most are about a GPU that was named."""
        return self._warnings

    def __contains__(self, unit: object) -> bool:
        return unit in self._units

    def __getitem__(self, unit: str) -> VerifiedUnit:
        return self._units[unit]

    def __iter__(self) -> Iterator[VerifiedUnit]:
        return iter(self._units.values())

    def __len__(self) -> int:
        return len(self._units)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<VerifiedBundle {self.name} {self.version}, signed by {self.signer}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a VerifiedBundle cannot be copied or pickled; verify the bundle again")

    def __init_subclass__(cls) -> NoReturn:
        raise TypeError("VerifiedBundle cannot be subclassed")

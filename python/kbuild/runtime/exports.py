"""The exports of linked units, by name: as addresses, checked calls and torch operators."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol

from kbuild.errors import InvalidUsage, MissingExport, UnsupportedTarget

if TYPE_CHECKING:
    from kbuild.calls.binding import Calls
    from kbuild.calls.operators import Operator


class Described(Protocol):
    """What a manifest says of a unit's exports."""

    @property
    def unit(self) -> str: ...
    @property
    def backend(self) -> str: ...
    @property
    def exports(self) -> Sequence[str]: ...
    @property
    def calls(self) -> Mapping[str, str]: ...


class Exports:
    """A subclass links the units, and reaches each by its place in the bundle."""

    _symbol: Callable[[int, str], int]
    _take_error: Callable[[int], str | None]

    def _describe(
        self,
        name: str,
        version: str,
        manifests: Sequence[Described],
        unserved: dict[int, list[str]],
    ) -> None:
        self.name = name
        self.version = version
        self.units = tuple(each.unit for each in manifests)
        self._exports = {each.unit: each.exports for each in manifests}
        self._manifests, self._check_gpu = manifests, partial(_require_served, unserved)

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

    @cached_property
    def calls(self) -> "Calls":
        """Each declared export, as a function that checks its arguments."""
        from kbuild.calls.binding import Calls, OpenUnit

        libraries = (
            OpenUnit(each.unit, each.backend, each.calls, partial(self._symbol, place))
            for place, each in enumerate(self._manifests)
        )
        return Calls(self.name, libraries, self._check_gpu, self._advice_for_call)

    @staticmethod
    def _advice_for_call(name: str) -> str | None:
        return None

    def torch_ops(self) -> Any:
        """Register `torch.ops.<bundle>.<name>` for each operation, once; give that namespace."""
        from kbuild.calls.operators import register

        return register(self.name, self._operators(), owner=self)

    def _operators(self) -> "list[Operator]":
        from kbuild.calls.operators import declared_operators

        return declared_operators(self.calls)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} {self.version}: {', '.join(self.units)}>"

    def _known(self, unit: str) -> str:
        if unit not in self.units:
            raise InvalidUsage(f"no unit {unit} is loaded; there are {', '.join(self.units)}")
        return unit


def _require_served(unserved: dict[int, list[str]], gpu: int) -> None:
    if gpu in unserved:
        raise UnsupportedTarget(*unserved[gpu])

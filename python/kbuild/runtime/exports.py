"""The exports of linked units, by name."""

from collections.abc import Callable, Mapping, Sequence

from kbuild.errors import InvalidUsage, MissingExport


class Exports:
    """A subclass links the units, and reaches each by its place in the bundle."""

    _symbol: Callable[[int, str], int]
    _take_error: Callable[[int], str | None]

    def _describe(self, name: str, version: str, exports: Mapping[str, Sequence[str]]) -> None:
        self.name = name
        self.version = version
        self.units = tuple(exports)
        self._exports = exports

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

    def _known(self, unit: str) -> str:
        if unit not in self.units:
            raise InvalidUsage(f"no unit {unit} is loaded; there are {', '.join(self.units)}")
        return unit

"""A linked bundle with the built-in operations, most of which the native base class has."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, final

from kbuild._native import BuiltInBundle, signatures
from kbuild.errors import BoundaryMismatch, InvalidUsage, MissingArtifact
from kbuild.llm.ferrum import built_in_requirements
from kbuild.llm.repacks import Repacks
from kbuild.resolver.verified import VerifiedBundle

if TYPE_CHECKING:
    from kbuild.calls.operators import Operator

Tensor = TypeVar("Tensor")


class Sizes(NamedTuple):
    """The least number of elements in each of two flat tensors. Larger ones do as well."""

    workspace: int  # int32: zeroed once, and left zeroed by every call
    scratch: int  # float32, with any content

    def allocate(self, put: Callable[[Any], Tensor]) -> tuple[Tensor, Tensor]:
        """The workspace and the scratch, made on the device by `put`, such as `cupy.asarray`."""
        import numpy as np  # which a caller by address never needs

        return put(np.zeros(self.workspace, np.int32)), put(np.zeros(self.scratch, np.float32))


@final
class Kernels(Repacks, BuiltInBundle):
    """What `kbuild.load` returns. The code stays linked until the process ends."""

    def __init__(self, verified: VerifiedBundle) -> None:
        super().__init__(verified)
        self._functions = self._typed_functions()

    def function(self, export: str) -> Callable[..., None]:
        """A built-in export with its C arguments, pointers as ints. A failure raises."""
        if export in self._functions:
            return self._functions[export]
        for operator, exports in signatures().items():
            if export in exports:
                raise MissingArtifact(operator.rpartition(".")[2], operator)
        raise InvalidUsage(f"{export} is no built-in export; call address({export!r}) with ctypes")

    @staticmethod
    def _advice_for_call(name: str) -> str | None:
        units = built_in_requirements().units
        unit = next((unit for unit in units if name in units[unit].calls), None)
        return unit and f"add `--unit {unit}` to the bundle's build"

    def _operators(self) -> "list[Operator]":
        from kbuild.llm.operators import built_in_operators

        return [*built_in_operators(self, self._unit_operators), *super()._operators()]

    def _check_boundaries(self, verified: VerifiedBundle) -> None:
        built_in = signatures()
        for unit in verified:
            check_signatures(built_in.get(unit.manifest.operator, {}), unit.manifest.signatures)


def check_signatures(expected: Mapping[str, str], recorded: Mapping[str, str]) -> None:
    """Refuse exports that lack the C types with which the operations would call them."""
    for export, signature in sorted(expected.items()):
        if recorded.get(export) != signature:
            actual = recorded.get(export, "no recorded signature")
            remedy = "build the bundle with the release of kbuild that loads it"
            raise BoundaryMismatch(export, signature, f"{actual}; {remedy}")

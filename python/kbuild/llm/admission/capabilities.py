"""The kernels on offer: a bundle's variants, or all that a recipe can build."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from msgspec import Struct

from kbuild.recipe.model import Recipe, Trait

if TYPE_CHECKING:
    from kbuild.resolver.verified import VerifiedBundle

_PREFERRED = "vllm_"


class Kernel(Struct, frozen=True):
    """One variant of one unit."""

    unit: str
    variant: str
    traits: Mapping[str, Trait]


class Capabilities(Struct, frozen=True, kw_only=True):
    kernels: tuple[Kernel, ...]  # in order of preference
    exports: Mapping[str, tuple[str, ...]]  # by unit
    is_bundle: bool

    @property
    def origin(self) -> str:
        return "the bundle" if self.is_bundle else "the recipe"

    def matching(self, **traits: Trait) -> list[Kernel]:
        return [kernel for kernel in self.kernels if traits.items() <= kernel.traits.items()]

    def unit_exporting(self, export: str) -> str | None:
        return next((unit for unit, names in self.exports.items() if export in names), None)


def from_recipe(recipe: Recipe) -> Capabilities:
    """Units and variants that are built only on request count too."""
    units = recipe.units.items()
    return Capabilities(
        kernels=_by_preference(
            Kernel(name, variant.name, variant.traits)
            for name, unit in units
            for variant in unit.variants
        ),
        exports={name: unit.exports for name, unit in units},
        is_bundle=False,
    )


def from_bundle(verified: "VerifiedBundle") -> Capabilities:
    return Capabilities(
        kernels=_by_preference(
            Kernel(unit.name, variant.name, variant.traits)
            for unit in verified
            for variant in unit.manifest.variants
        ),
        exports={unit.name: tuple(unit.manifest.exports) for unit in verified},
        is_bundle=True,
    )


def _by_preference(kernels: Iterable[Kernel]) -> tuple[Kernel, ...]:
    return tuple(sorted(kernels, key=lambda kernel: not kernel.unit.startswith(_PREFERRED)))
